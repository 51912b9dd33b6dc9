//! What can be done to a subnet.

use std::time::Duration;

use sa_core::event::Capabilities;
use sa_core::id::{Description, Gid, Guid, Pkey};
use sa_core::wire::Status;

/// Something that happens to a subnet. Nodes are named by their port's GUID.
///
/// As on a real fabric, the SA knows of a change only after the SM's next sweep. That takes some
/// tens of milliseconds, or up to 10 s once OpenSM has muted a switch for its tenth trap in a row.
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
    /// Makes a node ignore the questions that are put to it directly, or answer them again.
    /// Its link stays up, so the SM notices nothing.
    SetMute(Guid, bool),
    /// Sets the LinkDownedCounter of a node's port with this number, as a bounce between
    /// two sweeps or another tool's reset would.
    SetLinkDowned(Guid, u8, u8),
    /// Changes a node's description (trap 144).
    Rename(Guid, Description),
    /// Changes a port's capabilities (trap 144). Device management makes it an SRP target.
    SetCapabilities(Guid, Capabilities),
    /// Replaces a port's P_Key table, which may have holes. No trap tells of it.
    SetPartitions(Guid, Vec<Pkey>),
    /// Gives a port a LID that none has had, if one is left. No trap tells of it.
    ChangeLid(Guid),
    /// Gives the first port the second GUID too, as SR-IOV does. No trap tells of it.
    AddAlias(Guid, Guid),
    /// Takes that alias away.
    RemoveAlias(Guid, Guid),
    /// Has a node raise the generic trap with this number and these details, which are
    /// laid out for the fabric's dialect and cut to what a notice holds.
    Trap(Guid, u16, Vec<u8>),
    /// Has a node raise its vendor's own notice, with these details.
    VendorNotice(Guid, Vec<u8>),

    /// Creates a multicast group (trap 66), unless it exists.
    CreateGroup(Gid),
    /// Creates a group whose only member is this port, and which ends when the port does.
    CreateGroupOf(Gid, Guid),
    /// Deletes a group (trap 67), if it exists.
    DeleteGroup(Gid),

    /// Ends the master SM's process. Its host answers with status `0x000c`, and no standby takes over.
    StopSm,
    /// Starts the master SM afresh, with no subscriptions, whether or not it was running.
    StartSm,
    /// Stops the master SM and starts it again after this long, with no subscriptions.
    RestartSm(Duration),
    /// The same, but the SM reloads its subscriptions and asks no client to subscribe again.
    RestartSmWithDatabase(Duration),
    /// Ends the master SM's process; the standby takes over after this long.
    FailOver(Duration),
    /// Makes the standby master at once. A former OpenSM master keeps its subscriptions,
    /// which revive when it is master again.
    HandOver,
    /// Freezes the master SM, which then neither answers nor sweeps.
    PauseSm,
    /// Lets it go on.
    ResumeSm,
    /// Makes the SA forget every subscription, with no other sign.
    ForgetSubscriptions,

    /// Fails and resets every queue pair on an adapter. What they held unread is lost.
    QpError(Guid),
    /// Fails an adapter's device: its links return errors from then on. New links work.
    FailDevice(Guid),
    /// Replaces the faults. [`Faults::default`] ends them.
    SetFaults(Faults),
}

/// What goes wrong between the SA and its clients. Chances run from 0, the default, to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Faults {
    /// The chance that a datagram is lost, in either direction.
    pub loss: f64,
    /// The chance that it arrives twice.
    pub duplicate: f64,
    /// The chance that it is held up, so that later ones overtake it.
    pub reorder: f64,
    /// The longest that it is held up.
    pub reorder_delay: Duration,
    /// How much longer every datagram takes.
    pub delay: Duration,
    /// The chance that the SA answers a request with Busy.
    pub busy: f64,
    /// The chance that a table stalls, is aborted, or lacks its end with no sign.
    pub cut_table: f64,
    /// The status with which the SA refuses every new subscription.
    pub refuse: Option<Status>,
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
            | Self::Rename(guid, _)
            | Self::SetCapabilities(guid, _)
            | Self::SetPartitions(guid, _)
            | Self::ChangeLid(guid)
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
