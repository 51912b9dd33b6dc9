//! Suspected ports, each kept until the SA confirms its death or it is cleared.

use core::time::Duration;

use crate::event::{ClearedCause, End, EventKind, Port};
use crate::id::{Guid, Lid};
use crate::limits::{MAX_SUSPECTS, SUSPICION_TIME};
use crate::memory::Table;
use crate::outbox::Outbox;
use crate::roster::{Roster, Slot};
use crate::schedule::Tick;
use crate::time::Instant;

const PROBE_INTERVAL: Duration = Duration::from_millis(250);
/// After this long we ask the SA about the port: the SM has swept even without a trap (OpenSM's
/// `sweep_interval` is 10 s), so its Report may have been lost.
const REPORT_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug)]
struct Suspect {
    guid: Guid,
    lid: Lid,
    switch: End,
    since: Instant,
    probe_at: Instant,
    needs_probe: bool,
    sa_was_asked: bool,
    /// Why it is to be cleared, if it is.
    cleared: Option<ClearedCause>,
}

/// When it is full, further ports get no early warning.
#[derive(Debug, Default)]
pub(super) struct Suspects(heapless::Vec<Suspect, MAX_SUSPECTS>);

impl Suspects {
    pub(super) fn contains(&self, guid: Guid) -> bool {
        self.0.iter().any(|suspect| suspect.guid == guid)
    }

    pub(super) fn add(
        &mut self,
        now: Instant,
        port: Port,
        lid: Lid,
        switch: End,
        outbox: &mut Outbox,
    ) {
        let guid = port.gid.guid();
        let suspect = Suspect {
            guid,
            lid,
            switch,
            since: now,
            probe_at: now + PROBE_INTERVAL,
            needs_probe: false,
            sa_was_asked: false,
            cleared: None,
        };
        if !self.contains(guid) && self.0.push(suspect).is_ok() {
            outbox.push(EventKind::PortSuspect { port, switch });
        }
    }

    /// Removes a suspect whose death the SA has confirmed. `PortDown` is the only event for that.
    pub(super) fn confirm(&mut self, guid: Guid) {
        self.0.retain(|suspect| suspect.guid != guid);
    }

    pub(super) fn handle_answer(&mut self, is_from: impl Fn(Lid) -> bool) {
        for suspect in self.0.iter_mut().filter(|suspect| is_from(suspect.lid)) {
            suspect.cleared = Some(ClearedCause::Answered);
        }
    }

    pub(super) fn clear_all(&mut self, roster: &Roster<impl Table<Slot>>, outbox: &mut Outbox) {
        for suspect in core::mem::take(&mut self.0) {
            suspect.clear(ClearedCause::Gap, roster, outbox);
        }
    }

    pub(super) fn advance(
        &mut self,
        tick: &mut Tick,
        roster: &mut Roster<impl Table<Slot>>,
        outbox: &mut Outbox,
    ) {
        self.0.retain_mut(|suspect| {
            if roster.live_lid(suspect.guid).is_none() {
                return false;
            }
            if suspect.cleared.is_none() && tick.due(suspect.since + SUSPICION_TIME) {
                // The port may be one that never answers probes.
                roster.set_ignores_probes(suspect.guid);
                suspect.cleared = Some(ClearedCause::Expired);
            }
            if let Some(cause) = suspect.cleared {
                suspect.clear(cause, roster, outbox);
                return false;
            }
            if !suspect.sa_was_asked && tick.due(suspect.since + REPORT_TIMEOUT) {
                roster.recheck_lid(suspect.lid);
                suspect.sa_was_asked = true;
            }
            suspect.needs_probe |= tick.repeat(&mut suspect.probe_at, || PROBE_INTERVAL);
            true
        });
    }

    pub(super) fn is_sending(&self) -> bool {
        self.0.iter().any(|suspect| suspect.needs_probe)
    }

    pub(super) fn next_target(&mut self) -> Option<(Guid, Lid)> {
        let suspect = self.0.iter_mut().find(|suspect| suspect.needs_probe)?;
        suspect.needs_probe = false;
        Some((suspect.guid, suspect.lid))
    }
}

impl Suspect {
    fn clear(&self, cause: ClearedCause, roster: &Roster<impl Table<Slot>>, outbox: &mut Outbox) {
        if let Some((port, _)) = roster.get(self.guid) {
            outbox.push(EventKind::PortCleared {
                port,
                switch: self.switch,
                cause,
            });
        }
    }
}
