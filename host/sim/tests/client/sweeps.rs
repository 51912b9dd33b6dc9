//! Sweeps whose Reports are lost, and what looking for them costs.

use std::time::Duration;

use ibwatch_sim::{ActCount, Action, Config};
use sa_core::event::{EventKind, State};
use sa_core::filter::{Filter, Interest};
use sa_core::memory::Tables;
use sa_core::wire::{Attribute, Dialect, Method};

use crate::rig::{NOTHING, Rig, Watcher, in_both};
use crate::tap::is_report;

/// A fabric of 36 switches, so that a light sweep is larger than a few Gets.
fn large(change: impl FnOnce(&mut Config)) -> Rig {
    Rig::new(Dialect::InfiniBand, |config| {
        config.hosts = 928;
        change(config);
    })
}

/// With no periodic round, so that every Get after the first is caused by the count.
fn listing_gpu002(mut rig: Rig) -> Rig {
    let mut config = sa_core::Config::default();
    config.reconcile_every = Duration::from_secs(3600);
    let ports = [rig.guid("gpu002")];
    let filter = Filter::new(Interest::empty(), &ports, &[]);
    rig.add(0, config, Tables::default(), &filter);
    rig
}

fn tables(watcher: &Watcher) -> usize {
    let sent = watcher
        .tap
        .requests(Method::GET_TABLE, Attribute::NODE_RECORD);
    sent.len()
}

fn gets(watcher: &Watcher) -> usize {
    let sent = watcher.tap.requests(Method::GET, Attribute::NODE_RECORD);
    sent.len()
}

#[test]
fn a_dead_spine_is_found_though_its_reports_are_routed_over_it() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        rig.set_faults(|faults| faults.rerouting = Duration::from_secs(2));
        rig.kill("spine01");
        assert_eq!(rig.after(15.0), ["down spine01 (asked)"]);
        assert_eq!(rig.client.stats().reports, 0);
        rig.wait(100.0);
        assert_eq!(tables(&rig), 1);
    });
}

#[test]
fn a_pulled_uplink_is_found_with_no_report() {
    in_both(|dialect| {
        let rig = Rig::new(dialect, |_| {});
        let filter = Filter::new(Interest::TOPOLOGY, &[], &[]);
        let mut rig = rig.watching(&filter).settled();
        rig.set_faults(|faults| faults.report_loss = 1.0);
        rig.apply(Action::Unplug(rig.guid("spine01"), 1));
        rig.wait(15.0);
        let kinds: Vec<_> = rig.take().into_iter().map(|event| event.kind).collect();
        assert!(matches!(kinds[..], [EventKind::CableDown(_)]), "{kinds:?}");
    });
}

#[test]
fn a_switchs_death_causes_a_fetch_whatever_the_count_means() {
    let rig = large(|config| config.act_count = ActCount::Constant);
    let mut rig = rig.watching(&Filter::EVERYTHING).settled();
    rig.set_faults(|faults| faults.report_loss = 1.0);
    rig.kill("gpu002");
    assert_eq!(rig.after(20.0), NOTHING);
    rig.set_faults(|_| {});
    rig.kill("spine01");
    assert_eq!(rig.after(4.0), ["down spine01", "down gpu002 (asked)"]);
}

#[test]
fn a_burst_that_is_cut_short_causes_a_fetch_whatever_the_count_means() {
    let rig = large(|config| config.act_count = ActCount::Constant);
    let last = rig.guid("gpu064");
    let mut rig = rig.listing(&[last], &[]).settled();
    let mut reports = 0;
    rig.tap.lose_received(move |header| {
        reports += u32::from(is_report(header));
        is_report(header) && reports > 12
    });
    rig.kill("leaf02");
    assert_eq!(rig.after(4.0), ["down gpu064 (asked)"]);
}

#[test]
fn an_idle_fabric_causes_no_table_whatever_the_count_means() {
    use ActCount::*;
    for act_count in [SmPackets, AllPackets, Milliseconds, Constant] {
        for interval in [1, 10, 60] {
            let mut rig = large(|config| {
                config.act_count = act_count;
                config.sweep_interval = Duration::from_secs(interval);
            });
            rig = rig.watching(&Filter::EVERYTHING);
            rig.wait(235.0);
            assert_eq!(tables(&rig), 1, "{act_count:?}, every {interval} s");
        }
    }
}

#[test]
fn a_watcher_of_listed_ports_learns_the_size_of_a_light_sweep() {
    // The sweep interval, when the watcher starts, and the most rounds that learning may take.
    for (interval, start, most) in [(1, 0.0, 0), (10, 0.0, 1), (10, 7.0, 1), (60, 0.0, 8)] {
        let mut rig = large(|config| config.sweep_interval = Duration::from_secs(interval));
        rig.wait(start);
        let mut rig = listing_gpu002(rig);
        rig.wait(500.0);
        let learning = gets(&rig) - 1;
        assert!(learning <= most, "{learning} rounds, every {interval} s");

        rig.set_faults(|faults| faults.report_loss = 1.0);
        rig.take();
        rig.wait(150.0);
        assert_eq!(gets(&rig), 1 + learning, "every {interval} s");
        rig.kill("gpu002");
        assert_eq!(rig.after(15.0), ["down gpu002 (asked)"]);
    }
}

#[test]
fn watchers_do_not_keep_each_other_fetching() {
    // With OpenSM's count each fetches once. One that includes their fetches starts no chain.
    for (act_count, allowed) in [(ActCount::SmPackets, 1..=1), (ActCount::AllPackets, 0..=2)] {
        let mut rig = Rig::new(Dialect::InfiniBand, |config| {
            (config.hosts, config.act_count) = (100, act_count);
        });
        for _ in 0..20 {
            rig.add(
                0,
                Default::default(),
                Tables::default(),
                &Filter::EVERYTHING,
            );
        }
        let mut rig = rig.settled();
        rig.kill("gpu002");
        rig.wait(120.0);
        let fetched: Vec<_> = rig.watchers.iter().map(tables).collect();
        let is_bounded = fetched.iter().all(|count| allowed.contains(count));
        assert!(is_bounded, "{act_count:?}: {fetched:?}");
        rig.wait(100.0);
        assert!(rig.watchers.iter().map(tables).eq(fetched), "{act_count:?}");
    }
}

#[test]
fn a_flapping_port_causes_a_fetch_every_10_s_and_hides_no_death() {
    let mut rig = listing_gpu002(large(|_| {}));
    for _ in 0..30 {
        rig.kill("gpu100");
        rig.wait(3.0);
        rig.revive("gpu100");
        rig.wait(3.0);
    }
    let sent = rig.tap.requests(Method::GET, Attribute::NODE_RECORD);
    let pauses: Vec<_> = sent.windows(2).map(|two| two[1].at - two[0].at).collect();
    assert!(pauses.iter().all(|pause| pause.as_secs() >= 10));
    assert!(pauses.windows(2).any(|two| two[0] != two[1]), "no jitter");

    rig.set_faults(|faults| faults.report_loss = 1.0);
    rig.kill("gpu002");
    rig.wait(15.0);
    assert_eq!(rig.state(rig.guid("gpu002")), Some(State::Down));
}
