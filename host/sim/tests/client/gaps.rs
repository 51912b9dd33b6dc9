//! Noticing that events may be missing, saying so, and catching up.

use ibwatch_sim::Action;
use sa_core::event::{EventKind, GapCause, LocalChange, Stall, State};
use sa_core::filter::Filter;
use sa_core::id::SmKey;
use sa_core::memory::Tables;
use sa_core::wire::Dialect;

use crate::rig::{CONTINUITY, NOTHING, Rig, in_both, seconds};

const ONE_DEATH: [&str; 4] = ["gap", "subscribed", "down gpu003 (asked)", "synced"];

/// A fabric whose SM raises no event on our port when it restarts.
fn without_reregister(dialect: Dialect) -> Rig {
    Rig::new(dialect, |config| config.reregister = false).watching(&Filter::EVERYTHING)
}

fn causes(rig: &Rig) -> Vec<GapCause> {
    let causes = rig
        .reader
        .events
        .iter()
        .filter_map(|event| match event.kind {
            EventKind::Gap(cause) => Some(cause),
            _ => None,
        });
    causes.collect()
}

#[test]
fn a_death_during_any_outage_of_the_sm_is_reported_exactly_once() {
    in_both(|dialect| {
        for outage in [
            Action::RestartSm,
            Action::RestartSmWithDatabase,
            Action::FailOver,
        ] {
            for (length, reregister) in [0.01, 3.0, 58.0]
                .into_iter()
                .flat_map(|l| [(l, true), (l, false)])
            {
                let rig = Rig::new(dialect, |config| config.reregister = reregister);
                let mut rig = rig.watching(&Filter::EVERYTHING).settled();
                let action = outage(seconds(length));
                rig.apply(action.clone());
                rig.kill("gpu003");
                assert_eq!(
                    rig.after(length + 10.0),
                    ONE_DEATH,
                    "{action:?}, {reregister}"
                );
                rig.kill("gpu004");
                assert_eq!(rig.after(600.0), ["down gpu004"]);
            }
        }
    });
}

#[test]
fn a_restart_that_keeps_our_subscriptions_shows_in_the_activity_count_within_five_seconds() {
    in_both(|dialect| {
        let mut rig = without_reregister(dialect).settled();
        rig.apply(Action::RestartSmWithDatabase(seconds(0.0)));
        rig.wait(5.0);
        assert_eq!(causes(&rig), [GapCause::SmRestarted]);
    });
}

#[test]
fn a_subscription_that_vanishes_is_missed_before_any_refresh_can_hide_it() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        // Through every phase of the refresh timer.
        for pause in 0..70 {
            rig.wait(pause.into());
            rig.apply(Action::ForgetSubscriptions);
            rig.wait(5.0);
            assert_eq!(
                causes(&rig),
                [GapCause::SubscriptionLost],
                "after {pause} s"
            );
            assert_eq!(rig.after(3.0), ["gap", "subscribed", "synced"]);
        }
    });
}

#[test]
fn a_neighbours_subscriptions_on_our_port_do_not_hide_the_loss_of_ours() {
    in_both(|dialect| {
        // opa-fm shows whose a subscription is only to those who have its key.
        let mut config = sa_core::Config::default();
        config.sm_key = SmKey::new(u64::from(dialect == Dialect::OmniPath));
        let mut rig = Rig::new(dialect, |_| {});
        rig.add(0, config, Tables::default(), &Filter::EVERYTHING);
        let rig = rig.settled();
        rig.apply(Action::ForgetSubscriptions);
        let mut rig = rig.watching(&Filter::EVERYTHING);
        assert_eq!(rig.after(8.0), ["gap", "subscribed", "synced"]);
        assert_eq!(rig.held().len(), 14);
    });
}

#[test]
fn after_a_failover_everything_goes_to_the_new_sm_even_if_the_port_raises_no_event() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        rig.tap.hides_signals = true;
        rig.apply(Action::FailOver(seconds(0.0)));
        rig.kill("gpu003");
        assert_eq!(rig.after(5.0), ONE_DEATH);
        let master = rig.fabric.port_named("sm02").unwrap();
        assert_eq!(rig.tap.sent.last().unwrap().to.lid, master.lid);
        assert_eq!(rig.client.manager().unwrap().guid, master.guid);
    });
}

#[test]
fn twenty_handovers_in_a_row_leave_each_subscription_once() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        for nth in 0..20 {
            rig.apply(Action::HandOver);
            rig.wait(0.1 * f64::from(nth));
        }
        let summary = rig.after(10.0);
        assert!(
            summary
                .iter()
                .all(|line| CONTINUITY.contains(&line.as_str()))
        );
        assert_eq!(rig.held().len(), 7);
        rig.kill("gpu003");
        assert_eq!(rig.after(10.0), ["down gpu003"]);
    });
}

#[test]
fn pulling_our_own_cable_makes_peers_unknown_and_never_down() {
    in_both(|dialect| {
        for drops in [false, true] {
            let rig = Rig::new(dialect, |config| config.drop_subscriptions = drops);
            let mut rig = rig.watching(&Filter::EVERYTHING).settled();
            let own = rig.guid("gpu001");
            rig.apply(Action::Unplug(own, 1));
            rig.wait(600.0);
            assert_eq!(causes(&rig), [GapCause::LocalPort(LocalChange::Down)]);
            assert!(rig.client.ports().all(|(_, state)| state == State::Unknown));
            assert!(rig.tap.sent.is_empty() && rig.wakeups < 700);
            rig.kill("gpu003");
            rig.wait(1.0);
            rig.apply(Action::Plug(own, 1));
            assert_eq!(rig.after(5.0), ONE_DEATH);
        }
    });
}

#[test]
fn being_cut_off_from_the_sm_with_our_link_up_kills_nobody() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        rig.kill("spine01");
        rig.wait(1.0);
        assert_eq!(rig.summary(), ["down spine01"]);
        rig.kill("spine02");
        rig.wait(60.0);
        let stalled = |kind: &EventKind| matches!(kind, EventKind::Stalled(Stall::SaSilent { .. }));
        assert!(rig.reader.events.iter().any(|event| stalled(&event.kind)));
        assert_eq!(
            (causes(&rig), rig.summary()),
            (vec![GapCause::SaSilent], vec!["gap".into()])
        );
        rig.revive("spine02");
        rig.wait(15.0);
        let down = rig.client.ports().filter(|(_, state)| *state != State::Up);
        assert!(
            down.map(|(port, _)| port.gid.guid())
                .eq([rig.guid("spine01")])
        );
    });
}

#[test]
fn a_qp_error_and_a_new_lid_each_open_a_gap_and_subscribe_again() {
    in_both(|dialect| {
        let troubles: [(fn(_) -> Action, _); 2] = [
            (Action::QpError, GapCause::QpError),
            (Action::ChangeLid, GapCause::LocalPort(LocalChange::Lid)),
        ];
        for (trouble, cause) in troubles {
            let mut rig = Rig::synced(dialect);
            rig.apply(trouble(rig.guid("gpu001")));
            rig.wait(5.0);
            assert_eq!(causes(&rig), [cause]);
            assert_eq!(rig.summary(), ["gap", "subscribed", "synced"]);
            rig.kill("gpu003");
            assert_eq!(rig.after(1.0), ["down gpu003"]);
        }
    });
}

#[test]
fn synced_counts_the_ports_and_changes_and_covers_all_the_time_that_we_were_blind() {
    in_both(|dialect| {
        let mut rig = without_reregister(dialect).settled();
        rig.apply(Action::RestartSm(seconds(20.0)));
        rig.kill("gpu003");
        rig.kill("gpu004");
        rig.wait(30.0);
        let EventKind::Synced {
            ports,
            changes,
            blind,
        } = rig.take().pop().unwrap().kind
        else {
            panic!("not synced");
        };
        assert_eq!((ports as usize, changes), (rig.fabric.ports().len() - 2, 2));
        assert!((seconds(20.0)..seconds(32.0)).contains(&blind), "{blind:?}");
    });
}

#[test]
fn at_1400_ports_synced_comes_within_ten_seconds_of_the_sas_return() {
    in_both(|dialect| {
        let rig = Rig::new(dialect, |config| {
            (config.hosts, config.reregister) = (1400, false)
        });
        let mut rig = rig.watching(&Filter::EVERYTHING).settled();
        rig.apply(Action::RestartSm(seconds(60.0)));
        rig.kill("gpu003");
        assert_eq!(rig.after(70.0), ONE_DEATH);
    });
}

#[test]
fn a_gap_that_is_read_late_ends_with_a_fresh_comparison() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        rig.reader.is_blocked = true;
        rig.apply(Action::QpError(rig.guid("gpu001")));
        rig.wait(10.0);
        rig.tap.lose_received(crate::tap::is_report);
        rig.kill("gpu003");
        rig.wait(10.0);
        rig.reader.is_blocked = false;
        assert_eq!(rig.after(1.0), ONE_DEATH);
    });
}

#[test]
fn a_lossy_link_alone_kills_nobody() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        rig.set_faults(|faults| (faults.loss, faults.duplicate, faults.busy) = (0.02, 0.1, 0.02));
        assert_eq!(rig.after(1800.0), NOTHING);
        assert!(rig.client.stats().retries > 10);
    });
}

#[test]
fn the_tour_is_reported_in_full_before_it_ends_whatever_the_seed() {
    in_both(|dialect| {
        for seed in 0..50 {
            let mut rig = Rig::on(ibwatch_sim::Scenario::TOUR.build(dialect, seed));
            let mut config = sa_core::Config::default();
            config.seed = seed;
            rig.add(0, config, Tables::default(), &Filter::EVERYTHING);
            let summary = rig.after(11.9).join(", ");
            let leaf = rig.after(5.2);
            let count = |word| leaf.iter().filter(|line| line.starts_with(word)).count();
            assert_eq!((count("down "), count("up ")), (9, 9), "seed {seed}");
            assert!(rig.fabric.has_ended());
            assert_eq!(
                summary,
                "subscribed, synced, down gpu003, down gpu003, up gpu003, up gpu003, \
                 created ff12:401b:ffff::f01:203, deleted ff12:401b:ffff::f01:203, \
                 gap, subscribed, down gpu006 (asked), synced, up gpu006",
                "seed {seed}"
            );
        }
    });
}
