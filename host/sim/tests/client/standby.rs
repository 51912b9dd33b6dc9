//! Two local ports, of which one watches.

use ibwatch_sim::Action;
use sa_core::filter::Filter;
use sa_core::memory::Tables;
use sa_core::wire::Dialect;

use crate::rig::{NOTHING, Rig, in_both};

fn with_standby(mut rig: Rig) -> Rig {
    for port in [0, 1] {
        rig.add(
            port,
            Default::default(),
            Tables::default(),
            &Filter::EVERYTHING,
        );
    }
    rig.watchers[1].client.stand_by(rig.now);
    rig
}

fn pair(dialect: Dialect) -> Rig {
    with_standby(Rig::new(dialect, |config| {
        (config.rails, config.local_ports) = (2, 2)
    }))
    .settled()
}

/// Afterwards the new watcher is the rig's first.
fn take_over(rig: &mut Rig) {
    let [old, new] = &mut rig.watchers[..] else {
        panic!("not a pair")
    };
    new.client.take_over(rig.now, &mut old.client);
    rig.watchers.swap(0, 1);
}

fn subscribers(rig: &Rig) -> Vec<sa_core::id::Guid> {
    rig.fabric
        .subscriptions()
        .iter()
        .map(|held| held.port)
        .collect()
}

#[test]
fn a_standby_holds_no_subscription_and_reports_nothing_but_knows_its_subnet() {
    in_both(|dialect| {
        let mut rig = pair(dialect);
        rig.apply(Action::HandOver);
        rig.kill("gpu003");
        rig.wait(60.0);
        assert_eq!(rig.watchers[1].summary(), NOTHING);
        assert_eq!(subscribers(&rig), [rig.fabric.local_ports()[0].guid; 7]);
        assert_eq!(
            rig.watchers[1].client.manager().unwrap().guid,
            rig.guid("sm02")
        );
    });
}

#[test]
fn ports_on_separate_subnets_know_different_managers() {
    in_both(|dialect| {
        let mut rig = with_standby(Rig::scenario(dialect, "subnets"));
        assert_eq!(rig.after(5.0), ["subscribed", "synced", "down gpu006"]);
        let [first, second] = [0, 1].map(|nth| rig.watchers[nth].client.manager().unwrap());
        assert!(first.lid == second.lid && first.guid != second.guid);
    });
}

#[test]
fn a_standby_takes_over_from_a_dead_port_with_no_false_event() {
    in_both(|dialect| {
        let mut rig = pair(dialect);
        rig.kill("gpu002");
        assert_eq!(rig.after(1.0), ["down gpu002"]);
        rig.kill("gpu001");
        rig.kill("gpu003");
        assert_eq!(rig.after(1.0), ["gap"]);
        take_over(&mut rig);
        let summary = [
            "subscribed",
            "down gpu001 (asked)",
            "down gpu003 (asked)",
            "synced",
        ];
        assert_eq!(rig.after(5.0), summary);

        rig.revive("gpu001");
        assert_eq!(rig.after(5.0), ["up gpu001"]);
        assert_eq!(rig.watchers[1].summary(), NOTHING);
        assert_eq!(subscribers(&rig), [rig.fabric.local_ports()[1].guid; 7]);
    });
}

#[test]
fn taking_over_from_a_healthy_port_is_a_gap_with_no_change() {
    in_both(|dialect| {
        let mut rig = pair(dialect);
        for _ in 0..3 {
            take_over(&mut rig);
            assert_eq!(rig.after(5.0), ["gap", "subscribed", "synced"]);
            assert_eq!(subscribers(&rig), [rig.client.local_port().gid.guid(); 7]);
        }
    });
}

#[test]
fn events_that_were_waiting_for_a_slow_reader_are_not_overtaken_by_the_new_watchers() {
    in_both(|dialect| {
        let mut rig = pair(dialect);
        rig.reader.is_blocked = true;
        rig.kill("gpu003");
        rig.wait(1.0);
        take_over(&mut rig);
        rig.wait(5.0);
        rig.revive("gpu003");
        assert_eq!(
            rig.after(1.0),
            ["down gpu003", "gap", "subscribed", "synced", "up gpu003"]
        );
        rig.watchers[1].reader.is_blocked = false;
        rig.wait(1.0);
        assert_eq!(rig.watchers[1].summary(), NOTHING);
    });
}

#[test]
fn a_full_event_queue_is_inherited_whole_though_the_standby_has_events_of_its_own() {
    in_both(|dialect| {
        let rig = Rig::new(dialect, |config| {
            (config.hosts, config.rails, config.local_ports) = (64, 2, 2)
        });
        let mut rig = with_standby(rig).settled();
        rig.watchers
            .iter_mut()
            .for_each(|watcher| watcher.reader.is_blocked = true);
        rig.apply(Action::ChangeLid(rig.fabric.local_ports()[1].guid));
        rig.kill("leaf02");
        rig.wait(1.0);
        take_over(&mut rig);
        rig.reader.is_blocked = false;
        let summary = rig.after(5.0);
        assert_eq!(
            summary
                .iter()
                .filter(|line| line.starts_with("down"))
                .count(),
            33
        );
    });
}

#[test]
fn resuming_reports_what_changed_while_standing_by() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        rig.call(|client, now| client.stand_by(now));
        rig.kill("gpu003");
        assert_eq!((rig.after(60.0), rig.held()), (vec![], vec![]));
        rig.call(|client, now| client.resume(now));
        assert_eq!(
            rig.after(5.0),
            ["subscribed", "down gpu003 (asked)", "synced"]
        );
    });
}

#[test]
fn a_standby_cancels_the_subscriptions_that_revive_with_a_former_master() {
    in_both(|dialect| {
        let mut rig = pair(dialect);
        rig.apply(Action::HandOver);
        rig.wait(5.0);
        take_over(&mut rig);
        rig.wait(5.0);
        rig.apply(Action::HandOver);
        rig.wait(60.0);
        assert_eq!(subscribers(&rig), [rig.fabric.local_ports()[1].guid; 7]);
    });
}
