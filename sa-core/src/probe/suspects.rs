//! Suspected ports, each kept until the SA confirms its death or it is cleared.
//!
//! Their events wait here until they are polled, since one dead leaf would overflow the outbox.

use core::time::Duration;

use crate::event::{ClearedCause, End, Event, EventKind, Evidence};
use crate::id::{Guid, Lid};
use crate::limits::{MAX_SUSPECTS, SUSPICION_TIME};
use crate::memory::Table;
use crate::roster::{Roster, Slot};
use crate::schedule::{Tick, backoff};
use crate::time::Instant;

/// After this long we ask the SA about the port: the SM has swept even without a trap (OpenSM's
/// `sweep_interval` is 10 s), so its Report may have been lost.
const REPORT_TIMEOUT: Duration = Duration::from_secs(15);
/// A cable that the SA still lists this long after its loss was found again by the sweep.
pub(super) const SWEEP_TIME: Duration = Duration::from_secs(5);

/// When a suspect is asked again: after 2, 8, 32 and 128 ms, and then four times a second.
#[derive(Debug)]
pub(super) struct Recheck {
    at: Instant,
    step: u8,
}

impl Recheck {
    /// Starts with the pause of this number, from 0.
    pub(super) fn after(now: Instant, step: u8) -> Self {
        let at = now + Self::pause(step);
        Self { at, step }
    }

    fn pause(step: u8) -> Duration {
        let (first, last) = (Duration::from_millis(2), Duration::from_millis(250));
        backoff(first, 2 * u32::from(step), last)
    }

    /// The next pause is at least `millis`, by which the caller bounds the rate of many suspects.
    pub(super) fn is_due(&mut self, tick: &mut Tick, millis: usize) -> bool {
        tick.repeat(&mut self.at, || {
            self.step = self.step.saturating_add(1);
            Self::pause(self.step).max(Duration::from_millis(millis as u64))
        })
    }
}

/// Why a port is suspected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    Silent,
    /// Its switch has counted a loss of link.
    LostLink,
    /// It is a switch that has lost its last cables, or lies behind one.
    CutOff,
}

#[derive(Debug)]
struct Suspect {
    guid: Guid,
    lid: Lid,
    /// The switch port that it is connected to.
    switch: (Guid, u8),
    reason: Reason,
    since: Instant,
    /// When its switch last counted a loss.
    lost_at: Instant,
    recheck: Recheck,
    needs_probe: bool,
    /// The stamp of the first probe whose answer clears it. An earlier one may precede the loss.
    cleared_from: Instant,
    sa_was_asked: bool,
    is_reported: bool,
    /// Why it is cleared, if that has yet to be reported.
    cleared: Option<ClearedCause>,
}

/// When it is full, further ports get no early warning.
#[derive(Debug, Default)]
pub(super) struct Suspects(heapless::Vec<Suspect, MAX_SUSPECTS>);

impl Suspects {
    fn open(&mut self) -> impl Iterator<Item = &mut Suspect> {
        self.0.iter_mut().filter(|known| known.cleared.is_none())
    }

    pub(super) fn contains(&self, guid: Guid) -> bool {
        let is_it = |known: &Suspect| known.guid == guid && known.cleared.is_none();
        self.0.iter().any(is_it)
    }

    pub(super) fn add(&mut self, now: Instant, guid: Guid, lid: Lid, switch: End, reason: Reason) {
        if let Some(known) = self.open().find(|known| known.guid == guid) {
            if reason == Reason::LostLink {
                known.lost_at = now;
            }
            return;
        }
        let (first_step, cleared_from) = match reason {
            Reason::Silent => (4, Instant::ZERO),
            // The rise may be from a bounce that is over.
            Reason::LostLink => (0, Instant::from_micros(u64::MAX)),
            Reason::CutOff => (2, Instant::from_micros(u64::MAX)),
        };
        let _dropped_if_full = self.0.push(Suspect {
            guid,
            lid,
            switch: (switch.guid, switch.port),
            reason,
            since: now,
            lost_at: now,
            recheck: Recheck::after(now, first_step),
            needs_probe: false,
            cleared_from,
            sa_was_asked: false,
            is_reported: false,
            cleared: None,
        });
    }

    /// Removes a suspect whose death the SA has confirmed. `PortDown` is the only event for that.
    pub(super) fn confirm(&mut self, guid: Guid) {
        self.0
            .retain(|known| known.guid != guid || known.cleared.is_some());
    }

    /// Handles the answer to the probe with this stamp. If that clears a port whose switch had
    /// counted a loss, returns that switch and when the rise was read.
    pub(super) fn handle_answer(
        &mut self,
        stamp: Instant,
        is_from: impl Fn(Lid) -> bool,
    ) -> Option<(Guid, Instant)> {
        let suspect = self
            .open()
            .find(|known| is_from(known.lid) && stamp >= known.cleared_from)?;
        suspect.cleared = Some(ClearedCause::Answered);
        (suspect.reason == Reason::LostLink).then_some((suspect.switch.0, suspect.since))
    }

    /// Handles a table of cables. `is_listed` says whether it has shown the one with this end.
    /// Nothing else ends the suspicion early after a bounce of a port that ignores probes.
    pub(super) fn handle_table(&mut self, now: Instant, is_listed: impl Fn(End) -> bool) {
        for suspect in self.open().filter(|it| it.reason == Reason::LostLink) {
            if now - suspect.lost_at >= SWEEP_TIME && is_listed(suspect.switch()) {
                suspect.cleared = Some(ClearedCause::Expired);
            }
        }
    }

    pub(super) fn clear_all(&mut self) {
        self.open()
            .for_each(|suspect| suspect.cleared = Some(ClearedCause::Gap));
    }

    pub(super) fn advance(&mut self, tick: &mut Tick, roster: &mut Roster<impl Table<Slot>>) {
        self.0
            .retain(|known| known.cleared.is_some() || roster.live_lid(known.guid).is_some());
        let count = self.0.len();
        for suspect in self.open() {
            if tick.due(suspect.since + SUSPICION_TIME) {
                // The port may be one that never answers probes.
                roster.set_ignores_probes(suspect.guid);
                suspect.cleared = Some(ClearedCause::Expired);
                continue;
            }
            if !suspect.sa_was_asked && tick.due(suspect.since + REPORT_TIMEOUT) {
                roster.recheck_lid(suspect.lid);
                suspect.sa_was_asked = true;
            }
            suspect.needs_probe |= suspect.recheck.is_due(tick, count);
        }
    }

    pub(super) fn is_sending(&self) -> bool {
        let is_due = |known: &Suspect| known.needs_probe && known.cleared.is_none();
        self.0.iter().any(is_due)
    }

    /// The port to probe next, under `stamp`.
    pub(super) fn next_target(&mut self, stamp: Instant) -> Option<(Guid, Lid)> {
        let suspect = self.open().find(|known| known.needs_probe)?;
        (suspect.needs_probe, suspect.cleared_from) = (false, suspect.cleared_from.min(stamp));
        Some((suspect.guid, suspect.lid))
    }

    pub(super) fn poll_cleared(&mut self, roster: &Roster<impl Table<Slot>>) -> Option<Event> {
        loop {
            let at = self.0.iter().position(|known| known.cleared.is_some())?;
            let suspect = self.0.remove(at);
            if let Some((port, _)) = roster.get(suspect.guid).filter(|_| suspect.is_reported) {
                let cleared = EventKind::PortCleared {
                    port,
                    switch: suspect.switch(),
                    cause: suspect.cleared?,
                };
                return Some(cleared.into());
            }
        }
    }

    pub(super) fn poll_new(&mut self, roster: &Roster<impl Table<Slot>>) -> Option<Event> {
        let is_new = |known: &Suspect| !known.is_reported && roster.live_lid(known.guid).is_some();
        let suspect = self.open().find(|known| is_new(known))?;
        suspect.is_reported = true;
        let ((port, _), switch) = (roster.get(suspect.guid)?, suspect.switch());
        Some(Event {
            evidence: Some(match suspect.reason {
                Reason::Silent => Evidence::Silence,
                Reason::LostLink | Reason::CutOff => Evidence::Counter,
            }),
            ..EventKind::PortSuspect { port, switch }.into()
        })
    }
}

impl Suspect {
    fn switch(&self) -> End {
        let (guid, port) = self.switch;
        End { guid, port }
    }
}
