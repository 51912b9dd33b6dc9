//! The caller's side of a watcher: registrations, the replica and the queue. No threads, no I/O.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use super::derive::Trigger;
use super::queue::Queue;
use crate::replica::{Output, Replica};
use crate::source::relay::Questions;
use crate::source::{Demand, Update};
use crate::{
    Error, Event, Interest, Kind, Matches, Message, Node, Origin, Peer, Registration, Roster,
    State, Target, TargetSet,
};

/// The outputs that the buffer keeps room for. The memory of a large snapshot is given back.
const RESTING_CAPACITY: usize = 64;

/// What a registration puts in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// Nothing: it only makes the roster fill.
    Nobody,
    /// Events.
    Changes,
    /// Events, and all else that a copy of the roster is kept from.
    Relay,
    /// Events, and once the rows of each watching port.
    Snapshot,
    /// Events about the watcher, and those of its [`Deriver`](super::derive::Deriver).
    Derived,
}

#[derive(Debug)]
struct Entry {
    id: Registration,
    interest: Interest,
    audience: Audience,
    /// The first demand that held it.
    generation: u64,
    /// The watching ports whose rows it has been given.
    has_rows_of: BTreeSet<Origin>,
    trigger: Option<Trigger>,
}

/// Takes a source's updates, and gives each registration its messages.
#[derive(Debug, Default)]
pub struct Stream {
    entries: Vec<Entry>,
    replica: Replica,
    outputs: Vec<Output>,
    queue: Queue,
    /// The generations of the last demand that was made, applied, and reported in full.
    demanded: u64,
    applied: u64,
    settled: u64,
    /// The first generation since which every port has been wanted, if every port is.
    all_ports_since: Option<u64>,
    failure: Option<String>,
    ended: bool,
    /// The roster at the end. Nothing is answered from it.
    final_roster: Option<Roster>,
}

impl Stream {
    /// Adds a registration, and returns it with what the source must do now.
    pub fn register(
        &mut self,
        mut interest: Interest,
        audience: Audience,
    ) -> Result<(Registration, Arc<Demand>), Error> {
        // Numbered across watchers, so that one watcher never accepts another's.
        static NEXT: AtomicU64 = AtomicU64::new(1);

        self.check_open()?;
        if audience != Audience::Changes {
            interest = interest.with_roster();
        }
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
            has_rows_of: BTreeSet::new(),
            trigger: None,
        });
        Ok((id, demand.into()))
    }

    /// Adds a registration whose deriver is due at each change of `targets`.
    pub(crate) fn register_derived(
        &mut self,
        interest: Interest,
        targets: TargetSet,
    ) -> Result<(Registration, Arc<Demand>), Error> {
        let registered = self.register(interest, Audience::Derived)?;
        if let Some(entry) = self.entries.last_mut() {
            entry.trigger = Some(Trigger::new(targets));
        }
        Ok(registered)
    }

    pub(super) fn trigger(&mut self, id: Registration) -> Option<&mut Trigger> {
        let entry = self.entries.iter_mut().find(|entry| entry.id == id)?;
        entry.trigger.as_mut()
    }

    fn triggers(&mut self) -> impl Iterator<Item = &mut Trigger> {
        let entries = self.entries.iter_mut();
        entries.filter_map(|entry| entry.trigger.as_mut())
    }

    pub(crate) fn stop_deriving(&mut self) {
        for entry in &mut self.entries {
            entry.trigger = None;
        }
    }

    pub(super) fn queue_derived(&mut self, id: Registration, message: Message) {
        match message {
            Message::Event(mut event) => {
                event.simulated = self.replica.is_simulated();
                self.queue_for(id, event);
            }
            Message::Diagnostic(diagnostic) => self.queue.push_diagnostic(diagnostic),
        }
    }

    fn queue_for(&mut self, id: Registration, mut event: Event) {
        if let Some(entry) = self.entries.iter().find(|entry| entry.id == id) {
            event.contexts.extend(entry.interest.context());
            self.queue.push_event(event);
        }
    }

    /// Removes a registration, and returns what the source must do now.
    pub fn unregister(&mut self, id: Registration) -> Result<Arc<Demand>, Error> {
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

    /// Takes one update from the source. `now` dates the events that the replica derives.
    pub fn apply(&mut self, now: SystemTime, update: Update) {
        match &update {
            _ if self.ended => return,
            Update::Applied(demand) => self.begin_demand(demand),
            Update::Failed(reason) => _ = self.failure.get_or_insert_with(|| reason.clone()),
            _ => {}
        }
        self.replica.handle(now, update);
        let mut outputs = std::mem::take(&mut self.outputs);
        self.replica.swap_outputs(&mut outputs);
        for output in outputs.drain(..) {
            self.deliver(now, output);
        }
        outputs.shrink_to(RESTING_CAPACITY);
        self.outputs = outputs;
    }

    /// Questions for the source to put to the SA. Each set must get its [`Update::Replies`].
    pub fn poll_questions(&mut self) -> Option<Questions> {
        self.replica.poll_questions()
    }

    pub(super) fn is_asking(&self, id: u64) -> bool {
        self.replica.is_asking(id)
    }

    fn begin_demand(&mut self, demand: &Demand) {
        let new = self.applied + 1..=demand.generation;
        let mut audiences = self.entries.iter().map(|entry| entry.audience);
        let has_relay = audiences.any(|audience| audience == Audience::Relay);
        for entry in &self.entries {
            match entry.audience {
                _ if !new.contains(&entry.generation) => {}
                // It shares the queue, and would pass an old death on as a new one.
                Audience::Changes | Audience::Snapshot if has_relay => {}
                Audience::Changes | Audience::Snapshot if entry.interest.is_narrowed() => {
                    let gets_rows = entry.audience == Audience::Snapshot;
                    let interest = entry.interest.clone();
                    self.replica.add_list(entry.id, interest, gets_rows);
                }
                Audience::Relay => {
                    let roster = self.replica.roster();
                    // The source will not send again what it has sent to other registrations.
                    if roster.active_views().any(|(_, view)| view.port_count() > 0)
                        || self.applied > 0 && roster.findings().next().is_some()
                    {
                        let state = roster.snapshot(self.replica.is_simulated());
                        state.for_each(|event| self.queue.push_event(event));
                    }
                }
                _ => {}
            }
        }
        self.applied = demand.generation;
        self.replica.emits_all_rows = has_relay;
        let since = self.all_ports_since.unwrap_or(demand.generation);
        self.all_ports_since = demand.all_ports.then_some(since);
    }

    fn deliver(&mut self, now: SystemTime, output: Output) {
        if let Output::Event(event) | Output::Row(event, _) | Output::LateRow(event) = &output {
            self.triggers().for_each(|it| it.observe(&event.kind));
        }
        match output {
            Output::Event(event) => {
                match &event.kind {
                    Kind::Synced { .. } => self.queue_rows(&event.origin, event.time),
                    Kind::Handover { from } => {
                        for entry in &mut self.entries {
                            if entry.has_rows_of.remove(from) {
                                entry.has_rows_of.insert(event.origin.clone());
                            }
                        }
                    }
                    _ => {}
                }
                let is_for_all = event.kind.is_about_watcher();
                self.queue_event(event, is_for_all, |entry, event| {
                    entry.interest.matches(&event.kind)
                });
            }
            Output::Row(event, _) if event.kind.peer().is_none() => {
                self.queue_event(event, false, |entry, event| {
                    entry.interest.wants_reading(&event.kind)
                });
            }
            Output::Row(event, previous) => self.queue_event(event, false, |entry, event| {
                event.kind.peer().is_some_and(|now| match &previous {
                    Some(previous) => entry.interest.gains(previous, now),
                    // A listed port that was judged only after the snapshot.
                    None => {
                        entry.has_rows_of.contains(&event.origin)
                            && entry.interest.is_narrowed()
                            && entry.interest.has_port(now)
                    }
                })
            }),
            Output::LateRow(event) => self.queue_event(event, false, |entry, event| {
                let is_wanted = |peer| entry.interest.has_port(peer);
                entry.has_rows_of.contains(&event.origin)
                    && event.kind.peer().is_some_and(is_wanted)
            }),
            Output::Listed(id, event) => self.queue_for(id, event),
            Output::Diagnostic(diagnostic) => self.queue.push_diagnostic(diagnostic),
            Output::Settled => {
                self.settled = self.applied;
                self.triggers().for_each(Trigger::fire);
                for origin in self.roster().origins().cloned().collect::<Vec<_>>() {
                    self.queue_rows(&origin, now);
                }
            }
        }
    }

    fn queue_event(
        &mut self,
        mut event: Event,
        is_for_all: bool,
        matches: impl Fn(&Entry, &Event) -> bool,
    ) {
        let mut is_wanted = false;
        for entry in &self.entries {
            if entry.generation > self.applied || entry.audience == Audience::Nobody {
                continue;
            }
            let matches = entry.audience != Audience::Derived && matches(entry, &event);
            let context = entry.interest.context().filter(|_| matches);
            event.contexts.extend(context);
            is_wanted |= matches || is_for_all || entry.audience == Audience::Relay;
        }
        if is_wanted {
            self.queue.push_event(event);
        }
    }

    /// Queues the rows of `origin` for each registration that still waits for them.
    fn queue_rows(&mut self, origin: &Origin, time: SystemTime) {
        for entry in &mut self.entries {
            if entry.audience == Audience::Snapshot
                && entry.generation <= self.applied
                && entry.has_rows_of.insert(origin.clone())
            {
                let blank = Node::new(Peer::new(Default::default()), Default::default());
                let pattern = Event {
                    time,
                    simulated: self.replica.is_simulated(),
                    contexts: entry.interest.context().into_iter().collect(),
                    ..Event::new(origin.clone(), Kind::PortState(blank))
                };
                let rows = self.replica.roster().nodes_of(origin);
                let rows = rows.filter(|node| entry.interest.has_port(&node.peer));
                self.queue.push_snapshot(pattern, rows.collect());
            }
        }
    }

    /// No more updates will come. What is queued can still be read, but no port can be judged.
    pub(crate) fn end(&mut self) {
        self.ended = true;
        self.stop_deriving();
        self.final_roster = Some(self.last_roster());
        self.replica = Replica::default();
    }

    /// The roster as it is now, or as it was at the end.
    pub(crate) fn last_roster(&self) -> Roster {
        self.final_roster.as_ref().unwrap_or(self.roster()).share()
    }

    pub(crate) fn check_open(&self) -> Result<(), Error> {
        match &self.failure {
            _ if !self.ended => Ok(()),
            Some(reason) => Err(Error::Failed(reason.clone())),
            None => Err(Error::Closed),
        }
    }

    /// The next message, or why there will be none; `None` if one may yet come.
    pub fn poll_message(&mut self) -> Option<Result<Message, Error>> {
        let message = self.queue.pop().map(Ok);
        message.or_else(|| self.check_open().err().map(Err))
    }

    pub(crate) fn queued(&self) -> usize {
        self.queue.len()
    }

    pub(super) fn is_readable(&self) -> bool {
        self.queued() > 0 || self.ended
    }

    /// What the reader will know once it has taken the queued messages.
    pub fn roster(&self) -> &Roster {
        self.replica.roster()
    }

    /// As [`Watcher::source_judges_health`](crate::Watcher::source_judges_health).
    pub fn source_judges_health(&self) -> Option<bool> {
        self.replica.source_judges_health()
    }

    /// The state of `target`. It is unknown unless the registrations cover every port that it names.
    pub fn state(&self, target: &Target) -> State {
        self.states(std::slice::from_ref(target))[0]
    }

    /// The [`state`](Self::state) of each target.
    pub fn states(&self, targets: &[Target]) -> Vec<State> {
        let has_all_ports = self.has_all_ports();
        let mut states = self.roster().states(targets);
        // Without all the ports, a name or a LID can only be shown to be up.
        let mut unproven = Vec::new();
        for (target, state) in targets.iter().zip(&mut states) {
            match target.guid() {
                Some(guid) if self.replica.wants(guid) && !self.replica.is_unjudged(guid) => {}
                None if has_all_ports => {}
                None if *state == State::Up => unproven.push(target.clone()),
                _ => *state = State::Unknown,
            }
        }
        if !unproven.is_empty() {
            let is_proof =
                |node: &Node| node.state == State::Up && self.replica.wants(node.peer.guid);
            let proofs = Matches::new(&unproven, &mut self.roster().nodes().filter(is_proof));
            for (target, state) in targets.iter().zip(&mut states) {
                if target.guid().is_none() && proofs.positions(target).is_empty() {
                    *state = State::Unknown;
                }
            }
        }
        states
    }

    /// Whether every port is wanted, and has been reported.
    pub(super) fn has_all_ports(&self) -> bool {
        self.all_ports_since
            .is_some_and(|since| self.settled >= since)
    }

    pub(crate) fn demanded(&self) -> u64 {
        self.demanded
    }

    /// Whether the demand of this generation has been reported in full, and no gap is open.
    pub(crate) fn is_synced(&self, generation: u64) -> bool {
        self.settled >= generation && !self.roster().has_gap()
    }
}
