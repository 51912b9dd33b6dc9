//! Judges a roster by the reader's own expectations.

use ibwatch_client::event::{Basis, Cable, CableErrors, Problem, ProblemKind};
use ibwatch_client::{Roster, State, Text};

use crate::Expectations;
use crate::hosts::Groups;
use crate::problems::{Recorder, Rules, is_cabling, is_failure};

/// What a roster has besides its failures.
#[derive(Default)]
pub(super) struct Judgement {
    pub(super) problems: Vec<Problem>,
    /// The links whose rates are expected, and have not been read.
    pub(super) unread: Vec<usize>,
    /// The planned cables that are missing, each with its problem's key, in the order of `problems`.
    pub(super) absent: Vec<(Text, Cable)>,
}

/// A recorded problem stays unless `expected` has a word on it.
pub(super) fn judge_again(
    rules: &Rules<'_>,
    roster: &Roster,
    expected: &Expectations,
    recorder: Recorder,
) -> Judgement {
    let deviations = rules.deviations(expected, recorder);
    let is_complete = deviations.cabling.is_some();
    let is_overruled = |problem: &Problem| match problem.basis {
        _ if is_failure(problem) || problem.kind == ProblemKind::Degraded => true,
        _ if !is_cabling(problem) || !is_complete => false,
        Some(Basis::Plan) => expected.plan.is_some(),
        // It has been found again, if it still holds.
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
    // The source knows how old a reading is, what happened around it, and its own thresholds.
    if recorder != Recorder::Source {
        problems.extend(latest_errors(rules, roster, expected));
    }
    Judgement {
        problems,
        unread: deviations.unread,
        absent: deviations.absent,
    }
}

/// The errors that the last readings show, and that have not been recorded.
fn latest_errors(rules: &Rules<'_>, roster: &Roster, expected: &Expectations) -> Vec<Problem> {
    let (survey, mut problems) = (rules.survey, Vec::new());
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
