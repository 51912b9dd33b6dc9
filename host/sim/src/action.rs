//! The actions and faults that can be applied to a subnet.

use std::time::Duration;

use sa_core::event::{Capabilities, ErrorCounter};
use sa_core::id::{Description, Gid, Guid, Pkey};
use sa_core::rate::Rate;
use sa_core::wire::Status;

use crate::Settings;

/// Something that happens to a subnet. Nodes are named by their port's GUID.
///
/// As on a real fabric, the SA knows of a change only after the SM's next sweep. That takes some
/// tens of milliseconds, or up to 10 s once OpenSM has begun to ignore a switch after its tenth trap in a row.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Action {
    /// Powers an adapter or switch off. A switch cuts off whatever is behind it.
    Kill(Guid),
    /// Powers it on again.
    Revive(Guid),
    /// Pulls the cable from a node's port with this number. An adapter's is 1.
    Unplug(Guid, u8),
    /// Puts that cable back.
    Plug(Guid, u8),
    /// Makes a node ignore performance-management probes, or answer them again. Its link stays up,
    /// so the SM notices nothing.
    SetMute(Guid, bool),
    /// Sets the LinkDownedCounter of a node's port with this number, as a bounce between
    /// two sweeps or another tool's reset would.
    SetLinkDowned(Guid, u8, u8),
    /// Retrains the cable in a node's port with this number to a rate, which it keeps if it is
    /// pulled and put back. Its switches send trap 128, and the SM never sees it down. Every cable
    /// begins at 4x HDR, or on Omni-Path at 4x EDR.
    SetRate(Guid, u8, Rate),
    /// Makes a node's port with this number enable this rate and all below it (trap 144). Its cable
    /// then runs at the best that both ends enable.
    SetEnabledRate(Guid, u8, Rate),
    /// Sets an error counter of a node's port with this number. A lower value is a reset. A narrow
    /// counter shows at most its maximum.
    SetErrors(Guid, u8, ErrorCounter, u64),
    /// Adds to that counter.
    AddErrors(Guid, u8, ErrorCounter, u64),
    /// Gives a node error counters of 64 bits too, or takes them away. At first none has them.
    /// Without them it refuses that whole attribute, whose traffic counts it gives at first.
    SetWideCounters(Guid, bool),
    /// Changes a node's description (trap 144).
    Rename(Guid, Description),
    /// Changes a port's capabilities (trap 144). Device management makes it an SRP target.
    SetCapabilities(Guid, Capabilities),
    /// Replaces a port's P_Key table, which may have holes. This raises no trap.
    SetPartitions(Guid, Vec<Pkey>),
    /// Gives a port a LID that has never been used, if one is left. This raises no trap.
    ChangeLid(Guid),
    /// Replaces the first GUID with the second, with no trap. Swapping the GUIDs of two unplugged
    /// adapters on different subnets has the effect of recabling them.
    SetGuid(Guid, Guid),
    /// Gives the port with the first GUID the second as an alias, as SR-IOV does. This raises no
    /// trap.
    AddAlias(Guid, Guid),
    /// Removes that alias.
    RemoveAlias(Guid, Guid),
    /// Makes a node raise the generic trap with this number and these details, which must be laid
    /// out for the fabric's dialect and are truncated to what a notice holds.
    Trap(Guid, u16, Vec<u8>),
    /// Makes a node raise its vendor's own notice, with these details.
    VendorNotice(Guid, Vec<u8>),

    /// Creates a multicast group (trap 66), unless it exists.
    CreateGroup(Gid),
    /// Creates a group whose only member is this port, and which is deleted when the port dies.
    CreateGroupOf(Gid, Guid),
    /// Deletes a group (trap 67), if it exists.
    DeleteGroup(Gid),

    /// Ends the master SM's process. Its host answers with status `0x000c`, and no standby takes over.
    StopSm,
    /// Starts a new master SM process, with no subscriptions, whether or not one was running.
    StartSm,
    /// Stops the master SM and starts it again after this long, with no subscriptions.
    RestartSm(Duration),
    /// The same, but the SM reloads its subscriptions and asks no client to subscribe again.
    RestartSmWithDatabase(Duration),
    /// Restarts the master SM at once, with this subnet prefix.
    RestartSmWithPrefix(u64),
    /// Ends the master SM's process; the standby takes over after this long.
    FailOver(Duration),
    /// Makes the standby master at once. A former OpenSM master keeps its subscriptions,
    /// which become active when it is master again.
    HandOver,
    /// Freezes the master SM, which then neither answers nor sweeps.
    PauseSm,
    /// Unfreezes the master SM.
    ResumeSm,
    /// Makes the SA drop every subscription silently.
    ForgetSubscriptions,
    /// Replaces the managers' settings, with no restart.
    Configure(Settings),
    /// Replaces the managers' key, with no restart.
    SetKey(u64),

    /// Fails and resets every queue pair on an adapter. Their unread datagrams are lost.
    QpError(Guid),
    /// Fails an adapter's device: its links return errors from then on. New links work.
    FailDevice(Guid),
    /// Replaces the faults. [`Faults::default`] ends them.
    SetFaults(Faults),
}

/// Faults between the SA and its clients. Chances range from 0, the default, to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Faults {
    /// The chance that a datagram is lost, in either direction.
    pub loss: f64,
    /// The chance that it arrives twice.
    pub duplicate: f64,
    /// The chance that it is delayed, so that later ones overtake it.
    pub reorder: f64,
    /// The longest that it is delayed.
    pub reorder_delay: Duration,
    /// How much longer every datagram takes.
    pub delay: Duration,
    /// The chance that the SA answers a request with Busy.
    pub busy: f64,
    /// The chance that a table stalls, is aborted, or is silently truncated.
    pub cut_table: f64,
    /// The chance that a Report is never sent, as when the SM's queue of them is full.
    pub report_loss: f64,
    /// How long the SM takes to reroute, after the Reports of a sweep. Unless this is zero, a change
    /// between switches loses all that the SM sends to every third adapter until then.
    pub rerouting: Duration,
    /// The status with which the SA refuses every new subscription.
    pub refuse: Option<Status>,
    /// Whether the SM holds its lock, as while it routes. The SA then gives only its ClassPortInfo.
    pub holds_lock: bool,
    /// The chance that OpenSM takes a Set(InformInfo) for another sender's, because stray bytes of
    /// its address differ. It then keeps a second subscription, or refuses to cancel the first.
    pub mistakes_sender: f64,
}

impl Action {
    /// The node that must exist for this to be done.
    pub(crate) fn node(&self) -> Option<Guid> {
        match *self {
            Self::Kill(guid)
            | Self::Revive(guid)
            | Self::Unplug(guid, _)
            | Self::Plug(guid, _)
            | Self::SetMute(guid, _)
            | Self::SetLinkDowned(guid, ..)
            | Self::SetRate(guid, ..)
            | Self::SetEnabledRate(guid, ..)
            | Self::SetErrors(guid, ..)
            | Self::AddErrors(guid, ..)
            | Self::SetWideCounters(guid, _)
            | Self::Rename(guid, _)
            | Self::SetCapabilities(guid, _)
            | Self::SetPartitions(guid, _)
            | Self::ChangeLid(guid)
            | Self::SetGuid(guid, _)
            | Self::AddAlias(guid, _)
            | Self::RemoveAlias(guid, _)
            | Self::Trap(guid, ..)
            | Self::VendorNotice(guid, _)
            | Self::CreateGroupOf(_, guid)
            | Self::QpError(guid)
            | Self::FailDevice(guid) => Some(guid),
            _ => None,
        }
    }
}
