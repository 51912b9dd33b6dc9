//! What each kind of event is about.

use sa_core::id::{Gid, Guid};

use super::{Cable, GroupChange, HostChange, Kind, PortChange};
use crate::{Node, Peer, Text};

impl Kind {
    /// Whether it is about the watcher itself, and so comes whatever is registered.
    pub(crate) fn is_about_watcher(&self) -> bool {
        matches!(
            self,
            Self::Subscribed { .. }
                | Self::SubscriptionRefused { .. }
                | Self::LocalPort { .. }
                | Self::Gap { .. }
                | Self::Synced { .. }
                | Self::Lost { .. }
        )
    }

    /// The names of the kinds that only update a roster, and are no change.
    #[doc(hidden)]
    pub const ROWS: &[&str] = &[
        "port_state",
        "cable_state",
        "cable_counters",
        "problem_state",
    ];

    /// Whether it is one of the [`ROWS`](Self::ROWS).
    #[doc(hidden)]
    pub fn is_row(&self) -> bool {
        matches!(
            self,
            Self::PortState(_)
                | Self::CableState { .. }
                | Self::CableCounters(_)
                | Self::ProblemState { .. }
        )
    }

    /// Whether the JSON of an event is a row that release 0.1.0 does not know. Its readers would
    /// show each one as an event, so they are not sent these.
    #[doc(hidden)]
    pub fn is_health_row(json: &str) -> bool {
        let (_, name) = json.split_once(r#""event":""#).unwrap_or_default();
        name.starts_with("cable_counters\"") || name.starts_with("problem_state\"")
    }

    /// Whether it opens, changes or ends a problem or a mute.
    #[doc(hidden)]
    pub fn is_finding(&self) -> bool {
        matches!(
            self,
            Self::ProblemState { .. } | Self::Muted(_) | Self::Unmuted(_)
        )
    }

    /// The cable that a cable event is about.
    pub fn cable(&self) -> Option<&Cable> {
        match self {
            Self::CableUp(cable)
            | Self::CableDown(cable)
            | Self::CableState { cable, .. }
            | Self::CableBounced { cable, .. }
            | Self::CableSuspect { cable, .. }
            | Self::CableCleared { cable, .. }
            | Self::Flapping { cable, .. } => Some(cable),
            Self::CableDegraded(change) | Self::CableRestored(change) => Some(&change.cable),
            Self::CableErrors(errors) => Some(&errors.cable),
            Self::CableCounters(reading) => Some(&reading.cable),
            _ => None,
        }
    }

    /// Gives switches and the ends of cables the names that the core leaves out.
    pub(crate) fn name_ends(&mut self, name_of: impl Fn(Guid) -> Option<Text>) {
        let fill = |name: &mut Option<Text>, guid| *name = name.take().or_else(|| name_of(guid));
        match self {
            Self::CableUp(cable)
            | Self::CableDown(cable)
            | Self::CableBounced { cable, .. }
            | Self::CableSuspect { cable, .. }
            | Self::CableCleared { cable, .. } => {
                fill(&mut cable.switch_name, cable.switch_guid);
                fill(&mut cable.peer_name, cable.peer_guid);
            }
            Self::PortSuspect(suspect) | Self::PortCleared { suspect, .. } => {
                fill(&mut suspect.switch_name, suspect.switch_guid);
            }
            _ => {}
        }
    }

    /// The port that a port event is about.
    pub fn peer(&self) -> Option<&Peer> {
        match self {
            Self::PortUp(PortChange { peer, .. })
            | Self::PortDown(PortChange { peer, .. })
            | Self::PortUnknown { peer, .. }
            | Self::PortState(Node { peer, .. })
            | Self::PortForgotten(peer)
            | Self::SrpTarget { peer, .. } => Some(peer),
            Self::PortSuspect(suspect) | Self::PortCleared { suspect, .. } => Some(&suspect.peer),
            _ => None,
        }
    }

    /// Puts `name` in place of the name of the port or switch that this is about.
    pub fn rename(&mut self, name: Text) {
        match self {
            Self::PortUp(PortChange { peer, .. })
            | Self::PortDown(PortChange { peer, .. })
            | Self::PortUnknown { peer, .. }
            | Self::PortState(Node { peer, .. })
            | Self::SrpTarget { peer, .. } => peer.rename(name),
            Self::PortSuspect(suspect) | Self::PortCleared { suspect, .. } => {
                suspect.peer.rename(name);
            }
            Self::LinkChanged { name: old, .. } => *old = Some(name),
            _ => {}
        }
    }

    /// The host that a host event is about.
    pub fn host(&self) -> Option<&HostChange> {
        match self {
            Self::HostDown(host) | Self::HostDegraded(host) | Self::HostUp(host) => Some(host),
            _ => None,
        }
    }

    /// The group that a group event is about.
    pub fn mgid(&self) -> Option<Gid> {
        match self {
            Self::GroupCreated(change) | Self::GroupDeleted(change) => Some(change.mgid),
            _ => None,
        }
    }

    /// The number of the generic trap that brought it.
    pub fn trap(&self) -> Option<u16> {
        match self {
            Self::PortUp(PortChange { trap, .. })
            | Self::PortDown(PortChange { trap, .. })
            | Self::GroupCreated(GroupChange { trap, .. })
            | Self::GroupDeleted(GroupChange { trap, .. })
            | Self::Notice { trap, .. } => *trap,
            Self::LinkChanged { trap, .. }
            | Self::LinkError { trap, .. }
            | Self::CapabilitiesChanged { trap, .. }
            | Self::SystemImageChanged { trap, .. }
            | Self::BadMkey { trap, .. } => Some(*trap),
            Self::BadPkey(violation) | Self::BadQkey(violation) => Some(violation.trap),
            _ => None,
        }
    }
}
