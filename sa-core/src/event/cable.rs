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

/// What an early warning rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Evidence {
    /// A switch has counted a loss of link in its LinkDownedCounter.
    Counter,
    /// A port ignores probes while its neighbours answer.
    Silence,
}

/// An error counter that points to the cable, and not to routing or congestion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum ErrorCounter {
    /// SymbolErrorCounter.
    SymbolError,
    /// LinkErrorRecoveryCounter.
    LinkErrorRecovery,
    /// PortRcvErrors.
    PortRcvErrors,
    /// LocalLinkIntegrityErrors.
    LocalLinkIntegrity,
}

impl ErrorCounter {
    /// Every one.
    pub const ALL: &[Self] = &[
        Self::SymbolError,
        Self::LinkErrorRecovery,
        Self::PortRcvErrors,
        Self::LocalLinkIntegrity,
    ];

    /// Its name in the specification and in `ibqueryerrors`.
    pub fn name(self) -> &'static str {
        match self {
            Self::SymbolError => "SymbolErrorCounter",
            Self::LinkErrorRecovery => "LinkErrorRecoveryCounter",
            Self::PortRcvErrors => "PortRcvErrors",
            Self::LocalLinkIntegrity => "LocalLinkIntegrityErrors",
        }
    }
}

/// A number for each [`ErrorCounter`], by which it is indexed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct ErrorCounts([u64; ErrorCounter::ALL.len()]);

impl ErrorCounts {
    /// The counters that are not zero, with their numbers.
    pub fn nonzero(&self) -> impl Iterator<Item = (ErrorCounter, u64)> {
        let all = ErrorCounter::ALL.iter().copied().zip(self.0);
        all.filter(|(_, count)| *count > 0)
    }

    /// Whether every number is zero.
    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }
}

impl core::ops::Index<ErrorCounter> for ErrorCounts {
    type Output = u64;

    fn index(&self, counter: ErrorCounter) -> &u64 {
        &self.0[counter as usize]
    }
}

impl core::ops::IndexMut<ErrorCounter> for ErrorCounts {
    fn index_mut(&mut self, counter: ErrorCounter) -> &mut u64 {
        &mut self.0[counter as usize]
    }
}

/// The error counters of one end of a cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct ErrorReading {
    /// The cable.
    pub cable: Cable,
    /// Whether `cable.peer` counted them, and not `cable.switch`.
    pub is_peer: bool,
    /// What the counters hold, which is the port's whole past since their last reset.
    pub totals: ErrorCounts,
    /// How far they rose within `window`. It is zero in a first reading, and across a reset or a
    /// loss of link.
    pub rise: ErrorCounts,
    /// Not zero for each counter that is stuck at its maximum, and so shows no further rise.
    pub stuck: ErrorCounts,
    /// The time since the previous reading; zero for the first.
    pub window: core::time::Duration,
}

impl ErrorReading {
    /// A first reading in which every counter is zero.
    pub fn new(cable: Cable, is_peer: bool) -> Self {
        Self {
            cable,
            is_peer,
            totals: ErrorCounts::default(),
            rise: ErrorCounts::default(),
            stuck: ErrorCounts::default(),
            window: core::time::Duration::ZERO,
        }
    }
}
