//! What a reader keeps of each watcher.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use ibwatch_client::{Event, Guid, Kind};

use super::{PULSES_TO_CATCH_UP, TIMEOUT, WatcherState};
use crate::message::Pulse;

/// How many of a watcher's latest changes are kept, to count those that a switch to it hides.
const MAX_RECENT_CHANGES: usize = 4096;

/// A port, or the switch's end of a cable.
type Subject = (Guid, Option<u8>);

#[derive(Debug, Default)]
pub(super) struct Watcher {
    pub(super) state: Option<WatcherState>,
    pub(super) pulse: Pulse,
    /// When it was last seen alive, not counting what was stored before we connected.
    pub(super) last_seen: Option<Duration>,
    /// How many events had been passed on when each of its last pulses came, oldest first.
    pub(super) passed_before: [u64; PULSES_TO_CATCH_UP],
    /// When its state may next be fetched.
    pub(super) load_at: Duration,
    recent_changes: VecDeque<(Duration, Subject)>,
}

impl Watcher {
    pub(super) fn is_synced(&self) -> bool {
        self.state.as_ref().is_some_and(WatcherState::is_synced)
    }

    pub(super) fn is_alive(&self, now: Duration) -> bool {
        self.last_seen.is_some_and(|at| now < at + TIMEOUT)
    }

    pub(super) fn apply(&mut self, now: Duration, event: &Event) {
        if let Some(state) = &mut self.state {
            state.apply(event);
        }
        let subject = match &event.kind {
            Kind::PortUp(change) | Kind::PortDown(change) => (change.peer.guid, None),
            Kind::CableUp(cable) | Kind::CableDown(cable) => {
                (cable.switch_guid, Some(cable.switch_port))
            }
            _ => return,
        };
        if self.recent_changes.len() == MAX_RECENT_CHANGES {
            self.recent_changes.pop_front();
        }
        self.recent_changes.push_back((now, subject));
    }

    /// How many of its changes `old` has not published, and which were undone again, so that they
    /// leave no trace in its state. It errs on the high side.
    ///
    /// `pulses` are the times of the last two pulses of `old` that were in step. It had published
    /// all that it knew when it wrote the second, which was a second or more after the first.
    pub(super) fn undone_changes(&self, old: &Self, pulses: [Duration; 2]) -> u64 {
        let mut counts = BTreeMap::<Subject, u64>::new();
        for subject in self.changes_since(pulses[0]) {
            *counts.entry(subject).or_default() += 1;
        }
        for subject in old.changes_since(pulses[1]) {
            counts
                .entry(subject)
                .and_modify(|count| *count = count.saturating_sub(1));
        }
        counts.values().map(|count| count - count % 2).sum()
    }

    fn changes_since(&self, time: Duration) -> impl Iterator<Item = Subject> {
        let recent = self
            .recent_changes
            .iter()
            .filter(move |(at, _)| *at >= time);
        recent.map(|(_, subject)| *subject)
    }
}
