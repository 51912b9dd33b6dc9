//! Derives hosts and rails, incidents, flapping cables and the fabric's [`Health`] from ibwatch's
//! events.
//!
//! A program that watches its peers needs only [`HostInterest`], which is stable.
//!
//! Nothing else here reads a clock or does I/O, and no event is delayed. Give each event to an
//! [`Insight`] and pass it on. When the insight is [due](Insight::due_at), give it a [`Survey`] of
//! the fabric's state after those events, and pass on the events that it returns.
//!
//! Incidents are derived from that state, so neither the order nor the pace of a sweep's events
//! changes the final ones. All this is a part of the `ibwatch` executable: its events are stable, and
//! its Rust interface is not.

mod expectations;
mod flaps;
mod health;
mod host_events;
mod host_list;
mod hosts;
mod incidents;
mod mutes;
mod names;
mod problems;
mod survey;
mod tracker;

use std::time::{Duration, Instant, SystemTime};

use ibwatch_client::event::{Incident, Problem, ProblemKind};
use ibwatch_client::{Event, Kind, Origin};

pub use expectations::{CablePlan, ErrorThresholds, Expectations, PlannedCable};
pub use flaps::{Doubt, Flap, Flaps, Threshold};
pub use health::{Health, HostHealth, Link, OpenProblem, PortCounts, Report, Verdict};
pub use host_events::HostInterest;
pub use host_list::host_list;
pub use mutes::{Mutes, is_muted};
pub use names::{Rail, switch_label, switch_name};
pub use survey::{Port, Survey};

use incidents::Incidents;
use tracker::Tracker;

/// A burst is over when nothing has changed for this long. It outlasts a Report's retransmissions.
const QUIET_TIME: Duration = Duration::from_secs(1);
/// A fabric that is never quiet is evaluated this long after a change, without its newest changes.
const MAX_WAIT: Duration = Duration::from_secs(10);
/// The longest that a sweep is expected to take between its first and last event of one failure.
const SWEEP_TIME: Duration = Duration::from_secs(30);

/// Follows a stream of events, and adds `incident` and `flapping` to it. Once it has been told what
/// to [`expect`](Self::expect), it also adds `cable_degraded`, `cable_restored`, `cable_errors` and
/// `problem_state`.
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
    /// `None` until there are expectations.
    tracker: Option<Tracker>,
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
            tracker: None,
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

    /// Makes it judge the fabric's health too, from a [`Survey::of`] the roster. Call it before the
    /// first event. The default expectations leave everything to inference.
    pub fn expect(&mut self, expectations: Expectations) {
        self.tracker.get_or_insert_default().expect(expectations);
    }

    /// Takes over the open problems of an earlier run, which are then not reported again.
    pub fn resume_problems(&mut self, open: Vec<Problem>) {
        let flapping = open.iter().filter(|it| it.kind == ProblemKind::Flapping);
        for cable in flapping.filter_map(|problem| problem.cable.as_ref()) {
            self.flaps.resume_flapping(cable.ends());
        }
        self.tracker.get_or_insert_default().resume(open);
    }

    /// Records an event, in constant time.
    pub fn observe(&mut self, now: Instant, event: &Event) {
        if let Some(tracker) = &mut self.tracker {
            tracker.observe(now, event);
        }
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
        let health = self.tracker.as_ref().and_then(Tracker::due_at);
        self.incidents_due_at().into_iter().chain(health).min()
    }

    fn incidents_due_at(&self) -> Option<Instant> {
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
        let is_due = self.incidents_due_at().is_some_and(|due| due <= now);
        let mut added = match is_due || self.tracker.is_none() {
            true => self.conclude_incidents(now, survey),
            false => Vec::new(),
        };
        if let Some(tracker) = &mut self.tracker {
            let context = tracker::Context {
                survey,
                incidents: &self.incidents,
                flaps: &mut self.flaps,
                threshold: self.threshold,
                is_in_burst: self.pending_changes.is_some(),
            };
            added.extend(tracker.evaluate(now, context));
        }
        added
    }

    fn conclude_incidents(&mut self, now: Instant, survey: &Survey) -> Vec<(Origin, Kind)> {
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
