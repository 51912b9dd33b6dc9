//! Copies of the datagrams, for a capture.

use std::sync::mpsc::SyncSender;
use std::time::SystemTime;

use sa_core::id::Pkey;
use sa_core::port::{Address, PortState};
use sa_core::wire::redact;

use crate::Packet;

/// Does nothing if the caller gave no sender.
pub(super) struct Tap {
    sender: Option<SyncSender<Packet>>,
    /// Held until the acknowledgements have gone, since sending wakes another thread.
    pending: Vec<Packet>,
    pub(super) dropped: u64,
}

impl Tap {
    pub(super) fn new(sender: Option<SyncSender<Packet>>) -> Self {
        Self {
            sender,
            pending: Vec::new(),
            dropped: 0,
        }
    }

    pub(super) fn record(&mut self, sent: bool, port: &PortState, remote: &Address, mad: &[u8]) {
        if self.sender.is_none() {
            return;
        }
        self.pending.push(Packet {
            time: SystemTime::now(),
            sent,
            local: Address {
                lid: port.lid,
                qpn: port.qpn,
                sl: remote.sl,
                gid: remote.gid.and(Some(port.gid)),
            },
            remote: *remote,
            pkey: port
                .partitions
                .management()
                .map_or(Pkey::DEFAULT, |default| default.pkey),
            mad: mad.to_vec(),
        });
    }

    pub(super) fn flush(&mut self) {
        let Some(sender) = &self.sender else { return };
        for mut packet in self.pending.drain(..) {
            redact(&mut packet.mad);
            self.dropped += u64::from(sender.try_send(packet).is_err());
        }
    }
}
