//! Nodes, cables, and reachability between nodes.

use std::collections::hash_map::{Entry, HashMap};
use std::ops::{Index, IndexMut};

use sa_core::event::{Capabilities, ErrorCounts};
use sa_core::id::{Description, Gid, Guid, Lid, Pkey};
use sa_core::rate::Rate;
use sa_core::wire::NodeType;

/// A node's index in its [`Topology`].
pub(crate) type NodeId = usize;

/// A switch, or an adapter with one port.
#[derive(Debug)]
pub(crate) struct Node {
    pub guid: Guid,
    /// The subnet prefix, as last set on this port.
    pub prefix: u64,
    pub lid: Lid,
    pub kind: NodeType,
    pub name: Description,
    pub capabilities: Capabilities,
    pub pkeys: Vec<Pkey>,
    pub powered: bool,
    /// Whether it ignores performance management.
    pub mute: bool,
    pub has_wide_counters: bool,
    /// Whether it answers PortCountersExtended at all.
    pub has_extended_counters: bool,
    /// Port 1 first.
    pub cables: Vec<Cable>,
    /// Whether an SM has brought the port up since it last had no link.
    pub active: bool,
    /// The master SM's LID, as last set on this port.
    pub sm_lid: Lid,
    /// Whether the last sweep found it.
    pub seen: bool,
    pub deaths: u32,
}

/// One end of a cable.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cable {
    pub peer: NodeId,
    pub peer_port: u8,
    /// This end's LinkDownedCounter.
    pub downed: u8,
    pub errors: ErrorCounts,
    pub rates: EndRates,
    /// Those at the last sweep.
    pub swept_rates: EndRates,
    plugged: bool,
    /// Whether it was plugged in at the last sweep.
    swept: bool,
}

/// What one end of a cable runs at, and the best that it enables.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EndRates {
    pub active: Rate,
    pub enabled: Rate,
}

impl Node {
    /// The end in the port with this number, which must have a cable.
    pub(crate) fn cable_mut(&mut self, port: u8) -> &mut Cable {
        &mut self.cables[usize::from(port) - 1]
    }

    pub(crate) fn gid(&self) -> Gid {
        Gid::new(self.prefix, self.guid)
    }

    pub(crate) fn is_switch(&self) -> bool {
        self.kind == NodeType::SWITCH
    }

    /// This node's keys for the partitions in which it can talk to `other`: one is a full member.
    pub(crate) fn shared_pkeys(&self, other: &Self) -> impl Iterator<Item = Pkey> {
        self.pkeys.iter().copied().filter(|ours| {
            let talks = |theirs: &Pkey| {
                ours.same_partition(*theirs) && (ours.is_full() || theirs.is_full())
            };
            ours.partition() != 0 && other.pkeys.iter().any(talks)
        })
    }

    /// Whether the SA shows `other` to this port.
    pub(crate) fn may_see(&self, other: &Self) -> bool {
        self.guid == other.guid || self.shared_pkeys(other).next().is_some()
    }
}

/// The hardware of one subnet.
#[derive(Debug)]
pub(crate) struct Topology {
    nodes: Vec<Node>,
    by_guid: HashMap<Guid, NodeId>,
    /// The node that was given each LID, from `first_lid` up. It may have another by now.
    by_lid: Vec<NodeId>,
    first_lid: u32,
    /// The connected component of each powered switch, named by its first switch.
    components: HashMap<NodeId, NodeId>,
}

impl Topology {
    pub(crate) fn new(first_lid: u32) -> Self {
        Self {
            nodes: Vec::new(),
            by_guid: HashMap::new(),
            by_lid: Vec::new(),
            first_lid,
            components: HashMap::new(),
        }
    }

    /// Adds a node that is up and a full member of the default partition.
    pub(crate) fn add(&mut self, guid: Guid, kind: NodeType, name: &str) -> NodeId {
        let id = self.nodes.len();
        self.nodes.push(Node {
            guid,
            prefix: Gid::DEFAULT_PREFIX,
            lid: self.next_lid(),
            kind,
            name: Description::new(name.as_bytes()),
            capabilities: crate::layout::CAPABILITIES,
            pkeys: vec![Pkey::DEFAULT],
            powered: true,
            mute: false,
            has_wide_counters: false,
            has_extended_counters: true,
            cables: Vec::with_capacity(1),
            active: true,
            sm_lid: Lid(self.first_lid),
            seen: true,
            deaths: 0,
        });
        self.by_guid.insert(guid, id);
        self.by_lid.push(id);
        id
    }

    /// Cables the next free port of each node. Call [`find_components`](Self::find_components) after the last.
    pub(crate) fn connect(&mut self, a: NodeId, b: NodeId, rate: Rate) {
        let rates = EndRates {
            active: rate,
            enabled: rate,
        };
        let ports = [a, b].map(|node| self[node].cables.len() as u8 + 1);
        for (node, peer, peer_port) in [(a, b, ports[1]), (b, a, ports[0])] {
            self[node].cables.push(Cable {
                peer,
                peer_port,
                downed: 0,
                errors: ErrorCounts::default(),
                rates,
                swept_rates: rates,
                plugged: true,
                swept: true,
            });
        }
    }

    pub(crate) fn ids(&self) -> std::ops::Range<NodeId> {
        0..self.nodes.len()
    }

    pub(crate) fn with_guid(&self, guid: Guid) -> Option<NodeId> {
        self.by_guid.get(&guid).copied()
    }

    pub(crate) fn set_guid(&mut self, node: NodeId, guid: Guid) {
        let old = std::mem::replace(&mut self[node].guid, guid);
        self.by_guid.remove(&old);
        self.by_guid.insert(guid, node);
    }

    pub(crate) fn with_lid(&self, lid: Lid) -> Option<NodeId> {
        let nth = lid.0.checked_sub(self.first_lid)?;
        let id = *self.by_lid.get(nth as usize)?;
        (self[id].lid == lid).then_some(id)
    }

    pub(crate) fn next_lid(&self) -> Lid {
        Lid(self.first_lid + self.by_lid.len() as u32)
    }

    /// Returns false if every LID has been used.
    pub(crate) fn change_lid(&mut self, node: NodeId) -> bool {
        let has_free_lid = self.by_lid.len() < Lid::MAX_UNICAST.0 as usize;
        if has_free_lid {
            self[node].lid = self.next_lid();
            self.by_lid.push(node);
        }
        has_free_lid
    }

    /// The cables of `node` that have a link, with the number of the port that each is in.
    pub(crate) fn links(&self, node: NodeId) -> impl Iterator<Item = (u8, Cable)> {
        let cables = (1..=u8::MAX).zip(self[node].cables.iter().copied());
        cables.filter(move |(_, cable)| {
            cable.plugged && self[node].powered && self[cable.peer].powered
        })
    }

    /// The cables of `node` that the last sweep found plugged in.
    pub(crate) fn swept_links(&self, node: NodeId) -> impl Iterator<Item = (u8, Cable)> {
        let cables = (1..=u8::MAX).zip(self[node].cables.iter().copied());
        cables.filter(|(_, cable)| cable.swept)
    }

    pub(crate) fn sweep_cables(&mut self) {
        let cables = self.nodes.iter_mut().flat_map(|node| &mut node.cables);
        cables.for_each(|cable| (cable.swept, cable.swept_rates) = (cable.plugged, cable.rates));
    }

    pub(crate) fn has_link(&self, node: NodeId) -> bool {
        self.links(node).next().is_some()
    }

    /// Returns the nodes that gained or lost a link.
    pub(crate) fn set_power(&mut self, node: NodeId, on: bool) -> Vec<NodeId> {
        self.change_links(node, |topology| topology[node].powered = on)
    }

    /// Returns the nodes that gained or lost a link.
    pub(crate) fn set_plugged(&mut self, node: NodeId, port: u8, plugged: bool) -> Vec<NodeId> {
        self.change_links(node, |topology| {
            let near = &mut topology[node].cables[usize::from(port) - 1];
            near.plugged = plugged;
            let (peer, peer_port) = (near.peer, near.peer_port);
            topology[peer].cables[usize::from(peer_port) - 1].plugged = plugged;
        })
    }

    fn change_links(&mut self, node: NodeId, change: impl FnOnce(&mut Self)) -> Vec<NodeId> {
        let peers = |topology: &Self| -> Vec<NodeId> {
            topology.links(node).map(|(_, cable)| cable.peer).collect()
        };
        let before = peers(self);
        change(self);
        let after = peers(self);
        for &peer in before.iter().filter(|peer| !after.contains(peer)) {
            for (near, far) in [(node, peer), (peer, node)] {
                let ends = self[near].cables.iter_mut().filter(|end| end.peer == far);
                ends.for_each(|end| end.downed = end.downed.saturating_add(1));
            }
        }
        if self[node].is_switch() {
            self.find_components();
        }
        let either = before.iter().chain(&after).copied();
        let mut touched: Vec<_> = either
            .filter(|peer| before.contains(peer) != after.contains(peer))
            .collect();
        if !touched.is_empty() {
            touched.push(node);
        }
        touched
    }

    /// Works out which switches reach each other. Adapters forward nothing, so they never matter.
    pub(crate) fn find_components(&mut self) {
        let mut components = HashMap::new();
        let forwards = |id: &NodeId| self[*id].is_switch() && self[*id].powered;
        for first in self.ids().filter(forwards) {
            let mut frontier = vec![first];
            while let Some(switch) = frontier.pop() {
                if let Entry::Vacant(entry) = components.entry(switch) {
                    entry.insert(first);
                    let peers = self.links(switch).map(|(_, cable)| cable.peer);
                    frontier.extend(peers.filter(forwards));
                }
            }
        }
        self.components = components;
    }

    fn component(&self, node: NodeId) -> Option<NodeId> {
        let switch = match self[node].is_switch() {
            true => node,
            false => self.links(node).next()?.1.peer,
        };
        self.components.get(&switch).copied()
    }

    /// Whether a packet can get from one to the other.
    pub(crate) fn connected(&self, a: NodeId, b: NodeId) -> bool {
        self.component(a)
            .is_some_and(|a| Some(a) == self.component(b))
    }
}

impl Index<NodeId> for Topology {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }
}

impl IndexMut<NodeId> for Topology {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id]
    }
}
