//! What a reader keeps of each watcher.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use ibwatch_client::{Event, Guid, Kind, Roster, State, Text};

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
    /// Its stuck parts, as last warned of.
    pub(super) stuck: Vec<Text>,
    /// When it was last seen alive, not counting what was stored before we connected.
    pub(super) last_seen: Option<Duration>,
    /// How many events had been passed on when each of its last pulses came, oldest first.
    pub(super) passed_before: [u64; PULSES_TO_CATCH_UP],
    /// When its state may next be fetched.
    pub(super) load_at: Duration,
    pub(super) was_followed: bool,
    recent_changes: VecDeque<(Duration, Subject)>,
    /// The order in the stream of its last `synced`, and of each port's last change.
    synced_order: u64,
    last_changes: BTreeMap<Guid, (u64, State)>,
}

impl Watcher {
    pub(super) fn is_synced(&self) -> bool {
        self.state.as_ref().is_some_and(WatcherState::is_synced)
    }

    pub(super) fn is_alive(&self, now: Duration) -> bool {
        self.last_seen.is_some_and(|at| now < at + TIMEOUT)
    }

    pub(super) fn apply(&mut self, now: Duration, order: u64, event: &Event) {
        if let Some(state) = &mut self.state {
            state.apply(event);
        }
        self.note_order(order, &event.kind);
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

    fn note_order(&mut self, order: u64, kind: &Kind) {
        let (guid, state) = match kind {
            Kind::Synced { .. } => return self.synced_order = order,
            Kind::PortUp(change) => (change.peer.guid, State::Up),
            Kind::PortDown(change) => (change.peer.guid, State::Down),
            _ => return,
        };
        if self.last_changes.len() < Roster::MAX_PORTS || self.last_changes.contains_key(&guid) {
            self.last_changes.insert(guid, (order, state));
        }
    }

    /// Whether it has reported a port's return since `other` last had news of that port.
    pub(super) fn saw_return_after(&self, other: &Self, guid: Guid) -> bool {
        let theirs = other.last_changes.get(&guid).map_or(0, |(order, _)| *order);
        let is_later = |order| order > theirs.max(other.synced_order);
        matches!(self.last_changes.get(&guid), Some(&(order, State::Up)) if is_later(order))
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
        // Without trap 64, even a single death may follow a return that nobody has reported.
        let misses_returns = self.misses_returns();
        let undone = |count: &u64| count - u64::from(!misses_returns) * (count % 2);
        counts.values().map(undone).sum()
    }

    fn misses_returns(&self) -> bool {
        let state = self.state.as_ref();
        let subscribed = state.and_then(|state| state.roster.view(&state.origin)?.subscribed());
        subscribed.is_some_and(|event| match &event.kind {
            Kind::Subscribed { traps, .. } => !traps.contains(&64) && !traps.contains(&u16::MAX),
            _ => false,
        })
    }

    fn changes_since(&self, time: Duration) -> impl Iterator<Item = Subject> {
        let recent = self
            .recent_changes
            .iter()
            .filter(move |(at, _)| *at >= time);
        recent.map(|(_, subject)| *subject)
    }
}
