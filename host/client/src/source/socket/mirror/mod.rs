//! From a daemon's stream to a watcher's, over any number of connections. No threads, no I/O.
//!
//! The caller must see one stream in which every change is told once. So this keeps a copy of the
//! daemon's roster, turns what differs in each new state into changes, and keeps `synced` back
//! until nothing is left to tell.

mod settle;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::SystemTime;

use sa_core::traps::Topic;

use crate::event::{GapCause, PortChange};
use crate::source::{Demand, Update};
use crate::{
    Diagnostic, DiagnosticKind, Event, Guid, Kind, LocalPort, Node, Origin, Role, Roster, State,
    Status,
};

/// Which part of its stream the daemon is sending.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Past,
    State,
    Live,
}

/// One of the daemon's watching ports.
#[derive(Debug, Default)]
struct View {
    subscribed: Option<Event>,
    /// The daemon's `synced`, while that holds, and whether we have yet to pass it on.
    synced: Option<Event>,
    owes_synced: bool,
    /// Since when the caller has been in a gap, and how many changes it has been told since.
    blind_since: Option<SystemTime>,
    changes: u32,
}

#[derive(Debug, Default)]
pub(super) struct Mirror {
    /// What is to be sent to the watcher.
    pub(super) updates: Vec<Update>,
    /// The daemon's last event that has been passed on.
    pub(super) seq: Option<u64>,
    simulated: bool,
    phase: Phase,
    views: BTreeMap<Origin, View>,
    /// Never in a gap, so that it shows each port's last state.
    roster: Roster,
    /// Whether the roster has been whole, so that a port which it lacks is a new one.
    has_baseline: bool,
    /// The rows that the daemon has not spoken of since its last state began.
    unconfirmed: BTreeMap<Origin, BTreeSet<Guid>>,
    demand: Arc<Demand>,
    owes_settled: bool,
    /// The listed ports that the caller has yet to be told of.
    newly_listed: BTreeSet<Guid>,
    /// What the SA has said of the listed ports that the daemon does not know.
    verdicts: BTreeMap<Guid, State>,
}

impl Mirror {
    pub(super) fn new(
        simulated: bool,
        after: Option<u64>,
        old: BTreeMap<Origin, Vec<Node>>,
    ) -> Self {
        let mut roster = Roster::default();
        for (origin, nodes) in &old {
            let row = |node: &Node| Event::new(origin.clone(), Kind::PortState(node.clone()));
            nodes.iter().for_each(|node| roster.apply(&row(node)));
        }
        Self {
            has_baseline: !old.is_empty(),
            seq: after,
            simulated,
            roster,
            ..Self::default()
        }
    }

    pub(super) fn want(&mut self, demand: Arc<Demand>) {
        let old = std::mem::replace(&mut self.demand, demand.clone());
        self.updates.push(Update::Applied(demand.clone()));
        self.owes_settled = true;
        self.verdicts.retain(|guid, _| demand.ports.contains(guid));
        self.newly_listed
            .extend(demand.ports.difference(&old.ports));
        self.newly_listed.retain(|guid| demand.ports.contains(guid));
        if demand.srp_targets && !old.srp_targets {
            self.lacks(
                "look for SRP targets".into(),
                "open the ports themselves for that",
            );
        }
        if demand.probes() && !old.probes() {
            self.lacks(
                "ask ports on a client's behalf".into(),
                "set probe or heartbeat in its configuration, and its suspects are passed on",
            );
        }
        let gains_traps = demand.traps.topics().any(|topic| !old.traps.covers(topic));
        let gains_ports =
            !old.all_ports && (demand.all_ports || !demand.ports.is_subset(&old.ports));
        for origin in self.views.keys().cloned().collect::<Vec<_>>() {
            if let Some(subscribed) = self.views[&origin]
                .subscribed
                .clone()
                .filter(|_| gains_traps)
            {
                self.tell_subscribed(subscribed);
            }
            if gains_ports {
                // The watcher keeps only the rows that are wanted.
                for node in self.roster.nodes_of(&origin).collect::<Vec<_>>() {
                    self.updates
                        .push(Update::Event(self.event(&origin, Kind::PortState(node))));
                }
                self.view(&origin).owes_synced = true;
            }
        }
        if old.all_ports && !old.traps.is_empty() {
            // Their deaths have been told to the registration for all ports.
            self.newly_listed
                .retain(|guid| self.roster.node(*guid).is_none());
        }
    }

    /// Events are missing from here on, until the daemon sends its state.
    pub(super) fn interrupt(&mut self, cause: &GapCause) {
        self.phase = Phase::Past;
        for origin in self.views.keys().cloned().collect::<Vec<_>>() {
            self.go_blind(self.event(&origin, Kind::gap(cause.clone())), false);
        }
    }

    pub(super) fn lose(&mut self, count: u64) {
        let lost = self.event(&self.first_origin(), Kind::Lost { count });
        self.updates.push(Update::Event(lost));
    }

    pub(super) fn begin_state(&mut self) {
        self.phase = Phase::State;
        let guids = |origin| {
            self.roster
                .nodes_of(origin)
                .map(|node| node.peer.guid)
                .collect()
        };
        let all = self
            .roster
            .origins()
            .map(|origin| (origin.clone(), guids(origin)));
        self.unconfirmed = all.collect();
    }

    pub(super) fn go_live(&mut self, seq: u64) {
        (self.phase, self.seq) = (Phase::Live, Some(seq));
    }

    pub(super) fn take(&mut self, mut event: Event) {
        if self.phase != Phase::State {
            self.seq = Some(event.seq);
            event.journal_seq = self.seq;
        }
        let origin = event.origin.clone();
        if self.phase == Phase::Past && !self.views.contains_key(&origin) {
            // What is being replayed is not the present.
            let mut gap = self.event(&origin, Kind::gap(GapCause::DaemonLost));
            gap.time = event.time;
            self.go_blind(gap, false);
        }
        if let Some((peer, unconfirmed)) = event.kind.peer().zip(self.unconfirmed.get_mut(&origin))
        {
            unconfirmed.remove(&peer.guid);
        }
        match &event.kind {
            Kind::Gap { .. } => self.go_blind(event, self.phase != Phase::State),
            Kind::Subscribed { .. } | Kind::Synced { .. } if self.phase == Phase::Past => {}
            Kind::Subscribed { .. } => self.tell_subscribed(event),
            Kind::Synced { .. } => {
                self.verdicts.retain(|_, state| *state == State::Down);
                let view = self.view(&origin);
                (view.synced, view.owes_synced) = (Some(event), true);
            }
            Kind::PortState(node) => {
                if let Some(change) = self.change_in(node) {
                    self.tell(self.event(&origin, change));
                }
                self.tell(event);
            }
            Kind::Handover { from } => {
                let view = self.views.remove(from).unwrap_or_default();
                self.views.insert(origin.clone(), view);
                let unconfirmed = self.unconfirmed.remove(from);
                self.unconfirmed
                    .extend(unconfirmed.map(|guids| (origin.clone(), guids)));
                self.roster.apply(&event);
                self.updates.push(Update::HandOver {
                    from: from.clone(),
                    to: origin,
                });
            }
            Kind::Retired {} => self.retire(origin),
            _ => self.tell(event),
        }
    }

    /// The change that a row implies, if we have missed one.
    fn change_in(&self, row: &Node) -> Option<Kind> {
        let change = || PortChange::new(row.peer.clone(), None);
        let is_new = self.has_baseline && self.phase == Phase::State;
        match (
            self.roster.node(row.peer.guid).map(|old| old.state),
            row.state,
        ) {
            (Some(State::Down | State::Unknown), State::Up) => Some(Kind::PortUp(change())),
            (None, State::Up) if is_new => Some(Kind::PortUp(change())),
            (Some(State::Up | State::Unknown), State::Down) => Some(Kind::PortDown(change())),
            _ => None,
        }
    }

    fn tell_subscribed(&mut self, event: Event) {
        if let Kind::Subscribed { traps, vendor, .. } = &event.kind {
            let has = |topic: &Topic| match topic {
                Topic::Vendor => *vendor,
                _ => traps.contains(&u16::MAX) || traps.contains(&topic.number()),
            };
            let lacking = self.demand.traps.topics().filter(|topic| !has(topic));
            let names: Vec<_> = lacking
                .map(|topic| match topic {
                    Topic::Vendor => "vendor notices".into(),
                    Topic::AllTraps => "all traps".into(),
                    _ => format!("trap {}", topic.number()),
                })
                .collect();
            if !names.is_empty() {
                let remedy = "choose its traps under [fabric] in its configuration";
                self.lacks(format!("subscribe to {}", names.join(", ")), remedy);
            }
        }
        self.view(&event.origin).subscribed = Some(event.clone());
        self.updates.push(Update::Event(event));
    }

    /// Tells of `gap` if it opens one, or `is_news` in itself.
    fn go_blind(&mut self, gap: Event, is_news: bool) {
        let view = self.view(&gap.origin);
        (view.subscribed, view.synced) = (None, None);
        let opens = view.blind_since.is_none();
        view.blind_since.get_or_insert(gap.time);
        if opens || is_news {
            self.updates.push(Update::Event(gap));
        }
    }

    fn tell(&mut self, event: Event) {
        self.roster.apply(&event);
        let view = self.view(&event.origin);
        if let Kind::PortUp(change) | Kind::PortDown(change) = &event.kind {
            view.changes += u32::from(view.blind_since.is_some());
            self.newly_listed.remove(&change.peer.guid);
        }
        self.updates.push(Update::Event(event));
    }

    fn retire(&mut self, origin: Origin) {
        self.views.remove(&origin);
        self.roster.retire(&origin);
        self.updates.push(Update::Retired(origin));
    }

    fn lacks(&mut self, what: String, remedy: &str) {
        let message = format!("the daemon does not {what}");
        let diagnostic = Diagnostic::new(DiagnosticKind::Daemon, message, remedy);
        self.updates.push(Update::Diagnostic(diagnostic));
    }

    fn is_synced(&self) -> bool {
        let all = self.views.values().all(|view| view.synced.is_some());
        self.phase == Phase::Live && all && !self.views.is_empty()
    }

    /// The daemon's watching ports, each waiting for `stall` unless it is synced.
    pub(super) fn status(&self, stall: Option<&Diagnostic>) -> Status {
        let port = |(origin, view): (&Origin, &View)| LocalPort {
            subscribed: view.subscribed.is_some(),
            synced: view.synced.is_some(),
            stall: stall.filter(|_| view.synced.is_none()).cloned(),
            ..LocalPort::new(origin.device.clone(), Some(origin.port), Role::Watching)
        };
        let mut ports: Vec<_> = self.views.iter().map(port).collect();
        if ports.is_empty() && stall.is_some() {
            let waiting = LocalPort::new(self.first_origin().device, None, Role::Waiting);
            ports.push(LocalPort {
                stall: stall.cloned(),
                ..waiting
            });
        }
        Status {
            elected: true,
            subscribed: !ports.is_empty() && ports.iter().all(|port| port.subscribed),
            synced: self.is_synced(),
            simulated: self.simulated,
            ports,
            ..Status::default()
        }
    }

    fn view(&mut self, origin: &Origin) -> &mut View {
        self.views.entry(origin.clone()).or_default()
    }

    fn first_origin(&self) -> Origin {
        let none = || Origin {
            device: "daemon".into(),
            port: 0,
        };
        self.views.keys().next().cloned().unwrap_or_else(none)
    }

    fn event(&self, origin: &Origin, kind: Kind) -> Event {
        Event {
            simulated: self.simulated,
            ..Event::new(origin.clone(), kind)
        }
    }
}
