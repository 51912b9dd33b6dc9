//! The rate limit on requests.

use core::time::Duration;

use crate::time::Instant;

/// A token bucket, kept as the time at which it will be full again.
#[derive(Debug)]
pub(crate) struct Budget {
    cost: Duration,
    slack: Duration,
    full_at: Instant,
}

impl Budget {
    /// Allows `burst` at once, and `per_second` after that.
    pub(crate) fn new(burst: u32, per_second: u32) -> Self {
        let cost = Duration::from_secs(1) / per_second;
        Self {
            cost,
            slack: cost * (burst - 1),
            full_at: Instant::ZERO,
        }
    }

    /// When the next token is available.
    pub(crate) fn ready_at(&self) -> Instant {
        Instant::ZERO + (self.full_at - (Instant::ZERO + self.slack))
    }

    /// Takes a token, if there is one.
    pub(crate) fn spend(&mut self, now: Instant) -> bool {
        let ready = self.ready_at() <= now;
        if ready {
            self.full_at = self.full_at.max(now) + self.cost;
        }
        ready
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_followed_by_the_steady_rate_and_idling_saves_no_more() {
        let mut budget = Budget::new(4, 100);
        let mut spend_all = |millis: u64| {
            let now = Instant::from_micros(millis * 1000);
            core::iter::from_fn(|| budget.spend(now).then_some(())).count()
        };
        assert_eq!([0, 9, 10, 30, 60_000].map(&mut spend_all), [4, 0, 1, 2, 4]);
    }
}
