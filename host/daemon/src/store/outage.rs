//! A period in which the journal refuses writes. It can outlast a daemon.

use std::time::Instant;

use ibwatch_client::{Event, Kind};

use crate::journal::{Entry, affects_spans, from_micros, to_micros};
use crate::saved::SavedState;
use crate::state_dir::Hole;
use crate::survey;

/// The most bytes of JSON that wait in memory for the journal.
const MAX_PENDING_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub(super) struct Outage {
    pub(super) retry_at: Instant,
    /// `None` until an event has been refused.
    pub(super) hole: Option<Hole>,
    /// The refused events that open or close an incident or a gap. They are stored afterwards.
    pub(super) pending: Vec<Entry>,
    pending_bytes: usize,
    /// Whether the whole roster has to be written, because its changes are not all listed.
    pub(super) is_roster_unsaved: bool,
    /// Whether the operator has been told.
    pub(super) is_logged: bool,
}

impl Outage {
    pub(super) fn new(retry_at: Instant, hole: Option<Hole>) -> Self {
        Self {
            retry_at,
            hole,
            pending: Vec::new(),
            pending_bytes: 0,
            is_roster_unsaved: false,
            is_logged: false,
        }
    }

    /// Counts events that the journal has refused. The last that it has taken is `last_stored`.
    pub(super) fn count(&mut self, entries: &[Entry], last_stored: u64) {
        if let Some(first) = entries.first() {
            let hole = self.hole.get_or_insert(Hole {
                after: last_stored,
                events: 0,
                since_us: to_micros(first.event.time),
            });
            hole.events = hole.events.saturating_add(entries.len() as u64);
        }
    }

    /// Keeps those of the refused events that are to be stored afterwards.
    pub(super) fn keep(&mut self, entries: &[Entry]) {
        for entry in entries.iter().filter(|entry| affects_spans(&entry.event)) {
            self.pending_bytes = self.pending_bytes.saturating_add(entry.json.len());
            if self.pending_bytes <= MAX_PENDING_BYTES {
                self.pending.push(entry.clone());
            }
        }
    }

    /// The `not_stored` that ends it, if it needs one.
    pub(super) fn marker(&self) -> Option<Kind> {
        let hole = self.hole?;
        Some(Kind::not_stored(hole.events, from_micros(hole.since_us)))
    }
}

/// Brings what the journal has saved up to date with the events that followed.
pub(super) fn replay(saved: &mut SavedState, events: &[Event]) {
    let Some(last) = events.last() else { return };
    events.iter().for_each(|event| saved.roster.apply(event));
    saved.roster = survey::as_saved(&saved.roster);
    saved.alive_at = saved.alive_at.max(Some(last.time));
    saved.crashed = saved.last_seq > last.seq;
    // From the saved place, a relay would send these events again.
    (saved.source.bookmark, saved.source.upstream.seq) = (None, None);
}
