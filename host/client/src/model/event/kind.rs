//! The kinds of event, each with its fields in the order in which JSON has them.

use std::time::{Duration, SystemTime};

use sa_core::id::{Guid, Lid, Pkey};
use sa_core::wire::Status;
use serde::{Deserialize, Serialize};

use super::{
    Cable, CableCounters, CableErrors, ClearedCause, Evidence, GapCause, GroupChange, HostChange,
    Incident, KeyViolation, LinkFault, LocalChange, Mute, PortChange, Problem, RateChange, Rates,
    Suspect, UnknownCause,
};
use crate::{Node, Origin, Peer, State, Text, json};

/// What an [`Event`](super::Event) says. In JSON it is the field `event`, and those after it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// A port came into service.
    PortUp(PortChange),
    /// The subnet manager can no longer reach a port.
    PortDown(PortChange),
    /// A port can no longer be judged. It may well be alive.
    #[non_exhaustive]
    PortUnknown {
        /// The port.
        #[serde(flatten)]
        peer: Peer,
        /// Why not.
        cause: UnknownCause,
    },
    /// A row of a snapshot. It is not a change.
    PortState(Node),
    /// A multicast group gained its first full member.
    GroupCreated(GroupChange),
    /// A multicast group lost its last full member.
    GroupDeleted(GroupChange),
    /// Some link of a switch went up or down.
    #[non_exhaustive]
    LinkChanged {
        /// 128.
        trap: u16,
        /// The switch's LID.
        #[serde(with = "json")]
        lid: Lid,
        /// The switch's GUID.
        #[serde(with = "json", default, skip_serializing_if = "Option::is_none")]
        guid: Option<Guid>,
        /// The switch's name.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        name: Option<Text>,
    },
    /// A link is in trouble.
    #[non_exhaustive]
    LinkError {
        /// 129 to 131, or Omni-Path's 2048.
        trap: u16,
        /// The trouble.
        kind: LinkFault,
        /// The node that saw it.
        #[serde(with = "json")]
        lid: Lid,
        /// That node's port.
        remote_port: u8,
    },
    /// A port's capabilities or local settings changed.
    #[non_exhaustive]
    CapabilitiesChanged {
        /// 144.
        trap: u16,
        /// The port.
        #[serde(with = "json")]
        lid: Lid,
        /// Its CapabilityMask now.
        #[serde(with = "json")]
        capability_mask: u32,
        /// The names of the bits that are set, such as `IsSM`.
        capabilities: Vec<Text>,
        /// What else changed, such as `node_description`.
        changes: Vec<Text>,
    },
    /// A node moved to another chassis.
    #[non_exhaustive]
    SystemImageChanged {
        /// 145.
        trap: u16,
        /// The node.
        #[serde(with = "json")]
        lid: Lid,
        /// Its new system image GUID.
        #[serde(with = "json")]
        system_image_guid: Guid,
    },
    /// A management packet was refused for its M_Key, which is not kept.
    #[non_exhaustive]
    BadMkey {
        /// 256.
        trap: u16,
        /// The packet's source.
        #[serde(with = "json")]
        lid: Lid,
    },
    /// A packet was refused for its P_Key.
    BadPkey(Box<KeyViolation>),
    /// A packet was refused for its Q_Key.
    BadQkey(Box<KeyViolation>),
    /// Any other generic or vendor notice.
    #[non_exhaustive]
    Notice {
        /// Whether the specification defines it, as against a vendor.
        generic: bool,
        /// The number of a generic notice.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        trap: Option<u16>,
        /// The vendor's IEEE OUI.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        vendor_id: Option<u32>,
        /// The vendor's number for the device.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        device_id: Option<u16>,
        /// The port that raised it.
        #[serde(with = "json", default, skip_serializing_if = "Option::is_none")]
        lid: Option<Lid>,
        /// Its details, in wire order.
        #[serde(with = "json")]
        data: Vec<u8>,
    },
    /// The SA has answered for every wanted trap. It comes again after each gap.
    #[non_exhaustive]
    Subscribed {
        /// Where it answered.
        #[serde(with = "json")]
        sm_lid: Lid,
        /// The traps that it accepted; 65535 stands for all.
        traps: Vec<u16>,
        /// Whether it accepted vendor notices.
        #[serde(default, skip_serializing_if = "json::is_false")]
        vendor: bool,
    },
    /// The SA refused one subscription. The others go on, and this one is tried again.
    #[non_exhaustive]
    SubscriptionRefused {
        /// The trap; 65535 stands for all.
        trap: u16,
        /// Whether the subscription was to vendor notices.
        #[serde(default, skip_serializing_if = "json::is_false")]
        vendor: bool,
        /// The SA's reason.
        #[serde(with = "json")]
        status: Status,
    },
    /// Something happened to our own port.
    #[non_exhaustive]
    LocalPort {
        /// What.
        change: LocalChange,
    },
    /// From here on events may be missing. Peers are unknown, not down, until `Synced`.
    #[non_exhaustive]
    Gap {
        /// Why.
        cause: GapCause,
    },
    /// The roster agrees with the SA, and every difference has been reported.
    #[non_exhaustive]
    Synced {
        /// How many of the watched ports are up.
        ports: u32,
        /// How many differences were found by asking the SA.
        changes: u32,
        /// For how long events may have been missed, to the millisecond; zero at start-up.
        #[serde(rename = "blind_seconds", with = "json")]
        blind: Duration,
        /// Whether the SA withholds its tables, as under NVIDIA's enhanced trust model. Only the
        /// ports that were listed, remembered or reported are known then, and no cable is checked.
        #[serde(default, skip_serializing_if = "json::is_false")]
        restricted: bool,
    },
    /// A bounded queue overflowed. The states of ports are still put right.
    #[non_exhaustive]
    Lost {
        /// How many events were dropped or merged.
        count: u64,
    },
    /// A port offers device management, as SRP storage does.
    #[non_exhaustive]
    SrpTarget {
        /// The port.
        #[serde(flatten)]
        peer: Peer,
        /// The partitions that we share with it.
        #[serde(with = "json")]
        pkeys: Vec<Pkey>,
    },
    /// A port is silent while its neighbours answer. This is no death: within 30 s
    /// `PortDown`, `PortUnknown` or `PortCleared` follows.
    PortSuspect(Box<Suspect>),
    /// A port is no longer suspected.
    #[non_exhaustive]
    PortCleared {
        /// The port.
        #[serde(flatten)]
        suspect: Box<Suspect>,
        /// Why not.
        cause: ClearedCause,
    },
    /// A row of the topology. It is not a change, and only updates a [`Roster`](crate::Roster).
    #[non_exhaustive]
    CableState {
        /// The cable.
        #[serde(flatten)]
        cable: Cable,
        /// Whether the subnet manager finds it.
        state: State,
        /// Its rates, as far as this row gives them.
        #[serde(flatten)]
        rates: Rates,
    },
    /// The subnet manager has found a cable, anew or again.
    CableUp(Cable),
    /// The subnet manager no longer finds a cable. Cables between two dead nodes are not reported.
    CableDown(Cable),
    /// A switch's count of a link's failures has risen. It includes those reported as `CableDown`.
    #[non_exhaustive]
    CableBounced {
        /// The link.
        #[serde(flatten)]
        cable: Cable,
        /// By how much.
        count: u8,
        /// Whether there may have been more: the counter was reset, or is stuck at 255.
        #[serde(default, skip_serializing_if = "json::is_false")]
        at_least: bool,
        /// The LinkDownedCounter now.
        counter: u8,
    },
    /// A cause for a group of events was found, has spread, or is over.
    Incident(Box<Incident>),
    /// A cable has crossed the flap threshold.
    #[non_exhaustive]
    Flapping {
        /// The cable.
        #[serde(flatten)]
        cable: Cable,
        /// How often it went down within `window`.
        count: u32,
        /// Whether it may have been more often.
        #[serde(default, skip_serializing_if = "json::is_false")]
        at_least: bool,
        /// How far back flaps are counted.
        #[serde(rename = "window_seconds", with = "json")]
        window: Duration,
    },
    /// An operator has retired a port from a daemon's roster.
    PortForgotten(Peer),
    /// This local port takes over the roster of another. Only a daemon's stream has it.
    #[non_exhaustive]
    Handover {
        /// The port that has watched until now.
        from: Origin,
    },
    /// This local port no longer watches, and its roster is void. Only a daemon's stream has it.
    #[non_exhaustive]
    Retired {},
    /// A daemon's journal is being written again, and lacks some events that clients were given.
    #[non_exhaustive]
    NotStored {
        /// How many it refused. Those of gaps and incidents have been stored since.
        count: u64,
        /// The time of the first.
        #[serde(with = "json")]
        since: SystemTime,
    },
    /// A cable runs below the rate that it should have.
    CableDegraded(Box<RateChange>),
    /// A cable that was degraded has its rate again.
    CableRestored(Box<RateChange>),
    /// A cable's errors rise faster than their threshold.
    CableErrors(Box<CableErrors>),
    /// A reading of a cable's error counters. It is no finding, and only updates a
    /// [`Roster`](crate::Roster).
    CableCounters(Box<CableCounters>),
    /// A cable between two switches seems to have lost its link. This is no death: within 30 s
    /// `CableDown` or `CableCleared` follows.
    #[non_exhaustive]
    CableSuspect {
        /// The cable.
        #[serde(flatten)]
        cable: Cable,
        /// What the suspicion rests on.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        evidence: Option<Evidence>,
    },
    /// A cable is no longer suspected.
    #[non_exhaustive]
    CableCleared {
        /// The cable.
        #[serde(flatten)]
        cable: Cable,
        /// Why not.
        cause: ClearedCause,
    },
    /// A row of the list of problems. It only updates a [`Roster`](crate::Roster).
    #[non_exhaustive]
    ProblemState {
        /// The problem.
        #[serde(flatten)]
        problem: Box<Problem>,
        /// Whether it still holds.
        #[serde(rename = "open")]
        is_open: bool,
    },
    /// An operator has muted a target.
    Muted(Mute),
    /// A mute has expired, or an operator has ended it.
    Unmuted(Mute),
    /// A host has no rail left. Only a registration of hosts, from `ibwatch-insight`, gives this
    /// kind and the next two.
    HostDown(Box<HostChange>),
    /// Some of a host's rails are down, and others are not known to be.
    HostDegraded(Box<HostChange>),
    /// A host that was down or degraded has all of its rails again.
    HostUp(Box<HostChange>),
    /// A kind that a newer version wrote. Its fields are in [`Event::extra`](super::Event::extra),
    /// so it has JSON only as part of its event.
    #[serde(skip)]
    #[non_exhaustive]
    Other {
        /// Its name.
        event: Text,
    },
}

/// Gives each kind's name once, for both the list and the method.
macro_rules! names {
    ($($variant:ident = $name:literal,)+) => {
        impl Kind {
            /// The name of every kind that this version knows.
            pub const NAMES: &[&str] = &[$($name),+];

            /// The value of the field `event`.
            pub fn name(&self) -> &str {
                match self {
                    $(Self::$variant { .. } => $name,)+
                    Self::Other { event } => event,
                }
            }
        }
    };
}

impl Kind {
    /// The names of the kinds that the commands and the daemon give: all but those of hosts.
    #[doc(hidden)]
    pub fn streamed_names() -> Vec<&'static str> {
        let mut names = Self::NAMES.to_vec();
        names.retain(|name| !name.starts_with("host_"));
        names
    }
}

names! {
    PortUp = "port_up",
    PortDown = "port_down",
    PortUnknown = "port_unknown",
    PortState = "port_state",
    GroupCreated = "group_created",
    GroupDeleted = "group_deleted",
    LinkChanged = "link_changed",
    LinkError = "link_error",
    CapabilitiesChanged = "capabilities_changed",
    SystemImageChanged = "system_image_changed",
    BadMkey = "bad_mkey",
    BadPkey = "bad_pkey",
    BadQkey = "bad_qkey",
    Notice = "notice",
    Subscribed = "subscribed",
    SubscriptionRefused = "subscription_refused",
    LocalPort = "local_port",
    Gap = "gap",
    Synced = "synced",
    Lost = "lost",
    SrpTarget = "srp_target",
    PortSuspect = "port_suspect",
    PortCleared = "port_cleared",
    CableState = "cable_state",
    CableUp = "cable_up",
    CableDown = "cable_down",
    CableBounced = "cable_bounced",
    Incident = "incident",
    Flapping = "flapping",
    PortForgotten = "port_forgotten",
    Handover = "handover",
    Retired = "retired",
    NotStored = "not_stored",
    CableDegraded = "cable_degraded",
    CableRestored = "cable_restored",
    CableErrors = "cable_errors",
    CableCounters = "cable_counters",
    CableSuspect = "cable_suspect",
    CableCleared = "cable_cleared",
    ProblemState = "problem_state",
    Muted = "muted",
    Unmuted = "unmuted",
    HostDown = "host_down",
    HostDegraded = "host_degraded",
    HostUp = "host_up",
}
