//! One watcher's state, kept from the parts of a state and the batches after it.

use ibwatch_client::event::GapCause;
use ibwatch_client::{Event, Kind, Origin, Roster, SyncState, View};

use crate::message::{Batch, Part};

/// The roster of one watcher, as of one event of its journal.
#[derive(Debug)]
pub struct WatcherState {
    /// That event.
    pub(super) seq: u64,
    /// The port that it watches from.
    pub(super) origin: Origin,
    pub(super) roster: Roster,
    /// Whether its state listed the open incidents.
    pub(super) has_incidents: bool,
}

impl WatcherState {
    /// Applies an event, unless it has it already or it is of another subnet.
    pub(super) fn apply(&mut self, event: &Event) {
        if event.seq > self.seq {
            self.seq = event.seq;
            if follow_origin(&mut self.origin, event) || event.kind.is_finding() {
                self.roster.apply(event);
            }
        }
    }

    pub(super) fn is_synced(&self) -> bool {
        self.roster.view(&self.origin).is_some_and(View::is_synced)
    }

    /// Why it is not synced, if we saw that.
    pub(super) fn gap_cause(&self) -> Option<GapCause> {
        match self.roster.view(&self.origin)?.sync_state() {
            SyncState::Gap(gap) => match &gap.kind {
                Kind::Gap { cause, .. } => Some(cause.clone()),
                _ => None,
            },
            _ => None,
        }
    }
}

/// Moves `origin` along with a handover, and says whether `event` is of that port's subnet.
pub(super) fn follow_origin(origin: &mut Origin, event: &Event) -> bool {
    if matches!(&event.kind, Kind::Handover { from, .. } if from == origin) {
        origin.clone_from(&event.origin);
    }
    event.origin == *origin
}

/// Builds a [`WatcherState`] from one watcher's messages, beginning with the first part of a state.
#[derive(Debug, Default)]
pub struct Loader {
    state: Option<WatcherState>,
    /// How many parts have come, and how many there are.
    parts: (usize, usize),
}

impl Loader {
    /// Takes a part, unless it is not the next of the first state.
    pub fn take_part(&mut self, part: Part) {
        let is_of_another_state = |state: &WatcherState| state.seq != part.seq;
        if part.part != self.parts.0 + 1 || self.state.as_ref().is_some_and(is_of_another_state) {
            return;
        }
        self.parts = (part.part, part.parts);
        let state = self.state.get_or_insert_with(|| WatcherState {
            seq: part.seq,
            origin: part.origin.clone(),
            roster: Roster::for_relay(),
            has_incidents: part.full,
        });
        part.into_events()
            .for_each(|event| state.roster.apply(&event));
    }

    /// Takes a batch, unless events are missing before it.
    pub fn take_batch(&mut self, batch: &Batch) {
        if let Some(state) = &mut self.state
            && self.parts.0 == self.parts.1
            && batch.after <= state.seq
        {
            let mut events: Vec<_> = batch.events.iter().chain(&batch.rows).collect();
            events.sort_by_key(|event| event.seq);
            events.into_iter().for_each(|event| state.apply(event));
            state.seq = state.seq.max(batch.seq);
        }
    }

    /// The state, if it was whole and the batches led to `seq`.
    pub fn finish(self, seq: u64) -> Option<WatcherState> {
        self.state
            .filter(|state| self.parts.0 == self.parts.1 && state.seq == seq)
    }
}
