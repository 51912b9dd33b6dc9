//! Storms, slow readers, and every bounded table when it is full.

use ibwatch_sim::Action;
use sa_core::event::{EventKind, GapCause, State};
use sa_core::filter::{Filter, FilterError, Interest};
use sa_core::id::{Gid, Guid};
use sa_core::limits::MAX_QUESTIONS;
use sa_core::memory::Tables;
use sa_core::traps::{Topic, Traps};
use sa_core::wire::{Dialect, Method};
use sa_core::{Busy, Destination, Reachability};

use crate::rig::{Limited, NOTHING, Rig, in_both, seconds, traps};

fn with_tables(dialect: Dialect, ports: usize, reports: usize) -> Rig {
    let mut rig = Rig::new(dialect, |_| {});
    let tables = Tables::new(Limited::to(ports), Limited::to(reports));
    rig.add(0, Default::default(), tables, &Filter::EVERYTHING);
    rig
}

fn group(nth: u64) -> Gid {
    Gid::new(0xff12 << 48, Guid(nth << 16))
}

fn count(summary: &[String], word: &str) -> usize {
    summary.iter().filter(|line| line.starts_with(word)).count()
}

#[test]
fn a_storm_is_acknowledged_and_reported_in_full_for_a_few_requests() {
    in_both(|dialect| {
        let mut rig = Rig::scenario(dialect, "storm").watching(&Filter::EVERYTHING);
        let summary = rig.after(20.0);
        assert_eq!(
            (
                count(&summary, "down"),
                count(&summary, "up"),
                summary.len()
            ),
            (1056, 1056, 2114)
        );
        assert!(summary.iter().all(|line| !line.ends_with("(asked)")));
        let counters = rig.fabric.counters();
        assert_eq!(
            (counters.reports_acknowledged, counters.reports_repeated),
            (counters.reports, 0)
        );
        assert!(counters.requests < 2112 / 5, "{counters:?}");
    });
}

#[test]
fn a_blocked_reader_delays_no_acknowledgement_and_then_learns_every_ports_state() {
    in_both(|dialect| {
        let mut rig = Rig::scenario(dialect, "storm").watching(&Filter::EVERYTHING);
        assert_eq!(rig.after(1.0), ["subscribed", "synced"]);
        rig.reader.is_blocked = true;
        rig.wait(3.0);
        let counters = rig.fabric.counters();
        assert!(counters.reports > 1056 && counters.reports_acknowledged == counters.reports);
        rig.reader.is_blocked = false;
        let summary = rig.after(0.01);
        assert_eq!((count(&summary, "gap"), count(&summary, "down")), (1, 1056));
        rig.wait(20.0);
        assert!(rig.client.ports().all(|(_, state)| state == State::Up));
    });
}

#[test]
fn a_full_event_queue_counts_exactly_what_it_drops() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        rig.reader.is_blocked = true;
        (1..=100).for_each(|nth| rig.apply(Action::CreateGroup(group(nth))));
        rig.wait(1.0);
        rig.reader.is_blocked = false;
        let summary = rig.after(5.0);
        let emitted = count(&summary, "created");
        assert_eq!(
            summary[emitted..],
            [
                &format!("lost {}", 100 - emitted),
                "gap",
                "subscribed",
                "synced"
            ]
        );
        assert_eq!(rig.client.stats().lost, 100 - emitted as u64);
    });
}

#[test]
fn a_full_receive_queue_is_a_gap_that_ends_with_the_truth() {
    in_both(|dialect| {
        let rig = Rig::new(dialect, |config| {
            (config.hosts, config.receives) = (64, Some(8))
        });
        let mut rig = rig.watching(&Filter::EVERYTHING).settled();
        rig.kill("leaf02");
        // The process is not scheduled for ten seconds.
        rig.now = rig.now + seconds(10.0);
        rig.fabric.advance(rig.now);
        assert!(rig.fabric.counters().overruns > 0);
        rig.wait(20.0);
        assert!(
            rig.reader
                .events
                .iter()
                .any(|event| event.kind == EventKind::Gap(GapCause::Overflow))
        );
        let summary = rig.summary();
        assert_eq!(
            (
                count(&summary, "down"),
                count(&summary, "up"),
                count(&summary, "synced")
            ),
            (33, 0, 1)
        );
    });
}

#[test]
fn a_full_roster_says_how_many_ports_it_lacks_and_still_reports_their_deaths() {
    in_both(|dialect| {
        let mut rig = with_tables(dialect, 6, 64);
        let summary = rig.after(10.0);
        assert_eq!(summary, ["subscribed", "lost 8", "synced"]);
        rig.kill("gpu008");
        assert_eq!(rig.after(1.0), [format!("down {}", rig.guid("gpu008"))]);
    });
}

#[test]
fn a_full_roster_evicts_a_dead_port_for_a_new_one() {
    in_both(|dialect| {
        let mut rig = with_tables(dialect, 13, 64);
        rig.kill("gpu008");
        rig.fabric.advance(rig.now + seconds(1.0));
        rig.now = rig.now + seconds(1.0);
        let mut rig = rig.settled();
        rig.kill("gpu002");
        rig.wait(10.0);
        rig.revive("gpu008");
        assert_eq!(rig.after(1.0), ["down gpu002", "up gpu008"]);
        assert_eq!(
            (rig.state(rig.guid("gpu002")), rig.state(rig.guid("gpu008"))),
            (None, Some(State::Up))
        );
    });
}

#[test]
fn a_list_too_long_for_the_roster_is_refused_and_changes_nothing() {
    in_both(|dialect| {
        let mut rig = with_tables(dialect, 14, 64).settled();
        let listed: Vec<_> = (1..=15).map(Guid).collect();
        let filter = Filter::new(Interest::empty(), &listed, &[]);
        assert_eq!(
            rig.call(|client, now| client.set_filter(now, &filter)),
            Err(FilterError::TooManyPorts(14))
        );
        rig.kill("gpu003");
        assert_eq!(rig.after(1.0), ["down gpu003"]);
    });
}

#[test]
fn with_no_room_for_recent_reports_a_ports_repeated_death_is_still_reported_once() {
    in_both(|dialect| {
        let mut rig = with_tables(dialect, 64, 0).settled();
        rig.tap
            .lose_sent(|header| header.method() == Method::REPORT_RESP);
        rig.kill("gpu003");
        assert_eq!(rig.after(5.0), ["down gpu003"]);
        assert!(rig.client.stats().repeats >= 2);
    });
}

#[test]
fn the_longest_list_of_groups_is_checked_in_full() {
    in_both(|dialect| {
        let groups: Vec<_> = (1..=Filter::MAX_GROUPS as u64).map(group).collect();
        let mut rig = Rig::new(dialect, |_| {}).listing(&[], &groups).settled();
        rig.apply(Action::RestartSm(seconds(1.0)));
        groups
            .iter()
            .for_each(|&group| rig.apply(Action::CreateGroup(group)));
        assert_eq!(count(&rig.after(10.0), "created"), Filter::MAX_GROUPS);
    });
}

#[test]
fn one_full_set_of_traps_can_replace_another() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        for first in [1000, 2000] {
            let numbers: Vec<_> = (first..).take(Traps::MAX_NAMED).collect();
            let mut wanted = traps(&numbers);
            wanted.insert(Topic::Vendor).unwrap();
            rig.call(|client, now| client.set_traps(now, &wanted));
            assert_eq!(rig.after(1.0), ["subscribed"]);
            assert_eq!(Traps::from_topics(rig.held()), Ok(wanted));
        }
        assert_eq!(rig.after(60.0), NOTHING);
    });
}

#[test]
fn one_question_too_many_is_refused_until_an_answer_is_taken() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        let to = Destination::Guid(rig.guid("gpu003"));
        let ask =
            |rig: &mut Rig| rig.call(|client, now| client.ask_path(now, to, None, seconds(1.0)));
        let tickets: Vec<_> = (0..MAX_QUESTIONS).map(|_| ask(&mut rig).unwrap()).collect();
        rig.wait(5.0);
        assert_eq!(ask(&mut rig), Err(Busy));
        for ticket in tickets {
            assert_eq!(
                rig.client.poll_answer(),
                Some((ticket, Reachability::Reachable))
            );
        }
        assert!(ask(&mut rig).is_ok());
    });
}

#[test]
fn acknowledgements_that_nobody_sends_are_dropped_but_their_events_are_not() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        rig.apply(Action::CreateGroup(group(1)));
        rig.wait(1.0);
        let (sa, mut report) = rig.tap.last_report.take().unwrap();
        for tid in 0..20 {
            report[8] = 0x80 + tid;
            assert_eq!(
                rig.call(|client, now| client.handle_datagram(now, &sa, &report)),
                Ok(())
            );
        }
        assert_eq!(count(&rig.after(1.0), "created"), 21);
    });
}

#[test]
fn two_thousand_deaths_in_a_gap_are_confirmed_within_the_request_budget() {
    in_both(|dialect| {
        let rig = Rig::new(dialect, |config| config.hosts = 2080);
        let mut rig = rig.watching(&Filter::EVERYTHING).settled();
        rig.apply(Action::RestartSm(seconds(1.0)));
        (2..=65).for_each(|leaf| rig.kill(&format!("leaf{leaf:02}")));
        assert_eq!(count(&rig.after(15.0), "down"), 64 * 33);
        let times: Vec<_> = rig
            .tap
            .sent
            .iter()
            .filter(|sent| sent.is_request())
            .map(|sent| sent.at)
            .collect();
        assert!(times.len() > 2000);
        assert!(
            times
                .windows(128 + 400 + 1)
                .all(|run| run[528] - run[0] > seconds(1.0))
        );
    });
}

#[test]
fn an_idle_watcher_sends_two_requests_an_audit_and_sleeps_between() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        let before = (rig.fabric.counters().requests, rig.wakeups);
        rig.wait(600.0);
        assert!((240..400).contains(&(rig.fabric.counters().requests - before.0)));
        assert!(rig.wakeups - before.1 < 1200);
    });
}
