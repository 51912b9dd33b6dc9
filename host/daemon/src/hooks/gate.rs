//! Which events reach a hook, and when: the hold time and the circuit breaker. No clock, no I/O.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::time::Instant;

use ibwatch_client::{Event, Guid, Kind, Origin, Peer, Roster};

use crate::journal::Line;
use crate::settings::Hook;

/// The percentage limit counts as at least this many ports, so that one death in a small fabric
/// does not trip the breaker.
const MIN_SHARE: usize = 8;
/// The most changes, events or deaths that each table keeps. Beyond it, the oldest are dropped.
const MAX_TRACKED: usize = 2 * Roster::MAX_PORTS;

/// A port's change that has not yet lasted for the hold time.
#[derive(Debug)]
struct Held {
    line: Line,
    origin: Origin,
    peer: Peer,
    up: bool,
    since: Instant,
}

#[derive(Debug, PartialEq, Eq)]
enum Breaker {
    Closed,
    /// These ports died together. Their number has been within the limits since `calm_since`.
    Open {
        dead: HashSet<Guid>,
        calm_since: Option<Instant>,
    },
}

#[derive(Debug)]
pub(super) struct Gate<'a> {
    hook: &'a Hook,
    /// Whether each port is up, according to the changes that have passed the gate.
    settled: HashMap<Guid, bool>,
    /// By sequence number, and so by age.
    held: BTreeMap<u64, Held>,
    held_at: HashMap<Guid, u64>,
    /// Events of other kinds, which are not held.
    passing: Vec<Line>,
    synced: HashSet<Origin>,
    /// The last sequence number of earlier daemons, whose `synced` no longer holds.
    start_seq: u64,
    deaths: VecDeque<(Instant, Guid)>,
    recent_deaths: HashMap<Guid, Instant>,
    breaker: Breaker,
    /// How many events were dropped, by the breaker or for lack of room.
    pub(super) dropped: u64,
}

impl<'a> Gate<'a> {
    pub(super) fn new(hook: &'a Hook, start_seq: u64) -> Self {
        Self {
            hook,
            settled: HashMap::new(),
            held: BTreeMap::new(),
            held_at: HashMap::new(),
            passing: Vec::new(),
            synced: HashSet::new(),
            start_seq,
            deaths: VecDeque::new(),
            recent_deaths: HashMap::new(),
            breaker: Breaker::Closed,
            dropped: 0,
        }
    }

    pub(super) fn take(&mut self, now: Instant, event: &Event, line: Line) {
        self.make_room();
        let origin = &event.origin;
        match &event.kind {
            Kind::PortUp(change) => return self.change(now, origin, &change.peer, true, line),
            Kind::PortDown(change) => return self.change(now, origin, &change.peer, false, line),
            Kind::PortUnknown { peer, .. } => {
                // Its return from being unknown is then no `port_up`.
                self.settled.entry(peer.guid).or_insert(true);
                return self.release(peer.guid);
            }
            Kind::PortState(_) | Kind::CableState { .. } => return,
            Kind::PortForgotten(peer) => {
                self.release(peer.guid);
                self.settled.remove(&peer.guid);
                self.revive(peer.guid);
            }
            Kind::Synced { .. } if line.seq > self.start_seq => {
                _ = self.synced.insert(origin.clone())
            }
            Kind::Gap { .. } => _ = self.synced.remove(origin),
            Kind::Retired { .. } => {
                self.synced.remove(origin);
                // Nothing will confirm these, and every restart would go back to the first.
                self.held.retain(|_, held| held.origin != *origin);
                self.held_at.retain(|_, seq| self.held.contains_key(seq));
            }
            Kind::Handover { from, .. } => {
                // A change of NATS watcher opens no gap, so no `synced` follows it.
                self.synced.remove(origin);
                if self.synced.remove(from) {
                    self.synced.insert(origin.clone());
                }
                let theirs = self.held.values_mut().filter(|held| held.origin == *from);
                theirs.for_each(|held| held.origin = origin.clone());
            }
            _ => {}
        }
        let is_listed = match (event.kind.peer(), event.kind.mgid()) {
            (Some(peer), _) => self.lists(peer),
            (_, Some(mgid)) => {
                let targets = &self.hook.targets;
                targets.is_empty() || targets.contains(&ibwatch_client::Target::Group(mgid))
            }
            _ => true,
        };
        if is_listed && self.wants(event.kind.name()) {
            self.passing.push(line);
        }
    }

    /// Keeps every table bounded, however many GUIDs come and go.
    fn make_room(&mut self) {
        if self.held.len() >= MAX_TRACKED
            && let Some((_, oldest)) = self.held.pop_first()
        {
            self.held_at.remove(&oldest.peer.guid);
            self.dropped += 1;
        }
        if self.passing.len() >= MAX_TRACKED {
            self.dropped += self.passing.drain(..MAX_TRACKED / 2).len() as u64;
        }
        if self.deaths.len() >= MAX_TRACKED {
            self.drop_oldest_death();
        }
        // A port without an entry has its next change passed on, which is safe.
        if self.settled.len() >= 2 * MAX_TRACKED {
            self.settled
                .retain(|guid, _| self.held_at.contains_key(guid));
        }
    }

    fn drop_oldest_death(&mut self) {
        if let Some((at, guid)) = self.deaths.pop_front()
            && self.recent_deaths.get(&guid) == Some(&at)
        {
            self.recent_deaths.remove(&guid);
        }
    }

    /// Events were missed, so what is held may no longer be true.
    pub(super) fn reset(&mut self) {
        self.held.clear();
        self.held_at.clear();
        self.settled.clear();
    }

    fn change(&mut self, now: Instant, origin: &Origin, peer: &Peer, up: bool, line: Line) {
        let guid = peer.guid;
        // With no hold time, a change stands even if the next one is in the same batch.
        if self.hook.hold.is_zero()
            && self.may_fire(origin)
            && let Some(&seq) = self.held_at.get(&guid)
        {
            self.settle(seq);
        }
        self.release(guid);
        if up {
            self.revive(guid);
        } else {
            self.deaths.push_back((now, guid));
            self.recent_deaths.insert(guid, now);
        }
        if *self.settled.entry(guid).or_insert(!up) != up {
            self.held_at.insert(guid, line.seq);
            let held = Held {
                origin: origin.clone(),
                peer: peer.clone(),
                since: now,
                line,
                up,
            };
            self.held.insert(held.line.seq, held);
        }
    }

    fn revive(&mut self, guid: Guid) {
        self.recent_deaths.remove(&guid);
        if let Breaker::Open { dead, .. } = &mut self.breaker {
            dead.remove(&guid);
        }
    }

    fn release(&mut self, guid: Guid) {
        if let Some(seq) = self.held_at.remove(&guid) {
            self.held.remove(&seq);
        }
    }

    fn settle(&mut self, seq: u64) {
        let Some(held) = self.held.remove(&seq) else {
            return;
        };
        self.held_at.remove(&held.peer.guid);
        self.settled.insert(held.peer.guid, held.up);
        if self.wants(if held.up { "port_up" } else { "port_down" }) && self.lists(&held.peer) {
            self.passing.push(held.line);
        }
    }

    /// The events that are due, in a fabric of `size` ports. Call it only when every event that
    /// has happened is taken: the next one may cancel a change.
    pub(super) fn poll(&mut self, now: Instant, size: usize) -> Vec<Line> {
        self.check_breaker(now, size);
        let expired = self
            .held
            .values()
            .take_while(|held| held.since + self.hook.hold <= now);
        let due = expired.filter(|held| self.may_fire(&held.origin));
        for seq in due.map(|held| held.line.seq).collect::<Vec<_>>() {
            self.settle(seq);
        }
        let mut due = std::mem::take(&mut self.passing);
        if self.is_tripped() {
            self.dropped += due.len() as u64;
            due.clear();
        }
        due.sort_by_key(|line| line.seq);
        due
    }

    fn check_breaker(&mut self, now: Instant, size: usize) {
        let limits = self.hook.breaker;
        while self
            .deaths
            .front()
            .is_some_and(|(at, _)| *at + limits.window < now)
        {
            self.drop_oldest_death();
        }
        let share = (size * usize::from(limits.percent) / 100).max(MIN_SHARE);
        let too_many = |count| {
            (limits.ports > 0 && count > limits.ports) || (limits.percent > 0 && count > share)
        };
        match &mut self.breaker {
            Breaker::Closed if too_many(self.recent_deaths.len()) => {
                self.breaker = Breaker::Open {
                    dead: self.recent_deaths.keys().copied().collect(),
                    calm_since: None,
                };
            }
            Breaker::Closed => {}
            Breaker::Open { dead, calm_since } => {
                if dead.len() < MAX_TRACKED {
                    dead.extend(self.recent_deaths.keys());
                }
                if too_many(dead.len()) {
                    *calm_since = None;
                } else if *calm_since.get_or_insert(now) + limits.window <= now {
                    self.breaker = Breaker::Closed;
                }
            }
        }
    }

    /// When [`poll`](Self::poll) next has work, if no event comes first.
    pub(super) fn poll_at(&self) -> Option<Instant> {
        if let Breaker::Open { calm_since, .. } = &self.breaker {
            return calm_since.map(|since| since + self.hook.breaker.window);
        }
        let next = self.held.values().find(|held| self.may_fire(&held.origin));
        next.map(|held| held.since + self.hook.hold)
    }

    /// Whether no subnet is synced.
    pub(super) fn is_blind(&self) -> bool {
        self.synced.is_empty()
    }

    pub(super) fn is_tripped(&self) -> bool {
        self.breaker != Breaker::Closed
    }

    /// How many ports have died within the breaker's window, and not returned.
    pub(super) fn recent_deaths(&self) -> usize {
        self.recent_deaths.len()
    }

    /// The oldest event that may yet be given to the hook.
    pub(super) fn oldest(&self) -> Option<u64> {
        let passing = self.passing.iter().map(|line| line.seq);
        passing.chain(self.held.keys().next().copied()).min()
    }

    fn may_fire(&self, origin: &Origin) -> bool {
        self.synced.contains(origin) && !self.is_tripped()
    }

    fn wants(&self, kind: &str) -> bool {
        self.hook.events.iter().any(|wanted| wanted == kind)
    }

    fn lists(&self, peer: &Peer) -> bool {
        let targets = &self.hook.targets;
        targets.is_empty() || targets.iter().any(|target| target.matches(peer))
    }
}

#[cfg(test)]
mod tests;
