//! The ports that the core is to list: it knows GUIDs, while callers also name hosts and LIDs.

use std::collections::BTreeSet;
use std::sync::Arc;

use sa_core::filter::{Filter, Interest};
use sa_core::id::Guid;
use sa_core::time::Instant;
use sa_core::{Client, Probing};

use super::heap::Heap;
use crate::Peer;
use crate::source::Demand;

#[derive(Default)]
pub(super) struct PortFilter {
    demand: Arc<Demand>,
    /// The ports that are to be probed, and are listed by name or LID.
    named: BTreeSet<Guid>,
    /// Whether the core has been given all of this.
    is_applied: bool,
}

impl PortFilter {
    pub(super) fn new(demand: Arc<Demand>) -> Self {
        Self {
            demand,
            ..Self::default()
        }
    }

    /// Whether ports must be passed to [`update_port`](Self::update_port).
    pub(super) fn has_names(&self) -> bool {
        !self.demand.probed_by_name.is_empty()
    }

    /// Checks a port that is new, or has a new name or LID, against the names.
    pub(super) fn update_port(&mut self, peer: &Peer) {
        let mut interests = self.demand.probed_by_name.iter();
        self.is_applied &= !match interests.any(|interest| interest.has_port(peer)) {
            true => self.named.insert(peer.guid),
            false => self.named.remove(&peer.guid),
        };
    }

    /// Gives the core its filter and its probing unless it has them, and says whether it did.
    pub(super) fn apply(&mut self, now: Instant, client: &mut Client<Heap, Heap>) -> bool {
        if std::mem::replace(&mut self.is_applied, true) {
            return false;
        }
        let demand = &*self.demand;
        let mut interest = Interest::empty();
        interest.set(Interest::ALL_PORTS, demand.all_ports);
        interest.set(Interest::ALL_GROUPS, demand.all_groups);
        interest.set(Interest::SRP_TARGETS, demand.srp_targets);
        interest.set(Interest::TOPOLOGY, demand.cables);
        interest.set(Interest::RATES, demand.rates);
        let ports = demand
            .ports
            .iter()
            .chain(self.named.difference(&demand.ports));
        let ports: Vec<_> = ports.copied().take(Filter::MAX_PORTS).collect();
        let groups: Vec<_> = demand.groups.iter().copied().collect();
        client
            .set_filter(now, &Filter::new(interest, &ports, &groups))
            .expect("lists are checked when they are registered");

        let mut probing = Probing::default();
        probing.early_warning = demand.early_warning;
        probing.heartbeat = demand.heartbeat;
        probing.counters = demand.counters;
        probing.only_listed = !demand.probes_all;
        if let Some(floor) = demand.probe_floor {
            probing.set_floor(floor);
        }
        client.set_probing(now, probing);
        true
    }
}
