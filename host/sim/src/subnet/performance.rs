//! Performance-management requests, which ports and switches answer without the SA.

use sa_core::wire::performance::{PORT_COUNTERS, PortCounters};
use sa_core::wire::{Header, Method};
use zerocopy::FromBytes;

use super::transport::ClientAddress;
use super::{Subnet, Task};
use crate::topology::NodeId;

impl Subnet {
    pub(super) fn arrive_at_port(&mut self, from: ClientAddress, to: NodeId, mut mad: Vec<u8>) {
        self.counters.probes += 1;
        let node = &self.nodes[to];
        let responds = !node.mute && self.nodes[from.node].may_see(node);
        if !responds || !self.nodes.connected(from.node, to) || self.is_misrouted(from.node, to) {
            return;
        }
        let Ok((header, data)) = Header::mut_from_prefix(&mut mad) else {
            return;
        };
        if header.method() != Method::GET {
            return;
        }
        header.method = Method::GET_RESP.0;
        if header.attribute() == PORT_COUNTERS
            && let Ok((counters, _)) = PortCounters::mut_from_prefix(data)
            && let Some(end) = node
                .cables
                .get(usize::from(counters.port_select).wrapping_sub(1))
        {
            counters.link_downed = end.downed;
        }
        for arrival in self.arrivals(self.now) {
            self.schedule_task(arrival, Task::ToClient(to, from, mad.clone()));
        }
    }
}
