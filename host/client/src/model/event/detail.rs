//! The parts that kinds of event are made of.

use sa_core::id::{Gid, Lid};
use serde::{Deserialize, Serialize};

use crate::model::text::string_enum;
use crate::{Peer, json};

/// A port's change of state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PortChange {
    /// How we learnt of it.
    pub source: FoundBy,
    /// 64 or 65, if a Report brought it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trap: Option<u16>,
    /// The port.
    #[serde(flatten)]
    pub peer: Peer,
}

impl PortChange {
    /// A change that `trap` reported, or else that was found by comparing rosters.
    pub fn new(peer: Peer, trap: Option<u16>) -> Self {
        Self {
            source: FoundBy::of(trap),
            trap,
            peer,
        }
    }
}

/// A multicast group's creation or deletion.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GroupChange {
    /// How we learnt of it.
    pub source: FoundBy,
    /// 66 or 67, if a Report brought it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trap: Option<u16>,
    /// The group.
    #[serde(with = "json")]
    pub mgid: Gid,
}

impl GroupChange {
    /// A change that `trap` reported, or else that was found by asking the SA.
    pub fn new(mgid: Gid, trap: Option<u16>) -> Self {
        Self {
            source: FoundBy::of(trap),
            trap,
            mgid,
        }
    }
}

/// A packet that was refused for its P_Key or Q_Key. What the notice does not say is `None`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KeyViolation {
    /// 257, 258 or 259.
    pub trap: u16,
    /// The switch that stopped it.
    #[serde(with = "json", default, skip_serializing_if = "Option::is_none")]
    pub lid: Option<Lid>,
    /// That switch's port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote_port: Option<u8>,
    /// Its source.
    #[serde(with = "json", default, skip_serializing_if = "Option::is_none")]
    pub lid1: Option<Lid>,
    /// Its destination.
    #[serde(with = "json", default, skip_serializing_if = "Option::is_none")]
    pub lid2: Option<Lid>,
    /// Its source.
    #[serde(with = "json", default, skip_serializing_if = "Option::is_none")]
    pub gid1: Option<Gid>,
    /// Its destination.
    #[serde(with = "json", default, skip_serializing_if = "Option::is_none")]
    pub gid2: Option<Gid>,
    /// Its source queue pair.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub qp1: Option<u32>,
    /// Its destination queue pair.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub qp2: Option<u32>,
    /// Its service level.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sl: Option<u8>,
    /// The key that it carried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(serialize_with = "write_key", deserialize_with = "json::deserialize")]
    pub key: Option<u32>,
}

/// Four digits at least, so that a P_Key looks as it does everywhere else.
fn write_key<S: serde::Serializer>(key: &Option<u32>, to: S) -> Result<S::Ok, S::Error> {
    key.map(|key| format!("{key:#06x}")).serialize(to)
}

string_enum! {
    /// How a change was found.
    FoundBy {
        /// The SA reported it as it happened.
        Report = "report",
        /// We asked the SA. It happened some time before.
        Reconcile = "reconcile",
    }
}

impl FoundBy {
    fn of(trap: Option<u16>) -> Self {
        trap.map_or(Self::Reconcile, |_| Self::Report)
    }
}

string_enum! {
    /// Why one port cannot be judged.
    UnknownCause {
        /// The SA does not show it, but hides live ports too from a limited member such as ours.
        Partition = "partition",
        /// The SA refused to say.
        Refused = "refused",
        /// The SA does not show it, but it may be on a subnet that cannot be asked.
        OtherSubnet = "other_subnet",
        /// A daemon, agent or NATS watcher lacks it or cannot judge it, and the SA has not said more.
        Unconfirmed = "unconfirmed",
    }
}

string_enum! {
    /// What is wrong with a link.
    LinkFault {
        /// Too many physical errors.
        Integrity = "integrity",
        /// Too many buffer overruns.
        BufferOverrun = "buffer_overrun",
        /// No flow-control update in time.
        FlowControl = "flow_control",
        /// Lanes were given up.
        WidthDowngraded = "width_downgraded",
    }
}

string_enum! {
    /// Something that happened to our own port.
    LocalChange {
        /// It can carry traffic.
        Active = "active",
        /// It no longer can.
        Down = "down",
        /// It has another LID.
        Lid = "lid",
        /// It has another master SM.
        Sm = "sm",
        /// Its P_Key table changed.
        Pkey = "pkey",
        /// Its GID table changed.
        Gid = "gid",
        /// The SM asks its clients to subscribe again.
        Reregister = "reregister",
        /// Its device failed.
        Fatal = "fatal",
        /// Its device is gone.
        Removed = "removed",
    }
}

string_enum! {
    /// Why events may be missing.
    GapCause {
        /// Our own port lost its link.
        LocalPortDown = "local_port_down",
        /// Our own port was given another LID, GID or P_Key table, or came back unseen.
        LocalPortChanged = "local_port_changed",
        /// Our own device failed or is gone.
        DeviceLost = "device_lost",
        /// The SM asked its clients to subscribe again.
        Reregister = "reregister",
        /// Our queue pair failed, and was reset or replaced.
        QpError = "qp_error",
        /// A receive queue or the event queue was full.
        Overflow = "overflow",
        /// The SA stopped answering.
        SaSilent = "sa_silent",
        /// The SM started again.
        SmRestarted = "sm_restarted",
        /// Another SM is master.
        SmChanged = "sm_changed",
        /// The SA no longer holds our subscription.
        SubscriptionLost = "subscription_lost",
        /// Another local port is taking over.
        Handover = "handover",
        /// The DPU agent cannot be reached, or has fallen silent.
        AgentLost = "agent_lost",
        /// The DPU agent started again, and has forgotten its events.
        AgentRestarted = "agent_restarted",
        /// The daemon was stopped.
        DaemonStopped = "daemon_stopped",
        /// The daemon ended without recording a gap. This one is dated when it was last known to run.
        DaemonCrashed = "daemon_crashed",
        /// The connection to the daemon ended, or fell silent.
        DaemonLost = "daemon_lost",
        /// No watcher that publishes through NATS is both alive and synced.
        WatchersLost = "watchers_lost",
        /// NATS cannot be reached.
        NatsLost = "nats_lost",
    }
}
