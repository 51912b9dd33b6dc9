//! Compares a hook's settled states with the roster.
//!
//! Events alone cannot make a hook converge: the journal may lack some that the hook has got, and
//! may have deleted some that it has not. The roster decides each port's state. This only finds
//! the ports whose state the hook has yet to get.

use std::collections::BTreeSet;
use std::time::Instant;

use ibwatch_client::event::PortChange;
use ibwatch_client::{Event, Guid, Kind, State};

use super::{Gate, MAX_TRACKED, Muted, Passed, Settled};
use crate::journal::Line;
use crate::snapshot::Snapshot;

impl Gate<'_> {
    /// Holds a change for each port whose settled state is not its state in `snapshot`, which
    /// must be as of the last event that was taken.
    pub(in crate::hooks) fn reconcile(&mut self, now: Instant, snapshot: &Snapshot, muted: &Muted) {
        let roster = &snapshot.roster;
        let synced = roster.views().filter(|(_, view)| view.is_synced());
        self.synced = synced.map(|(origin, _)| origin.clone()).collect();
        for guid in self.old_deaths.take().into_iter().flatten() {
            self.settled.get_or_set(guid, Settled::Skipped);
        }
        match self.unchecked.replace(BTreeSet::new()) {
            Some(ports) => {
                for guid in ports {
                    self.reconcile_port(now, snapshot, muted, guid);
                }
            }
            None => {
                for (guid, _) in roster.views().flat_map(|(_, view)| view.states()) {
                    self.reconcile_port(now, snapshot, muted, guid);
                }
                // Under their own numbers they would move the hook's cursor back.
                let (seq, lines) = (snapshot.seq, self.withheld.take_unmuted(muted));
                self.passed.extend(lines.into_iter().map(|line| Passed {
                    line: Line { seq, ..line },
                    change: None,
                    is_wanted: true,
                }));
            }
        }
        if self.settled.len() > MAX_TRACKED {
            self.settled.retain(|guid| roster.best_view(guid).is_some());
        }
    }

    fn reconcile_port(&mut self, now: Instant, snapshot: &Snapshot, muted: &Muted, guid: Guid) {
        let Some((origin, view)) = snapshot.roster.best_view(guid) else {
            return;
        };
        if self.has_lost_some
            && self.settled.get(guid).is_none()
            && let Some(node) = view.port(guid).filter(|node| self.lists(&node.peer))
        {
            self.settled.set(node.peer.guid, Settled::Unsure);
        }
        let up = match view.state(guid) {
            _ if !view.is_synced() => return,
            Some(State::Up) => true,
            Some(State::Down) => false,
            _ => return self.release(guid),
        };
        if up {
            self.breaker.discount(guid);
        }
        let is_settled = self.settled.get(guid).unwrap_or(Settled::Up).is(up);
        if !is_settled && muted.has_port(guid) {
            return self.withhold(guid, up);
        }
        let held = self.held_at.get(&guid).and_then(|at| self.held.get_mut(at));
        if let Some(held) = held.filter(|held| held.up == up && !is_settled) {
            return held.origin.clone_from(origin);
        }
        self.release(guid);
        let Some(node) = (!is_settled).then(|| view.port(guid)).flatten() else {
            return;
        };
        let change = PortChange::new(node.peer.clone(), None);
        let kind = match up {
            true => Kind::PortUp(change),
            false => Kind::PortDown(change),
        };
        // Like a row of the socket's state, it has the number of the newest event.
        let mut event = Event::new(origin.clone(), kind);
        (event.seq, event.simulated) = (snapshot.seq, snapshot.simulated == Some(true));
        let json = serde_json::to_string(&event).expect("an event has only text for keys");
        let (seq, json) = (event.seq, json.into());
        self.change(now, origin, &node.peer, (up, true), Line { seq, json });
    }
}
