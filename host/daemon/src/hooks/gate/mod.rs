//! Which events reach a hook, and when: the hold time, the circuit breaker and mutes.
//! No clock, no I/O.

mod mutes;
mod reconcile;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Instant;

use ibwatch_client::{Event, Guid, Kind, Origin, Peer, State, TargetSet};

pub(super) use self::mutes::Muted;
use self::mutes::Withheld;
use super::MAX_TRACKED;
use super::breaker::CircuitBreaker;
use super::settled::{Restored, Settled, States};
use crate::journal::Line;
use crate::settings::Hook;

/// A port's change that has not yet lasted for the hold time.
#[derive(Debug)]
struct Held {
    line: Line,
    origin: Origin,
    peer: Peer,
    up: bool,
    since: Instant,
}

/// An event that has passed the gate.
#[derive(Debug)]
pub(super) struct Passed {
    pub(super) line: Line,
    /// For `port_up`, `port_down` and `port_forgotten`.
    pub(super) change: Option<Change>,
    /// Whether the hook is to get it. If not, it only ends the retries of earlier changes.
    pub(super) is_wanted: bool,
}

/// A change of a port's settled state.
#[derive(Clone, Copy, Debug)]
pub(super) struct Change {
    pub(super) guid: Guid,
    pub(super) before: Settled,
}

#[derive(Debug)]
pub(super) struct Gate<'a> {
    hook: &'a Hook,
    targets: TargetSet,
    pub(super) settled: States,
    /// For a hook without saved states, until the first comparison: the ports that were down.
    old_deaths: Option<Vec<Guid>>,
    /// Whether a port without a state is unsure, if the hook lists it.
    has_lost_some: bool,
    /// By order of arrival, and so by age.
    held: BTreeMap<u64, Held>,
    held_at: HashMap<Guid, u64>,
    arrivals: u64,
    passed: Vec<Passed>,
    synced: HashSet<Origin>,
    /// The last sequence number of earlier daemons, whose `synced` no longer holds.
    start_seq: u64,
    /// The ports to compare with the roster; `None` for all.
    unchecked: Option<BTreeSet<Guid>>,
    withheld: Withheld,
    pub(super) breaker: CircuitBreaker,
    /// How many events were dropped for lack of room.
    pub(super) dropped: u64,
}

impl<'a> Gate<'a> {
    pub(super) fn new(hook: &'a Hook, start_seq: u64, restored: Restored) -> Self {
        let (settled, old_deaths, has_lost_some) = match restored {
            Restored::New(down) => (States::default(), Some(down), false),
            Restored::Saved {
                states,
                has_lost_some,
            } => (States::new(states), None, has_lost_some),
        };
        Self {
            hook,
            targets: TargetSet::new(&hook.targets),
            settled,
            old_deaths,
            has_lost_some,
            held: BTreeMap::new(),
            held_at: HashMap::new(),
            arrivals: 0,
            passed: Vec::new(),
            synced: HashSet::new(),
            start_seq,
            unchecked: None,
            withheld: Withheld::default(),
            breaker: CircuitBreaker::new(hook.breaker),
            dropped: 0,
        }
    }

    pub(super) fn take(&mut self, now: Instant, event: &Event, line: Line) {
        self.make_room();
        let origin = &event.origin;
        match &event.kind {
            Kind::PortUp(change) | Kind::PortDown(change) => {
                let up = matches!(event.kind, Kind::PortUp(_));
                self.check_later(change.peer.guid);
                if event.muted {
                    let before = if up { Settled::Skipped } else { Settled::Up };
                    self.state_or(&change.peer, before);
                    return self.withhold(change.peer.guid, up);
                }
                let is_old = line.seq <= self.start_seq;
                return self.change(now, origin, &change.peer, (up, is_old), line);
            }
            Kind::PortUnknown { peer, .. } => {
                // Its return from being unknown is then no `port_up`.
                self.state_or(peer, Settled::Up);
                self.check_later(peer.guid);
                return self.release(peer.guid);
            }
            Kind::PortState(node) => {
                // A port that is down when it is first seen may have died long ago.
                if node.state == State::Down {
                    self.state_or(&node.peer, Settled::Skipped);
                }
                return self.check_later(node.peer.guid);
            }
            Kind::CableState { .. } => return,
            Kind::PortForgotten(peer) => return self.forget(peer, event.muted, line),
            Kind::Muted(_) | Kind::Unmuted(_) => self.unchecked = None,
            // It may show that a muted switch has cut off ports that are being held.
            Kind::Incident(incident) if event.muted => {
                incident
                    .guids
                    .iter()
                    .for_each(|guid| self.check_later(*guid));
            }
            Kind::Synced { .. } if line.seq > self.start_seq => {
                self.synced.insert(origin.clone());
                self.unchecked = None;
            }
            Kind::Gap { .. } => _ = self.synced.remove(origin),
            Kind::Retired { .. } => {
                self.synced.remove(origin);
                // Nothing will confirm these, and every restart would go back to the first.
                self.held.retain(|_, held| held.origin != *origin);
                self.held_at.retain(|_, at| self.held.contains_key(at));
                self.unchecked = None;
            }
            Kind::Handover { from, .. } => {
                // A change of NATS watcher opens no gap, so no `synced` follows it.
                self.synced.remove(origin);
                if self.synced.remove(from) {
                    self.synced.insert(origin.clone());
                }
                let theirs = self.held.values_mut().filter(|held| held.origin == *from);
                theirs.for_each(|held| held.origin = origin.clone());
                self.unchecked = None;
            }
            _ => {}
        }
        let is_listed = match (event.kind.peer(), event.kind.mgid()) {
            (Some(peer), _) => self.lists(peer),
            (_, Some(mgid)) => self.targets.is_empty() || self.targets.has_group(mgid),
            _ => true,
        };
        let is_wanted = is_listed && self.wants(event.kind.name());
        if self.withheld.admits(event, &line, is_wanted) {
            self.passed.push(Passed {
                line,
                change: None,
                is_wanted: true,
            });
        }
    }

    /// Events were missed, so what is held may no longer be true.
    pub(super) fn reset(&mut self) {
        self.held.clear();
        self.held_at.clear();
        self.synced.clear();
        self.withheld.reset();
        self.unchecked = None;
    }

    /// Takes back a change that passed, and that the hook will not get.
    pub(super) fn withdraw(&mut self, change: Change) {
        self.settled.set(change.guid, change.before);
        self.check_later(change.guid);
    }

    /// The events that are due, in a fabric of `size` ports. Call it only when every event that
    /// has happened is taken: the next one may cancel a change.
    pub(super) fn poll(&mut self, now: Instant, size: usize) -> Vec<Passed> {
        let was_tripped = self.breaker.is_tripped();
        self.breaker.poll(now, size);
        if was_tripped != self.breaker.is_tripped() {
            self.settled.unsaved.extend(self.held_at.keys());
        }
        let held = self.held.iter();
        let expired = held.take_while(|(_, held)| held.since + self.hook.hold <= now);
        let due = expired.filter(|(_, held)| self.may_fire(&held.origin));
        for at in due.map(|(at, _)| *at).collect::<Vec<_>>() {
            self.settle(at);
        }
        let mut passed = std::mem::take(&mut self.passed);
        passed.sort_by_key(|passed| passed.line.seq);
        passed
    }

    /// When [`poll`](Self::poll) next has work, if no event comes first.
    pub(super) fn poll_at(&self) -> Option<Instant> {
        if self.breaker.is_tripped() {
            return self.breaker.closes_at();
        }
        let next = self.held.values().find(|held| self.may_fire(&held.origin));
        next.map(|held| held.since + self.hook.hold)
    }

    /// The oldest event that the next daemon must read again.
    ///
    /// A restart is how an operator resets the breaker, so the deaths that it holds back are skipped.
    pub(super) fn oldest(&self) -> Option<u64> {
        let held = self.held.values().next().map(|held| held.line.seq);
        let passed = self.passed.iter().map(|passed| passed.line.seq);
        passed
            .chain(held.filter(|_| !self.breaker.is_tripped()))
            .min()
    }

    /// The state from which the next daemon is to start, if the hook gets all that has passed.
    pub(super) fn state_to_save(&self, guid: Guid) -> Option<Settled> {
        let held = self.held_at.get(&guid).and_then(|at| self.held.get(at));
        let is_skipped = self.breaker.is_tripped() && held.is_some_and(|held| !held.up);
        let state = self.settled.get(guid)?;
        Some(if is_skipped { skipped(state) } else { state })
    }

    /// Keeps every table bounded, however many GUIDs come and go.
    fn make_room(&mut self) {
        if self.held.len() >= MAX_TRACKED
            && let Some((_, oldest)) = self.held.pop_first()
        {
            self.held_at.remove(&oldest.peer.guid);
            self.check_later(oldest.peer.guid);
            self.dropped += 1;
        }
        if self.passed.len() >= MAX_TRACKED {
            let newer = self.passed.split_off(MAX_TRACKED / 2);
            let older = std::mem::replace(&mut self.passed, newer);
            for Passed { change, .. } in older.into_iter().filter(|passed| passed.is_wanted) {
                self.dropped += 1;
                if let Some(change) = change {
                    let before = Settled::Unsure;
                    self.withdraw(Change { before, ..change });
                }
            }
        }
        // A port without a state has its next change passed on, which is safe.
        if self.settled.len() >= 2 * MAX_TRACKED {
            self.settled.retain(|guid| self.held_at.contains_key(&guid));
        }
    }

    fn check_later(&mut self, guid: Guid) {
        if let Some(ports) = &mut self.unchecked {
            ports.insert(guid);
        }
        self.unchecked.take_if(|ports| ports.len() >= MAX_TRACKED);
    }

    /// A port's settled state. If it has none, it gets `default`.
    fn state_or(&mut self, peer: &Peer, default: Settled) -> Settled {
        let is_unsure = self.has_lost_some && self.lists(peer);
        let default = if is_unsure { Settled::Unsure } else { default };
        self.settled.get_or_set(peer.guid, default)
    }

    /// `is_old` says whether the change was replayed or found in the roster, and so is not new.
    fn change(
        &mut self,
        now: Instant,
        origin: &Origin,
        peer: &Peer,
        (up, is_old): (bool, bool),
        line: Line,
    ) {
        let guid = peer.guid;
        // Deaths whose runs failed one by one have passed the breaker, and are no burst now.
        let is_repeat =
            is_old && !self.has_lost_some && self.settled.get(guid) == Some(Settled::Unsure);
        let was_muted = self.withheld.take_death(guid) && is_old;
        // With no hold time, a change stands even if the next one is in the same batch.
        if self.hook.hold.is_zero()
            && self.may_fire(origin)
            && let Some(&at) = self.held_at.get(&guid)
        {
            self.settle(at);
        }
        self.release(guid);
        let is_replayed = line.seq <= self.start_seq;
        let default = match up {
            // A daemon that saved no states may have begun a run for it.
            _ if is_replayed && self.old_deaths.is_some() && self.lists(peer) => Settled::Unsure,
            true => Settled::Skipped,
            false => Settled::Up,
        };
        let is_news = !self.state_or(peer, default).is(up);
        if up {
            self.breaker.discount(guid);
        } else if !is_repeat && !was_muted && (is_news || !is_replayed) {
            self.breaker.count_death(now, guid);
        }
        if is_news {
            self.arrivals += 1;
            self.held_at.insert(guid, self.arrivals);
            self.settled.unsaved.insert(guid);
            let held = Held {
                origin: origin.clone(),
                peer: peer.clone(),
                since: now,
                line,
                up,
            };
            self.held.insert(self.arrivals, held);
        }
    }

    /// Keeps a muted port's change from the hook and from the breaker.
    fn withhold(&mut self, guid: Guid, up: bool) {
        self.release(guid);
        self.breaker.discount(guid);
        match up {
            true => _ = self.withheld.take_death(guid),
            false => self.withheld.add_death(guid),
        }
    }

    /// A hook that has got a port's death gets this even during a mute: nothing would follow later.
    fn forget(&mut self, peer: &Peer, is_muted: bool, line: Line) {
        let guid = peer.guid;
        self.withheld.take_death(guid);
        self.release(guid);
        self.breaker.discount(guid);
        let before = self.state_or(peer, Settled::Skipped);
        let is_listed = !is_muted && self.lists(peer);
        let is_wanted = self.wants("port_forgotten") && (is_listed || before.awaits_return());
        if is_wanted {
            // Either state is news to the hook if the port is seen again.
            self.settled.set(guid, Settled::Unsure);
        }
        self.passed.push(Passed {
            line,
            change: Some(Change { guid, before }),
            is_wanted,
        });
    }

    fn release(&mut self, guid: Guid) {
        if let Some(at) = self.held_at.remove(&guid) {
            self.held.remove(&at);
            self.settled.unsaved.insert(guid);
        }
    }

    fn settle(&mut self, at: u64) {
        let Some(Held { line, peer, up, .. }) = self.held.remove(&at) else {
            return;
        };
        let guid = peer.guid;
        self.held_at.remove(&guid);
        let before = self.settled.get(guid).unwrap_or(Settled::Unsure);
        // A port can return under a name or LID that is not listed.
        let is_listed = self.lists(&peer) || (up && before.awaits_return());
        let after = match (up, is_listed) {
            (true, _) => Settled::Up,
            (false, true) => Settled::Down,
            (false, false) => skipped(before),
        };
        self.settled.set(guid, after);
        self.passed.push(Passed {
            line,
            change: Some(Change { guid, before }),
            is_wanted: is_listed && self.wants(if up { "port_up" } else { "port_down" }),
        });
    }

    fn may_fire(&self, origin: &Origin) -> bool {
        self.synced.contains(origin) && !self.breaker.is_tripped()
    }

    fn wants(&self, kind: &str) -> bool {
        self.hook.events.iter().any(|wanted| wanted == kind)
    }

    fn lists(&self, peer: &Peer) -> bool {
        self.targets.is_empty() || self.targets.has_port(peer)
    }
}

/// The state of a port after a death that the hook does not get.
fn skipped(before: Settled) -> Settled {
    match before.awaits_return() {
        true => Settled::Down,
        false => Settled::Skipped,
    }
}
