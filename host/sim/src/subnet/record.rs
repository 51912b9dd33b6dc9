//! The bytes of the SA's records, in the dialect (`format`) of the request.

use sa_core::id::{Gid, Lid, Pkey};
use sa_core::wire::{Dialect, Error, InformInfo, ib, opa, view};
use zerocopy::{FromBytes, IntoBytes};

use crate::topology::Node;

/// The bytes of `format`'s layout with the fields that both have, then those of each.
macro_rules! encode {
    ($format:expr, $layout:ident { $($both:tt)* } ib { $($ib:tt)* } opa { $($opa:tt)* }) => {{
        #[allow(clippy::needless_update)]
        match $format {
            Dialect::InfiniBand => ib::$layout { $($both)* $($ib)* ..Default::default() }.as_bytes().to_vec(),
            Dialect::OmniPath => opa::$layout { $($both)* $($opa)* ..Default::default() }.as_bytes().to_vec(),
        }
    }};
}

/// A LID in InfiniBand's form, which has no room for an extended one.
pub(super) fn short_lid(lid: Lid) -> zerocopy::big_endian::U16 {
    u16::try_from(lid.0).unwrap_or(0).into()
}

/// The vendor and device IDs of a node.
pub(super) fn vendor_and_device(fabric: Dialect, node: &Node) -> (u32, u16) {
    match (fabric, node.is_switch()) {
        (Dialect::InfiniBand, false) => (0x00_02c9, 0x101b),
        (Dialect::InfiniBand, true) => (0x00_02c9, 0xd2f0),
        (Dialect::OmniPath, false) => (0x00_1175, 0x24f0),
        (Dialect::OmniPath, true) => (0x00_1175, 0x2718),
    }
}

pub(super) fn class(format: Dialect) -> Vec<u8> {
    let (base_version, class_version) = format.versions();
    let start = ib::ClassPortInfo {
        base_version,
        class_version,
        // Optional records, multicast, and matching on PortInfo's capabilities.
        capability_mask: 0x2300.into(),
        mask2_resp_time: 16.into(),
    };
    let mut bytes = start.as_bytes().to_vec();
    bytes.resize(if format == Dialect::OmniPath { 80 } else { 72 }, 0);
    bytes
}

pub(super) fn node(format: Dialect, fabric: Dialect, node: &Node) -> Vec<u8> {
    let (vendor, device) = vendor_and_device(fabric, node);
    let [_, vendor_id @ ..] = vendor.to_be_bytes();
    let version = fabric.versions().0;
    encode!(format, NodeRecord {
        base_version: version,
        class_version: version,
        node_type: node.kind.0,
        num_ports: if node.is_switch() { node.cables.len().max(40) as u8 } else { 1 },
        system_image_guid: node.guid.0.into(),
        node_guid: node.guid.0.into(),
        port_guid: node.guid.0.into(),
        partition_cap: 128.into(),
        device_id: device.into(),
        local_port: u8::from(!node.is_switch()),
        vendor_id,
        description: node.name,
    } ib { lid: short_lid(node.lid), } opa { lid: node.lid.0.into(), })
}

pub(super) fn manager(format: Dialect, node: &Node, act_count: u32, state: u8) -> Vec<u8> {
    encode!(format, SmInfoRecord {
        guid: node.guid.0.into(),
        act_count: act_count.into(),
    } ib {
        lid: short_lid(node.lid),
        priority_state: 0x80 | state,
    } opa {
        lid: node.lid.0.into(),
        priorities_state: (0x8080 | u16::from(state)).into(),
    })
}

pub(super) fn inform_info(format: Dialect, info: &InformInfo) -> Vec<u8> {
    encode!(format, InformInfo {
        gid: info.gid,
        is_generic: info.generic.into(),
        subscribe: info.subscribe.into(),
        notice_type: info.notice_type.into(),
        trap: info.trap.into(),
        qpn_resp_time: (info.qpn << 8 | u32::from(info.resp_time)).into(),
        producer: info.producer.into(),
    } ib {
        lid_begin: (info.lid_begin.0 as u16).into(),
        lid_end: (info.lid_end.0 as u16).into(),
    } opa {
        lid_begin: info.lid_begin.0.into(),
        lid_end: info.lid_end.0.into(),
    })
}

pub(super) fn inform(
    format: Dialect,
    subscriber: (Gid, Lid),
    enumeration: u16,
    info: &InformInfo,
) -> Vec<u8> {
    let info = inform_info(format, info);
    encode!(format, InformInfoRecord {
        enumeration: enumeration.into(),
        info: FromBytes::read_from_bytes(&info).unwrap_or_default(),
    } ib { subscriber: subscriber.0, } opa { subscriber: subscriber.1.0.into(), })
}

/// The `nth` group as an untrusted reader sees it: with no member and no join state.
pub(super) fn group(format: Dialect, mgid: Gid, nth: u32) -> Vec<u8> {
    encode!(format, McMemberRecord {
        mgid,
        qkey: 0xb1b.into(),
        pkey: Pkey::DEFAULT.0.into(),
        scope_join: mgid.0[1] << 4,
    } ib { mlid: (0xc000 | nth as u16).into(), } opa { mlid: (0xf000_0000 | nth).into(), })
}

/// A LID and a port number.
type End = (Lid, u8);

pub(super) fn link(format: Dialect, from: End, to: End) -> Vec<u8> {
    encode!(format, LinkRecord { from_port: from.1, to_port: to.1, }
        ib { from_lid: short_lid(from.0), to_lid: short_lid(to.0), }
        opa { from_lid: from.0.0.into(), to_lid: to.0.0.into(), })
}

pub(super) fn link_ends(format: Dialect, bytes: &[u8]) -> Result<(End, End), Error> {
    match format {
        Dialect::InfiniBand => view("LinkRecord", bytes).map(|raw: &ib::LinkRecord| {
            (
                (raw.from_lid.get().into(), raw.from_port),
                (raw.to_lid.get().into(), raw.to_port),
            )
        }),
        Dialect::OmniPath => view("LinkRecord", bytes).map(|raw: &opa::LinkRecord| {
            (
                (Lid(raw.from_lid.get()), raw.from_port),
                (Lid(raw.to_lid.get()), raw.to_port),
            )
        }),
    }
}

pub(super) fn path(from: (Gid, Lid), to: (Gid, Lid), pkey: Pkey) -> ib::PathRecord {
    ib::PathRecord {
        sgid: from.0,
        slid: short_lid(from.1),
        dgid: to.0,
        dlid: short_lid(to.1),
        reversible_paths: 0x80,
        pkey: pkey.0.into(),
        // Exactly 4,096 bytes, 100 Gb/s and about a second.
        mtu: 0x85,
        rate: 0x90,
        packet_life: 0x92,
        ..Default::default()
    }
}
