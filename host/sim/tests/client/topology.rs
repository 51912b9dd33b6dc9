//! Learning the cables, and following their changes.

use ibwatch_sim::Action;
use sa_core::Reachability;
use sa_core::event::{Cable, End, EventKind};
use sa_core::filter::{Filter, Interest};
use sa_core::memory::Tables;
use sa_core::wire::{Attribute, Dialect, Method};

use crate::rig::{Limited, NOTHING, Rig, in_both, seconds};
use crate::tap::Sent;

pub(crate) const CABLES: Filter<'_> =
    Filter::new(Interest::TOPOLOGY.union(Interest::ALL_PORTS), &[], &[]);

/// Eight hosts on `leaf01` and on `leaf02`, whose ports 9 and 10 lead to the two spines.
pub(crate) fn two_rails(dialect: Dialect) -> Rig {
    Rig::new(dialect, |config| config.rails = 2)
}

pub(crate) fn name(rig: &Rig, end: End) -> String {
    format!("{}[{}]", rig.fabric.port(end.guid).unwrap().name, end.port)
}

/// The changes of cables in the next `count` seconds.
fn changes(rig: &mut Rig, count: f64) -> Vec<String> {
    rig.wait(count);
    let events = rig.take();
    let summarise = |how, cable: Cable| {
        format!(
            "{how} {} {}",
            name(rig, cable.switch),
            name(rig, cable.peer)
        )
    };
    let change = events.iter().filter_map(|event| match event.kind {
        EventKind::CableUp(cable) => Some(summarise("up", cable)),
        EventKind::CableDown(cable) => Some(summarise("down", cable)),
        _ => None,
    });
    change.collect()
}

fn rows(rig: &mut Rig) -> Vec<Cable> {
    rig.wait(1.0);
    let events = rig.take();
    let before_synced = events
        .iter()
        .take_while(|event| !matches!(event.kind, EventKind::Synced { .. }));
    let rows = before_synced.filter_map(|event| match event.kind {
        EventKind::CableRow(cable, true) => Some(cable),
        _ => None,
    });
    rows.collect()
}

#[test]
fn every_cable_is_reported_once_before_synced() {
    in_both(|dialect| {
        // 16 hosts, 2 managers, and 3 leaves to each of 2 spines.
        assert_eq!(
            rows(&mut two_rails(dialect).watching(&CABLES)).len(),
            16 + 2 + 6
        );
    });
}

#[test]
fn a_cable_between_switches_is_named_at_both_ends_though_no_port_dies() {
    in_both(|dialect| {
        let mut rig = two_rails(dialect).watching(&CABLES).settled();
        rig.apply(Action::Unplug(rig.guid("leaf02"), 9));
        assert_eq!(changes(&mut rig, 2.0), ["down leaf02[9] spine01[2]"]);
        rig.apply(Action::Plug(rig.guid("leaf02"), 9));
        assert_eq!(changes(&mut rig, 60.0), ["up leaf02[9] spine01[2]"]);
    });
}

#[test]
fn only_the_switch_that_trapped_is_polled_and_not_for_ever() {
    in_both(|dialect| {
        let mut rig = two_rails(dialect).watching(&CABLES).settled();
        rig.apply(Action::Unplug(rig.guid("leaf02"), 3));
        assert_eq!(changes(&mut rig, 120.0).len(), 1);
        let asked = rig.tap.requests(Method::GET_TABLE, Attribute::LINK_RECORD);
        let with_mask = |mask: u64| {
            let has_mask = |sent: &&Sent| sent.header.component_mask == mask;
            asked.iter().filter(has_mask).count()
        };
        assert!((7..=9).contains(&with_mask(1)), "{asked:?}");
        // The whole table is fetched once, for the sweep.
        assert_eq!((with_mask(0), asked.len()), (1, with_mask(1) + 1));
    });
}

#[test]
fn a_sweep_that_comes_late_is_waited_for() {
    let mut rig = two_rails(Dialect::InfiniBand).watching(&CABLES).settled();
    // The SM ignores a switch that keeps trapping, and finds the change by itself, later.
    for _ in 0..6 {
        rig.apply(Action::Unplug(rig.guid("leaf02"), 3));
        rig.apply(Action::Plug(rig.guid("leaf02"), 3));
    }
    assert_eq!(changes(&mut rig, 0.2), NOTHING);
    rig.apply(Action::Unplug(rig.guid("leaf02"), 4));
    assert_eq!(changes(&mut rig, 1.0), NOTHING);
    assert_eq!(changes(&mut rig, 30.0), ["down leaf02[4] gpu004 mlx5_1[1]"]);
}

#[test]
fn a_dead_switch_takes_down_its_uplinks_but_not_its_hosts_cables() {
    in_both(|dialect| {
        let mut rig = two_rails(dialect).watching(&CABLES).settled();
        rig.kill("leaf02");
        let mut down = changes(&mut rig, 400.0);
        down.sort();
        assert_eq!(
            down,
            ["down leaf02[10] spine02[2]", "down leaf02[9] spine01[2]"]
        );
    });
}

#[test]
fn a_limited_member_takes_no_hidden_cable_for_a_pulled_one() {
    in_both(|dialect| {
        let mut rig = two_rails(dialect).watching(&CABLES).settled();
        rig.set_partitions("gpu001", &[0x7fff]);
        rig.set_partitions("gpu003", &[0x7fff]);
        assert_eq!(changes(&mut rig, 400.0), NOTHING);
    });
}

#[test]
fn a_cable_pulled_while_we_were_away_is_reported_from_the_saved_topology() {
    in_both(|dialect| {
        let mut before = two_rails(dialect).watching(&CABLES);
        let cables = rows(&mut before);
        let mut rig = two_rails(dialect);
        rig.apply(Action::Unplug(rig.guid("leaf02"), 10));
        rig.wait(1.0);
        rig = rig.watching(&CABLES);
        before
            .client
            .ports()
            .for_each(|(port, state)| rig.client.remember(port, state));
        cables
            .into_iter()
            .for_each(|cable| rig.client.remember_cable(cable, true));
        assert_eq!(changes(&mut rig, 5.0), ["down leaf02[10] spine02[2]"]);
    });
}

#[test]
fn an_sa_that_withholds_the_cables_delays_the_roster_only_briefly() {
    in_both(|dialect| {
        let mut rig = two_rails(dialect).watching(&CABLES);
        rig.tap.lose_sent(crate::tap::about(Attribute::LINK_RECORD));
        assert_eq!(rig.after(5.0), ["subscribed", "synced"]);
        rig.tap.lose_nothing();
        rig.run_until(rig.now + seconds(35.0), |_| {});
        assert_eq!(
            rig.take()
                .iter()
                .filter(|event| matches!(event.kind, EventKind::CableRow(..)))
                .count(),
            24
        );
    });
}

#[test]
fn cables_that_do_not_fit_are_counted_as_lost() {
    let mut rig = two_rails(Dialect::InfiniBand);
    rig.add(
        0,
        sa_core::Config::default(),
        Tables::default().with_cables(Limited::to(4)),
        &CABLES,
    );
    let summary = rig.after(1.0);
    assert!(
        summary.iter().any(|line| line.starts_with("lost")),
        "{summary:?}"
    );
    assert!(rig.client.is_synced());
}

fn ask(rig: &mut Rig, cable: Cable) -> Reachability {
    let ticket = rig.call(|client, now| client.ask_cable(now, cable, seconds(2.0)));
    rig.wait(0.01);
    let (answered, answer) = rig.client.poll_answer().expect("an answer in time");
    assert_eq!(Ok(answered), ticket);
    answer
}

#[test]
fn asking_for_each_cable_agrees_with_watching_them() {
    // Each fault, and how many cables then have no live switch.
    type Fault = fn(&Rig) -> Action;
    let faults: [(Fault, usize); 4] = [
        (|rig| Action::Unplug(rig.guid("leaf02"), 9), 0),
        (|rig| Action::Kill(rig.guid("gpu003")), 0),
        (|rig| Action::Kill(rig.guid("spine02")), 0),
        (|rig| Action::Kill(rig.guid("leaf02")), 8),
    ];
    in_both(|dialect| {
        for ((fault, unknown), hears_reports) in
            faults.iter().flat_map(|case| [(case, true), (case, false)])
        {
            let mut watching = two_rails(dialect).watching(&CABLES);
            let cables = rows(&mut watching);
            watching.apply(fault(&watching));
            watching.wait(400.0);
            let events = watching.take();

            // Without Reports, the asker's roster still has a dead switch as up.
            let mut asking = two_rails(dialect).watching(&Filter::EVERYTHING).settled();
            if !hears_reports {
                asking.tap.lose_received(crate::tap::is_report);
            }
            asking.apply(fault(&asking));
            asking.wait(0.5);
            let answers: Vec<_> = cables
                .iter()
                .map(|&cable| ask(&mut asking, cable))
                .collect();
            for (cable, answer) in cables.iter().zip(&answers) {
                let is_down = events.contains(&EventKind::CableDown(*cable).into());
                assert_eq!(*answer == Reachability::Unreachable, is_down, "{cable:?}");
            }
            let count = |wanted| answers.iter().filter(|answer| **answer == wanted).count();
            assert!(count(Reachability::Unreachable) > 0);
            assert_eq!(count(Reachability::Unknown), *unknown);
        }
    });
}

#[test]
fn a_cable_whose_switch_port_now_leads_elsewhere_is_unreachable() {
    in_both(|dialect| {
        let mut rig = two_rails(dialect).watching(&CABLES);
        let cables = rows(&mut rig);
        let moved = Cable {
            peer: cables[1].peer,
            ..cables[0]
        };
        assert_eq!(ask(&mut rig, moved), Reachability::Unreachable);
    });
}

#[test]
fn a_cable_is_unknown_in_a_gap_and_if_one_opens_before_the_answer() {
    in_both(|dialect| {
        let mut rig = two_rails(dialect).watching(&CABLES);
        let cable = rows(&mut rig)[0];
        rig.apply(Action::PauseSm);
        let ticket = rig.call(|client, now| client.ask_cable(now, cable, seconds(600.0)));
        rig.wait(30.0);
        assert_eq!(
            rig.client.poll_answer(),
            Some((ticket.unwrap(), Reachability::Unknown))
        );
        assert_eq!(ask(&mut rig, cable), Reachability::Unknown);
    });
}
