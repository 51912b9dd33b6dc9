//! Checks captured OpenSM datagrams against the values that other tools read from them.

use std::collections::BTreeSet;
use std::fs;

use sa_core::event::{Event, EventKind};
use sa_core::wire::{
    Attribute, Dialect, GroupRecord, InformInfo, InformRecord, Mad, Method, NodeRecord, Notice,
    SmRecord, ib, view,
};

use crate::hex;

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/captures");
const IB: Dialect = Dialect::InfiniBand;

pub(crate) fn capture(name: &str) -> Vec<u8> {
    hex(&fs::read_to_string(format!("{DIRECTORY}/{name}.hex")).unwrap())
}

pub(crate) struct Entry {
    pub(crate) name: &'static str,
    len: usize,
    header: &'static str,
    records: Vec<&'static str>,
}

pub(crate) fn index() -> Vec<Entry> {
    let entry = |paragraph: &'static str| {
        let mut lines = paragraph.lines().filter(|line| !line.starts_with('#'));
        let (name, len) = lines.next()?.split_once(' ').unwrap();
        Some(Entry {
            name,
            len: len.parse().unwrap(),
            header: lines.next().unwrap().trim(),
            records: lines.map(str::trim).collect(),
        })
    };
    let paragraphs = include_str!("../captures/index.txt").split("\n\n");
    paragraphs.filter_map(entry).collect()
}

#[test]
fn the_index_lists_every_capture() {
    let files: BTreeSet<String> = fs::read_dir(DIRECTORY)
        .unwrap()
        .map(|file| file.unwrap().file_name().into_string().unwrap())
        .filter_map(|name| Some(name.strip_suffix(".hex")?.to_owned()))
        .collect();
    assert_eq!(files, index().iter().map(|e| e.name.to_owned()).collect());
    assert_eq!(files.len(), 42);
}

#[test]
fn every_header_decodes_to_the_indexed_values() {
    for entry in index() {
        let bytes = capture(entry.name);
        let Mad {
            dialect, header, ..
        } = Mad::parse(&bytes).unwrap();
        let mut text = format!(
            "{}({}), status {:#06x}, TID {:#018x}, offset {}, mask {:#x}",
            header.method(),
            header.attribute(),
            header.status().0,
            header.tid.get(),
            header.stride() / 8,
            header.component_mask.get(),
        );
        if !header.rmpp.flags().is_empty() {
            text += &format!(", RMPP flags {:#x}", header.rmpp.flags().bits());
        }
        assert_eq!((dialect, &*text), (IB, entry.header), "{}", entry.name);
    }
}

#[test]
fn every_record_decodes_to_the_indexed_values() {
    for entry in index() {
        let bytes = capture(entry.name);
        let Mad { header, data, .. } = Mad::parse(&bytes[..entry.len]).unwrap();
        let records: Vec<&[u8]> = match (header.method(), header.attribute()) {
            (Method::GET, Attribute::CLASS_PORT_INFO) => vec![],
            (Method::GET_TABLE_RESP, _) => data.chunks_exact(header.stride().max(1)).collect(),
            _ => vec![data],
        };
        let records: Vec<String> = records
            .into_iter()
            .map(|record| describe(header.attribute(), record))
            .collect();
        assert_eq!(records, entry.records, "{}", entry.name);
    }
}

fn describe(attribute: Attribute, bytes: &[u8]) -> String {
    match attribute {
        Attribute::NOTICE => describe_notice(bytes),
        Attribute::INFORM_INFO => describe_inform(InformInfo::parse(IB, bytes).unwrap()),
        Attribute::INFORM_INFO_RECORD => {
            let r = InformRecord::parse(IB, bytes).unwrap();
            let (gid, info) = (r.subscriber_gid.unwrap(), describe_inform(r.info));
            format!("subscriber {gid}, enum {}, {info}", r.enumeration)
        }
        Attribute::NODE_RECORD => {
            let r = NodeRecord::parse(IB, bytes).unwrap();
            format!(
                "LID {}, node type {}, ports {}, system GUID {:#x}, node GUID {:#x}, \
                 port GUID {:#x}, partition cap {}, revision {:#x}, port {}, description \"{}\"",
                r.lid,
                r.node_type.0,
                r.num_ports,
                r.system_image_guid.0,
                r.node_guid.0,
                r.port_guid.0,
                r.partition_cap,
                r.revision,
                r.local_port,
                r.description,
            )
        }
        Attribute::SM_INFO_RECORD => {
            let r = SmRecord::parse(IB, bytes).unwrap();
            format!(
                "LID {}, GUID {:#x}, ActCount {}, priority {}, state {}",
                r.lid, r.guid.0, r.act_count, r.priority, r.state,
            )
        }
        Attribute::MC_MEMBER_RECORD => {
            let r = GroupRecord::parse(IB, bytes).unwrap();
            let raw: &ib::McMemberRecord = view("", bytes).unwrap();
            format!(
                "MGID {}, port GID {}, Q_Key {:#x}, MLID {:#x}, MTU {:#x}, P_Key {}, \
                 rate {:#x}, life {:#x}, scope/join 0x{}{}",
                r.mgid,
                r.port_gid,
                r.qkey,
                r.mlid.0,
                raw.mtu,
                r.pkey,
                raw.rate,
                raw.packet_life,
                r.scope,
                r.join_state,
            )
        }
        Attribute::PATH_RECORD => {
            let r: &ib::PathRecord = view("", bytes).unwrap();
            format!(
                "DGID {}, SGID {}, DLID {}, SLID {}, reversible/numpath {:#x}, P_Key {:#x}, \
                 SL {}, MTU {:#x}, rate {:#x}, life {:#x}",
                r.dgid,
                r.sgid,
                r.dlid,
                r.slid,
                r.reversible_paths,
                r.pkey,
                r.qos_sl.get() & 0xf,
                r.mtu,
                r.rate,
                r.packet_life,
            )
        }
        Attribute::CLASS_PORT_INFO => {
            let r: &ib::ClassPortInfo = view("", bytes).unwrap();
            let word = r.mask2_resp_time.get();
            format!(
                "base {}, class version {}, capmask {:#x}, capmask2 {:#x}, resp_time {}",
                r.base_version,
                r.class_version,
                r.capability_mask,
                word >> 5,
                word & 0x1f,
            )
        }
        _ => panic!("no capture should hold {attribute}"),
    }
}

fn describe_inform(i: InformInfo) -> String {
    format!(
        "gid {}, lids {:#x}..{:#x}, generic {}, subscribe {}, type {:#x}, trap {}, qpn {}, \
         resp_time {}, producer {:#x}",
        i.gid,
        i.lid_begin.0,
        i.lid_end.0,
        u8::from(i.generic),
        u8::from(i.subscribe),
        i.notice_type,
        i.trap,
        i.qpn,
        i.resp_time,
        i.producer,
    )
}

fn describe_notice(bytes: &[u8]) -> String {
    let notice = Notice::parse(IB, bytes).unwrap();
    let toggle_count = view::<ib::Notice>("", bytes).unwrap().toggle_count.get();
    let trap = notice.trap().unwrap();
    let details = match (trap, Event::from_notice(notice).kind) {
        (64, EventKind::PortUp(port)) | (65, EventKind::PortDown(port)) => {
            format!("GID {}", port.gid)
        }
        (66, EventKind::GroupCreated(mgid)) => format!("GID {mgid}"),
        (128, EventKind::LinkChanged { lid, .. }) => format!("switch LID {lid}"),
        (
            144,
            EventKind::CapabilitiesChanged {
                lid,
                capabilities,
                changes,
                ..
            },
        ) => format!(
            "LID {lid}, capmask {:#010x}, change flags {:#x}",
            capabilities.bits(),
            changes.bits(),
        ),
        (145, EventKind::SystemImageChanged { lid, guid }) => {
            format!("LID {lid}, system image GUID {guid}")
        }
        (
            256,
            EventKind::BadMkey {
                lid,
                dr_slid,
                method,
                attribute,
                modifier,
            },
        ) => format!(
            "LID {lid}, DR SLID {dr_slid}, method {}, attribute {:#x}, modifier {modifier}",
            method.0, attribute.0,
        ),
        (257, EventKind::BadPkey(v)) => format!(
            "LID1 {}, LID2 {}, key {:#x}, SL {}, QP1 {:#x}, QP2 {:#x}, GID1 {}, GID2 {}",
            v.lid1.unwrap(),
            v.lid2.unwrap(),
            v.key.unwrap(),
            v.sl.unwrap(),
            v.qp1.unwrap(),
            v.qp2.unwrap(),
            v.gid1.unwrap(),
            v.gid2.unwrap(),
        ),
        (_, kind) => panic!("trap {trap} was classified as {kind:?}"),
    };
    format!(
        "generic {}, type {}, producer/vendor {:#x}, trap/device {trap}, issuer LID {}, \
         toggle {}, count {}, issuer GID {}; {details}",
        u8::from(notice.is_generic()),
        notice.notice_type(),
        notice.producer(),
        notice.issuer_lid(),
        toggle_count >> 15,
        toggle_count & 0x7fff,
        notice.issuer_gid(),
    )
}
