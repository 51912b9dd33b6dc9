//! What a site's subnet manager does that must not look like a failure, or hide one.

use std::fs;
use std::thread;
use std::time::Duration;

use ibwatch_e2e::{set_alias, watch};
use ibwatch_lab::{Loss, Notice, Pace, Signal};

use crate::support::*;

#[test]
fn a_cable_that_a_partition_hides_is_not_down() {
    let (lab, machine) = small_lab();
    lab.set_partitions(&limited_hosts(&lab, &["host5", "host6", "host7"]));
    let mut watch = watch(&machine, "--probe --reconcile 1s");
    lab.set_partitions(&limited_hosts(&lab, &["host6", "host7"]));

    // Each of these needs two tables of that switch's cables, which lack the hidden one too.
    lab.unlink("host6");
    expect_failures(&watch, &["host6"], &["host6-leaf1"]);
    lab.unlink("host7");
    expect_failures(&watch, &["host6", "host7"], &["host6-leaf1", "host7-leaf1"]);
    finish(&mut watch, &machine);
}

#[test]
fn a_report_about_a_new_alias_is_no_death() {
    const ALIAS: u64 = 0x0002_c903_00ab_cdef;
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, "--reconcile 1s");
    set_alias(&lab, "host5", ALIAS);
    let gid = lab.gid("host5") >> 64 << 64 | u128::from(ALIAS);
    let report = [Notice::about(64, gid)];
    lab.inject("host1", machine.last_qpn(), report, Pace::OneAtATime);

    // Only a comparison with the SA finds these, and the second one begins after the Report.
    machine.lose(Loss::reports_of(65));
    kill(&lab, &mut watch, "host9");
    kill(&lab, &mut watch, "host13");
    finish(&mut watch, &machine);
    assert_eq!(watch.events_named("port_down").len(), 2);
}

#[test]
fn a_listed_alias_stays_up_after_a_report_and_is_down_once_it_is_removed() {
    const ALIAS: u64 = 0x0002_c903_00ab_cdef;
    let (lab, machine) = small_lab();
    set_alias(&lab, "host5", ALIAS);
    let (alias, host9) = (format!("{ALIAS:#018x}"), lab.guid_text("host9"));
    let mut watch = watch(&machine, &format!("--reconcile 1s {alias} {host9}"));
    let gid = lab.gid("host5") >> 64 << 64 | u128::from(ALIAS);
    let report = |trap| {
        let report = [Notice::about(trap, gid)];
        lab.inject("host1", machine.last_qpn(), report, Pace::OneAtATime);
    };

    report(64);
    machine.lose(Loss::reports_of(65));
    kill(&lab, &mut watch, "host9");
    assert_eq!(watch.events_named("port_down").len(), 1);

    machine.stop_losing();
    set_alias(&lab, "host5", 0);
    report(65);
    expect_with(&mut watch, "port_down", "guid", &alias);
    finish(&mut watch, &machine);
}

#[test]
fn cables_are_found_on_switches_whose_lids_the_lmc_masks() {
    let lab = lab_with("lmc 2");
    let machine = lab.machine("host1");
    let mut watch = watch(&machine, "--probe");
    let leaves = ["leaf1", "leaf2", "leaf3"];
    assert!(leaves.iter().any(|leaf| !lab.lid(leaf).is_multiple_of(4)));

    let hosts = ["host13", "host5", "host9"];
    hosts.iter().for_each(|host| lab.unlink(host));
    expect_failures(
        &watch,
        &hosts,
        &["host13-leaf3", "host5-leaf1", "host9-leaf2"],
    );
    finish(&mut watch, &machine);
}

#[test]
fn a_changed_key_is_named_and_its_file_is_read_again() {
    let lab = lab_with("sa_key 0x1122");
    let (machine, file) = (lab.machine("host1"), lab.folder().join("key"));
    fs::write(&file, "0x1122\n").unwrap();
    let mut watch = watch(&machine, &format!("--smkey-file {}", file.display()));

    lab.restart_sm_with("sa_key 0x3344");
    watch.expect_stderr("key is wrong");
    fs::write(&file, "0x3344\n").unwrap();
    expect_recovery(&mut watch);
    kill(&lab, &mut watch, "host5");
    finish(&mut watch, &machine);
    assert_eq!(watch.events_named("port_down").len(), 1);
}

#[test]
#[ignore = "slow: OpenSM is stopped for 12 s"]
fn an_sa_that_is_silent_just_after_a_death_may_be_routing_and_gives_no_gap() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, "");
    kill(&lab, &mut watch, "host5");

    lab.signal_sm("host0", Signal::STOP);
    // This time is what is tested: more than an audit's 5 s and the SA's time-out of 4 s.
    thread::sleep(Duration::from_secs(12));
    lab.signal_sm("host0", Signal::CONT);

    kill(&lab, &mut watch, "host9");
    finish(&mut watch, &machine);
    assert!(watch.events_named("gap").is_empty());
}
