//! Keeps the open problems, and reports each that opens, changes or closes.

mod errors;

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use ibwatch_client::event::{Problem, ProblemKind, RateChange};
use ibwatch_client::{Event, Kind, Origin, Text};

use crate::incidents::Incidents;
use crate::problems::{Recorder, Rules, is_cabling, is_failure, link_of, links_of, successor_of};
use crate::{Expectations, Flaps, Survey, Threshold};
use errors::Errors;

/// How long the rows of one table are gathered before they are judged.
const ROW_WAIT: Duration = Duration::from_millis(100);
/// How often the count of a flapping cable is compared with the threshold.
const FLAP_REVIEW: Duration = Duration::from_secs(60);

/// What the rest of the insight knows.
pub(crate) struct Context<'a> {
    pub(crate) survey: &'a Survey,
    pub(crate) incidents: &'a Incidents,
    pub(crate) flaps: &'a mut Flaps,
    pub(crate) threshold: Threshold,
    /// Whether ports or cables are changing, so that it is too early to give their causes.
    pub(crate) is_in_burst: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Tracker {
    expectations: Expectations,
    /// By key.
    open: BTreeMap<Text, Problem>,
    errors: Errors,
    /// The local port and the time of the newest event that matters here, by both clocks.
    newest: Option<(Origin, SystemTime, Instant)>,
    due_at: Option<Instant>,
    /// The local ports whose rows are not current. `None` until the first `synced`.
    in_gap: Option<Vec<Origin>>,
    /// Whether a `synced` has come since the last evaluation.
    has_just_synced: bool,
}

impl Tracker {
    pub(crate) fn expect(&mut self, expectations: Expectations) {
        self.expectations = expectations;
    }

    pub(crate) fn resume(&mut self, open: Vec<Problem>) {
        for problem in open {
            self.errors.resume(&problem);
            self.open.insert(problem.key.clone(), problem);
        }
    }

    pub(crate) fn observe(&mut self, now: Instant, event: &Event) {
        let thresholds = &self.expectations.errors;
        self.errors.observe(now, &event.kind, thresholds);
        let is_current = |gaps: &Vec<Origin>| !gaps.contains(&event.origin);
        let wait = match &event.kind {
            Kind::Gap { .. } => {
                let gaps = self.in_gap.as_mut().filter(|gaps| is_current(gaps));
                gaps.into_iter()
                    .for_each(|it| it.push(event.origin.clone()));
                return;
            }
            Kind::Synced { .. } => {
                let gaps = self.in_gap.get_or_insert_default();
                gaps.retain(|origin| *origin != event.origin);
                self.has_just_synced = true;
                Some(Duration::ZERO)
            }
            Kind::PortState(_) | Kind::CableState { .. } | Kind::Retired { .. } => {
                Some(ROW_WAIT).filter(|_| self.in_gap.as_ref().is_some_and(is_current))
            }
            Kind::PortUp(_) | Kind::PortDown(_) | Kind::CableUp(_) | Kind::CableDown(_) => None,
            Kind::CableCounters(_) | Kind::PortForgotten(_) => None,
            _ => return,
        };
        self.due_at = earliest(self.due_at, wait.map(|wait| now + wait));
        if !matches!(event.kind, Kind::Retired { .. }) {
            self.newest = Some((event.origin.clone(), event.time, now));
        }
    }

    pub(crate) fn due_at(&self) -> Option<Instant> {
        earliest(self.due_at, self.errors.due_at())
    }

    /// The rows of the problems that have opened or changed, then of those that have closed, and
    /// then the events. So whoever acts on an event finds the roster up to date.
    pub(crate) fn evaluate(&mut self, now: Instant, context: Context<'_>) -> Vec<(Origin, Kind)> {
        self.due_at = None;
        let Some((origin, time, instant)) = self.newest.clone() else {
            return Vec::new();
        };
        let survey = context.survey;
        let recorded = std::mem::take(&mut self.open);
        let rules = Rules {
            survey,
            recorded: recorded.values().collect(),
            now: time + now.saturating_duration_since(instant),
        };
        let thresholds = &self.expectations.errors;
        let (mut found, mut events) = self.errors.evaluate(now, &rules, thresholds);
        found.extend(self.find(now, &rules, context));
        for problem in found {
            self.open.insert(problem.key.clone(), problem);
        }

        let mut rows = Vec::new();
        for (key, problem) in &self.open {
            let before = recorded.get(key);
            if before != Some(problem) {
                rows.push(Kind::problem_state(problem.clone(), true));
            }
            if before.is_none_or(|before| before.rate != problem.rate) {
                events.extend(rate_change(problem, survey).map(Kind::CableDegraded));
            }
        }
        for (key, problem) in recorded {
            if !self.open.contains_key(&key) {
                events.extend(restoration(&problem, survey));
                rows.push(Kind::problem_state(problem, false));
            }
        }
        let kinds = rows.into_iter().chain(events);
        kinds.map(|kind| (origin.clone(), kind)).collect()
    }

    /// The problems of every kind but errors.
    fn find(&mut self, now: Instant, rules: &Rules<'_>, context: Context<'_>) -> Vec<Problem> {
        let survey = rules.survey;
        let is_settled = std::mem::take(&mut self.has_just_synced) || !context.is_in_burst;
        let deviations = rules.deviations(&self.expectations, Recorder::Owner);
        let cabling = deviations.cabling.filter(|_| is_settled);

        // What cannot be judged now stays as it was, unless it is found again below.
        let is_kept = |problem: &&Problem| match problem {
            _ if is_failure(problem) => !is_settled || awaits_rate(problem, survey),
            _ if is_cabling(problem) => cabling.is_none(),
            _ => {
                !survey.is_complete
                    && (problem.kind == ProblemKind::Flapping || link_of(problem, survey).is_none())
            }
        };
        let kept = rules.recorded.iter().copied().filter(is_kept);
        let mut problems: Vec<_> = kept.cloned().collect();
        problems.extend(deviations.degraded);
        problems.extend(cabling.into_iter().flatten());

        let open: Vec<_> = context.incidents.open().collect();
        let failures = is_settled.then(|| rules.failures(&open));
        for (mut problem, _) in failures.into_iter().flatten() {
            let died_at = context.incidents.last_death(&problem.guids);
            if let Some(died_at) = died_at.filter(|_| rules.find(&problem.key).is_none()) {
                let since = rules.now.checked_sub(now - died_at);
                problem.since = since.unwrap_or(problem.since);
            }
            problems.push(problem);
        }

        let flapping = context.flaps.review(survey, rules.now, context.threshold);
        self.due_at = (!flapping.is_empty()).then(|| now + FLAP_REVIEW);
        let links = flapping.iter().filter_map(|ends| survey.link_between(ends));
        problems.extend(links.map(|link| rules.flapping(link, context.threshold)));
        problems
    }
}

/// The `cable_restored` of a problem that has closed. If the expectation was lowered instead, it
/// gives the present rate as the expected one.
fn restoration(closed: &Problem, survey: &Survey) -> Option<Kind> {
    let mut change = rate_change(closed, survey)?;
    if change.rate().is_below(change.expected()) {
        (change.expected_width, change.expected_speed) = (change.width, change.speed);
    }
    Some(Kind::CableRestored(change))
}

fn earliest(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    one.into_iter().chain(other).min()
}

/// A degraded cable's present rate, beside its expectation.
fn rate_change(problem: &Problem, survey: &Survey) -> Option<Box<RateChange>> {
    let (expected, basis) = problem.expected_rate.zip(problem.basis.clone())?;
    let link = link_of(problem, survey)?;
    let change = RateChange::new(survey.cable(link), link.rates.active?, expected, basis);
    Some(change.into())
}

/// Whether something that was down has returned or been replaced, on a cable whose rate has not
/// been read since.
fn awaits_rate(failure: &Problem, survey: &Survey) -> bool {
    let returned = links_of(failure, survey).filter(|link| link.rates.best.is_some());
    let mut links = returned.chain(successor_of(failure, survey));
    links.any(|link| survey.awaits_rate(link))
}
