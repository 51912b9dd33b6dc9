//! A table of ports, cables or counters, in which a row never moves.
//!
//! heapless's maps would not do: a removal moves another entry while a session is scanning
//! the table, and their index is resident at full size however few entries it has.

use crate::layout::{CableRow, CountersRow, PortRow};

/// What a table holds.
pub(crate) trait Row: Copy {
    /// The row's identity.
    type Key: PartialEq;

    fn key(&self) -> Self::Key;

    /// A number that is equal for equal keys.
    fn hash(&self) -> u64;

    /// Whether a full table may give its place to a new row.
    fn is_evictable(&self) -> bool;
}

/// Fewer than `N` rows. In a full table a new row evicts one that is not up, or is left out.
pub(crate) struct Rows<R, const N: usize>(heapless::Vec<Slot<R>, N>);

struct Slot<R> {
    row: R,
    /// The journal's revision when the row last changed without an event; at least 1.
    revision: u64,
    /// The first slot of the hash bucket that has this slot's index, and the next in its own.
    first: u32,
    next: u32,
}

/// Ends a bucket's chain.
const NONE: u32 = u32::MAX;

impl<R: Row, const N: usize> Rows<R, N> {
    pub(crate) const fn new() -> Self {
        const { assert!(N <= NONE as usize) };
        Self(heapless::Vec::new())
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.len() + 1 >= N
    }

    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }

    /// The first row from `index` on that is newer than `revision`, and its index.
    pub(crate) fn next_changed(&self, index: usize, revision: u64) -> Option<(usize, R)> {
        let mut slots = (index..).zip(self.0.get(index..)?);
        let (index, slot) = slots.find(|(_, slot)| slot.revision > revision)?;
        Some((index, slot.row))
    }

    /// The row that has the same key as `row`.
    pub(crate) fn get(&self, row: &R) -> Option<&R> {
        Some(&self.0[self.find(row)?].row)
    }

    /// Adds or updates a row. `revision` is `None` if an event carries the change.
    pub(crate) fn set(&mut self, row: R, revision: Option<u64>) {
        if let Some(index) = self.find(&row).or_else(|| self.insert(row)) {
            let slot = &mut self.0[index];
            slot.row = row;
            slot.revision = revision.unwrap_or(slot.revision);
        }
    }

    /// The number of buckets is the length, rounded down to a power of two.
    fn bucket(&self, row: &R) -> Option<usize> {
        let bits = self.len().checked_ilog2()?;
        let mixed = row.hash().wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Some((mixed >> 32 << bits >> 32) as usize)
    }

    /// The indices of the slots in the bucket of `row`.
    fn chain(&self, row: &R) -> impl Iterator<Item = usize> {
        let index = |link: u32| (link != NONE).then_some(link as usize);
        let first = self.bucket(row).and_then(|at| index(self.0[at].first));
        core::iter::successors(first, move |&at| index(self.0[at].next))
    }

    fn find(&self, row: &R) -> Option<usize> {
        self.chain(row)
            .find(|&at| self.0[at].row.key() == row.key())
    }

    fn insert(&mut self, row: R) -> Option<usize> {
        if self.is_full() {
            let index = self.0.iter().position(|slot| slot.row.is_evictable())?;
            self.unlink(index);
            self.0[index].row = row;
            self.link(index);
            return Some(index);
        }
        let index = self.len();
        let slot = Slot {
            row,
            revision: 1,
            first: NONE,
            next: NONE,
        };
        self.0.push(slot).ok()?;
        if self.len().is_power_of_two() {
            self.0.iter_mut().for_each(|slot| slot.first = NONE);
            (0..index).for_each(|earlier| self.link(earlier));
        }
        self.link(index);
        Some(index)
    }

    fn link(&mut self, index: usize) {
        if let Some(bucket) = self.bucket(&self.0[index].row) {
            self.0[index].next = core::mem::replace(&mut self.0[bucket].first, index as u32);
        }
    }

    fn unlink(&mut self, index: usize) {
        let Slot { row, next, .. } = self.0[index];
        let previous = self.chain(&row).find(|&at| self.0[at].next == index as u32);
        if let Some(previous) = previous {
            self.0[previous].next = next;
        } else if let Some(bucket) = self.bucket(&row) {
            self.0[bucket].first = next;
        }
    }
}

impl Row for PortRow {
    type Key = sa_core::id::Guid;

    fn key(&self) -> Self::Key {
        self.port.gid.guid()
    }

    fn hash(&self) -> u64 {
        self.key().0
    }

    fn is_evictable(&self) -> bool {
        self.state() != sa_core::event::State::Up
    }
}

impl Row for CableRow {
    type Key = crate::layout::Cable;

    fn key(&self) -> Self::Key {
        self.cable
    }

    fn hash(&self) -> u64 {
        hash_of(self.cable.switch)
    }

    fn is_evictable(&self) -> bool {
        self.is_up() != Some(true)
    }
}

impl Row for CountersRow {
    /// The end that counted.
    type Key = crate::layout::End;

    fn key(&self) -> Self::Key {
        match self.is_peer {
            0 => self.cable.switch,
            _ => self.cable.peer,
        }
    }

    fn hash(&self) -> u64 {
        hash_of(self.key())
    }

    fn is_evictable(&self) -> bool {
        self.counters.iter().all(|counter| counter.rise == 0)
    }
}

fn hash_of(end: crate::layout::End) -> u64 {
    end.guid.get().rotate_left(u8::BITS) ^ u64::from(end.port)
}
