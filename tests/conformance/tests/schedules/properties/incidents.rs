//! The incidents that a reader of everything ends with, and their ids.

use std::collections::{BTreeMap, BTreeSet};

use ibwatch_client::event::{Cable, Incident, IncidentKind, IncidentState};
use ibwatch_client::{Kind, State};
use sa_core::id::Guid;

use super::cables;
use crate::trace::{Reading, Trace, change};

/// What an incident is about. It is worked out here from the fabric, without the product's help.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    Switch(Guid),
    Host(String),
    /// Some ports of a host.
    Rails(String),
    Cable(Cable),
    Other(Vec<Guid>),
}

impl Cause {
    fn of(incident: &Incident) -> Self {
        let host = incident.hosts.first().map(ToString::to_string);
        match (&incident.kind, &incident.cable, host) {
            (_, Some(cable), _) => Self::Cable(Cable::new(cable.ends()[0], cable.ends()[1])),
            (IncidentKind::Switch, ..) => Self::Switch(incident.guids[0]),
            (IncidentKind::Host, _, Some(host)) => Self::Host(host),
            (IncidentKind::Ports, _, Some(host)) => Self::Rails(host),
            _ => Self::Other(incident.guids.clone()),
        }
    }

    /// The ports that someone must know of to find this cause.
    fn ports(&self, trace: &Trace) -> Vec<Guid> {
        match self {
            Self::Switch(guid) => vec![*guid],
            Self::Host(host) | Self::Rails(host) => trace.schedule.guids(host),
            Self::Cable(cable) => cable.ends().map(|(guid, _)| guid).into(),
            Self::Other(guids) => guids.clone(),
        }
    }
}

/// A schedule leaves no leaf dead, so each failure is its own cause.
fn real_causes(trace: &Trace) -> BTreeSet<Cause> {
    let is_dead = |guid: &Guid| trace.state(*guid) == State::Down;
    let spines = trace.schedule.guids("spine");
    let dead_spines = spines.iter().copied().filter(is_dead);
    let mut causes: BTreeSet<_> = dead_spines.map(Cause::Switch).collect();
    for host in ["gpu001", "gpu002", "gpu003"] {
        let ports = trace.schedule.guids(host);
        if ports.iter().all(is_dead) {
            causes.insert(Cause::Host(host.into()));
        } else if ports.iter().any(is_dead) {
            causes.insert(Cause::Rails(host.into()));
        }
    }
    for (cable, state) in cables::real_cables(trace) {
        if state == State::Down && cables::live_ends(trace, cable) == 2 {
            causes.insert(Cause::Cable(cable.clone()));
        }
    }
    causes
}

fn sources_know_name(trace: &Trace, reading: &Reading, guid: Guid) -> bool {
    trace.sources_have_seen(reading.path, |event| {
        let peer = event.kind.peer();
        peer.is_some_and(|peer| peer.guid == guid && peer.name.is_some())
    })
}

/// Whether whoever finds the reader's incidents has all that it takes to find `cause`.
fn can_be_found(trace: &Trace, reading: &Reading, cause: &Cause) -> bool {
    let ports = cause.ports(trace);
    // ALLOWED: a source that started after a failure has never seen what failed, or only so
    // briefly that it could not learn its name.
    let is_known = match cause {
        Cause::Cable(cable) => cables::sources_know(trace, reading, cable),
        _ => ports
            .iter()
            .all(|&guid| sources_know_name(trace, reading, guid)),
    };
    if !is_known || reading.path.relays_incidents() {
        return is_known;
    }
    // ALLOWED: a reader that finds incidents itself finds those of the changes that it is given.
    let mut events = reading.events.iter().map(|(_, event)| event);
    match cause {
        Cause::Cable(cable) => events.any(
            |event| matches!(&event.kind, Kind::CableDown(down) if down.ends() == cable.ends()),
        ),
        _ => ports.iter().all(|&guid| {
            let is_death = |event| change(event) == Some((guid, State::Down));
            trace.state(guid) == State::Up || events.clone().any(is_death)
        }),
    }
}

pub(super) fn same_incidents(trace: &Trace, reading: &Reading) -> Result<(), String> {
    let real = real_causes(trace);
    let mut open = BTreeSet::new();
    for incident in reading.roster.incidents() {
        let cause = Cause::of(incident);
        let is_allowed = match &cause {
            _ if real.contains(&cause) => true,
            // ALLOWED: if a pulled cable's switch dies, nobody can tell whether the cable is back.
            Cause::Cable(cable) => cables::live_ends(trace, cable) < 2,
            // ALLOWED: whoever has never seen one of a host's rails counts them wrongly.
            Cause::Host(host) | Cause::Rails(host) => {
                let either = [Cause::Host(host.clone()), Cause::Rails(host.clone())];
                either.iter().any(|cause| real.contains(cause))
                    && !can_be_found(trace, reading, &cause)
            }
            // ALLOWED: a dead port without a name belongs to no host.
            Cause::Other(guids) => guids.iter().all(|&guid| {
                trace.state(guid) == State::Down && !sources_know_name(trace, reading, guid)
            }),
            Cause::Switch(_) => false,
        };
        if !is_allowed || !open.insert(cause) {
            let Incident { id, summary, .. } = incident;
            return Err(format!("incident {id} should not be open: {summary}"));
        }
    }
    let mut missing = real.difference(&open);
    match missing.find(|cause| can_be_found(trace, reading, cause)) {
        Some(cause) => Err(format!("no incident is open for {cause:?}")),
        None => Ok(()),
    }
}

fn incident_events(reading: &Reading) -> impl Iterator<Item = &Incident> {
    let kinds = reading.events.iter().map(|(_, event)| &event.kind);
    kinds.filter_map(|kind| match kind {
        Kind::Incident(incident) => Some(&**incident),
        _ => None,
    })
}

pub(super) fn replay(reading: &Reading) -> Result<(), String> {
    let last: BTreeMap<_, _> = incident_events(reading).map(|one| (one.id, one)).collect();
    for (id, incident) in last {
        let is_open = reading.roster.incidents().any(|open| open.id == id);
        if is_open != (incident.state == IncidentState::Open) {
            let Incident { state, summary, .. } = incident;
            return Err(format!(
                "incident {id} is {state} by the events, but not in the roster: {summary}"
            ));
        }
    }
    Ok(())
}

pub(super) fn ids_are_not_reused(reading: &Reading) -> Result<(), String> {
    let mut earlier = BTreeMap::<_, &Incident>::new();
    for incident in incident_events(reading).chain(reading.roster.incidents()) {
        if let Some(old) = earlier.insert(incident.id, incident)
            && (old.state == IncidentState::Closed || Cause::of(old) != Cause::of(incident))
        {
            return Err(format!(
                "id {} was used for \"{}\", and again for \"{}\"",
                old.id, old.summary, incident.summary
            ));
        }
    }
    Ok(())
}
