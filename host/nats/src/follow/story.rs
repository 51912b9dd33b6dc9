//! What the caller has been told, and the telling of what differs from that.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use ibwatch_client::event::{GapCause, PortChange, UnknownCause};
use ibwatch_client::source::{Demand, Update};
use ibwatch_client::{
    Diagnostic, DiagnosticKind, Event, Gid, Guid, Kind, Node, Options, Origin, Peer, State, Topic,
};

use super::mirror::{Mirror, Ports};
use crate::message::Pulse;

#[derive(Debug, PartialEq, Eq)]
enum Sight {
    Starting,
    Synced,
    Gap { since: Duration, cause: GapCause },
}

#[derive(Debug)]
pub(crate) struct Story {
    /// What is to be sent to the caller.
    pub(crate) updates: Vec<Update>,
    /// The port that the source watches from.
    pub(crate) origin: Origin,
    ports: Ports,
    /// Whether `ports` has been whole, so that a port which it lacks is a new one.
    has_baseline: bool,
    sight: Sight,
    /// The changes told since the last `synced`.
    changes: u32,
    /// The source's name, its last pulse, and its `subscribed`.
    watcher: Option<String>,
    pulse: Pulse,
    subscribed: Option<Event>,
    demand: Arc<Demand>,
    /// The listed ports that the caller has yet to be told of.
    newly_listed: BTreeSet<Guid>,
    names: HashMap<Guid, String>,
}

impl Story {
    /// A story that goes on from the roster that `options` remembers, if any.
    pub(crate) fn new(options: Options) -> Self {
        let nowhere = || Origin {
            device: "nats".into(),
            port: 0,
        };
        let remembered = options.remembered.into_iter();
        let largest = remembered.max_by_key(|(_, nodes)| nodes.len());
        let (origin, nodes) = largest.unwrap_or_else(|| (nowhere(), Vec::new()));
        let mut ports = Ports::default();
        ports.extend(nodes);
        Self {
            updates: Vec::new(),
            origin,
            has_baseline: !ports.0.is_empty(),
            ports,
            sight: Sight::Starting,
            changes: 0,
            watcher: None,
            pulse: Pulse::default(),
            subscribed: None,
            demand: Arc::default(),
            newly_listed: BTreeSet::new(),
            names: options.names,
        }
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.sight == Sight::Synced
    }

    pub(super) fn is_in_gap(&self) -> bool {
        matches!(self.sight, Sight::Gap { .. })
    }

    pub(crate) fn warn(&mut self, trouble: Diagnostic) {
        self.updates.push(Update::Diagnostic(trouble));
    }

    /// Takes a new demand, and tells again what the registration behind it has missed.
    pub(crate) fn want(&mut self, demand: Arc<Demand>) {
        let old = std::mem::replace(&mut self.demand, demand.clone());
        self.updates.push(Update::Applied(demand.clone()));
        (self.newly_listed).extend(demand.ports.difference(&old.ports));
        self.newly_listed.retain(|guid| demand.ports.contains(guid));
        if demand.srp_targets && !old.srp_targets {
            let message = "SRP targets depend on this host's partitions, so NATS has none";
            let remedy = "open a local port for that";
            self.warn(Diagnostic::new(DiagnosticKind::Nats, message, remedy));
        }
        if demand.probes() && !old.probes() {
            let message = "a reader cannot have the watchers ask ports";
            let remedy = "give them --probe or --heartbeat, and their suspects are passed on";
            self.warn(Diagnostic::new(DiagnosticKind::Nats, message, remedy));
        }
        let gains = demand.traps.topics().any(|topic| !old.traps.covers(topic))
            || (demand.all_ports && !old.all_ports)
            || !self.newly_listed.is_empty();
        match &self.sight {
            Sight::Synced if gains => {
                self.tell_subscribed();
                self.tell_synced(Duration::ZERO);
            }
            Sight::Synced => self.updates.push(Update::Settled),
            Sight::Gap { cause, .. } if old.is_empty() => self.tell(Kind::gap(cause.clone())),
            _ => {}
        }
    }

    /// Passes on an event of the source, and says whether it did. Changes to ports must wait for
    /// the difference, unless we are `in_step`.
    pub(super) fn pass_on(&mut self, event: Event, in_step: bool) -> bool {
        let is_down = |peer: &Peer| self.ports.state(peer.guid) == Some(State::Down);
        let is_news = match &event.kind {
            // The source may know less than one before it did.
            Kind::PortDown(PortChange { peer, .. }) | Kind::PortUnknown { peer, .. } => {
                in_step && !is_down(peer)
            }
            Kind::PortState(node) if node.state == State::Unknown => {
                in_step && !is_down(&node.peer)
            }
            Kind::PortUp(_) | Kind::PortState(_) | Kind::PortForgotten(_) => in_step,
            // These are true of the watcher's host, and not of ours.
            Kind::Subscribed { .. }
            | Kind::LocalPort { .. }
            | Kind::Handover { .. }
            | Kind::NotStored { .. }
            | Kind::SrpTarget { .. } => false,
            _ => true,
        };
        if is_news {
            self.record(&event.kind);
            self.send(event);
        }
        is_news
    }

    /// Makes the story agree with a watcher that can see, which it does already if `in_step`.
    pub(super) fn follow(
        &mut self,
        now: Duration,
        name: &str,
        mirror: &Mirror,
        pulse: &Pulse,
        in_step: bool,
    ) {
        self.pulse = pulse.clone();
        if in_step && self.is_synced() {
            return;
        }
        if let Some(old) = self.watcher.replace(name.into()).filter(|old| old != name) {
            self.warn(Diagnostic::new(
                DiagnosticKind::Nats,
                format!("watcher {old} is dead, behind or blind; now following {name}"),
                "look at its daemon, unless it was stopped on purpose",
            ));
        }
        self.subscribed = mirror.subscribed.clone();
        if mirror.origin != self.origin {
            let to = mirror.origin.clone();
            let from = std::mem::replace(&mut self.origin, to.clone());
            self.updates.push(Update::HandOver { from, to });
        }
        if !self.is_synced() {
            self.tell_subscribed();
        }
        if !in_step {
            self.tell_difference(&mirror.ports);
        }
        match std::mem::replace(&mut self.sight, Sight::Synced) {
            Sight::Synced => {}
            Sight::Starting => self.tell_synced(Duration::ZERO),
            Sight::Gap { since, .. } => self.tell_synced(now.saturating_sub(since)),
        }
    }

    pub(super) fn open_gap(&mut self, since: Duration, cause: GapCause) {
        self.tell(Kind::gap(cause.clone()));
        (self.sight, self.changes) = (Sight::Gap { since, cause }, 0);
    }

    /// Tells that so many of the source's events are no longer in the stream.
    pub(super) fn lose(&mut self, count: u64) {
        if count > 0 {
            self.tell(Kind::lost(count));
        }
    }

    fn tell_difference(&mut self, theirs: &Ports) {
        let ours = &self.ports.0;
        // One that was given the wrong subnet's name must not seem to see every port die.
        let is_witness =
            self.pulse.full_member && ours.keys().any(|key| theirs.0.contains_key(key));
        let mut news = Vec::new();
        for (guid, row) in &theirs.0 {
            let old = self.ports.state(*guid);
            let change = || PortChange::new(row.peer.clone(), None);
            match (old, row.state) {
                // The death would be told again when another watcher confirmed it.
                (Some(State::Down), State::Unknown) => continue,
                (Some(State::Down | State::Unknown), State::Up) => {
                    news.push(Kind::PortUp(change()))
                }
                (None, State::Up) if self.has_baseline => news.push(Kind::PortUp(change())),
                (Some(State::Up | State::Unknown), State::Down) => {
                    let mut peer = ours[guid].peer.clone();
                    peer.update(&row.peer);
                    news.push(Kind::PortDown(PortChange::new(peer, None)));
                }
                (Some(State::Up), State::Unknown) => news.push(unknown(row.peer.clone())),
                _ => {}
            }
            if ours.get(guid) != Some(row) {
                news.push(Kind::PortState(row.clone()));
            }
        }
        let absent = ours
            .values()
            .filter(|node| theirs.state(node.peer.guid).is_none());
        for node in absent {
            match node.state {
                State::Down => {}
                // An alias GUID has no type, and is in no table even while it lives.
                _ if is_witness && node.node_type.is_some() => news.push(death(node.peer.clone())),
                State::Up => news.push(unknown(node.peer.clone())),
                State::Unknown => {}
            }
        }
        for kind in news {
            self.record(&kind);
            // `synced` brings every row.
            if self.is_synced() || !matches!(kind, Kind::PortState(_)) {
                self.tell(kind);
            }
        }
        self.has_baseline = true;
    }

    fn tell_subscribed(&mut self) {
        let Some(event) = self.subscribed.clone() else {
            return;
        };
        if let Kind::Subscribed { traps, vendor, .. } = &event.kind {
            let lacking = self.demand.traps.topics().filter_map(|topic| match topic {
                Topic::Vendor => (!vendor).then(|| "vendor notices".into()),
                _ if traps.contains(&u16::MAX) || traps.contains(&topic.number()) => None,
                Topic::AllTraps => Some("all traps".into()),
                _ => Some(format!("trap {}", topic.number())),
            });
            let lacking = lacking.collect::<Vec<String>>().join(", ");
            if !lacking.is_empty() {
                let message = format!("the watcher does not subscribe to {lacking}");
                let remedy = "choose the traps in the configuration of each publishing daemon";
                self.warn(Diagnostic::new(DiagnosticKind::Nats, message, remedy));
            }
        }
        self.tell(event.kind);
    }

    /// Tells every wanted row, what is amiss with the newly listed ports, and `synced`.
    fn tell_synced(&mut self, blind: Duration) {
        let demand = self.demand.clone();
        let is_wanted = |node: &&Node| demand.all_ports || demand.ports.contains(&node.peer.guid);
        let rows: Vec<_> = self.ports.0.values().filter(is_wanted).cloned().collect();
        let up = rows.iter().filter(|node| node.state == State::Up).count();
        (rows.into_iter()).for_each(|row| self.tell(Kind::PortState(row)));

        let prefix = self
            .ports
            .0
            .values()
            .next()
            .map(|node| node.peer.gid.prefix());
        for guid in std::mem::take(&mut self.newly_listed) {
            let stranger = || Peer::new(Gid::new(prefix.unwrap_or(Gid::DEFAULT_PREFIX), guid));
            let kind = match self.ports.0.get(&guid) {
                Some(node) if node.state == State::Down => death(node.peer.clone()),
                Some(_) => continue,
                None if self.pulse.full_member => death(stranger()),
                None => unknown(stranger()),
            };
            self.record(&kind);
            self.tell(kind);
        }
        let changes = std::mem::take(&mut self.changes);
        self.tell(Kind::synced(up as u32, changes, blind));
        self.updates.push(Update::Settled);
    }

    fn record(&mut self, kind: &Kind) {
        self.ports.apply(kind);
        if let Kind::PortUp(change) | Kind::PortDown(change) = kind {
            self.changes += u32::from(!self.is_synced());
            self.newly_listed.remove(&change.peer.guid);
        }
    }

    fn tell(&mut self, kind: Kind) {
        let mut event = Event::new(self.origin.clone(), kind);
        event.simulated = self.pulse.simulated;
        self.send(event);
    }

    fn send(&mut self, mut event: Event) {
        let guid = match &event.kind {
            Kind::LinkChanged { guid, .. } => *guid,
            kind => kind.peer().map(|peer| peer.guid),
        };
        if let Some(name) = guid.and_then(|guid| self.names.get(&guid)) {
            event.kind.rename(name.as_str().into());
        }
        if let Some(watcher) = self.watcher.clone() {
            event.extra.insert("watcher".into(), watcher.into());
        }
        event.origin = self.origin.clone();
        self.updates.push(Update::Event(event));
    }
}

fn death(peer: Peer) -> Kind {
    Kind::PortDown(PortChange::new(peer, None))
}

fn unknown(peer: Peer) -> Kind {
    Kind::port_unknown(peer, UnknownCause::Partition)
}
