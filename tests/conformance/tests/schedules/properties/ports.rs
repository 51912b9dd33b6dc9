//! The ports that a reader ends with.

use ibwatch_client::{Event, Kind, State};
use sa_core::id::Guid;

use super::{replay_differs, synced_views};
use crate::layout::Path;
use crate::schedule::Scope;
use crate::trace::{Reading, Trace, verdict};

/// Whether every source of the reader's path knows of the port.
fn sources_know(trace: &Trace, reading: &Reading, guid: Guid) -> bool {
    trace.sources_have_seen(reading.path, |event| {
        verdict(event) == Some((guid, State::Up))
    })
}

/// ALLOWED: the SA's table has only live ports, and no aliases. So a port that a source has never
/// seen can be judged only by asking about its GUID. That takes three things:
///
/// - a reader that knows the GUID;
/// - a path that carries questions, which NATS may be set up not to do;
/// - a source with no dead link, since the port may be on a subnet behind that link.
fn may_be_unknown(trace: &Trace, reading: &Reading, guid: Guid) -> bool {
    let schedule = &trace.schedule;
    let is_listed = matches!(schedule.scope, Scope::Guids(_));
    let knows_guid = is_listed || reading.first_known.contains_key(&guid);
    let can_ask = reading.path != Path::Nats || schedule.nats_carries_questions;
    let sources = reading.path.sources().iter();
    let mut links = sources.flat_map(|&source| schedule.local_ports(source));
    let has_all_links = links.all(|link| trace.state(link) == State::Up);
    // ALLOWED: a watcher may hold a port down whose return it has missed. A reader that had that
    // return from another watcher asks the SA instead, or says that it could not.
    let has_returned = reading
        .events
        .iter()
        .any(|(_, event)| matches!(&event.kind, Kind::PortUp(change) if change.peer.guid == guid));
    if !can_ask && has_returned && trace.state(guid) == State::Down {
        return true;
    }
    !(knows_guid && can_ask && has_all_links || sources_know(trace, reading, guid))
}

fn state_in_roster(reading: &Reading, guid: Guid) -> State {
    let node = reading.roster.node(guid);
    node.map_or(State::Unknown, |node| node.state)
}

pub(super) fn same_ports(trace: &Trace, reading: &Reading) -> Result<(), String> {
    if synced_views(reading).next().is_none() {
        return Err("the reader is not synced".into());
    }
    for guid in trace.schedule.wanted() {
        let (real, known) = (trace.state(guid), state_in_roster(reading, guid));
        if known != real && !(known == State::Unknown && may_be_unknown(trace, reading, guid)) {
            let name = trace.schedule.name(guid);
            return Err(format!("{name} is {real}, but {known} in the roster"));
        }
    }
    Ok(())
}

pub(super) fn replay(trace: &Trace, reading: &Reading) -> Result<(), String> {
    let schedule = &trace.schedule;
    let is_listed = matches!(schedule.scope, Scope::Guids(_) | Scope::Host(_));
    for guid in schedule.wanted() {
        let name = schedule.name(guid);
        let state_in = |event: &Event| Some(verdict(event).filter(|(of, _)| *of == guid)?.1);
        for (origin, view) in synced_views(reading) {
            // ALLOWED: a reader of trap 65 alone is given no `port_up`.
            let is_return = |known| schedule.scope == Scope::DeathsOnly && known == State::Up;
            // ALLOWED: a view whose source lacks the port leaves it to another view that has it.
            let is_judged_elsewhere = state_in_roster(reading, guid) != State::Unknown;
            let is_hidden =
                |known| is_return(known) || known == State::Unknown && is_judged_elsewhere;
            if let Some(known) = view.state(guid).filter(|known| !is_hidden(*known))
                && let Some(last) = replay_differs(trace, reading, (origin, known), state_in)
            {
                return Err(format!(
                    "{name} is {known} in the view of {origin}, but {last} by the events"
                ));
            }
        }
        let known = state_in_roster(reading, guid);
        let must_be_named = match known {
            State::Up => schedule.snapshot && schedule.scope != Scope::DeathsOnly,
            State::Down => schedule.snapshot || is_listed,
            State::Unknown => false,
        };
        let last = reading
            .events
            .iter()
            .rev()
            .find_map(|(_, event)| state_in(event));
        let is_forgotten = known == State::Unknown && !reading.roster.has_gap();
        if (must_be_named && last.is_none())
            || (is_forgotten && last.is_some_and(|last| last != known))
        {
            return Err(format!(
                "{name} is {known} in the roster, but {last:?} by the events"
            ));
        }
    }
    Ok(())
}
