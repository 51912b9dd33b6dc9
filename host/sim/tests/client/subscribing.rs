//! Getting subscriptions, and keeping them.

use std::collections::HashSet;

use ibwatch_sim::Action;
use sa_core::driver::Signal;
use sa_core::event::{EventKind, Stall};
use sa_core::filter::Filter;
use sa_core::id::SmKey;
use sa_core::memory::Tables;
use sa_core::traps::{Topic, Traps};
use sa_core::wire::{Attribute, Dialect, Method, Status};

use crate::rig::{CONTINUITY, NOTHING, Rig, in_both, seconds, traps};
use crate::tap::{Sent, about};

pub(crate) fn starting(dialect: Dialect) -> Rig {
    Rig::new(dialect, |_| {}).watching(&Filter::EVERYTHING)
}

fn sets(rig: &Rig) -> Vec<Sent> {
    rig.tap.requests(Method::SET, Attribute::INFORM_INFO)
}

#[test]
fn all_subscriptions_go_out_at_once_and_start_up_waits_for_no_timer() {
    in_both(|dialect| {
        let mut rig = starting(dialect);
        let start = rig.now;
        assert_eq!(rig.after(0.002), ["subscribed", "synced"]);
        assert_eq!(
            sets(&rig).iter().map(|set| set.at).collect::<Vec<_>>(),
            [start; 7]
        );
        assert!(Traps::standard().topics().eq(rig.held()));
    });
}

#[test]
fn a_retry_keeps_its_tid_so_an_sa_that_takes_three_seconds_is_accepted() {
    in_both(|dialect| {
        let mut rig = starting(dialect);
        rig.set_faults(|faults| faults.delay = seconds(1.5));
        assert_eq!(rig.after(3.1), ["subscribed"]);
        let tids: HashSet<_> = sets(&rig).iter().map(|set| set.header.tid).collect();
        assert!(sets(&rig).len() >= 21 && tids.len() == 7);
        assert_eq!(rig.after(60.0), ["synced"]);
    });
}

#[test]
fn busy_and_no_sa_now_are_neither_success_nor_refusal() {
    in_both(|dialect| {
        for status in [Status::BUSY, Status::UNSUPPORTED] {
            let mut rig = starting(dialect);
            match status {
                Status::BUSY => rig.set_faults(|faults| faults.busy = 1.0),
                _ => rig.apply(Action::StopSm),
            }
            rig.wait(30.0);
            let events = rig.take();
            let [event] = &events[..] else {
                panic!("{events:?}")
            };
            assert!(
                matches!(event.kind, EventKind::Stalled(Stall::SaSilent { status: Some(got), .. }) if got == status),
                "{event:?}"
            );
            rig.set_faults(|_| {});
            rig.apply(Action::StartSm);
            assert_eq!(rig.after(5.0), ["subscribed", "synced"]);
        }
    });
}

#[test]
fn a_silent_sa_is_reported_once_and_tried_ever_more_slowly_but_for_ever() {
    in_both(|dialect| {
        let mut rig = Rig::scenario(dialect, "silent").watching(&Filter::EVERYTHING);
        rig.wait(3600.0);
        assert!(matches!(
            rig.stalls()[..],
            [Stall::SaSilent { status: None, .. }]
        ));
        let tries = sets(&rig).len() / 7;
        assert!(
            (900..1200).contains(&tries),
            "one every 3 to 4 s, not {tries} in an hour"
        );
        rig.apply(Action::ResumeSm);
        assert_eq!(rig.after(4.1), ["subscribed", "synced"]);
    });
}

#[test]
fn two_ports_with_the_same_seed_do_not_retry_in_step() {
    in_both(|dialect| {
        let retries = [0, 1].map(|port| {
            let mut rig = Rig::new(dialect, |config| {
                (config.rails, config.local_ports) = (2, 2)
            });
            rig.add(
                port,
                Default::default(),
                Tables::default(),
                &Filter::EVERYTHING,
            );
            rig.apply(Action::PauseSm);
            rig.wait(1.0);
            sets(&rig)[7].at
        });
        assert_ne!(retries[0], retries[1]);
    });
}

#[test]
fn other_traffic_does_not_put_off_a_retry() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        rig.tap.lose_sent(about(Attribute::INFORM_INFO));
        rig.call(|client, now| client.set_traps(now, &traps(&[64, 65, 66, 67, 128, 144, 145, 68])));
        for _ in 0..10 {
            rig.apply(Action::CreateGroup("ff12::1".parse().unwrap()));
            rig.apply(Action::DeleteGroup("ff12::1".parse().unwrap()));
            rig.wait(0.1);
        }
        // The third try is made once the SA has been seen to answer other requests.
        assert_eq!((rig.client.stats().reports, sets(&rig).len()), (20, 3));
    });
}

#[test]
fn a_refusal_is_reported_once_and_a_later_acceptance_is_noticed() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        rig.set_faults(|faults| faults.refuse = Some(Status::DENIED));
        rig.call(|client, now| client.set_traps(now, &traps(&[65, 68])));
        assert_eq!(rig.after(20.0), ["refused trap 68", "subscribed"]);
        rig.kill("gpu003");
        assert_eq!(rig.after(1.0), ["down gpu003"]);
        rig.set_faults(|_| {});
        assert_eq!(rig.after(60.0), ["subscribed"]);
        assert_eq!(rig.held(), [Topic::Trap(65), Topic::Trap(68)]);
    });
}

#[test]
fn an_sa_that_refuses_everything_stalls_the_client_with_its_reason_until_it_accepts() {
    in_both(|dialect| {
        let mut rig = starting(dialect);
        rig.set_faults(|faults| faults.refuse = Some(Status::DENIED));
        rig.wait(30.0);
        assert_eq!(rig.stalls(), [Stall::AllRefused(Status::DENIED)]);
        assert!(!rig.client.is_synced());
        rig.wait(600.0);
        rig.set_faults(|_| {});
        assert_eq!(rig.after(8.1), ["subscribed", "synced"]);
        assert_eq!(rig.held().len(), 7);
    });
}

#[test]
fn opensm_grants_a_security_trap_only_to_the_right_key() {
    let stories: [(u64, &[&str]); 3] = [
        (0, &["refused trap 257", "subscribed", "synced"]),
        (1, &["subscribed", "synced"]),
        (2, &[]),
    ];
    for (key, summary) in stories {
        let mut rig = Rig::new(Dialect::InfiniBand, |_| {});
        let mut config = sa_core::Config::default();
        config.sm_key = SmKey::new(key);
        rig.add(0, config, Tables::default(), &Filter::EVERYTHING);
        rig.call(|client, now| client.set_traps(now, &traps(&[65, 257])));
        assert_eq!(rig.after(20.0), summary);
    }
}

#[test]
fn subscriptions_are_refreshed_only_where_the_audit_cannot_prove_them() {
    for (dialect, refreshes) in [(Dialect::InfiniBand, 0..=0), (Dialect::OmniPath, 9..=10)] {
        let mut rig = Rig::synced(dialect);
        // A refresh would now double a subscription at OpenSM.
        let is_opensm = dialect == Dialect::InfiniBand;
        rig.set_faults(|faults| faults.mistakes_sender = f64::from(u8::from(is_opensm)));
        assert_eq!(rig.after(600.0), NOTHING);
        assert!(refreshes.contains(&sets(&rig).len().div_ceil(7)));
        assert_eq!(rig.held().len(), 7);
    }
}

#[test]
fn the_wildcard_replaces_named_traps_and_leaves_room_for_vendor_notices() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        let everything = Traps::from_topics([Topic::AllTraps, Topic::Vendor]).unwrap();
        rig.call(|client, now| client.set_traps(now, &everything));
        assert_eq!(rig.after(30.0), ["subscribed"]);
        assert_eq!(rig.held(), [Topic::AllTraps, Topic::Vendor]);
        rig.call(|client, now| client.shut_down(now));
        rig.wait(0.01);
        assert_eq!(rig.held(), []);
    });
}

#[test]
fn repeated_port_events_keep_one_set_in_flight_for_each_trap() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        rig.tap.lose_sent(|_| true);
        for _ in 0..20 {
            rig.apply(Action::QpError(rig.guid("gpu001")));
            rig.wait(0.1);
        }
        rig.wait(1.0);
        rig.tap.sent.clear();
        rig.wait(20.0);
        let tids: HashSet<_> = sets(&rig).iter().map(|set| set.header.tid).collect();
        assert_eq!(tids.len(), 7);
    });
}

#[test]
fn the_census_counts_what_a_crashed_predecessor_left() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        rig.watchers.clear();
        let rig = rig.watching(&Filter::EVERYTHING).settled();
        let census = rig.client.census().unwrap();
        assert_eq!(
            (census.ours, census.other_ibwatch, census.foreign),
            (7, 7, 0)
        );
    });
}

#[test]
fn another_qps_record_never_hides_the_loss_of_ours() {
    // The first differs from ours only above bit 16. The second folds to the same tag.
    for difference in [0x01_0000, 0x01_0100] {
        let mut rig = Rig::synced(Dialect::InfiniBand).watching(&Filter::EVERYTHING);
        rig.watchers[1].tap.claimed_qpn = Some(rig.client.local_port().qpn ^ difference);
        let mut rig = rig.settled();
        rig.apply(Action::ForgetSubscriptions);
        let (now, other) = (rig.now, &mut rig.watchers[1].client);
        other.handle_signal(now, Signal::QpError, &other.local_port().clone());
        assert_eq!(rig.after(8.0), CONTINUITY);
        assert_eq!(rig.held().len(), 14);
    }
}
