//! The details of events about cables, and of early warnings.

use crate::id::Guid;

/// Where a cable is plugged in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct End {
    /// An adapter's port, or a switch's own port 0.
    pub guid: Guid,
    /// The port's number on that node.
    pub port: u8,
}

/// A cable of a switch. Between two switches, the lesser end comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Cable {
    /// The switch.
    pub switch: End,
    /// An end port, or another switch.
    pub peer: End,
}

/// Why a port is no longer suspected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum ClearedCause {
    /// It has answered.
    Answered,
    /// It is still silent, but the SA still counts it as up.
    Expired,
    /// A gap has opened, so its silence no longer means anything.
    Gap,
}
