//! Readers of a model cluster, whose watchers lag, die and go blind.

mod findings;
mod model;

use std::collections::HashMap;

use ibwatch_client::{Event, Kind, State};

use self::model::{Cluster, Health, PORTS, STEP, port_of};
use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// The reader follows watcher 0, and watcher 1 has caught up.
fn settled() -> Cluster {
    let mut cluster = Cluster::new(2, 0);
    cluster.run(5 * SECOND);
    assert_eq!(cluster.new_events(), ["subscribed", "synced"]);
    cluster
}

#[test]
fn a_dead_watchers_successor_reports_only_the_difference_after_the_timeout() {
    let mut cluster = settled();
    cluster.toggle(1);
    cluster.run(SECOND);
    cluster.set(0, Health::Dead);
    cluster.toggle(2);
    cluster.run(TIMEOUT - 2 * SECOND);
    assert_eq!(cluster.new_events(), ["port_down 1"]);
    cluster.run(2 * SECOND + STEP);
    assert_eq!(cluster.new_events(), ["port_down 2"]);
}

#[test]
fn a_watcher_that_is_behind_is_not_taken_until_it_has_caught_up() {
    let mut cluster = settled();
    cluster.toggle(1);
    cluster.run(SECOND);
    cluster.set(1, Health::Lagging);
    cluster.toggle(1);
    cluster.run(SECOND);
    cluster.set(0, Health::Blind);
    cluster.run(SECOND);
    cluster.set(1, Health::Healthy);
    cluster.run(10 * SECOND);
    assert_eq!(cluster.new_events(), ["port_down 1", "port_up 1"]);
    cluster.toggle(1);
    cluster.run(SECOND);
    assert_eq!(cluster.new_events(), ["port_down 1"]);
}

#[test]
fn a_blind_watcher_is_left_at_once_and_does_not_take_over_again() {
    let mut cluster = settled();
    cluster.set(0, Health::Blind);
    cluster.toggle(3);
    cluster.run(SECOND);
    assert_eq!(cluster.new_events(), ["port_down 3"]);
    cluster.set(0, Health::Healthy);
    cluster.run(10 * SECOND);
    assert_eq!(cluster.new_events(), [""; 0]);
    assert_eq!(cluster.selector.followed().unwrap().0, "w1");
}

#[test]
fn when_the_last_watcher_goes_there_is_one_gap_with_its_cause() {
    for (health, cause) in [
        (Health::Dead, "watchers_lost"),
        (Health::Blind, "sa_silent"),
    ] {
        let mut cluster = settled();
        cluster.set(0, health);
        cluster.set(1, health);
        cluster.toggle(1);
        cluster.run(20 * SECOND);
        assert_eq!(cluster.new_events(), [format!("gap {cause}")]);
        cluster.set(1, Health::Healthy);
        cluster.run(10 * SECOND);
        assert_eq!(
            cluster.new_events(),
            ["subscribed", "port_down 1", "synced"]
        );
    }
}

/// The stream is replicated, and takes no message.
fn without_a_leader() -> Cluster {
    let mut cluster = settled();
    cluster.selector.set_can_fail_over(true);
    (0..2).for_each(|watcher| cluster.set(watcher, Health::Lagging));
    cluster.run(2 * SECOND);
    cluster.selector.set_nats_in_doubt(true);
    cluster
}

#[test]
fn an_election_in_nats_delays_events_and_is_no_gap() {
    let mut cluster = without_a_leader();
    cluster.toggle(1);
    cluster.toggle(1);
    cluster.run(20 * SECOND);
    // The watcher that is followed is the last to return.
    cluster.set(1, Health::Healthy);
    cluster.run(4 * SECOND);
    cluster.set(0, Health::Healthy);
    cluster.run(10 * SECOND);
    assert_eq!(cluster.new_events(), ["port_down 1", "port_up 1"]);
}

#[test]
fn a_nats_cluster_that_stays_silent_is_blamed_after_30_seconds() {
    let mut cluster = without_a_leader();
    cluster.run(26 * SECOND);
    assert_eq!(cluster.new_events(), [""; 0]);
    cluster.run(2 * SECOND + STEP);
    assert_eq!(cluster.new_events(), ["gap nats_lost"]);
}

#[test]
fn no_election_is_awaited_once_nats_works_or_no_server_answers() {
    type Setter = fn(&mut Selector, bool);
    let changes: [(Setter, _); 2] = [
        (Selector::set_nats_in_doubt, "gap watchers_lost"),
        (Selector::set_can_fail_over, "gap nats_lost"),
    ];
    for (set, expected) in changes {
        let mut cluster = without_a_leader();
        cluster.run(TIMEOUT);
        set(&mut cluster.selector, false);
        cluster.run(TIMEOUT + STEP);
        assert_eq!(cluster.new_events(), [expected]);
    }
}

#[test]
fn a_server_that_returns_too_late_for_the_watchers_is_blamed() {
    let mut cluster = settled();
    (0..2).for_each(|watcher| cluster.set(watcher, Health::Lagging));
    cluster.selector.handle_disconnected();
    cluster.run(3 * SECOND + 5 * STEP);
    cluster.selector.handle_connected(8 * SECOND + 5 * STEP);
    cluster.run(2 * SECOND);
    assert_eq!(cluster.new_events(), ["gap nats_lost"]);
}

#[test]
fn a_storm_that_holds_up_the_pulses_is_no_gap() {
    let mut cluster = settled();
    // About four leave in each step, so these take twice the timeout.
    let changes = 8 * TIMEOUT.div_duration_f64(STEP) as usize;
    (0..changes).for_each(|_| cluster.link_changed());
    cluster.run(5 * TIMEOUT);
    assert_eq!(cluster.new_events(), vec!["link_changed"; changes]);
}

#[test]
fn a_sole_watchers_backlog_is_reported_whole() {
    let mut cluster = settled();
    cluster.set(1, Health::Dead);
    cluster.set(0, Health::Lagging);
    cluster.toggle(1);
    cluster.toggle(1);
    cluster.link_changed();
    cluster.run(10 * SECOND);
    cluster.set(0, Health::Healthy);
    cluster.run(5 * SECOND);
    let mut events = cluster.new_events();
    events.retain(|name| name != "subscribed" && name != "synced");
    assert_eq!(
        events,
        [
            "gap watchers_lost",
            "port_down 1",
            "port_up 1",
            "link_changed"
        ]
    );
    assert_eq!(cluster.state(1), State::Up);
}

#[test]
fn events_that_the_stream_has_lost_are_counted_and_found_again() {
    let mut cluster = settled();
    cluster.set(1, Health::Dead);
    cluster.run(10 * SECOND);
    cluster.drops_events = true;
    cluster.toggle(1);
    cluster.run(3 * SECOND);
    assert_eq!(cluster.new_events(), ["lost", "port_down 1"]);
}

#[test]
fn a_port_that_the_successor_never_knew_is_down_only_if_nothing_is_hidden_from_it() {
    for (full_member, expected) in [(true, "port_down 2"), (false, "port_unknown 2")] {
        let mut cluster = Cluster::new(2, 0);
        cluster.set(1, Health::Dead);
        cluster.run(2 * SECOND);
        cluster.toggle(1);
        cluster.run(SECOND);
        cluster.set(0, Health::Dead);
        cluster.toggle(2);
        cluster.start_afresh(1, full_member);
        cluster.run(10 * SECOND);
        assert_eq!(
            cluster.new_events(),
            ["subscribed", "synced", "port_down 1", expected]
        );
    }
}

#[test]
fn a_death_and_return_between_two_watchers_is_counted_as_lost() {
    let mut cluster = settled();
    cluster.set(0, Health::Dead);
    cluster.toggle(1);
    cluster.run(SECOND);
    cluster.toggle(1);
    cluster.run(2 * TIMEOUT);
    assert_eq!(cluster.new_events(), ["lost"]);
}

#[test]
fn expired_messages_are_lost_at_a_switch_unless_the_old_watcher_has_outlived_them() {
    for (outlives_by, expected) in [(Duration::ZERO, &["lost"][..]), (4 * SECOND, &[])] {
        let mut cluster = settled();
        cluster.selector.handle_expired(5 * SECOND);
        cluster.run(outlives_by);
        cluster.set(0, Health::Dead);
        cluster.run(2 * TIMEOUT);
        assert_eq!(cluster.new_events(), expected);
    }
}

fn followed(cluster: &Cluster) -> Option<String> {
    Some(cluster.selector.followed()?.0.into())
}

/// Every change has a number, which its event carries as a LID.
fn check_order(events: &[Event]) {
    let mut last = HashMap::new();
    for event in events {
        let (subject, number, is_down) = match &event.kind {
            Kind::PortDown(change) => (port_of(&change.peer), change.peer.lid.unwrap(), Some(true)),
            Kind::PortUp(change) => (port_of(&change.peer), change.peer.lid.unwrap(), Some(false)),
            Kind::LinkChanged { lid, .. } => (0, *lid, None),
            _ => continue,
        };
        let (before, was_down) = last
            .insert(subject, (number.0, is_down))
            .unwrap_or((0, Some(false)));
        // The SA's answer has no LID, so a death that was found by asking keeps the last number.
        let was_asked = matches!(event.kind, Kind::PortDown(_)) && event.kind.trap().is_none();
        let is_new = number.0 > before || (was_asked && number.0 == before);
        assert!(is_new, "a replay: {event:?}");
        assert!(
            is_down.is_none() || is_down != was_down,
            "no change: {event:?}"
        );
    }
}

#[test]
fn under_any_faults_no_change_is_reported_twice_and_the_reader_ends_right() {
    const HEALTHS: [Health; 5] = {
        use Health::*;
        [Healthy, Healthy, Lagging, Blind, Dead]
    };
    let (mut gaps, mut switches) = (0, 0);
    for seed in 0..200 {
        println!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let count = rng.usize(1..=3);
        let mut cluster = Cluster::new(count, seed);
        cluster.run(2 * SECOND);
        for _ in 0..1500 {
            match rng.u8(..100) {
                0..8 => cluster.toggle(rng.u64(1..=PORTS)),
                8..10 => cluster.link_changed(),
                10..14 => cluster.set(rng.usize(..count), HEALTHS[rng.usize(..HEALTHS.len())]),
                _ => {}
            }
            let before = followed(&cluster);
            cluster.run(STEP);
            switches += usize::from(followed(&cluster) != before);
            // While a watcher that can see is catching up, an open gap stays open.
            assert!(cluster.is_in_gap || cluster.someone_can_see());
            assert!(!(cluster.is_in_gap && cluster.someone_was_always_healthy()));
        }
        cluster.set(rng.usize(..count), Health::Healthy);
        cluster.run(30 * SECOND);

        check_order(&cluster.events);
        gaps += cluster
            .new_events()
            .iter()
            .filter(|name| name.starts_with("gap"))
            .count();
        for port in 1..=PORTS {
            let truth = if cluster.is_down(port) {
                State::Down
            } else {
                State::Up
            };
            assert_eq!(cluster.state(port), truth, "port {port}");
        }
    }
    assert!(
        gaps > 200 && switches > 200,
        "{gaps} gaps, {switches} switches"
    );
}
