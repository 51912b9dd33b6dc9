//! The actual state of a subnet, for tests to compare with.

use sa_core::id::{Description, Gid, Guid, Lid};
use sa_core::traps::Topic;
use sa_core::wire::NodeType;

/// An end port as it is now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortView {
    /// Its GUID.
    pub guid: Guid,
    /// Its GID.
    pub gid: Gid,
    /// Its LID.
    pub lid: Lid,
    /// Its node's description.
    pub name: Description,
    /// Its node's kind.
    pub node_type: NodeType,
    /// Whether the SM reached it in its last sweep.
    pub up: bool,
    /// How often a sweep has found it gone.
    pub deaths: u32,
}

/// A subscription that the master SM holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SubscriptionView {
    /// The subscriber's port.
    pub port: Guid,
    /// Where its Reports go. The port may have another LID by now.
    pub lid: Lid,
    /// The queue pair that they go to.
    pub qpn: u32,
    /// What it is for.
    pub topic: Topic,
}

/// What a subnet's SA has received and sent, summed over all its SMs and their restarts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Requests that reached a master SM, answered or not.
    pub requests: u64,
    /// Those that asked to subscribe.
    pub subscribes: u64,
    /// Those that asked to unsubscribe.
    pub unsubscribes: u64,
    /// Those that asked for a table of nodes.
    pub node_tables: u64,
    /// Table segments sent, retransmissions included.
    pub segments: u64,
    /// Acknowledgements of table segments received.
    pub segment_acks: u64,
    /// Reports sent, not counting retransmissions.
    pub reports: u64,
    /// Retransmissions of Reports that were not acknowledged in time.
    pub reports_repeated: u64,
    /// Reports acknowledged.
    pub reports_acknowledged: u64,
    /// Reports that were never acknowledged.
    pub reports_expired: u64,
    /// Performance-management probes sent to ports and switches, answered or not.
    pub probes: u64,
    /// Datagrams dropped because a queue pair was full.
    pub overruns: u64,
}
