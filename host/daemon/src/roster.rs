//! The ports as the daemon's own stream tells of them, with what must outlive a gap or a restart.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ibwatch_client::{Event, Guid, Kind, Lid, Node, Origin, Peer, State};

/// A remembered port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Port {
    pub(crate) node: Node,
    /// Whether it was up when it could last be judged.
    pub(crate) was_up: Option<bool>,
}

/// What one local port sees of its subnet.
#[derive(Clone, Debug, Default)]
pub(crate) struct View {
    /// Shared, so that a client or a scrape can read them at leisure without a copy.
    pub(crate) ports: Arc<BTreeMap<Guid, Port>>,
    /// Its last `subscribed`, unless a gap has opened since.
    pub(crate) subscribed: Option<Event>,
    /// Its last `gap` or `synced`.
    pub(crate) sight: Option<Event>,
    pub(crate) blind_since: Option<SystemTime>,
    /// The length of the gaps that have closed since the daemon started.
    pub(crate) blind_total: Duration,
    /// Whether it was saved by an earlier daemon, and has not subscribed since.
    pub(crate) dormant: bool,
}

impl View {
    pub(crate) fn is_synced(&self) -> bool {
        (self.sight.as_ref()).is_some_and(|event| matches!(event.kind, Kind::Synced { .. }))
    }

    /// What can be said of one of its ports now.
    pub(crate) fn state(&self, port: &Port) -> State {
        match self.is_synced() {
            true => port.node.state,
            false => State::Unknown,
        }
    }
}

pub(crate) type Views = BTreeMap<Origin, View>;

/// Every port once. A view that can see outweighs one that cannot, and up outweighs down.
pub(crate) fn merged(views: &Views) -> BTreeMap<Guid, (&Port, State)> {
    let weight = |&(port, state): &(&Port, State)| (state != State::Unknown, port.was_up);
    let mut best = BTreeMap::new();
    for view in views.values() {
        for (guid, port) in view.ports.iter() {
            let seen = (port, view.state(port));
            let known = best.entry(*guid).or_insert(seen);
            if weight(&seen) > weight(known) {
                *known = seen;
            }
        }
    }
    best
}

/// The views, and which parts of them the journal lacks.
#[derive(Debug, Default)]
pub(crate) struct Roster {
    pub(crate) views: Views,
    pub(crate) unsaved_ports: BTreeSet<(Origin, Guid)>,
    pub(crate) unsaved_views: bool,
    /// Who last had each LID. Many notices name a port by nothing else.
    lids: HashMap<(Origin, Lid), Guid>,
}

impl Roster {
    pub(crate) fn new(views: Views) -> Self {
        let mut roster = Self {
            views,
            ..Self::default()
        };
        roster.index_lids();
        roster
    }

    pub(crate) fn port(&self, origin: &Origin, guid: Guid) -> Option<&Port> {
        self.views.get(origin)?.ports.get(&guid)
    }

    pub(crate) fn at_lid(&self, origin: &Origin, lid: Lid) -> Option<&Port> {
        self.port(origin, *self.lids.get(&(origin.clone(), lid))?)
    }

    /// How many ports the largest view has.
    pub(crate) fn size(&self) -> usize {
        let sizes = self.views.values().map(|view| view.ports.len());
        sizes.max().unwrap_or(0)
    }

    pub(crate) fn apply(&mut self, event: &Event) {
        let origin = &event.origin;
        match &event.kind {
            Kind::PortUp(change) => _ = self.set(origin, &change.peer, State::Up),
            Kind::PortDown(change) => _ = self.set(origin, &change.peer, State::Down),
            Kind::PortUnknown { peer, .. } => _ = self.set(origin, peer, State::Unknown),
            Kind::PortState(node) => {
                let known = self.set(origin, &node.peer, node.state);
                known.node_type = node.node_type.clone().or(known.node_type.take());
            }
            Kind::PortForgotten(peer) => {
                Arc::make_mut(&mut self.view(origin).ports).remove(&peer.guid);
                self.unsaved_ports.insert((origin.clone(), peer.guid));
            }
            Kind::Subscribed { .. } => {
                let view = self.view(origin);
                (view.subscribed, view.dormant) = (Some(event.clone()), false);
            }
            Kind::Gap { .. } => {
                let view = self.view(origin);
                view.blind_since.get_or_insert(event.time);
                (view.subscribed, view.sight) = (None, Some(event.clone()));
            }
            Kind::Synced { blind, .. } => {
                let view = self.view(origin);
                view.blind_total += *blind;
                (view.blind_since, view.dormant) = (None, false);
                view.sight = Some(event.clone());
            }
            Kind::Handover { from, .. } => {
                let mut view = self.remove(from);
                // A new client is given these with the rows, and must take them for one port's.
                for told in view.subscribed.iter_mut().chain(&mut view.sight) {
                    told.origin = origin.clone();
                }
                self.remove(origin);
                self.mark_unsaved(origin, &view);
                self.views.insert(origin.clone(), view);
                self.index_lids();
            }
            Kind::Retired { .. } => _ = self.remove(origin),
            _ => {}
        }
    }

    fn set(&mut self, origin: &Origin, peer: &Peer, state: State) -> &mut Node {
        self.unsaved_ports.insert((origin.clone(), peer.guid));
        if let Some(lid) = peer.lid {
            self.lids.insert((origin.clone(), lid), peer.guid);
        }
        self.unsaved_views |= !self.views.contains_key(origin);
        let ports = Arc::make_mut(&mut self.views.entry(origin.clone()).or_default().ports);
        let port = ports.entry(peer.guid).or_insert_with(|| Port {
            node: Node::new(peer.clone(), state),
            was_up: None,
        });
        if state != State::Unknown {
            port.was_up = Some(state == State::Up);
        }
        let known = &mut port.node;
        known.state = state;
        known.peer.update(peer);
        known
    }

    fn view(&mut self, origin: &Origin) -> &mut View {
        self.unsaved_views = true;
        self.views.entry(origin.clone()).or_default()
    }

    fn remove(&mut self, origin: &Origin) -> View {
        let view = self.views.remove(origin).unwrap_or_default();
        self.mark_unsaved(origin, &view);
        view
    }

    fn mark_unsaved(&mut self, origin: &Origin, view: &View) {
        self.unsaved_views = true;
        let keys = view.ports.keys().map(|guid| (origin.clone(), *guid));
        self.unsaved_ports.extend(keys);
    }

    fn index_lids(&mut self) {
        self.lids.clear();
        for (origin, view) in &self.views {
            let mut ports: Vec<_> = view.ports.values().collect();
            // A dead port's LID may have gone to a live one, which must win.
            ports.sort_by_key(|port| port.was_up);
            for Peer { lid, guid, .. } in ports.iter().map(|port| &port.node.peer) {
                self.lids
                    .extend(lid.map(|lid| ((origin.clone(), lid), *guid)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_view_was_last_told_moves_with_it_to_another_port() {
        let envelope = r#""v":1,"seq":1,"time":"2026-01-01T00:00:00Z","device":"d""#;
        let mut roster = Roster::default();
        for fields in [
            r#""port":1,"event":"subscribed","sm_lid":1,"traps":[65]"#,
            r#""port":1,"event":"synced","ports":0,"changes":0,"blind_seconds":0.0"#,
            r#""port":2,"event":"handover","from":{"device":"d","port":1}"#,
        ] {
            let event: Event = serde_json::from_str(&format!("{{{envelope},{fields}}}")).unwrap();
            roster.apply(&event);
        }
        let views = roster.views.values();
        let told = views.flat_map(|view| view.subscribed.iter().chain(&view.sight));
        let ports: Vec<_> = told.map(|event| event.origin.port).collect();
        assert_eq!(ports, [2, 2]);
    }
}
