//! Which cables are pulled, and so which ports are up. It asks neither OpenSM nor ibwatch.

use std::collections::{BTreeMap, BTreeSet};

use ibwatch_lab::{Lab, Topology};

/// Where the subnet managers run, and where the watchers do. All are on the same leaf.
pub(crate) const MANAGERS: [&str; 2] = ["host0", "host3"];
pub(crate) const WATCHERS: [&str; 2] = ["host1", "host2"];
/// The leaves whose cables are pulled.
pub(crate) const FAR_LEAVES: [&str; 3] = ["leaf1", "leaf2", "leaf3"];

/// Whether each port is `up`, `down` or `unknown`, by node.
pub(crate) type States = BTreeMap<String, String>;

pub(crate) struct Fabric {
    topology: Topology,
    /// The nodes' names, by GUID.
    names: BTreeMap<String, String>,
    /// A node, and one of its ports.
    pulled: BTreeSet<(String, u8)>,
    has_been_down: BTreeSet<String>,
}

impl Fabric {
    pub(crate) fn of(lab: &Lab) -> Self {
        let nodes = lab.topology().nodes().iter();
        let names = nodes.map(|node| (lab.guid_text(&node.name), node.name.clone()));
        Self {
            topology: lab.topology().clone(),
            names: names.collect(),
            pulled: BTreeSet::new(),
            has_been_down: BTreeSet::new(),
        }
    }

    pub(crate) fn name(&self, guid: &str) -> String {
        self.names[guid].clone()
    }

    pub(crate) fn guids(&self) -> impl Iterator<Item = &str> {
        self.names.keys().map(String::as_str)
    }

    pub(crate) fn has_been_down(&self, guid: &str) -> bool {
        self.has_been_down.contains(&self.names[guid])
    }

    pub(crate) fn is_pulled(&self, node: &str, port: u8) -> bool {
        self.pulled.contains(&(node.into(), port))
    }

    /// Pulls a cable or puts it back. Name each cable always by the same end.
    pub(crate) fn set_pulled(&mut self, lab: &Lab, node: &str, port: u8, is_pulled: bool) {
        let end = (node.into(), port);
        if is_pulled && self.pulled.insert(end.clone()) {
            lab.unlink_port(node, port);
            let down = self
                .states()
                .into_iter()
                .filter(|(_, state)| state == "down");
            self.has_been_down.extend(down.map(|(name, _)| name));
        } else if !is_pulled && self.pulled.remove(&end) {
            lab.relink_port(node, port);
        }
    }

    pub(crate) fn repair(&mut self, lab: &Lab) {
        for (node, port) in std::mem::take(&mut self.pulled) {
            lab.relink_port(&node, port);
        }
    }

    /// A node is up if cables lead to it from the subnet manager.
    pub(crate) fn states(&self) -> States {
        let (mut reached, mut next) = (BTreeSet::new(), vec![MANAGERS[0]]);
        while let Some(node) = next.pop() {
            if reached.insert(node) {
                let cables = self.topology.node(node).cables.iter().filter(|cable| {
                    !self.is_pulled(node, cable.port)
                        && !self.is_pulled(&cable.peer, cable.peer_port)
                });
                next.extend(cables.map(|cable| cable.peer.as_str()));
            }
        }
        let state = |name: &str| if reached.contains(name) { "up" } else { "down" };
        let names = self.names.values();
        names
            .map(|name| (name.clone(), state(name).into()))
            .collect()
    }
}
