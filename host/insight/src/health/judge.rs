//! Judges a roster by the reader's own expectations.

use ibwatch_client::event::{Basis, CableErrors, Problem, ProblemKind};
use ibwatch_client::{Roster, State};

use crate::Expectations;
use crate::hosts::Groups;
use crate::problems::{Rules, is_cabling, is_failure};

/// Every problem but the failures. A recorded one stays unless `expected` has a word on it.
pub(super) fn judge_again(
    rules: &Rules<'_>,
    roster: &Roster,
    expected: &Expectations,
) -> Vec<Problem> {
    let survey = rules.survey;
    let deviations = rules.deviations(expected, false);
    let is_complete = deviations.cabling.is_some();
    let is_overruled = |problem: &Problem| match problem.basis {
        _ if is_failure(problem) || problem.kind == ProblemKind::Degraded => true,
        _ if !is_cabling(problem) || !is_complete => false,
        Some(Basis::Plan) => expected.plan.is_some(),
        Some(Basis::Configured) => expected.plan.is_some() || !expected.rails.is_empty(),
        _ => true,
    };
    let kept = roster.problems().filter(|problem| !is_overruled(problem));
    let mut problems: Vec<_> = kept.cloned().collect();

    // What only inference finds is no second problem of a host that the source has judged.
    let mut judged = Groups::new();
    let lacking = problems.iter().filter(|it| !it.missing.is_empty());
    for host in lacking.flat_map(|problem| &problem.hosts) {
        judged.insert(host.to_string(), Vec::new());
    }
    let is_repeated = |problem: &Problem| {
        problem.basis == Some(Basis::Similar)
            && problem.hosts.iter().all(|it| judged.contains_key(&**it))
    };
    let cabling = deviations.cabling.into_iter().flatten();
    problems.extend(cabling.filter(|problem| !is_repeated(problem)));
    problems.extend(deviations.degraded);

    let mut has_errors = vec![false; survey.links.len()];
    for reading in roster.views().flat_map(|(_, view)| view.counters()) {
        if !expected
            .errors
            .excess(reading.rise, reading.window)
            .is_zero()
            && let Some(at) = survey.find_link(&reading.cable.ends())
            && survey.state_of(&survey.links[at]) == State::Up
            && !std::mem::replace(&mut has_errors[at], true)
        {
            let (cable, end) = (reading.cable.clone(), reading.end.clone());
            let errors = CableErrors::new(cable, end, reading.rise, reading.window);
            let problem = rules.errors(&survey.links[at], &errors);
            problems.extend(rules.find(&problem.key).is_none().then_some(problem));
        }
    }
    problems
}
