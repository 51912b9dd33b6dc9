//! Limits how many readings of error counters become events, so that they do not fill the journal.
//!
//! The insight gets every reading at once. Readers get only those that differ from the roster's.
//! Beyond a budget, the newest reading of each end waits for its turn.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use ibwatch_client::{Event, Guid, Kind, Origin};

use super::{Now, Sequencer};

/// The time in which the budget grows by one reading.
pub(super) const INTERVAL: Duration = Duration::from_secs(10);
/// The most readings that the budget holds.
pub(super) const BURST: u32 = 4096;
/// The most readings that wait. Further ones are dropped, and the next round brings them again.
const MAX_WAITING: usize = 16_384;

/// A watching port, and the end that counted.
type Key = (Origin, (Guid, u8));

#[derive(Debug, Default)]
pub(super) struct Readings {
    /// When the budget will be full again.
    full_at: Option<Instant>,
    waiting: BTreeMap<Key, Event>,
    /// The keys of `waiting`, oldest first.
    order: VecDeque<Key>,
}

impl Readings {
    fn has_budget(&self, now: Instant) -> bool {
        self.full_at.is_none_or(|at| at < now + INTERVAL * BURST)
    }

    fn spend(&mut self, now: Instant) {
        self.full_at = Some(self.full_at.map_or(now, |at| at.max(now)) + INTERVAL);
    }
}

impl Sequencer {
    pub(super) fn admit_reading(&mut self, event: Event, now: Now) {
        let Kind::CableCounters(reading) = &event.kind else {
            return;
        };
        if let Some(insight) = &mut self.insight {
            insight.observe(now.instant, &event);
        }
        let key = (event.origin.clone(), reading.counted_at());
        let view = self.state.roster.view(&event.origin);
        let is_first = view.is_none_or(|view| view.last_reading(reading).is_none());
        if let Some(waiting) = self.readings.waiting.get_mut(&key) {
            *waiting = event;
        } else if view.is_some_and(|view| view.has_row(&event.kind)) {
            return;
        } else if is_first {
            // An end has one of these after each start and each reset, so they need no budget.
            return self.emit(event, now);
        } else if self.readings.order.len() < MAX_WAITING {
            self.readings.order.push_back(key.clone());
            self.readings.waiting.insert(key, event);
        }
        self.release_readings(now);
    }

    /// Adds the waiting readings for which there is budget. It is due about once a second.
    pub fn release_readings(&mut self, now: Now) {
        while self.readings.has_budget(now.instant)
            && let Some(key) = self.readings.order.pop_front()
            && let Some(event) = self.readings.waiting.remove(&key)
        {
            let view = self.state.roster.view(&event.origin);
            if view.is_some_and(|view| !view.has_row(&event.kind)) {
                self.readings.spend(now.instant);
                self.emit(event, now);
            }
        }
    }
}
