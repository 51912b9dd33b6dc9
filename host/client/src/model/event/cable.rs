//! The parts of events about cables, and of early warnings.

use std::fmt;

use sa_core::event as core;
use sa_core::id::Guid;
use serde::{Deserialize, Serialize};

use crate::model::text::string_enum;
use crate::{Peer, Text, json};

/// A cable of a switch. One between two switches is always given from the same end.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cable {
    /// The switch.
    #[serde(with = "json")]
    pub switch_guid: Guid,
    /// The number of the switch's port.
    pub switch_port: u8,
    /// The switch's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub switch_name: Option<Text>,
    /// The end port, or the other switch.
    #[serde(with = "json")]
    pub peer_guid: Guid,
    /// The number of the port on that node.
    pub peer_port: u8,
    /// That node's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer_name: Option<Text>,
}

impl Cable {
    /// A cable between two ends, each a GUID and a port's number, with no names.
    pub fn new(switch: (Guid, u8), peer: (Guid, u8)) -> Self {
        Self {
            switch_guid: switch.0,
            switch_port: switch.1,
            switch_name: None,
            peer_guid: peer.0,
            peer_port: peer.1,
            peer_name: None,
        }
    }

    /// Its ends, the switch's first. They are its identity, which names are not.
    pub fn ends(&self) -> [(Guid, u8); 2] {
        [
            (self.switch_guid, self.switch_port),
            (self.peer_guid, self.peer_port),
        ]
    }
}

impl From<&core::Cable> for Cable {
    fn from(core::Cable { switch, peer }: &core::Cable) -> Self {
        Self::new((switch.guid, switch.port), (peer.guid, peer.port))
    }
}

impl From<&Cable> for core::Cable {
    fn from(cable: &Cable) -> Self {
        let [switch, peer] = cable.ends().map(|(guid, port)| core::End { guid, port });
        Self { switch, peer }
    }
}

/// `"leaf12" guid 0x… port 33 to "spine3" guid 0x… port 7`.
impl fmt::Display for Cable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = [(&self.switch_name, ""), (&self.peer_name, " to ")];
        for ((name, joint), (guid, port)) in names.into_iter().zip(self.ends()) {
            f.write_str(joint)?;
            if let Some(name) = name {
                write!(f, "\"{name}\" ")?;
            }
            write!(f, "guid {guid} port {port}")?;
        }
        Ok(())
    }
}

/// A port that is or was suspected, and where it is plugged in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Suspect {
    /// The port.
    #[serde(flatten)]
    pub peer: Peer,
    /// Its switch.
    #[serde(with = "json")]
    pub switch_guid: Guid,
    /// The number of the switch's port.
    pub switch_port: u8,
    /// The switch's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub switch_name: Option<Text>,
    /// What the suspicion rests on. An older watcher does not say, and nor does `port_cleared`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Evidence>,
}

impl Suspect {
    pub(super) fn boxed(
        port: &core::Port,
        switch: &core::End,
        evidence: Option<Evidence>,
    ) -> Box<Self> {
        Box::new(Self {
            peer: port.into(),
            switch_guid: switch.guid,
            switch_port: switch.port,
            switch_name: None,
            evidence,
        })
    }
}

string_enum! {
    /// What an early warning rests on.
    Evidence {
        /// A switch has counted a loss of link in its LinkDownedCounter.
        Counter = "counter",
        /// A port ignores probes while its neighbours answer.
        Silence = "silence",
    }
}

string_enum! {
    /// Why a port is no longer suspected.
    ClearedCause {
        /// It has answered.
        Answered = "answered",
        /// It is still silent, but the SA still counts it as up.
        Expired = "expired",
        /// A gap has opened, so its silence no longer means anything.
        Gap = "gap",
    }
}
