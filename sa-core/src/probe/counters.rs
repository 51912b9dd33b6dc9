//! The one reader of performance-management counters.
//!
//! A state machine [asks](Reader::ask) for a [`Get`] while the reader [has room](Reader::has_room)
//! for it. Each Get ends exactly once, in `Prober::handle_reading`, with its answer or with none,
//! unless a gap resets the reader and all its askers. No Get is retried.
//!
//! Urgent Gets are sent first, and at once. The others are sent in the order in which they were
//! asked for, at most [`COUNTER_READS_PER_SECOND`]. All count towards the budget of probes.

use core::time::Duration;

use crate::id::{Guid, Lid};
use crate::limits::COUNTER_READS_PER_SECOND;
use crate::memory::Table;
use crate::schedule::Tick;
use crate::time::Instant;
use crate::topology::{CableSlot, Cables};
use crate::transaction::Budget;
use crate::wire::performance::Probe;

/// How long after it was sent a Get counts as unanswered.
const TIMEOUT: Duration = Duration::from_millis(100);
/// How many Gets the urgent askers may have open together.
const URGENT_WINDOW: usize = 192;
/// How many Gets each background asker may have open. Equal windows share the rate equally.
pub(super) const BACKGROUND_WINDOW: usize = 8;
/// How many background Gets may be sent at once, so that a late timer does not lower their rate.
const BACKGROUND_BURST: u32 = 4;
const CAPACITY: usize = URGENT_WINDOW + 3 * BACKGROUND_WINDOW;

/// The state machine that is given a Get's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Asker {
    /// Early warning, at a switch that has trapped.
    Scans,
    /// Early warning, at a switch that may have lost its last cable.
    Cutoffs,
    /// The check whether a suspected cable carries packets.
    Suspects,
    /// The count of each cable's losses of link.
    Bounces,
    /// The rounds of error counters.
    Errors,
}

impl Asker {
    fn is_urgent(self) -> bool {
        matches!(self, Self::Scans | Self::Cutoffs)
    }
}

/// One request to a node's performance management agent.
#[derive(Clone, Copy, Debug)]
pub(super) struct Get {
    pub(super) asker: Asker,
    /// A switch, or an adapter's own port.
    pub(super) node: Guid,
    pub(super) lid: Lid,
    pub(super) probe: Probe,
    /// For the asker's own use, such as the index of a cable's slot.
    pub(super) tag: u32,
}

impl Get {
    /// The index of the slot that the tag names, if that is still the switch port that was read.
    pub(super) fn cable(&self, cables: &Cables<impl Table<CableSlot>>) -> Option<usize> {
        let slot = cables.all().get(self.tag as usize)?;
        let is_same = (slot.switch, Some(slot.port)) == (self.node, self.probe.port());
        is_same.then_some(self.tag as usize)
    }
}

#[derive(Clone, Copy, Debug)]
struct Open {
    get: Get,
    /// Its TID and deadline, once it is sent.
    sent: Option<(u64, Instant)>,
}

#[derive(Debug)]
pub(super) struct Reader {
    /// In the order in which they were asked for.
    open: heapless::Vec<Open, CAPACITY>,
    urgent_window: usize,
    background: Budget,
}

impl Reader {
    pub(super) fn new() -> Self {
        Self {
            open: heapless::Vec::new(),
            urgent_window: URGENT_WINDOW,
            background: Budget::new(BACKGROUND_BURST, COUNTER_READS_PER_SECOND),
        }
    }

    /// Forgets every open Get, without ending it.
    pub(super) fn reset(&mut self) {
        self.open.clear();
    }

    /// Keeps the answers to urgent Gets within a quarter of the port's posted receives.
    pub(super) fn fit_to(&mut self, receives: u32) {
        self.urgent_window = (receives as usize / 4).clamp(1, URGENT_WINDOW);
    }

    /// Whether `asker` may ask for another Get. If not, a tick follows the end of an open one.
    pub(super) fn has_room(&self, asker: Asker) -> bool {
        match asker.is_urgent() {
            true => self.count(|get| get.asker.is_urgent()) < self.urgent_window,
            false => self.count(|get| get.asker == asker) < BACKGROUND_WINDOW,
        }
    }

    /// How many urgent Gets one switch may have open, so that a mute one leaves room for others.
    pub(super) fn urgent_share(&self) -> usize {
        self.urgent_window.div_ceil(2)
    }

    /// How many of the open Gets match.
    pub(super) fn count(&self, matches: impl Fn(&Get) -> bool) -> usize {
        self.open.iter().filter(|open| matches(&open.get)).count()
    }

    /// Queues a Get, for which the reader [has room](Self::has_room).
    pub(super) fn ask(&mut self, get: Get) {
        let _has_room = self.open.push(Open { get, sent: None });
    }

    fn first_unsent(&self, is_urgent: bool) -> Option<usize> {
        let is_next = |open: &Open| open.sent.is_none() && open.get.asker.is_urgent() == is_urgent;
        self.open.iter().position(is_next)
    }

    /// Whether an urgent Get waits to be sent.
    pub(super) fn is_urgent(&self) -> bool {
        self.first_unsent(true).is_some()
    }

    /// When the next Get may be sent, if one waits.
    pub(super) fn transmit_at(&self) -> Option<Instant> {
        match self.is_urgent() {
            true => Some(Instant::ZERO),
            false => self.first_unsent(false).map(|_| self.background.ready_at()),
        }
    }

    /// The Get to send now, under `tid`.
    pub(super) fn transmit(&mut self, now: Instant, tid: u64) -> Option<Get> {
        let at = self.first_unsent(true).or_else(|| {
            self.first_unsent(false)
                .filter(|_| self.background.spend(now))
        })?;
        self.open[at].sent = Some((tid, now + TIMEOUT));
        Some(self.open[at].get)
    }

    /// Ends the Get that was sent under `tid`, if it is open.
    pub(super) fn take_answered(&mut self, tid: u64) -> Option<Get> {
        self.take(|sent, _| sent == tid)
    }

    /// Ends a Get whose answer is overdue.
    pub(super) fn take_overdue(&mut self, tick: &mut Tick) -> Option<Get> {
        self.take(|_, deadline| tick.due(deadline))
    }

    fn take(&mut self, mut ends: impl FnMut(u64, Instant) -> bool) -> Option<Get> {
        let mut sent = self.open.iter().map(|open| open.sent);
        let at = sent.position(|sent| sent.is_some_and(|(tid, deadline)| ends(tid, deadline)))?;
        Some(self.open.remove(at).get)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get(asker: Asker, tag: u32) -> Get {
        Get {
            asker,
            node: Guid(1),
            lid: Lid(1),
            probe: Probe::Counters(1),
            tag,
        }
    }

    #[test]
    fn urgent_gets_go_first_and_the_others_are_paced() {
        let (mut reader, now) = (Reader::new(), Instant::from_micros(1_000_000));
        while reader.has_room(Asker::Bounces) {
            reader.ask(get(Asker::Bounces, 0));
        }
        assert!(reader.has_room(Asker::Errors));
        (0..64).for_each(|_| reader.ask(get(Asker::Scans, 1)));
        let sent: std::vec::Vec<_> = (0..).map_while(|tid| reader.transmit(now, tid)).collect();
        assert_eq!(sent.len(), 64 + BACKGROUND_BURST as usize);
        assert!(sent[..64].iter().all(|get| get.tag == 1));
        let pause = Duration::from_secs(1) / COUNTER_READS_PER_SECOND;
        assert_eq!(reader.transmit_at(), Some(now + pause));
    }

    #[test]
    fn a_get_ends_once_with_its_answer_or_its_timeout() {
        let (mut reader, now) = (Reader::new(), Instant::ZERO);
        for tag in [7, 8] {
            reader.ask(get(Asker::Scans, tag));
            reader.transmit(now, tag.into());
        }
        assert_eq!(reader.take_answered(8).map(|get| get.tag), Some(8));
        assert!(reader.take_answered(8).is_none());
        assert!(reader.take_overdue(&mut Tick::new(now)).is_none());
        let overdue = reader.take_overdue(&mut Tick::new(now + TIMEOUT));
        assert_eq!(overdue.map(|get| get.tag), Some(7));
        assert!(reader.take_answered(7).is_none());
    }
}
