//! Adds up the rises of each cable's error counters, and compares them with the thresholds.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ibwatch_client::event::{
    CableCounters, CableEnd, CableErrors, ErrorCounter, ErrorCounts, Problem, ProblemKind,
};
use ibwatch_client::{Guid, Kind, State};

use super::earliest;
use crate::problems::{Rules, cable_key};
use crate::survey::Ends;
use crate::{ErrorThresholds, SWEEP_TIME};

/// How long a rise waits for the loss of link that may explain it.
const LOSS_WAIT: Duration = Duration::from_secs(2);
/// The least time between two evaluations for errors alone.
const MIN_REVIEW: Duration = Duration::from_secs(1);
/// Readings are merged so that a window has about this many.
const PERIODS: u32 = 16;
/// No timer is longer, whatever the thresholds and readings say.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
/// How long a change of a link is remembered, to discount the next reading.
const CHANGE_MEMORY: Duration = Duration::from_secs(48 * 3600);

/// What one end counted in the `span` before `read_at`.
#[derive(Debug)]
struct Period {
    is_peer: bool,
    read_at: Instant,
    span: Duration,
    rise: ErrorCounts,
}

/// A cable whose errors have risen lately.
#[derive(Debug, Default)]
struct History {
    /// Oldest first.
    periods: Vec<Period>,
    /// When to report it, if it is still above a threshold then.
    report_at: Option<Instant>,
    /// The counters that opened its problem; none if an earlier run did.
    cause: ErrorCounts,
    /// When the reading that opened its problem came, until a loss of link has followed that.
    crossed_at: Option<Instant>,
    /// When its problem closes.
    quiet_at: Option<Instant>,
    /// While the cable is down: how much of the quiet time was left then.
    quiet_left: Option<Duration>,
    /// For each end, whether a counter of the cause is at its maximum, and so shows no quiet.
    is_stuck: [bool; 2],
}

impl History {
    /// Drops the periods that are older than the window, or around a change of the link.
    fn trim(&mut self, now: Instant, window: Duration, changes: [Option<Instant>; 3]) {
        self.periods.retain(|period| {
            let is_around = |change: &Instant| {
                period.read_at.duration_since(*change) <= period.span
                    && change.duration_since(period.read_at) <= SWEEP_TIME
            };
            now.duration_since(period.read_at) < window.max(2 * LOSS_WAIT)
                && !changes.iter().flatten().any(is_around)
        });
    }

    /// Whether a loss of link that was reported late explains the rises that opened its problem.
    /// Call it after [`trim`](Self::trim).
    fn is_explained(&mut self, changes: [Option<Instant>; 3], limits: &ErrorThresholds) -> bool {
        let is_followed = |at: &mut Instant| {
            let soon_after = *at..=*at + SWEEP_TIME;
            changes.iter().flatten().any(|it| soon_after.contains(it))
        };
        let is_within_limits = |is_peer| self.sum(is_peer, limits).1.is_zero();
        let is_quiet = is_within_limits(false) && is_within_limits(true);
        self.crossed_at.take_if(is_followed).is_some() && is_quiet
    }

    /// When its problem closes; `None` while the cable is down, which is no quiet time.
    fn closes_at(&mut self, now: Instant, window: Duration, is_up: bool) -> Option<Instant> {
        let quiet_at = self.quiet_at.get_or_insert(now + window);
        if !is_up {
            self.quiet_left.get_or_insert(quiet_at.duration_since(now));
            return None;
        }
        if let Some(left) = self.quiet_left.take() {
            *quiet_at = (now + left).max(*quiet_at);
        }
        Some(*quiet_at)
    }

    fn add(&mut self, new: Period, window: Duration) {
        let last = self
            .periods
            .iter_mut()
            .rfind(|it| it.is_peer == new.is_peer);
        let whole = |last: &Period| last.span + new.read_at.duration_since(last.read_at);
        match last.filter(|last| whole(last) <= window / PERIODS) {
            Some(last) => {
                (last.span, last.read_at) = (whole(last), new.read_at);
                add(&mut last.rise, &new.rise);
            }
            None => self.periods.push(new),
        }
    }

    /// All that one end has counted, the part that is above its limit, and the time that it took.
    fn sum(&self, is_peer: bool, limits: &ErrorThresholds) -> (ErrorCounts, ErrorCounts, Duration) {
        let (mut rise, mut span, mut first) = (ErrorCounts::default(), Duration::ZERO, None);
        for period in self.periods.iter().filter(|it| it.is_peer == is_peer) {
            let first: &Period = first.get_or_insert(period);
            span = first.span + period.read_at.duration_since(first.read_at);
            add(&mut rise, &period.rise);
        }
        (rise, limits.excess(rise, span), span)
    }
}

fn add(sum: &mut ErrorCounts, more: &ErrorCounts) {
    for (counter, count) in more.nonzero() {
        sum[counter] = sum[counter].saturating_add(count);
    }
}

fn have_common_counter(one: &ErrorCounts, other: &ErrorCounts) -> bool {
    let mut counters = ErrorCounter::ALL.iter();
    counters.any(|&counter| one[counter] > 0 && other[counter] > 0)
}

/// When each port and each cable last went down or came up.
#[derive(Debug, Default)]
struct Changes {
    ports: HashMap<Guid, Instant>,
    cables: HashMap<Ends, Instant>,
}

impl Changes {
    fn of(&self, ends: &Ends) -> [Option<Instant>; 3] {
        let [switch, peer] = ends.map(|(guid, _)| self.ports.get(&guid).copied());
        [switch, peer, self.cables.get(ends).copied()]
    }
}

#[derive(Debug, Default)]
pub(super) struct Errors {
    cables: HashMap<Ends, History>,
    changes: Changes,
    due_at: Option<Instant>,
}

impl Errors {
    /// The quiet time of a problem from an earlier run begins at the first evaluation.
    pub(super) fn resume(&mut self, problem: &Problem) {
        if let (ProblemKind::Errors, Some(cable)) = (&problem.kind, &problem.cable) {
            self.cables.entry(cable.ends()).or_default();
        }
    }

    pub(super) fn due_at(&self) -> Option<Instant> {
        self.due_at
    }

    pub(super) fn observe(&mut self, now: Instant, kind: &Kind, thresholds: &ErrorThresholds) {
        match kind {
            Kind::CableCounters(reading) => self.read(now, reading, thresholds),
            Kind::PortDown(change) | Kind::PortUp(change) => {
                self.changes.ports.insert(change.peer.guid, now);
            }
            Kind::CableBounced { count: 0, .. } => {}
            Kind::CableDown(cable) | Kind::CableUp(cable) | Kind::CableBounced { cable, .. } => {
                self.changes.cables.insert(cable.ends(), now);
            }
            // Nothing was read during the gap, so it was no quiet time.
            Kind::Synced { blind, .. } => {
                for quiet_at in self.cables.values_mut().flat_map(|it| &mut it.quiet_at) {
                    *quiet_at += LONGEST.min(*blind);
                }
            }
            _ => {}
        }
    }

    fn read(&mut self, now: Instant, reading: &CableCounters, thresholds: &ErrorThresholds) {
        let (ends, is_peer) = (reading.cable.ends(), reading.end == CableEnd::Peer);
        let is_known = self.cables.contains_key(&ends);
        let has_room = self.cables.len() < ibwatch_client::sa_core::limits::MAX_CABLE_ENDS;
        if !is_known && (reading.rise.is_zero() || !has_room) {
            return;
        }
        let history = self.cables.entry(ends).or_default();
        let (window, span) = (thresholds.window.min(LONGEST), reading.window.min(LONGEST));
        let is_stuck = match history.cause.is_zero() {
            true => !reading.stuck.is_zero(),
            false => have_common_counter(&history.cause, &reading.stuck),
        };
        let was_stuck = std::mem::replace(&mut history.is_stuck[usize::from(is_peer)], is_stuck);

        if !reading.rise.is_zero() {
            let changes = self.changes.of(&ends);
            history.trim(now, window, changes);
            let period = Period {
                is_peer,
                read_at: now,
                span,
                rise: reading.rise,
            };
            if !changes.iter().flatten().any(|at| now - *at <= span) {
                history.add(period, window);
            }
        }
        let (_, excess, _) = history.sum(is_peer, thresholds);
        let is_above = have_common_counter(&excess, &reading.rise);
        match &mut history.quiet_at {
            Some(quiet_at) if is_above || was_stuck => *quiet_at = now + window.max(2 * span),
            None if is_above => _ = history.report_at.get_or_insert(now + LOSS_WAIT),
            _ => return,
        }
        self.due_at = earliest(self.due_at, history.report_at.or(history.quiet_at));
    }

    /// The problems that are open, and a `cable_errors` for each new one.
    pub(super) fn evaluate(
        &mut self,
        now: Instant,
        rules: &Rules<'_>,
        thresholds: &ErrorThresholds,
    ) -> (Vec<Problem>, Vec<Kind>) {
        let (survey, window) = (rules.survey, thresholds.window.min(LONGEST));
        let (mut problems, mut events, mut due_at) = (Vec::new(), Vec::new(), None);
        self.cables.retain(|ends, history| {
            let Some(link) = survey.link_between(ends) else {
                return !survey.is_complete;
            };
            let changes = self.changes.of(ends);
            history.trim(now, window, changes);
            let state = survey.state_of(link);
            let mut problem = rules.find(&cable_key(&ProblemKind::Errors, ends)).cloned();
            // The next `synced` brings an evaluation.
            if state == State::Unknown {
                problems.extend(problem);
                return true;
            }
            if problem.is_some() && history.is_explained(changes, thresholds) {
                return false;
            }
            if let Some(report_at) = history.report_at.take_if(|at| *at <= now)
                && problem.is_none()
            {
                let sums = [false, true].map(|is_peer| history.sum(is_peer, thresholds));
                let mut ends = [CableEnd::Switch, CableEnd::Peer].into_iter().zip(sums);
                if let Some((end, (rise, excess, span))) = ends.find(|(_, it)| !it.1.is_zero()) {
                    let errors = CableErrors::new(survey.cable(link), end, rise, span);
                    problem = Some(rules.errors(link, &errors));
                    events.push(Kind::CableErrors(errors.into()));
                    let last_span = history.periods.last().map_or(span, |it| it.span);
                    history.quiet_at = Some(now + window.max(2 * last_span));
                    (history.cause, history.crossed_at) =
                        (excess, report_at.checked_sub(LOSS_WAIT));
                }
            }
            if problem.is_some()
                && let Some(quiet_at) = history.closes_at(now, window, state == State::Up)
            {
                if quiet_at <= now && history.is_stuck == [false; 2] {
                    return false;
                }
                due_at = earliest(due_at, Some(quiet_at).filter(|at| now < *at));
            }
            due_at = earliest(due_at, history.report_at);
            problems.extend(problem);
            history.quiet_at.is_some() || !history.periods.is_empty()
        });
        self.due_at = due_at.map(|at| at.max(now + MIN_REVIEW));
        let is_recent = |at: &Instant| now.duration_since(*at) < CHANGE_MEMORY;
        self.changes.ports.retain(|_, at| is_recent(at));
        self.changes.cables.retain(|_, at| is_recent(at));
        (problems, events)
    }
}
