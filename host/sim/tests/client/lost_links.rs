//! Early warning from the switches' counts of lost links.

use ibwatch_sim::Action;
use sa_core::event::{EventKind, Evidence};
use sa_core::filter::{Filter, Interest};
use sa_core::limits::{PROBE_BURST, PROBES_PER_SECOND};
use sa_core::wire::{Dialect, performance};

use crate::early_warning::{peer, probes, probing, trap, warnings, with_early_warning};
use crate::rig::{NOTHING, Rig, seconds};
use crate::topology::{CABLES, name, two_rails};

fn rig() -> Rig {
    with_early_warning(Dialect::InfiniBand)
}

fn pull(rig: &Rig, switch: &str, port: u8) {
    rig.apply(Action::Unplug(rig.guid(switch), port));
}

fn plug(rig: &Rig, switch: &str, port: u8) {
    rig.apply(Action::Plug(rig.guid(switch), port));
}

fn set_counter(rig: &Rig, port: u8, value: u8) {
    rig.apply(Action::SetLinkDowned(rig.guid("leaf02"), port, value));
}

/// The suspects of the next `count` seconds, and what becomes of the cables among them.
fn suspects(rig: &mut Rig, count: f64) -> Vec<String> {
    rig.wait(count);
    let events = rig.take();
    let summarise = events.iter().filter_map(|event| {
        if event.evidence.is_some() {
            assert_eq!(event.evidence, Some(Evidence::Counter));
        }
        Some(match &event.kind {
            EventKind::PortSuspect { port, .. } => port.name.unwrap().to_string(),
            EventKind::CableSuspect(cable) => format!("cable {}", name(rig, cable.switch)),
            EventKind::CableCleared(_, cause) => format!("cleared ({cause:?})"),
            EventKind::CableDown(cable) => format!("down {}", name(rig, cable.switch)),
            EventKind::Gap(_) | EventKind::Lost { .. } => "gap".into(),
            _ => return None,
        })
    });
    summarise.collect()
}

fn ports(mut suspects: Vec<String>) -> Vec<String> {
    let of_cables = ["cable", "down", "cleared"];
    suspects.retain(|line| !of_cables.iter().any(|word| line.starts_with(word)));
    suspects.sort();
    suspects
}

/// `leaf02` and its hosts.
fn whole_leaf(hosts: u32) -> Vec<String> {
    let hosts = (1..=hosts).map(|host| format!("gpu{host:03} mlx5_1"));
    hosts.chain(["leaf02".into()]).collect()
}

#[test]
fn a_hosts_cable_is_suspected_after_one_round_trip_and_no_host_is_probed() {
    let mut rig = rig();
    pull(&rig, "leaf02", 3);
    assert_eq!(warnings(&mut rig, 0.0002), ["lost leaf02[3]"]);
    let leaf = rig.fabric.port_named("leaf02").unwrap().lid;
    assert!(probes(&rig).iter().all(|sent| sent.to.lid == leaf));
    assert_eq!(warnings(&mut rig, 60.0), ["down"]);
}

#[test]
fn the_counters_are_usable_soon_after_the_start_on_a_large_fabric() {
    let mut rig = Rig::new(Dialect::InfiniBand, |config| config.hosts = 1400).watching(&CABLES);
    let mut settings = sa_core::Probing::default();
    settings.early_warning = true;
    rig.call(|client, now| client.set_probing(now, settings));
    while !rig.client.is_synced() {
        rig.wait(0.01);
    }
    rig.wait(0.2);
    pull(&rig, "leaf40", 3);
    assert_eq!(warnings(&mut rig, 0.001), ["lost leaf40[3]"]);
}

#[test]
fn an_uplink_is_suspected_once_and_a_host_during_the_rerouting_too() {
    let mut rig = rig();
    pull(&rig, "leaf02", 9);
    assert_eq!(suspects(&mut rig, 0.001), ["cable leaf02[9]"]);
    pull(&rig, "leaf02", 3);
    assert_eq!(suspects(&mut rig, 0.001), ["gpu003 mlx5_1"]);
    let mut rest = suspects(&mut rig, 60.0);
    rest.sort();
    assert_eq!(rest, ["down leaf02[3]", "down leaf02[9]"]);
}

#[test]
fn a_dead_leaf_gives_suspects_for_more_ports_than_the_outbox_holds() {
    let fabric = Rig::new(Dialect::InfiniBand, |config| {
        (config.hosts, config.rails) = (32, 2)
    });
    let mut rig = probing(fabric, &CABLES, |_| {});
    rig.kill("leaf02");
    assert_eq!(ports(suspects(&mut rig, 0.003)), whole_leaf(32));
    assert_eq!(warnings(&mut rig, 60.0), ["down"; 33]);
}

#[test]
fn once_a_spine_has_named_a_leaf_the_next_is_asked_only_about_it() {
    let mut rig = rig();
    rig.kill("leaf02");
    rig.wait(0.2);
    let mut reads = ["spine01", "spine02"].map(|spine| {
        let lid = rig.fabric.port_named(spine).unwrap().lid;
        let mut reads = probes(&rig);
        reads.retain(|sent| sent.to.lid == lid);
        reads.retain(|sent| sent.header.attribute() == performance::PORT_COUNTERS);
        reads.len()
    });
    reads.sort();
    assert_eq!(reads, [1, 3]);
}

#[test]
fn a_leaf_is_cut_off_by_its_last_cable_however_old_the_other_loss_is() {
    for pause in [0.001, 0.1, 60.0] {
        let mut rig = rig();
        pull(&rig, "leaf02", 9);
        assert_eq!(ports(suspects(&mut rig, pause)), NOTHING);
        pull(&rig, "leaf02", 10);
        assert_eq!(ports(suspects(&mut rig, 0.005)), whole_leaf(8), "{pause}");
    }
}

#[test]
fn the_switches_behind_a_lost_one_are_suspected_with_their_hosts() {
    // Three pods under two cores. We are in the first, with rails 0 to 7, and the SM in the third.
    let fabric = Rig::new(Dialect::InfiniBand, |config| {
        (config.hosts, config.rails) = (97, 16)
    });
    let mut rig = probing(fabric, &CABLES, |_| {});
    for core in ["core01", "core02"] {
        pull(&rig, core, 3);
        pull(&rig, core, 4);
    }
    let suspects = ports(suspects(&mut rig, 0.02));
    let count = |kind| {
        suspects
            .iter()
            .filter(|name| name.starts_with(kind))
            .count()
    };
    assert_eq!((count("spine"), count("leaf")), (2, 32));
    assert_eq!(suspects.len(), sa_core::limits::MAX_SUSPECTS);
    assert!(!suspects.iter().any(|name| name.ends_with(" mlx5_7")));
}

#[test]
fn a_cable_that_has_returned_does_not_count_towards_a_cut_off_leaf() {
    for pause in [0.0, 0.001, 0.05, 1.0] {
        let mut rig = rig();
        // As if every probe to it were routed over the lost cable.
        rig.apply(Action::SetMute(rig.guid("leaf02"), true));
        for port in [9, 10].repeat(10) {
            pull(&rig, "leaf02", port);
            assert_eq!(ports(suspects(&mut rig, pause + 0.003)), NOTHING, "{pause}");
            plug(&rig, "leaf02", port);
            assert_eq!(ports(suspects(&mut rig, pause)), NOTHING, "{pause}");
        }
    }
}

#[test]
fn a_bounce_that_is_over_is_cleared_at_once() {
    let mut rig = rig();
    pull(&rig, "leaf02", 9);
    plug(&rig, "leaf02", 9);
    let events = suspects(&mut rig, 0.05);
    assert_eq!(events, ["cable leaf02[9]", "cleared (Answered)"]);
    assert_eq!(suspects(&mut rig, 60.0), NOTHING);

    // Its traps were lost, so the rise is first seen at another port's trap.
    set_counter(&rig, 4, 1);
    trap(&rig, "leaf02");
    let events = warnings(&mut rig, 0.003);
    assert_eq!(events, ["lost leaf02[4]", "cleared (Answered)"]);
}

#[test]
fn a_cable_whose_traffic_cannot_be_read_is_cleared_when_the_sa_still_lists_it() {
    let mut rig = rig();
    set_counter(&rig, 9, 1);
    trap(&rig, "leaf02");
    assert_eq!(suspects(&mut rig, 0.001), ["cable leaf02[9]"]);
    rig.apply(Action::SetMute(rig.guid("leaf02"), true));
    assert_eq!(suspects(&mut rig, 8.0), ["cleared (Expired)"]);
}

#[test]
fn a_rise_before_a_gap_or_long_before_the_trap_makes_no_suspect() {
    let mut rig = rig();
    set_counter(&rig, 4, 5);
    rig.apply(Action::QpError(rig.guid("gpu001")));
    rig.wait(20.0);
    set_counter(&rig, 5, 5);
    rig.wait(301.0);
    pull(&rig, "leaf02", 3);
    assert_eq!(warnings(&mut rig, 60.0), ["lost leaf02[3]", "down"]);
}

#[test]
fn a_full_or_reset_counter_leaves_its_port_to_silence_beside_one_that_rises() {
    for (before, after) in [(255, 255), (9, 1)] {
        let rig = two_rails(Dialect::InfiniBand);
        set_counter(&rig, 3, before);
        set_counter(&rig, 5, before);
        let mut rig = probing(rig, &CABLES, |_| {});
        set_counter(&rig, 5, after);
        pull(&rig, "leaf02", 3);
        set_counter(&rig, 3, after);
        pull(&rig, "leaf02", 4);
        let events = warnings(&mut rig, 0.01);
        assert_eq!(events, ["lost leaf02[4]", "suspect leaf02[3]"]);
    }
}

#[test]
fn a_late_counter_still_names_an_uplink() {
    let mut rig = rig();
    pull(&rig, "leaf02", 9);
    set_counter(&rig, 9, 0);
    rig.apply(Action::SetLinkDowned(rig.guid("spine01"), 2, 0));
    assert_eq!(suspects(&mut rig, 0.005), NOTHING);
    set_counter(&rig, 9, 1);
    assert_eq!(suspects(&mut rig, 0.01), ["cable leaf02[9]"]);
}

#[test]
fn with_a_list_only_its_ports_are_suspected_of_a_dead_leaf() {
    let rig = two_rails(Dialect::InfiniBand);
    let listed = [peer(&rig, 3)];
    let filter = Filter::new(Interest::TOPOLOGY, &listed, &[]);
    let mut rig = probing(rig, &filter, |probing| probing.only_listed = true);
    rig.kill("leaf02");
    assert_eq!(ports(suspects(&mut rig, 0.01)), ["gpu003 mlx5_1"]);
}

#[test]
#[ignore = "slow: it simulates hundreds of switches"]
fn the_budget_holds_when_hundreds_of_switches_lose_a_cable_in_one_instant() {
    let fabric = Rig::new(Dialect::InfiniBand, |config| {
        (config.hosts, config.rails) = (420, 16)
    });
    let mut rig = probing(fabric, &CABLES, |_| {});
    for leaf in 2..=224 {
        pull(&rig, &format!("leaf{leaf:02}"), 2);
    }
    let suspects = ports(suspects(&mut rig, 1.0));
    assert!(suspects.len() > 30, "{suspects:?}");
    assert!(suspects.iter().all(|name| name.starts_with("gpu")));
    let sent = probes(&rig);
    for (nth, probe) in (0u32..).zip(&sent) {
        let least = seconds(1.0) * nth.saturating_sub(PROBE_BURST) / PROBES_PER_SECOND;
        assert!(probe.at - sent[0].at >= least);
    }
}

#[test]
fn uplinks_that_return_one_after_the_other_make_no_suspects() {
    for pause in [0.05, 0.3, 0.6, 1.1, 2.1] {
        let mut rig = rig();
        pull(&rig, "leaf02", 9);
        pull(&rig, "leaf02", 10);
        suspects(&mut rig, 60.0);
        // A host's link bounced while its leaf could not be reached.
        set_counter(&rig, 4, 1);
        plug(&rig, "leaf02", 9);
        assert_eq!(suspects(&mut rig, pause), NOTHING, "{pause}");
        plug(&rig, "leaf02", 10);
        assert_eq!(suspects(&mut rig, 60.0), NOTHING, "{pause}");
        pull(&rig, "leaf02", 4);
        assert_eq!(suspects(&mut rig, 0.001), ["gpu004 mlx5_1"], "{pause}");
    }
}

#[test]
fn a_switch_that_does_not_answer_gets_half_the_window_and_no_more_of_that_pass() {
    let fabric = Rig::new(Dialect::InfiniBand, |config| {
        (config.rails, config.receives) = (2, Some(32))
    });
    let mut rig = probing(fabric, &CABLES, |_| {});
    rig.apply(Action::SetMute(rig.guid("leaf02"), true));
    trap(&rig, "leaf02");
    rig.wait(0.105);
    let mut reads = probes(&rig);
    reads.retain(|sent| sent.header.attribute() == performance::PORT_COUNTERS);
    assert_eq!(reads.len(), 4, "half of the window of 8");
}

#[test]
fn a_port_that_ignores_probes_is_still_suspected_by_its_counter() {
    let mut rig = rig();
    rig.apply(Action::SetMute(peer(&rig, 3), true));
    trap(&rig, "leaf02");
    let events = warnings(&mut rig, 60.0);
    assert_eq!(events, ["suspect leaf02[3]", "cleared (Expired)"]);
    pull(&rig, "leaf02", 3);
    assert_eq!(warnings(&mut rig, 60.0), ["lost leaf02[3]", "down"]);
}

#[test]
fn a_bounce_of_a_port_that_ignores_probes_is_cleared_once_the_sa_has_swept() {
    let mut rig = rig();
    rig.apply(Action::SetMute(peer(&rig, 3), true));
    set_counter(&rig, 3, 1);
    trap(&rig, "leaf02");
    assert_eq!(warnings(&mut rig, 5.0), ["lost leaf02[3]"]);
    assert_eq!(warnings(&mut rig, 4.0), ["cleared (Expired)"]);
}
