//! From Slurm's nodes and the fabric's hosts to what should be done. It has no I/O and no clock.

use std::collections::BTreeMap;

use super::args::Breaker;
use super::hosts::{Condition, Fault, Host};
use super::matching::match_nodes;
use super::nodes::Node;

/// What would bring Slurm into line with the fabric. Nodes have Slurm's own names.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Decision<'a> {
    /// The nodes to drain, by their reason. One of ours is drained again if its cause has changed.
    pub(super) drain: BTreeMap<String, Vec<&'a str>>,
    pub(super) resume: Vec<&'a str>,
    /// The nodes with no rail left that are out of service once the drains are done.
    pub(super) dead: Vec<(&'a str, &'a Fault)>,
    /// The nodes that the breaker keeps in service.
    pub(super) spared: Vec<&'a str>,
    /// The faulty nodes that stay in service, because a drain would overwrite another's reason.
    pub(super) foreign: Vec<&'a str>,
    /// The most nodes that the breaker allows.
    pub(super) limit: usize,
    /// The sound nodes of ours that cannot be resumed yet, as before their reboot.
    pub(super) waiting: Vec<&'a str>,
    pub(super) unmatched_nodes: Vec<&'a str>,
    /// The hosts that have a fault and are no node.
    pub(super) unmatched_hosts: Vec<&'a str>,
}

pub(super) fn decide<'a>(nodes: &'a [Node], hosts: &'a [Host], breaker: Breaker) -> Decision<'a> {
    let matches = match_nodes(nodes, hosts);
    let mut decision = Decision {
        limit: breaker.limit(matches.iter().flatten().count()),
        ..Decision::default()
    };
    let mut is_node = vec![false; hosts.len()];
    let mut faulty = Vec::new();
    for (node, host) in nodes.iter().zip(matches) {
        let Some(host) = host else {
            if !node.is_off() {
                decision.unmatched_nodes.push(&node.name);
            }
            continue;
        };
        is_node[host] = true;
        match &hosts[host].condition {
            Condition::Sound if node.is_drained() && node.our_reason().is_some() => {
                match node.must_stay_drained() {
                    true => decision.waiting.push(&node.name),
                    false => decision.resume.push(&node.name),
                }
            }
            Condition::Faulty(fault) if !node.is_off() => faulty.push((node, fault)),
            _ => {}
        }
    }
    for (host, is_node) in hosts.iter().zip(is_node) {
        if !is_node && matches!(&host.condition, Condition::Faulty(fault) if fault.is_due) {
            decision.unmatched_hosts.push(host.name());
        }
    }
    decision.handle_faults(&faulty);
    decision
}

impl<'a> Decision<'a> {
    fn handle_faults(&mut self, faulty: &[(&'a Node, &'a Fault)]) {
        // Faults that are still in their hold time count, so that the breaker trips before the
        // first drain. The dead are also counted alone: they are drained even while a dead leaf
        // has taken one rail from every other node.
        let counted = || faulty.iter().filter(|(node, _)| is_ours_to_drain(node));
        let allows_all = counted().count() <= self.limit;
        let allows_dead = counted().filter(|(_, fault)| fault.is_dead()).count() <= self.limit;

        for &(node, fault) in faulty.iter().filter(|(_, fault)| fault.is_due) {
            let is_allowed = allows_all || (fault.is_dead() && allows_dead);
            let reason = fault.cause.reason();
            let mut is_out = node.is_out_of_service();
            if is_ours_to_drain(node) {
                if !is_allowed && !is_out {
                    self.spared.push(&node.name);
                } else if !node.is_drained() || node.our_reason() != Some(&reason) {
                    self.drain.entry(reason).or_default().push(&node.name);
                    is_out = true;
                }
            } else if !is_out {
                self.foreign.push(&node.name);
            }
            if fault.ends_jobs && is_allowed && is_out {
                self.dead.push((&node.name, fault));
            }
        }
    }
}

/// Whether a drain would overwrite neither another's reason nor another's state.
fn is_ours_to_drain(node: &Node) -> bool {
    match node.reason {
        None => !node.is_out_of_service(),
        Some(_) => node.our_reason().is_some() && (node.is_drained() || !node.is_out_of_service()),
    }
}

#[cfg(test)]
mod tests;
