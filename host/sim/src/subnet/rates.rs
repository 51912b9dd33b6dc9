//! The rates of cables: their changes, and the PortInfoRecords that show them.

use sa_core::event::LocalChanges;
use sa_core::rate::{Rate, Speed, Width};
use sa_core::wire::{ib, opa};
use zerocopy::IntoBytes;

use super::Subnet;
use super::record::short_lid;
use crate::topology::{EndRates, NodeId};

/// The lanes of each bit of a LinkWidth field, lowest first.
const IB_LANES: [u8; 5] = [1, 4, 8, 12, 2];
const OPA_LANES: [u8; 4] = [1, 2, 3, 4];
/// CapabilityMask: CapabilityMask2 is valid.
const HAS_CAPABILITY_MASK2: u32 = 0x8000;
/// CapabilityMask2: 2x, HDR, NDR, the second set of extended speeds, and XDR.
const CAPABILITY_MASK2: u16 = 0x1c30;

impl Subnet {
    pub(super) fn retrain(&mut self, node: NodeId, port: u8, rate: Rate) {
        let has_link = self.nodes.links(node).any(|(number, _)| number == port);
        for (node, port) in self.ends(node, port) {
            self.nodes[node].cable_mut(port).rates.active = rate;
            self.managers.stale = true;
            if has_link && self.nodes[node].is_switch() {
                self.raise(self.link_change(node));
            }
        }
    }

    pub(super) fn enable_rate(&mut self, node: NodeId, port: u8, rate: Rate) {
        self.nodes[node].cable_mut(port).rates.enabled = rate;
        let ends = self.ends(node, port);
        let [a, b] = ends.map(|(node, port)| self.nodes[node].cable_mut(port).rates.enabled);
        for (node, port) in ends {
            let best = Rate::new(a.width.min(b.width), a.speed.min(b.speed));
            self.nodes[node].cable_mut(port).rates.active = best;
        }
        self.managers.stale = true;
        let changes = LocalChanges::LINK_WIDTH_ENABLED | LocalChanges::LINK_SPEED_ENABLED;
        self.raise(self.local_change(node, changes));
    }

    fn ends(&mut self, node: NodeId, port: u8) -> [(NodeId, u8); 2] {
        let cable = self.nodes[node].cable_mut(port);
        [(node, port), (cable.peer, cable.peer_port)]
    }

    /// A node's ports as the last sweep found them, each with its rates if it had a link.
    fn swept_ports(&self, id: NodeId) -> impl Iterator<Item = (u8, Option<EndRates>)> {
        let node = &self.nodes[id];
        let numbers = u8::from(!node.is_switch())..=node.cables.len() as u8;
        numbers.map(move |number| {
            let mut links = self.nodes.swept_links(id);
            let link = links.find(|(port, cable)| *port == number && self.nodes[cable.peer].seen);
            (number, link.map(|(_, cable)| cable.swept_rates))
        })
    }

    pub(super) fn infiniband_ports(&self, id: NodeId) -> impl Iterator<Item = ib::PortInfoRecord> {
        let node = &self.nodes[id];
        self.swept_ports(id).map(move |(port, rates)| {
            let is_up = port == 0 || rates.is_some();
            let mut record = ib::PortInfoRecord {
                end_port_lid: short_lid(node.lid),
                port,
                local_port: port,
                // Active with its link up, or else down and polling.
                speed_state: if is_up { 0x74 } else { 0x71 },
                physical_state: if is_up { 0x52 } else { 0x22 },
                ..Default::default()
            };
            let mut rest = ib::PortInfoRest::default();
            if port == 0 || !node.is_switch() {
                record.gid_prefix = node.prefix.into();
                (record.lid, record.master_sm_lid) = (short_lid(node.lid), short_lid(node.sm_lid));
                record.capability_mask = (node.capabilities.bits() | HAS_CAPABILITY_MASK2).into();
                rest.capability_mask2 = CAPABILITY_MASK2.into();
            }
            // opa-fm leaves the rates out of this form.
            if let Some(rates) = rates.filter(|_| !self.config.is_omni_path()) {
                write_rates(rates, &mut record, &mut rest);
            }
            record.rest = zerocopy::transmute!(rest);
            record
        })
    }

    /// opa-fm leaves out the ports that are down.
    pub(super) fn omni_path_ports(&self, id: NodeId) -> impl Iterator<Item = Vec<u8>> {
        let ports = self.swept_ports(id);
        ports.filter_map(move |(port, rates)| {
            let EndRates { active, enabled } = rates?;
            let (width, _) = width_bits(&OPA_LANES, active.width);
            let record = opa::PortInfoRecord {
                end_port_lid: self.nodes[id].lid.0.into(),
                port,
                port_states: 0x54.into(),
                speed_supported: 3.into(),
                speed_enabled: if enabled.speed < Speed::Edr { 1 } else { 3 }.into(),
                speed_active: if active.speed < Speed::Edr { 1 } else { 2 }.into(),
                width_supported: 0xf.into(),
                width_enabled: u16::from(width_bits(&OPA_LANES, enabled.width).1).into(),
                // The link has trained at its full width, and then given up lanes.
                width_active: 8.into(),
                tx_width_active: 8.into(),
                rx_width_active: u16::from(width).into(),
                ..Default::default()
            };
            let mut bytes = record.as_bytes().to_vec();
            bytes.resize(opa::PORT_INFO_RECORD_LEN, 0);
            Some(bytes)
        })
    }
}

fn write_rates(rates: EndRates, record: &mut ib::PortInfoRecord, rest: &mut ib::PortInfoRest) {
    record.link_width_supported = 0x1f;
    record.link_width_active = width_bits(&IB_LANES, rates.active.width).0;
    record.link_width_enabled = width_bits(&IB_LANES, rates.enabled.width).1;
    // One bit for each speed, from SDR to XDR.
    let bit = |speed: Speed| 1u8 << (speed.min(Speed::Xdr) as u8);
    let (active, enabled) = (rates.active.speed, bit(rates.enabled.speed));
    let enabled = enabled | (enabled - 1);
    // A port shows the best of each older set of speeds too.
    rest.speed = bit(active.min(Speed::Qdr)) << 4 | enabled & 7;
    rest.speed_ext = bit(active.min(Speed::Ndr)) >> 3 << 4 | 0xf;
    rest.speed_ext_enabled = match enabled >> 3 & 0xf {
        0 => 30,
        some => some,
    };
    rest.speed_ext2 = bit(active) >> 7 << 5 | 1 << 3 | enabled >> 7;
}

/// The bit of this width, and the bits of it and all that are narrower.
fn width_bits(lanes: &[u8], width: Width) -> (u8, u8) {
    let bits = |is_set: fn(&u8, &u8) -> bool| {
        let set = (0..).zip(lanes).filter(|(_, n)| is_set(n, &width.lanes()));
        set.fold(0, |bits, (bit, _)| bits | 1 << bit)
    };
    (bits(u8::eq), bits(u8::le))
}
