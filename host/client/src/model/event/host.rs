//! What has become of a host's rails.

use sa_core::id::Guid;
use serde::{Deserialize, Serialize};

use crate::{Text, json};

/// A host's rails, as `host_down`, `host_degraded` and `host_up` give them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HostChange {
    /// The host's name: as it was registered, if it was registered by name.
    pub host: Text,
    /// How many rails it is known to have.
    pub rails: u32,
    /// How many of them are up.
    pub up: u32,
    /// How many are down. The rest are unknown.
    pub down: u32,
    /// The ports that are down.
    #[serde(with = "json")]
    pub guids: Vec<Guid>,
    /// One line for a person, with the cause if that is known.
    pub summary: Text,
}
