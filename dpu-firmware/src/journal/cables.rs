//! A journal's room for cables.
//!
//! The room is a type and not a third constant, so that functions that are generic over a
//! journal's two constants keep their signatures.

use core::fmt;

use sa_core::event::EventKind;

use super::rows::Rows;
use crate::layout::{CableRow, CountersRow};

/// Room for fewer than `N` cables in a [`Journal`](crate::Journal).
///
/// With `Cables<0>`, the default, the stream carries neither cable rows nor cable events.
/// When the room is full, a new cable takes the row of one that is down, or else gets none.
///
/// It also has room for the readings of fewer than `ENDS` ends whose error counters are not zero.
/// When that is full, a new end takes the row of one whose counters have not risen.
pub struct Cables<const N: usize, const ENDS: usize = 0> {
    cables: Rows<CableRow, N>,
    counters: Rows<CountersRow, ENDS>,
}

/// [`Cables`] of any size.
pub trait CableTable: sealed::Storage {}

impl<const N: usize, const ENDS: usize> CableTable for Cables<N, ENDS> {}

mod sealed {
    use super::{CableRow, CountersRow, EventKind};

    #[allow(private_interfaces, reason = "the trait is sealed")]
    pub trait Storage {
        const EMPTY: Self;
        const IS_ENABLED: bool;

        fn clear(&mut self);
        /// Takes an event about a cable. If it is a row with news, that gets the next `revision`.
        fn apply(&mut self, event: &EventKind, revision: &mut u64);
        fn next_cable(&self, index: usize, revision: u64) -> Option<(usize, CableRow)>;
        fn next_counters(&self, index: usize, revision: u64) -> Option<(usize, CountersRow)>;
    }
}

// `IS_ENABLED` is a constant, so an image without cables has none of the code behind it.
#[allow(private_interfaces, reason = "the trait is sealed")]
impl<const N: usize, const ENDS: usize> sealed::Storage for Cables<N, ENDS> {
    const EMPTY: Self = Self {
        cables: Rows::new(),
        counters: Rows::new(),
    };
    const IS_ENABLED: bool = N > 0;

    fn clear(&mut self) {
        self.cables.clear();
        self.counters.clear();
    }

    fn apply(&mut self, event: &EventKind, revision: &mut u64) {
        if !Self::IS_ENABLED {
            return;
        }
        let mut next_revision = || {
            *revision += 1;
            Some(*revision)
        };
        match *event {
            EventKind::CableUp(cable) => self.set(CableRow::new(cable, true), None),
            EventKind::CableDown(cable) => self.set(CableRow::new(cable, false), None),
            EventKind::CableRow(cable, is_up) => {
                self.set(CableRow::new(cable, is_up), next_revision());
            }
            EventKind::CableRate {
                cable,
                active,
                enabled,
            } => self.set(
                CableRow::with_rates(cable, active, enabled),
                next_revision(),
            ),
            EventKind::CableCounters(ref reading) if ENDS > 0 => {
                let row = CountersRow::new(reading);
                let is_news = match self.counters.get(&row) {
                    Some(old) => (old.cable, old.counters) != (row.cable, row.counters),
                    None => !reading.totals.is_zero(),
                };
                if is_news {
                    self.counters.set(row, next_revision());
                }
            }
            _ => {}
        }
    }

    fn next_cable(&self, index: usize, revision: u64) -> Option<(usize, CableRow)> {
        Self::IS_ENABLED.then(|| self.cables.next_changed(index, revision))?
    }

    fn next_counters(&self, index: usize, revision: u64) -> Option<(usize, CountersRow)> {
        (ENDS > 0).then(|| self.counters.next_changed(index, revision))?
    }
}

impl<const N: usize, const ENDS: usize> Cables<N, ENDS> {
    /// A cable that stays up keeps its rates, unless `row` has others.
    fn set(&mut self, row: CableRow, revision: Option<u64>) {
        let says_nothing_new = |old: &&CableRow| old.state == row.state && row.active.lanes == 0;
        let row = *self
            .cables
            .get(&row)
            .filter(says_nothing_new)
            .unwrap_or(&row);
        self.cables.set(row, revision);
    }
}

impl<const N: usize, const ENDS: usize> fmt::Debug for Cables<N, ENDS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cables")
            .field("len", &self.cables.len())
            .finish()
    }
}
