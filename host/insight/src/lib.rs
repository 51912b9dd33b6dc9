//! Derives hosts and rails, incidents, and flapping cables from ibwatch's events.
//!
//! Nothing here reads a clock or does I/O, and no event is delayed. Give each event to an
//! [`Insight`] and pass it on. When the insight is [due](Insight::due_at), give it a [`Survey`] of
//! the fabric's state after those events, and pass on the events that it returns.
//!
//! Incidents are derived from that state, so neither the order nor the pace of a sweep's events
//! changes the final ones. This crate is a part of the `ibwatch` executable: its events are stable, and its Rust
//! interface is not.

mod flaps;
mod hosts;
mod incidents;
mod names;
mod survey;

use std::time::{Duration, Instant, SystemTime};

use ibwatch_client::event::Incident;
use ibwatch_client::{Event, Kind, Origin};

pub use flaps::{Doubt, Flap, Flaps, Threshold};
pub use names::{Rail, switch_name};
pub use survey::{Port, Survey};

use incidents::Incidents;

/// A burst is over when nothing has changed for this long. It outlasts a Report's retransmissions.
const QUIET_TIME: Duration = Duration::from_secs(1);
/// A fabric that is never quiet is evaluated this long after a change, without its newest changes.
const MAX_WAIT: Duration = Duration::from_secs(10);
/// The longest that a sweep is expected to take between its first and last event of one failure.
const SWEEP_TIME: Duration = Duration::from_secs(30);

/// Follows a stream of events, and adds `incident` and `flapping` to it.
#[derive(Debug)]
pub struct Insight {
    incidents: Incidents,
    flaps: Flaps,
    threshold: Threshold,
    /// The times of the first and the last change since the last evaluation.
    pending_changes: Option<(Instant, Instant)>,
    /// Whether anything has changed yet. Until then, a `synced` does not trigger an evaluation.
    has_seen_change: bool,
    /// The local port and the time of the newest change, by both clocks.
    newest: Option<(Origin, SystemTime, Instant)>,
    /// When to look again at a cable that may be flapping.
    flaps_review_at: Option<Instant>,
}

impl Insight {
    /// Starts with no incidents and no flaps.
    pub fn new(threshold: Threshold) -> Self {
        Self {
            incidents: Incidents::default(),
            flaps: Flaps::default(),
            threshold,
            pending_changes: None,
            has_seen_change: false,
            newest: None,
            flaps_review_at: None,
        }
    }

    /// Resumes an earlier run, from its open incidents, its last incident id and its flaps.
    pub fn resume(threshold: Threshold, open: Vec<Incident>, last_id: u64, flaps: Flaps) -> Self {
        Self {
            incidents: Incidents::resume(open, last_id),
            flaps,
            has_seen_change: true,
            ..Self::new(threshold)
        }
    }

    /// Records an event, in constant time.
    pub fn observe(&mut self, now: Instant, event: &Event) {
        self.flaps.observe(event);
        self.flaps.trim(event.time, self.threshold.window);
        self.incidents.observe(now, &event.kind);
        match &event.kind {
            Kind::PortDown(_) | Kind::PortUp(_) => {}
            Kind::CableDown(_) | Kind::CableUp(_) | Kind::CableBounced { .. } => {}
            Kind::Synced { .. } if self.has_seen_change => {}
            // Another sweep has begun, which may find more of the same failure.
            Kind::LinkChanged { .. } if self.pending_changes.is_some() => {}
            _ => return,
        }
        self.reconsider(now, event);
    }

    /// Schedules an evaluation because of `event`, such as one that retires a port.
    pub fn reconsider(&mut self, now: Instant, event: &Event) {
        self.has_seen_change = true;
        self.pending_changes.get_or_insert((now, now)).1 = now;
        self.newest = Some((event.origin.clone(), event.time, now));
    }

    /// When to call [`conclude`](Self::conclude). `None` while nothing is pending.
    pub fn due_at(&self) -> Option<Instant> {
        match self.pending_changes {
            Some((first, last)) => Some((last + QUIET_TIME).min(first + MAX_WAIT)),
            None => {
                let reviews = [self.incidents.review_at(), self.flaps_review_at];
                reviews.into_iter().flatten().min()
            }
        }
    }

    /// The events to add to the stream, each with the local port of the newest change.
    pub fn conclude(&mut self, now: Instant, survey: &Survey) -> Vec<(Origin, Kind)> {
        self.pending_changes = None;
        let Some((origin, time, instant)) = &self.newest else {
            return Vec::new();
        };
        let incidents = self.incidents.evaluate(now, survey).into_iter();
        let incidents = incidents.map(|incident| Kind::Incident(incident.into()));
        let time = *time + now.saturating_duration_since(*instant);
        let (flapping, is_waiting) = self.flaps.newly_flapping(survey, time, self.threshold);
        self.flaps_review_at = is_waiting.then(|| now + SWEEP_TIME);
        incidents
            .chain(flapping)
            .map(|kind| (origin.clone(), kind))
            .collect()
    }

    /// The incidents that are open.
    pub fn open_incidents(&self) -> impl Iterator<Item = &Incident> {
        self.incidents.open()
    }

    /// The newest incident's id; zero if there has been none.
    pub fn last_id(&self) -> u64 {
        self.incidents.last_id()
    }
}
