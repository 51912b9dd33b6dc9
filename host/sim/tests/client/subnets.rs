//! Hosts with several subnets, and ports that move from one to another.

use ibwatch_sim::{Action, Config};
use sa_core::Destination;
use sa_core::event::State;
use sa_core::filter::{Filter, Interest};
use sa_core::id::{Gid, Guid, Pkey};
use sa_core::subnet::{Coverage, denial_proves_death};
use sa_core::wire::Dialect;

use crate::host::{Host, NOWHERE};
use crate::rig::{CONTINUITY, NOTHING, in_both, seconds};

fn host(dialect: Dialect, ports: usize) -> Host {
    let mut config = Config::default();
    (config.dialect, config.subnets) = (dialect, 2);
    Host::new(&config, ports)
}

fn list(host: &mut Host, ports: &[Guid]) {
    let filter = Filter::new(Interest::empty(), ports, &[]);
    host.start(&Default::default(), &filter);
}

fn watching_all(dialect: Dialect) -> Host {
    let mut host = host(dialect, 1);
    host.start(&Default::default(), &Filter::EVERYTHING);
    host.after(5.0);
    host
}

/// The deaths and unknown ports of the next `count` seconds.
fn losses(host: &mut Host, count: f64) -> Vec<String> {
    let mut lines = host.after(count);
    lines.retain(|line| line.starts_with("down") || line.starts_with("unknown"));
    lines
}

fn proves_death(host: &Host, to: Destination, pkey: Option<Pkey>) -> bool {
    denial_proves_death(&host.seats, &host.rig.watchers, to, pkey)
}

fn assert_all_left_behind(host: &mut Host) {
    let losses = losses(host, 400.0);
    assert_eq!(losses.len(), host.fabric(0).ports().len() - 1);
    assert!(losses.iter().all(|line| line.ends_with("(OtherSubnet)")));
    assert!(host.rig.client.is_synced());
}

#[test]
fn recabling_leaves_the_old_ports_unknown_until_the_cable_is_put_back() {
    in_both(|dialect| {
        let mut host = watching_all(dialect);
        let [old, new] = [0, 1].map(|subnet| host.guid(subnet, "gpu003"));
        host.recable(0, 1);
        assert_all_left_behind(&mut host);
        let proves = |guid| proves_death(&host, Destination::Guid(guid), None);
        assert_eq!([old, new].map(proves), [false, true]);

        host.apply(1, Action::Kill(new));
        assert_eq!(losses(&mut host, 1.0), ["down gpu003"]);
        host.apply(0, Action::Kill(old));
        host.recable(0, 0);
        let mut losses = losses(&mut host, 10.0);
        losses.retain(|line| line.starts_with("down"));
        assert_eq!(losses, ["down gpu003 (asked)"]);
        let states = [old, new, host.guid(0, "gpu004")].map(|guid| host.rig.state(guid));
        assert_eq!(states, [State::Down, State::Unknown, State::Up].map(Some));
    });
}

#[test]
fn recabling_leaves_a_listed_port_unknown() {
    in_both(|dialect| {
        let mut host = host(dialect, 1);
        let listed = [host.guid(0, "gpu001"), host.guid(0, "gpu003")];
        list(&mut host, &listed);
        host.after(5.0);
        host.recable(0, 1);
        assert_eq!(losses(&mut host, 400.0), ["unknown gpu003 (OtherSubnet)"]);
    });
}

#[test]
fn a_restored_roster_of_another_subnet_stays_unknown_through_later_restarts() {
    in_both(|dialect| {
        let mut host = watching_all(dialect);
        let restart = |host: &mut Host, meanwhile: fn(&mut Host)| {
            let saved: Vec<_> = host.rig.client.ports().collect();
            host.rig.watchers.clear();
            meanwhile(host);
            host.start(&Default::default(), &Filter::EVERYTHING);
            for (port, state) in saved {
                host.rig.client.restore(port, state);
            }
        };
        restart(&mut host, |host| host.recable(0, 1));
        assert_all_left_behind(&mut host);
        restart(&mut host, |host| {
            host.apply(1, Action::Kill(host.guid(1, "gpu003")));
            host.wait(1.0);
        });
        assert_eq!(losses(&mut host, 400.0), ["down gpu003 (asked)"]);
    });
}

#[test]
fn a_mass_outage_is_still_one_when_our_link_and_the_sm_failed_too() {
    in_both(|dialect| {
        let mut host = watching_all(dialect);
        host.set_plugged(0, false);
        host.apply(0, Action::FailOver(seconds(1.0)));
        for nth in 2..=8 {
            host.apply(0, Action::Kill(host.guid(0, &format!("gpu00{nth}"))));
        }
        host.wait(5.0);
        host.set_plugged(0, true);
        let deaths = (2..=8).map(|nth| format!("down gpu00{nth} (asked)"));
        assert_eq!(losses(&mut host, 20.0), Vec::from_iter(deaths));
    });
}

#[test]
fn the_only_listed_port_is_down_after_a_failover_and_after_our_link_has_bounced() {
    in_both(|dialect| {
        for fails_over in [true, false] {
            let mut host = host(dialect, 1);
            let peer = host.guid(0, "gpu003");
            list(&mut host, &[peer]);
            host.after(5.0);
            match fails_over {
                true => host.apply(0, Action::FailOver(seconds(1.0))),
                false => host.set_plugged(0, false),
            }
            host.apply(0, Action::Kill(peer));
            host.wait(5.0);
            host.set_plugged(0, true);
            assert_eq!(losses(&mut host, 20.0), ["down gpu003 (asked)"]);
        }
    });
}

#[test]
fn a_dead_listed_port_is_no_sign_of_a_move() {
    in_both(|dialect| {
        let mut host = host(dialect, 1);
        let peer = host.guid(0, "gpu003");
        list(&mut host, &[peer]);
        host.after(5.0);
        host.apply(0, Action::Kill(peer));
        assert_eq!(losses(&mut host, 5.0), ["down gpu003"]);
        host.set_plugged(0, false);
        host.apply(0, Action::FailOver(seconds(1.0)));
        host.wait(5.0);
        host.set_plugged(0, true);
        assert_eq!(host.after(20.0), CONTINUITY);
    });
}

#[test]
fn a_port_that_no_subnet_has_is_down_once_and_before_the_last_synced() {
    in_both(|dialect| {
        let mut host = host(dialect, 2);
        let listed = [host.guid(0, "gpu003"), host.guid(1, "gpu003"), NOWHERE];
        host.apply(1, Action::PauseSm);
        list(&mut host, &listed);
        assert_eq!(host.after(20.0), ["subscribed", "synced"]);
        host.apply(1, Action::ResumeSm);
        let death = format!("down {NOWHERE} (asked)");
        assert_eq!(host.after(400.0), ["subscribed", &death, "synced"]);
        assert_eq!(host.rig.watchers[1].state(NOWHERE), Some(State::Down));
    });
}

#[test]
fn an_alias_that_appears_on_one_subnet_is_no_longer_down_on_the_other() {
    in_both(|dialect| {
        for subnet in [0, 1] {
            let mut host = host(dialect, 2);
            list(&mut host, &[NOWHERE]);
            assert_eq!(losses(&mut host, 5.0).len(), 1);
            let owner = host.guid(subnet, "gpu003");
            host.apply(subnet, Action::AddAlias(owner, NOWHERE));
            assert_eq!(host.after(15.0), [format!("up {NOWHERE} (asked)")]);
            let other = host.rig.watchers[1 - subnet].state(NOWHERE);
            assert_ne!(other, Some(State::Down));
        }
    });
}

#[test]
fn a_subnet_whose_link_is_down_from_the_start_keeps_unseen_ports_unknown() {
    in_both(|dialect| {
        let mut host = host(dialect, 2);
        let peer = host.guid(1, "gpu003");
        host.set_plugged(1, false);
        list(&mut host, &[peer, NOWHERE]);
        let unknown = [peer, NOWHERE].map(|guid| format!("unknown {guid} (OtherSubnet)"));
        assert_eq!(losses(&mut host, 60.0), unknown);
        assert_eq!(host.coverage(), Coverage::SubnetOutOfSight);

        host.set_plugged(1, true);
        assert_eq!(losses(&mut host, 60.0), [format!("down {NOWHERE} (asked)")]);
        assert_eq!(host.rig.watchers[1].state(peer), Some(State::Up));
        assert_eq!(host.coverage(), Coverage::Complete);
    });
}

#[test]
fn a_limited_member_on_one_subnet_keeps_unseen_ports_unknown() {
    in_both(|dialect| {
        let mut host = host(dialect, 2);
        host.apply_to_port(1, |own| Action::SetPartitions(own, vec![Pkey(0x7fff)]));
        list(&mut host, &[NOWHERE]);
        let unknown = format!("unknown {NOWHERE} (Partition)");
        assert_eq!(losses(&mut host, 60.0), [unknown]);
        assert_eq!(losses(&mut host, 400.0), NOTHING);
        assert_eq!(host.coverage(), Coverage::LimitedMember);
    });
}

#[test]
fn a_denial_in_another_partition_or_under_another_prefix_proves_nothing() {
    let host = watching_all(Dialect::InfiniBand);
    let gid = |prefix| Destination::Gid(Gid::new(prefix, NOWHERE));
    let ours = gid(Gid::DEFAULT_PREFIX);
    assert!(proves_death(&host, ours, Some(Pkey(0x7fff))));
    assert!(!proves_death(&host, ours, Some(Pkey(0x8001))));
    assert!(!proves_death(&host, gid(0xfec0 << 48), None));
}
