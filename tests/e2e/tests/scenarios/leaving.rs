//! Subscriptions have no lease, so every exit that can be caught must cancel them.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use ibwatch_e2e::{ibwatch, start_watch, watch};
use ibwatch_lab::mad::method;
use ibwatch_lab::{Lab, Loss, Process, Signal, Topology, eventually};

use crate::support::*;

#[test]
fn each_signal_ends_it_with_status_0_and_no_record() {
    let (lab, machine) = small_lab();
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let mut watch = watch(&machine, "");
        assert_eq!(records(&lab, "host1"), STANDARD_TRAPS);
        watch.signal(signal);
        assert_eq!(watch.wait().code(), Some(0), "{signal:?}");
        assert_eq!(lab.subscriptions("host1"), [], "{signal:?}");
    }
}

#[test]
fn a_closed_pipe_ends_it_with_status_0_and_no_record() {
    let (lab, machine) = small_lab();
    let mut command = ibwatch(&machine, "watch --json");
    let mut watch = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("synced")));
    drop(lines);

    lab.unlink("host5");
    eventually("it ends", || watch.try_wait().unwrap().is_some());
    assert_eq!(watch.wait().unwrap().code(), Some(0));
    assert_eq!(lab.subscriptions("host1"), []);
}

#[test]
fn a_subscription_whose_answer_is_still_to_come_is_cancelled_too() {
    let (lab, machine) = small_lab();
    machine.lose(Loss::received().method(method::GET_RESP));
    let mut watch = start_watch(&machine, "");
    eventually("OpenSM holds them", || {
        records(&lab, "host1") == STANDARD_TRAPS
    });
    finish(&mut watch, &machine);
    assert!(watch.events_named("subscribed").is_empty());
    assert_eq!(lab.subscriptions("host1"), []);
}

#[test]
fn a_lost_cancellation_is_sent_again() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, "");
    machine.lose(Loss::sent().method(method::SET).times(3));
    finish(&mut watch, &machine);
    assert_eq!(machine.counts().lost, 3);
    assert_eq!(lab.subscriptions("host1"), []);
}

#[test]
fn a_dead_sm_does_not_keep_it_from_ending() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, "");
    lab.kill_sm();
    finish(&mut watch, &machine);
}

#[test]
fn one_watcher_leaves_the_records_of_another_on_the_same_port() {
    let (lab, machine) = small_lab();
    let mut stays = watch(&machine, "");
    finish(&mut watch(&machine, ""), &machine);
    assert_eq!(records(&lab, "host1"), STANDARD_TRAPS);
    assert_eq!(kill(&lab, &mut stays, "host5")["source"], "report");
}

#[test]
fn an_interrupted_wait_exits_3_and_leaves_no_record() {
    let (lab, machine) = small_lab();
    for signal in [Signal::INT, Signal::TERM] {
        let mut wait = Process::spawn(&mut ibwatch(&machine, "wait host5 --down"));
        eventually("it has subscribed", || !records(&lab, "host1").is_empty());
        wait.signal(signal);
        assert_eq!(wait.wait().code(), Some(3));
        assert_eq!(lab.subscriptions("host1"), []);
    }
}

#[test]
fn commands_that_end_by_themselves_leave_no_record() {
    let (lab, machine) = small_lab();
    for command in [
        "nodes",
        "ports",
        "doctor",
        "reachable host5",
        "wait host5 --up",
    ] {
        run(&machine, &format!("{command} {LONG_TIMEOUT}"), 0);
        assert_eq!(lab.subscriptions("host1"), [], "{command}");
    }
    assert_eq!(machine.refusals(), NONE);
}

#[test]
fn an_exit_as_our_link_returns_leaves_no_record_or_warns() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, "");
    lab.unlink("host1");
    watch.expect_event("gap");
    lab.sweep();
    lab.relink("host1");
    finish(&mut watch, &machine);
    // OpenSM lists the records of a port only once it has found that port again.
    lab.sweep();
    assert!(lab.subscriptions("host1").is_empty() || watch.stderr().contains("may keep some"));
}

#[test]
fn an_exit_while_our_link_is_down_warns() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, "");
    lab.unlink("host1");
    watch.expect_event("gap");
    finish(&mut watch, &machine);
    assert_logged_once(&watch, "may keep some", "doctor");
}

#[test]
fn an_exit_just_after_reports_leaves_no_record() {
    let lab = Lab::start(Topology::small());
    for nth in 1..8 {
        let (own, other) = (format!("host{nth}"), format!("host{}", nth + 8));
        let mut watch = watch(&lab.machine(&own), "");
        kill(&lab, &mut watch, &other);
        finish(&mut watch, &lab.machine(&own));
        assert_eq!(lab.subscriptions(&own), []);
        assert_eq!(watch.stderr(), "");
    }
}
