//! A compact index that finds a port's slot without reading other slots.
//!
//! The largest roster is 6 MB, and following a hash chain through it misses the processor's caches
//! two or three times. The hints take 400 kB, and lead straight to the slot. They may be wrong or
//! missing, so the chains still decide.

use crate::id::Guid;
use crate::memory::{Table, bucket};

use super::Slot;

/// How many neighbouring hints may be those of one GUID.
const WAYS: usize = 8;

/// Where one port's slot probably is.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Hint {
    /// Some bits of the GUID. Zero in an unused hint.
    tag: u16,
    index: u16,
}

/// The slots, and two hints for each if `H` can grow.
#[derive(Debug)]
pub(crate) struct Hinted<S, H> {
    pub(crate) slots: S,
    pub(crate) hints: H,
}

impl<S: Table<Slot>, H: Table<Hint>> Table<Slot> for Hinted<S, H> {
    fn slots(&self) -> &[Slot] {
        self.slots.slots()
    }

    fn slots_mut(&mut self) -> &mut [Slot] {
        self.slots.slots_mut()
    }

    fn grow(&mut self, len: usize) {
        self.slots.grow(len);
        self.hints.grow(2 * self.slots.slots().len());
    }

    fn hints(&self) -> &[Hint] {
        self.hints.slots()
    }

    fn hints_mut(&mut self) -> &mut [Hint] {
        self.hints.slots_mut()
    }
}

fn place(hints: &[Hint], guid: Guid) -> (core::ops::Range<usize>, u16) {
    let start = bucket(guid.0, hints.len());
    let tag = (guid.0.wrapping_mul(0xd6e8_feb8_6659_fd93) >> 48) as u16 | 1;
    (start..hints.len().min(start + WAYS), tag)
}

/// The index of the slot that `guid` probably has.
pub(super) fn guess(hints: &[Hint], guid: Guid) -> Option<usize> {
    let (ways, tag) = place(hints, guid);
    let hint = hints.get(ways)?.iter().find(|hint| hint.tag == tag)?;
    Some(hint.index.into())
}

/// If there is no room, it takes the place of another port's hint.
pub(super) fn record(hints: &mut [Hint], guid: Guid, index: usize) {
    let (ways, tag) = place(hints, guid);
    let ways = hints.get_mut(ways).unwrap_or_default();
    let free = ways
        .iter()
        .position(|hint| hint.tag == 0 || hint.tag == tag);
    if let Some(hint) = ways.get_mut(free.unwrap_or(0)) {
        *hint = Hint {
            tag,
            index: index as u16,
        };
    }
}

#[cfg(test)]
mod tests {
    use std::vec;

    use super::*;

    #[test]
    fn nearly_every_port_of_the_largest_subnet_has_a_right_hint() {
        let guid = |index: usize| Guid(0x0c42_a103_0079_0000 + 4 * index as u64);
        let mut hints = vec![Hint::default(); 2 * 49_151];
        (0..49_151).for_each(|index| record(&mut hints, guid(index), index));
        let wrong = (0..49_151).filter(|&index| guess(&hints, guid(index)) != Some(index));
        assert!(wrong.count() < 1000);

        record(&mut [], guid(0), 0);
        assert_eq!(guess(&[], guid(0)), None);
    }
}
