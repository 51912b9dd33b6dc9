//! Adapters that fail, vanish and appear under a running watcher.

use ibwatch_e2e::{start_watch, watch};
use ibwatch_lab::{Device, Lab, Machine, Port, Process, event};

use crate::support::*;

/// An event that libibverbs gained after the bindings were written.
const DEVICE_SPEED_CHANGE: u32 = 20;

#[track_caller]
fn assert_still_watching(lab: &Lab, machine: &Machine, watch: &mut Process) {
    assert_idle(watch);
    kill(lab, watch, "host9");
    finish(watch, machine);
    assert_eq!(changes(watch), ["port_down host9 report"]);
}

#[test]
fn a_qp_error_is_a_gap_and_leaves_no_stale_subscription() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, "");
    machine.fail_qps("mlx5_0");
    assert_eq!(expect_recovery(&mut watch).0["cause"], "qp_error");
    assert_eq!(machine.counts().qps, 1);
    assert_still_watching(&lab, &machine, &mut watch);
    assert_eq!(lab.subscriptions("host1"), []);
}

#[test]
fn a_fatal_error_of_the_device_is_survived() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, "");
    machine.fail_device("mlx5_0");
    expect_with(&mut watch, "local_port", "change", "fatal");
    assert_eq!(expect_recovery(&mut watch).0["cause"], "device_lost");
    assert_still_watching(&lab, &machine, &mut watch);
}

#[test]
fn a_removed_device_is_waited_for_and_deaths_meanwhile_are_reported() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, "");
    let device = machine.remove_device("mlx5_0");
    assert_eq!(watch.expect_event("gap")["cause"], "device_lost");
    lab.unlink("host5");
    lab.sweep();
    assert_idle(&watch);

    machine.add_device(device);
    watch.expect_event("synced");
    finish(&mut watch, &machine);
    assert_eq!(changes(&watch), ["port_down host5 reconcile"]);
}

#[test]
fn a_device_that_vanishes_without_an_event_is_reported_as_removed() {
    let (_lab, machine) = small_lab();
    let mut watch = watch(&machine, "");
    machine.configure(|config| config.devices.clear());
    expect_with(&mut watch, "local_port", "change", "removed");
    assert_idle(&watch);
    finish(&mut watch, &machine);
    assert_eq!(changes(&watch), NONE);
}

#[test]
fn a_device_that_is_plugged_in_later_is_used() {
    let (lab, _) = small_lab();
    let uncabled = Port {
        held_down: true,
        ..unconnected_port()
    };
    let machine = lab.machine_with([Device::new("mlx5_0", [uncabled])]);
    let mut watch = start_watch(&machine, "");
    watch.expect_stderr("the port is down");
    let port = lab.machine("host1").config().devices[0].ports[0].clone();
    machine.add_device(Device::new("mlx5_1", [port]));
    assert_eq!(watch.expect_event("synced")["device"], "mlx5_1");
    assert_still_watching(&lab, &machine, &mut watch);
}

#[test]
fn an_unknown_event_changes_nothing_and_a_failed_completion_queue_is_replaced() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, "");
    machine.raise("mlx5_0", 1, DEVICE_SPEED_CHANGE);
    machine.raise("mlx5_0", 1, event::CQ_ERR);
    expect_recovery(&mut watch);
    assert_still_watching(&lab, &machine, &mut watch);
    assert_eq!(watch.events_named("gap").len(), 1);
}
