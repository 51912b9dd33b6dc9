//! Knowing who is up: snapshots, lists, aliases and paths.

use ibwatch_sim::{ActCount, Action};
use sa_core::event::{EventKind, Port, Stall, State};
use sa_core::filter::{Filter, Interest};
use sa_core::id::{Description, Gid, Guid};
use sa_core::traps::Traps;
use sa_core::wire::{Attribute, Method};
use sa_core::{Destination, Reachability};

use crate::rig::{CONTINUITY, NOTHING, Rig, in_both, seconds};
use crate::tap::{about, is_report};

fn assert_roster_is_the_fabric(rig: &Rig) {
    let ports = rig.fabric.ports();
    for port in &ports {
        let (row, state) = rig.client.port(port.guid).unwrap();
        let truth = (
            port.gid,
            Some(port.lid),
            Some(port.name),
            Some(port.node_type),
        );
        assert_eq!((row.gid, row.lid, row.name, row.node_type), truth);
        assert_eq!(state, if port.up { State::Up } else { State::Down });
    }
    assert_eq!(rig.client.ports().count(), ports.len());
}

#[test]
fn a_full_subnet_of_49151_ports_is_learnt_from_one_table() {
    in_both(|dialect| {
        let mut rig = Rig::scenario(dialect, "large").watching(&Filter::EVERYTHING);
        assert_eq!(rig.after(1.0), ["subscribed", "synced"]);
        assert_roster_is_the_fabric(&rig);
        assert_eq!(rig.fabric.counters().requests, 7 + 2 + 1);
    });
}

#[test]
fn a_client_with_no_traps_takes_a_snapshot_and_subscribes_to_nothing() {
    in_both(|dialect| {
        let mut rig = Rig::new(dialect, |_| {}).watching(&Filter::EVERYTHING);
        rig.call(|client, now| client.set_traps(now, &Traps::default()));
        assert_eq!(rig.after(1.0), ["synced"]);
        assert_roster_is_the_fabric(&rig);
        assert_eq!(rig.fabric.counters().subscribes, 0);
    });
}

#[test]
fn a_port_that_was_never_seen_arrives_with_its_name_or_after_a_second_without() {
    in_both(|dialect| {
        let mut rig = Rig::new(dialect, |_| {});
        rig.kill("gpu003");
        rig.kill("gpu004");
        rig.wait(1.0);
        let mut rig = rig.watching(&Filter::EVERYTHING).settled();
        rig.revive("gpu003");
        assert_eq!(rig.after(0.1), ["up gpu003"]);
        rig.tap.lose_sent(about(Attribute::NODE_RECORD));
        rig.revive("gpu004");
        assert_eq!(rig.after(1.1), [format!("up {}", rig.guid("gpu004"))]);
        rig.tap.lose_nothing();
        assert_eq!(rig.after(5.0), NOTHING);
        assert_roster_is_the_fabric(&rig);
    });
}

#[test]
fn a_port_that_returns_under_another_name_and_lid_is_learnt_again() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        let guid = rig.guid("gpu003");
        rig.kill("gpu003");
        rig.wait(10.0);
        rig.apply(Action::Rename(guid, Description::new(b"other")));
        rig.apply(Action::ChangeLid(guid));
        rig.apply(Action::Revive(guid));
        rig.wait(1.0);
        assert_roster_is_the_fabric(&rig);
    });
}

#[test]
fn a_lost_report_is_repaired_by_the_periodic_comparison() {
    in_both(|dialect| {
        // Nothing shows that this SM has swept.
        let rig = Rig::new(dialect, |config| config.act_count = ActCount::Constant);
        let mut rig = rig.watching(&Filter::EVERYTHING).settled();
        rig.tap.lose_received(is_report);
        rig.kill("gpu003");
        assert_eq!(rig.after(225.0), NOTHING);
        assert_eq!(rig.after(66.0), ["down gpu003 (asked)"]);
    });
}

#[test]
fn a_table_that_is_older_than_a_report_does_not_undo_it() {
    in_both(|dialect| {
        let mut rig = Rig::new(dialect, |config| config.hosts = 40).watching(&Filter::EVERYTHING);
        // The table is built at once, but the rest of it comes only after two seconds.
        rig.tap.lose_sent(|header| header.rmpp.kind().is_some());
        rig.wait(0.1);
        rig.kill("gpu039");
        rig.wait(0.5);
        rig.tap.lose_nothing();
        let death = format!("down {}", rig.guid("gpu039"));
        assert_eq!(rig.after(10.0), ["subscribed", &death, "synced"]);
        assert_roster_is_the_fabric(&rig);
    });
}

#[test]
fn cut_tables_kill_nobody() {
    in_both(|dialect| {
        let rig = Rig::new(dialect, |config| config.hosts = 40);
        let mut rig = rig.watching(&Filter::EVERYTHING).settled();
        rig.set_faults(|faults| faults.cut_table = 1.0);
        for _ in 0..10 {
            rig.apply(Action::QpError(rig.guid("gpu001")));
            // A cut table of subscriptions looks like a loss, and is one more gap.
            let summary = rig.after(30.0);
            assert!(
                summary
                    .iter()
                    .all(|line| CONTINUITY.contains(&line.as_str())),
                "{summary:?}"
            );
        }
        rig.set_faults(|_| {});
        rig.wait(15.0);
        assert!(rig.fabric.counters().node_tables > 15);
        assert_roster_is_the_fabric(&rig);
    });
}

#[test]
fn tables_that_never_end_are_reported_and_each_new_try_has_a_new_tid() {
    in_both(|dialect| {
        let mut rig = Rig::new(dialect, |config| config.hosts = 40).watching(&Filter::EVERYTHING);
        let nodes = about(Attribute::NODE_RECORD);
        rig.tap
            .lose_received(move |header| nodes(header) && header.rmpp.segment == 2);
        rig.wait(40.0);
        let stalled = EventKind::Stalled(Stall::NoTable { status: None });
        assert_eq!(
            rig.take()
                .iter()
                .filter(|event| event.kind == stalled)
                .count(),
            1
        );
        let tries = rig.tap.requests(Method::GET_TABLE, Attribute::NODE_RECORD);
        assert!(tries.len() >= 4 && tries.is_sorted_by(|a, b| a.header.tid != b.header.tid));
        rig.tap.lose_nothing();
        assert_eq!(rig.after(10.0), ["synced"]);
    });
}

#[test]
fn a_large_table_arrives_over_a_link_that_loses_one_datagram_in_fifty() {
    in_both(|dialect| {
        let mut rig = Rig::new(dialect, |config| config.hosts = 1400).watching(&Filter::EVERYTHING);
        rig.set_faults(|faults| faults.loss = 0.02);
        assert_eq!(rig.after(60.0), ["subscribed", "synced"]);
        assert_roster_is_the_fabric(&rig);
    });
}

#[test]
fn a_short_list_fetches_no_table_and_reports_only_its_own_ports() {
    in_both(|dialect| {
        let mut rig = Rig::new(dialect, |_| {});
        let listed = [rig.guid("gpu002"), rig.guid("gpu003")];
        rig.kill("gpu002");
        rig.wait(1.0);
        let mut rig = rig.listing(&listed, &[]);
        let already_dead = format!("down {} (asked)", listed[0]);
        assert_eq!(rig.after(10.0), ["subscribed", &already_dead, "synced"]);
        rig.kill("gpu003");
        rig.kill("gpu004");
        rig.revive("gpu002");
        assert_eq!(rig.after(600.0), ["down gpu003", "up gpu002"]);
        assert_eq!(
            (
                rig.fabric.counters().node_tables,
                rig.client.ports().count()
            ),
            (0, 2)
        );
    });
}

#[test]
fn a_list_of_more_than_64_takes_the_table_instead() {
    in_both(|dialect| {
        for (count, tables, gets) in [(64, 0, 64), (65, 1, 0)] {
            let rig = Rig::new(dialect, |config| config.hosts = 100);
            let listed: Vec<_> = rig.fabric.ports()[..count]
                .iter()
                .map(|port| port.guid)
                .collect();
            let mut rig = rig.listing(&listed, &[]);
            assert_eq!(rig.after(1.0), ["subscribed", "synced"]);
            let sent = |method| rig.tap.requests(method, Attribute::NODE_RECORD).len();
            assert_eq!((sent(Method::GET_TABLE), sent(Method::GET)), (tables, gets));
            assert_eq!(rig.client.ports().count(), count);
        }
    });
}

#[test]
fn an_alias_gets_no_trap_so_it_is_polled() {
    in_both(|dialect| {
        let (rig, alias) = (Rig::new(dialect, |_| {}), Guid(0xa11a5));
        let host = rig.guid("gpu003");
        rig.apply(Action::AddAlias(host, alias));
        let mut rig = rig.listing(&[alias], &[]).settled();
        assert_eq!(rig.state(alias), Some(State::Up));
        rig.apply(Action::RemoveAlias(host, alias));
        assert_eq!(rig.after(5.0), [format!("down {alias} (asked)")]);
        rig.apply(Action::AddAlias(host, alias));
        assert_eq!(rig.after(5.0), [format!("up {alias} (asked)")]);
    });
}

#[test]
fn widening_the_filter_judges_the_new_ports_and_says_synced_again() {
    in_both(|dialect| {
        let rig = Rig::new(dialect, |_| {});
        let listed = [rig.guid("gpu002"), rig.guid("gpu003")];
        let mut rig = rig.listing(&listed[..1], &[]).settled();
        for filter in [
            Filter::new(Interest::empty(), &listed, &[]),
            Filter::EVERYTHING,
        ] {
            rig.call(|client, now| client.set_filter(now, &filter))
                .unwrap();
            assert_eq!(rig.after(1.0), ["synced"]);
            assert_eq!(rig.state(listed[1]), Some(State::Up));
        }
        assert_roster_is_the_fabric(&rig);
    });
}

#[test]
fn a_remembered_roster_turns_what_happened_meanwhile_into_changes() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        rig.kill("gpu002");
        rig.wait(1.0);
        let saved: Vec<_> = rig.client.ports().collect();
        rig.call(|client, now| client.shut_down(now));
        rig.wait(1.0);
        rig.watchers.clear();
        rig.revive("gpu002");
        rig.kill("gpu003");
        rig.wait(1.0);
        let mut rig = rig.watching(&Filter::EVERYTHING);
        saved
            .into_iter()
            .for_each(|(port, state)| rig.client.remember(port, state));
        assert_eq!(
            rig.after(1.0),
            [
                "subscribed",
                "up gpu002 (asked)",
                "down gpu003 (asked)",
                "synced"
            ]
        );
    });
}

#[test]
fn a_path_is_reachable_unreachable_or_with_no_sa_unknown() {
    in_both(|dialect| {
        // The seed decides which of OpenSM's two statuses an unknown GID gets.
        for seed in [0, 1] {
            let rig = Rig::new(dialect, |config| config.seed = seed);
            let mut rig = rig.watching(&Filter::EVERYTHING).settled();
            let peer = rig.fabric.port_named("gpu003").unwrap();
            let ways = [
                Destination::Gid(peer.gid),
                Destination::Guid(peer.guid),
                Destination::Lid(peer.lid),
            ];
            assert_eq!(
                ways.map(|to| rig.reachable(to, None)),
                [Reachability::Reachable; 3]
            );
            rig.kill("gpu003");
            rig.wait(1.0);
            assert_eq!(
                ways.map(|to| rig.reachable(to, None)),
                [Reachability::Unreachable; 3]
            );
            rig.apply(Action::RestartSm(seconds(60.0)));
            assert_eq!(
                ways.map(|to| rig.reachable(to, None)),
                [Reachability::Unknown; 3]
            );
        }
    });
}

/// The rows and changes among the next `count` seconds' events.
fn rows(rig: &mut Rig, count: f64) -> Vec<(Port, State)> {
    rig.wait(count);
    let rows = rig.take().into_iter().filter_map(|event| match event.kind {
        EventKind::PortRow(port, state) => Some((port, state)),
        EventKind::PortUp(port) => Some((port, State::Up)),
        EventKind::PortDown(port) => Some((port, State::Down)),
        _ => None,
    });
    rows.collect()
}

#[test]
fn a_new_subnet_prefix_gives_a_row_for_every_port_dead_or_remembered() {
    const PREFIX: u64 = 0xfec0 << 48;
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        rig.kill("gpu002");
        rig.after(1.0);
        let saved: Vec<_> = rig.client.ports().collect();
        let mut expected = saved.clone();
        for (port, _) in &mut expected {
            port.gid = Gid::new(PREFIX, port.gid.guid());
        }
        rig.apply(Action::RestartSmWithPrefix(PREFIX));
        assert_eq!(rows(&mut rig, 10.0), expected);

        rig.watchers.clear();
        let mut rig = rig.watching(&Filter::EVERYTHING);
        rig.call(|client, now| client.stand_by(now));
        rig.wait(1.0);
        for (port, state) in saved {
            rig.client.remember(port, state);
        }
        rig.call(|client, now| client.resume(now));
        assert_eq!(rows(&mut rig, 10.0), expected);
    });
}

#[test]
fn a_remembered_alias_is_asked_for_by_path_whether_or_not_it_was_saved_as_one() {
    in_both(|dialect| {
        for was_flagged in [false, true] {
            let mut rig = Rig::new(dialect, |_| {}).watching(&Filter::EVERYTHING);
            let owner = rig.fabric.port_named("gpu003").unwrap();
            let mut alias = Port::new(Gid::new(Gid::DEFAULT_PREFIX, Guid(0xa11a5)));
            (alias.lid, alias.is_alias) = (Some(owner.lid), was_flagged);
            rig.apply(Action::AddAlias(owner.guid, alias.gid.guid()));
            rig.client.remember(alias, State::Up);
            let mut rows = rows(&mut rig, 400.0);
            rows.retain(|(port, _)| port.gid == alias.gid);
            alias.is_alias = true;
            assert_eq!(
                rows,
                Vec::from_iter((!was_flagged).then_some((alias, State::Up)))
            );
        }
    });
}
