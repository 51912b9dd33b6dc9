//! Deaths whose Reports are lost, on the real OpenSM.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use ibwatch_e2e::watch;
use ibwatch_lab::{Lab, Loss, Options, Process, Topology, mad};

use crate::support::{finish, small_lab, text};

/// The guarantee: from the end of a sweep to the event for each death that it found.
const BOUND: Duration = Duration::from_secs(15);

/// Pulls the nodes' cables, and returns when OpenSM has finished a sweep since then.
fn unlink_and_await_sweep(lab: &Lab, nodes: &[&str]) -> Instant {
    let master = lab.master();
    let sweeps = || lab.sm_log(&master).matches("SUBNET UP").count();
    let before = sweeps();
    nodes.iter().for_each(|node| lab.unlink(node));
    ibwatch_lab::eventually("OpenSM has swept", || sweeps() > before);
    Instant::now()
}

/// Waits for exactly these deaths. Returns how many were found by asking.
#[track_caller]
fn expect_deaths(lab: &Lab, watch: &mut Process, nodes: &[&str], swept: Instant) -> usize {
    let mut guids: BTreeSet<_> = nodes.iter().map(|node| lab.guid_text(node)).collect();
    let mut reconciled = 0;
    while !guids.is_empty() {
        let death = watch.expect_event("port_down");
        assert!(guids.remove(text(&death["guid"])), "{death}");
        reconciled += usize::from(death["source"] == "reconcile");
    }
    let delay = watch.matched_at().saturating_duration_since(swept);
    println!("{nodes:?}: after {delay:.1?}, {reconciled} by asking");
    assert!(delay <= BOUND, "it took {delay:?}");
    reconciled
}

/// Kills spines one after another, under four watchers that are not on the SM's leaf.
fn kill_spines(count: usize) {
    const LEAVES: usize = 5;
    let mut fabric = Topology::default();
    for leaf in 0..LEAVES {
        fabric.add_switch(&format!("leaf{leaf}"));
        fabric.add_adapter(&format!("host{leaf}"), &format!("host{leaf} mlx5_0"));
        fabric.connect(&format!("host{leaf}"), &format!("leaf{leaf}"));
    }
    let spines: Vec<_> = (0..=count).map(|nth| format!("spine{nth}")).collect();
    for spine in &spines {
        fabric.add_switch(spine);
        for leaf in 0..LEAVES {
            fabric.connect(spine, &format!("leaf{leaf}"));
        }
    }
    let options = Options {
        retransmit_reports: false,
        ..Options::default()
    };
    let lab = Lab::start_with(fabric, options);
    let mut watchers: Vec<_> = (1..LEAVES)
        .map(|host| watch(&lab.machine(&format!("host{host}")), ""))
        .collect();

    let mut reconciled = 0;
    for spine in &spines[..count] {
        let swept = unlink_and_await_sweep(&lab, &[spine]);
        let expect = |watch: &mut Process| expect_deaths(&lab, watch, &[spine], swept);
        reconciled += watchers.iter_mut().map(expect).sum::<usize>();
    }
    assert!(reconciled > 0, "no Report was routed over a dead spine");
    for watch in &watchers {
        assert_eq!(watch.events_named("gap").len(), 0);
    }
}

#[test]
fn every_watcher_reports_a_dead_spine_though_reports_are_sent_only_once() {
    kill_spines(1);
}

#[test]
#[ignore = "slow: each of ten spines takes about 12 s"]
fn every_watcher_reports_a_dead_spine_ten_times_out_of_ten() {
    kill_spines(10);
}

#[test]
fn every_death_under_two_leaves_is_reported_though_only_three_reports_arrive() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, "--trap 64,65");
    machine.lose(Loss::reports_of(65).after(3));
    let swept = unlink_and_await_sweep(&lab, &["leaf2", "leaf3"]);
    let hosts: Vec<_> = (8..16).map(|host| format!("host{host}")).collect();
    let dead = hosts.iter().map(String::as_str).chain(["leaf2", "leaf3"]);
    let dead: Vec<_> = dead.collect();
    assert_eq!(expect_deaths(&lab, &mut watch, &dead, swept), 7);
    finish(&mut watch, &machine);
}

#[test]
fn a_listed_ports_death_is_reported_though_no_report_arrives() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, &lab.guid_text("host5"));
    machine.lose(Loss::received().method(mad::method::REPORT));
    let swept = unlink_and_await_sweep(&lab, &["host5"]);
    assert_eq!(expect_deaths(&lab, &mut watch, &["host5"], swept), 1);
    finish(&mut watch, &machine);
}
