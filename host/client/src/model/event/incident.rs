//! One cause for a group of events.

use sa_core::id::Guid;
use serde::{Deserialize, Serialize};

use super::Cable;
use crate::model::text::string_enum;
use crate::{Text, json};

/// One cause for a group of events. It is reported when it opens, when it spreads, and when it closes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Incident {
    /// The same in all of its events. It counts from 1, and a daemon never uses one twice.
    pub id: u64,
    /// What failed.
    pub kind: IncidentKind,
    /// Whether it still holds.
    pub state: IncidentState,
    /// One line for a person.
    pub summary: Text,
    /// The ports that are down, a failed switch's own first; or a cable's two switches.
    #[serde(with = "json")]
    pub guids: Vec<Guid>,
    /// The hosts that have lost a port.
    #[serde(default)]
    pub hosts: Vec<Text>,
    /// Whether `guids` or `hosts` is cut short at [`MAX_LISTED`](Self::MAX_LISTED).
    #[serde(default, skip_serializing_if = "json::is_false")]
    pub truncated: bool,
    /// The cable of a `cable` incident.
    #[serde(flatten)]
    pub cable: Option<Cable>,
}

impl Incident {
    /// The most GUIDs, and the most hosts, that an incident lists.
    pub const MAX_LISTED: usize = 500;

    /// An open incident that lists nothing yet.
    pub fn new(id: u64, kind: IncidentKind, summary: Text) -> Self {
        Self {
            id,
            kind,
            state: IncidentState::Open,
            summary,
            guids: Vec::new(),
            hosts: Vec::new(),
            truncated: false,
            cable: None,
        }
    }

    /// What it is about, which is the same whichever daemon has numbered it.
    #[doc(hidden)]
    pub fn subject(&self) -> Option<IncidentSubject> {
        use IncidentSubject::{Host, Port, Rails, Switch};
        let (guid, host) = (self.guids.first().copied(), self.hosts.first().cloned());
        match self.kind {
            IncidentKind::Switch => guid.map(Switch),
            IncidentKind::Host => host.map(Host),
            IncidentKind::Cable => Some(IncidentSubject::Cable(self.cable.as_ref()?.ends())),
            _ => host.map(Rails).or(guid.map(Port)),
        }
    }
}

/// What an incident is about. At most one incident is open for each.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum IncidentSubject {
    /// A switch.
    Switch(Guid),
    /// Every port of a host.
    Host(Text),
    /// A cable, by its ends.
    Cable([(Guid, u8); 2]),
    /// Some ports of a host.
    Rails(Text),
    /// A port of no known host.
    Port(Guid),
}

string_enum! {
    /// What failed.
    IncidentKind {
        /// A switch, with all that it cuts off.
        Switch = "switch",
        /// Every port of a host.
        Host = "host",
        /// A cable between two live switches.
        Cable = "cable",
        /// Some ports of a host, or one port that belongs to no known host.
        Ports = "ports",
    }
}

string_enum! {
    /// Whether an incident still holds.
    IncidentState {
        /// It does.
        Open = "open",
        /// What failed is back, or has become part of another incident.
        Closed = "closed",
    }
}
