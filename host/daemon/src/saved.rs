//! What one daemon leaves for the next.

use std::sync::Arc;
use std::time::SystemTime;

use ibwatch_client::event::Mute;
use ibwatch_client::{Bookmark, Roster, Subscriber};
use serde::{Deserialize, Serialize};

/// What a [`Sequencer`](crate::Sequencer) starts from. The default is that of a new journal.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SavedState {
    /// The ports, cables, open incidents, problems and mutes. Every view is dormant.
    pub roster: Roster,
    /// The highest sequence number that may have been used.
    pub last_seq: u64,
    /// Whether the previous daemon may have served events that it did not store.
    pub crashed: bool,
    /// Whether it nevertheless stopped in good order.
    pub(crate) is_closed: bool,
    /// When the previous daemon was last known to run.
    pub alive_at: Option<SystemTime>,
    /// Whether the fabric is simulated; `None` if no source has said yet.
    pub simulated: Option<bool>,
    /// What the next source needs in order to resume.
    pub source: SourceState,
}

impl Default for SavedState {
    fn default() -> Self {
        Self {
            roster: Roster::for_relay(),
            last_seq: 0,
            crashed: false,
            is_closed: false,
            alive_at: None,
            simulated: None,
            source: SourceState::default(),
        }
    }
}

/// What the next source needs in order to resume, besides the roster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SourceState {
    /// The queue pairs that hold our subscriptions.
    pub(crate) subscribers: Vec<Subscriber>,
    /// How far a DPU agent's stream has been read.
    pub(crate) bookmark: Option<Bookmark>,
    pub(crate) upstream: UpstreamPosition,
    /// The mutes that came from the source, and so end when the source no longer has them.
    pub(crate) mutes: Arc<Vec<Mute>>,
}

/// How far another daemon's stream has been read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct UpstreamPosition {
    /// The id of that daemon's journal.
    pub(crate) journal: Option<String>,
    /// The last sequence number that was read from it.
    pub(crate) seq: Option<u64>,
}
