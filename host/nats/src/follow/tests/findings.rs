//! The problems and mutes of two watchers.

use ibwatch_client::Roster;
use ibwatch_client::event::{Mute, Problem, ProblemKind};

use super::*;
use crate::message::Part;

const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

fn mute(target: &str, centuries: u32) -> Mute {
    Mute::new(target.into(), SystemTime::UNIX_EPOCH + CENTURY * centuries)
}

fn problem(key: &str) -> Problem {
    let since = SystemTime::UNIX_EPOCH;
    Problem::new(ProblemKind::Errors, key.into(), "errors".into(), since)
}

#[test]
fn the_problems_are_those_of_the_followed_watcher() {
    let mut cluster = settled();
    let rows = ["first", "second"].map(|key| Kind::problem_state(problem(key), true));
    (0..2).for_each(|watcher| cluster.note(watcher, rows[watcher].clone()));
    cluster.run(SECOND);
    assert_eq!(cluster.findings(), rows[..1]);
    cluster.set(0, Health::Dead);
    cluster.run(2 * TIMEOUT);
    assert_eq!(cluster.findings(), rows[1..]);
}

#[test]
fn a_target_is_muted_while_either_watcher_has_it_muted() {
    let mut cluster = settled();
    for (watcher, kind, events) in [
        (1, Kind::Muted(mute("a", 3)), &["muted"][..]),
        (0, Kind::Muted(mute("a", 2)), &[]),
        (0, Kind::Unmuted(mute("a", 2)), &[]),
        (1, Kind::Unmuted(mute("a", 3)), &["unmuted"]),
    ] {
        cluster.note(watcher, kind);
        cluster.run(SECOND);
        assert_eq!(cluster.new_events(), events);
    }
    assert_eq!(cluster.findings(), []);
}

#[test]
fn a_dead_watchers_mutes_hold_until_they_expire() {
    let mut cluster = settled();
    cluster.note(0, Kind::Muted(mute("lasting", 2)));
    cluster.note(0, Kind::Muted(mute("expired", 0)));
    cluster.run(SECOND);
    cluster.set(0, Health::Dead);
    cluster.run(2 * TIMEOUT);
    assert_eq!(cluster.new_events(), ["muted", "muted", "unmuted"]);
    assert_eq!(cluster.findings(), [Kind::Muted(mute("lasting", 2))]);
}

#[test]
fn a_reader_of_health_has_every_watchers_mutes_when_it_first_syncs() {
    let mut cluster = Cluster::new(2, 0);
    cluster.selector.await_all_mutes();
    cluster.selector.set_watchers_in_stream(3);
    cluster.note(1, Kind::Muted(mute("a", 2)));
    cluster.set(1, Health::Lagging);
    cluster.run(SECOND / 2);
    cluster.set(1, Health::Healthy);
    cluster.run(2 * SECOND);
    assert_eq!(cluster.new_events(), ["subscribed", "synced"]);
    assert_eq!(cluster.findings(), [Kind::Muted(mute("a", 2))]);
}

#[test]
fn a_problem_too_large_for_a_message_is_cut_short_and_kept() {
    let mut large = problem("large");
    large.guids.extend((1..=1000).map(Guid));
    let mut roster = Roster::for_relay();
    roster.restore_findings([Kind::problem_state(large, true)]);
    let parts = Part::divide(0, &roster, &Origin::or_daemon(None), true, 2000);
    assert!(serde_json::to_vec(&parts[0].problems).unwrap().len() <= 2002);
    assert_eq!(parts[0].problems[0].guids[..2], [Guid(1), Guid(2)]);
}
