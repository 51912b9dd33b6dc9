//! Reads how often each switch port's link has gone down.
//!
//! A link that bounces between two sweeps leaves no other trace.

use core::time::Duration;

use crate::event::EventKind;
use crate::id::{Guid, Lid};
use crate::limits::COUNTER_READS_PER_SECOND;
use crate::memory::Table;
use crate::outbox::Outbox;
use crate::roster::{Roster, Slot};
use crate::schedule::Tick;
use crate::time::Instant;
use crate::topology::{CableSlot, Cables, Flags};

/// An unanswered read is not retried: the next read includes what this one would have shown.
const READ_TIMEOUT: Duration = Duration::from_millis(100);
const READ_INTERVAL: Duration = Duration::from_micros(1_000_000 / COUNTER_READS_PER_SECOND as u64);

#[derive(Clone, Copy, Debug)]
struct Read {
    cable: usize,
    switch: (Guid, Lid),
    port: u8,
    /// `None` until it is sent.
    tid: Option<u64>,
    deadline: Instant,
}

#[derive(Debug, Default)]
pub(super) struct Counters {
    reads: heapless::Vec<Read, 4>,
    /// The index at which the search for cables to read resumes; `None` if there are none.
    cursor: Option<usize>,
    next_at: Instant,
}

impl Counters {
    /// Schedules a read of the counters of one switch, or of all.
    pub(super) fn request(
        &mut self,
        switch: Option<Guid>,
        cables: &mut Cables<impl Table<CableSlot>>,
    ) {
        cables.update(switch, |slot| slot.flags.insert(Flags::TO_READ));
        // A single switch is read first. A pass over all switches keeps its position, or frequent
        // requests would stop it from ever reaching the end.
        let first = switch.and_then(|switch| cables.of(switch).map(|(at, _)| at).min());
        self.cursor = first.or(self.cursor).or(Some(0));
    }

    pub(super) fn advance(
        &mut self,
        tick: &mut Tick,
        cables: &mut Cables<impl Table<CableSlot>>,
        roster: &Roster<impl Table<Slot>>,
    ) {
        self.reads.retain(|read| !tick.due(read.deadline));
        while let Some(cursor) = self.cursor
            && !self.reads.is_full()
            && tick.due(self.next_at)
        {
            let slots = cables.all_mut();
            let mut order = (cursor..slots.len()).chain(0..cursor.min(slots.len()));
            self.cursor = order.find(|&at| slots[at].flags.contains(Flags::TO_READ));
            let Some(cable) = self.cursor else { return };
            let slot = &mut slots[cable];
            slot.flags.remove(Flags::TO_READ);
            if let Some(lid) = roster.live_lid(slot.switch) {
                let deadline = tick.now + READ_TIMEOUT;
                let _has_room = self.reads.push(Read {
                    cable,
                    switch: (slot.switch, lid),
                    port: slot.port,
                    tid: None,
                    deadline,
                });
                tick.due(deadline);
                self.next_at = tick.now + READ_INTERVAL;
            }
        }
    }

    pub(super) fn is_sending(&self) -> bool {
        self.reads.iter().any(|read| read.tid.is_none())
    }

    /// The switch to ask next, under `tid`, and the number of the port to ask about.
    pub(super) fn next_target(&mut self, tid: u64) -> Option<((Guid, Lid), u8)> {
        let read = self.reads.iter_mut().find(|read| read.tid.is_none())?;
        read.tid = Some(tid);
        Some((read.switch, read.port))
    }

    pub(super) fn handle_answer(
        &mut self,
        tid: u64,
        value: Option<u8>,
        cables: &mut Cables<impl Table<CableSlot>>,
        outbox: &mut Outbox,
    ) {
        let Some(at) = self.reads.iter().position(|read| read.tid == Some(tid)) else {
            return;
        };
        let cable = self.reads.swap_remove(at).cable;
        let (Some(value), Some(&old)) = (value, cables.all().get(cable)) else {
            return;
        };
        let (rise, at_least) = rise(old.counter, value);
        let downs = old.downs.saturating_add(rise.into());
        (
            cables.all_mut()[cable].counter,
            cables.all_mut()[cable].downs,
        ) = (Some(value), downs);

        // Both ends of a cable between switches count the same bounces.
        let other_end = cables
            .find(old.far(), old.near())
            .map_or(0, |at| cables.all()[at].downs);
        let count = downs.saturating_sub(old.downs.max(other_end)) as u8;
        if count > 0 || at_least {
            outbox.push(EventKind::CableBounced {
                cable: old.cable(),
                count,
                at_least,
                counter: value,
            });
        }
    }
}

/// How far a counter has risen, and whether the link may have gone down more often than that.
fn rise(old: Option<u8>, new: u8) -> (u8, bool) {
    match old {
        None => (0, new == u8::MAX),
        // Another tool has reset it.
        Some(old) if new < old => (new, true),
        // A counter that is stuck at its maximum is reported once.
        Some(old) => (new - old, new == u8::MAX && old < new),
    }
}

#[cfg(test)]
mod tests {
    use super::rise;

    #[test]
    fn a_reset_or_stuck_counter_gives_a_lower_bound() {
        assert_eq!(rise(None, 7), (0, false));
        assert_eq!(rise(Some(7), 9), (2, false));
        assert_eq!(rise(Some(9), 1), (1, true));
        assert_eq!(rise(Some(250), 255), (5, true));
        assert_eq!(rise(None, 255), (0, true));
    }
}
