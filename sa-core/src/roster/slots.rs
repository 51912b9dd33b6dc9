//! The roster's storage: slots, found by GUID or LID, and queues of them.
//!
//! The hash chains and the queues run through the slots themselves, so one lent
//! table holds everything, it can be filled to the last slot, and no queue can overflow.

use core::num::NonZeroU16;
use core::ops::{Index, IndexMut};

use zerocopy::IntoBytes;

use super::hints::{self, Hint};
use crate::event::State;
use crate::id::{Description, Guid, Lid};
use crate::limits::MAX_PORTS;
use crate::memory::{Table, bucket, next_size};
use crate::time::Instant;
use crate::wire::NodeType;

/// A slot's place in the table, plus one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key(NonZeroU16);

impl Key {
    fn new(index: usize) -> Self {
        Self(NonZeroU16::MIN.saturating_add(index as u16))
    }

    pub(super) fn index(self) -> usize {
        usize::from(self.0.get() - 1)
    }
}

/// The work that a slot can be waiting for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Queue {
    /// For its event to be emitted.
    Emit,
    /// For the SA to be asked about it.
    Recheck,
    /// For a fresh reading of our own membership, before its absence is judged.
    Absent,
    /// For its name, before its arrival is reported.
    Naming,
    /// For its partitions, before it is reported as an SRP target.
    Srp,
}

const QUEUES: usize = Queue::Srp as usize + 1;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Flags: u32 {
        /// The caller listed it.
        const LISTED = 1;
        /// It has had a NodeRecord, so it is no alias.
        const PHYSICAL = 1 << 1;
        /// It has a path but no NodeRecord.
        const ALIAS = 1 << 2;
        /// The SA has shown it since the latest round of reconciling began.
        const FOUND = 1 << 3;
        /// The SA is to be asked for it.
        const RECHECK = 1 << 4;
        /// The SA has denied it, and the verdict is pending or deferred.
        const ABSENT = 1 << 5;
        /// Its arrival is held back until its name is known.
        const NAMING = 1 << 6;
        /// Its pending arrival came by a Report.
        const BY_REPORT = 1 << 7;
        /// Its details have changed since they were reported.
        const NEW_DETAILS = 1 << 8;
        /// It is unknown because the SA refused to say.
        const REFUSED = 1 << 9;
        /// It has been found to be an SRP target since it came up.
        const SRP = 1 << 10;
        /// It has ignored a probe while it was up. This is cleared when it goes down.
        const IGNORES_PROBES = 1 << 11;
        /// It is an SRP target by the latest scan, or by a trap since that began.
        const STILL_SRP = 1 << 12;
        /// It was on our subnet before our port may have moved.
        const HOME = 1 << 13;
        /// It was on the subnet that our port left last.
        const LAST_HOME = 1 << 14;
        /// It may be on another subnet, so the SA's denial is no proof of its death.
        const FOREIGN = 1 << 15;
        /// A Report has named it.
        const REPORTED = 1 << 16;
        /// A restricted SA has denied a path to it once.
        const UNCONFIRMED = 1 << 17;
    }
}

#[derive(Clone, Copy, Debug)]
enum Chain {
    Guid,
    Lid,
}

/// Room for one port in the roster.
// What a Report touches comes first, to share a cache line.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(64))]
pub struct Slot {
    /// The first slot of the bucket that has this slot's index, for each [`Chain`].
    first: [Option<Key>; 2],
    /// The next slot in this one's own bucket, for each [`Chain`].
    next: [Option<Key>; 2],
    guid: Guid,
    /// The roster's sequence number at this port's latest Report or answer, and the time.
    pub(super) touched: u64,
    pub(super) touched_at: Instant,
    /// Zero if it has had none.
    lid: Lid,
    pub(super) flags: Flags,
    /// `None` until it is first judged.
    pub(super) state: Option<State>,
    /// The state last reported to the caller.
    pub(super) reported: Option<State>,
    /// One bit for each [`Queue`] that it is in.
    queued: u8,
    pub(super) node_type: NodeType,
    next_in_queue: [Option<Key>; QUEUES],
    pub(super) node_guid: Guid,
    pub(super) name: Description,
}

const _: () = assert!(size_of::<Slot>() == 128, "a slot is two cache lines");

impl Slot {
    /// An unused slot, for arrays in static memory.
    pub const EMPTY: Self = Self {
        first: [None; 2],
        next: [None; 2],
        guid: Guid(0),
        touched: 0,
        touched_at: Instant::ZERO,
        lid: Lid(0),
        flags: Flags::empty(),
        state: None,
        reported: None,
        queued: 0,
        node_type: NodeType(0),
        next_in_queue: [None; QUEUES],
        node_guid: Guid(0),
        name: Description::EMPTY,
    };

    pub(super) fn is_queued(&self, queue: Queue) -> bool {
        self.queued & 1 << queue as usize != 0
    }

    pub(crate) fn guid(&self) -> Guid {
        self.guid
    }

    pub(super) fn lid(&self) -> Option<Lid> {
        Some(self.lid).filter(|&lid| lid != Lid(0))
    }

    fn value(&self, chain: Chain) -> Option<u64> {
        match chain {
            Chain::Guid => Some(self.guid.0),
            Chain::Lid => self.lid().map(|lid| lid.0.into()),
        }
    }
}

impl Default for Slot {
    fn default() -> Self {
        Self::EMPTY
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct QueueEnds {
    front: Option<Key>,
    back: Option<Key>,
    len: usize,
}

#[derive(Debug)]
pub(super) struct Slots<T> {
    table: T,
    used: usize,
    queues: [QueueEnds; QUEUES],
    /// Where the search for a slot to evict continues.
    eviction_cursor: usize,
}

impl<T: Table<Slot>> Slots<T> {
    pub(super) fn new(mut table: T) -> Self {
        table.slots_mut().fill(Slot::EMPTY);
        Self {
            table,
            used: 0,
            queues: Default::default(),
            eviction_cursor: 0,
        }
    }

    fn capacity(&self) -> usize {
        self.table.slots().len().min(MAX_PORTS)
    }

    /// Grows the table to hold `len` slots if it can, and says how many it holds.
    pub(super) fn reserve(&mut self, len: usize) -> usize {
        let before = self.capacity();
        if before < len {
            self.table.grow(len.max(next_size(before)).min(MAX_PORTS));
        }
        if self.capacity() != before {
            self.table
                .slots_mut()
                .iter_mut()
                .for_each(|slot| slot.first = [None; 2]);
            self.table.hints_mut().fill(Hint::default());
            for key in self.keys() {
                self.link(Chain::Guid, key);
                self.link(Chain::Lid, key);
            }
        }
        self.capacity()
    }

    pub(super) fn keys(&self) -> impl ExactSizeIterator<Item = Key> + Clone + use<T> {
        (0..self.used).map(Key::new)
    }

    pub(super) fn key_at(&self, index: usize) -> Option<Key> {
        (index < self.used).then(|| Key::new(index))
    }

    pub(super) fn find(&self, guid: Guid) -> Option<Key> {
        let guess = hints::guess(self.table.hints(), guid).and_then(|index| self.key_at(index));
        let is_right = |&key: &Key| {
            // Reading the second cache line now lets the two misses overlap.
            core::hint::black_box(self[key].name.as_bytes()[32]);
            self[key].guid == guid
        };
        let by_chain = || self.matching(Chain::Guid, guid.0).next();
        guess.filter(is_right).or_else(by_chain)
    }

    /// A dead port keeps its LID here, so there may be several.
    pub(super) fn with_lid(&self, lid: Lid) -> impl Iterator<Item = Key> {
        self.matching(Chain::Lid, lid.0.into())
    }

    fn matching(&self, chain: Chain, value: u64) -> impl Iterator<Item = Key> {
        let home = self.table.slots().get(bucket(value, self.capacity()));
        let first = home.and_then(|home| home.first[chain as usize]);
        core::iter::successors(first, move |&key| self[key].next[chain as usize])
            .filter(move |&key| self[key].value(chain) == Some(value))
    }

    /// A fresh slot for `guid`. In a full table it evicts one of the next `search` slots
    /// that is in no queue and `is_evictable`, if there is one.
    pub(super) fn insert(
        &mut self,
        guid: Guid,
        search: usize,
        is_evictable: impl Fn(&Slot) -> bool,
    ) -> Option<Key> {
        let key = if self.used < self.reserve(self.used + 1) {
            self.used += 1;
            Key::new(self.used - 1)
        } else {
            let key = (0..search.min(self.used)).find_map(|_| {
                self.eviction_cursor = (self.eviction_cursor + 1) % self.used;
                Some(Key::new(self.eviction_cursor))
                    .filter(|&key| self[key].queued == 0 && is_evictable(&self[key]))
            })?;
            self.unlink(Chain::Guid, key);
            self.unlink(Chain::Lid, key);
            key
        };
        self[key] = Slot {
            guid,
            first: self[key].first,
            ..Slot::EMPTY
        };
        self.link(Chain::Guid, key);
        Some(key)
    }

    pub(super) fn set_lid(&mut self, key: Key, lid: Lid) {
        self.unlink(Chain::Lid, key);
        self[key].lid = lid;
        self.link(Chain::Lid, key);
    }

    fn home(&self, chain: Chain, key: Key) -> Option<Key> {
        self[key]
            .value(chain)
            .map(|value| Key::new(bucket(value, self.capacity())))
    }

    fn link(&mut self, chain: Chain, key: Key) {
        if let Some(home) = self.home(chain, key) {
            self[key].next[chain as usize] = self[home].first[chain as usize].replace(key);
        }
        if let Chain::Guid = chain {
            let guid = self[key].guid;
            hints::record(self.table.hints_mut(), guid, key.index());
        }
    }

    fn unlink(&mut self, chain: Chain, key: Key) {
        let Some(home) = self.home(chain, key) else {
            return;
        };
        let (first, after) = (
            self[home].first[chain as usize],
            self[key].next[chain as usize],
        );
        let mut keys = core::iter::successors(first, |&link| self[link].next[chain as usize]);
        match keys.find(|&link| self[link].next[chain as usize] == Some(key)) {
            Some(before) => self[before].next[chain as usize] = after,
            None => self[home].first[chain as usize] = after,
        }
    }

    /// Puts a slot at the back of a queue, unless it is in that queue already.
    pub(super) fn push(&mut self, queue: Queue, key: Key) {
        let q = queue as usize;
        if self[key].is_queued(queue) {
            return;
        }
        self[key].queued |= 1 << q;
        self.queues[q].len += 1;
        match self.queues[q].back.replace(key) {
            Some(back) => self[back].next_in_queue[q] = Some(key),
            None => self.queues[q].front = Some(key),
        }
    }

    pub(super) fn front(&self, queue: Queue) -> Option<Key> {
        self.queues[queue as usize].front
    }

    pub(super) fn pop(&mut self, queue: Queue) -> Option<Key> {
        let (q, key) = (queue as usize, self.front(queue)?);
        self[key].queued &= !(1 << q);
        let front = self[key].next_in_queue[q].take();
        let QueueEnds { back, len, .. } = self.queues[q];
        self.queues[q] = QueueEnds {
            front,
            back: front.and(back),
            len: len - 1,
        };
        Some(key)
    }

    pub(super) fn waiting(&self, queue: Queue) -> usize {
        self.queues[queue as usize].len
    }
}

impl<T: Table<Slot>> Index<Key> for Slots<T> {
    type Output = Slot;

    fn index(&self, key: Key) -> &Slot {
        &self.table.slots()[key.index()]
    }
}

impl<T: Table<Slot>> IndexMut<Key> for Slots<T> {
    fn index_mut(&mut self, key: Key) -> &mut Slot {
        &mut self.table.slots_mut()[key.index()]
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::*;
    use crate::memory::Growing;

    #[test]
    fn growing_keeps_every_slot_findable_and_every_queue_in_order() {
        let mut slots = Slots::new(Growing::<Vec<Slot>>::default());
        for n in 1..=MAX_PORTS as u32 {
            let key = slots.insert(Guid(n.into()), 0, |_| false).unwrap();
            slots.set_lid(key, Lid(n));
            slots.push(Queue::Emit, key);
            slots.push(Queue::Emit, key);
        }
        assert_eq!(
            slots.insert(Guid(1 << 40), MAX_PORTS, |_| true),
            None,
            "queued slots are not reused"
        );
        for n in 1..=MAX_PORTS as u32 {
            let key = slots.pop(Queue::Emit);
            assert_eq!(slots.find(Guid(n.into())), key);
            assert!(slots.with_lid(Lid(n)).eq(key));
        }
        assert_eq!(slots.pop(Queue::Emit), None);
    }

    #[test]
    fn a_full_table_reuses_only_spare_slots() {
        let mut table = [Slot::EMPTY; 4];
        let mut slots = Slots::new(&mut table[..]);
        for n in 1..=100 {
            let key = slots.insert(Guid(n), 4, |slot| slot.guid.0 > 3).unwrap();
            slots.set_lid(key, Lid(n as u32 % 2 + 1));
        }
        let kept: Vec<_> = (1..=100)
            .filter(|&n| slots.find(Guid(n)).is_some())
            .collect();
        assert_eq!(kept, [1, 2, 3, 100]);
        assert_eq!(
            slots.with_lid(Lid(1)).count() + slots.with_lid(Lid(2)).count(),
            4
        );
        assert_eq!(slots.insert(Guid(101), 4, |_| false), None);
    }
}
