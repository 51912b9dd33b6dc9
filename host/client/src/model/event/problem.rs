//! What is wrong in a fabric, and which parts of it are under maintenance.

use std::time::SystemTime;

use sa_core::id::Guid;
use serde::{Deserialize, Serialize};

use super::{Basis, Cable, Rate};
use crate::model::text::string_enum;
use crate::{Text, json};

/// One cause of trouble, as `ibwatch status` lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Problem {
    /// What is wrong.
    pub kind: ProblemKind,
    /// One line for a person, which names the switch port.
    pub summary: Text,
    /// When it began, or was first seen.
    #[serde(with = "json")]
    pub since: SystemTime,
    /// The ports that it is about, a failed switch first. It may be cut short, as an incident's are.
    #[serde(with = "json")]
    pub guids: Vec<Guid>,
    /// The hosts that it affects. It may be cut short too.
    pub hosts: Vec<Text>,
    /// Its cable, if it is about exactly one.
    #[serde(flatten)]
    pub cable: Option<Cable>,
    /// What a degraded cable runs at.
    #[serde(with = "json", default, skip_serializing_if = "Option::is_none")]
    pub rate: Option<Rate>,
    /// What a degraded cable should run at.
    #[serde(with = "json", default, skip_serializing_if = "Option::is_none")]
    pub expected_rate: Option<Rate>,
    /// Where the expectation comes from, if the problem is that one is not met.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub basis: Option<Basis>,
    /// The ports that should be in the fabric, and have not been seen.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<MissingPort>,
    /// What it is about. It is the same for as long as the problem lasts, whichever watcher has
    /// found it, and no other problem has it. Its form may change.
    pub key: Text,
}

impl Problem {
    /// A problem that lists nothing yet.
    pub fn new(kind: ProblemKind, key: Text, summary: Text, since: SystemTime) -> Self {
        Self {
            kind,
            summary,
            since,
            guids: Vec::new(),
            hosts: Vec::new(),
            cable: None,
            rate: None,
            expected_rate: None,
            basis: None,
            missing: Vec::new(),
            key,
        }
    }
}

/// A port that should be in the fabric, with as much as is known of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MissingPort {
    /// Its host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<Text>,
    /// Its description.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Text>,
    /// Its GUID in the plan.
    #[serde(with = "json", default, skip_serializing_if = "Option::is_none")]
    pub guid: Option<Guid>,
    /// Whether it is a switch.
    #[serde(rename = "switch", default, skip_serializing_if = "json::is_false")]
    pub is_switch: bool,
}

string_enum! {
    /// What is wrong.
    ProblemKind {
        /// A switch is down, with all that it cuts off.
        SwitchDown = "switch_down",
        /// Every port of a host is down.
        HostDown = "host_down",
        /// Some ports of a host are down, or one port that belongs to no known host.
        RailDown = "rail_down",
        /// A host has fewer rails than it should, and the others have not been seen.
        RailMissing = "rail_missing",
        /// A cable between two live switches is down, or is in the plan and not in the fabric.
        CableDown = "cable_down",
        /// A cable runs below its rate.
        Degraded = "degraded",
        /// A cable's errors rise faster than their threshold.
        Errors = "errors",
        /// A cable has crossed the flap threshold.
        Flapping = "flapping",
        /// A cable is not where the plan has it.
        Miscabled = "miscabled",
    }
}

/// A target that is under maintenance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Mute {
    /// One target, written as on the command line. No other mute has it.
    pub target: Text,
    /// When the mute expires.
    #[serde(with = "json")]
    pub until: SystemTime,
    /// The operator's reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Text>,
}

impl Mute {
    /// A mute without a reason.
    pub fn new(target: Text, until: SystemTime) -> Self {
        Self {
            target,
            until,
            reason: None,
        }
    }
}
