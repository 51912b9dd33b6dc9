//! What readers see of the daemon: its state as of the newest published event.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use ibwatch_client::{Diagnostic, Event, Kind, Origin, Roster, Status};

use crate::state_dir::Hole;
use crate::sync::lock;

/// A daemon whose snapshot has not been confirmed for this long counts as hung.
pub(crate) const HUNG_AFTER: Duration = Duration::from_secs(10);
/// How many kinds of event are counted by name, however many a source invents.
const MAX_KINDS: usize = 128;

/// The daemon's state as of one event. A clone shares the ports and cables.
#[derive(Clone, Debug)]
pub(crate) struct Snapshot {
    /// The last event that `roster` includes, which is the feed's head.
    pub(crate) seq: u64,
    pub(crate) roster: Roster,
    /// The source's status, at most a second old.
    pub(crate) status: Arc<Status>,
    /// `None` until the journal or the source says.
    pub(crate) simulated: Option<bool>,
    /// Whether the daemon has an insight of its own.
    pub(crate) has_insight: bool,
    pub(crate) counts: Arc<Counts>,
    /// The last time at which the source was responsive and all that it had queued is published.
    pub(crate) confirmed_at: Instant,
}

/// What the metrics show besides the roster.
#[derive(Clone, Debug, Default)]
pub(crate) struct Counts {
    pub(crate) events: BTreeMap<String, u64>,
    /// The length of each view's gaps that have closed since the daemon started.
    pub(crate) blind: BTreeMap<Origin, Duration>,
    pub(crate) not_stored: u64,
    pub(crate) journal_failing: bool,
    /// Since when the disk has not answered, if events are being published without it.
    pub(crate) journal_hung_since: Option<Instant>,
    /// The events that the journal has refused, until it is written again.
    pub(crate) hole: Option<Hole>,
}

impl Snapshot {
    /// Whether the source's thread and the pump are both keeping up. If not, the roster is stale.
    pub(crate) fn is_alive(&self) -> bool {
        self.confirmed_at.elapsed() < HUNG_AFTER
    }

    /// Why the source is not synced, if it says.
    pub(crate) fn stall(&self) -> Option<Diagnostic> {
        let status = Some(&*self.status).filter(|status| !status.synced)?;
        status.clone().into_stall()
    }

    pub(crate) fn apply(&mut self, event: &Event) {
        self.seq = event.seq;
        self.roster.apply(event);
        Arc::make_mut(&mut self.counts).count(event);
    }
}

impl Counts {
    fn count(&mut self, event: &Event) {
        let (name, origin) = (event.kind.name(), &event.origin);
        if let Some(count) = self.events.get_mut(name) {
            *count += 1;
        } else if self.events.len() < MAX_KINDS {
            self.events.insert(name.into(), 1);
        }
        match &event.kind {
            Kind::Synced { blind, .. } => {
                let total = self.blind.entry(origin.clone()).or_default();
                *total = total.saturating_add(*blind);
            }
            Kind::Handover { from, .. } => {
                let total = self.blind.remove(from).unwrap_or_default();
                self.blind.insert(origin.clone(), total);
            }
            Kind::Retired { .. } => _ = self.blind.remove(origin),
            _ => {}
        }
    }
}

/// The published [`Snapshot`]. Its lock is never held during I/O.
///
/// It has a roster of its own, to which events are applied once they are stored. Sharing the
/// sequencer's roster instead would make every event copy a whole table.
#[derive(Debug)]
pub(crate) struct Published {
    snapshot: Mutex<Snapshot>,
    confirmed: Condvar,
}

impl Published {
    pub(crate) fn new(snapshot: Snapshot) -> Self {
        Self {
            snapshot: Mutex::new(snapshot),
            confirmed: Condvar::new(),
        }
    }

    pub(crate) fn get(&self) -> Snapshot {
        lock(&self.snapshot).clone()
    }

    /// Reads a little of the snapshot, without the clone that would make the next event copy it.
    pub(crate) fn read<T>(&self, read: impl FnOnce(&Snapshot) -> T) -> T {
        read(&lock(&self.snapshot))
    }

    /// Waits at most `timeout` until `is_ready`, which is checked at each [`confirm`](Self::confirm).
    pub(crate) fn wait_until(
        &self,
        timeout: Duration,
        is_ready: impl Fn(&Snapshot) -> bool,
    ) -> Option<Snapshot> {
        let snapshot = lock(&self.snapshot);
        let woken = self
            .confirmed
            .wait_timeout_while(snapshot, timeout, |snapshot| !is_ready(snapshot));
        let (snapshot, wait) = woken.unwrap_or_else(PoisonError::into_inner);
        (!wait.timed_out()).then(|| snapshot.clone())
    }

    pub(crate) fn update(&self, update: impl FnOnce(&mut Snapshot)) {
        update(&mut lock(&self.snapshot));
    }

    /// Records that everything which the source had at `time` is published.
    pub(crate) fn confirm(&self, time: Instant) {
        lock(&self.snapshot).confirmed_at = time;
        self.confirmed.notify_all();
    }
}

/// The events between the socket's replies `state` and `live`, each numbered `seq`.
/// Only with `full` do they include cables, counters, open incidents, mutes and problems.
pub fn state_section(
    roster: &Roster,
    seq: u64,
    simulated: bool,
    full: bool,
) -> impl Iterator<Item = Event> {
    let is_wanted = move |event: &Event| match event.kind {
        Kind::PortState(_) | Kind::Gap { .. } | Kind::Subscribed { .. } | Kind::Synced { .. } => {
            true
        }
        _ => full,
    };
    let events = roster.snapshot(simulated).filter(is_wanted);
    events.map(move |mut event| {
        event.seq = seq;
        event
    })
}
