//! Rounds of error counters.

use ibwatch_sim::{Action, Faults};
use sa_core::Probing;
use sa_core::event::ErrorCounter::{self, LinkErrorRecovery, LocalLinkIntegrity, SymbolError};
use sa_core::event::EventKind;
use sa_core::limits::COUNTER_READS_PER_SECOND;
use sa_core::time::Instant;
use sa_core::wire::{Attribute, Dialect, Method, performance};

use crate::rig::{NOTHING, Rig, seconds};
use crate::topology::{CABLES, name, two_rails};

const IB: Dialect = Dialect::InfiniBand;
const INTERVAL: f64 = 10.0;
/// The 18 adapters and 5 switches of [`two_rails`].
const NODES: usize = 23;

fn want(rig: &mut Rig, interval: Option<f64>) {
    let mut probing = Probing::default();
    probing.counters = interval.map(seconds);
    rig.call(|client, now| client.set_probing(now, probing));
}

fn unread() -> Rig {
    two_rails(IB).watching(&CABLES).settled()
}

/// A fabric whose first round is over.
fn counting() -> Rig {
    let mut rig = unread();
    want(&mut rig, Some(INTERVAL));
    assert_eq!(round(&mut rig), NOTHING);
    rig
}

fn add(rig: &Rig, node: &str, port: u8, counter: ErrorCounter, rise: u64) {
    rig.apply(Action::AddErrors(rig.guid(node), port, counter, rise));
}

/// Runs to the end of the next round, and gives its readings as `end total+rise`, `!` if stuck.
fn round(rig: &mut Rig) -> Vec<String> {
    rig.tap.sent.clear();
    let (before, start) = (rig.client.stats().counter_rounds, rig.now);
    while rig.client.stats().counter_rounds == before {
        rig.wait(0.05);
        assert!(rig.now < start + seconds(100.0), "no round has ended");
    }
    let mut lines = Vec::new();
    for event in rig.take() {
        let EventKind::CableCounters(reading) = event.kind else {
            continue;
        };
        let ends = [reading.cable.switch, reading.cable.peer];
        let mut line = name(rig, ends[usize::from(reading.is_peer)]);
        for (counter, total) in reading.totals.nonzero() {
            let stuck = if reading.stuck[counter] > 0 { "!" } else { "" };
            line += &format!(" {total}+{}{stuck}", reading.rise[counter]);
        }
        lines.push(line);
    }
    lines.sort();
    lines
}

/// When each Get was sent since the last round began to be waited for.
fn gets(rig: &Rig) -> Vec<Instant> {
    let sent = rig.tap.sent.iter();
    let gets = sent.filter(|sent| sent.header.class == performance::CLASS);
    gets.inspect(|sent| assert_eq!(sent.header.method(), Method::GET))
        .map(|sent| sent.at)
        .collect()
}

#[test]
fn old_totals_are_no_rise_and_each_end_counts_its_own() {
    let mut rig = unread();
    let ends = [
        ("leaf01", 3),
        ("gpu004 mlx5_1", 1),
        ("spine02", 2),
        ("leaf02", 10),
    ];
    for ((node, port), &counter) in ends.into_iter().zip(ErrorCounter::ALL) {
        add(&rig, node, port, counter, 5);
    }
    want(&mut rig, Some(INTERVAL));
    let names = ["gpu004 mlx5_1[1]", "leaf01[3]", "leaf02[10]", "spine02[2]"];
    assert_eq!(round(&mut rig), names.map(|name| format!("{name} 5+0")));
    assert_eq!(round(&mut rig), NOTHING);
    assert_eq!(gets(&rig).len(), NODES, "a sum that stays is enough");

    for ((node, port), &counter) in ends.into_iter().zip(ErrorCounter::ALL) {
        add(&rig, node, port, counter, 2);
    }
    assert_eq!(round(&mut rig), names.map(|name| format!("{name} 7+2")));
}

#[test]
fn a_rise_is_measured_over_one_interval_however_long_the_port_was_quiet() {
    let mut rig = counting();
    for _ in 0..2 {
        (0..5).for_each(|_| _ = round(&mut rig));
        add(&rig, "leaf02", 1, SymbolError, 9);
        rig.wait(INTERVAL);
        let mut windows = rig.take().into_iter().filter_map(|event| match event.kind {
            EventKind::CableCounters(reading) => Some(reading.window),
            _ => None,
        });
        assert!(windows.next().unwrap().abs_diff(seconds(INTERVAL)) < seconds(0.5));
    }
}

#[test]
fn the_first_round_runs_at_the_budget_and_later_ones_are_spread() {
    let rig = Rig::new(IB, |config| config.hosts = 600);
    let mut rig = rig.watching(&CABLES).settled();
    let nodes = rig.fabric.ports().len();
    want(&mut rig, Some(INTERVAL));
    let span = |times: &[Instant]| (times[times.len() - 1] - times[0]).as_secs_f64();

    round(&mut rig);
    let first = gets(&rig);
    assert_eq!(first.len(), 2 * nodes, "ClassPortInfo, and the counters");
    let rate = first.len() as f64 / span(&first) / f64::from(COUNTER_READS_PER_SECOND);
    assert!((0.95..1.01).contains(&rate), "{rate} of the budget");

    round(&mut rig);
    let second = gets(&rig);
    assert_eq!(second.len(), nodes);
    assert!((0.8 * INTERVAL..INTERVAL).contains(&span(&second)));
    assert!(second.windows(nodes / 4).all(|part| span(part) > 1.0));
}

#[test]
fn nothing_is_sent_unless_counters_are_wanted_and_can_be_read() {
    let mut rig = counting();
    want(&mut rig, None);
    let mut omni_path = two_rails(Dialect::OmniPath).watching(&CABLES).settled();
    want(&mut omni_path, Some(INTERVAL));
    for mut rig in [rig, unread(), omni_path] {
        rig.tap.sent.clear();
        rig.wait(100.0);
        assert_eq!(gets(&rig), []);
    }
}

#[test]
fn a_counter_that_falls_was_reset() {
    let mut rig = counting();
    let leaf = rig.guid("leaf01");
    for (value, expected) in [(500, " 500+500"), (20, " 20+0"), (0, ""), (3, " 3+3")] {
        rig.apply(Action::SetErrors(leaf, 2, SymbolError, value));
        assert_eq!(round(&mut rig), [format!("leaf01[2]{expected}")]);
    }
}

#[test]
fn a_stuck_counter_is_marked_and_a_stuck_sum_hides_no_rise() {
    let mut rig = counting();
    add(&rig, "leaf01", 2, LocalLinkIntegrity, 100);
    assert_eq!(round(&mut rig), ["leaf01[2] 15+15!"]);
    add(&rig, "leaf01", 2, LocalLinkIntegrity, 100);
    add(&rig, "leaf01", 5, LocalLinkIntegrity, 1);
    assert_eq!(round(&mut rig), ["leaf01[5] 1+1"]);
}

#[test]
fn wide_counters_are_used_where_a_node_has_them() {
    let mut rig = unread();
    for node in ["leaf01", "gpu002 mlx5_0"] {
        rig.apply(Action::SetWideCounters(rig.guid(node), true));
    }
    want(&mut rig, Some(INTERVAL));
    round(&mut rig);
    for node in ["leaf01", "leaf02", "gpu002 mlx5_0"] {
        add(&rig, node, 1, LinkErrorRecovery, 1000);
    }
    let wide = ["gpu002 mlx5_0[1] 1000+1000", "leaf01[1] 1000+1000"];
    assert_eq!(round(&mut rig), [wide[0], wide[1], "leaf02[1] 255+255!"]);

    // Its narrow counters are not compared with the wide ones.
    rig.apply(Action::SetWideCounters(rig.guid("leaf01"), false));
    assert_eq!(round(&mut rig), ["leaf01[1] 255+0!"]);
}

#[test]
fn errors_across_a_loss_of_link_are_no_rise() {
    let mut rig = counting();
    let leaf = rig.guid("leaf01");
    // A bounce that the SM never sees.
    rig.apply(Action::SetLinkDowned(leaf, 4, 1));
    add(&rig, "leaf01", 4, SymbolError, 900);
    assert_eq!(round(&mut rig), ["leaf01[4] 900+0"]);
    add(&rig, "leaf01", 4, SymbolError, 1);
    assert_eq!(round(&mut rig), ["leaf01[4] 901+1"]);

    // A reboot, after which the counts of lost links are as before.
    let host = rig.guid("gpu003 mlx5_0");
    rig.apply(Action::Kill(host));
    rig.wait(0.2);
    rig.apply(Action::Revive(host));
    for (node, port) in [(host, 1), (leaf, 3)] {
        rig.apply(Action::SetLinkDowned(node, port, 0));
        rig.apply(Action::AddErrors(node, port, SymbolError, 60));
    }
    assert_eq!(round(&mut rig), ["gpu003 mlx5_0[1] 60+0", "leaf01[3] 60+0"]);
}

#[test]
fn errors_while_a_cable_between_switches_was_down_are_no_rise() {
    let mut rig = counting();
    let (leaf, spine) = (rig.guid("leaf01"), rig.guid("spine01"));
    rig.apply(Action::Unplug(leaf, 9));
    rig.wait(2.0 * INTERVAL);
    rig.apply(Action::Plug(leaf, 9));
    rig.wait(1.0);
    for (node, port) in [(leaf, 9), (spine, 1)] {
        rig.apply(Action::SetLinkDowned(node, port, 0));
        rig.apply(Action::AddErrors(node, port, SymbolError, 60));
    }
    let mut found = [round(&mut rig), round(&mut rig)].concat();
    found.sort();
    assert_eq!(found, ["leaf01[9] 60+0", "spine01[1] 60+0"]);
}

#[test]
fn a_silent_node_costs_one_get_a_round_and_its_rise_is_seen_later() {
    let mut rig = counting();
    rig.apply(Action::SetMute(rig.guid("leaf02"), true));
    add(&rig, "leaf02", 1, SymbolError, 9);
    assert_eq!((round(&mut rig).len(), gets(&rig).len()), (0, NODES + 2));
    assert_eq!((round(&mut rig).len(), gets(&rig).len()), (0, NODES));
    rig.apply(Action::SetMute(rig.guid("leaf02"), false));
    assert_eq!(round(&mut rig), ["leaf02[1] 9+9"]);
}

#[test]
fn every_rise_is_counted_once_despite_losses_gaps_and_a_slow_reader() {
    let mut rig = counting();
    rig.set_faults(|faults| (faults.loss, faults.duplicate) = (0.2, 0.2));
    for step in 0..60 {
        (1..=10).for_each(|port| add(&rig, "leaf01", port, SymbolError, 1));
        add(&rig, "gpu005 mlx5_1", 1, SymbolError, 1);
        rig.reader.is_blocked = step % 7 < 3;
        if step % 20 == 5 {
            rig.apply(Action::RestartSm(seconds(1.0)));
        }
        rig.wait(4.3);
    }
    rig.apply(Action::SetFaults(Faults::default()));
    rig.wait(6.0 * INTERVAL);
    let rises = rig.take().into_iter().map(|event| match event.kind {
        EventKind::CableCounters(reading) => reading.rise[SymbolError],
        _ => 0,
    });
    assert_eq!(rises.sum::<u64>(), 60 * 11);
}

#[test]
fn a_switch_that_does_not_describe_itself_is_asked_again_in_the_next_round() {
    let mut rig = unread();
    rig.tap.lose_sent(|header| {
        (header.class, header.attribute()) == (performance::CLASS, Attribute::CLASS_PORT_INFO)
    });
    add(&rig, "leaf02", 1, SymbolError, 9);
    want(&mut rig, Some(INTERVAL));
    assert_eq!(round(&mut rig), NOTHING);
    rig.tap.lose_nothing();
    assert_eq!(round(&mut rig), ["leaf02[1] 9+0"]);
}
