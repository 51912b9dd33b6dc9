//! A reader that stops reading never delays an acknowledgement.

use ibwatch_e2e::watch;
use ibwatch_lab::{Lab, Machine, Notice, Pace, eventually};

use crate::support::*;

/// More lines than a pipe holds, and fewer than the queue behind it.
const FILLS_THE_PIPE: usize = 1500;
/// More than every queue holds.
const FLOOD: usize = 40_000;

/// Injects Reports of `count` new groups, and checks that each Report is answered.
fn create_groups(lab: &Lab, machine: &Machine, count: usize) {
    let notices: Vec<_> = (0xff12 << 112..)
        .take(count)
        .map(|mgid| Notice::about(66, mgid))
        .collect();
    // No more at once than there are receives, so that a busy host loses none.
    for notices in notices.chunks(2000) {
        let before = machine.counts().answered;
        lab.inject(
            "host1",
            machine.last_qpn(),
            notices.iter().copied(),
            Pace::BackToBack,
        );
        eventually("every Report is answered", || {
            machine.counts().answered >= before + notices.len() as u64
        });
    }
}

#[test]
fn a_short_pause_loses_nothing() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, "");
    watch.pause_reading();
    create_groups(&lab, &machine, FILLS_THE_PIPE);
    watch.resume_reading();
    kill(&lab, &mut watch, "host5");
    assert_eq!(watch.events_named("group_created").len(), FILLS_THE_PIPE);
    assert!(watch.events_named("lost").is_empty());
}

#[test]
fn after_a_long_pause_it_counts_what_was_lost_and_still_reports_a_death() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, "--trap 64,65,66");
    watch.pause_reading();
    create_groups(&lab, &machine, FLOOD);
    let answered = machine.counts().answered;
    lab.unlink("host5");
    eventually("trap 65 is answered", || {
        machine.counts().answered > answered
    });

    watch.resume_reading();
    watch.expect_event("lost");
    assert_eq!(expect_recovery(&mut watch).0["cause"], "overflow");
    finish(&mut watch, &machine);

    let events = watch.events();
    let named = |name| events.iter().filter(move |event| event["event"] == name);
    let lost: u64 = named("lost")
        .filter_map(|lost| lost["count"].as_u64())
        .sum();
    assert_eq!(named("group_created").count() + lost as usize, FLOOD);
    let dead: Vec<_> = named("port_down").map(|down| &down["name"]).collect();
    assert_eq!(dead, ["host5 mlx5_0"]);
}

#[test]
fn a_signal_ends_it_even_while_its_output_is_blocked() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, "");
    watch.pause_reading();
    create_groups(&lab, &machine, FILLS_THE_PIPE);
    assert_eq!(watch.terminate().code(), Some(0));
    assert_eq!(lab.subscriptions("host1"), []);
}
