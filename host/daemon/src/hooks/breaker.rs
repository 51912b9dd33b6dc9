//! The circuit breaker, which stops a hook when too many ports die together. No clock, no I/O.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Instant;

use ibwatch_client::Guid;

use super::MAX_TRACKED;
use crate::settings;

/// The percentage limit counts as at least this many ports, so that one death in a small fabric
/// does not trip the breaker.
const MIN_SHARE: usize = 8;

/// These ports died together. Their number has been within the limits since `calm_since`.
#[derive(Debug)]
struct Trip {
    dead: HashSet<Guid>,
    calm_since: Option<Instant>,
}

#[derive(Debug)]
pub(super) struct CircuitBreaker {
    limits: settings::Breaker,
    deaths: VecDeque<(Instant, Guid)>,
    recent_deaths: HashMap<Guid, Instant>,
    trip: Option<Trip>,
}

impl CircuitBreaker {
    pub(super) fn new(limits: settings::Breaker) -> Self {
        Self {
            limits,
            deaths: VecDeque::new(),
            recent_deaths: HashMap::new(),
            trip: None,
        }
    }

    pub(super) fn count_death(&mut self, now: Instant, guid: Guid) {
        if self.deaths.len() >= MAX_TRACKED {
            self.drop_oldest_death();
        }
        self.deaths.push_back((now, guid));
        self.recent_deaths.insert(guid, now);
    }

    /// The port is back, or forgotten.
    pub(super) fn discount(&mut self, guid: Guid) {
        self.recent_deaths.remove(&guid);
        if let Some(trip) = &mut self.trip {
            trip.dead.remove(&guid);
        }
    }

    /// Trips or closes, in a fabric of `size` ports.
    pub(super) fn poll(&mut self, now: Instant, size: usize) {
        let limits = self.limits;
        let is_old = |(at, _): &(Instant, Guid)| *at + limits.window < now;
        while self.deaths.front().is_some_and(is_old) {
            self.drop_oldest_death();
        }
        let share = (size * usize::from(limits.percent) / 100).max(MIN_SHARE);
        let too_many = |count| {
            (limits.ports > 0 && count > limits.ports) || (limits.percent > 0 && count > share)
        };
        match &mut self.trip {
            None if too_many(self.recent_deaths.len()) => {
                self.trip = Some(Trip {
                    dead: self.recent_deaths.keys().copied().collect(),
                    calm_since: None,
                });
            }
            None => {}
            Some(Trip { dead, calm_since }) => {
                if dead.len() < MAX_TRACKED {
                    dead.extend(self.recent_deaths.keys());
                }
                if too_many(dead.len()) {
                    *calm_since = None;
                } else if *calm_since.get_or_insert(now) + limits.window <= now {
                    self.trip = None;
                }
            }
        }
    }

    /// When it will close, if no more ports die.
    pub(super) fn closes_at(&self) -> Option<Instant> {
        Some(self.trip.as_ref()?.calm_since? + self.limits.window)
    }

    pub(super) fn is_tripped(&self) -> bool {
        self.trip.is_some()
    }

    /// How many ports have died within the window, and not returned.
    pub(super) fn recent_deaths(&self) -> usize {
        self.recent_deaths.len()
    }

    fn drop_oldest_death(&mut self) {
        if let Some((at, guid)) = self.deaths.pop_front()
            && self.recent_deaths.get(&guid) == Some(&at)
        {
            self.recent_deaths.remove(&guid);
        }
    }
}
