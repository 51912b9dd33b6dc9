//! Queue pairs and devices that fail while in use.

use std::fs;
use std::time::{Duration, Instant};

use ibwatch_e2e::verbs::LinkExt;
use ibwatch_lab::{TIMEOUT, event, eventually};
use ibwatch_verbs::{ErrorKind, device_names};
use sa_core::driver::{Input, Link, Signal};
use sa_core::event::LocalChange;
use sa_core::wire::MadBuf;

use crate::rig::{DEVICE, SA, on_stand_in, on_stand_in_refusing, report};

const RESET: Input = Input::Signal(Signal::QpError);

#[test]
fn a_failed_queue_pair_is_reset_and_keeps_its_number_and_every_receive() {
    on_stand_in(|rig| {
        let mut link = rig.open();
        let qpn = rig.round_trip(&mut link).sqp;
        rig.machine.fail_qps(DEVICE);
        // Not one of the 4,096 flushed receives is taken for a datagram.
        assert_eq!(link.inputs(), [RESET]);
        assert_eq!(rig.round_trip(&mut link).sqp, qpn);
        assert_eq!(link.inputs(), []);
        rig.deliver_reports(0..4096);
        assert_eq!(rig.machine.counts().overrun, 0);
    });
}

#[test]
fn what_arrived_before_the_failure_is_still_delivered() {
    on_stand_in(|rig| {
        let mut link = rig.open();
        rig.deliver_reports(0..100);
        rig.machine.fail_qps(DEVICE);
        for tid in 0..100 {
            assert_eq!(link.next_datagram(), (SA, report(tid)));
        }
        assert_eq!(link.inputs(), [RESET]);
    });
}

#[test]
fn an_overlong_datagram_is_not_delivered_and_the_link_recovers() {
    on_stand_in_refusing(&["a receive is too short for 340 bytes"], |rig| {
        let mut link = rig.open();
        rig.wire.send(&rig.packet(vec![1; 300]));
        assert_eq!(link.next_signal(), Signal::QpError);
        rig.round_trip(&mut link);
    });
}

#[test]
fn a_queue_pair_that_fails_again_says_so_and_waits_without_waking_its_caller() {
    on_stand_in(|rig| {
        let mut link = rig.open();
        rig.machine.fail_qps(DEVICE);
        assert_eq!(link.inputs(), [RESET]);

        let failed_at = Instant::now();
        rig.machine.fail_qps(DEVICE);
        assert_eq!(link.next_signal(), Signal::QpError);
        link.port_state().unwrap();
        link.send(&SA, &report(9)).unwrap();
        assert_eq!(link.dropped_sends(), 1);
        assert!(!link.wakes_within(Duration::ZERO));

        eventually("the queue pair is restarted", || link.inputs() == [RESET]);
        assert!(failed_at.elapsed() >= Duration::from_millis(250));
        rig.round_trip(&mut link);
    });
}

#[test]
fn a_late_event_about_a_healthy_queue_pair_resets_nothing() {
    on_stand_in(|rig| {
        let mut link = rig.open();
        rig.machine.raise(DEVICE, 1, event::QP_FATAL);
        assert_eq!(link.inputs(), []);
        rig.round_trip(&mut link);
    });
}

#[test]
fn a_failed_completion_queue_ends_the_link() {
    on_stand_in(|rig| {
        let mut link = rig.open();
        rig.machine.raise(DEVICE, 1, event::CQ_ERR);
        let error = link.receive(&mut MadBuf::new()).unwrap_err();
        assert_eq!(*error.kind(), ErrorKind::CompletionQueue);
        assert!(error.waiting_can_help());
    });
}

#[test]
fn a_fatal_device_error_ends_the_link_with_sends_pending_and_a_new_link_works() {
    on_stand_in(|rig| {
        let mut link = rig.open();
        rig.round_trip(&mut link);
        link.inputs();
        rig.machine.fail_device(DEVICE);
        link.send(&SA, &report(5)).unwrap();
        assert!(link.wakes_within(TIMEOUT));
        // From here on the descriptor is always ready and every read fails: `None` would spin.
        for _ in 0..3 {
            let error = link.receive(&mut MadBuf::new()).unwrap_err();
            assert_eq!(error.to_string(), "mlx5_0 port 1: the device has failed");
            assert_eq!(
                (error.local_change(), error.waiting_can_help()),
                (LocalChange::Fatal, true)
            );
        }
        let port = link.port().clone();
        drop(link);
        rig.round_trip(&mut port.open().unwrap());
    });
}

#[test]
fn a_removed_device_is_distinguished_from_a_failed_one_and_works_when_it_returns() {
    on_stand_in(|rig| {
        let mut link = rig.open();
        let device = rig.machine.remove_device(DEVICE);
        let error = link.receive(&mut MadBuf::new()).unwrap_err();
        assert_eq!(error.to_string(), "mlx5_0 port 1: the device was removed");
        assert_eq!(
            (error.local_change(), error.waiting_can_help()),
            (LocalChange::Removed, true)
        );
        let port = link.port().clone();
        drop(link);
        assert_eq!(port.open().unwrap_err(), error);
        assert_eq!(device_names(), Ok(vec![]));

        rig.machine.add_device(device);
        assert_eq!(device_names().unwrap(), [DEVICE]);
        rig.round_trip(&mut port.open().unwrap());
    });
}

#[test]
fn a_removal_without_an_event_is_noticed_in_the_port_state() {
    on_stand_in(|rig| {
        let mut link = rig.open();
        rig.set_devices([]);
        assert_eq!(
            *link.port_state().unwrap_err().kind(),
            ErrorKind::DeviceRemoved
        );
    });
}

#[test]
fn closing_gives_back_every_descriptor_and_locked_page() {
    on_stand_in(|rig| {
        let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
        rig.machine
            .configure(|config| config.memlock = Some(2 << 20));
        device_names().unwrap();
        let before = descriptors();
        for _ in 0..5 {
            let mut link = rig.open();
            assert_eq!(link.shortfall(), None);
            rig.round_trip(&mut link);
        }
        eventually("the descriptors are closed", || descriptors() <= before);
    });
}
