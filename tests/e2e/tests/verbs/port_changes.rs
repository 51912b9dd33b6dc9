//! The link follows its port: events, addresses and partitions.

use std::time::Duration;

use ibwatch_e2e::verbs::LinkExt;
use ibwatch_lab::{Device, PortState, event};
use ibwatch_verbs::{AsyncEvents, Element, ErrorKind, VerbsLink};
use sa_core::driver::{Input, Link, Signal};
use sa_core::event::{LocalChange, Stall};
use sa_core::id::Pkey;
use sa_core::port::{LinkState, Partitions};

use crate::rig::{DEVICE, GUID, Rig, SA, on_stand_in, report};

fn changes(inputs: Vec<Input>) -> Vec<LocalChange> {
    let change = |input| match input {
        Input::Signal(Signal::Port(change)) => change,
        other => panic!("expected a port event, but got {other:?}"),
    };
    inputs.into_iter().map(change).collect()
}

#[test]
fn every_port_event_becomes_a_signal_in_order() {
    on_stand_in(|rig| {
        let mut link = rig.open();
        let (numbers, expected): (Vec<_>, Vec<_>) = [
            (10, LocalChange::Down),
            (17, LocalChange::Reregister),
            (9, LocalChange::Active),
            (11, LocalChange::Lid),
            (12, LocalChange::Pkey),
            (13, LocalChange::Sm),
            (18, LocalChange::Gid),
        ]
        .into_iter()
        .unzip();
        for number in numbers {
            rig.machine.raise(DEVICE, 1, number);
        }
        assert!(link.wakes_within(ibwatch_lab::TIMEOUT));
        assert_eq!(changes(link.inputs()), expected);
    });
}

#[test]
fn harmless_unknown_and_other_ports_events_are_acknowledged_and_ignored() {
    on_stand_in(|rig| {
        rig.set_devices([Device::new(
            DEVICE,
            [rig.wire.port(GUID), rig.wire.port(GUID + 1)],
        )]);
        let mut link = rig.open();
        rig.machine.raise(DEVICE, 2, event::PORT_ERR);
        for number in [4, 5, 6, 7, 14, 15, 16, 19, 20, 21, 1000, u32::MAX] {
            rig.machine.raise(DEVICE, 1, number);
        }
        assert_eq!(link.inputs(), []);
        assert!(!link.wakes_within(Duration::ZERO));
        rig.round_trip(&mut link);
    });
}

#[test]
fn requests_follow_the_sm_to_its_new_lid_and_sl() {
    on_stand_in(|rig| {
        let mut link = rig.open();
        for (lid, sl) in [(1, 2), (9, 2), (9, 0), (1, 0)] {
            rig.change_port(|port| (port.sm_lid, port.sm_sl) = (lid, sl));
            assert_eq!(changes(link.inputs()), [LocalChange::Sm]);
            let request = rig.round_trip(&mut link);
            assert_eq!((request.dlid, request.sl), (lid, sl));
        }
    });
}

#[test]
fn the_state_is_read_afresh_even_without_an_event() {
    on_stand_in(|rig| {
        let mut link = rig.open();
        rig.machine.configure(|config| config.quiet = true);
        for (state, expected) in [
            (PortState::Down, LinkState::Down),
            (PortState::Init, LinkState::Initializing),
            (PortState::Armed, LinkState::Initializing),
            (PortState::Active, LinkState::Active),
        ] {
            rig.change_port(|port| port.state = state);
            assert_eq!(link.port_state().unwrap().link, expected);
        }
        assert_eq!(link.inputs(), []);
    });
}

#[test]
fn the_default_partition_is_found_past_holes_whatever_the_membership() {
    on_stand_in(|rig| {
        for (table, expected) in [
            (vec![0x8001, 0, 0x7fff], 0x7fff),
            (vec![0, 0x7fff, 0x8000, 0xffff], 0xffff),
        ] {
            rig.change_port(|port| port.pkeys = table);
            assert_eq!(rig.round_trip(&mut rig.open()).pkey, expected);
        }
    });
}

#[test]
fn the_queue_pair_keeps_its_number_when_the_default_partition_moves() {
    for_quiet_and_not(|rig, link| {
        let qpn = rig.round_trip(link).sqp;
        rig.change_port(|port| port.pkeys = vec![0x8001, 0, 0, 0xffff]);
        link.inputs();
        let request = rig.round_trip(link);
        assert_eq!((request.sqp, request.pkey), (qpn, 0xffff));
    });
}

#[test]
fn a_port_that_starts_down_with_an_empty_table_comes_into_use() {
    on_stand_in(|rig| {
        for empty in [vec![], vec![0; 4]] {
            rig.change_port(|port| (port.state, port.pkeys) = (PortState::Down, empty));
            let mut link = rig.open();
            assert_eq!(
                link.port_state().unwrap().sa_address(None),
                Err(Stall::PortDown)
            );
            assert_eq!(link.inputs(), []);
            rig.change_port(|port| {
                (port.state, port.pkeys) = (PortState::Active, vec![0x8002, 0, 0x7fff, 0])
            });
            assert_eq!(
                changes(link.inputs()),
                [LocalChange::Pkey, LocalChange::Active]
            );
            assert_eq!(rig.round_trip(&mut link).pkey, 0x7fff);
        }
    });
}

#[test]
fn leaving_the_default_partition_is_a_stall_and_not_a_failure() {
    for_quiet_and_not(|rig, link| {
        rig.change_port(|port| port.pkeys = vec![0x8001, 0, 0, 0]);
        link.inputs();
        assert_eq!(
            link.port_state().unwrap().sa_address(None),
            Err(Stall::NoDefaultPartition)
        );
    });
}

#[test]
fn other_partitions_are_read_after_an_event_and_not_every_second() {
    on_stand_in(|rig| {
        let table = |keys: [u16; 2]| Partitions::from_table(keys.map(Pkey));
        rig.change_port(|port| port.pkeys = vec![0xffff, 0]);
        let mut link = rig.open();
        rig.machine.configure(|config| config.quiet = true);
        rig.change_port(|port| port.pkeys[1] = 0x8001);
        assert_eq!(link.port_state().unwrap().partitions, table([0xffff, 0]));

        rig.machine.raise(DEVICE, 1, event::PKEY_CHANGE);
        link.inputs();
        assert_eq!(
            link.port_state().unwrap().partitions,
            table([0xffff, 0x8001])
        );
    });
}

#[test]
fn datagrams_that_arrived_before_a_partition_move_are_kept() {
    on_stand_in(|rig| {
        let mut link = rig.open();
        rig.deliver_reports(0..100);
        rig.change_port(|port| port.pkeys = vec![0, 0xffff]);
        link.port_state().unwrap();
        rig.deliver_reports(100..200);
        for tid in 0..200 {
            assert_eq!(link.next_datagram(), (SA, report(tid)));
        }
    });
}

#[test]
fn raw_events_have_their_number_name_and_port_until_the_device_goes() {
    on_stand_in(|rig| {
        rig.machine.configure(|config| config.unprivileged = true);
        let mut events = AsyncEvents::open(None).unwrap();
        assert_eq!((events.next_event(), events.device()), (Ok(None), DEVICE));
        for (number, name, element) in [
            (9, Some("IBV_EVENT_PORT_ACTIVE"), Element::Port(2)),
            (18, Some("IBV_EVENT_GID_CHANGE"), Element::Port(2)),
            (8, Some("IBV_EVENT_DEVICE_FATAL"), Element::Other),
            (20, Some("IBV_EVENT_DEVICE_SPEED_CHANGE"), Element::Other),
            (21, None, Element::Other),
        ] {
            rig.machine.raise(DEVICE, 2, number);
            let event = events.next_event().unwrap().unwrap();
            assert_eq!(
                (event.number, event.name(), event.element),
                (number, name, element)
            );
        }
        rig.machine.remove_device(DEVICE);
        assert_eq!(
            events.next_event().unwrap().unwrap().number,
            event::DEVICE_FATAL
        );
        assert_eq!(
            *events.next_event().unwrap_err().kind(),
            ErrorKind::DeviceRemoved
        );
    });
}

/// Runs `body` on a port whose changes raise events, and again on one whose changes do not.
fn for_quiet_and_not(body: impl Fn(&Rig, &mut VerbsLink)) {
    on_stand_in(|rig| {
        for quiet in [false, true] {
            rig.change_port(|port| port.pkeys = vec![0xffff, 0, 0, 0]);
            rig.machine.configure(|config| config.quiet = quiet);
            body(rig, &mut rig.open());
        }
    });
}
