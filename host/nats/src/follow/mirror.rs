//! A copy of one watcher's state, kept from the parts of a state and the batches after it.

use std::collections::BTreeMap;

use ibwatch_client::event::GapCause;
use ibwatch_client::{Event, Guid, Kind, Node, Origin, State};

use crate::message::{Batch, Part};

/// Ports as they were last judged.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ports(pub(super) BTreeMap<Guid, Node>);

impl Ports {
    pub(super) fn state(&self, guid: Guid) -> Option<State> {
        self.0.get(&guid).map(|node| node.state)
    }

    pub(super) fn apply(&mut self, kind: &Kind) {
        let (peer, state, node_type) = match kind {
            Kind::PortUp(change) => (&change.peer, State::Up, None),
            Kind::PortDown(change) => (&change.peer, State::Down, None),
            Kind::PortUnknown { peer, .. } => (peer, State::Unknown, None),
            Kind::PortState(node) => (&node.peer, node.state, node.node_type.clone()),
            Kind::PortForgotten(peer) => {
                self.0.remove(&peer.guid);
                return;
            }
            _ => return,
        };
        let node = (self.0.entry(peer.guid)).or_insert_with(|| Node::new(peer.clone(), state));
        node.state = state;
        node.node_type = node_type.or(node.node_type.take());
        node.peer.update(peer);
    }
}

impl Extend<Node> for Ports {
    fn extend<I: IntoIterator<Item = Node>>(&mut self, nodes: I) {
        (self.0).extend(nodes.into_iter().map(|node| (node.peer.guid, node)));
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Mirror {
    /// The last event of the watcher's journal that is reflected here.
    pub(super) seq: u64,
    pub(super) origin: Origin,
    pub(super) synced: bool,
    /// Why it last ceased to be synced, if we saw that.
    pub(super) cause: Option<GapCause>,
    pub(super) subscribed: Option<Event>,
    pub(super) ports: Ports,
}

impl Mirror {
    /// Takes in an event, and says whether it was news of this subnet.
    pub(super) fn apply(&mut self, event: &Event) -> bool {
        if event.seq <= self.seq {
            return false;
        }
        self.seq = event.seq;
        match &event.kind {
            Kind::Handover { from, .. } if *from == self.origin => {
                self.origin = event.origin.clone();
            }
            _ if event.origin != self.origin => return false,
            Kind::Subscribed { .. } => self.subscribed = Some(event.clone()),
            Kind::Synced { .. } => self.synced = true,
            Kind::Gap { cause, .. } => (self.synced, self.cause) = (false, Some(cause.clone())),
            Kind::Retired { .. } => self.synced = false,
            kind => self.ports.apply(kind),
        }
        true
    }
}

/// Builds a [`Mirror`] from one watcher's messages, beginning with the first part of a state.
#[derive(Debug, Default)]
pub(crate) struct Loader {
    mirror: Option<Mirror>,
    /// How many parts have come, and how many there are.
    parts: (usize, usize),
}

impl Loader {
    pub(crate) fn take_part(&mut self, part: Part) {
        let is_of_another_state = |mirror: &Mirror| mirror.seq != part.seq;
        if part.part != self.parts.0 + 1 || self.mirror.as_ref().is_some_and(is_of_another_state) {
            return;
        }
        self.parts = (part.part, part.parts);
        let mirror = self.mirror.get_or_insert(Mirror {
            seq: part.seq,
            origin: part.origin,
            synced: part.synced,
            cause: None,
            subscribed: part.subscribed,
            ports: Ports::default(),
        });
        mirror.ports.extend(part.ports);
    }

    /// Takes a batch, unless events are missing before it.
    pub(crate) fn take_batch(&mut self, batch: &Batch) {
        if let Some(mirror) = &mut self.mirror
            && self.parts.0 == self.parts.1
            && batch.after <= mirror.seq
        {
            (batch.events.iter()).for_each(|event| _ = mirror.apply(event));
            mirror.seq = mirror.seq.max(batch.seq);
        }
    }

    /// The mirror, if the state was whole and the batches led to `seq`.
    pub(crate) fn finish(self, seq: u64) -> Option<Mirror> {
        (self.mirror).filter(|mirror| self.parts.0 == self.parts.1 && mirror.seq == seq)
    }
}
