//! A copy of the roster, kept from events alone.

mod cabling;

use std::collections::BTreeMap;

use sa_core::id::{Gid, Guid, Lid};

use self::cabling::Cabling;
use crate::event::Cable;
use crate::{Event, Kind, Node, NodeType, Origin, Peer, State, Target, Text};

/// The state of each port, as a stream of events tells it.
///
/// Each watching port has its own view, so its gap makes only its own peers unknown.
/// A port that several of them see is up if any of them says so.
#[derive(Clone, Debug, Default)]
pub struct Roster {
    views: BTreeMap<Origin, View>,
}

#[derive(Clone, Debug, Default)]
struct View {
    in_gap: bool,
    rows: BTreeMap<Guid, Row>,
    /// Of the few ports whose name is another.
    descriptions: BTreeMap<Guid, Text>,
    cables: Cabling,
}

/// A [`Node`] in less than half its size, for there may be 49,151.
#[derive(Clone, Debug, Default)]
struct Row {
    prefix: u64,
    name: Option<Text>,
    /// Zero for none.
    lid: Lid,
    /// An index into `NODE_TYPES`.
    node_type: Option<u8>,
    state: State,
}

const NODE_TYPES: [NodeType; 3] = [NodeType::Ca, NodeType::Switch, NodeType::Router];

impl Roster {
    /// A roster with no rows, whose one watching port is in a gap.
    pub(crate) fn in_gap(origin: Origin) -> Self {
        let mut roster = Self::default();
        roster.view(&origin).in_gap = true;
        roster
    }

    /// Takes in what `event` says of ports or cables, if anything.
    pub fn apply(&mut self, event: &Event) {
        let (peer, state, node_type) = match &event.kind {
            Kind::PortUp(change) => (&change.peer, State::Up, None),
            Kind::PortDown(change) => (&change.peer, State::Down, None),
            Kind::PortUnknown { peer, .. } => (peer, State::Unknown, None),
            Kind::PortState(node) => (&node.peer, node.state, node.node_type.as_ref()),
            Kind::Gap { .. } => return self.view(&event.origin).in_gap = true,
            Kind::Synced { .. } => return self.view(&event.origin).in_gap = false,
            Kind::CableUp(cable)
            | Kind::CableState {
                cable,
                state: State::Up,
            } => {
                return self.view(&event.origin).cables.set(cable, true);
            }
            Kind::CableDown(cable)
            | Kind::CableState {
                cable,
                state: State::Down,
            } => {
                return self.view(&event.origin).cables.set(cable, false);
            }
            Kind::PortForgotten(peer) => {
                let view = self.view(&event.origin);
                view.rows.remove(&peer.guid);
                view.descriptions.remove(&peer.guid);
                return;
            }
            Kind::Handover { from } => return self.hand_over(from, &event.origin),
            Kind::Retired {} => return self.retire(&event.origin),
            _ => return,
        };
        let view = self.view(&event.origin);
        let row = view.rows.entry(peer.guid).or_default();
        let mut known = row.peer(peer.guid, view.descriptions.remove(&peer.guid));
        known.update(peer);
        (view.descriptions).extend(known.description.map(|own| (peer.guid, own)));
        (row.prefix, row.state) = (known.gid.prefix(), state);
        (row.lid, row.name) = (known.lid.unwrap_or_default(), known.name);
        let node_type = (0..)
            .zip(&NODE_TYPES)
            .find(|(_, known)| Some(*known) == node_type);
        row.node_type = node_type.map(|(index, _)| index).or(row.node_type);
    }

    /// Gives the view of `from` to `to`, which is taking over from it.
    pub fn hand_over(&mut self, from: &Origin, to: &Origin) {
        let view = self.views.remove(from).unwrap_or_default();
        self.views.insert(to.clone(), view);
    }

    /// Forgets the view of a port that no longer watches.
    pub fn retire(&mut self, origin: &Origin) {
        self.views.remove(origin);
    }

    /// Forgets the ports for which `keep` is false, and their cables.
    pub fn retain(&mut self, keep: impl Fn(Guid) -> bool) {
        for view in self.views.values_mut() {
            view.rows.retain(|guid, _| keep(*guid));
            view.descriptions.retain(|guid, _| keep(*guid));
            view.cables.retain(&keep);
        }
    }

    /// Forgets every cable.
    pub(crate) fn forget_cables(&mut self) {
        for view in self.views.values_mut() {
            view.cables = Cabling::default();
        }
    }

    /// The state of `target`: up if any port that it names is, and down if all are.
    /// A target that names none is unknown.
    pub fn state(&self, target: &Target) -> State {
        if let Some(guid) = target.guid() {
            // A port that has never been seen may be on the subnet that is out of sight.
            let is_judged = |node: &Node| {
                node.state != State::Down || node.peer.lid.is_some() || !self.has_gap()
            };
            return self
                .node(guid)
                .filter(is_judged)
                .map_or(State::Unknown, |node| node.state);
        }
        let states =
            (self.nodes().filter(|node| target.matches(&node.peer))).map(|node| node.state);
        let rank = |state: &State| match state {
            State::Up => 0,
            State::Unknown => 1,
            State::Down => 2,
        };
        states.min_by_key(rank).unwrap_or_default()
    }

    /// The port with this GUID.
    pub fn node(&self, guid: Guid) -> Option<Node> {
        self.sighting(guid).map(|(_, node)| node)
    }

    /// The port with this GUID, and the watching port on whose word that is.
    pub(crate) fn sighting(&self, guid: Guid) -> Option<(&Origin, Node)> {
        let (origin, view) = self.best_view(guid)?;
        Some((origin, view.node(guid, view.rows.get(&guid)?)))
    }

    /// Every port once: each watching port's in turn, by GUID.
    pub fn nodes(&self) -> impl Iterator<Item = Node> {
        self.views.values().flat_map(move |view| {
            let is_best = move |guid| {
                self.views.len() == 1
                    || (self.best_view(guid)).is_some_and(|(_, best)| std::ptr::eq(best, view))
            };
            (view.rows.iter())
                .filter(move |(guid, _)| is_best(**guid))
                .map(|(guid, row)| view.node(*guid, row))
        })
    }

    /// The ports that `origin` sees, by GUID.
    pub fn nodes_of(&self, origin: &Origin) -> impl Iterator<Item = Node> {
        let view = self.views.get(origin).into_iter();
        view.flat_map(|view| view.rows.iter().map(|(guid, row)| view.node(*guid, row)))
    }

    /// The cables that `origin` sees, without names. They are known only while an interest
    /// [asks for them](crate::Interest::with_cables).
    pub fn cables_of(&self, origin: &Origin) -> impl Iterator<Item = (Cable, State)> {
        self.views.get(origin).into_iter().flat_map(|view| {
            view.cables.iter().map(|(cable, is_up)| match is_up {
                _ if view.in_gap => (cable, State::Unknown),
                true => (cable, State::Up),
                false => (cable, State::Down),
            })
        })
    }

    /// The watching ports that have a view.
    pub fn origins(&self) -> impl Iterator<Item = &Origin> {
        self.views.keys()
    }

    /// Whether some watching port is in a gap.
    pub fn has_gap(&self) -> bool {
        self.views.values().any(|view| view.in_gap)
    }

    fn view(&mut self, origin: &Origin) -> &mut View {
        self.views.entry(origin.clone()).or_default()
    }

    /// A view that can see outweighs one in a gap.
    fn best_view(&self, guid: Guid) -> Option<(&Origin, &View)> {
        let rank = |view: &View| match view.state(view.rows.get(&guid)?) {
            State::Up => Some(0),
            State::Down => Some(1),
            State::Unknown => Some(2),
        };
        let ranked = (self.views.iter()).filter_map(|entry| Some((rank(entry.1)?, entry)));
        ranked.min_by_key(|(rank, _)| *rank).map(|(_, entry)| entry)
    }
}

impl Row {
    fn peer(&self, guid: Guid, description: Option<Text>) -> Peer {
        Peer {
            lid: self.lid.assigned(),
            name: self.name.clone(),
            description,
            ..Peer::new(Gid::new(self.prefix, guid))
        }
    }
}

impl View {
    fn state(&self, row: &Row) -> State {
        if self.in_gap {
            State::Unknown
        } else {
            row.state
        }
    }

    fn node(&self, guid: Guid, row: &Row) -> Node {
        Node {
            peer: row.peer(guid, self.descriptions.get(&guid).cloned()),
            node_type: (row.node_type).map(|index| NODE_TYPES[usize::from(index)].clone()),
            state: self.state(row),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::GapCause;

    const GAP: Kind = Kind::Gap {
        cause: GapCause::SaSilent,
    };

    fn tell(roster: &mut Roster, port: u8, kind: Kind) {
        let device = "mlx5_0".into();
        roster.apply(&Event::new(Origin { device, port }, kind));
    }

    fn row(guid: u64, name: &str, state: State) -> Kind {
        let mut peer = Peer::new(Gid::new(Gid::DEFAULT_PREFIX, Guid(guid)));
        (peer.lid, peer.name) = (Some(Lid(guid as u32)), Some(name.into()));
        Kind::PortState(Node::new(peer, state))
    }

    fn state(roster: &Roster, target: &str) -> State {
        roster.state(&target.parse().unwrap())
    }

    #[test]
    fn a_host_is_down_only_when_every_rail_is_known_to_be() {
        let mut roster = Roster::default();
        tell(&mut roster, 1, row(1, "gpu1 mlx5_0", State::Down));
        tell(&mut roster, 2, row(2, "gpu1 mlx5_1", State::Up));
        assert_eq!(state(&roster, "gpu1"), State::Up);
        tell(&mut roster, 2, row(2, "gpu1 mlx5_1", State::Down));
        assert_eq!(state(&roster, "gpu1"), State::Down);
        tell(&mut roster, 2, GAP);
        assert_eq!(state(&roster, "gpu1"), State::Unknown);
        assert_eq!(state(&roster, "0x1"), State::Down);
        assert_eq!(state(&roster, "gpu2"), State::Unknown);
    }

    #[test]
    fn a_port_that_two_watchers_see_is_listed_once_by_the_one_that_can_see() {
        let mut roster = Roster::default();
        tell(&mut roster, 1, row(1, "a", State::Up));
        tell(&mut roster, 2, row(1, "a", State::Down));
        assert!(roster.nodes().map(|node| node.state).eq([State::Up]));
        tell(&mut roster, 1, GAP);
        assert!(roster.nodes().map(|node| node.state).eq([State::Down]));
    }
}
