//! Performance-management requests, which ports and switches answer without the SA.

use sa_core::event::{ErrorCounter, ErrorCounts};
use sa_core::wire::performance::{
    ALL_PORTS, PADDING, PORT_COUNTERS, PORT_COUNTERS_EXTENDED, PortErrors, PortErrorsExtended,
};
use sa_core::wire::{Attribute, Header, Method, Status, ib};
use zerocopy::FromBytes;

use super::transport::ClientAddress;
use super::{Subnet, Task};
use crate::topology::{Node, NodeId};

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
        // There is no traffic here, so a port counts one packet each millisecond while it has a link.
        let packets = |port| match self.nodes.links(to).any(|link| link.0 == port) {
            true => self.now.as_micros() / 1000,
            false => 0,
        };
        match data
            .get_mut(PADDING..)
            .and_then(|data| answer(node, header.attribute(), packets, data))
        {
            Some(()) => {}
            None => header.status = Status::BAD_FIELD.0.into(),
        }
        for arrival in self.arrivals(self.now) {
            self.schedule_task(arrival, Task::ToClient(to, from, mad.clone()));
        }
    }
}

/// Fills in the attribute of a Get. `None` if the node has no such attribute or port.
fn answer(
    node: &Node,
    attribute: Attribute,
    packets: impl Fn(u8) -> u64,
    data: &mut [u8],
) -> Option<()> {
    match attribute {
        Attribute::CLASS_PORT_INFO => {
            let (info, _) = ib::ClassPortInfo::mut_from_prefix(data).ok()?;
            // PortXmitWait, the extended attribute, and a switch's sum.
            info.capability_mask = (0x1200 | u16::from(node.is_switch()) << 8).into();
            info.mask2_resp_time = (u32::from(node.has_wide_counters) << 6 | 18).into();
        }
        PORT_COUNTERS => {
            let (raw, _) = PortErrors::mut_from_prefix(data).ok()?;
            let (errors, downed) = counters(node, raw.port_select)?;
            let at_most = |counter, max: u16| errors[counter].min(max.into()) as u16;
            raw.symbol_errors = at_most(ErrorCounter::SymbolError, 0xffff).into();
            raw.link_error_recoveries = at_most(ErrorCounter::LinkErrorRecovery, 0xff) as u8;
            raw.link_downed = downed.min(0xff) as u8;
            raw.rcv_errors = at_most(ErrorCounter::PortRcvErrors, 0xffff).into();
            raw.integrity_overruns = (at_most(ErrorCounter::LocalLinkIntegrity, 0xf) as u8) << 4;
        }
        PORT_COUNTERS_EXTENDED if node.has_extended_counters => {
            let (raw, _) = PortErrorsExtended::mut_from_prefix(data).ok()?;
            let (errors, downed) = counters(node, raw.port_select)?;
            raw.rcv_packets = packets(raw.port_select).into();
            if !node.has_wide_counters {
                return Some(());
            }
            raw.symbol_errors = errors[ErrorCounter::SymbolError].into();
            raw.link_error_recoveries = errors[ErrorCounter::LinkErrorRecovery].into();
            raw.link_downed = downed.into();
            raw.rcv_errors = errors[ErrorCounter::PortRcvErrors].into();
            raw.local_link_integrity = errors[ErrorCounter::LocalLinkIntegrity].into();
        }
        _ => return None,
    }
    Some(())
}

/// The error counters and the LinkDownedCounter of one port, or their sums over a switch.
fn counters(node: &Node, port: u8) -> Option<(ErrorCounts, u64)> {
    let ends = match usize::from(port) {
        _ if port == ALL_PORTS && node.is_switch() => &node.cables[..],
        port => node.cables.get(port.checked_sub(1)?..port)?,
    };
    let mut sum = ErrorCounts::default();
    for (counter, count) in ends.iter().flat_map(|end| end.errors.nonzero()) {
        sum[counter] = sum[counter].saturating_add(count);
    }
    Some((sum, ends.iter().map(|end| u64::from(end.downed)).sum()))
}
