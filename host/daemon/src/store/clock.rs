//! The journal's own clock, by which events grow old.

use std::time::{Duration, Instant};

/// The daemon reads the clock every second. A longer pause may be a jump of a virtual machine's
/// monotonic clock, and does not count in full.
const MAX_STEP: Duration = Duration::from_secs(10);

/// How long daemons have run on a journal. Setting the system's clock does not move it.
#[derive(Debug)]
pub(super) struct Clock {
    elapsed: Duration,
    read_at: Instant,
}

impl Clock {
    /// Continues from `micros`.
    pub(super) fn resume(micros: i64, now: Instant) -> Self {
        Self {
            elapsed: Duration::from_micros(micros.try_into().unwrap_or(0)),
            read_at: now,
        }
    }

    pub(super) fn micros(&mut self, now: Instant) -> i64 {
        self.elapsed += now.saturating_duration_since(self.read_at).min(MAX_STEP);
        self.read_at = self.read_at.max(now);
        self.elapsed.as_micros().try_into().unwrap_or(i64::MAX)
    }
}
