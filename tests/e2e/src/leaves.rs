//! Chooses cables to pull, on any fabric.

use ibwatch_lab::{Cable, Lab, Node, Topology};

/// The switches that have adapters, the SM's own first.
#[derive(Debug)]
pub struct Leaves<'a> {
    topology: &'a Topology,
    leaves: Vec<&'a Node>,
}

impl<'a> Leaves<'a> {
    /// Those of a lab's fabric.
    pub fn of(lab: &'a Lab) -> Self {
        let topology = lab.topology();
        let mut leaves: Vec<&Node> = Vec::new();
        for cable in topology.adapters().flat_map(|adapter| &adapter.cables) {
            if leaves.iter().all(|leaf| leaf.name != cable.peer) {
                leaves.push(topology.node(&cable.peer));
            }
        }
        Self { topology, leaves }
    }

    /// One adapter's cable on each leaf but the SM's. It is never the SM's or the second
    /// adapter's, where tests attach, since those may have a port on another leaf too.
    pub fn one_adapter_each(&self) -> impl Iterator<Item = (&'a str, &'a Cable)> {
        let is_spare = |cable: &&Cable| {
            let mut kept = self.topology.adapters().take(2);
            !self.topology.node(&cable.peer).is_switch && kept.all(|kept| kept.name != cable.peer)
        };
        let pick =
            move |leaf: &&'a Node| Some((leaf.name.as_str(), leaf.cables.iter().find(is_spare)?));
        self.leaves[1..].iter().filter_map(pick)
    }

    /// The cables from the `nth` leaf to other switches.
    pub fn uplinks(&self, nth: usize) -> impl Iterator<Item = (&'a str, &'a Cable)> + use<'a> {
        let leaf = self.leaves[nth];
        self.topology
            .uplinks(&leaf.name)
            .map(|cable| (leaf.name.as_str(), cable))
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.leaves.len()
    }
}
