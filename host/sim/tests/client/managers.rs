//! Subnet managers that are not set up as a default OpenSM is.

use ibwatch_sim::Action;
use sa_core::Reachability;
use sa_core::event::{Cable, EventKind, Stall};
use sa_core::filter::{Filter, Interest};
use sa_core::id::{Guid, SmKey};
use sa_core::memory::Tables;
use sa_core::wire::{Attribute, Dialect, Status};

use crate::rig::{CONTINUITY, NOTHING, Rig, seconds};
use crate::subscribing::starting;

const ALIAS: Guid = Guid(0x0002_c900_0000_aaaa);

fn with_key(key: u64) -> Rig {
    let mut rig = Rig::new(Dialect::InfiniBand, |_| {});
    let mut config = sa_core::Config::default();
    config.sm_key = SmKey::new(key);
    rig.add(0, config, Tables::default(), &Filter::EVERYTHING);
    rig
}

/// A synced watcher of cables, and its cables.
fn with_cables(rig: Rig) -> (Rig, Vec<Cable>) {
    let mut rig = rig.watching(&Filter::new(Interest::TOPOLOGY, &[], &[]));
    rig.wait(10.0);
    let rows = rig.take().into_iter().filter_map(|event| match event.kind {
        EventKind::CableRow(cable, true) => Some(cable),
        _ => None,
    });
    let cables = rows.collect();
    (rig, cables)
}

fn cables_down(rig: &mut Rig, wait: f64) -> Vec<Cable> {
    rig.wait(wait);
    let down = rig.take().into_iter().filter_map(|event| match event.kind {
        EventKind::CableDown(cable) => Some(cable),
        _ => None,
    });
    down.collect()
}

fn ask(rig: &mut Rig, cable: Cable) -> Reachability {
    rig.call(|client, now| client.ask_cable(now, cable, seconds(2.0)))
        .unwrap();
    rig.wait(2.0);
    rig.client.poll_answer().unwrap().1
}

#[test]
fn subscriptions_over_the_quota_count_as_refused_however_the_sa_says_so() {
    for answer in [
        None,
        Some(Status::NO_RESOURCES),
        Some(Status::INVALID_REQUEST),
    ] {
        let mut rig = starting(Dialect::InfiniBand);
        rig.configure(|settings| {
            (settings.max_subscriptions, settings.over_quota) = (Some(4), answer)
        });
        rig.wait(3.0);
        let status = answer.unwrap_or(Status::UNANSWERED);
        assert!(rig.reader.events.iter().any(
            |event| matches!(event.kind, EventKind::SubscriptionRefused { status: got, .. } if got == status)
        ));
        let refused = ["refused trap 128", "refused trap 144", "refused trap 145"];
        assert_eq!(
            rig.summary(),
            [&refused[..], &["subscribed", "synced"]].concat()
        );
        assert_eq!(rig.after(600.0), NOTHING);
        rig.kill("gpu003");
        assert_eq!(rig.after(1.0), ["down gpu003"]);

        rig.configure(|_| {});
        assert_eq!(rig.after(70.0), ["subscribed"]);
        assert_eq!(rig.held().len(), 7);
    }
}

#[test]
fn a_quota_that_is_used_up_is_no_silent_sa() {
    let mut rig = starting(Dialect::InfiniBand);
    rig.configure(|settings| settings.max_subscriptions = Some(0));
    rig.wait(3.0);
    assert_eq!(rig.stalls(), [Stall::AllRefused(Status::UNANSWERED)]);
    rig.wait(60.0);
    assert_eq!(rig.stalls(), []);
    rig.configure(|_| {});
    assert_eq!(rig.after(20.0), ["subscribed", "synced"]);
}

#[test]
fn a_wrong_key_is_told_from_a_dead_sa() {
    let mut rig = with_key(2);
    rig.wait(3.0);
    assert_eq!(rig.stalls(), [Stall::WrongKey]);
    rig.wait(60.0);
    assert_eq!(rig.stalls(), []);

    let mut rig = with_key(1);
    rig.apply(Action::PauseSm);
    rig.wait(60.0);
    assert!(matches!(rig.stalls()[..], [Stall::SaSilent { .. }]));
    rig.apply(Action::ResumeSm);
    rig.wait(10.0);
    assert!(rig.stalls().is_empty() && rig.client.is_synced());
}

#[test]
fn a_key_that_changes_is_a_gap_until_either_side_has_the_others() {
    let ways: [fn(&mut Rig); 2] = [
        |rig| rig.call(|client, now| client.set_key(now, SmKey::new(2))),
        |rig| rig.apply(Action::SetKey(1)),
    ];
    for agree in ways {
        let mut rig = with_key(1).settled();
        rig.apply(Action::SetKey(2));
        rig.wait(30.0);
        assert!(!rig.client.is_synced());
        assert_eq!(rig.stalls(), [Stall::WrongKey]);
        agree(&mut rig);
        assert_eq!(rig.after(8.0), ["subscribed", "synced"]);
    }
}

#[test]
fn routing_is_no_gap_while_the_sm_is_seen_to_work_for_up_to_a_minute() {
    for (routing, summary) in [(55.0, &NOTHING[..]), (70.0, &CONTINUITY)] {
        let mut rig = Rig::synced(Dialect::InfiniBand);
        rig.set_faults(|faults| faults.holds_lock = true);
        rig.wait(routing);
        rig.set_faults(|_| {});
        assert_eq!(rig.after(10.0), summary);
    }
}

#[test]
fn an_sa_may_be_wholly_silent_for_fifteen_seconds_after_a_death() {
    for (silence, summary) in [(10.5, &NOTHING[..]), (16.0, &CONTINUITY)] {
        let mut rig = Rig::synced(Dialect::InfiniBand);
        rig.kill("gpu003");
        assert_eq!(rig.after(0.2), ["down gpu003"]);
        rig.apply(Action::PauseSm);
        rig.wait(silence);
        rig.apply(Action::ResumeSm);
        assert_eq!(rig.after(10.0), summary);
    }
}

#[test]
fn the_kernels_short_answer_on_omni_path_shows_a_dead_fm_at_the_next_audit() {
    let mut rig = Rig::synced(Dialect::OmniPath);
    // A silent FM would now be taken to be routing.
    rig.kill("gpu003");
    rig.after(0.2);
    rig.apply(Action::StopSm);
    assert_eq!(rig.after(5.0), ["gap"]);
}

#[test]
fn a_cable_that_a_partition_hides_is_down_only_once_its_port_is() {
    let (mut rig, cables) = with_cables(Rig::new(Dialect::InfiniBand, |_| {}));
    let host = rig.guid("gpu003");
    let cable = *cables.iter().find(|cable| cable.peer.guid == host).unwrap();
    rig.configure(|settings| settings.hides_limited_cables = true);
    rig.set_partitions("gpu003", &[0x7fff]);
    assert_eq!(cables_down(&mut rig, 700.0), []);
    assert_eq!(ask(&mut rig, cable), Reachability::Unknown);

    rig.apply(Action::Unplug(host, 1));
    assert_eq!(cables_down(&mut rig, 2.0), [cable]);
    assert_eq!(ask(&mut rig, cable), Reachability::Unreachable);
}

#[test]
fn every_cable_is_found_down_under_any_lmc_and_no_other() {
    for lmc in [0, 1, 2, 7] {
        let fresh = || {
            let rig = Rig::new(Dialect::InfiniBand, |config| config.rails = 2);
            rig.configure(|settings| settings.lmc = lmc);
            with_cables(rig)
        };
        let (rig, cables) = fresh();
        let needed = ["gpu001", "sm01"].map(|name| rig.guid(name));
        for &cable in cables
            .iter()
            .filter(|cable| !needed.contains(&cable.peer.guid))
        {
            let (mut rig, _) = fresh();
            assert_ne!(
                ask(&mut rig, cable),
                Reachability::Unreachable,
                "{lmc} {cable:?}"
            );
            rig.apply(Action::Unplug(cable.switch.guid, cable.switch.port));
            assert_eq!(cables_down(&mut rig, 3.0), [cable], "LMC {lmc}");
            // The polling ends.
            rig.wait(60.0);
            rig.tap.sent.clear();
            rig.wait(60.0);
            assert!(
                rig.tap
                    .sent
                    .iter()
                    .all(|sent| sent.header.attribute() != Attribute::LINK_RECORD)
            );
        }
    }
}

#[test]
fn reports_about_an_unlisted_alias_give_no_event() {
    let mut rig = Rig::synced(Dialect::InfiniBand);
    rig.configure(|settings| settings.reports_aliases = true);
    let host = rig.guid("gpu003");
    for _ in 0..2 {
        rig.apply(Action::AddAlias(host, ALIAS));
        assert_eq!(rig.after(400.0), NOTHING);
        rig.apply(Action::RemoveAlias(host, ALIAS));
        assert_eq!(rig.after(400.0), NOTHING);
    }
    assert_eq!((rig.client.stats().reports, rig.state(ALIAS)), (4, None));
}

#[test]
fn an_arrival_that_the_sa_then_denies_is_no_death() {
    let mut rig = Rig::synced(Dialect::InfiniBand);
    let host = rig.guid("gpu003");
    rig.configure(|settings| settings.reports_aliases = true);
    rig.apply(Action::AddAlias(host, ALIAS));
    rig.configure(|_| {});
    rig.apply(Action::RemoveAlias(host, ALIAS));
    assert_eq!(rig.after(400.0), NOTHING);
    assert_eq!(rig.client.stats().reports, 1);
}

#[test]
fn a_listed_alias_is_judged_by_its_path_whatever_is_reported() {
    let mut rig = Rig::new(Dialect::InfiniBand, |_| {})
        .listing(&[ALIAS], &[])
        .settled();
    rig.configure(|settings| settings.reports_aliases = true);
    let host = rig.guid("gpu003");
    rig.apply(Action::AddAlias(host, ALIAS));
    assert_eq!(rig.after(400.0), [format!("up {ALIAS}")]);
    // This is reported, but the alias belongs to another port and stays.
    rig.apply(Action::RemoveAlias(rig.guid("gpu004"), ALIAS));
    assert_eq!(rig.after(400.0), NOTHING);
    rig.apply(Action::RemoveAlias(host, ALIAS));
    assert_eq!(rig.after(0.1), [format!("down {ALIAS} (asked)")]);
}

#[test]
fn a_quota_and_a_new_key_are_found_after_the_kernel_has_answered_for_a_stopped_sm() {
    let restarted = |change: fn(&Rig)| {
        let mut rig = Rig::new(Dialect::InfiniBand, |config| config.reregister = false);
        let mut config = sa_core::Config::default();
        config.sm_key = SmKey::new(1);
        rig.add(0, config, Tables::default(), &Filter::EVERYTHING);
        let mut rig = rig.settled();
        rig.apply(Action::RestartSm(seconds(20.0)));
        change(&rig);
        rig.wait(40.0);
        rig
    };
    let rig = restarted(|rig| rig.configure(|settings| settings.max_subscriptions = Some(4)));
    assert!(rig.client.is_synced());
    let mut rig = restarted(|rig| rig.apply(Action::SetKey(2)));
    assert_eq!(rig.stalls().last(), Some(&Stall::WrongKey));
}
