//! A check that cannot fail proves nothing, so each is shown a reader that has been tampered with.

use std::time::{Duration, SystemTime};

use ibwatch_client::event::{
    Incident, IncidentKind, IncidentState, PortChange, Problem, ProblemKind, Rates,
};
use ibwatch_client::{Event, Kind, Node, State};

use crate::layout::Path;
use crate::properties::{Property, violations};
use crate::run::run;
use crate::schedule::{Schedule, Scope};
use crate::trace::{Reading, Trace};

/// The last event for which `pick` gives something, with that as its kind.
fn last(reading: &Reading, pick: impl Fn(&Kind) -> Option<Kind>) -> Option<(Duration, Event)> {
    reading
        .events
        .iter()
        .rev()
        .find_map(|(at, event)| Some((*at, Event::new(event.origin.clone(), pick(&event.kind)?))))
}

fn repeated_death(reading: &Reading) -> Option<(Duration, Event)> {
    last(reading, |kind| {
        matches!(kind, Kind::PortDown(_)).then(|| kind.clone())
    })
}

fn dead_port_as_up(reading: &Reading) -> Option<(Duration, Event)> {
    last(reading, |kind| {
        let dead = reading.roster.node(kind.peer()?.guid)?;
        (dead.state == State::Down).then(|| Kind::PortUp(PortChange::new(dead.peer, None)))
    })
}

fn dead_cable_as_up(reading: &Reading) -> Option<(Duration, Event)> {
    last(reading, |kind| {
        let (_, view) = reading.roster.views().next()?;
        let cable = kind.cable()?;
        (view.cable(cable)? == State::Down).then(|| Kind::CableUp(cable.clone()))
    })
}

fn open_incident_as_closed(reading: &Reading) -> Option<(Duration, Event)> {
    let mut incident = reading.roster.incidents().next()?.clone();
    incident.state = IncidentState::Closed;
    last(reading, |_| Some(Kind::Incident(incident.clone().into())))
}

/// `None` if the reader has nothing that lends itself to this.
fn tamper(property: Property, reading: &mut Reading) -> Option<()> {
    match property {
        Property::NoFalseDeath => {
            let is_manager = |node: &Node| node.peer.names().any(|name| name.starts_with("sm01"));
            let manager = reading.roster.nodes().find(is_manager)?;
            let death = Kind::PortDown(PortChange::new(manager.peer, None));
            reading.events.push(last(reading, |_| Some(death.clone()))?);
        }
        Property::NoOldDeath => reading.events.push(repeated_death(reading)?),
        Property::NoSilentLoss => {
            let is_kept = |kind: &Kind| !matches!(kind, Kind::PortDown(_) | Kind::Gap { .. });
            reading.events.retain(|(_, event)| is_kept(&event.kind));
        }
        Property::UniqueIncidentIds => {
            let open = reading.roster.incidents().next()?;
            let other = Incident::new(open.id, IncidentKind::Ports, "another cause".into());
            let other = last(reading, |_| Some(Kind::Incident(other.clone().into())))?;
            reading.events.push(other);
        }
        Property::SamePorts => reading.roster.apply(&dead_port_as_up(reading)?.1),
        Property::SameCables => reading.roster.apply(&dead_cable_as_up(reading)?.1),
        Property::SameIncidents => reading.roster.apply(&open_incident_as_closed(reading)?.1),
        Property::SameRates => {
            let rates = Rates::new("1xSDR".parse().unwrap(), None);
            for (origin, view) in reading.roster.share().views() {
                for (cable, state) in view.cables() {
                    let row = Kind::cable_row(cable, state, rates);
                    reading.roster.apply(&Event::new(origin.clone(), row));
                }
            }
        }
        Property::SameFindings => {
            let since = SystemTime::UNIX_EPOCH;
            let stale = Problem::new(ProblemKind::Errors, "stale".into(), "over".into(), since);
            reading
                .roster
                .restore_findings([Kind::problem_state(stale, true)]);
        }
        Property::ReplayedPorts => reading.events.push(dead_port_as_up(reading)?),
        Property::ReplayedCables => reading.events.push(dead_cable_as_up(reading)?),
        Property::ReplayedIncidents => reading.events.push(open_incident_as_closed(reading)?),
    }
    Some(())
}

/// Whether `property` fails once the reader of `path` is tampered with.
fn is_caught(property: Property, path: Path, trace: &Trace) -> bool {
    let reading = trace.readers.iter().find(|reading| reading.path == path);
    let mut reading = reading.unwrap().clone();
    tamper(property, &mut reading).is_some() && property.check(trace, &reading).is_err()
}

#[test]
fn each_property_fails_on_each_path_when_the_reader_is_tampered_with() {
    let cases = Property::ALL.map(|property| Path::ALL.map(|path| (property, path)));
    let mut uncaught = cases.concat();
    let schedules = (0..100).map(Schedule::new);
    for schedule in schedules.filter(|schedule| schedule.scope == Scope::Everything) {
        let trace = run(&schedule);
        assert_eq!(violations(&trace).next(), None, "seed {}", schedule.seed);
        uncaught.retain(|&(property, path)| !is_caught(property, path, &trace));
        if uncaught.is_empty() {
            return;
        }
    }
    panic!("tampering went unnoticed: {uncaught:?}");
}
