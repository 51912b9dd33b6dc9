//! A fabric, its watchers and one reader, on a clock that the test turns.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ibwatch_client::event::{GapCause, PortChange};
use ibwatch_client::source::{Demand, Update};
use ibwatch_client::{
    Event, Gid, Guid, Kind, Lid, Node, NodeType, Options, Origin, Peer, Roster, State,
};
use serde_json::json;

use crate::follow::mirror::Ports;
use crate::follow::{Follower, Loader, Story, TIMEOUT};
use crate::message::{Batch, PULSE_EVERY, Part, Pulse};

pub(super) const PORTS: u64 = 4;
pub(super) const STEP: Duration = Duration::from_millis(100);
/// A Report takes up to this many steps to reach a journal.
const MAX_DELAY: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Health {
    Well,
    /// It watches, but its message in flight does not arrive.
    Lagging,
    Blind,
    Dead,
}

struct Daemon {
    name: String,
    origin: Origin,
    health: Health,
    was_always_well: bool,
    full_member: bool,
    reports: VecDeque<(Duration, Kind)>,
    journal: Vec<Event>,
    /// Its roster when its journal began.
    first: Vec<Node>,
    ports: Ports,
    synced: bool,
    published: u64,
    in_flight: Option<Batch>,
    pulse_at: Duration,
    /// When it last showed life, and whether it is synced as far as the stream shows.
    shown: (Duration, bool),
}

pub(super) struct Cluster {
    pub(super) follower: Follower,
    pub(super) told: Vec<Event>,
    /// Whether the stream loses every batch that has events.
    pub(super) drops_events: bool,
    daemons: Vec<Daemon>,
    truth: Ports,
    changes: u32,
    roster: Roster,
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

fn change(peer: Peer, state: State) -> Kind {
    match state {
        State::Down => Kind::PortDown(PortChange::new(peer, None)),
        _ => Kind::PortUp(PortChange::new(peer, None)),
    }
}

impl Daemon {
    fn new(index: usize, truth: &Ports, now: Duration) -> Self {
        let up = truth.0.values().filter(|node| node.state == State::Up);
        let (first, mut ports) = (up.cloned().collect::<Vec<_>>(), Ports::default());
        ports.extend(first.clone());
        Self {
            name: format!("w{index}"),
            origin: Origin {
                device: format!("mlx5_{index}").as_str().into(),
                port: 1,
            },
            health: Health::Well,
            was_always_well: true,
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
        self.ports.apply(&kind);
        let mut event = Event::new(self.origin.clone(), kind);
        event.seq = self.journal.len() as u64 + 1;
        self.journal.push(event);
    }

    fn batch(&self, after: u64, seq: u64) -> Batch {
        Batch {
            after,
            seq,
            events: self.journal[after as usize..seq as usize].to_vec(),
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
        let subscribed = json!({"event": "subscribed", "sm_lid": 1, "traps": [64, 65]});
        let subscribed = Event::new(
            self.origin.clone(),
            serde_json::from_value(subscribed).unwrap(),
        );
        let mut loader = Loader::default();
        for (index, node) in self.first.iter().enumerate() {
            loader.take_part(Part {
                seq: 0,
                part: index + 1,
                parts: self.first.len(),
                origin: self.origin.clone(),
                synced: true,
                subscribed: Some(subscribed.clone()),
                ports: vec![node.clone()],
            });
        }
        loader.take_batch(&self.batch(0, seq));
        loader
    }
}

impl Cluster {
    pub(super) fn new(watchers: usize, seed: u64) -> Self {
        let mut truth = Ports::default();
        truth.extend((1..=PORTS).map(|port| {
            let mut node = Node::new(peer(port), State::Up);
            node.node_type = Some(NodeType::Ca);
            node
        }));
        let mut follower = Follower::new(Story::new(Options::default()));
        let mut demand = Demand::default();
        demand.all_ports = true;
        follower.story.want(Arc::new(demand));
        follower.handle_connected(Duration::ZERO);
        let daemons = (0..watchers).map(|index| Daemon::new(index, &truth, Duration::ZERO));
        Self {
            follower,
            told: Vec::new(),
            drops_events: false,
            daemons: daemons.collect(),
            truth,
            changes: 0,
            roster: Roster::default(),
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
        self.truth.apply(&kind);
        for daemon in self.daemons.iter_mut().filter(|daemon| daemon.synced) {
            let due = self.now + STEP * self.rng.u32(..MAX_DELAY);
            daemon.reports.push_back((due, kind.clone()));
        }
    }

    pub(super) fn set(&mut self, index: usize, health: Health) {
        let daemon = &mut self.daemons[index];
        daemon.health = health;
        daemon.was_always_well &= health == Health::Well;
        let sees = matches!(health, Health::Well | Health::Lagging);
        match (std::mem::replace(&mut daemon.synced, sees), sees) {
            (true, false) => {
                daemon.reports.clear();
                daemon.note(Kind::gap(GapCause::SaSilent));
            }
            (false, true) => {
                for node in self.truth.0.values() {
                    if daemon.ports.state(node.peer.guid) != Some(node.state) {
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
            self.follower.handle_tick(self.now);
            for update in self.follower.story.updates.drain(..) {
                match update {
                    Update::Event(event) => {
                        self.roster.apply(&event);
                        self.told.push(event);
                    }
                    Update::HandOver { from, to } => self.roster.hand_over(&from, &to),
                    _ => {}
                }
            }
        }
    }

    fn turn(&mut self, index: usize) {
        let (daemon, now) = (&mut self.daemons[index], self.now);
        while daemon.reports.front().is_some_and(|(due, _)| *due <= now) {
            let (_, kind) = daemon.reports.pop_front().unwrap();
            daemon.note(kind);
        }
        while daemon.health != Health::Dead {
            daemon.in_flight = daemon.in_flight.take().or_else(|| daemon.compose(now));
            let Some(batch) = (daemon.in_flight).take_if(|_| daemon.health != Health::Lagging)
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
            if (self.follower.handle_batch(now, &daemon.name, batch, true)).is_some() {
                let mirror = daemon.load(seq).finish(seq);
                self.follower.handle_state(now, &daemon.name, mirror);
            }
            // The others' messages come between those of a backlog.
            if self.rng.u8(..4) == 0 {
                return;
            }
        }
    }

    /// The reader's events since the last call, in brief and without rows.
    pub(super) fn news(&mut self) -> Vec<String> {
        let seen = std::mem::replace(&mut self.seen, self.told.len());
        let brief = |event: &Event| match (&event.kind, event.kind.peer()) {
            (Kind::PortState(_), _) => None,
            (Kind::Gap { cause, .. }, _) => Some(format!("gap {cause}")),
            (kind, Some(peer)) => Some(format!("{} {}", kind.name(), port_of(peer))),
            (kind, None) => Some(kind.name().into()),
        };
        self.told[seen..].iter().filter_map(brief).collect()
    }

    pub(super) fn is_down(&self, port: u64) -> bool {
        self.truth.state(Guid(port)) == Some(State::Down)
    }

    /// What the reader's caller believes.
    pub(super) fn state(&self, port: u64) -> State {
        self.roster.node(Guid(port)).unwrap().state
    }

    /// Whether the stream shows a watcher that is both alive and synced.
    pub(super) fn someone_can_see(&self) -> bool {
        let can_see = |(heard, synced)| synced && self.now < heard + TIMEOUT;
        self.daemons.iter().any(|daemon| can_see(daemon.shown))
    }

    pub(super) fn someone_was_always_well(&self) -> bool {
        self.daemons.iter().any(|daemon| daemon.was_always_well)
    }
}
