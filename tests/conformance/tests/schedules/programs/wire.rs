//! The stand-in for a connection's failures.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

/// How long a program waits before it connects again.
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(400);

/// What the schedule has done to one wire. Clones share it.
#[derive(Clone, Default)]
pub(super) struct WireState(Rc<Faults>);

#[derive(Default)]
struct Faults {
    stalls: Cell<u32>,
    is_cut: Cell<bool>,
    /// How many more messages it carries before it is cut again.
    budget: Cell<Option<usize>>,
}

/// The connection has ended.
pub(super) struct Closed;

impl WireState {
    pub(super) fn stall(&self) {
        self.0.stalls.update(|stalls| stalls + 1);
    }

    pub(super) fn resume(&self) {
        self.0.stalls.update(|stalls| stalls - 1);
    }

    pub(super) fn cut(&self, again_after: Option<usize>) {
        self.0.is_cut.set(true);
        self.0.budget.set(again_after);
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.0.stalls.get() > 0
    }

    /// Fails once after each cut.
    pub(super) fn check(&self) -> Result<(), Closed> {
        match self.0.is_cut.take() {
            true => Err(Closed),
            false => Ok(()),
        }
    }

    /// Carries one message, unless the connection ends here.
    pub(super) fn carry(&self) -> Result<(), Closed> {
        if let Some(budget) = self.0.budget.take() {
            self.0
                .budget
                .set(Some(budget.checked_sub(1).ok_or(Closed)?));
        }
        Ok(())
    }

    /// The receiver has caught up, so a cut that was still to come is dropped.
    pub(super) fn drained(&self) {
        self.0.budget.set(None);
    }
}
