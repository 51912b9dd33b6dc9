//! A fabric, its watchers and one reader, on a clock that the test turns.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use ibwatch_client::event::{GapCause, PortChange};
use ibwatch_client::plumbing::{Audience, Replies, Stream};
use ibwatch_client::source::{Answers, Update};
use ibwatch_client::{
    Event, Gid, Guid, Interest, Kind, Lid, Node, Options, Origin, Peer, Reachability, Roster, State,
};
use serde_json::json;

use crate::follow::{Loader, PROFILE, Selector, TIMEOUT};
use crate::message::{Batch, PULSE_EVERY, Part, Pulse};

pub(super) const PORTS: u64 = 4;
pub(super) const STEP: Duration = Duration::from_millis(100);
/// A Report takes up to this many steps to reach a journal.
const MAX_DELAY: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Health {
    Healthy,
    /// It watches, but its message in flight does not arrive.
    Lagging,
    Blind,
    Dead,
}

struct Daemon {
    name: String,
    origin: Origin,
    health: Health,
    was_always_healthy: bool,
    full_member: bool,
    reports: VecDeque<(Duration, Kind)>,
    journal: Vec<Event>,
    /// Its roster when its journal began.
    first: Roster,
    ports: Roster,
    synced: bool,
    published: u64,
    in_flight: Option<Batch>,
    pulse_at: Duration,
    /// When it was last seen alive, and whether it is synced as far as the stream shows.
    shown: (Duration, bool),
}

pub(super) struct Cluster {
    pub(super) selector: Selector,
    pub(super) events: Vec<Event>,
    /// Whether the stream loses every batch that has events.
    pub(super) drops_events: bool,
    daemons: Vec<Daemon>,
    truth: Roster,
    changes: u32,
    reader: Stream,
    /// Whether the reader has had a `gap`, and no `synced` since.
    pub(super) is_in_gap: bool,
    seen: usize,
    now: Duration,
    rng: fastrand::Rng,
}

pub(super) fn port_of(peer: &Peer) -> u64 {
    peer.guid.0
}

fn peer(port: u64) -> Peer {
    Peer::new(Gid::new(Gid::DEFAULT_PREFIX, Guid(port)))
}

fn origin(index: usize) -> Origin {
    let device = format!("mlx5_{index}").as_str().into();
    Origin { device, port: 1 }
}

fn subscribed() -> Kind {
    let subscribed = json!({"event": "subscribed", "sm_lid": 1, "traps": [64, 65, 128]});
    serde_json::from_value(subscribed).unwrap()
}

fn roster_of(origin: &Origin, nodes: impl Iterator<Item = Node>) -> Roster {
    let head = [subscribed(), Kind::synced(0, 0, Duration::ZERO)];
    let mut roster = Roster::for_relay();
    for kind in head.into_iter().chain(nodes.map(Kind::PortState)) {
        roster.apply(&Event::new(origin.clone(), kind));
    }
    roster
}

fn last_state(roster: &Roster, guid: Guid) -> Option<State> {
    roster.best_view(guid)?.1.state(guid)
}

fn change(peer: Peer, state: State) -> Kind {
    match state {
        State::Down => Kind::PortDown(PortChange::new(peer, None)),
        _ => Kind::PortUp(PortChange::new(peer, None)),
    }
}

impl Daemon {
    fn new(index: usize, truth: &Roster, now: Duration) -> Self {
        let up = truth.nodes().filter(|node| node.state == State::Up);
        let first = roster_of(&origin(index), up);
        let ports = first.clone();
        Self {
            name: format!("w{index}"),
            origin: origin(index),
            health: Health::Healthy,
            was_always_healthy: true,
            full_member: true,
            reports: VecDeque::new(),
            journal: Vec::new(),
            first,
            ports,
            synced: true,
            published: 0,
            in_flight: None,
            pulse_at: now,
            shown: (now, true),
        }
    }

    fn note(&mut self, kind: Kind) {
        let mut event = Event::new(self.origin.clone(), kind);
        event.seq = self.journal.len() as u64 + 1;
        self.ports.apply(&event);
        self.journal.push(event);
    }

    fn batch(&self, after: u64, seq: u64) -> Batch {
        let all = self.journal[after as usize..seq as usize].iter().cloned();
        let (rows, events) = all.partition(|event| matches!(event.kind, Kind::ProblemState { .. }));
        Batch {
            after,
            seq,
            events,
            rows,
            pulse: None,
        }
    }

    /// Like the publisher, it has one message in flight. A backlog leaves an event at a time.
    fn compose(&mut self, now: Duration) -> Option<Batch> {
        let after = self.published;
        if after < self.journal.len() as u64 {
            self.published += 1;
            return Some(self.batch(after, after + 1));
        }
        let pulse = Pulse {
            synced: self.synced,
            state_at: Some(1),
            full_member: self.full_member,
            ..Pulse::default()
        };
        (now >= self.pulse_at).then(|| Batch {
            pulse: Some(pulse),
            ..self.batch(after, after)
        })
    }

    fn load(&self, seq: u64) -> Loader {
        let mut loader = Loader::default();
        for part in Part::divide(0, &self.first, &self.origin, true, 1) {
            loader.take_part(part);
        }
        loader.take_batch(&self.batch(0, seq));
        loader
    }
}

impl Cluster {
    pub(super) fn new(watchers: usize, seed: u64) -> Self {
        let nodes = (1..=PORTS).map(|port| Node::new(peer(port), State::Up));
        let truth = roster_of(&origin(0), nodes);
        let (options, mut reader) = (Options::default(), Stream::default());
        let (_, demand) = reader
            .register(Interest::everything(), Audience::Changes)
            .unwrap();
        reader.apply(SystemTime::UNIX_EPOCH, options.begin(Some(&PROFILE)));
        reader.apply(SystemTime::UNIX_EPOCH, Update::Applied(demand));
        let mut selector = Selector::new(&options);
        selector.start(Duration::ZERO);
        selector.handle_connected(Duration::ZERO);
        let daemons = (0..watchers).map(|index| Daemon::new(index, &truth, Duration::ZERO));
        Self {
            selector,
            events: Vec::new(),
            drops_events: false,
            daemons: daemons.collect(),
            truth,
            changes: 0,
            reader,
            is_in_gap: false,
            seen: 0,
            now: Duration::ZERO,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    /// Kills a live port, or revives a dead one.
    pub(super) fn toggle(&mut self, port: u64) {
        let mut peer = peer(port);
        peer.lid = Some(Lid(self.changes + 1));
        let state = if self.is_down(port) {
            State::Up
        } else {
            State::Down
        };
        self.happen(change(peer, state));
    }

    pub(super) fn link_changed(&mut self) {
        let kind = json!({"event": "link_changed", "trap": 128, "lid": self.changes + 1});
        self.happen(serde_json::from_value(kind).unwrap());
    }

    fn happen(&mut self, kind: Kind) {
        self.changes += 1;
        self.truth.apply(&Event::new(origin(0), kind.clone()));
        for daemon in self.daemons.iter_mut().filter(|daemon| daemon.synced) {
            let due = self.now + STEP * self.rng.u32(..MAX_DELAY);
            daemon.reports.push_back((due, kind.clone()));
        }
    }

    pub(super) fn set(&mut self, index: usize, health: Health) {
        let daemon = &mut self.daemons[index];
        daemon.health = health;
        daemon.was_always_healthy &= health == Health::Healthy;
        let sees = matches!(health, Health::Healthy | Health::Lagging);
        match (std::mem::replace(&mut daemon.synced, sees), sees) {
            (true, false) => {
                daemon.reports.clear();
                daemon.note(Kind::gap(GapCause::SaSilent));
            }
            (false, true) => {
                daemon.note(subscribed());
                for node in self.truth.nodes() {
                    if last_state(&daemon.ports, node.peer.guid) != Some(node.state) {
                        daemon.note(change(node.peer.clone(), node.state));
                    }
                    // It may have missed a death and a return, and so the last one's number.
                    daemon.note(Kind::PortState(node.clone()));
                }
                daemon.note(Kind::synced(0, 0, Duration::ZERO));
            }
            _ => {}
        }
    }

    /// Adds an event to the journal of one watcher alone.
    pub(super) fn note(&mut self, index: usize, kind: Kind) {
        self.daemons[index].note(kind);
    }

    /// The reader's mutes and problems.
    pub(super) fn findings(&self) -> Vec<Kind> {
        self.reader.roster().findings().collect()
    }

    /// Replaces a watcher with one that has no history.
    pub(super) fn start_afresh(&mut self, index: usize, full_member: bool) {
        self.daemons[index] = Daemon {
            full_member,
            ..Daemon::new(index, &self.truth, self.now)
        };
    }

    pub(super) fn run(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end {
            self.now += STEP;
            (0..self.daemons.len()).for_each(|index| self.turn(index));
            self.selector.handle_tick(self.now);
            let time = SystemTime::UNIX_EPOCH + self.now;
            for update in self.selector.updates.drain(..) {
                self.reader.apply(time, update);
            }
            if let Some(questions) = self.reader.poll_questions() {
                let replies =
                    Replies::new(questions.id, self.ask(&questions.ports), Answers::default());
                self.reader.apply(time, Update::Replies(replies));
            }
            while let Some(message) = self.reader.poll_message() {
                let Some(event) = message.unwrap().into_event() else {
                    continue;
                };
                if let Kind::Gap { .. } | Kind::Synced { .. } = event.kind {
                    self.is_in_gap = matches!(event.kind, Kind::Gap { .. });
                }
                self.events.push(event);
            }
        }
    }

    /// What the followed watcher answers.
    fn ask(&self, ports: &[Guid]) -> Answers {
        let (name, _) = self.selector.followed().unwrap();
        let daemon = self
            .daemons
            .iter()
            .find(|daemon| daemon.name == name)
            .unwrap();
        let states = ports.iter().map(|guid| match self.is_down(guid.0) {
            true => Reachability::Unreachable,
            false => Reachability::Reachable,
        });
        Answers::new(states.collect(), daemon.full_member)
    }

    fn turn(&mut self, index: usize) {
        let (daemon, now) = (&mut self.daemons[index], self.now);
        while daemon.reports.front().is_some_and(|(due, _)| *due <= now) {
            let (_, kind) = daemon.reports.pop_front().unwrap();
            daemon.note(kind);
        }
        while daemon.health != Health::Dead {
            daemon.in_flight = daemon.in_flight.take().or_else(|| daemon.compose(now));
            let Some(batch) = daemon
                .in_flight
                .take_if(|_| daemon.health != Health::Lagging)
            else {
                return;
            };
            if batch.pulse.is_some() {
                (daemon.shown.0, daemon.pulse_at) = (now, now + PULSE_EVERY);
            }
            match batch.events.first().map(|event| &event.kind) {
                Some(_) if self.drops_events => continue,
                Some(Kind::Gap { .. }) => daemon.shown.1 = false,
                Some(Kind::Synced { .. }) => daemon.shown.1 = true,
                _ => {}
            }
            if now < daemon.shown.0 + TIMEOUT {
                daemon.shown.0 = now;
            }
            let seq = batch.seq;
            if (self.selector.handle_batch(now, &daemon.name, batch, true)).is_some() {
                let state = daemon.load(seq).finish(seq);
                self.selector.handle_state(now, &daemon.name, state);
            }
            // The others' messages come between those of a backlog.
            if self.rng.u8(..4) == 0 {
                return;
            }
        }
    }

    /// The reader's events since the last call, in brief and without rows.
    pub(super) fn new_events(&mut self) -> Vec<String> {
        let seen = std::mem::replace(&mut self.seen, self.events.len());
        let brief = |event: &Event| match (&event.kind, event.kind.peer()) {
            (Kind::PortState(_), _) => None,
            (Kind::Gap { cause, .. }, _) => Some(format!("gap {cause}")),
            (kind, Some(peer)) => Some(format!("{} {}", kind.name(), port_of(peer))),
            (kind, None) => Some(kind.name().into()),
        };
        self.events[seen..].iter().filter_map(brief).collect()
    }

    pub(super) fn is_down(&self, port: u64) -> bool {
        last_state(&self.truth, Guid(port)) == Some(State::Down)
    }

    /// What the reader's caller believes.
    pub(super) fn state(&self, port: u64) -> State {
        self.reader.roster().node(Guid(port)).unwrap().state
    }

    /// Whether the stream shows a watcher that is both alive and synced.
    pub(super) fn someone_can_see(&self) -> bool {
        let can_see = |(heard, synced)| synced && self.now < heard + TIMEOUT;
        self.daemons.iter().any(|daemon| can_see(daemon.shown))
    }

    pub(super) fn someone_was_always_healthy(&self) -> bool {
        self.daemons.iter().any(|daemon| daemon.was_always_healthy)
    }
}
