//! The cables that a reader of everything ends with.

use std::collections::BTreeMap;

use ibwatch_client::event::Cable;
use ibwatch_client::{Event, Kind, State};
use ibwatch_sim::Action;

use super::{replay_differs, synced_views};
use crate::layout::{Path, Process};
use crate::schedule::Step;
use crate::trace::{Reading, Trace};

/// Every cable of the fabric, with its state now. No fault comes before the first table of links.
pub(super) fn real_cables(trace: &Trace) -> BTreeMap<&Cable, State> {
    let first_run = trace.runs(Process::WatcherA).take(1);
    let events = first_run.flat_map(|run| &run.events);
    let rows = events.filter(|(_, event)| matches!(event.kind, Kind::CableState { .. }));
    let cables = rows.filter_map(|(_, event)| event.kind.cable());
    let state = |cable: &Cable| {
        let has_end = |guid, port| cable.ends().contains(&(guid, port));
        let is_pulled = |end| {
            let mut steps = trace.schedule.steps.iter().rev();
            steps.find_map(|(_, step)| match *step {
                Step::Fabric(Action::Unplug(guid, port)) if (guid, port) == end => Some(true),
                Step::Fabric(Action::Plug(guid, port)) if has_end(guid, port) => Some(false),
                _ => None,
            })
        };
        let is_cut = cable.ends().map(is_pulled).contains(&Some(true));
        match live_ends(trace, cable) == 2 && !is_cut {
            true => State::Up,
            false => State::Down,
        }
    };
    cables.map(|cable| (cable, state(cable))).collect()
}

pub(super) fn live_ends(trace: &Trace, cable: &Cable) -> usize {
    let ends = cable.ends().into_iter();
    ends.filter(|(guid, _)| trace.state(*guid) == State::Up)
        .count()
}

/// Whether every source of the reader's path knows of the cable.
pub(super) fn sources_know(trace: &Trace, reading: &Reading, cable: &Cable) -> bool {
    trace.sources_have_seen(reading.path, |event| {
        event.kind.cable().map(Cable::ends) == Some(cable.ends())
    })
}

pub(super) fn same_cables(trace: &Trace, reading: &Reading) -> Result<(), String> {
    let real_cables = real_cables(trace);
    assert!(!real_cables.is_empty(), "the first watcher found no cable");
    for (cable, real) in real_cables {
        for (origin, view) in synced_views(reading) {
            let known = view.cable(cable);
            let is_allowed = match known {
                _ if known == Some(real) => true,
                // ALLOWED: the SM cannot see a cable between two dead nodes.
                _ if live_ends(trace, cable) == 0 => true,
                // ALLOWED: as with ports, the table has only the cables that are up.
                None => real == State::Down && !sources_know(trace, reading, cable),
                // Only the DPU stream carries questions about them.
                Some(State::Unknown) => {
                    reading.path != Path::Dpu && !sources_know(trace, reading, cable)
                }
                Some(_) => false,
            };
            if !is_allowed {
                let name = trace.cable_name(cable.ends());
                return Err(format!(
                    "{name} is {real}, but {known:?} in the view of {origin}"
                ));
            }
        }
    }
    Ok(())
}

pub(super) fn replay(trace: &Trace, reading: &Reading) -> Result<(), String> {
    for (origin, view) in synced_views(reading) {
        // ALLOWED: no event says that a cable is unknown.
        for (cable, known) in view.cables().filter(|(_, state)| *state != State::Unknown) {
            let state_in = |event: &Event| match &event.kind {
                Kind::CableUp(up) if up.ends() == cable.ends() => Some(State::Up),
                Kind::CableDown(down) if down.ends() == cable.ends() => Some(State::Down),
                _ => None,
            };
            if let Some(last) = replay_differs(trace, reading, (origin, known), state_in) {
                let name = trace.cable_name(cable.ends());
                return Err(format!(
                    "{name} is {known} in the view of {origin}, but {last} by the events"
                ));
            }
        }
    }
    Ok(())
}
