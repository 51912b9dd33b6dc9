//! The rates, problems and mutes that a reader of everything ends with.

use std::collections::BTreeSet;

use ibwatch_client::event::{Cable, ProblemKind, Rate};
use ibwatch_client::{Kind, State};
use ibwatch_sim::Action;

use super::cables::{real_cables, sources_know};
use super::synced_views;
use crate::layout::Path;
use crate::schedule::{Exit, Step};
use crate::trace::{Reading, Trace};

fn real_rate(trace: &Trace, cable: &Cable) -> Rate {
    let mut steps = trace.schedule.steps.iter().rev();
    let last = steps.find_map(|(_, step)| match *step {
        Step::Fabric(Action::SetRate(guid, port, rate)) => {
            cable.ends().contains(&(guid, port)).then_some(rate)
        }
        _ => None,
    });
    last.unwrap_or(trace.schedule.full_rate())
}

pub(super) fn same_rates(trace: &Trace, reading: &Reading) -> Result<(), String> {
    let cables = real_cables(trace).into_iter();
    for (cable, _) in cables.filter(|(_, state)| *state == State::Up) {
        // ALLOWED: the SA is asked whether it has a cable that the source lacks, but not its rate.
        if !sources_know(trace, reading, cable) {
            continue;
        }
        let (real, name) = (real_rate(trace, cable), trace.cable_name(cable.ends()));
        for (origin, view) in synced_views(reading) {
            let known = view.rates(cable).and_then(|rates| rates.active);
            if known != Some(real) {
                return Err(format!(
                    "{name} runs at {real}, but {known:?} in the view of {origin}"
                ));
            }
        }
        let is_degraded = reading.roster.problems().any(|problem| {
            problem.kind == ProblemKind::Degraded
                && problem.cable.as_ref().map(Cable::ends) == Some(cable.ends())
        });
        // On the other paths the reader judges these rates for itself.
        if reading.path.relays_incidents() && is_degraded == (real == trace.schedule.full_rate()) {
            return Err(format!(
                "{name} runs at {real}, but degraded is {is_degraded}"
            ));
        }
    }
    Ok(())
}

pub(super) fn same_findings(trace: &Trace, reading: &Reading) -> Result<(), String> {
    let sources = reading.path.sources().iter();
    let theirs: Vec<_> = sources
        .filter_map(|source| trace.findings.get(source))
        .collect();
    let ours: Vec<_> = reading.roster.findings().collect();

    let problems = |all: &[Kind]| Vec::from_iter(all.iter().filter(|it| it.is_row()).cloned());
    let has_their_problems = match theirs.is_empty() {
        true => problems(&ours).is_empty(),
        false => theirs.iter().any(|all| problems(all) == problems(&ours)),
    };
    if !has_their_problems {
        return Err(format!(
            "it has {ours:#?}, but its daemons have {theirs:#?}"
        ));
    }

    let target = |kind: &Kind| match kind {
        Kind::Muted(mute) => Some(mute.target.clone()),
        _ => None,
    };
    // ALLOWED: a daemon that watches from two ports publishes no state.
    let has_no_state = reading.path == Path::Nats && trace.schedule.all_ports;
    let served = theirs.into_iter().skip(usize::from(has_no_state));
    let real: BTreeSet<_> = served.flatten().filter_map(target).collect();
    let known: BTreeSet<_> = ours.iter().filter_map(target).collect();
    // ALLOWED: a watcher with a new journal is another watcher, and the dead one's mutes hold.
    let mut steps = trace.schedule.steps.iter();
    let may_have_more = reading.path == Path::Nats
        && steps.any(|(_, step)| matches!(step, Step::Stop(_, Exit::Wipe)));
    match known == real || (may_have_more || has_no_state) && known.is_superset(&real) {
        true => Ok(()),
        false => Err(format!("{real:?} are muted, but it has {known:?}")),
    }
}
