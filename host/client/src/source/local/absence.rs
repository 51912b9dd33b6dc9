//! Listed ports that a subnet has never had. On a host with several subnets they may be another's.

use std::collections::BTreeMap;

use sa_core::Client;
use sa_core::event::{Event, EventKind, State};
use sa_core::id::Guid;

use super::port_driver::Heap;

/// One watcher's verdicts that wait for those of the others.
#[derive(Default)]
pub(super) struct Absences {
    /// Whether another of the host's ports is, or may be, on another subnet.
    pub(super) multi_subnet: bool,
    held: BTreeMap<Guid, Event>,
    /// How many have been held since the last `Synced`, which would count them as told.
    uncounted: u32,
}

impl Absences {
    /// Gives `event` back, unless it has to wait.
    pub(super) fn screen(&mut self, mut event: Event) -> Option<Event> {
        match event.kind {
            EventKind::PortDown(port) | EventKind::PortUnknown(port, _)
                if self.multi_subnet && event.notice.is_none() && port.lid.is_none() =>
            {
                self.held.insert(port.gid.guid(), event);
                self.uncounted += 1;
                return None;
            }
            EventKind::PortUp(port)
            | EventKind::PortDown(port)
            | EventKind::PortUnknown(port, _) => _ = self.held.remove(&port.gid.guid()),
            EventKind::Synced {
                ref mut changes, ..
            } => *changes = changes.saturating_sub(std::mem::take(&mut self.uncounted)),
            _ => {}
        }
        Some(event)
    }

    /// Takes the verdicts that wait.
    pub(super) fn take(&mut self) -> BTreeMap<Guid, Event> {
        std::mem::take(&mut self.held)
    }
}

/// Whether `verdict` on a port stands, now that every watcher has looked for it.
/// It is down only if no subnet has had it, and none may be hiding it.
pub(super) fn stands<'a>(
    guid: Guid,
    verdict: &Event,
    mut watchers: impl Iterator<Item = &'a Client<Heap>>,
) -> bool {
    watchers.all(|client| match client.port(guid) {
        Some((port, State::Down)) => port.lid.is_none(),
        Some((port, State::Unknown)) => {
            port.lid.is_none() && matches!(verdict.kind, EventKind::PortUnknown(..))
        }
        Some((_, State::Up)) | None => false,
    })
}
