//! Suspected cables between switches, each kept until the SA confirms its loss or it is cleared.
//!
//! Without an SMP nothing gives a link's state at once. But a port that receives packets has a
//! link, so we watch the count of those.

use super::counters::{Asker, Get, Reader};
use super::suspects::{Recheck, SWEEP_TIME};
use crate::event::{Cable, ClearedCause, End, Event, EventKind, Evidence};
use crate::id::{Guid, Lid};
use crate::limits::{MAX_CABLE_SUSPECTS, SUSPICION_TIME};
use crate::schedule::Tick;
use crate::time::Instant;
use crate::wire::performance::Probe;

#[derive(Debug)]
struct Suspect {
    cable: Cable,
    /// The end that counted the loss, and its switch's LID.
    end: End,
    lid: Lid,
    since: Instant,
    /// When that end last counted a loss.
    lost_at: Instant,
    recheck: Recheck,
    /// That end's PortRcvPkts when first read after the loss.
    packets: Option<u64>,
    is_reported: bool,
    /// Why it is cleared, if that has yet to be reported.
    cleared: Option<ClearedCause>,
}

/// When it is full, further cables get no early warning.
#[derive(Debug, Default)]
pub(super) struct CableSuspects(heapless::Vec<Suspect, MAX_CABLE_SUSPECTS>);

impl CableSuspects {
    fn open(&mut self) -> impl Iterator<Item = &mut Suspect> {
        self.0.iter_mut().filter(|known| known.cleared.is_none())
    }

    /// If the cable is suspected: the switch that counted its loss, and when we read that.
    pub(super) fn loss(&self, cable: Cable) -> Option<(Guid, Instant)> {
        let mut open = self.0.iter().filter(|known| known.cleared.is_none());
        let suspect = open.find(|known| known.cable == cable)?;
        Some((suspect.end.guid, suspect.lost_at))
    }

    pub(super) fn add(&mut self, now: Instant, cable: Cable, end: End, lid: Lid) {
        if let Some(known) = self.open().find(|known| known.cable == cable) {
            // A rise at the other end is probably of the same loss.
            if known.end == end {
                (known.lost_at, known.packets) = (now, None);
            }
            return;
        }
        let _dropped_if_full = self.0.push(Suspect {
            cable,
            end,
            lid,
            since: now,
            lost_at: now,
            recheck: Recheck::after(now, 1),
            packets: None,
            is_reported: false,
            cleared: None,
        });
    }

    /// Removes a suspect whose loss the SA has confirmed. `CableDown` is the only event for that.
    pub(super) fn confirm(&mut self, cable: Cable) {
        self.0
            .retain(|known| known.cable != cable || known.cleared.is_some());
    }

    /// Handles a reading of PortRcvPkts.
    pub(super) fn handle_packets(&mut self, end: End, packets: u64) {
        for suspect in self.open().filter(|known| known.end == end) {
            if suspect
                .packets
                .replace(packets)
                .is_some_and(|old| packets > old)
            {
                suspect.cleared = Some(ClearedCause::Answered);
            }
        }
    }

    /// Handles a table of cables. `is_listed` says whether it has shown the one with this end.
    pub(super) fn handle_table(&mut self, now: Instant, is_listed: impl Fn(End) -> bool) {
        for suspect in self.open() {
            if now - suspect.lost_at >= SWEEP_TIME && is_listed(suspect.end) {
                suspect.cleared = Some(ClearedCause::Expired);
            }
        }
    }

    pub(super) fn clear_all(&mut self) {
        self.open()
            .for_each(|suspect| suspect.cleared = Some(ClearedCause::Gap));
    }

    pub(super) fn advance(&mut self, tick: &mut Tick, reader: &mut Reader) {
        let count = self.0.len();
        for suspect in self.open() {
            if tick.due(suspect.since + SUSPICION_TIME) {
                suspect.cleared = Some(ClearedCause::Expired);
            } else if reader.has_room(Asker::Suspects) && suspect.recheck.is_due(tick, 4 * count) {
                reader.ask(Get {
                    asker: Asker::Suspects,
                    node: suspect.end.guid,
                    lid: suspect.lid,
                    probe: Probe::Extended(suspect.end.port),
                    tag: 0,
                });
            }
        }
    }

    pub(super) fn poll_cleared(&mut self) -> Option<Event> {
        loop {
            let at = self.0.iter().position(|known| known.cleared.is_some())?;
            let suspect = self.0.remove(at);
            if suspect.is_reported {
                return Some(EventKind::CableCleared(suspect.cable, suspect.cleared?).into());
            }
        }
    }

    pub(super) fn poll_new(&mut self) -> Option<Event> {
        let suspect = self.open().find(|known| !known.is_reported)?;
        suspect.is_reported = true;
        Some(Event {
            evidence: Some(Evidence::Counter),
            ..EventKind::CableSuspect(suspect.cable).into()
        })
    }
}
