//! The kinds of event, each with its fields in the order in which JSON has them.

use std::time::{Duration, SystemTime};

use sa_core::id::{Gid, Guid, Lid, Pkey};
use sa_core::wire::Status;
use serde::{Deserialize, Serialize};

use super::{
    Cable, ClearedCause, GapCause, GroupChange, Incident, KeyViolation, LinkFault, LocalChange,
    PortChange, Suspect, UnknownCause,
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
}

impl Kind {
    /// A [`Gap`](Self::Gap), for a source or a daemon to emit.
    pub fn gap(cause: GapCause) -> Self {
        Self::Gap { cause }
    }

    /// A [`Synced`](Self::Synced), for a source to emit.
    pub fn synced(ports: u32, changes: u32, blind: Duration) -> Self {
        Self::Synced {
            ports,
            changes,
            blind,
            restricted: false,
        }
    }

    /// A [`Synced`](Self::Synced) that counts nothing, as a snapshot has.
    #[doc(hidden)]
    pub fn synced_state(restricted: bool) -> Self {
        Self::Synced {
            ports: 0,
            changes: 0,
            blind: Duration::ZERO,
            restricted,
        }
    }

    /// Whether this is a [`Synced`](Self::Synced) with an SA that withholds its tables.
    pub fn is_restricted(&self) -> bool {
        matches!(
            self,
            Self::Synced {
                restricted: true,
                ..
            }
        )
    }

    /// A [`PortUnknown`](Self::PortUnknown), for a source to emit.
    pub fn port_unknown(peer: Peer, cause: UnknownCause) -> Self {
        Self::PortUnknown { peer, cause }
    }

    /// A [`Lost`](Self::Lost), for a source to emit.
    pub fn lost(count: u64) -> Self {
        Self::Lost { count }
    }

    /// A [`Retired`](Self::Retired), for a daemon to emit.
    pub fn retired() -> Self {
        Self::Retired {}
    }

    /// A [`NotStored`](Self::NotStored), for a daemon to emit.
    pub fn not_stored(count: u64, since: SystemTime) -> Self {
        Self::NotStored { count, since }
    }

    /// A [`CableState`](Self::CableState), for a source to emit.
    pub fn cable_state(cable: Cable, state: State) -> Self {
        Self::CableState { cable, state }
    }

    /// A [`Flapping`](Self::Flapping).
    pub fn flapping(cable: Cable, count: u32, at_least: bool, window: Duration) -> Self {
        Self::Flapping {
            cable,
            count,
            at_least,
            window,
        }
    }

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

    /// The cable that a cable event is about.
    pub fn cable(&self) -> Option<&Cable> {
        match self {
            Self::CableUp(cable)
            | Self::CableDown(cable)
            | Self::CableState { cable, .. }
            | Self::CableBounced { cable, .. }
            | Self::Flapping { cable, .. } => Some(cable),
            _ => None,
        }
    }

    /// Gives switches and the ends of cables the names that the core leaves out.
    pub(crate) fn name_ends(&mut self, name_of: impl Fn(Guid) -> Option<Text>) {
        let fill = |name: &mut Option<Text>, guid| *name = name.take().or_else(|| name_of(guid));
        match self {
            Self::CableUp(cable) | Self::CableDown(cable) | Self::CableBounced { cable, .. } => {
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
