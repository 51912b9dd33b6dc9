//! Finds the ports that targets name.

use ibwatch_client::{Gid, Matches, Node, Peer, State, Target};

use super::Survey;

/// Indexes of ports, by the targets that name them.
pub(crate) struct Named(Matches);

impl Survey {
    /// Reads the ports once, however many targets there are. `more` are numbered after them.
    pub(crate) fn named(&self, targets: &[Target], more: &[Peer]) -> Named {
        let ports = self.ports.iter();
        let ports = ports.map(|port| (!port.is_replaced).then(|| port.peer()));
        let peers = ports.chain(more.iter().cloned().map(Some));
        // No target looks at the subnet prefix, so it carries the port's index.
        let mut nodes = (0..).zip(peers).filter_map(|(at, peer)| {
            let mut node = Node::new(peer?, State::Unknown);
            node.peer.gid = Gid::new(at, node.peer.guid);
            Some(node)
        });
        Named(Matches::new(targets, &mut nodes))
    }
}

impl Named {
    /// The ports that any of the targets names, each once.
    pub(crate) fn all(&self) -> impl Iterator<Item = usize> {
        self.0.nodes().iter().map(index)
    }

    /// The ports that one of the targets names.
    pub(crate) fn of(&self, target: &Target) -> impl Iterator<Item = usize> {
        let positions = self.0.positions(target).iter();
        positions.map(|&at| index(&self.0.nodes()[at]))
    }
}

fn index(node: &Node) -> usize {
    node.peer.gid.prefix() as usize
}
