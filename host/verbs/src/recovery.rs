//! When to restart a failed queue pair.

use std::time::{Duration, Instant};

const FIRST_DELAY: Duration = Duration::from_millis(250);
const MAX_DELAY: Duration = Duration::from_secs(8);
/// After a queue pair has worked for this long, its next failure is restarted without delay.
const BACKOFF_RESET_TIME: Duration = Duration::from_secs(30);

/// Restarts at once after the first failure, and with a doubling delay while the failures go on.
#[derive(Debug, Default)]
pub(crate) struct Recovery {
    due: Option<Instant>,
    last_restart: Option<Instant>,
    delay: Duration,
}

impl Recovery {
    /// Notes a failure, unless one is already waiting for its restart.
    pub(crate) fn fail(&mut self, now: Instant) {
        if self.due.is_none() {
            let failed_again = self
                .last_restart
                .is_some_and(|at| now < at + BACKOFF_RESET_TIME);
            self.delay = if failed_again {
                (2 * self.delay).clamp(FIRST_DELAY, MAX_DELAY)
            } else {
                Duration::ZERO
            };
            self.due = Some(now + self.delay);
        }
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.due.is_some()
    }

    /// Whether to restart now. It returns true once for each failure.
    pub(crate) fn take_due(&mut self, now: Instant) -> bool {
        let due = self.due.take_if(|due| *due <= now).is_some();
        if due {
            self.last_restart = Some(now);
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fails at `now`, advances `now` to the restart, and returns the delay in milliseconds.
    fn outage(recovery: &mut Recovery, now: &mut Instant) -> u128 {
        let start = *now;
        recovery.fail(start);
        while !recovery.take_due(*now) {
            *now += Duration::from_millis(50);
            recovery.fail(*now);
        }
        (*now - start).as_millis()
    }

    #[test]
    fn repeated_failures_back_off_up_to_a_limit_and_a_healthy_period_resets_the_delay() {
        let (mut recovery, mut now) = (Recovery::default(), Instant::now());
        let waits = [(); 8].map(|()| outage(&mut recovery, &mut now));
        assert_eq!(waits, [0, 250, 500, 1000, 2000, 4000, 8000, 8000]);
        now += BACKOFF_RESET_TIME;
        assert_eq!(outage(&mut recovery, &mut now), 0);
    }
}
