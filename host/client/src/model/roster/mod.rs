//! The roster: the one type on the host that applies events to ports, cables and incidents.

mod cables;
mod findings;
mod ports;
mod relay;
#[cfg(test)]
mod tests;
mod unsaved;
mod view;

use std::collections::BTreeMap;
use std::sync::Arc;

use sa_core::id::Guid;

use self::findings::Findings;
pub use self::unsaved::Unsaved;
pub use self::view::{SyncState, View};
use crate::event::{Cable, Incident, IncidentState};
use crate::model::target_index::PossibleRails;
use crate::{Event, Kind, Matches, Node, Origin, State, Target};

/// The state of each port and cable, and the open incidents, kept from a stream of events.
///
/// Each watching port has its own view, so its gap makes only its own peers unknown.
/// A port that several of them see is up if any of them says so.
#[derive(Clone, Debug, Default)]
pub struct Roster {
    views: BTreeMap<Origin, View>,
    /// By id. They belong to no view, because a host can have rails on several subnets.
    incidents: Arc<BTreeMap<u64, Incident>>,
    last_incident_id: u64,
    findings: Findings,
    views_start_pending: bool,
    unsaved: Option<Unsaved>,
}

impl Roster {
    /// The most ports that are kept for one watching port, and the most open incidents.
    /// Beyond it, ports that are not up are evicted with their cables, as is the oldest incident.
    pub const MAX_PORTS: usize = sa_core::limits::MAX_PORTS;

    /// Applies what `event` says of ports, cables, incidents or gaps, if anything.
    pub fn apply(&mut self, event: &Event) {
        match &event.kind {
            Kind::Handover { from } => self.hand_over(from, &event.origin),
            Kind::Retired {} => self.retire(&event.origin),
            Kind::Incident(incident) => self.apply_incident(incident),
            Kind::ProblemState { .. } | Kind::Muted(_) | Kind::Unmuted(_) => {
                self.findings.apply(&event.kind);
            }
            // It may be of a dormant view, which a snapshot leaves out.
            Kind::PortForgotten(_) if !self.views.contains_key(&event.origin) => {}
            Kind::PortUp(_)
            | Kind::PortDown(_)
            | Kind::PortUnknown { .. }
            | Kind::PortState(_)
            | Kind::PortForgotten(_)
            | Kind::CableUp(_)
            | Kind::CableDown(_)
            | Kind::CableState { .. }
            | Kind::CableCounters(_)
            | Kind::Subscribed { .. }
            | Kind::Gap { .. }
            | Kind::Synced { .. } => {
                let evicted = self.view_mut(&event.origin).apply(event);
                if let Some(unsaved) = &mut self.unsaved {
                    unsaved.mark_event(event, &evicted);
                }
            }
            _ => {}
        }
    }

    fn apply_incident(&mut self, incident: &Incident) {
        self.last_incident_id = self.last_incident_id.max(incident.id);
        let open = Arc::make_mut(&mut self.incidents);
        match incident.state {
            IncidentState::Open => open.insert(incident.id, incident.clone()),
            _ => open.remove(&incident.id),
        };
        if open.len() > Self::MAX_PORTS {
            open.pop_first();
        }
        if let Some(unsaved) = &mut self.unsaved {
            unsaved.incidents = true;
        }
    }

    /// Gives the view of `from` to `to`, which is taking over from it.
    pub fn hand_over(&mut self, from: &Origin, to: &Origin) {
        let mut view = self.remove_view(from).unwrap_or_else(|| self.new_view());
        view.move_to(to);
        self.remove_view(to);
        if let Some(unsaved) = &mut self.unsaved {
            unsaved.mark_view(to, &view);
        }
        self.views.insert(to.clone(), view);
    }

    /// Forgets the view of a port that no longer watches.
    pub fn retire(&mut self, origin: &Origin) {
        self.remove_view(origin);
    }

    /// Forgets the ports for which `keep` is false, and their cables.
    pub fn retain(&mut self, keep: impl Fn(Guid) -> bool) {
        self.views.values_mut().for_each(|view| view.retain(&keep));
    }

    /// Forgets every cable.
    pub(crate) fn forget_cables(&mut self) {
        self.views.values_mut().for_each(View::clear_cables);
    }

    /// The state of `target`: up if any port that it names is, and down if all are.
    /// A target that names none is unknown, as is a host that may have another, live port.
    pub fn state(&self, target: &Target) -> State {
        match target.guid() {
            Some(guid) => self.port_state(guid),
            None => self.states(std::slice::from_ref(target))[0],
        }
    }

    /// The [`state`](Self::state) of each target. The ports are searched once for all the names
    /// and LIDs, and once more if a host seems to be down.
    pub fn states(&self, targets: &[Target]) -> Vec<State> {
        let mut indirect = targets.to_vec();
        indirect.retain(|target| target.guid().is_none());
        let matches = Matches::new(&indirect, &mut self.nodes());
        let state_of = |target: &Target| {
            if let Some(guid) = target.guid() {
                return self.port_state(guid);
            }
            let rank = |state: &State| match state {
                State::Up => 0,
                State::Unknown => 1,
                State::Down => 2,
            };
            let positions = matches.positions(target).iter();
            let states = positions.map(|&at| matches.nodes()[at].state);
            states.min_by_key(rank).unwrap_or_default()
        };
        indirect.retain(|target| state_of(target) == State::Down);
        let rails = PossibleRails::new(&indirect, &mut self.nodes());
        let judge = |target| match state_of(target) {
            State::Down if rails.exist_for(target) => State::Unknown,
            state => state,
        };
        targets.iter().map(judge).collect()
    }

    fn port_state(&self, guid: Guid) -> State {
        // A port that has never been seen may be on the subnet that is in a gap.
        let is_judged =
            |node: &Node| node.state != State::Down || node.peer.lid.is_some() || !self.has_gap();
        self.node(guid)
            .filter(is_judged)
            .map_or(State::Unknown, |node| node.state)
    }

    /// The port with this GUID.
    pub fn node(&self, guid: Guid) -> Option<Node> {
        let (_, view) = self.best_view(guid)?;
        Some(current_node(view, view.port(guid)?))
    }

    /// Every port once: each watching port's in turn, by GUID.
    pub fn nodes(&self) -> impl Iterator<Item = Node> {
        self.views.iter().flat_map(move |(origin, view)| {
            let is_best = move |node: &Node| {
                let best = || self.best_view(node.peer.guid).map(|(best, _)| best);
                self.views.len() == 1 || best() == Some(origin)
            };
            let ports = view.ports().filter(is_best);
            ports.map(|node| current_node(view, node))
        })
    }

    /// The ports that `origin` sees, by GUID.
    pub fn nodes_of(&self, origin: &Origin) -> impl Iterator<Item = Node> {
        let view = self.views.get(origin).into_iter();
        view.flat_map(|view| view.ports().map(|node| current_node(view, node)))
    }

    /// The cables that `origin` sees, without names. From a local port they are known only
    /// while an interest [asks for them](crate::Interest::with_cables).
    pub fn cables_of(&self, origin: &Origin) -> impl Iterator<Item = (Cable, State)> {
        self.views.get(origin).into_iter().flat_map(|view| {
            let cables = view.cables();
            cables.map(|(cable, state)| (cable, view.current(state)))
        })
    }

    /// The incidents that are open, oldest first.
    pub fn incidents(&self) -> impl Iterator<Item = &Incident> {
        self.incidents.values()
    }

    /// The watching ports that have a view.
    pub fn origins(&self) -> impl Iterator<Item = &Origin> {
        self.active_views().map(|(origin, _)| origin)
    }

    /// Whether some watching port is in a gap.
    pub fn has_gap(&self) -> bool {
        self.active_views().any(|(_, view)| view.is_in_gap())
    }

    /// The view whose verdict on a port counts. One that is in a gap comes last, and up
    /// outweighs down. Between views in a gap, the last verdicts decide in the same way.
    #[doc(hidden)]
    pub fn best_view(&self, guid: Guid) -> Option<(&Origin, &View)> {
        let rank = |state| match state {
            State::Up => 0,
            State::Down => 1,
            State::Unknown => 2,
        };
        let ranked = self.views.iter().filter_map(|(origin, view)| {
            let states = [view.current(view.state(guid)?), view.last_verdict(guid)];
            Some((states.map(rank), (origin, view)))
        });
        ranked.min_by_key(|(rank, _)| *rank).map(|(_, entry)| entry)
    }

    fn new_view(&self) -> View {
        let mut view = View::default();
        if self.views_start_pending {
            view.sync = SyncState::Pending;
        }
        view
    }

    fn view_mut(&mut self, origin: &Origin) -> &mut View {
        if !self.views.contains_key(origin) {
            self.views.insert(origin.clone(), self.new_view());
            if let Some(unsaved) = &mut self.unsaved {
                unsaved.views = true;
            }
        }
        self.views.get_mut(origin).expect("it has just been added")
    }

    fn remove_view(&mut self, origin: &Origin) -> Option<View> {
        let view = self.views.remove(origin)?;
        if let Some(unsaved) = &mut self.unsaved {
            unsaved.mark_view(origin, &view);
        }
        Some(view)
    }
}

fn current_node(view: &View, last_known: Node) -> Node {
    Node {
        state: view.current(last_known.state),
        ..last_known
    }
}
