//! Cables that run below the rate that they should have.

use ibwatch_client::event::{Basis, Problem, ProblemKind, Rate};
use ibwatch_client::{State, Target};

use super::similar::Similar;
use super::{Recorder, Rules};
use crate::survey::Link;

impl Rules<'_> {
    /// The degraded cables, and the links whose rates are given and have not been read.
    ///
    /// `planned` has the plan's rate for each link, or is empty. `links` has each port's links.
    pub(super) fn degraded(
        &self,
        configured: &[(Vec<Target>, Rate)],
        planned: &[Option<Rate>],
        links: &[Vec<usize>],
        recorder: Recorder,
    ) -> (Vec<Problem>, Vec<usize>) {
        let (survey, recorded) = (self.survey, self.recorded_by_link());
        let entries = self.last_naming(&Vec::from_iter(configured.iter().map(|it| &it.0[..])));
        let for_every_host = configured.iter().rposition(|it| it.0.is_empty());
        let similar = Similar::new(survey, links);

        let (mut problems, mut unread) = (Vec::new(), Vec::new());
        for (at, link) in survey.links.iter().enumerate() {
            let is_up = survey.state_of(link) == State::Up && !survey.is_internal(link);
            let [switch, peer] = link.nodes();
            let entry = match survey.ports[peer].is_switch {
                true => entries[peer].max(entries[switch]),
                false => entries[peer].or(entries[switch]).or(for_every_host),
            };
            let given = entry.map(|entry| (configured[entry].1, Basis::Configured));
            // Every plan has rates, so it does not demand them of a source that gives none.
            let planned = planned.get(at).filter(|_| link.is_rate_due);
            let given = given.or_else(|| Some(((*planned?)?, Basis::Plan)));
            if is_up && given.is_some() && link.rates.active.is_none() {
                unread.push(at);
            }
            let is_judged_here = is_up && (given.is_some() || recorder != Recorder::Source);
            let Some(rate) = link.rates.active.filter(|_| is_judged_here) else {
                problems.extend(recorded[at].cloned());
                continue;
            };
            let expected = given.or_else(|| {
                let kept = recorded[at].and_then(|it| it.expected_rate.zip(it.basis.clone()));
                let kept = kept.filter(|(_, basis)| recorder.upholds(basis));
                highest([
                    kept,
                    link.rates.enabled.map(|rate| (rate, Basis::Enabled)),
                    link.rates.best.map(|rate| (rate, Basis::Past)),
                    similar.expected(link).map(|rate| (rate, Basis::Similar)),
                ])
            });
            if let Some((expected, basis)) = expected.filter(|it| rate.is_below(it.0)) {
                problems.push(self.degraded_cable(link, rate, expected, basis));
            }
        }
        (problems, unread)
    }

    /// The recorded `degraded` of each link. A link that has taken a degraded one's place has that
    /// one's, unless it is faster: then it may be a sound link to an older adapter.
    fn recorded_by_link(&self) -> Vec<Option<&Problem>> {
        let survey = self.survey;
        let mut recorded = vec![None; survey.links.len()];
        for &problem in &self.recorded {
            let (ProblemKind::Degraded, Some(cable)) = (&problem.kind, &problem.cable) else {
                continue;
            };
            let is_no_faster = |at: &usize| {
                let rates = problem.rate.zip(survey.links[*at].rates.active);
                rates.is_none_or(|(before, now)| !before.is_below(now))
            };
            if let Some(at) = survey.find_link(&cable.ends()) {
                recorded[at] = Some(problem);
            } else if let Some(at) = survey.find_successor(&cable.ends()).filter(is_no_faster) {
                recorded[at].get_or_insert(problem);
            }
        }
        recorded
    }

    fn degraded_cable(&self, link: &Link, rate: Rate, expected: Rate, basis: Basis) -> Problem {
        let reason = match basis {
            Basis::Enabled => "both ends enable",
            Basis::Past => "it has had",
            Basis::Similar => "similar cables have",
            Basis::Plan => "the plan has",
            _ => "it is expected at",
        };
        let detail = format!("{rate}, but {reason} {expected}");
        let mut problem = self.on_cable(ProblemKind::Degraded, link, "cable degraded", &detail);
        (problem.rate, problem.expected_rate) = (Some(rate), Some(expected));
        problem.basis = Some(basis);
        problem
    }
}

/// The first of the highest expectations.
fn highest(candidates: [Option<(Rate, Basis)>; 4]) -> Option<(Rate, Basis)> {
    let candidates = candidates.into_iter().flatten();
    candidates.reduce(|best, next| if best.0.is_below(next.0) { next } else { best })
}
