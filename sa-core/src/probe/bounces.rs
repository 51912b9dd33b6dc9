//! Reads how often each switch port's link has gone down.
//!
//! A link that bounces between two sweeps leaves no other trace.

use super::counters::{Asker, Get, Reader};
use super::scans::has_risen;
use crate::event::EventKind;
use crate::id::Guid;
use crate::memory::Table;
use crate::outbox::Outbox;
use crate::roster::{Roster, Slot};
use crate::topology::{CableSlot, Cables, Flags};
use crate::wire::performance::{ALL_PORTS, Probe};

/// An unanswered read is not retried: the next read includes what this one would have shown.
#[derive(Debug, Default)]
pub(super) struct Bounces {
    /// The index at which the search for cables to read resumes; `None` if there are none.
    cursor: Option<usize>,
    /// The same for the switches whose sums are read first.
    sum_cursor: Option<usize>,
    has_started: bool,
}

impl Bounces {
    /// The first time, drops early warning's baselines, which may be stale, and reads them afresh.
    pub(super) fn start(&mut self, cables: &mut Cables<impl Table<CableSlot>>) {
        if !core::mem::replace(&mut self.has_started, true) {
            cables.update(None, |slot| slot.baseline = CableSlot::NO_BASELINE);
            self.sum_cursor = Some(0);
            self.request(None, cables);
        }
    }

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
        reader: &mut Reader,
        cables: &mut Cables<impl Table<CableSlot>>,
        roster: &Roster<impl Table<Slot>>,
    ) {
        // A sum of zero gives a whole switch its baselines with one Get.
        while let Some(at) = self.sum_cursor
            && reader.has_room(Asker::Bounces)
        {
            let switch = cables.all().get(at).map(|slot| slot.switch);
            self.sum_cursor = switch.map(|_| at + 1);
            if let Some(node) = switch.filter(|_| cables.is_first_of_switch(at))
                && let Some(lid) = roster.live_lid(node)
            {
                reader.ask(Get {
                    asker: Asker::Bounces,
                    node,
                    lid,
                    probe: Probe::Counters(ALL_PORTS),
                    tag: 0,
                });
            }
        }
        while let Some(cursor) = self.cursor
            && reader.has_room(Asker::Bounces)
        {
            let slots = cables.all_mut();
            let mut order = (cursor..slots.len()).chain(0..cursor.min(slots.len()));
            self.cursor = order.find(|&at| slots[at].flags.contains(Flags::TO_READ));
            let Some(cable) = self.cursor else { return };
            let slot = &mut slots[cable];
            slot.flags.remove(Flags::TO_READ);
            if let Some(lid) = roster.live_lid(slot.switch) {
                reader.ask(Get {
                    asker: Asker::Bounces,
                    node: slot.switch,
                    lid,
                    probe: Probe::Counters(slot.port),
                    tag: cable as u32,
                });
            }
        }
    }

    /// Takes the LinkDownedCounter that `get` has read. Returns the index of its slot, if it has risen
    /// since early warning last saw it.
    pub(super) fn handle_value(
        &mut self,
        get: &Get,
        value: u8,
        cables: &mut Cables<impl Table<CableSlot>>,
        outbox: &mut Outbox,
    ) -> Option<usize> {
        if (get.probe, value) == (Probe::Counters(ALL_PORTS), 0) {
            cables.update(Some(get.node), |slot| {
                if slot.baseline == CableSlot::NO_BASELINE {
                    slot.baseline = 0;
                }
                slot.counter.get_or_insert(0);
            });
        }
        let cable = get.cable(cables)?;
        if count(cable, value, cables, outbox) {
            self.cursor.get_or_insert(cable);
        }
        has_risen(&mut cables.all_mut()[cable], value)?.then_some(cable)
    }
}

/// Reports the rise in the slot with index `cable`. Returns whether there was one.
fn count(
    cable: usize,
    value: u8,
    cables: &mut Cables<impl Table<CableSlot>>,
    outbox: &mut Outbox,
) -> bool {
    let slot = &mut cables.all_mut()[cable];
    let old = *slot;
    let (rise, at_least) = rise(old.counter, value);
    let downs = old.downs.saturating_add(rise.into());
    (slot.counter, slot.downs) = (Some(value), downs);

    // Both ends of a cable between switches count the same bounces.
    let other_end = cables.find(old.far(), old.near()).map_or(0, |at| {
        let other = &mut cables.all_mut()[at];
        if other.downs < downs && rise > 0 {
            // Its trap may have been lost with the cable, which would leave its baseline stale.
            other.flags.insert(Flags::TO_READ);
        }
        other.downs
    });
    let count = downs.saturating_sub(old.downs.max(other_end)) as u8;
    if count > 0 || at_least {
        outbox.push(EventKind::CableBounced {
            cable: old.cable(),
            count,
            at_least,
            counter: value,
        });
    }
    rise > 0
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
