//! The events that wait for a run: batches, the concurrency cap and retries. No clock, no I/O.
//!
//! The changes of one port reach the hook in order, and never in two runs at once.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use ibwatch_client::Guid;

use super::gate::{Change, Passed};
use super::settled::Settled;
use crate::journal::Line;
use crate::settings::{Hook, Retry};

/// How many events may wait. Beyond it the oldest are dropped, except each port's newest change.
const MAX_WAITING: usize = 65_536;
/// Beyond this many, which only ever new GUIDs can cause, those are dropped too.
const MAX_WAITING_PORTS: usize = 4 * MAX_WAITING;

#[derive(Debug)]
struct Item {
    /// Its place in the order of arrival.
    number: u64,
    line: Line,
    change: Option<Change>,
    /// The end of its batch time or, after a failure, of its backoff.
    ready_at: Instant,
    failures: u32,
    is_in_gap: bool,
}

impl Item {
    fn port(&self) -> Option<Guid> {
        self.change.map(|change| change.guid)
    }

    fn is_backing_off(&self, now: Instant) -> bool {
        self.failures > 0 && now < self.ready_at
    }
}

/// The events of one run: at least one.
#[derive(Debug)]
pub(super) struct Batch(Vec<Item>);

impl Batch {
    pub(super) fn lines(&self) -> impl Iterator<Item = &Line> {
        self.0.iter().map(|item| &item.line)
    }

    pub(super) fn ports(&self) -> impl Iterator<Item = Guid> {
        self.0.iter().filter_map(Item::port)
    }
}

/// A port with changes that are waiting or running.
#[derive(Debug, Default)]
struct Pending {
    count: usize,
    /// The number of its newest change.
    newest: u64,
    is_running: bool,
}

#[derive(Debug)]
pub(super) struct Queue<'a> {
    hook: &'a Hook,
    retry: Retry,
    waiting: VecDeque<Item>,
    arrivals: u64,
    pending: HashMap<Guid, Pending>,
    /// The ports whose last run has not succeeded.
    unconfirmed: HashSet<Guid>,
    /// For each run, the number of its first item and its lowest sequence number.
    running: Vec<(u64, u64)>,
    /// How many events were dropped.
    pub(super) dropped: u64,
}

impl<'a> Queue<'a> {
    pub(super) fn new(hook: &'a Hook, retry: Retry) -> Self {
        Self {
            hook,
            retry,
            waiting: VecDeque::new(),
            arrivals: 0,
            pending: HashMap::new(),
            unconfirmed: HashSet::new(),
            running: Vec::new(),
            dropped: 0,
        }
    }

    pub(super) fn push(&mut self, now: Instant, events: Vec<Passed>) {
        if events.is_empty() {
            return;
        }
        for passed in events {
            self.arrivals += 1;
            if let Some(Change { guid, .. }) = passed.change {
                if passed.is_wanted {
                    self.pending.entry(guid).or_default().count += 1;
                } else {
                    self.unconfirmed.remove(&guid);
                }
                if let Some(pending) = self.pending.get_mut(&guid) {
                    pending.newest = self.arrivals;
                }
            }
            self.waiting.extend(passed.is_wanted.then_some(Item {
                number: self.arrivals,
                line: passed.line,
                change: passed.change,
                ready_at: now + self.hook.batch,
                failures: 0,
                is_in_gap: false,
            }));
        }
        self.prune();
    }

    /// Makes the changes of the ports for which `is_in_gap` wait, and lets the others go on.
    pub(super) fn mark_gaps(&mut self, is_in_gap: impl Fn(Guid) -> bool) {
        for item in &mut self.waiting {
            item.is_in_gap = item.port().is_some_and(&is_in_gap);
        }
    }

    /// Removes the waiting events that `is_chosen` by their port, if they have one. Returns the
    /// changes among them, newest first.
    pub(super) fn cancel(&mut self, is_chosen: impl Fn(Option<Guid>) -> bool) -> Vec<Change> {
        let mut changes = Vec::new();
        for item in std::mem::take(&mut self.waiting).into_iter().rev() {
            if !is_chosen(item.port()) {
                self.waiting.push_front(item);
                continue;
            }
            self.remove(&item);
            match item.change {
                Some(change) if self.unconfirmed.contains(&change.guid) => {
                    let before = Settled::Unsure;
                    changes.push(Change { before, ..change });
                }
                Some(change) => changes.push(change),
                None => self.dropped += 1,
            }
        }
        changes
    }

    /// The events of a run that is due and has room. Give them back to [`finish`](Self::finish).
    pub(super) fn start(&mut self, now: Instant) -> Option<Batch> {
        self.next_start(now).filter(|at| *at <= now)?;
        let most = match self.hook.batch.is_zero() {
            true => 1,
            false => usize::MAX,
        };
        let places: Vec<_> = self.startable(now).take(most).collect();
        let places = (0..).zip(places).map(|(removed, at)| at - removed);
        let batch = Batch(places.filter_map(|at| self.waiting.remove(at)).collect());
        for guid in batch.ports() {
            self.unconfirmed.insert(guid);
            self.pending.entry(guid).or_default().is_running = true;
        }
        let oldest = batch.lines().map(|line| line.seq).min()?;
        self.running.push((batch.0[0].number, oldest));
        Some(batch)
    }

    /// Takes note of the end of a run. Returns how soon some of its events are tried again.
    pub(super) fn finish(
        &mut self,
        now: Instant,
        batch: Batch,
        succeeded: bool,
    ) -> Option<Duration> {
        self.running
            .retain(|(first, _)| *first != batch.0[0].number);
        for guid in batch.ports() {
            self.pending.entry(guid).or_default().is_running = false;
            if succeeded {
                self.unconfirmed.remove(&guid);
            }
        }
        let mut again = Vec::new();
        for mut item in batch.0 {
            item.failures += 1;
            match succeeded || item.failures > self.retry.count || self.is_outdated(&item) {
                true => self.remove(&item),
                false => again.push(item),
            }
        }
        // One delay for all keeps them in one batch.
        let delay = self
            .retry
            .delay_after(again.iter().map(|item| item.failures).max()?);
        for mut item in again.into_iter().rev() {
            item.ready_at = now + delay;
            let at = self.waiting.partition_point(|old| old.number < item.number);
            self.waiting.insert(at, item);
        }
        Some(delay)
    }

    /// When [`start`](Self::start) may next give a batch, unless a run ends or an event comes first.
    pub(super) fn poll_at(&self, now: Instant) -> Option<Instant> {
        let retries = self.waiting.iter().filter(|item| item.is_backing_off(now));
        let retries = retries.map(|item| item.ready_at);
        retries.chain(self.next_start(now)).min()
    }

    /// The oldest event that no run has finished with.
    pub(super) fn oldest(&self) -> Option<u64> {
        let waiting = self.waiting.iter().map(|item| item.line.seq);
        let running = self.running.iter().map(|(_, oldest)| *oldest);
        waiting.chain(running).min()
    }

    /// Whether the hook has succeeded with the last change of this port that it was to get.
    pub(super) fn is_done_with(&self, guid: Guid) -> bool {
        !self.pending.contains_key(&guid) && !self.unconfirmed.contains(&guid)
    }

    /// Forgets a failure, for a port that is no longer tracked.
    pub(super) fn forget(&mut self, guid: Guid) {
        self.unconfirmed.remove(&guid);
    }

    fn next_start(&self, now: Instant) -> Option<Instant> {
        let has_room = self.running.len() < self.hook.concurrency;
        let first = has_room.then(|| self.startable(now).next())??;
        Some(self.waiting[first].ready_at)
    }

    /// The places of the events that nothing holds back.
    fn startable(&self, now: Instant) -> impl Iterator<Item = usize> {
        // The events that change no port count as one subject, so that a retry keeps their order.
        let mut held_back = HashSet::new();
        (0..self.waiting.len()).filter(move |at| {
            let item = &self.waiting[*at];
            let pending = item.port().and_then(|guid| self.pending.get(&guid));
            let is_running = pending.is_some_and(|pending| pending.is_running);
            if item.is_in_gap || item.is_backing_off(now) || is_running {
                held_back.insert(item.port());
            }
            !held_back.contains(&item.port())
        })
    }

    /// Whether its port has changed again since.
    fn is_outdated(&self, item: &Item) -> bool {
        let pending = item.port().and_then(|guid| self.pending.get(&guid));
        pending.is_some_and(|pending| pending.newest > item.number)
    }

    /// Drops the retries that are out of date, and what there is no room for.
    fn prune(&mut self) {
        let mut count = self.waiting.len();
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.retain(|item| {
            let is_outdated = self.is_outdated(item);
            let has_room = match item.change.is_some() && !is_outdated {
                true => count <= MAX_WAITING_PORTS,
                false => count <= MAX_WAITING,
            };
            if has_room && !(is_outdated && item.failures > 0) {
                return true;
            }
            if !has_room {
                self.dropped += 1;
                self.unconfirmed.extend(item.port());
            }
            count -= 1;
            self.remove(item);
            false
        });
        self.waiting = waiting;
    }

    /// Takes note that `item` is neither waiting nor running any more.
    fn remove(&mut self, item: &Item) {
        if let Some(guid) = item.port()
            && let Some(pending) = self.pending.get_mut(&guid)
        {
            pending.count -= 1;
            if pending.count == 0 {
                self.pending.remove(&guid);
            }
        }
    }
}

#[cfg(test)]
mod tests;
