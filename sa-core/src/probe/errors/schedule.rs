//! When a round of error counters comes to each cable.

use core::time::Duration;

use crate::limits::MIN_COUNTER_INTERVAL;
use crate::schedule::Tick;
use crate::time::Instant;

#[derive(Debug)]
pub(super) struct Schedule {
    pub(super) interval: Duration,
    /// When the latest round began; `None` before the first.
    began_at: Option<Instant>,
    is_first: bool,
    /// The next turn, of which each cable's slot has two, while a round is under way.
    pub(super) cursor: Option<usize>,
}

impl Schedule {
    pub(super) fn new(interval: Duration) -> Self {
        Self {
            interval,
            began_at: None,
            is_first: true,
            cursor: None,
        }
    }

    fn interval(&self) -> Duration {
        self.interval.max(MIN_COUNTER_INTERVAL)
    }

    /// Begins a round, if none is under way and one is due.
    pub(super) fn begin_if_due(&mut self, tick: &mut Tick) {
        let next = self.began_at.map(|at| at + self.interval());
        if self.cursor.is_none() && next.is_none_or(|at| tick.due(at)) {
            self.is_first = self.began_at.replace(tick.now).is_none();
            self.cursor = Some(0);
        }
    }

    /// Whether the round has come to slot `at` of `count`. The first round does not wait, and each
    /// later one is spread over nine tenths of the interval.
    pub(super) fn has_reached(&self, tick: &mut Tick, at: usize, count: usize) -> bool {
        let Some(began_at) = self.began_at.filter(|_| !self.is_first) else {
            return true;
        };
        let step = self.interval() / 10 * 9 / count as u32;
        tick.due(began_at + step * at as u32)
    }
}
