//! An SA that withholds its tables, as under NVIDIA's enhanced trust model.

use ibwatch_sim::Action;
use sa_core::driver::Signal;
use sa_core::event::{EventKind, State};
use sa_core::filter::{Filter, Interest};
use sa_core::id::{Guid, SmKey};
use sa_core::memory::Tables;
use sa_core::wire::{Attribute, Dialect, Method};

use crate::rig::{CONTINUITY, NOTHING, Rig, seconds, summarise};
use crate::tap::{about, is_report};

fn restricting() -> Rig {
    let rig = Rig::new(Dialect::InfiniBand, |_| {});
    rig.configure(|settings| settings.enhanced_trust = true);
    rig
}

fn forbidden_requests(rig: &Rig) -> usize {
    let allowed = [
        Attribute::CLASS_PORT_INFO,
        Attribute::INFORM_INFO,
        Attribute::PATH_RECORD,
        Attribute::MC_MEMBER_RECORD,
    ];
    let requests = rig.tap.sent.iter().filter(|sent| sent.is_request());
    requests
        .filter(|sent| !allowed.contains(&sent.header.attribute()))
        .count()
}

#[test]
fn it_is_noticed_within_three_seconds_and_the_futile_requests_stop() {
    let everything = Interest::ALL_PORTS | Interest::TOPOLOGY | Interest::SRP_TARGETS;
    let mut rig = restricting().watching(&Filter::new(everything, &[], &[]));
    rig.wait(3.0);
    let last = rig.take().pop().unwrap();
    assert!(matches!(last.kind, EventKind::Synced { ports: 0, .. }) && last.is_restricted);
    assert!(forbidden_requests(&rig) <= 6);
    assert_eq!(rig.client.manager_guid(), Some(rig.guid("sm01")));

    rig.tap.sent.clear();
    let host = rig.guid("gpu003");
    rig.kill("gpu003");
    assert_eq!(rig.after(10.0), [format!("down {host}")]);
    rig.revive("gpu003");
    assert_eq!(rig.after(280.0), [format!("up {host}")]);
    assert!(!rig.client.port(host).unwrap().0.is_alias);
    assert_eq!(forbidden_requests(&rig), 0);
}

#[test]
fn listed_ports_are_judged_by_their_paths_though_every_report_is_lost() {
    let mut rig = restricting();
    let [live, dead] = ["gpu003", "gpu004"].map(|name| rig.guid(name));
    rig.kill("gpu004");
    rig.wait(1.0);
    let mut rig = rig.listing(&[live, dead], &[]);
    let dead_at_start = format!("down {dead} (asked)");
    assert_eq!(rig.after(4.0), ["subscribed", &dead_at_start, "synced"]);
    assert_eq!(rig.state(live), Some(State::Up));

    rig.tap.lose_received(is_report);
    rig.kill("gpu003");
    assert_eq!(rig.after(7.0), [format!("down {live} (asked)")]);
}

#[test]
fn a_path_that_is_missing_only_for_a_moment_is_no_death() {
    let rig = restricting();
    let host = rig.guid("gpu003");
    let mut rig = rig.listing(&[host], &[]).settled();
    rig.set_partitions("gpu003", &[]);
    // An overrun has every port asked for, within 2 s.
    let state = rig.client.local_port().clone();
    rig.call(|client, now| client.handle_signal(now, Signal::Overrun, &state));
    let paths = |rig: &Rig| rig.tap.requests(Method::GET, Attribute::PATH_RECORD).len();
    // Of two requests for a path, at most one is the audit's.
    while paths(&rig) < 2 {
        rig.wait(0.1);
    }
    rig.set_partitions("gpu003", &[0xffff]);
    assert_eq!(rig.after(20.0), CONTINUITY);
}

#[test]
fn a_saved_roster_is_checked_port_by_port_and_a_denied_switch_is_only_unknown() {
    let before = Rig::synced(Dialect::InfiniBand);
    let mut rig = restricting();
    rig.kill("gpu003");
    rig.kill("spine02");
    rig.wait(1.0);
    let mut rig = rig.watching(&Filter::EVERYTHING);
    for (port, state) in before.client.ports() {
        rig.client.remember(port, state);
    }
    let found = ["down gpu003 (asked)", "unknown spine02 (Refused)"];
    assert_eq!(rig.after(5.0), ["subscribed", found[0], found[1], "synced"]);
}

#[test]
fn a_restart_and_a_failover_of_the_sm_are_followed() {
    let outages = [
        Action::RestartSm(seconds(8.0)),
        Action::FailOver(seconds(8.0)),
    ];
    for outage in outages {
        let mut rig = restricting().watching(&Filter::EVERYTHING).settled();
        rig.apply(outage);
        assert_eq!(rig.after(20.0), CONTINUITY);
        assert_eq!(rig.held().len(), 7);
        assert!(forbidden_requests(&rig) <= 2);
    }
}

#[test]
fn a_subscription_that_is_lost_without_a_sign_is_back_within_fifteen_seconds() {
    let mut rig = restricting().watching(&Filter::EVERYTHING).settled();
    rig.apply(Action::ForgetSubscriptions);
    rig.wait(15.0);
    assert_eq!(rig.held().len(), 7);
}

#[test]
fn the_key_or_a_change_of_policy_brings_the_tables() {
    type Lift = fn(&mut Rig);
    let ways: [(Lift, f64); 2] = [
        (
            |rig| rig.call(|client, now| client.set_key(now, SmKey::new(1))),
            5.0,
        ),
        (|rig| rig.configure(|_| {}), 303.0),
    ];
    let ports = Rig::synced(Dialect::InfiniBand).client.ports().count();
    for (lift, within) in ways {
        let mut rig = restricting().watching(&Filter::EVERYTHING).settled();
        lift(&mut rig);
        rig.wait(within);
        let events = rig.take();
        let summary: Vec<_> = events.iter().filter_map(summarise).collect();
        assert!(
            summary.ends_with(&CONTINUITY.map(String::from)),
            "{summary:?}"
        );
        assert!(!events.last().unwrap().is_restricted);
        assert_eq!(rig.client.ports().count(), ports);
    }
}

#[test]
fn a_restriction_that_begins_later_is_a_gap_and_no_death() {
    let mut rig = Rig::synced(Dialect::InfiniBand);
    rig.configure(|settings| settings.enhanced_trust = true);
    assert_eq!(rig.after(15.0), CONTINUITY);
    assert!(rig.client.is_restricted());
    rig.kill("gpu003");
    assert_eq!(rig.after(1.0), ["down gpu003"]);
}

#[test]
fn a_client_with_the_key_and_one_that_only_loses_the_audit_are_not_restricted() {
    let mut rig = restricting();
    let mut config = sa_core::Config::default();
    config.sm_key = SmKey::new(1);
    rig.add(0, config, Tables::default(), &Filter::EVERYTHING);
    assert!(!rig.settled().client.is_restricted());

    let mut rig = Rig::new(Dialect::InfiniBand, |_| {}).watching(&Filter::EVERYTHING);
    rig.tap.lose_sent(about(Attribute::SM_INFO_RECORD));
    rig.wait(12.0);
    rig.take();
    assert_eq!(rig.after(60.0), NOTHING);
    assert!(rig.client.is_synced() && !rig.client.is_restricted());
}

#[test]
fn heavy_loss_is_not_taken_for_a_restriction() {
    for seed in 0..200 {
        let mut rig =
            Rig::new(Dialect::InfiniBand, |config| config.seed = seed).listing(&[Guid(7)], &[]);
        rig.set_faults(|faults| faults.loss = 0.05 + 0.002 * seed as f64);
        rig.run_until(rig.now + seconds(120.0), |rig| {
            assert!(!rig.client.is_restricted(), "seed {seed}");
        });
    }
}

#[test]
fn a_listed_port_is_not_down_on_the_first_denial() {
    let rig = restricting();
    let host = rig.guid("gpu003");
    rig.set_partitions("gpu003", &[]);
    let mut rig = rig.listing(&[host], &[]);
    while !rig.client.is_restricted() {
        rig.wait(0.1);
    }
    rig.wait(0.5);
    rig.set_partitions("gpu003", &[0xffff]);
    assert_eq!(rig.after(10.0), ["subscribed", "synced"]);
    assert_eq!(rig.state(host), Some(State::Up));
}

#[test]
fn a_reported_port_that_never_had_a_path_is_unknown() {
    let mut rig = restricting().watching(&Filter::EVERYTHING).settled();
    // As a switch is to which the routing engine gives no path.
    let (host, pathless) = (rig.guid("gpu003"), Guid(0xaaaa));
    rig.configure(|settings| (settings.enhanced_trust, settings.reports_aliases) = (true, true));
    rig.apply(Action::AddAlias(host, pathless));
    rig.configure(|settings| settings.enhanced_trust = true);
    rig.apply(Action::RemoveAlias(host, pathless));
    let expected = [
        format!("up {pathless}"),
        format!("unknown {pathless} (Refused)"),
    ];
    assert_eq!(rig.after(400.0), expected);
}

#[test]
fn a_named_port_that_is_listed_is_polled_too() {
    let rig = Rig::new(Dialect::InfiniBand, |_| {});
    let host = rig.guid("gpu003");
    let mut rig = rig.listing(&[host], &[]).settled();
    rig.configure(|settings| settings.enhanced_trust = true);
    assert_eq!(rig.after(15.0), CONTINUITY);
    rig.tap.lose_received(is_report);
    rig.kill("gpu003");
    assert_eq!(rig.after(7.0), ["down gpu003 (asked)"]);
}

#[test]
fn a_death_during_a_failover_is_not_taken_for_a_move_to_another_subnet() {
    let mut rig = restricting().watching(&Filter::EVERYTHING).settled();
    let host = rig.guid("gpu003");
    for action in [Action::Kill(host), Action::Revive(host)] {
        rig.apply(action);
        rig.after(2.0);
    }
    rig.apply(Action::FailOver(seconds(8.0)));
    rig.kill("gpu003");
    let death = format!("down {host} (asked)");
    assert_eq!(rig.after(30.0), ["gap", "subscribed", &death, "synced"]);
}

#[test]
fn with_a_quota_too_the_key_still_works_at_once_and_leaving_is_clean() {
    let with_quota = || {
        let rig = restricting();
        rig.configure(|settings| {
            (settings.enhanced_trust, settings.max_subscriptions) = (true, Some(4))
        });
        rig.watching(&Filter::EVERYTHING).settled()
    };
    let mut rig = with_quota();
    rig.call(|client, now| client.set_key(now, SmKey::new(1)));
    rig.wait(10.0);
    assert!(rig.client.is_synced() && !rig.client.is_restricted());

    let mut rig = with_quota();
    rig.call(|client, now| client.shut_down(now));
    rig.wait(2.0);
    assert!(rig.held().is_empty() && !rig.client.holds_subscriptions());
}
