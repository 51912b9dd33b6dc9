//! The log on standard error. It covers the agent itself; the fabric's events go to readers.

use std::io::Write;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use sa_core::event::{Event, EventKind, Stall};

/// Lines beyond this many unwritten ones are dropped.
const BACKLOG: usize = 256;

#[derive(Clone)]
pub(crate) struct Log(SyncSender<String>);

impl Log {
    /// A log, and its lines, which end when its last clone is dropped.
    pub(crate) fn new() -> (Self, Receiver<String>) {
        let (sender, lines) = sync_channel(BACKLOG);
        (Self(sender), lines)
    }

    pub(crate) fn write(&self, line: impl Into<String>) {
        let _dropped_if_full = self.0.try_send(line.into());
    }

    pub(crate) fn observe(&self, event: &Event) {
        self.write(match &event.kind {
            EventKind::Subscribed { sm_lid, .. } => format!("subscribed at LID {sm_lid}"),
            EventKind::SubscriptionRefused { topic, status } => {
                format!("the SA refuses {topic}: {status}")
            }
            EventKind::Gap(cause) => format!("gap: {cause:?}"),
            EventKind::Synced { .. } if event.is_restricted => {
                "synced, but the SA withholds its tables, as under NVIDIA's enhanced trust model\n\
                 hint: names, the list of all ports and cables need the SA key (--smkey-file)"
                    .into()
            }
            EventKind::Synced { ports, .. } => format!("synced: {ports} ports are up"),
            EventKind::Stalled(stall) => format!("waiting: {}", describe(stall)),
            _ => return,
        });
    }
}

fn describe(stall: &Stall) -> String {
    match stall {
        Stall::PortDown => "the port is down".into(),
        Stall::NoSm => "no subnet manager has configured the port".into(),
        Stall::NoDefaultPartition => "the port is not in the default partition".into(),
        Stall::SaSilent { sm_lid, .. } => format!("the SA at LID {sm_lid} does not answer"),
        Stall::AllRefused(status) => format!("the SA refuses every subscription: {status}"),
        Stall::NoTable { .. } => "the table of ports does not arrive".into(),
        Stall::WrongKey => "the SA key is wrong".into(),
        other => format!("{other:?}"),
    }
}

/// Unlike `println!`, it does not panic when nobody reads.
pub(crate) fn print(mut to: impl Write, text: &str) {
    let _cannot_be_reported = to.write_all(format!("{text}\n").as_bytes());
}
