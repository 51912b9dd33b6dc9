//! What the client reports, in terms that are the same on every fabric.

mod cable;
mod classify;
mod trap;
mod watcher;

use core::time::Duration;

pub use cable::{Cable, ClearedCause, End, ErrorCounter, ErrorCounts, ErrorReading, Evidence};
pub use trap::{Capabilities, KeyViolation, LinkFault, LocalChanges};
pub use watcher::{GapCause, LocalChange, Stall};

use crate::id::{Description, Gid, Guid, Lid, Pkey};
use crate::rate::Rate;
use crate::traps::{Topic, Traps};
use crate::wire::{Attribute, Method, NodeType, Notice, Status};

/// The most partitions that one [`EventKind::SrpTarget`] lists.
pub const MAX_SHARED_PKEYS: usize = 32;

/// Something that the client reports.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// The notice that brought it. A change of a port or group that has none
    /// was found by asking the SA.
    pub notice: Option<Notice>,
    /// For [`Synced`](EventKind::Synced): whether the SA withholds its tables. The roster then has
    /// only the ports that were listed, remembered or reported, and the cables are not checked.
    pub is_restricted: bool,
    /// For [`PortSuspect`](EventKind::PortSuspect) and [`CableSuspect`](EventKind::CableSuspect):
    /// what the suspicion rests on.
    pub evidence: Option<Evidence>,
}

impl From<EventKind> for Event {
    fn from(kind: EventKind) -> Self {
        Self::new(kind, None)
    }
}

impl Event {
    pub(crate) fn new(kind: EventKind, notice: Option<Notice>) -> Self {
        Self {
            kind,
            notice,
            is_restricted: false,
            evidence: None,
        }
    }
}

/// The kinds of [`Event`].
///
/// Drivers rebuild these from their own wire formats, so the fields of a kind never change.
/// What is new comes as another kind, or as a field of [`Event`] or [`Port`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum EventKind {
    /// A port came into service (trap 64).
    PortUp(Port),
    /// The SM can no longer reach a port (trap 65).
    PortDown(Port),
    /// A port can no longer be judged.
    PortUnknown(Port, UnknownCause),
    /// A row of the roster is new, or a field of its [`Port`] has changed. It is no change of
    /// the port's state: it lets a reader keep a copy of the roster from events alone.
    PortRow(Port, State),
    /// A multicast group gained its first full member (trap 66).
    GroupCreated(Gid),
    /// A multicast group lost its last full member (trap 67).
    GroupDeleted(Gid),
    /// Some paths are no longer valid (trap 68).
    PathInvalid {
        /// Which fields of a PathRecord describe them.
        component_mask: u64,
        /// Whether new paths will be announced.
        wait_for_repath: bool,
    },
    /// Some paths were computed again (trap 69).
    PathRecomputed {
        /// Which fields of a PathRecord describe them.
        component_mask: u64,
    },
    /// Some link of a switch went up or down (trap 128).
    LinkChanged {
        /// The switch's LID.
        lid: Lid,
        /// The switch's own port, if the notice or the roster names it.
        switch: Option<Port>,
    },
    /// A link is in trouble (traps 129 to 131, and Omni-Path's 2048).
    LinkError {
        /// The trouble.
        fault: LinkFault,
        /// The node that saw it.
        lid: Lid,
        /// That node's port.
        port: u8,
    },
    /// A port's capabilities or local settings changed (trap 144).
    CapabilitiesChanged {
        /// The port.
        lid: Lid,
        /// Its capabilities now.
        capabilities: Capabilities,
        /// CapabilityMask2; on Omni-Path, CapabilityMask3.
        more_capabilities: u16,
        /// What else changed.
        changes: LocalChanges,
    },
    /// A node moved to another chassis (trap 145).
    SystemImageChanged {
        /// The node.
        lid: Lid,
        /// The new system image GUID.
        guid: Guid,
    },
    /// A port refused a management packet for its M_Key (trap 256). The key is not kept.
    BadMkey {
        /// The packet's source.
        lid: Lid,
        /// Its source in a directed route.
        dr_slid: Lid,
        /// Its method.
        method: Method,
        /// Its attribute, in the subnet management class.
        attribute: Attribute,
        /// Its attribute modifier.
        modifier: u32,
    },
    /// A packet was refused for its P_Key (traps 257 and 259).
    BadPkey(KeyViolation),
    /// A packet was refused for its Q_Key (trap 258).
    BadQkey(KeyViolation),
    /// Any other generic or vendor notice: see [`Event::notice`].
    Notice,
    /// A port offers device management, as SRP storage does.
    SrpTarget {
        /// The port.
        port: Port,
        /// Our keys of the partitions in which we have a path to it.
        pkeys: heapless::Vec<Pkey, MAX_SHARED_PKEYS>,
    },
    /// A cable that was there before we began to look, and whether it is up. It is no change.
    CableRow(Cable, bool),
    /// The SM has found a cable, anew or again.
    CableUp(Cable),
    /// The SM no longer finds a cable. Those between a dead switch and its end ports are left out.
    CableDown(Cable),
    /// A switch's count of a link's failures has risen. It includes those reported as `CableDown`.
    CableBounced {
        /// The link.
        cable: Cable,
        /// By how much.
        count: u8,
        /// Whether there may have been more: the counter was reset, or is stuck at 255.
        at_least: bool,
        /// The counter now. That it is stuck is reported only once, and holds until it is reset.
        counter: u8,
    },
    /// A port ignores probes while its neighbours answer. This is no death: within
    /// [`SUSPICION_TIME`](crate::limits::SUSPICION_TIME) the SA confirms it, or it is cleared.
    PortSuspect {
        /// The port.
        port: Port,
        /// Where its cable is plugged in.
        switch: End,
    },
    /// A port is no longer suspected.
    PortCleared {
        /// The port.
        port: Port,
        /// Where its cable is plugged in.
        switch: End,
        /// Why not.
        cause: ClearedCause,
    },
    /// The SA has answered for every wanted trap.
    Subscribed {
        /// Where it answered.
        sm_lid: Lid,
        /// What it accepted.
        traps: Traps,
    },
    /// The SA refused one subscription. The others go on, and this one is tried again.
    SubscriptionRefused {
        /// What was asked for.
        topic: Topic,
        /// The SA's reason.
        status: Status,
    },
    /// Something happened to our own port.
    LocalPort(LocalChange),
    /// The client can make no progress. Emitted once, until the stall ends or its reason changes.
    Stalled(Stall),
    /// From here on events may be missing, and every peer is unknown until [`Synced`](Self::Synced).
    Gap(GapCause),
    /// The roster agrees with the SA, and every difference has been reported.
    Synced {
        /// How many ports are up.
        ports: u32,
        /// How many differences were found by asking the SA.
        changes: u32,
        /// How long ago the client was last sure of the SA; zero at start-up.
        blind: Duration,
    },
    /// A bounded table overflowed.
    Lost {
        /// How many events were dropped or merged, or ports left out of the roster.
        count: u64,
    },
    /// The rate of a cable that is up: after its row, after each return, and when it changes.
    CableRate {
        /// The cable.
        cable: Cable,
        /// What it runs at.
        active: Rate,
        /// The best that both ends enable.
        enabled: Option<Rate>,
    },
    /// The error counters of one end of a cable have changed, or are not zero when first read.
    CableCounters(ErrorReading),
    /// A cable between two switches seems to have lost its link. This is no death: within
    /// [`SUSPICION_TIME`](crate::limits::SUSPICION_TIME) the SA confirms it, or it is cleared.
    CableSuspect(Cable),
    /// A cable is no longer suspected.
    CableCleared(Cable, ClearedCause),
}

/// A port, with all that is known or remembered of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Port {
    /// Its identity is the GUID in this.
    pub gid: Gid,
    /// The LID that it last had.
    pub lid: Option<Lid>,
    /// Its node's description.
    pub name: Option<Description>,
    /// Its node, whose GUID on some adapters is not the port's.
    pub node_guid: Option<Guid>,
    /// Its node's kind.
    pub node_type: Option<NodeType>,
    /// Whether it is known to be an alias GUID: the SA has a path to it, but no NodeRecord.
    pub is_alias: bool,
}

impl Port {
    /// A port of which only the GID is known.
    pub const fn new(gid: Gid) -> Self {
        Self {
            gid,
            lid: None,
            name: None,
            node_guid: None,
            node_type: None,
            is_alias: false,
        }
    }
}

/// What can be said of a port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum State {
    /// The SM reached it in its last sweep.
    Up,
    /// The SM did not.
    Down,
    /// It is not known.
    #[default]
    Unknown,
}

/// Why one port cannot be judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum UnknownCause {
    /// The SA does not show it, but ours is a limited member of the default
    /// partition, from which the SA also hides live ports.
    Partition,
    /// The SA refused to say.
    Refused,
    /// The SA does not show it, but it may be on a subnet that cannot be asked: one that our
    /// port has left, or one to which the host's link is down.
    OtherSubnet,
}
