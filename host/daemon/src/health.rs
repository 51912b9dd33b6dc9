//! The judgement of the published snapshot, shared by `status` and the metrics.

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use ibwatch_insight::Health;

use crate::snapshot::Snapshot;
use crate::sync::lock;

/// However many clients ask at once, the fabric is judged once for each snapshot and second.
#[derive(Debug, Default)]
pub(crate) struct HealthCache(Mutex<Option<(u64, Arc<Health>)>>);

impl HealthCache {
    /// The judgement of `snapshot`, or of a newer one.
    pub(crate) fn of(&self, snapshot: &Snapshot) -> Arc<Health> {
        let mut cached = lock(&self.0);
        cached.take_if(|(seq, _)| *seq < snapshot.seq);
        let judge = || Health::of(&snapshot.roster, SystemTime::now()).into();
        let (_, health) = cached.get_or_insert_with(|| (snapshot.seq, judge()));
        health.clone()
    }

    /// Frees the judgement. It does not wait for one that is being made.
    pub(crate) fn clear(&self) {
        if let Ok(mut cached) = self.0.try_lock() {
            *cached = None;
        }
    }
}
