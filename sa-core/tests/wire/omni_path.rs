//! Omni-Path's layouts and traps, written out field by field, and the oddities of opa-fm.

use sa_core::event::{Capabilities, EventKind, LinkFault, LocalChanges, Port};
use sa_core::id::{Guid, Lid, Pkey};
use sa_core::wire::{
    Attribute, Dialect, Error, GroupRecord, InformInfo, InformRecord, Mad, Method, NodeRecord,
    NodeType, Notice, SmRecord, opa, view,
};

use crate::{classify, gid, hex, notice, padded, violation};

const OPA: Dialect = Dialect::OmniPath;
/// The length of every Report from opa-fm, which leaves 32 bytes of details.
const OPA_FM_REPORT_LEN: usize = 120;
const MANAGER: &str = "fe80000000000000 00117501010000aa";
const PORT: &str = "fe80000000000000 0011750101000042";
const GIDS: &str = "fe80000000000000 0000000000000011 | fe80000000000000 0000000000000022";
const INFORM_INFO: &str = "fe80000000000000 0000000000000011 | ffffffff | 00010002 | 01 | 00 | 0004 | 0000 | 0041 \
                           | 010048 13 | 00 abcdef";

/// A Report of type 4 from LID 0x10002, with its whole notice.
fn report_from(issuer: &str, trap: u16, details: &str) -> Vec<u8> {
    [
        padded("80 03 80 06 | 0000 0000 | 0000000000000007 | 0002", 56),
        hex(&format!(
            "84 000004 | {trap:04x} | 0000 | 00010002 | 00000000 | {issuer}"
        )),
        padded(details, 64),
    ]
    .concat()
}

pub(crate) fn report(trap: u16, details: &str) -> Vec<u8> {
    report_from(MANAGER, trap, details)
}

/// The event of a trap, which must be the same when the Report is truncated as opa-fm's are.
fn event(trap: u16, details: &str) -> EventKind {
    let whole = report(trap, details);
    assert_eq!(classify(&whole), classify(&whole[..OPA_FM_REPORT_LEN]));
    classify(&whole)
}

#[test]
fn a_mad_has_any_length_up_to_2048() {
    let of_length = |len| padded("80 03 80 92", len);
    for len in [56, 120, 2048] {
        let bytes = of_length(len);
        let mad = Mad::parse(&bytes).unwrap();
        assert_eq!((mad.dialect, mad.data.len()), (OPA, len - 56));
    }
    assert_eq!(
        Mad::parse(&of_length(2049)).unwrap_err(),
        Error::Long {
            max: 2048,
            have: 2049
        }
    );
}

#[test]
fn inform_info_and_its_record_have_their_layouts() {
    let info = InformInfo::parse(OPA, &hex(INFORM_INFO)).unwrap();
    assert_eq!(info.gid, gid("fe80::11"));
    assert_eq!(
        (info.lid_begin, info.lid_end),
        (Lid(u32::MAX), Lid(0x1_0002))
    );
    assert_eq!((info.generic, info.subscribe), (true, false));
    assert_eq!((info.notice_type, info.trap), (4, 65));
    assert_eq!(
        (info.qpn, info.resp_time, info.producer),
        (0x1_0048, 19, 0xab_cdef)
    );

    let record = InformRecord::parse(
        OPA,
        &hex(&format!("00020003 | 0405 | 0000 | {INFORM_INFO}")),
    )
    .unwrap();
    assert_eq!(record.subscriber_lid, Some(Lid(0x2_0003)));
    assert_eq!((record.enumeration, record.info), (0x0405, info));
}

#[test]
fn a_node_record_has_its_layout() {
    let bytes = padded(
        "00020003 | 00000000 | 80 80 02 30 | 00000000 | 1111111111111111 | 2222222222222222 \
         | 3333333333333333 | 0020 | 2718 | 00000011 | 05 | 001175 | 6564676531",
        116,
    );
    let node = NodeRecord::parse(OPA, &bytes).unwrap();
    assert_eq!(
        (node.lid, node.node_type),
        (Lid(0x2_0003), NodeType::SWITCH)
    );
    assert_eq!((node.num_ports, node.local_port), (48, 5));
    assert_eq!(node.system_image_guid, Guid(0x1111_1111_1111_1111));
    assert_eq!(node.node_guid, Guid(0x2222_2222_2222_2222));
    assert_eq!(node.port_guid, Guid(0x3333_3333_3333_3333));
    assert_eq!((node.partition_cap, node.device_id), (32, 0x2718));
    assert_eq!((node.revision, node.vendor_id), (0x11, 0x1175));
    assert_eq!(node.description.bytes(), b"edge1");
    assert!(NodeRecord::parse(OPA, &bytes[..115]).is_err());
}

#[test]
fn a_group_record_ends_in_its_wide_mlid() {
    let bytes = hex(&format!(
        "ff12401bffff0000 0000000000000001 | {PORT} | 00000b1b | 0000 | 84 00 | 8001 | 90 92 \
         | 08000000 | 21 00 0000 | f0000004"
    ));
    let group = GroupRecord::parse(OPA, &bytes).unwrap();
    assert_eq!(group.mgid, gid("ff12:401b:ffff::1"));
    assert_eq!(group.port_gid, gid("fe80::11:7501:100:42"));
    assert_eq!((group.qkey, group.pkey), (0xb1b, Pkey(0x8001)));
    assert_eq!((group.scope, group.join_state), (2, 1));
    assert_eq!(group.mlid, Lid(0xf000_0004));
}

#[test]
fn link_and_manager_records_have_their_layouts() {
    let bytes = hex("00020003 | 11 | 01 | 0000 | 00040005");
    let link: &opa::LinkRecord = view("", &bytes).unwrap();
    assert_eq!((link.from_lid.get(), link.from_port), (0x2_0003, 17));
    assert_eq!((link.to_lid.get(), link.to_port), (0x4_0005, 1));

    let bytes = hex(
        "00010002 | 00000000 | 00117501010000aa | 0000000000000000 | 00000093 | 00000e10 | 81 23",
    );
    let sm = SmRecord::parse(OPA, &bytes).unwrap();
    assert_eq!(
        (sm.lid, sm.guid),
        (Lid(0x1_0002), Guid(0x0011_7501_0100_00aa))
    );
    assert_eq!((sm.act_count, sm.priority, sm.state), (147, 8, 3));
}

#[test]
fn a_notice_names_its_issuer() {
    let notice = notice(&report(2049, ""));
    assert_eq!(
        (notice.trap(), notice.notice_type(), notice.producer()),
        (Some(2049), 4, 4)
    );
    assert_eq!(notice.issuer_lid(), Lid(0x1_0002));
    assert_eq!(notice.issuer_gid(), gid("fe80::11:7501:100:aa"));
    assert_eq!(event(2049, ""), EventKind::Notice);
}

#[test]
fn traps_64_and_65_hold_the_gid_first_and_in_normal_order() {
    let port = Port::new(gid("fe80::11:7501:100:42"));
    assert_eq!(event(64, PORT), EventKind::PortUp(port));
    assert_eq!(event(65, PORT), EventKind::PortDown(port));
}

#[test]
fn a_report_that_ends_inside_the_gid_names_no_port() {
    let whole = report(65, PORT);
    assert_eq!(classify(&whole[..56 + 32 + 15]), EventKind::Notice);
    assert!(Notice::parse(OPA, &whole[56..56 + 31]).is_err());
}

#[test]
fn an_mgid_is_found_in_either_place_and_either_byte_order() {
    let mgid = gid("ff12:401b:8001::c:2238");
    for sent in [
        "ff12401b80010000 00000000000c2238",
        "38220c0000000000 000001801b4012ff",
    ] {
        assert_eq!(
            classify(&report_from(sent, 66, "")[..OPA_FM_REPORT_LEN]),
            EventKind::GroupCreated(mgid)
        );
        assert_eq!(
            classify(&report_from(sent, 67, "")[..OPA_FM_REPORT_LEN]),
            EventKind::GroupDeleted(mgid)
        );
        assert_eq!(event(67, sent), EventKind::GroupDeleted(mgid));
    }
    assert_eq!(event(66, ""), EventKind::Notice);
}

#[test]
fn an_mgid_with_ff_at_both_ends_takes_the_valid_byte_order() {
    let broadcast = EventKind::GroupDeleted(gid("ff12:401b:8001::ffff:ffff"));
    assert_eq!(event(67, "ff12401b80010000 00000000ffffffff"), broadcast);
    assert_eq!(event(67, "ffffffff00000000 000001801b4012ff"), broadcast);
}

#[test]
fn link_traps_have_wide_lids() {
    let lid = Lid(0x2_0003);
    let switch = Some(Port::new(gid("fe80::11:7501:100:aa")));
    assert_eq!(
        event(128, "00020003"),
        EventKind::LinkChanged { lid, switch }
    );
    for (trap, fault) in [
        (129, LinkFault::Integrity),
        (130, LinkFault::BufferOverrun),
        (131, LinkFault::FlowControl),
        (2048, LinkFault::WidthDowngraded),
    ] {
        assert_eq!(
            event(trap, "00020003 | 11"),
            EventKind::LinkError {
                fault,
                lid,
                port: 17
            }
        );
    }
}

#[test]
fn flag_8_of_trap_144_is_the_width_downgrade() {
    assert_eq!(
        event(144, "00020003 | 00080002 | 0000 | 00c8 | 0009"),
        EventKind::CapabilitiesChanged {
            lid: Lid(0x2_0003),
            capabilities: Capabilities::IS_SM | Capabilities::DEVICE_MANAGEMENT,
            more_capabilities: 0xc8,
            changes: LocalChanges::NODE_DESCRIPTION | LocalChanges::WIDTH_DOWNGRADE_ENABLED,
        }
    );
}

#[test]
fn trap_145_puts_the_guid_first() {
    assert_eq!(
        event(145, "1122334455667788 | 00020003"),
        EventKind::SystemImageChanged {
            lid: Lid(0x2_0003),
            guid: Guid(0x1122_3344_5566_7788)
        }
    );
}

#[test]
fn trap_256_keeps_all_but_the_key() {
    let details = |key| format!("00020003 | ffffffff | 02 | 82 | 0015 | 00000007 | {key} | 0103");
    assert_eq!(
        event(256, &details("a1a2a3a4a5a6a7a8")),
        EventKind::BadMkey {
            lid: Lid(0x2_0003),
            dr_slid: Lid(u32::MAX),
            method: Method::SET,
            attribute: Attribute(0x15),
            modifier: 7
        }
    );
    assert_eq!(
        notice(&report(256, &details("a1a2a3a4a5a6a7a8"))).as_bytes(),
        &report(256, &details("0000000000000000"))[56..]
    );
}

#[test]
fn a_truncated_key_violation_gives_the_fields_that_arrived() {
    let at_a_port =
        format!("00020003 | 00040005 | 00008001 | 98 000000 | {GIDS} | 00 010048 | 00 020049");
    let at_a_switch =
        format!("ff00 | 8001 | 00020003 | 00040005 | 98 000000 | {GIDS} | 010048 00 | 020049 00");
    for (trap, details) in [(257, &at_a_port), (258, &at_a_port), (259, &at_a_switch)] {
        let read = |bytes: &[u8]| match (trap, classify(bytes)) {
            (257 | 259, EventKind::BadPkey(found)) | (258, EventKind::BadQkey(found)) => {
                violation(found)
            }
            (_, kind) => panic!("trap {trap} was classified as {kind:?}"),
        };
        let whole = report(trap, details);
        assert_eq!(
            read(&whole),
            "key=8001 sl=13 lid1=20003 lid2=40005 qp1=10048 qp2=20049 gid1=fe80::11 gid2=fe80::22"
        );
        assert_eq!(
            read(&whole[..OPA_FM_REPORT_LEN]),
            "key=8001 sl=13 lid1=20003 lid2=40005 gid1=fe80::11"
        );
    }
}
