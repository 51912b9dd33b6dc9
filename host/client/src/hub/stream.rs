//! The reader's side of a watcher: registrations, the roster and the queue. No threads, no I/O.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use sa_core::id::Guid;

use super::queue::Queue;
use crate::event::PortChange;
use crate::source::{Demand, Update};
use crate::{
    Error, Event, Interest, Kind, Message, Node, Origin, Peer, Registration, Roster, State,
};

/// What a registration puts in the queue.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Audience {
    /// Nothing: it only makes the roster fill.
    Nobody,
    /// Events.
    Changes,
    /// Events, and all else that a copy of the roster is kept from.
    Relay,
    /// Events, and once the rows of each watching port. These ports' rows have been given.
    Snapshot(BTreeSet<Origin>),
}

#[derive(Debug)]
struct Entry {
    id: Registration,
    interest: Interest,
    audience: Audience,
    /// The first demand that held it.
    generation: u64,
    /// Its listed ports that were judged before it came, and of which it has yet to hear.
    untold: BTreeSet<Guid>,
}

#[derive(Debug, Default)]
pub(crate) struct Stream {
    entries: Vec<Entry>,
    roster: Roster,
    queue: Queue,
    /// The generations of the last demand that was made, applied, and told in full.
    demanded: u64,
    applied: u64,
    settled: u64,
    /// The first generation since which every port has been wanted, if every port is.
    all_ports_since: Option<u64>,
    simulated: bool,
    failure: Option<String>,
    ended: bool,
}

impl Stream {
    /// Adds a registration, and returns it with what the source must do now.
    pub(crate) fn register(
        &mut self,
        interest: Interest,
        audience: Audience,
    ) -> Result<(Registration, Arc<Demand>), Error> {
        // Numbered across watchers, so that one watcher never honours another's.
        static NEXT: AtomicU64 = AtomicU64::new(1);

        self.check_open()?;
        let mut demand = self.next_demand();
        interest.add_to(&mut demand);
        Error::check_lists(demand.ports.len(), demand.groups.len())?;
        self.demanded = demand.generation;
        let id = Registration(NEXT.fetch_add(1, Relaxed));
        self.entries.push(Entry {
            id,
            interest,
            audience,
            generation: demand.generation,
            untold: BTreeSet::new(),
        });
        Ok((id, demand.into()))
    }

    /// Removes a registration, and returns what the source must do now.
    pub(crate) fn unregister(&mut self, id: Registration) -> Result<Arc<Demand>, Error> {
        let at = self.entries.iter().position(|entry| entry.id == id);
        self.entries.remove(at.ok_or(Error::UnknownRegistration)?);
        let demand = self.next_demand();
        self.demanded = demand.generation;
        Ok(demand.into())
    }

    fn next_demand(&self) -> Demand {
        let mut demand = Demand {
            generation: self.demanded + 1,
            ..Demand::default()
        };
        for entry in &self.entries {
            entry.interest.add_to(&mut demand);
        }
        demand
    }

    pub(super) fn apply(&mut self, update: Update) {
        match update {
            Update::Event(event) => self.apply_event(event),
            Update::Diagnostic(diagnostic) => self.queue.push_diagnostic(diagnostic),
            Update::Applied(demand) => {
                self.note_known_ports(demand.generation);
                self.applied = demand.generation;
                if !demand.cables {
                    self.roster.forget_cables();
                }
                if demand.all_ports {
                    self.all_ports_since.get_or_insert(demand.generation);
                } else {
                    self.all_ports_since = None;
                    self.roster.retain(|guid| demand.ports.contains(&guid));
                }
            }
            Update::Settled => {
                self.settled = self.applied;
                self.tell_known_deaths();
                for origin in self.roster.origins().cloned().collect::<Vec<_>>() {
                    self.give_snapshots(&origin, SystemTime::now());
                }
            }
            Update::HandOver { from, to } => {
                self.apply_own(to.clone(), Kind::Handover { from: from.clone() });
                for entry in &mut self.entries {
                    if let Audience::Snapshot(given) = &mut entry.audience
                        && given.remove(&from)
                    {
                        given.insert(to.clone());
                    }
                }
            }
            Update::StartOver(origin) => {
                // A relay's copy of the roster must doubt them too.
                for old in self.roster.origins().cloned().collect::<Vec<_>>() {
                    for node in self.roster.nodes_of(&old).collect::<Vec<_>>() {
                        self.apply_own(
                            old.clone(),
                            Kind::PortState(Node {
                                state: State::Unknown,
                                ..node
                            }),
                        );
                    }
                }
                self.roster = Roster::default();
                self.roster.apply(&Event::new(
                    origin,
                    Kind::gap(crate::event::GapCause::Overflow),
                ));
            }
            Update::Retired(origin) => self.apply_own(origin, Kind::Retired {}),
            Update::Failed(reason) => _ = self.failure.get_or_insert(reason),
        }
    }

    fn apply_own(&mut self, origin: Origin, kind: Kind) {
        let simulated = self.simulated;
        self.apply_event(Event {
            simulated,
            ..Event::new(origin, kind)
        });
    }

    fn apply_event(&mut self, mut event: Event) {
        self.simulated = event.simulated;
        let before = match &event.kind {
            Kind::PortState(row) if row.state == State::Up => self.roster.node(row.peer.guid),
            _ => None,
        };
        // A port that was down has a `port_up` to come.
        let before = before.filter(|before| before.state != State::Down);
        self.roster.apply(&event);
        (event.kind).name_ends(|guid| self.roster.node(guid)?.peer.name);
        if let Kind::Synced { .. } = event.kind {
            self.give_snapshots(&event.origin, event.time);
        }
        let about_us = matches!(
            event.kind,
            Kind::Subscribed { .. }
                | Kind::SubscriptionRefused { .. }
                | Kind::LocalPort { .. }
                | Kind::Gap { .. }
                | Kind::Synced { .. }
                | Kind::Lost { .. }
        );
        let mut wanted = false;
        for entry in &mut self.entries {
            if entry.generation > self.applied || entry.audience == Audience::Nobody {
                continue;
            }
            let matches = match (&before, event.kind.peer()) {
                (Some(before), Some(now)) => entry.interest.gains(&before.peer, now),
                _ => entry.interest.matches(&event.kind),
            };
            if let Kind::PortDown(change) = &event.kind {
                entry.untold.remove(&change.peer.guid);
            }
            (event.contexts).extend(entry.interest.context().filter(|_| matches));
            wanted |= matches || about_us || entry.audience == Audience::Relay;
        }
        if wanted {
            self.queue.push_event(event);
        }
    }

    /// The source tells each death once, so a registration that comes later would not hear of it.
    fn note_known_ports(&mut self, applying: u64) {
        for entry in &mut self.entries {
            let is_new = (self.applied + 1..=applying).contains(&entry.generation);
            if is_new && entry.audience == Audience::Changes {
                let listed = entry.interest.listed_guids();
                entry.untold = listed
                    .filter(|&guid| self.roster.node(guid).is_some())
                    .collect();
            }
        }
    }

    fn tell_known_deaths(&mut self) {
        for entry in &mut self.entries {
            for guid in std::mem::take(&mut entry.untold) {
                let Some(((origin, _), node)) =
                    self.roster.best_view(guid).zip(self.roster.node(guid))
                else {
                    continue;
                };
                let death = Kind::PortDown(PortChange::new(node.peer, None));
                if node.state == State::Down && entry.interest.matches(&death) {
                    self.queue.push_event(Event {
                        simulated: self.simulated,
                        contexts: entry.interest.context().into_iter().collect(),
                        ..Event::new(origin.clone(), death)
                    });
                }
            }
        }
    }

    /// Queues the rows of `origin` for each registration that still waits for them.
    fn give_snapshots(&mut self, origin: &Origin, time: SystemTime) {
        for entry in &mut self.entries {
            if let Audience::Snapshot(given) = &mut entry.audience
                && entry.generation <= self.applied
                && given.insert(origin.clone())
            {
                let blank = Node::new(Peer::new(Default::default()), Default::default());
                let pattern = Event {
                    time,
                    simulated: self.simulated,
                    contexts: entry.interest.context().into_iter().collect(),
                    ..Event::new(origin.clone(), Kind::PortState(blank))
                };
                let rows = self.roster.nodes_of(origin);
                let rows = rows.filter(|node| entry.interest.has_port(&node.peer));
                self.queue.push_snapshot(pattern, rows.collect());
            }
        }
    }

    /// No more updates will come. What is queued can still be read, but no port can be judged.
    pub(super) fn end(&mut self) {
        self.ended = true;
        self.roster = Roster::default();
    }

    pub(crate) fn check_open(&self) -> Result<(), Error> {
        match &self.failure {
            _ if !self.ended => Ok(()),
            Some(reason) => Err(Error::Failed(reason.clone())),
            None => Err(Error::Closed),
        }
    }

    /// The next message, or why there will be none; `None` if one may yet come.
    pub(crate) fn next(&mut self) -> Option<Result<Message, Error>> {
        (self.queue.pop().map(Ok)).or_else(|| self.check_open().err().map(Err))
    }

    pub(crate) fn queued(&self) -> usize {
        self.queue.len()
    }

    pub(super) fn is_readable(&self) -> bool {
        self.queued() > 0 || self.ended
    }

    pub(crate) fn roster(&self) -> &Roster {
        &self.roster
    }

    pub(crate) fn demanded(&self) -> u64 {
        self.demanded
    }

    /// Whether the demand of this generation has been told in full, and no gap is open.
    pub(crate) fn is_synced(&self, generation: u64) -> bool {
        self.settled >= generation && !self.roster.has_gap()
    }

    /// Whether the roster has a row for every port, so that a name's rows are all there.
    pub(crate) fn has_all_ports(&self) -> bool {
        (self.all_ports_since).is_some_and(|generation| self.settled >= generation)
    }
}
