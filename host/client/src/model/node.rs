//! The ports of the fabric.

use std::fmt;

use sa_core::id::{Gid, Guid, Lid};
use sa_core::{event as core, wire};
use serde::{Deserialize, Serialize};

use crate::json;
use crate::model::text::{Text, string_enum};

/// A port somewhere on the fabric, with what is known or remembered of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Peer {
    /// Its subnet's prefix and its GUID.
    #[serde(with = "json")]
    pub gid: Gid,
    /// Its identity.
    #[serde(with = "json")]
    pub guid: Guid,
    /// The LID that it last had.
    #[serde(with = "json", default, skip_serializing_if = "Option::is_none")]
    pub lid: Option<Lid>,
    /// Its node's description, or the name that the caller gave that node. Names repeat.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Text>,
    /// Its node's own description, if `name` is another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<Text>,
}

impl Peer {
    /// A port of which only the GID is known.
    pub fn new(gid: Gid) -> Self {
        Self {
            gid,
            guid: gid.guid(),
            lid: None,
            name: None,
            description: None,
        }
    }

    /// Its name, and then its description if that is another. A target may be either.
    pub fn names(&self) -> impl Iterator<Item = &Text> {
        self.name.iter().chain(&self.description)
    }

    /// Takes newer details of the same port, and keeps those that `newer` leaves out.
    pub fn update(&mut self, newer: &Self) {
        (self.gid, self.lid) = (newer.gid, newer.lid.or(self.lid));
        if newer.description.is_some() || (newer.name.is_some() && newer.name != self.name) {
            (self.name, self.description) = (newer.name.clone(), newer.description.clone());
        }
    }

    /// Gives it a name in place of its description.
    pub(crate) fn rename(&mut self, name: Text) {
        let own = self.description.take().or(self.name.take());
        (self.description, self.name) = (own.filter(|own| *own != name), Some(name));
    }
}

impl From<&core::Port> for Peer {
    fn from(port: &core::Port) -> Self {
        Self {
            lid: port.lid,
            name: port.name.and_then(|name| name.non_empty()).map(Text::from),
            ..Self::new(port.gid)
        }
    }
}

/// A row of the roster: a port and its state. Its JSON is a line of `ibwatch nodes --json`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Node {
    /// The port.
    #[serde(flatten)]
    pub peer: Peer,
    /// The kind of device that it belongs to.
    #[serde(rename = "type", default, skip_serializing_if = "Option::is_none")]
    pub node_type: Option<NodeType>,
    /// Whether it is in service.
    pub state: State,
    /// Whether it is known to be an alias GUID, as SR-IOV makes: the SA has a path to it, but no
    /// NodeRecord. No trap reports such a port, so it is polled.
    #[serde(rename = "alias", default, skip_serializing_if = "json::is_false")]
    pub is_alias: bool,
}

impl Node {
    /// A row for a device of unknown kind.
    pub fn new(peer: Peer, state: State) -> Self {
        Self {
            peer,
            node_type: None,
            is_alias: false,
            state,
        }
    }

    /// The row for a port of the core's roster.
    pub fn from_core(port: &core::Port, state: core::State) -> Self {
        Self {
            peer: port.into(),
            node_type: match port.node_type {
                Some(wire::NodeType::CA) => Some(NodeType::Ca),
                Some(wire::NodeType::SWITCH) => Some(NodeType::Switch),
                Some(wire::NodeType::ROUTER) => Some(NodeType::Router),
                _ => None,
            },
            state: state.into(),
            is_alias: port.is_alias,
        }
    }
}

string_enum! {
    /// The kind of device that a port belongs to.
    NodeType {
        /// A channel adapter, as in a host.
        Ca = "ca",
        /// A switch.
        Switch = "switch",
        /// A router.
        Router = "router",
    }
}

/// What can be said of a port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// The subnet manager reached it in its last sweep.
    Up,
    /// The subnet manager did not.
    Down,
    /// We cannot tell. Never treat this as a death.
    #[default]
    #[serde(other)]
    Unknown,
}

impl State {
    /// Its name in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Up => "up",
            Self::Down => "down",
            Self::Unknown => "unknown",
        }
    }
}

impl From<core::State> for State {
    fn from(state: core::State) -> Self {
        match state {
            core::State::Up => Self::Up,
            core::State::Down => Self::Down,
            core::State::Unknown => Self::Unknown,
        }
    }
}

impl From<State> for core::State {
    fn from(state: State) -> Self {
        match state {
            State::Up => Self::Up,
            State::Down => Self::Down,
            State::Unknown => Self::Unknown,
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Whether the SA has a path from us to a port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reachability {
    /// It has.
    Reachable,
    /// It has answered that it has none.
    Unreachable,
    /// It has not said. Never treat this as a death.
    #[default]
    #[serde(other)]
    Unknown,
}

impl Reachability {
    /// Its name in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Reachable => "reachable",
            Self::Unreachable => "unreachable",
            Self::Unknown => "unknown",
        }
    }

    /// Reachable if any is, unreachable if all are, and unknown if there are none.
    pub(crate) fn of_any(answers: impl IntoIterator<Item = Self>) -> Self {
        let either = |a, b| match (a, b) {
            (Self::Reachable, _) | (_, Self::Reachable) => Self::Reachable,
            (Self::Unreachable, Self::Unreachable) => Self::Unreachable,
            _ => Self::Unknown,
        };
        answers.into_iter().reduce(either).unwrap_or_default()
    }
}

impl From<sa_core::Reachability> for Reachability {
    fn from(answer: sa_core::Reachability) -> Self {
        match answer {
            sa_core::Reachability::Reachable => Self::Reachable,
            sa_core::Reachability::Unreachable => Self::Unreachable,
            sa_core::Reachability::Unknown => Self::Unknown,
        }
    }
}

impl From<Reachability> for sa_core::Reachability {
    fn from(answer: Reachability) -> Self {
        match answer {
            Reachability::Reachable => Self::Reachable,
            Reachability::Unreachable => Self::Unreachable,
            Reachability::Unknown => Self::Unknown,
        }
    }
}

impl fmt::Display for Reachability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
