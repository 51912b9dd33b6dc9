//! Cables that run below the rate that they should have.

use ibwatch_client::event::{Basis, Problem, ProblemKind, Rate};
use ibwatch_client::{State, Target};

use super::Rules;
use super::similar::Similar;
use crate::survey::Link;

impl Rules<'_> {
    /// `planned` has the plan's rate for each link, or is empty. `links` has each port's links.
    pub(super) fn degraded(
        &self,
        configured: &[(Vec<Target>, Rate)],
        planned: &[Option<Rate>],
        links: &[Vec<usize>],
        are_recorded_ours: bool,
    ) -> Vec<Problem> {
        let survey = self.survey;
        let mut recorded = vec![None; survey.links.len()];
        for &problem in &self.recorded {
            let is_degraded = problem.kind == ProblemKind::Degraded;
            let cable = problem.cable.as_ref().filter(|_| is_degraded);
            if let Some(at) = cable.and_then(|cable| survey.find_link(&cable.ends())) {
                recorded[at] = Some(problem);
            }
        }
        let entries = self.last_naming(&Vec::from_iter(configured.iter().map(|it| &it.0[..])));
        let for_every_host = configured.iter().rposition(|it| it.0.is_empty());
        let similar = Similar::new(survey, links);

        let mut problems = Vec::new();
        for (at, link) in survey.links.iter().enumerate() {
            let is_up = survey.state_of(link) == State::Up && !survey.is_internal(link);
            let Some(rate) = link.rates.active.filter(|_| is_up) else {
                problems.extend(recorded[at].cloned());
                continue;
            };
            let [switch, peer] = link.nodes();
            let entry = match survey.ports[peer].is_switch {
                true => entries[peer].max(entries[switch]),
                false => entries[peer].or(entries[switch]).or(for_every_host),
            };
            let given = entry.map(|entry| (configured[entry].1, Basis::Configured));
            let given = given.or_else(|| Some(((*planned.get(at)?)?, Basis::Plan)));
            let expected = given.or_else(|| {
                let kept = recorded[at].and_then(|it| it.expected_rate.zip(it.basis.clone()));
                let is_withdrawn = |basis: &Basis| {
                    are_recorded_ours && matches!(basis, Basis::Configured | Basis::Plan)
                };
                let kept = kept.filter(|(_, basis)| !is_withdrawn(basis));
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
        problems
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
