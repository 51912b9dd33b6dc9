//! Rates, counters, problems and mutes, from a scripted relay.

use serde_json::json;

use super::*;
use crate::event::{Basis, Mute, Problem, ProblemKind, Rates};
use crate::plumbing::DPU;

fn relay() -> Reader {
    Reader::with(&Options::default(), Interest::everything(), Audience::Relay)
}

/// A view with these rows, which ends with `last`.
fn state(rows: &[Kind], last: Kind) -> Vec<Event> {
    let rows = rows.iter().map(|row| Event::new(origin(1), row.clone()));
    rows.chain(view(1, &[], last)).collect()
}

fn rate(text: &str) -> Kind {
    let rates = Rates::new(text.parse().unwrap(), "4xNDR".parse().ok());
    Kind::cable_row(cable(), Up, rates)
}

fn reading(total: u64) -> Kind {
    let mut fields = serde_json::to_value(cable()).unwrap();
    (fields["event"], fields["end"]) = (json!("cable_counters"), json!("peer"));
    (fields["totals"], fields["window_seconds"]) = (json!({"SymbolErrorCounter": total}), json!(0));
    serde_json::from_value(fields).unwrap()
}

fn problem(key: &str) -> Kind {
    let since = SystemTime::UNIX_EPOCH;
    let problem = Problem::new(ProblemKind::Errors, key.into(), "errors".into(), since);
    Kind::problem_state(problem, true)
}

fn mute(target: &str) -> Kind {
    Kind::Muted(Mute::new(target.into(), SystemTime::UNIX_EPOCH))
}

/// The active and the best rate in the reader's copy.
fn rates(reader: &Reader) -> [Option<String>; 2] {
    let rates = reader
        .copy
        .view(&origin(1))
        .unwrap()
        .rates(&cable())
        .unwrap();
    [rates.active, rates.best].map(|rate| Some(rate?.to_string()))
}

#[test]
fn a_rate_that_changed_is_a_row_and_one_that_the_source_lacks_is_dropped() {
    let mut reader = relay();
    reader.snapshot(&state(&[rate("4xNDR")], synced()));
    assert_eq!(reader.snapshot(&state(&[rate("4xNDR")], synced())), "");
    assert_eq!(reader.event(1, rate("4xNDR")), "");
    assert_eq!(reader.event(1, rate("2xNDR")), "cable_state");
    assert_eq!(
        reader.snapshot(&state(&[rate("1xNDR")], synced())),
        "cable_state"
    );
    assert_eq!(rates(&reader), [Some("1xNDR".into()), Some("4xNDR".into())]);

    reader.snapshot(&state(&[Kind::cable_state(cable(), Up)], synced()));
    assert_eq!(rates(&reader), [None, Some("4xNDR".into())]);
}

#[test]
fn a_cable_that_came_back_narrow_in_a_gap_has_its_rate() {
    let mut reader = relay();
    reader.snapshot(&state(&[rate("4xNDR"), Kind::CableDown(cable())], synced()));
    let events = reader.snapshot(&state(&[rate("1xNDR")], synced()));
    assert_eq!(events, "cable_up, cable_state");
    assert_eq!(rates(&reader), [Some("1xNDR".into()), Some("4xNDR".into())]);
}

#[test]
fn what_a_snapshot_lacks_is_closed_and_what_it_repeats_is_not_reported() {
    let mut reader = relay();
    let first = [
        rate("4xNDR"),
        reading(5),
        mute("a"),
        problem("x"),
        problem("y"),
    ];
    reader.snapshot(&state(&first, synced()));
    assert_eq!(reader.copy.view(&origin(1)).unwrap().counters().count(), 1);
    assert_eq!(reader.snapshot(&state(&first, synced())), "");

    reader.lose_link();
    let second = [rate("4xNDR"), mute("b"), problem("y")];
    assert_eq!(
        reader.snapshot(&state(&second, synced())),
        "unmuted, problem_state, muted, cable_counters, synced"
    );
    assert_eq!(Vec::from_iter(reader.copy.findings()), second[1..]);
    assert_eq!(reader.copy.view(&origin(1)).unwrap().counters().count(), 0);
}

#[test]
fn the_first_mutes_are_no_events_and_those_that_were_missed_are() {
    let mut reader = Reader::new(Interest::everything());
    assert_eq!(
        reader.snapshot(&state(&[mute("a"), problem("x")], synced())),
        "synced"
    );
    assert_eq!(reader.event(1, problem("y")), "");
    assert_eq!(
        reader.snapshot(&state(&[mute("b")], synced())),
        "unmuted, muted"
    );
}

#[test]
fn a_degradation_or_a_restoration_that_was_missed_is_reported_once() {
    let degraded = |text: &str| {
        let mut row = problem("cable");
        if let Kind::ProblemState { problem, .. } = &mut row {
            (problem.kind, problem.cable) = (ProblemKind::Degraded, Some(cable()));
            (problem.rate, problem.expected_rate) = (text.parse().ok(), "4xNDR".parse().ok());
            problem.basis = Some(Basis::Past);
        }
        vec![rate(text), row]
    };
    let mut reader = Reader::new(Interest::everything());
    for (rows, events) in [
        (degraded("2xNDR"), "synced"),
        (degraded("1xNDR"), "cable_degraded"),
        (degraded("1xNDR"), ""),
        (vec![rate("4xNDR")], "cable_restored"),
        (degraded("1xNDR"), "cable_degraded"),
        // This watcher has never seen it faster.
        (vec![rate("1xNDR")], ""),
    ] {
        assert_eq!(reader.snapshot(&state(&rows, synced())), events);
    }
}

#[test]
fn a_reader_that_starts_during_a_gap_has_what_was_last_known() {
    let mut reader = relay();
    let gap = Kind::gap(GapCause::SaSilent);
    reader.snapshot(&state(&[rate("1xNDR"), mute("a"), problem("x")], gap));
    assert!(reader.copy.has_gap());
    assert_eq!(
        Vec::from_iter(reader.copy.findings()),
        [mute("a"), problem("x")]
    );
    assert_eq!(rates(&reader)[0].as_deref(), Some("1xNDR"));
}

#[test]
fn only_a_relay_that_says_so_judges_health() {
    let mut stream = Stream::default();
    for (relay, at_first) in [
        (None, Some(false)),
        (Some(&DPU), Some(false)),
        (Some(&SOCKET), None),
    ] {
        stream.apply(SystemTime::UNIX_EPOCH, Options::default().begin(relay));
        assert_eq!(stream.source_judges_health(), at_first);
    }
    for judges in [true, false] {
        let mut snapshot = Snapshot::new(Roster::for_relay());
        snapshot.judges_health = judges;
        stream.apply(SystemTime::UNIX_EPOCH, Update::Snapshot(snapshot.into()));
        assert_eq!(stream.source_judges_health(), Some(judges));
    }
}
