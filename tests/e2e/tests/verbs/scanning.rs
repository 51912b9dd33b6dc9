//! Finding ports.

use ibwatch_e2e::verbs::{LinkExt, open};
use ibwatch_lab::{Device, Port, PortState};
use ibwatch_verbs::{ErrorKind, LinkLayer, Selection, device_names, scan};
use rustix::io::Errno;
use sa_core::driver::Link;
use sa_core::id::{Gid, Guid, Lid, Pkey};
use sa_core::port::{LinkState, Partitions, SaAddress};

use crate::rig::{DEVICE, GUID, on_stand_in, report};

fn found(selection: &Selection) -> Vec<String> {
    let ports = scan(selection).unwrap().ports;
    ports
        .iter()
        .map(|port| format!("{}/{}", port.device, port.number))
        .collect()
}

#[test]
fn ports_come_in_natural_order_and_can_be_selected() {
    on_stand_in(|rig| {
        let device =
            |name, ports| Device::new(name, (0..ports).map(|port| rig.wire.port(GUID + port)));
        rig.set_devices([
            device("mlx5_10", 1),
            device("mlx5_2", 2),
            device("mlx4_0", 2),
        ]);
        assert_eq!(device_names().unwrap(), ["mlx4_0", "mlx5_2", "mlx5_10"]);

        let mut selection = Selection::default();
        assert_eq!(
            found(&selection),
            ["mlx4_0/1", "mlx4_0/2", "mlx5_2/1", "mlx5_2/2", "mlx5_10/1"]
        );
        selection.port = Some(2);
        assert_eq!(found(&selection), ["mlx4_0/2", "mlx5_2/2"]);
        selection.device = Some("mlx5_2".into());
        assert_eq!(found(&selection), ["mlx5_2/2"]);
    });
}

#[test]
fn a_port_is_described_without_privilege_or_a_queue_pair() {
    on_stand_in(|rig| {
        rig.machine.configure(|config| config.unprivileged = true);
        rig.change_port(|port| {
            (port.state, port.lid, port.sm_lid, port.pkeys) =
                (PortState::Armed, 5, 3, vec![0x7fff, 0, 0x8001])
        });
        let port = scan(&Selection::default()).unwrap().ports.remove(0);
        let state = port.state;
        assert_eq!(
            (port.link_layer, state.link),
            (LinkLayer::InfiniBand, LinkState::Initializing)
        );
        assert_eq!(
            (state.lid, state.sm_lid, state.subnet_timeout),
            (Lid(5), Lid(3), 18)
        );
        assert_eq!(state.gid, Gid::new(Gid::DEFAULT_PREFIX, Guid(GUID)));
        assert_eq!(
            state.partitions,
            Partitions::from_table([0x7fff, 0, 0x8001].map(Pkey))
        );
        assert_eq!(rig.machine.counts().qps, 0);
    });
}

#[test]
fn a_bad_device_or_an_ethernet_port_is_skipped_with_its_reason() {
    on_stand_in(|rig| {
        let errno = Errno::IO.raw_os_error();
        let bad = Device {
            open_error: Some(errno),
            ..Device::new("mlx4_0", [rig.wire.port(GUID + 4)])
        };
        rig.set_devices([
            bad,
            Device::new(DEVICE, [Port::ethernet(GUID + 1), rig.wire.port(GUID)]),
        ]);
        assert_eq!(found(&Selection::default()), ["mlx5_0/2"]);
        let skipped = scan(&Selection::default()).unwrap().skipped;
        let reasons: Vec<_> = skipped
            .iter()
            .map(|error| (error.device(), error.port(), error.kind().clone()))
            .collect();
        let expected = [
            (Some("mlx4_0"), None, ErrorKind::CannotOpen { errno }),
            (Some(DEVICE), Some(1), ErrorKind::Ethernet),
        ];
        assert_eq!(reasons, expected);
        rig.round_trip(&mut rig.open());
    });
}

#[test]
fn an_ethernet_port_opens_only_for_an_sa_at_a_gid() {
    on_stand_in(|rig| {
        rig.set_devices([Device::new(
            "rxe0",
            [Port {
                wire: rig.wire.port(GUID).wire,
                ..Port::ethernet(GUID)
            }],
        )]);
        let mut selection = Selection::default();
        selection.sa_address = Some(SaAddress::Lid(Lid(1)));
        assert_eq!(*open(&selection).unwrap_err().kind(), ErrorKind::Ethernet);

        selection.sa_address = Some(SaAddress::Gid("fe80::5".parse().unwrap()));
        let mut link = open(&selection).unwrap();
        let sa = link
            .port_state()
            .unwrap()
            .sa_address(selection.sa_address)
            .unwrap();
        link.send(&sa, &report(1)).unwrap();
        let mut reply = rig.sent().reply(report(2));
        // An adapter reports a VLAN's priority as the SL, and anything as the LID.
        (reply.slid, reply.sl) = (0x1234, 6);
        rig.deliver([reply]);
        assert_eq!(link.next_datagram(), (sa, report(2)));
    });
}
