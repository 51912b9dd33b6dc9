//! Times when Reports cannot come: each is announced, and exactly what changed is reported after it.

use ibwatch_e2e::watch;
use ibwatch_lab::mad::method;
use ibwatch_lab::{Lab, Loss, Options, Process, Signal, Topology, artifacts, event, eventually};

use crate::support::*;

/// Checks that `host5` is found dead exactly once, and that Reports come again.
#[track_caller]
fn assert_catches_up(lab: &Lab, watch: &mut Process) {
    watch.expect_event("gap");
    watch.expect_event("subscribed");
    watch.expect_event("port_down");
    let synced = watch.expect_event("synced");
    assert_eq!(synced["changes"], 1);
    assert!(synced["blind_seconds"].as_f64().unwrap() > 0.0);
    assert_only_change_is(lab, watch, "port_down host5 reconcile");
}

/// Checks the changes so far. A further death marks their end, and shows that the subscriptions work.
#[track_caller]
fn assert_only_change_is(lab: &Lab, watch: &mut Process, change: &str) {
    kill(lab, watch, "host9");
    assert_eq!(changes(watch), [change, "port_down host9 report"]);
}

#[test]
fn a_death_while_opensm_is_dead_is_reported_once_after_a_restart() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, "");
    lab.kill_sm();
    lab.unlink("host5");
    lab.start_sm();
    assert_catches_up(&lab, &mut watch);
    assert!(watch.events_named("local_port").is_empty());
    assert_eq!(records(&lab, "host1"), STANDARD_TRAPS);
    finish(&mut watch, &machine);
}

#[test]
fn a_death_while_opensm_is_dead_is_reported_once_after_a_failover() {
    let (lab, machine) = small_lab();
    lab.start_sm_at("host12", 0);
    let mut watch = watch(&machine, "");
    lab.kill_sm_at("host0");
    lab.unlink("host5");
    lab.wait_for_master("host12");
    assert_catches_up(&lab, &mut watch);
    let subscribed = watch.events_named("subscribed");
    assert_eq!(subscribed.last().unwrap()["sm_lid"], lab.lid("host12"));
    finish(&mut watch, &machine);
    assert_eq!(lab.subscriptions("host1"), []);
}

#[test]
fn a_restart_is_noticed_with_other_subscribers_on_the_same_port() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, "");
    let _before = lab.srp_daemon("host1");
    eventually("srp_daemon has subscribed", || {
        records(&lab, "host1").len() == STANDARD_TRAPS.len() + 2
    });

    // When ibwatch next looks, the new SM holds records for its port, but not its own.
    watch.signal(Signal::STOP);
    lab.kill_sm();
    lab.unlink("host5");
    lab.start_sm();
    let _after = lab.srp_daemon("host1");
    eventually("srp_daemon has subscribed again", || {
        records(&lab, "host1").len() >= 2
    });
    watch.signal(Signal::CONT);
    assert_catches_up(&lab, &mut watch);
}

#[test]
fn a_return_while_opensm_is_dead_is_reported_once() {
    let (lab, machine) = small_lab();
    lab.unlink("host5");
    lab.sweep();
    let mut watch = watch(&machine, "");
    lab.kill_sm();
    lab.relink("host5");
    lab.start_sm();
    expect_recovery(&mut watch);
    assert_only_change_is(&lab, &mut watch, "port_up host5 reconcile");
}

#[test]
fn a_frozen_sm_is_a_gap_and_no_port_is_reported_down() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, "");
    lab.signal_sm("host0", Signal::STOP);
    assert_eq!(watch.expect_event("gap")["cause"], "sa_silent");
    lab.signal_sm("host0", Signal::CONT);
    assert_eq!(watch.expect_event("synced")["changes"], 0);
    assert_eq!(changes(&watch), NONE);
}

#[test]
fn a_client_reregister_event_makes_it_subscribe_again() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, "");
    machine.raise("mlx5_0", 1, event::CLIENT_REREGISTER);
    expect_with(&mut watch, "local_port", "change", "reregister");
    assert_eq!(expect_recovery(&mut watch).0["cause"], "reregister");
    assert_eq!(records(&lab, "host1"), STANDARD_TRAPS);
    assert_eq!(changes(&watch), NONE);
}

/// Waits until OpenSM has given up on every Report that it has sent so far.
///
/// A later Report marks that moment: a subscriber whose answers are lost gets all four copies.
fn await_last_retransmission(lab: &Lab) {
    let machine = lab.machine("host2");
    machine.lose(Loss::sent().method(method::REPORT_RESP));
    let mut subscriber = Process::spawn(&mut machine.command(artifacts::echo()));
    subscriber.expect_event("subscribed");
    lab.client("host3").join(GROUP);
    for _ in 0..4 {
        subscriber.expect(|report| report["trap"] == 66);
    }
    assert!(subscriber.terminate().success());
}

fn pull_our_own_cable(opensm_conf: &str) {
    let options = Options {
        opensm_conf: opensm_conf.into(),
        ..Options::default()
    };
    let lab = Lab::start_with(Topology::small(), options);
    let machine = lab.machine("host1");
    let mut watch = watch(&machine, "");
    lab.unlink("host1");
    expect_with(&mut watch, "local_port", "change", "down");
    assert_eq!(watch.expect_event("gap")["cause"], "local_port_down");
    lab.unlink("host5");
    lab.sweep();
    // Otherwise a retransmitted Report could bring the death, and leave nothing to reconcile.
    await_last_retransmission(&lab);
    assert_eq!(changes(&watch), NONE);

    lab.relink("host1");
    expect_with(&mut watch, "local_port", "change", "active");
    watch.expect_event("synced");
    assert_only_change_is(&lab, &mut watch, "port_down host5 reconcile");
    finish(&mut watch, &machine);
    assert_eq!(lab.subscriptions("host1"), []);
}

#[test]
fn pulling_our_own_cable_gives_no_false_death() {
    pull_our_own_cable("");
}

#[test]
fn pulling_our_own_cable_gives_no_false_death_when_opensm_drops_our_records() {
    pull_our_own_cable("drop_event_subscriptions TRUE");
}

#[test]
#[ignore = "slow: each failover takes OpenSM three seconds"]
fn twenty_handovers_in_a_row_leave_it_subscribed() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, "");
    let mut follow_to = |master| {
        lab.wait_for_master(master);
        watch.expect(|event| event["event"] == "subscribed" && event["sm_lid"] == lab.lid(master));
    };
    for _ in 0..10 {
        lab.start_sm_at("host12", 5);
        follow_to("host12");
        lab.kill_sm_at("host12");
        follow_to("host0");
    }
    watch.expect_event("synced");
    assert_eq!(records(&lab, "host1"), STANDARD_TRAPS);
    kill(&lab, &mut watch, "host9");
    assert_eq!(changes(&watch), ["port_down host9 report"]);
    finish(&mut watch, &machine);
    assert_eq!(lab.subscriptions("host1"), []);
}
