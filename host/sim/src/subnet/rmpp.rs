//! Sends tables in segments, as the Linux kernel does for an SM.

use std::time::Duration;

use sa_core::id::Lid;
use sa_core::time::Instant;
use sa_core::wire::{Header, MadBuf, Rmpp, RmppFlags, RmppType, Status};

use super::serve::{Request, response_header};
use super::transport::ClientAddress;
use super::{SmTask, Subnet};

const ACK_TIMEOUT: Duration = Duration::from_secs(2);
const RETRIES: u32 = 3;

const WINDOW_TOO_SMALL: u8 = 122;
const SEGMENT_TOO_BIG: u8 = 123;
const ILLEGAL_STATUS: u8 = 124;
const BAD_VERSION: u8 = 125;
const UNSPECIFIED: u8 = 127;

/// An SM's host identifies transfers by LID and transaction ID, not by queue pair.
pub(super) type TransferId = (Lid, u64);

pub(super) struct Transfer {
    to: ClientAddress,
    header: Header,
    data: Vec<u8>,
    /// How much data a segment holds.
    segment_len: usize,
    acknowledged: u32,
    sent: u32,
    window: u32,
    retries: u32,
    deadline: Instant,
    /// The segment at which the sender gives up, and whether it sends an ABORT.
    cut: Option<(u32, bool)>,
}

impl Transfer {
    fn segments(&self) -> u32 {
        self.data.len().div_ceil(self.segment_len).max(1) as u32
    }

    fn segment(&self, number: u32) -> MadBuf {
        let start = (number as usize - 1) * self.segment_len;
        let data = &self.data[start..self.data.len().min(start + self.segment_len)];
        let (first, last) = (number == 1, number == self.segments());
        let length = match (first, last) {
            (_, true) => data.len() as u32 + Rmpp::OVERHEAD,
            (true, false) => self.data.len() as u32 + Rmpp::OVERHEAD * self.segments(),
            (false, false) => 0,
        };
        let mut flags = RmppFlags::empty();
        flags.set(RmppFlags::FIRST, first);
        flags.set(RmppFlags::LAST, last);
        self.compose(Rmpp::new(RmppType::Data, flags, number, length), data)
    }

    fn compose(&self, rmpp: Rmpp, data: &[u8]) -> MadBuf {
        let mut mad = MadBuf::new();
        mad.compose(
            &Header {
                rmpp,
                ..self.header
            },
            data,
        );
        mad
    }

    fn check_ack(&self, ack: &Rmpp) -> Option<u8> {
        let (segment, window) = (ack.segment.get(), ack.length.get());
        let errors = [
            (ack.version != 1, BAD_VERSION),
            (ack.status != 0, ILLEGAL_STATUS),
            (window < segment, WINDOW_TOO_SMALL),
            (segment > self.segments().min(self.window), SEGMENT_TOO_BIG),
        ];
        errors
            .into_iter()
            .find_map(|(holds, code)| holds.then_some(code))
    }
}

impl Subnet {
    pub(super) fn is_transferring(&self, from: ClientAddress, header: &Header) -> bool {
        self.transfers.contains_key(&(from.lid, header.tid.get()))
    }

    /// Starts to send `data`, which is whole records of `stride` bytes.
    pub(super) fn send_table(
        &mut self,
        request: &Request<'_>,
        status: Status,
        stride: usize,
        data: Vec<u8>,
    ) {
        let mut header = response_header(request.mad.header, status);
        header.attribute_offset = (stride as u16 / 8).into();
        let mut transfer = Transfer {
            to: request.from,
            header,
            data,
            segment_len: request.mad.dialect.max_len() - size_of::<Header>(),
            acknowledged: 0,
            sent: 0,
            window: 1,
            retries: 0,
            deadline: self.now,
            cut: None,
        };
        if transfer.segments() > 1 && self.with_chance(self.faults.cut_table) {
            let at = self.rng.u32(2..=transfer.segments());
            match self.rng.u8(..3) {
                0 => transfer
                    .data
                    .truncate((at as usize - 1) * transfer.segment_len / stride * stride),
                way => transfer.cut = Some((at, way == 1)),
            }
        }
        self.send_window((request.from.lid, header.tid.get()), transfer);
    }

    fn send_window(&mut self, id: TransferId, mut transfer: Transfer) {
        while transfer.sent < transfer.window.min(transfer.segments()) {
            transfer.sent += 1;
            match transfer.cut {
                Some((at, true)) if at == transfer.sent => {
                    return self.abort(&transfer, UNSPECIFIED);
                }
                Some((at, false)) if at == transfer.sent => return,
                _ => {}
            }
            self.counters.segments += 1;
            let segment = transfer.segment(transfer.sent);
            self.send_to_client(self.managers.master.node, transfer.to, &segment);
        }
        transfer.deadline = self.now + ACK_TIMEOUT;
        self.schedule_sm_task(ACK_TIMEOUT, SmTask::RetransmitSegments(id));
        self.transfers.insert(id, transfer);
    }

    fn abort(&mut self, transfer: &Transfer, status: u8) {
        let rmpp = Rmpp {
            status,
            ..Rmpp::new(RmppType::Abort, RmppFlags::empty(), 0, 0)
        };
        let mad = transfer.compose(rmpp, &[]);
        self.send_to_client(self.managers.master.node, transfer.to, &mad);
    }

    /// Takes an ACK, STOP or ABORT from the receiver.
    pub(super) fn handle_rmpp_control(&mut self, from: ClientAddress, header: &Header) {
        let id = (from.lid, header.tid.get());
        if header.method().is_response() {
            return;
        }
        let transfer = self.transfers.remove(&id);
        let Some(mut transfer) = transfer.filter(|_| header.rmpp.kind() == Some(RmppType::Ack))
        else {
            return;
        };
        self.counters.segment_acks += 1;
        if let Some(status) = transfer.check_ack(&header.rmpp) {
            return self.abort(&transfer, status);
        }
        let (segment, window) = (header.rmpp.segment.get(), header.rmpp.length.get());
        if window >= transfer.window && segment >= transfer.acknowledged {
            if segment > transfer.acknowledged {
                (transfer.acknowledged, transfer.retries) = (segment, 0);
            }
            transfer.window = window;
            transfer.sent = transfer.sent.max(segment);
        }
        if transfer.sent < transfer.window.min(transfer.segments()) {
            self.send_window(id, transfer);
        } else if transfer.acknowledged < transfer.segments() {
            // A repeated ACK sends nothing: only the timer causes a retransmission.
            self.transfers.insert(id, transfer);
        }
    }

    pub(super) fn retransmit_segments(&mut self, id: TransferId) {
        let overdue = |transfer: &Transfer| transfer.deadline <= self.now;
        if self.transfers.get(&id).is_some_and(overdue)
            && let Some(mut transfer) = self.transfers.remove(&id)
            && transfer.retries < RETRIES
        {
            transfer.retries += 1;
            // If the whole window is acknowledged, resend its last segment to get a new window.
            transfer.sent = transfer.acknowledged.min(transfer.window - 1);
            self.send_window(id, transfer);
        }
    }
}
