//! A journal's room for cables.
//!
//! The room is a type and not a third constant, so that functions that are generic over a
//! journal's two constants keep their signatures.

use core::fmt;

use sa_core::event::Cable;

use super::rows::Rows;
use crate::layout::CableRow;

/// Room for fewer than `N` cables in a [`Journal`](crate::Journal).
///
/// With `Cables<0>`, the default, the stream carries neither cable rows nor cable events.
/// When the room is full, a new cable takes the row of one that is down, or else gets none.
pub struct Cables<const N: usize>(Rows<CableRow, N>);

/// [`Cables`] of any size.
pub trait CableTable: sealed::Storage {}

impl<const N: usize> CableTable for Cables<N> {}

mod sealed {
    use super::Cable;

    pub trait Storage {
        const EMPTY: Self;
        const IS_ENABLED: bool;

        fn clear(&mut self);
        fn set(&mut self, cable: Cable, is_up: bool, revision: Option<u64>);
        fn next_changed(&self, index: usize, revision: u64) -> Option<(usize, Cable, bool)>;
    }
}

impl<const N: usize> sealed::Storage for Cables<N> {
    const EMPTY: Self = Self(Rows::new());
    const IS_ENABLED: bool = N > 0;

    fn clear(&mut self) {
        self.0.clear();
    }

    fn set(&mut self, cable: Cable, is_up: bool, revision: Option<u64>) {
        // The test is a constant, so an image without cables has none of this code.
        if Self::IS_ENABLED {
            self.0.set(CableRow::new(cable, is_up), revision);
        }
    }

    fn next_changed(&self, index: usize, revision: u64) -> Option<(usize, Cable, bool)> {
        let (index, row) = self.0.next_changed(index, revision)?;
        Some((index, row.cable.cable(), row.is_up()?))
    }
}

impl<const N: usize> fmt::Debug for Cables<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cables")
            .field("len", &self.0.len())
            .finish()
    }
}
