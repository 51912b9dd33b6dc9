//! The counters of one hook.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// How a run ended.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Outcome {
    Succeeded,
    Failed,
    TimedOut,
    DryRun,
}

/// What the metrics show of one hook.
#[derive(Debug, Default)]
pub(crate) struct HookStats {
    pub(crate) name: String,
    /// By [`Outcome`].
    pub(super) runs: [AtomicU64; 4],
    pub(crate) dropped: AtomicU64,
    pub(crate) tripped: AtomicBool,
    /// The feed's head when this daemon started.
    pub(super) start_seq: u64,
}

impl HookStats {
    /// How many runs had each outcome.
    pub(crate) fn runs(&self) -> impl Iterator<Item = (&str, u64)> {
        let counts = self.runs.iter().map(|count| count.load(Relaxed));
        ["succeeded", "failed", "timed_out", "dry_run"]
            .into_iter()
            .zip(counts)
    }

    pub(super) fn count(&self, outcome: Outcome) {
        self.runs[outcome as usize].fetch_add(1, Relaxed);
    }

    pub(super) fn count_dropped(&self, events: u64) {
        self.dropped.fetch_add(events, Relaxed);
    }
}
