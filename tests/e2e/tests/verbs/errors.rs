//! Each reason for having no link names its object, its cause and its remedy.

use ibwatch_e2e::verbs::open;
use ibwatch_lab::{Device, Port};
use ibwatch_verbs::{AsyncEvents, Error, ErrorKind, Selection, device_names};
use rustix::io::Errno;

use crate::rig::{DEVICE, GUID, on_stand_in};

#[track_caller]
fn assert_permanent(error: &Error, message: &str, remedy: &str) {
    assert_eq!(error.to_string(), message);
    assert!(error.hint().contains(remedy), "{}", error.hint());
    assert!(!error.waiting_can_help());
}

#[test]
fn a_kernel_without_rdma() {
    on_stand_in(|rig| {
        rig.machine
            .configure(|config| config.list_error = Some(Errno::NOSYS.raw_os_error()));
        let message = "no RDMA device: the kernel has no RDMA support loaded";
        assert_permanent(&rig.open_error(), message, "modprobe ib_uverbs");
        assert_eq!(device_names(), Ok(vec![]));
    });
}

#[test]
fn no_device() {
    on_stand_in(|rig| {
        rig.set_devices([]);
        assert_permanent(&rig.open_error(), "no RDMA device was found", "ibv_devices");
        assert_eq!(
            *AsyncEvents::open(None).unwrap_err().kind(),
            ErrorKind::NoDevice
        );
    });
}

#[test]
fn a_device_name_that_is_not_there_is_shown_safely_beside_those_that_are() {
    on_stand_in(|rig| {
        rig.machine
            .add_device(Device::new("mlx5_1", [rig.wire.port(GUID + 1)]));
        let mut selection = Selection::default();
        selection.device = Some("mlx\x1b[2J".into());
        let message = r"mlx\u{1b}[2J: no such RDMA device (found: mlx5_0, mlx5_1)";
        assert_permanent(&open(&selection).unwrap_err(), message, "name one of");
    });
}

#[test]
fn a_port_number_that_is_not_there() {
    on_stand_in(|_| {
        let mut selection = Selection::default();
        selection.port = Some(0);
        assert_permanent(
            &open(&selection).unwrap_err(),
            "port 0: no such port (the highest is 1)",
            "from 1",
        );
        (selection.device, selection.port) = (Some(DEVICE.into()), Some(2));
        assert_permanent(
            &open(&selection).unwrap_err(),
            "mlx5_0 port 2: no such port (the highest is 1)",
            "ibstat",
        );
    });
}

#[test]
fn only_ethernet_ports() {
    on_stand_in(|rig| {
        rig.set_devices([Device::new(DEVICE, [Port::ethernet(GUID)])]);
        let message =
            "mlx5_0 port 1: its link layer is Ethernet, which has no Subnet Administrator";
        assert_permanent(&rig.open_error(), message, "mlxconfig");
        rig.machine
            .add_device(Device::new("rxe0", [Port::ethernet(GUID + 1)]));
        assert_eq!(*rig.open_error().kind(), ErrorKind::EthernetOnly);
    });
}

#[test]
fn a_device_that_cannot_be_opened_is_worth_waiting_for_unless_it_is_forbidden() {
    on_stand_in(|rig| {
        let error_for = |errno: Errno| {
            rig.machine
                .configure(|config| config.devices[0].open_error = Some(errno.raw_os_error()));
            rig.open_error()
        };
        let message = "mlx5_0: cannot open the device: Permission denied (os error 13)";
        assert_permanent(
            &error_for(Errno::ACCESS),
            message,
            "/dev/infiniband/uverbs*",
        );
        assert!(error_for(Errno::IO).waiting_can_help());
    });
}

#[test]
fn a_missing_cap_net_raw_is_found_at_once_even_on_a_port_that_is_down() {
    on_stand_in(|rig| {
        rig.machine.configure(|config| config.unprivileged = true);
        rig.change_port(|port| (port.held_down, port.pkeys) = (true, vec![0; 4]));
        let message = "mlx5_0 port 1: using the management Q_Key needs CAP_NET_RAW";
        for remedy in [
            "setcap cap_net_raw+ep",
            "rootless container",
            "privileged-qkey on",
        ] {
            assert_permanent(&rig.open_error(), message, remedy);
        }
    });
}

#[test]
fn a_memlock_limit_too_low_for_any_buffers() {
    on_stand_in(|rig| {
        rig.machine.configure(|config| config.memlock = Some(4096));
        let message = "mlx5_0 port 1: the memlock limit is too low to register any buffers";
        assert_permanent(&rig.open_error(), message, "LimitMEMLOCK");
    });
}
