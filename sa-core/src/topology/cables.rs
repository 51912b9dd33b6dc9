//! The table of cables, hashed by switch.

use core::num::NonZeroU32;

use crate::event::{Cable, End};
use crate::id::Guid;
use crate::limits::MAX_CABLE_ENDS;
use crate::memory::{Table, bucket, next_size};

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Flags: u8 {
        /// The far end is a switch too, which has a slot of its own for this cable.
        const TO_SWITCH = 1;
        /// The table under way has shown it.
        const SEEN = 1 << 1;
        /// It was missing from one table.
        const MISSING = 1 << 2;
        /// Its counter is to be read.
        const TO_READ = 1 << 3;
        /// It was in the first table, so it is reported as a row and not as a change.
        const BASELINE = 1 << 4;
        /// Its counter is to be read at once, for early warning.
        const TO_SCAN = 1 << 5;
        /// Its counter has not shown whether it caused its switch's last trap.
        const UNJUDGED = 1 << 6;
    }
}

/// Room for one switch's end of a cable. A cable between two switches takes two.
#[derive(Clone, Copy, Debug)]
pub struct CableSlot {
    /// The first slot of the bucket that has this slot's index, and the next in its own, plus one.
    first: Option<NonZeroU32>,
    next: Option<NonZeroU32>,
    pub(crate) switch: Guid,
    pub(crate) peer: Guid,
    pub(crate) port: u8,
    pub(crate) peer_port: u8,
    pub(crate) flags: Flags,
    pub(crate) is_up: bool,
    pub(super) reported: Option<bool>,
    /// How many cables lie between this switch and the SM's.
    pub(super) hops: u8,
    /// The port's LinkDownedCounter when last read, and how far it has risen in all.
    pub(crate) counter: Option<u8>,
    pub(crate) downs: u32,
    /// The same counter as early warning last saw it, which reads it sooner.
    pub(crate) baseline: u8,
}

impl CableSlot {
    /// The value at which the counter sticks, and so shows no rise.
    pub(crate) const NO_BASELINE: u8 = u8::MAX;

    /// An unused slot, for arrays in static memory.
    pub const EMPTY: Self = Self {
        first: None,
        next: None,
        switch: Guid(0),
        peer: Guid(0),
        port: 0,
        peer_port: 0,
        flags: Flags::empty(),
        is_up: false,
        reported: None,
        hops: u8::MAX,
        counter: None,
        downs: 0,
        baseline: Self::NO_BASELINE,
    };

    pub(crate) fn near(&self) -> End {
        End {
            guid: self.switch,
            port: self.port,
        }
    }

    pub(crate) fn far(&self) -> End {
        End {
            guid: self.peer,
            port: self.peer_port,
        }
    }

    pub(crate) fn leads_to_switch(&self) -> bool {
        self.flags.contains(Flags::TO_SWITCH)
    }

    /// Whether this is the slot that reports its cable's events.
    pub(super) fn is_first_end(&self) -> bool {
        !self.leads_to_switch() || self.near() < self.far()
    }

    pub(crate) fn cable(&self) -> Cable {
        match self.is_first_end() {
            true => Cable {
                switch: self.near(),
                peer: self.far(),
            },
            false => Cable {
                switch: self.far(),
                peer: self.near(),
            },
        }
    }
}

impl Default for CableSlot {
    fn default() -> Self {
        Self::EMPTY
    }
}

/// A hash table of switch ports. When it is full, further cables are left out.
#[derive(Debug)]
pub(crate) struct Cables<T> {
    table: T,
    used: usize,
}

impl<T: Table<CableSlot>> Cables<T> {
    pub(super) fn new(table: T) -> Self {
        let mut cables = Self { table, used: 0 };
        cables.clear();
        cables
    }

    pub(super) fn clear(&mut self) {
        self.table.slots_mut().fill(CableSlot::EMPTY);
        self.used = 0;
    }

    fn capacity(&self) -> usize {
        self.table.slots().len().min(MAX_CABLE_ENDS)
    }

    pub(crate) fn all(&self) -> &[CableSlot] {
        &self.table.slots()[..self.used]
    }

    pub(crate) fn all_mut(&mut self) -> &mut [CableSlot] {
        &mut self.table.slots_mut()[..self.used]
    }

    fn head(&self, switch: Guid) -> Option<NonZeroU32> {
        self.table
            .slots()
            .get(bucket(switch.0, self.capacity()))?
            .first
    }

    /// The slots of one switch, each with its index.
    pub(crate) fn of(&self, switch: Guid) -> impl Iterator<Item = (usize, &CableSlot)> {
        let entry = move |link: Option<NonZeroU32>| {
            link.map(|link| link.get() as usize - 1)
                .map(|at| (at, &self.all()[at]))
        };
        core::iter::successors(entry(self.head(switch)), move |(_, slot)| entry(slot.next))
            .filter(move |(_, slot)| slot.switch == switch)
    }

    /// Whether the slot with this index is the one that stands for its switch.
    pub(crate) fn is_first_of_switch(&self, at: usize) -> bool {
        let first = self.of(self.all()[at].switch).next();
        first.is_some_and(|(first, _)| first == at)
    }

    /// Calls `change` on the slots of one switch, or of all.
    pub(crate) fn update(&mut self, switch: Option<Guid>, mut change: impl FnMut(&mut CableSlot)) {
        let Some(switch) = switch else {
            return self.all_mut().iter_mut().for_each(change);
        };
        let mut link = self.head(switch);
        while let Some(at) = link {
            let slot = &mut self.all_mut()[at.get() as usize - 1];
            link = slot.next;
            if slot.switch == switch {
                change(slot);
            }
        }
    }

    pub(crate) fn find(&self, near: End, far: End) -> Option<usize> {
        self.of(near.guid)
            .find(|(_, slot)| (slot.near(), slot.far()) == (near, far))
            .map(|(at, _)| at)
    }

    /// The slot of a cable; a new one, which is down, if need be.
    pub(super) fn find_or_insert(&mut self, near: End, far: End, flags: Flags) -> Option<usize> {
        if let Some(at) = self.find(near, far) {
            return Some(at);
        }
        let fresh = CableSlot {
            switch: near.guid,
            port: near.port,
            peer: far.guid,
            peer_port: far.port,
            flags,
            ..CableSlot::EMPTY
        };
        // If the switch port now has another cable, reuse the slot of its previous one.
        let is_stale =
            |slot: &CableSlot| slot.port == near.port && !slot.is_up && slot.reported != Some(true);
        let stale = self.of(near.guid).find(|(_, slot)| is_stale(slot));
        if let Some((at, &old)) = stale {
            self.all_mut()[at] = CableSlot {
                first: old.first,
                next: old.next,
                ..fresh
            };
            return Some(at);
        }

        if self.used == self.capacity() {
            self.table.grow(next_size(self.used).min(MAX_CABLE_ENDS));
            if self.used == self.capacity() {
                return None;
            }
            self.table
                .slots_mut()
                .iter_mut()
                .for_each(|slot| slot.first = None);
            (0..self.used).for_each(|at| self.link(at));
        }
        let at = self.used;
        self.used += 1;
        self.all_mut()[at] = CableSlot {
            first: self.all()[at].first,
            ..fresh
        };
        self.link(at);
        Some(at)
    }

    fn link(&mut self, at: usize) {
        let home = bucket(self.all()[at].switch.0, self.capacity());
        let slots = self.table.slots_mut();
        slots[at].next = core::mem::replace(&mut slots[home].first, NonZeroU32::new(at as u32 + 1));
    }

    /// The switch that `port` is connected to, or `port` itself if it is a switch.
    pub(crate) fn switch_of(&self, port: Guid) -> Option<Guid> {
        let mut live = self.all().iter().filter(|slot| slot.is_up);
        live.find(|slot| slot.switch == port || (slot.peer == port && !slot.leads_to_switch()))
            .map(|slot| slot.switch)
    }

    /// How many cables lie between `switch` and the SM's.
    pub(crate) fn hops(&self, switch: Guid) -> u8 {
        self.of(switch)
            .next()
            .map_or(u8::MAX, |(_, slot)| slot.hops)
    }

    /// Works out how far each switch is from `root`, breadth first.
    pub(super) fn measure_from(&mut self, root: Option<Guid>) {
        self.update(None, |slot| {
            slot.hops = if Some(slot.switch) == root {
                0
            } else {
                u8::MAX
            }
        });
        for distance in 0..u8::MAX - 1 {
            let mut has_grown = false;
            for at in 0..self.used {
                let slot = self.all()[at];
                if slot.hops == distance
                    && slot.is_up
                    && slot.leads_to_switch()
                    && self.hops(slot.peer) == u8::MAX
                {
                    self.update(Some(slot.peer), |slot| slot.hops = distance + 1);
                    has_grown = true;
                }
            }
            if !has_grown {
                break;
            }
        }
    }

    /// Whether other switches may reach the SM through this one, or that is not known.
    pub(crate) fn is_inner(&self, switch: Guid) -> bool {
        let hops = self.hops(switch);
        let mut neighbours = self
            .of(switch)
            .filter(|(_, slot)| slot.is_up && slot.leads_to_switch());
        hops == u8::MAX || neighbours.any(|(_, slot)| self.hops(slot.peer) > hops)
    }
}
