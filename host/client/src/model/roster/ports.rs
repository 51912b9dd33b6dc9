//! The ports of one view.

use std::collections::BTreeMap;

use sa_core::id::{Gid, Guid, Lid};
use sa_core::limits::MAX_PORTS;

use crate::{Node, NodeType, Peer, State, Text};

/// How many ports a full table evicts at once, so that it is not searched for every new port.
const EVICTION_BATCH: usize = 256;

const NODE_TYPES: [Option<NodeType>; 4] = [
    None,
    Some(NodeType::Ca),
    Some(NodeType::Switch),
    Some(NodeType::Router),
];

#[derive(Clone, Debug, Default)]
pub(super) struct Ports {
    /// Into `rows`. A tree that is filled in order stays half empty, so it holds only the indexes.
    indexes: BTreeMap<Guid, u32>,
    rows: Vec<Row>,
    /// The indexes of the rows that no port has.
    unused: Vec<u32>,
    /// Only of the few ports that a node-name-map has renamed.
    descriptions: BTreeMap<Guid, Text>,
}

/// A [`Node`] in less than half its size, because there may be 49,151.
#[derive(Clone, Debug, Default)]
pub(super) struct Row {
    prefix: u64,
    name: Option<Text>,
    /// Zero for none.
    lid: Lid,
    /// An index into `NODE_TYPES`.
    node_type: u8,
    is_alias: bool,
    pub(super) state: State,
    /// The last state that was not unknown.
    pub(super) last_verdict: State,
}

impl Ports {
    /// Evicts some ports that are not up if `guid` is new and the table is full. Returns them.
    pub(super) fn make_room_for(&mut self, guid: Guid) -> Vec<Guid> {
        if self.len() < MAX_PORTS || self.indexes.contains_key(&guid) {
            return Vec::new();
        }
        let not_up = self.iter().filter(|(_, row)| row.state != State::Up);
        let evicted: Vec<_> = not_up.map(|(guid, _)| guid).take(EVICTION_BATCH).collect();
        evicted.iter().for_each(|guid| self.remove(*guid));
        evicted
    }

    /// Keeps the details that `peer` leaves out. A full table ignores a new port.
    pub(super) fn set(&mut self, peer: &Peer, state: State) -> Option<&mut Row> {
        if self.len() >= MAX_PORTS && !self.indexes.contains_key(&peer.guid) {
            return None;
        }
        let index = *self.indexes.entry(peer.guid).or_insert_with(|| {
            self.unused.pop().unwrap_or_else(|| {
                self.rows.push(Row::default());
                self.rows.len() as u32 - 1
            })
        });
        let row = &mut self.rows[index as usize];
        let mut known = row.peer(peer.guid, self.descriptions.remove(&peer.guid));
        known.update(peer);
        let description = known.description.map(|own| (peer.guid, own));
        self.descriptions.extend(description);
        (row.prefix, row.state) = (known.gid.prefix(), state);
        (row.lid, row.name) = (known.lid.unwrap_or_default(), known.name);
        if state != State::Unknown {
            row.last_verdict = state;
        }
        Some(row)
    }

    pub(super) fn set_node(&mut self, node: &Node) {
        let Some(row) = self.set(&node.peer, node.state) else {
            return;
        };
        let mut types = (0..).zip(&NODE_TYPES).skip(1);
        if let Some((index, _)) = types.find(|(_, known)| **known == node.node_type) {
            row.node_type = index;
        }
        row.is_alias = node.is_alias;
    }

    pub(super) fn remove(&mut self, guid: Guid) {
        if let Some(index) = self.indexes.remove(&guid) {
            self.rows[index as usize] = Row::default();
            self.unused.push(index);
        }
        self.descriptions.remove(&guid);
    }

    pub(super) fn retain(&mut self, keep: impl Fn(Guid) -> bool) {
        let guids = self.indexes.keys().copied();
        let dropped: Vec<_> = guids.filter(|guid| !keep(*guid)).collect();
        dropped.into_iter().for_each(|guid| self.remove(guid));
        if self.indexes.is_empty() {
            *self = Self::default();
        }
    }

    pub(super) fn len(&self) -> usize {
        self.indexes.len()
    }

    pub(super) fn get(&self, guid: Guid) -> Option<&Row> {
        Some(&self.rows[*self.indexes.get(&guid)? as usize])
    }

    /// By GUID.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Guid, &Row)> {
        let indexes = self.indexes.iter();
        indexes.map(|(guid, index)| (*guid, &self.rows[*index as usize]))
    }

    pub(super) fn node(&self, guid: Guid, row: &Row) -> Node {
        Node {
            peer: row.peer(guid, self.descriptions.get(&guid).cloned()),
            node_type: NODE_TYPES[usize::from(row.node_type)].clone(),
            state: row.state,
            is_alias: row.is_alias,
        }
    }
}

impl Row {
    pub(super) fn is_switch(&self) -> bool {
        NODE_TYPES[usize::from(self.node_type)] == Some(NodeType::Switch)
    }

    fn peer(&self, guid: Guid, description: Option<Text>) -> Peer {
        Peer {
            lid: self.lid.assigned(),
            name: self.name.clone(),
            description,
            ..Peer::new(Gid::new(self.prefix, guid))
        }
    }
}
