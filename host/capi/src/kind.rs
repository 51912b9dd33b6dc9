//! The number of each kind of event. Released numbers never change.

use ibwatch_client::Kind;

/// A kind that this library does not know, from a newer daemon. `kind_name` and `json` say what it is.
pub const IBWATCH_EVENT_OTHER: u32 = 0;
/// The port `gid` came into service.
pub const IBWATCH_EVENT_PORT_UP: u32 = 1;
/// The subnet manager can no longer reach the port `gid`.
pub const IBWATCH_EVENT_PORT_DOWN: u32 = 2;
/// The port `gid` has become unknown, for the reason in `detail`. It may be alive.
pub const IBWATCH_EVENT_PORT_UNKNOWN: u32 = 3;
/// A row of a snapshot, not a change: the port `gid` is in `state`.
pub const IBWATCH_EVENT_PORT_STATE: u32 = 4;
/// The multicast group `gid` gained its first full member.
pub const IBWATCH_EVENT_GROUP_CREATED: u32 = 5;
/// The multicast group `gid` lost its last full member.
pub const IBWATCH_EVENT_GROUP_DELETED: u32 = 6;
/// Some link of the switch at `lid` went up or down.
pub const IBWATCH_EVENT_LINK_CHANGED: u32 = 7;
/// A link of the node at `lid` has the fault that `detail` names.
pub const IBWATCH_EVENT_LINK_ERROR: u32 = 8;
/// The capabilities or settings of the port at `lid` changed.
pub const IBWATCH_EVENT_CAPABILITIES_CHANGED: u32 = 9;
/// The node at `lid` moved to another chassis.
pub const IBWATCH_EVENT_SYSTEM_IMAGE_CHANGED: u32 = 10;
/// A management packet from `lid` was refused for its M_Key.
pub const IBWATCH_EVENT_BAD_MKEY: u32 = 11;
/// A packet was refused for its P_Key.
pub const IBWATCH_EVENT_BAD_PKEY: u32 = 12;
/// A packet was refused for its Q_Key.
pub const IBWATCH_EVENT_BAD_QKEY: u32 = 13;
/// Any other notice.
pub const IBWATCH_EVENT_NOTICE: u32 = 14;
/// The SA at `lid` has answered for every wanted trap. It comes again after each gap.
pub const IBWATCH_EVENT_SUBSCRIBED: u32 = 15;
/// The SA refused `trap` with `status`. The other traps are unaffected, and this one is retried.
pub const IBWATCH_EVENT_SUBSCRIPTION_REFUSED: u32 = 16;
/// The local port changed as `detail` says.
pub const IBWATCH_EVENT_LOCAL_PORT: u32 = 17;
/// Events may be missing from here on, for the reason in `detail`. Peers are unknown, not down.
pub const IBWATCH_EVENT_GAP: u32 = 18;
/// Every state agrees with the SA, and `count` watched ports are up. It ends start-up, and a gap.
pub const IBWATCH_EVENT_SYNCED: u32 = 19;
/// The queue was full, and `count` events were dropped or merged. A gap follows.
pub const IBWATCH_EVENT_LOST: u32 = 20;
/// The port `gid` offers SRP storage.
pub const IBWATCH_EVENT_SRP_TARGET: u32 = 21;
/// A problem for the operator, such as an SA that does not answer: show `detail` and `remedy`.
pub const IBWATCH_EVENT_DIAGNOSTIC: u32 = 22;
/// The port `gid` seems dead, on the evidence in `detail`. This is a warning, not a death.
pub const IBWATCH_EVENT_PORT_SUSPECT: u32 = 23;
/// The port `gid` is no longer suspected, for the reason in `detail`.
pub const IBWATCH_EVENT_PORT_CLEARED: u32 = 24;
/// A row of the topology, not a change. It stays within the library and the daemon.
pub const IBWATCH_EVENT_CABLE_STATE: u32 = 25;
/// The subnet manager has found the cable in `json`.
pub const IBWATCH_EVENT_CABLE_UP: u32 = 26;
/// The subnet manager no longer finds the cable in `json`.
pub const IBWATCH_EVENT_CABLE_DOWN: u32 = 27;
/// The link of the cable in `json` has failed `count` more times, by its switch's counter.
pub const IBWATCH_EVENT_CABLE_BOUNCED: u32 = 28;
/// The common cause of several events is "open" or "closed", as `detail` says. See `json`.
pub const IBWATCH_EVENT_INCIDENT: u32 = 29;
/// The cable in `json` has crossed the flap threshold by going down `count` times.
pub const IBWATCH_EVENT_FLAPPING: u32 = 30;
/// An operator has removed the port `gid` from the daemon's roster, so its state is unknown.
pub const IBWATCH_EVENT_PORT_FORGOTTEN: u32 = 31;
/// Another local port takes over a subnet. It stays within the library and the daemon.
pub const IBWATCH_EVENT_HANDOVER: u32 = 32;
/// A local port no longer watches. It stays within the library and the daemon.
pub const IBWATCH_EVENT_RETIRED: u32 = 33;
/// The daemon's journal lacks `count` events. It stays within the library and the daemon.
pub const IBWATCH_EVENT_NOT_STORED: u32 = 34;
/// The cable in `json`, which leads to `guid`, runs below its rate, at `count` Mb/s. `detail` is the basis.
pub const IBWATCH_EVENT_CABLE_DEGRADED: u32 = 35;
/// The cable in `json`, which leads to `guid`, has its rate again: `count` Mb/s.
pub const IBWATCH_EVENT_CABLE_RESTORED: u32 = 36;
/// The cable in `json`, which leads to `guid`, has had `count` new errors, at the end in `detail`.
pub const IBWATCH_EVENT_CABLE_ERRORS: u32 = 37;
/// A reading of error counters, not a change. It stays within the library and the daemon.
pub const IBWATCH_EVENT_CABLE_COUNTERS: u32 = 38;
/// The cable in `json` seems to have lost its link, on the evidence in `detail`. It is only a warning.
pub const IBWATCH_EVENT_CABLE_SUSPECT: u32 = 39;
/// The cable in `json` is no longer suspected, for the reason in `detail`.
pub const IBWATCH_EVENT_CABLE_CLEARED: u32 = 40;
/// A row of the list of problems, not a change. It stays within the library and the daemon.
pub const IBWATCH_EVENT_PROBLEM_STATE: u32 = 41;
/// An operator has muted the target in `detail`. `json` says until when.
pub const IBWATCH_EVENT_MUTED: u32 = 42;
/// The mute of the target in `detail` is over.
pub const IBWATCH_EVENT_UNMUTED: u32 = 43;
/// The host `name` has no rail left: all `count` are down. `detail` says why, for a person.
pub const IBWATCH_EVENT_HOST_DOWN: u32 = 44;
/// `count` rails of the host `name` are down, but not all for certain. `detail` says why.
pub const IBWATCH_EVENT_HOST_DEGRADED: u32 = 45;
/// The host `name`, which was down or degraded, has all of its rails again.
pub const IBWATCH_EVENT_HOST_UP: u32 = 46;

// `Kind` is non-exhaustive, so clippy has to do the compiler's check that no kind is missing.
#[deny(clippy::wildcard_enum_match_arm)]
pub(crate) fn kind_number(kind: &Kind) -> u32 {
    match kind {
        Kind::PortUp { .. } => IBWATCH_EVENT_PORT_UP,
        Kind::PortDown { .. } => IBWATCH_EVENT_PORT_DOWN,
        Kind::PortUnknown { .. } => IBWATCH_EVENT_PORT_UNKNOWN,
        Kind::PortState { .. } => IBWATCH_EVENT_PORT_STATE,
        Kind::GroupCreated { .. } => IBWATCH_EVENT_GROUP_CREATED,
        Kind::GroupDeleted { .. } => IBWATCH_EVENT_GROUP_DELETED,
        Kind::LinkChanged { .. } => IBWATCH_EVENT_LINK_CHANGED,
        Kind::LinkError { .. } => IBWATCH_EVENT_LINK_ERROR,
        Kind::CapabilitiesChanged { .. } => IBWATCH_EVENT_CAPABILITIES_CHANGED,
        Kind::SystemImageChanged { .. } => IBWATCH_EVENT_SYSTEM_IMAGE_CHANGED,
        Kind::BadMkey { .. } => IBWATCH_EVENT_BAD_MKEY,
        Kind::BadPkey { .. } => IBWATCH_EVENT_BAD_PKEY,
        Kind::BadQkey { .. } => IBWATCH_EVENT_BAD_QKEY,
        Kind::Notice { .. } => IBWATCH_EVENT_NOTICE,
        Kind::Subscribed { .. } => IBWATCH_EVENT_SUBSCRIBED,
        Kind::SubscriptionRefused { .. } => IBWATCH_EVENT_SUBSCRIPTION_REFUSED,
        Kind::LocalPort { .. } => IBWATCH_EVENT_LOCAL_PORT,
        Kind::Gap { .. } => IBWATCH_EVENT_GAP,
        Kind::Synced { .. } => IBWATCH_EVENT_SYNCED,
        Kind::Lost { .. } => IBWATCH_EVENT_LOST,
        Kind::SrpTarget { .. } => IBWATCH_EVENT_SRP_TARGET,
        Kind::PortSuspect { .. } => IBWATCH_EVENT_PORT_SUSPECT,
        Kind::PortCleared { .. } => IBWATCH_EVENT_PORT_CLEARED,
        Kind::CableState { .. } => IBWATCH_EVENT_CABLE_STATE,
        Kind::CableUp { .. } => IBWATCH_EVENT_CABLE_UP,
        Kind::CableDown { .. } => IBWATCH_EVENT_CABLE_DOWN,
        Kind::CableBounced { .. } => IBWATCH_EVENT_CABLE_BOUNCED,
        Kind::Incident { .. } => IBWATCH_EVENT_INCIDENT,
        Kind::Flapping { .. } => IBWATCH_EVENT_FLAPPING,
        Kind::PortForgotten { .. } => IBWATCH_EVENT_PORT_FORGOTTEN,
        Kind::Handover { .. } => IBWATCH_EVENT_HANDOVER,
        Kind::Retired { .. } => IBWATCH_EVENT_RETIRED,
        Kind::NotStored { .. } => IBWATCH_EVENT_NOT_STORED,
        Kind::CableDegraded { .. } => IBWATCH_EVENT_CABLE_DEGRADED,
        Kind::CableRestored { .. } => IBWATCH_EVENT_CABLE_RESTORED,
        Kind::CableErrors { .. } => IBWATCH_EVENT_CABLE_ERRORS,
        Kind::CableCounters { .. } => IBWATCH_EVENT_CABLE_COUNTERS,
        Kind::CableSuspect { .. } => IBWATCH_EVENT_CABLE_SUSPECT,
        Kind::CableCleared { .. } => IBWATCH_EVENT_CABLE_CLEARED,
        Kind::ProblemState { .. } => IBWATCH_EVENT_PROBLEM_STATE,
        Kind::Muted { .. } => IBWATCH_EVENT_MUTED,
        Kind::Unmuted { .. } => IBWATCH_EVENT_UNMUTED,
        Kind::HostDown { .. } => IBWATCH_EVENT_HOST_DOWN,
        Kind::HostDegraded { .. } => IBWATCH_EVENT_HOST_DEGRADED,
        Kind::HostUp { .. } => IBWATCH_EVENT_HOST_UP,
        Kind::Other { .. } => IBWATCH_EVENT_OTHER,
        _ => IBWATCH_EVENT_OTHER,
    }
}
