//! Which events reach a hook, and when: the hold time and the circuit breaker. No clock, no I/O.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::time::Instant;

use ibwatch_client::{Event, Guid, Kind, Origin, Peer};

use crate::feed::Line;
use crate::settings::Hook;

/// So that one death in a small fabric is not "too much of it".
const LEAST_SHARE: usize = 8;

/// A port's change that has yet to prove lasting.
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
    /// These ports died together, and too many still are dead, or were until `calm_since`.
    Open {
        dead: HashSet<Guid>,
        calm_since: Option<Instant>,
    },
}

#[derive(Debug)]
pub(super) struct Gate<'a> {
    hook: &'a Hook,
    /// Whether each port is up, as far as the hook has been let know.
    settled: HashMap<Guid, bool>,
    /// By sequence number, and so by age.
    held: BTreeMap<u64, Held>,
    held_at: HashMap<Guid, u64>,
    /// Events of other kinds, which are not held.
    passing: Vec<Line>,
    synced: HashSet<Origin>,
    /// The last sequence number of earlier daemons, whose `synced` says nothing of now.
    history: u64,
    deaths: VecDeque<(Instant, Guid)>,
    lately_dead: HashMap<Guid, Instant>,
    breaker: Breaker,
    /// How many events the breaker has dropped.
    pub(super) dropped: u64,
}

impl<'a> Gate<'a> {
    pub(super) fn new(hook: &'a Hook, history: u64) -> Self {
        Self {
            hook,
            settled: HashMap::new(),
            held: BTreeMap::new(),
            held_at: HashMap::new(),
            passing: Vec::new(),
            synced: HashSet::new(),
            history,
            deaths: VecDeque::new(),
            lately_dead: HashMap::new(),
            breaker: Breaker::Closed,
            dropped: 0,
        }
    }

    pub(super) fn take(&mut self, now: Instant, event: &Event, line: Line) {
        let origin = &event.origin;
        match &event.kind {
            Kind::PortUp(change) => return self.change(now, origin, &change.peer, true, line),
            Kind::PortDown(change) => return self.change(now, origin, &change.peer, false, line),
            Kind::PortUnknown { peer, .. } => {
                // Its return from being unknown is then no `port_up`.
                self.settled.entry(peer.guid).or_insert(true);
                return self.release(peer.guid);
            }
            Kind::PortState(_) => return,
            Kind::PortForgotten(peer) => {
                self.release(peer.guid);
                self.settled.remove(&peer.guid);
                self.revive(peer.guid);
            }
            Kind::Synced { .. } if line.seq > self.history => {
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

    /// Events were missed, so what is held may no longer be true.
    pub(super) fn doubt(&mut self) {
        self.held.clear();
        self.held_at.clear();
        self.settled.clear();
    }

    fn change(&mut self, now: Instant, origin: &Origin, peer: &Peer, up: bool, line: Line) {
        let guid = peer.guid;
        // With no hold time, a change stands even if the next one comes in the same breath.
        if self.hook.hold.is_zero() && self.may_fire(origin) {
            (self.held_at.get(&guid).copied()).inspect(|seq| self.settle(*seq));
        }
        self.release(guid);
        if up {
            self.revive(guid);
        } else {
            self.deaths.push_back((now, guid));
            self.lately_dead.insert(guid, now);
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
        self.lately_dead.remove(&guid);
        if let Breaker::Open { dead, .. } = &mut self.breaker {
            dead.remove(&guid);
        }
    }

    fn release(&mut self, guid: Guid) {
        (self.held_at.remove(&guid)).and_then(|seq| self.held.remove(&seq));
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
    /// has happened is taken: the next one may call a change off.
    pub(super) fn poll(&mut self, now: Instant, size: usize) -> Vec<Line> {
        self.check_breaker(now, size);
        let ripe = (self.held.values()).take_while(|held| held.since + self.hook.hold <= now);
        let due = ripe.filter(|held| self.may_fire(&held.origin));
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
        while let Some(&(at, guid)) = self.deaths.front()
            && at + limits.window < now
        {
            self.deaths.pop_front();
            if self.lately_dead.get(&guid) == Some(&at) {
                self.lately_dead.remove(&guid);
            }
        }
        let share = (size * usize::from(limits.percent) / 100).max(LEAST_SHARE);
        let too_many = |count| {
            (limits.ports > 0 && count > limits.ports) || (limits.percent > 0 && count > share)
        };
        match &mut self.breaker {
            Breaker::Closed if too_many(self.lately_dead.len()) => {
                self.breaker = Breaker::Open {
                    dead: self.lately_dead.keys().copied().collect(),
                    calm_since: None,
                };
            }
            Breaker::Closed => {}
            Breaker::Open { dead, calm_since } => {
                dead.extend(self.lately_dead.keys());
                if too_many(dead.len()) {
                    *calm_since = None;
                } else if *calm_since.get_or_insert(now) + limits.window <= now {
                    self.breaker = Breaker::Closed;
                }
            }
        }
    }

    /// When [`poll`](Self::poll) has something new to say, if no event comes first.
    pub(super) fn poll_at(&self) -> Option<Instant> {
        if let Breaker::Open { calm_since, .. } = &self.breaker {
            return calm_since.map(|since| since + self.hook.breaker.window);
        }
        let next = self.held.values().find(|held| self.may_fire(&held.origin));
        next.map(|held| held.since + self.hook.hold)
    }

    /// Whether no subnet is in sight.
    pub(super) fn is_blind(&self) -> bool {
        self.synced.is_empty()
    }

    pub(super) fn is_tripped(&self) -> bool {
        self.breaker != Breaker::Closed
    }

    /// How many ports have died within the breaker's window, and not returned.
    pub(super) fn lately_dead(&self) -> usize {
        self.lately_dead.len()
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
