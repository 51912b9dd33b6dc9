//! Changes that the daemon derives by itself, for sources that do not compare with its roster.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use ibwatch_client::event::{Incident, IncidentKind, IncidentState, PortChange};
use ibwatch_client::{Event, Guid, Kind, Node, Origin, Roster, State};

use super::{Now, Sequencer};

/// How long the source has to close an incident whose ports are back.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(super) struct Derived {
    /// The ports that were up under the previous daemon, and that the source has not reported.
    unconfirmed: BTreeSet<Guid>,
    /// Since when each relayed incident has seemed to be over.
    recovered: BTreeMap<u64, Instant>,
}

impl Derived {
    pub(super) fn new(roster: &Roster) -> Self {
        let nodes = roster.views().flat_map(|(_, view)| view.ports());
        let live = nodes.filter(|node| node.state == State::Up && node.node_type.is_some());
        Self {
            unconfirmed: live.map(|node| node.peer.guid).collect(),
            recovered: BTreeMap::new(),
        }
    }
}

impl Sequencer {
    /// Returns whether `event` is still to be admitted.
    pub(super) fn derive(&mut self, event: &mut Event, now: Now) -> bool {
        let roster = &self.state.roster;
        let view = roster.view(&event.origin).cloned().unwrap_or_default();
        if let Some(peer) = event.kind.peer() {
            self.derived.unconfirmed.remove(&peer.guid);
        }
        match &mut event.kind {
            Kind::PortUp(change) => return view.state(change.peer.guid) != Some(State::Up),
            Kind::PortDown(change) => return view.state(change.peer.guid) != Some(State::Down),
            Kind::PortState(row) => {
                let change = PortChange::new(row.peer.clone(), None);
                match (view.last_verdict(row.peer.guid), row.state) {
                    (State::Up, State::Down) => event.kind = Kind::PortDown(change),
                    (State::Down, State::Up) => event.kind = Kind::PortUp(change),
                    _ => {}
                }
            }
            Kind::Incident(incident) => {
                incident.id = match roster.incidents().find(|open| same_cause(open, incident)) {
                    Some(open) => open.id,
                    None if incident.state != IncidentState::Open => return false,
                    None => incident.id.max(roster.last_incident_id().saturating_add(1)),
                };
            }
            Kind::Synced { .. } => self.settle_saved_ports(&event.origin, now),
            _ => {}
        }
        true
    }

    /// Merges the unclaimed saved views of this subnet, and makes unreported ports unknown.
    fn settle_saved_ports(&mut self, origin: &Origin, now: Now) {
        let roster = self.state.roster.share();
        let ours = roster.view(origin).cloned().unwrap_or_default();
        let emit_row = |sequencer: &mut Self, mut node: Node| {
            sequencer.derived.unconfirmed.remove(&node.peer.guid);
            if node.state == State::Up {
                node.state = State::Unknown;
            }
            let row = sequencer.event(origin.clone(), Kind::PortState(node), now.time);
            sequencer.emit(row, now);
        };
        for (old, view) in roster.views() {
            let is_shared = |node: &Node| ours.state(node.peer.guid).is_some();
            if old != origin && view.is_dormant() && view.ports().any(|node| is_shared(&node)) {
                for node in view.ports().filter(|node| !is_shared(node)) {
                    emit_row(self, node);
                }
                self.emit(self.event(old.clone(), Kind::retired(), now.time), now);
            }
        }
        for guid in self.derived.unconfirmed.clone() {
            if let Some(node) = ours.port(guid) {
                emit_row(self, node);
            }
        }
    }

    /// Closes the relayed incidents whose ports are back, and whose end the source has missed.
    pub(crate) fn close_recovered_incidents(&mut self, now: Now) {
        let roster = self.state.roster.share();
        let can_judge = self.insight.is_none() && !roster.has_gap();
        let Some(origin) = roster.origins().next().filter(|_| can_judge) else {
            return;
        };
        let is_back = |guid: &Guid| {
            let views = roster.views();
            let mut states = views.filter_map(|(_, view)| Some(view.current(view.state(*guid)?)));
            states.all(|state| state == State::Up)
        };
        let earlier = std::mem::take(&mut self.derived.recovered);
        for mut incident in roster.incidents().cloned() {
            let mut guids = incident.guids.iter();
            let is_over = match incident.kind {
                IncidentKind::Switch => guids.take(1).all(is_back),
                IncidentKind::Host => guids.any(is_back),
                IncidentKind::Ports => guids.all(is_back),
                _ => false,
            };
            let since = *earlier.get(&incident.id).unwrap_or(&now.instant);
            if is_over && now.instant < since + GRACE {
                self.derived.recovered.insert(incident.id, since);
            } else if is_over {
                incident.state = IncidentState::Closed;
                incident.summary = format!("over: {}", incident.summary).as_str().into();
                let kind = Kind::Incident(incident.into());
                self.emit(self.event(origin.clone(), kind, now.time), now);
            }
        }
    }
}

fn same_cause(a: &Incident, b: &Incident) -> bool {
    a.kind == b.kind
        && match (&a.cable, &b.cable, a.hosts.first()) {
            (Some(a), Some(b), _) => a.ends() == b.ends(),
            (.., Some(host)) if a.kind != IncidentKind::Switch => b.hosts.first() == Some(host),
            _ => a.guids.first() == b.guids.first(),
        }
}
