mod health;
mod relayed;

use std::time::{Duration, Instant, UNIX_EPOCH};

use ibwatch_client::{Event, Kind, Options, Roster, Status};

use super::{Now, Sequencer};
use crate::saved::SavedState;
use crate::snapshot::state_section;

const SUBSCRIBED: &str = r#""event":"subscribed","sm_lid":1,"traps":[65]"#;
const SYNCED: &str = r#""event":"synced","ports":0,"changes":0,"blind_seconds":0.0"#;

fn at(seconds: u64) -> Now {
    Now {
        instant: Instant::now(),
        time: UNIX_EPOCH + Duration::from_secs(seconds),
    }
}

fn port(kind: &str, n: u8, rest: &str) -> String {
    format!(r#""event":"{kind}","gid":"fe80::{n}","guid":"{n:#018x}","lid":{n},{rest}"#)
}

fn row(n: u8) -> String {
    port("port_state", n, r#""type":"switch","state":"up""#)
}

fn cable(state: &str) -> String {
    let ends = r#""switch_guid":"0x1","switch_port":1,"peer_guid":"0x2","peer_port":1"#;
    format!(r#""event":"cable_state",{ends},"state":"{state}""#)
}

/// Admits events of one local port at second 100, and returns the output.
fn admit(sequencer: &mut Sequencer, local_port: u8, events: &[&str]) -> Vec<Event> {
    for fields in events {
        let envelope = r#""v":1,"seq":1,"time":"1970-01-01T00:01:40Z","device":"d""#;
        let json = format!(r#"{{{envelope},"port":{local_port},{fields}}}"#);
        sequencer.admit(serde_json::from_str(&json).unwrap(), at(100));
    }
    sequencer.take_events()
}

fn names(events: &[Event]) -> Vec<&str> {
    events.iter().map(|event| event.kind.name()).collect()
}

fn synced() -> Sequencer {
    let mut sequencer = Sequencer::new(SavedState::default());
    let events = [SUBSCRIBED, &row(1), &row(2), &cable("up"), SYNCED];
    assert_eq!(admit(&mut sequencer, 1, &events).len(), 5);
    sequencer
}

fn restarted(previous: &Sequencer, saved_at: u64) -> Sequencer {
    let mut sequencer = Sequencer::new(previous.save(at(saved_at)));
    sequencer.start(at(90));
    sequencer
}

#[test]
fn only_rows_that_the_roster_has_are_dropped() {
    let down = port("port_down", 2, r#""source":"report""#);
    let events = [&row(1), &cable("up"), &cable("down"), &down, &down, &row(2)];
    let output = admit(&mut synced(), 1, &events.map(String::as_str));
    let expected = ["cable_state", "port_down", "port_down", "port_state"];
    assert_eq!(names(&output), expected);
    assert!(output.iter().map(|event| event.seq).eq(6..=9));
}

#[test]
fn the_downtime_is_one_gap_that_synced_measures() {
    let (crashed, mut stopped) = (synced(), synced());
    stopped.stop(at(40));
    for (previous, added) in [(crashed, &["gap"][..]), (stopped, &[])] {
        let mut sequencer = restarted(&previous, 40);
        assert_eq!(names(&sequencer.take_events()), added);
        let output = admit(&mut sequencer, 1, &[SYNCED]);
        assert!(matches!(output[0].kind, Kind::Synced { blind, .. } if blind.as_secs() == 60));
    }
}

#[test]
fn a_reader_gets_the_rows_of_a_view_that_was_dormant_when_it_connected() {
    let mut previous = synced();
    admit(&mut previous, 2, &[SUBSCRIBED, &row(3), SYNCED]);
    let mut sequencer = restarted(&previous, 40);
    admit(&mut sequencer, 1, &[SUBSCRIBED, SYNCED]);
    let mut stream: Vec<_> = state_section(sequencer.roster(), 0, false, true).collect();
    stream.extend(admit(&mut sequencer, 2, &[SUBSCRIBED, &row(3), SYNCED]));
    let mut reader = Roster::for_relay();
    stream.iter().for_each(|event| reader.apply(event));
    assert_eq!(reader.nodes().count(), 3);
    assert!(reader.nodes().eq(sequencer.roster().nodes()));
}

#[test]
fn the_position_in_an_upstream_journal_is_kept_only_for_that_journal() {
    let mut sequencer = synced();
    admit(
        &mut sequencer,
        1,
        &[&format!(r#"{},"journal_seq":7"#, row(1))],
    );
    let mut position_after = |elected, journal: Option<&str>| {
        let (mut status, mut options) = (Status::default(), Options::default());
        (status.elected, status.journal) = (elected, journal.map(String::from));
        sequencer.observe_status(&status);
        restarted(&sequencer, 40).fill_options(&mut options);
        options.journal.zip(options.after)
    };
    assert_eq!(position_after(true, Some("a")), Some(("a".into(), 7)));
    assert_eq!(position_after(false, None), Some(("a".into(), 7)));
    assert_eq!(position_after(true, Some("b")), None);
}

#[test]
fn a_forgotten_adapter_names_its_host_after_another_has_taken_its_switch_port() {
    let adapter = |n, state| {
        let fields = format!(r#""name":"gpu1 HCA-1","type":"ca","state":"{state}""#);
        port("port_state", n, &fields)
    };
    let (old, new) = (adapter(2, "down"), adapter(3, "up"));
    let cables = [cable("down"), cable("up").replace("0x2", "0x3")];
    let mut sequencer = Sequencer::new(SavedState::default());
    let events = [
        SUBSCRIBED,
        &row(1),
        &old,
        &new,
        &cables[0],
        &cables[1],
        SYNCED,
    ];
    admit(&mut sequencer, 1, &events);
    sequencer
        .forget(&["0x2".parse().unwrap()], at(100))
        .unwrap();
    let output = sequencer.take_events();
    assert_eq!(names(&output), ["port_forgotten"]);
    assert_eq!(output[0].extra["host_names"], serde_json::json!(["gpu1"]));
}
