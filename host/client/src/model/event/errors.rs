//! The parts of events about a cable's error counters.

use std::time::Duration;

use sa_core::event as core;
pub use sa_core::event::{ErrorCounter, ErrorCounts};
use sa_core::id::Guid;
use serde::{Deserialize, Serialize};

use super::Cable;
use crate::json;
use crate::model::text::string_enum;

/// A reading of the error counters at one end of a cable.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CableCounters {
    /// The cable.
    #[serde(flatten)]
    pub cable: Cable,
    /// The end that counted.
    pub end: CableEnd,
    /// What the counters hold, which is the port's whole past since their last reset.
    #[serde(with = "json")]
    pub totals: ErrorCounts,
    /// How far they rose within `window`.
    #[serde(with = "json", default, skip_serializing_if = "ErrorCounts::is_zero")]
    pub rise: ErrorCounts,
    /// The totals of the counters that are stuck at their maximum, and so show no further rise.
    #[serde(with = "json", default, skip_serializing_if = "ErrorCounts::is_zero")]
    pub stuck: ErrorCounts,
    /// The time since the previous reading; zero for the first.
    #[serde(rename = "window_seconds", with = "json")]
    pub window: Duration,
}

impl CableCounters {
    /// The node and port that counted.
    #[doc(hidden)]
    pub fn counted_at(&self) -> (Guid, u8) {
        self.cable.ends()[usize::from(self.end == CableEnd::Peer)]
    }

    /// A reading of the same end in which every counter is zero.
    pub(crate) fn zeroed(&self) -> Self {
        let zero = ErrorCounts::default();
        Self {
            totals: zero,
            rise: zero,
            stuck: zero,
            ..self.clone()
        }
    }
}

impl From<&core::ErrorReading> for CableCounters {
    fn from(reading: &core::ErrorReading) -> Self {
        Self {
            cable: (&reading.cable).into(),
            end: match reading.is_peer {
                true => CableEnd::Peer,
                false => CableEnd::Switch,
            },
            totals: reading.totals,
            rise: reading.rise,
            stuck: reading.stuck,
            window: reading.window,
        }
    }
}

/// Errors that have risen faster than their threshold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CableErrors {
    /// The cable.
    #[serde(flatten)]
    pub cable: Cable,
    /// How far each counter rose within `window`.
    #[serde(with = "json")]
    pub counters: ErrorCounts,
    /// The time in which they rose.
    #[serde(rename = "window_seconds", with = "json")]
    pub window: Duration,
    /// The end that counted them, which is the one that received the bad data.
    pub end: CableEnd,
}

impl CableErrors {
    /// `counters` rose at `end` within `window`.
    pub fn new(cable: Cable, end: CableEnd, counters: ErrorCounts, window: Duration) -> Self {
        Self {
            cable,
            counters,
            window,
            end,
        }
    }
}

string_enum! {
    /// One end of a [`Cable`].
    CableEnd {
        /// The end at `switch_guid`.
        Switch = "switch",
        /// The end at `peer_guid`.
        Peer = "peer",
    }
}
