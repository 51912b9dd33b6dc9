//! The counters of one hook.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::sync::lock;

/// How a run ended.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Outcome {
    Succeeded,
    Failed,
    TimedOut,
    DryRun,
}

/// What the metrics show of one hook.
#[derive(Debug)]
pub(crate) struct HookStats {
    pub(crate) name: String,
    /// By [`Outcome`].
    pub(super) runs: [AtomicU64; 4],
    pub(crate) dropped: AtomicU64,
    pub(crate) tripped: AtomicBool,
    /// The feed's head when this daemon started.
    pub(super) start_seq: u64,
    progress_at: Mutex<Instant>,
}

impl HookStats {
    pub(super) fn new(name: &str, start_seq: u64) -> Self {
        Self {
            name: name.into(),
            runs: Default::default(),
            dropped: AtomicU64::new(0),
            tripped: AtomicBool::new(false),
            start_seq,
            progress_at: Mutex::new(Instant::now()),
        }
    }

    /// How long its thread has been blocked, or a run has outlived its kill. A working hook gives
    /// about a second at most.
    pub(crate) fn blocked_for(&self) -> Duration {
        lock(&self.progress_at).elapsed()
    }

    pub(super) fn mark_progress(&self, at: Instant) {
        *lock(&self.progress_at) = at;
    }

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
