//! InfiniBand's layouts and traps, written out field by field.

use sa_core::event::{Capabilities, EventKind, LinkFault, LocalChanges, Port};
use sa_core::id::{Guid, Lid};
use sa_core::wire::{
    Attribute, Dialect, Error, InformInfo, Mad, Method, Notice, RmppFlags, RmppType, Status, ib,
    view,
};

use crate::{classify, gid, hex, notice, padded, violation};

const PORT: &str = "fe80000000000000 0c42a1030079989c";
const GIDS: &str = "fe80000000000000 0000000000000011 | fe80000000000000 0000000000000022";

/// A Report from LID 0x0102, `fe80::aa`, whose notice begins with `kind` and `number`.
fn report_of(kind: &str, number: u16, details: &str) -> Vec<u8> {
    let mut mad = [
        padded("01 03 02 06 | 0000 0000 | 0000000202dab001 | 0002", 56),
        hex(&format!("{kind} | {number:04x} | 0102 | 0000")),
        padded(details, 54),
        hex("fe80000000000000 00000000000000aa"),
    ]
    .concat();
    mad.resize(256, 0);
    mad
}

pub(crate) fn report(trap: u16, details: &str) -> Vec<u8> {
    report_of("83 000004", trap, details)
}

#[test]
fn every_header_field_is_read_from_its_offset() {
    let bytes = padded(
        "01 03 02 92 | 0300 0000 | 1122334455667788 | 0011 0000 80000001 \
         | 01 01 fd 00 00000007 00000044 | 0102030405060708 | 000e 0000 | 0000000000000100",
        256,
    );
    let Mad { header, data, .. } = Mad::parse(&bytes).unwrap();
    assert_eq!(header.method(), Method::GET_TABLE_RESP);
    assert_eq!(header.status(), Status::NO_RECORDS);
    assert_eq!(header.tid, 0x1122_3344_5566_7788);
    assert_eq!(header.attribute(), Attribute::NODE_RECORD);
    assert_eq!(header.attribute_modifier, 0x8000_0001);
    assert_eq!(header.rmpp.kind(), Some(RmppType::Data));
    assert_eq!(header.rmpp.flags(), RmppFlags::ACTIVE | RmppFlags::LAST);
    assert_eq!(
        (header.rmpp.segment.get(), header.rmpp.length.get()),
        (7, 0x44)
    );
    assert_eq!(header.sm_key, 0x0102_0304_0506_0708);
    assert_eq!((header.stride(), header.component_mask.get()), (112, 0x100));
    assert_eq!(data.len(), 200);
}

#[test]
fn a_malformed_datagram_is_refused_with_its_cause() {
    let error = |text, len| Mad::parse(&padded(text, len)).unwrap_err();
    assert!(matches!(
        error("01 03 02 06", 55),
        Error::Short {
            need: 56,
            have: 55,
            ..
        }
    ));
    assert_eq!(
        error("01 03 02 06", 257),
        Error::Long {
            max: 256,
            have: 257
        }
    );
    assert_eq!(error("01 81 01 01", 256), Error::Class(0x81));
    assert_eq!(
        error("01 03 80 06", 256),
        Error::Version {
            base: 1,
            class: 0x80
        }
    );
    assert!(Notice::parse(Dialect::InfiniBand, &[0; 79]).is_err());
}

#[test]
fn an_unsubscribe_carries_its_queue_pair() {
    let bytes = [
        vec![0; 16],
        hex("ffff 0000 0000 01 00 ffff 0041 00004813 00 ffffff"),
    ]
    .concat();
    let info = InformInfo::parse(Dialect::InfiniBand, &bytes).unwrap();
    assert_eq!((info.generic, info.subscribe, info.trap), (true, false, 65));
    assert_eq!(
        (info.qpn, info.resp_time, info.producer),
        (0x48, 19, 0xff_ffff)
    );
}

#[test]
fn port_and_link_records_have_their_layouts() {
    let bytes = padded(
        "0009 01 00 | 0102030405060708 | fe80000000000000 | 000a 0001 | 0258c048 \
         | 0000 0000 | 05 00 00 02 | 74 52",
        68,
    );
    let port: &ib::PortInfoRecord = view("", &bytes).unwrap();
    assert_eq!(
        (port.end_port_lid.get(), port.port, port.lid.get()),
        (9, 1, 10)
    );
    assert_eq!(
        (port.master_sm_lid.get(), port.capability_mask.get()),
        (1, 0x0258_c048)
    );
    assert_eq!((port.local_port, port.link_width_active), (5, 2));
    assert_eq!((port.speed_state & 0xf, port.physical_state >> 4), (4, 5));

    let bytes = hex("0003 | 11 | 01 | 0009");
    let link: &ib::LinkRecord = view("", &bytes).unwrap();
    assert_eq!((link.from_lid.get(), link.from_port), (3, 17));
    assert_eq!((link.to_lid.get(), link.to_port), (9, 1));
}

#[test]
fn traps_64_to_67_name_a_port_or_a_group() {
    let port = Port::new(gid("fe80::c42:a103:79:989c"));
    let of_port = |trap| classify(&report(trap, &format!("a5a5a5a5a5a5 | {PORT} | a5a5")));
    assert_eq!(of_port(64), EventKind::PortUp(port));
    assert_eq!(of_port(65), EventKind::PortDown(port));

    let mgid = gid("ff12:401b:ffff::ffff:ffff");
    let of_group = |trap| {
        classify(&report(
            trap,
            "000000000000 | ff12401bffff0000 00000000ffffffff",
        ))
    };
    assert_eq!(of_group(66), EventKind::GroupCreated(mgid));
    assert_eq!(of_group(67), EventKind::GroupDeleted(mgid));

    assert_eq!(of_port(66), EventKind::Notice);
    assert_eq!(of_group(65), EventKind::Notice);
    assert_eq!(classify(&report(65, "")), EventKind::Notice);
}

#[test]
fn traps_68_and_69_describe_paths() {
    assert_eq!(
        classify(&report(68, "000000000000100c | 80")),
        EventKind::PathInvalid {
            component_mask: 0x100c,
            wait_for_repath: true
        }
    );
    assert_eq!(
        classify(&report(69, "000000000000100c")),
        EventKind::PathRecomputed {
            component_mask: 0x100c
        }
    );
}

#[test]
fn trap_128_names_the_switch() {
    assert_eq!(
        classify(&report(128, "0304")),
        EventKind::LinkChanged {
            lid: Lid(0x0304),
            switch: Some(Port::new(gid("fe80::aa")))
        }
    );
}

#[test]
fn traps_129_to_131_name_a_fault_and_a_port() {
    for (trap, fault) in [
        (129, LinkFault::Integrity),
        (130, LinkFault::BufferOverrun),
        (131, LinkFault::FlowControl),
    ] {
        assert_eq!(
            classify(&report(trap, "0000 | 0304 | 11")),
            EventKind::LinkError {
                fault,
                lid: Lid(0x0304),
                port: 17
            }
        );
    }
}

#[test]
fn the_flags_of_trap_144_count_only_with_other_local_changes() {
    for (other, changes) in [
        (
            "01",
            LocalChanges::NODE_DESCRIPTION | LocalChanges::CAPABILITY_MASK2,
        ),
        ("00", LocalChanges::empty()),
    ] {
        assert_eq!(
            classify(&report(
                144,
                &format!("0000 | 0304 | 00 {other} | 02080002 | 0021 | 0420")
            )),
            EventKind::CapabilitiesChanged {
                lid: Lid(0x0304),
                capabilities: Capabilities::IS_SM
                    | Capabilities::DEVICE_MANAGEMENT
                    | Capabilities::CLIENT_REREGISTRATION,
                more_capabilities: 0x0420,
                changes,
            }
        );
    }
}

#[test]
fn capability_bits_have_their_names() {
    let names: Vec<_> = Capabilities::from_bits_retain(0x8208_8103)
        .names()
        .collect();
    assert_eq!(
        names,
        [
            "IsSM",
            "PKeyNVRAM",
            "CapabilityMask2",
            "DeviceManagement",
            "ClientReregistration",
            "HierarchyInfo"
        ]
    );
}

#[test]
fn trap_145_gives_the_new_system_image() {
    assert_eq!(
        classify(&report(145, "0000 | 0304 | 0000 | 1122334455667788")),
        EventKind::SystemImageChanged {
            lid: Lid(0x0304),
            guid: Guid(0x1122_3344_5566_7788)
        }
    );
}

#[test]
fn trap_256_keeps_all_but_the_key() {
    let bad = |key| {
        report(
            256,
            &format!("0000 | 0304 | ffff | 02 00 | 0015 | 00000007 | {key} | 00 82 | 0103"),
        )
    };
    assert_eq!(
        classify(&bad("a1a2a3a4a5a6a7a8")),
        EventKind::BadMkey {
            lid: Lid(0x0304),
            dr_slid: Lid(0xffff),
            method: Method::SET,
            attribute: Attribute(0x15),
            modifier: 7
        }
    );
    assert_eq!(
        notice(&bad("a1a2a3a4a5a6a7a8")).as_bytes(),
        &bad("0000000000000000")[56..136]
    );
}

#[test]
fn traps_257_and_258_describe_the_packet() {
    let details = format!("0000 | 0304 | 0506 | 80010002 | 30 010048 | 00 020049 | {GIDS}");
    let expected =
        "key=80010002 sl=3 lid1=304 lid2=506 qp1=10048 qp2=20049 gid1=fe80::11 gid2=fe80::22";
    let (EventKind::BadPkey(pkey), EventKind::BadQkey(qkey)) = (
        classify(&report(257, &details)),
        classify(&report(258, &details)),
    ) else {
        panic!("not a P_Key and a Q_Key violation");
    };
    assert_eq!([violation(pkey), violation(qkey)], [expected; 2]);
}

#[test]
fn trap_259_gives_only_the_fields_that_it_marks_valid() {
    for (valid, expected) in [
        (
            "ff00",
            "key=8001 sl=3 lid1=304 lid2=506 qp1=10048 qp2=20049 gid1=fe80::11 gid2=fe80::22 switch=708/11",
        ),
        (
            "aa00",
            "key=8001 lid1=304 qp1=10048 gid1=fe80::11 switch=708/11",
        ),
        ("0000", "switch=708/11"),
    ] {
        let details =
            format!("{valid} | 0304 | 0506 | 8001 | 30 010048 | 00 020049 | {GIDS} | 0708 | 11");
        let EventKind::BadPkey(found) = classify(&report(259, &details)) else {
            panic!("not a P_Key violation");
        };
        assert_eq!(violation(found), expected);
    }
}

#[test]
fn a_vendors_device_id_is_not_taken_for_a_trap_number() {
    let bytes = report_of("04 0002c9", 65, &format!("a5a5a5a5a5a5 | {PORT}"));
    assert_eq!(classify(&bytes), EventKind::Notice);
    let notice = notice(&bytes);
    assert_eq!((notice.trap(), notice.device_id()), (None, Some(65)));
    assert_eq!((notice.notice_type(), notice.producer()), (4, 0x02c9));
    assert_eq!(notice.details(), &bytes[66..120]);
}

#[test]
fn an_unknown_trap_is_kept_whole() {
    let bytes = report(2048, "0102030405");
    assert_eq!(classify(&bytes), EventKind::Notice);
    assert_eq!(notice(&bytes).as_bytes(), &bytes[56..136]);
    assert_eq!(notice(&bytes).issuer_lid(), Lid(0x0102));
}
