//! The details of events about the watcher itself.

use core::time::Duration;

use crate::id::Lid;
use crate::wire::Status;

/// Something that happened to our own port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum LocalChange {
    /// It can carry traffic.
    Active,
    /// It no longer can.
    Down,
    /// It has another LID.
    Lid,
    /// It has another master SM.
    Sm,
    /// Its P_Key table changed.
    Pkey,
    /// Its GID table changed.
    Gid,
    /// The SM asks its clients to subscribe again.
    Reregister,
    /// Its device failed.
    Fatal,
    /// Its device is gone.
    Removed,
}

/// Why events may be missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum GapCause {
    /// Our own port changed.
    LocalPort(LocalChange),
    /// Our queue pair failed, and was reset or replaced.
    QpError,
    /// A receive queue or the event queue was full.
    Overflow,
    /// The SA stopped answering.
    SaSilent,
    /// The SM's activity count went backwards.
    SmRestarted,
    /// Another SM is master.
    SmChanged,
    /// The SA no longer holds our subscription.
    SubscriptionLost,
    /// Another local port is taking over.
    Handover,
}

/// What the client is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Stall {
    /// Our port has no link.
    PortDown,
    /// Our port has a link, but no SM has configured it.
    NoSm,
    /// Our port is not in the default partition, where the SA is.
    NoDefaultPartition,
    /// The SA does not answer, or only says that it is busy or not running.
    SaSilent {
        /// Where it should be.
        sm_lid: Lid,
        /// How often the request has been sent.
        tries: u32,
        /// How long ago it was first sent.
        waited: Duration,
        /// The last reply, if any came.
        status: Option<Status>,
    },
    /// The SA has refused every subscription, several times over.
    AllRefused(Status),
    /// The table of ports has failed to arrive whole, several times over.
    NoTable {
        /// The SA's reason, if it gave one.
        status: Option<Status>,
    },
    /// The SA answers requests that carry no key, and ignores those that carry ours.
    WrongKey,
}
