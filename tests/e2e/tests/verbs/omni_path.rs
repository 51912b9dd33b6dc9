//! Omni-Path: long MADs and long LIDs.

use std::fs;
use std::os::unix::fs::symlink;

use ibwatch_e2e::verbs::LinkExt;
use ibwatch_lab::Device;
use ibwatch_lab_wire::config::ibdev_path;
use ibwatch_verbs::{Selection, scan};
use sa_core::driver::Link;
use sa_core::id::Lid;
use sa_core::wire::Dialect;

use crate::rig::{GUID, Rig, SA, on_stand_in};

fn on_omni_path(body: impl FnOnce(&Rig)) {
    on_stand_in(|rig| {
        rig.set_devices([Device::new("hfi1_0", [rig.wire.port(GUID)])]);
        body(rig);
    });
}

#[test]
fn the_driver_decides_the_dialect_whatever_the_name_unless_the_caller_does() {
    on_stand_in(|rig| {
        for name in ["hfi1_0", "opap59s0"] {
            rig.machine
                .add_device(Device::new(name, [rig.wire.port(GUID)]));
        }
        let driver = ibdev_path(rig.machine.folder(), "opap59s0").join("device/driver");
        fs::remove_file(&driver).unwrap();
        symlink("../../../bus/pci/drivers/hfi1", driver).unwrap();

        let dialects = |dialect| {
            let mut selection = Selection::default();
            selection.dialect = dialect;
            scan(&selection)
                .unwrap()
                .ports
                .iter()
                .map(|port| port.state.dialect)
                .collect::<Vec<_>>()
        };
        assert_eq!(
            dialects(None),
            [Dialect::OmniPath, Dialect::InfiniBand, Dialect::OmniPath]
        );
        for dialect in [Dialect::InfiniBand, Dialect::OmniPath] {
            assert_eq!(dialects(Some(dialect)), [dialect; 3]);
        }
    });
}

#[test]
fn mads_of_any_length_up_to_2048_bytes_go_both_ways() {
    on_omni_path(|rig| {
        let mut link = rig.open();
        assert_eq!(
            (link.port_state().unwrap().receives, link.shortfall()),
            (256, None)
        );
        for len in [2048, 64, 1000] {
            let mad: Vec<_> = (0..len).map(|at| (at % 251) as u8).collect();
            link.send(&SA, &mad).unwrap();
            let request = rig.sent();
            assert_eq!(request.mad, mad);
            rig.deliver([request.reply(mad.clone())]);
            assert_eq!(link.next_datagram(), (SA, mad));
        }
    });
}

#[test]
fn extended_lids_come_from_sysfs_and_travel_in_the_grh() {
    on_omni_path(|rig| {
        rig.change_port(|port| (port.lid, port.sm_lid) = (0x2_0005, 0x1_0003));
        let mut link = rig.open();
        let state = link.port_state().unwrap();
        assert_eq!((state.lid, state.sm_lid), (Lid(0x2_0005), Lid(0x1_0003)));

        let request = rig.round_trip(&mut link);
        let dgid = 0xfe80_0000_0000_0000_0006_6a00_0001_0003;
        assert_eq!(
            (request.dlid, request.grh.map(|grh| grh.dgid)),
            (3, Some(dgid))
        );
    });
}

#[test]
fn a_port_with_no_lid_yet_has_none() {
    on_omni_path(|rig| {
        rig.change_port(|port| (port.lid, port.sm_lid) = (0, 0));
        let state = rig.open().port_state().unwrap();
        assert_eq!((state.lid, state.sm_lid), (Lid(0), Lid(0)));
    });
}
