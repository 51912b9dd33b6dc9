//! What must hold for every reader, however its path was disturbed.
//!
//! Each reader is compared with the fabric itself, so paths that pass agree with each other.
//! Every exception is marked ALLOWED, with its reason.

mod cables;
mod health;
mod incidents;
mod ports;
mod stream;

use ibwatch_client::{Event, Origin, State, View};

use crate::layout::Path;
use crate::schedule::Scope;
use crate::trace::{Reading, Trace};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Property {
    /// Neither an event nor the roster calls a port down that has never been down.
    NoFalseDeath,
    /// No death is given twice, nor one that the path had passed on before the reader attached.
    NoOldDeath,
    /// A change that the path's sources emitted reaches the reader, or `gap` or `lost` does.
    NoSilentLoss,
    /// An incident's id stands for one cause, and is not used again once it has closed.
    UniqueIncidentIds,
    /// The roster ends with the fabric's ports, cables and open incidents.
    SamePorts,
    SameCables,
    SameIncidents,
    /// Each live cable ends with its rate, and is degraded if that is below the full rate.
    SameRates,
    /// A daemon's reader ends with its problems, and with the mutes of every daemon on its path.
    SameFindings,
    /// The events, replayed, end with what the roster has.
    ReplayedPorts,
    ReplayedCables,
    ReplayedIncidents,
}

use Property::*;

impl Property {
    pub(crate) const ALL: [Self; 12] = [
        NoFalseDeath,
        NoOldDeath,
        NoSilentLoss,
        UniqueIncidentIds,
        SamePorts,
        SameCables,
        SameIncidents,
        SameRates,
        SameFindings,
        ReplayedPorts,
        ReplayedCables,
        ReplayedIncidents,
    ];

    pub(crate) fn check(self, trace: &Trace, reading: &Reading) -> Result<(), String> {
        match self {
            NoFalseDeath => stream::no_false_death(trace, reading),
            NoOldDeath => stream::no_old_death(trace, reading),
            NoSilentLoss => stream::no_silent_loss(trace, reading),
            SamePorts => ports::same_ports(trace, reading),
            ReplayedPorts => ports::replay(trace, reading),
            // The other readers have not asked for cables or incidents.
            _ if trace.schedule.scope != Scope::Everything => Ok(()),
            UniqueIncidentIds => incidents::ids_are_not_reused(reading),
            SameCables => cables::same_cables(trace, reading),
            SameIncidents => incidents::same_incidents(trace, reading),
            SameRates => health::same_rates(trace, reading),
            SameFindings => health::same_findings(trace, reading),
            ReplayedCables => cables::replay(trace, reading),
            ReplayedIncidents => incidents::replay(reading),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Violation {
    pub path: Path,
    pub property: Property,
    pub message: String,
}

pub(crate) fn violations(trace: &Trace) -> impl Iterator<Item = Violation> {
    violations_of(&Property::ALL, trace)
}

/// Whether the run could end now.
pub(crate) fn paths_agree(trace: &Trace) -> bool {
    violations_of(
        &[
            SamePorts,
            SameCables,
            SameIncidents,
            SameRates,
            SameFindings,
        ],
        trace,
    )
    .next()
    .is_none()
}

fn violations_of(properties: &[Property], trace: &Trace) -> impl Iterator<Item = Violation> {
    trace.readers.iter().flat_map(move |reading| {
        properties.iter().filter_map(move |&property| {
            Some(Violation {
                message: property.check(trace, reading).err()?,
                path: reading.path,
                property,
            })
        })
    })
}

/// The view that an origin stands for. A standby that takes over continues the same view, so
/// origins are distinguished only where a reader has all views of a host with `all_ports`.
fn view_of<'a>(trace: &Trace, path: Path, origin: &'a Origin) -> Option<&'a Origin> {
    let has_one_view = matches!(path, Path::Dpu | Path::Nats) || !trace.schedule.all_ports;
    (!has_one_view).then_some(origin)
}

fn synced_views(reading: &Reading) -> impl Iterator<Item = (&Origin, &View)> {
    let views = reading.roster.active_views();
    views.filter(|(_, view)| view.is_synced())
}

/// What the events say of one port or cable, if that is not the state that `origin` now has.
/// `state_in` gives the state that an event states for it.
///
/// ALLOWED: the last event of one view may be corrected by a later one of another view. A reader
/// is not told when two views of one subnet are merged.
fn replay_differs(
    trace: &Trace,
    reading: &Reading,
    (origin, known): (&Origin, State),
    state_in: impl Fn(&Event) -> Option<State>,
) -> Option<State> {
    let view_of = |origin| view_of(trace, reading.path, origin);
    let events = reading.events.iter().rev().map(|(_, event)| event);
    let last = events.clone().find_map(&state_in)?;
    let mut of_view = events.filter(|event| view_of(&event.origin) == view_of(origin));
    let last_of_view = of_view.find_map(&state_in)?;
    (last != known && last_of_view != known).then_some(last_of_view)
}
