//! When to act: deadlines, backoff and jitter.

use core::time::Duration;

use crate::time::Instant;

/// One pass over the state machines.
///
/// A state machine waits only by calling [`due`](Self::due), which records the earliest deadline
/// that has not passed. The next wake-up is therefore always in the future, and there is no second
/// copy of the conditions that could disagree with the first and cause a busy loop.
#[derive(Debug)]
pub(crate) struct Tick {
    pub(crate) now: Instant,
    next: Option<Instant>,
}

impl Tick {
    pub(crate) fn new(now: Instant) -> Self {
        Self { now, next: None }
    }

    /// Whether `at` has passed. If not, the next tick is scheduled for `at` or earlier.
    pub(crate) fn due(&mut self, at: Instant) -> bool {
        if at > self.now {
            self.next = earliest(self.next, Some(at));
        }
        at <= self.now
    }

    /// Whether `*timer` has expired. If so, restarts it at `period` from now.
    pub(crate) fn repeat(
        &mut self,
        timer: &mut Instant,
        period: impl FnOnce() -> Duration,
    ) -> bool {
        let due = self.due(*timer);
        if due {
            *timer = self.now + period();
            self.due(*timer);
        }
        due
    }

    pub(crate) fn next(&self) -> Option<Instant> {
        self.next
    }
}

pub(crate) fn earliest(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    a.into_iter().chain(b).min()
}

/// `first`, doubled for each earlier failure, up to `max`.
pub(crate) fn backoff(first: Duration, earlier_failures: u32, max: Duration) -> Duration {
    first.saturating_mul(1 << earlier_failures.min(16)).min(max)
}

/// Randomises delays, so that thousands of ports do not act at once. SplitMix64; not for secrets.
#[derive(Debug)]
pub(crate) struct Jitter(u64);

impl Jitter {
    pub(crate) fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub(crate) fn mix_in(&mut self, more: u64) {
        self.0 = self.next() ^ more;
    }

    pub(crate) fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ z >> 31
    }

    /// A random duration from zero to `span`.
    pub(crate) fn up_to(&mut self, span: Duration) -> Duration {
        span / 1024 * (self.next() % 1024) as u32
    }

    /// `span`, less up to a fifth. Never more, so that a stated bound holds.
    pub(crate) fn about(&mut self, span: Duration) -> Duration {
        span - self.up_to(span / 5)
    }
}
