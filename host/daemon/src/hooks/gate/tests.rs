use std::time::Duration;

use ibwatch_client::event::PortChange;
use ibwatch_client::{Gid, Roster};
use serde_json::{Value, json};

use super::*;

/// A gate on a clock of whole seconds, in a fabric of 1,000 ports.
struct Fixture<'a> {
    gate: Gate<'a>,
    roster: Roster,
    now: Instant,
    seq: u64,
}

fn hook() -> Hook {
    let mut hook = Hook::new("test".into(), "true".into());
    hook.events.push("port_up".into());
    hook
}

impl<'a> Fixture<'a> {
    fn new(hook: &'a Hook) -> Self {
        let mut fixture = Self {
            gate: Gate::new(hook, 0, Restored::New(Vec::new())),
            roster: Roster::default(),
            now: Instant::now(),
            seq: 0,
        };
        fixture.synced(1);
        fixture
    }

    fn send(&mut self, mut event: Value) {
        self.seq += 1;
        let envelope = json!({"v": 1, "seq": self.seq, "time": "2026-01-01T00:00:00Z", "device": "d", "port": 1});
        for (name, value) in envelope.as_object().unwrap() {
            event
                .as_object_mut()
                .unwrap()
                .entry(name)
                .or_insert(value.clone());
        }
        let line = Line {
            seq: self.seq,
            json: format!("{} {}", event["event"].as_str().unwrap(), event["lid"]).into(),
        };
        let event = serde_json::from_value(event).unwrap();
        self.roster.apply(&event);
        self.gate.take(self.now, &event, line);
    }

    /// Sends events of one cable or one incident, each after its problem's row. `errors_end` is
    /// only a row.
    fn problems(&mut self, steps: &str, muted: bool) {
        for step in steps.split_whitespace() {
            let (event, kind, state) = match step {
                "cable_degraded" => (step, "degraded", "open"),
                "cable_restored" => (step, "degraded", "closed"),
                "cable_errors" => (step, "errors", "open"),
                "errors_end" => ("", "errors", "closed"),
                "flapping" => (step, "flapping", "open"),
                _ => ("incident", "cable", step),
            };
            let mut fields = json!({"kind": kind, "state": state, "open": state == "open", "key": kind, "id": 1, "summary": "s",
                "since": "2026-01-01T00:00:00Z", "guids": [], "hosts": [], "muted": muted, "lid": 1,
                "switch_guid": "0x1", "switch_port": 1, "peer_guid": "0x2", "peer_port": 1});
            let details = json!({"width": "1x", "speed": "HDR", "expected_width": "4x", "expected_speed": "HDR",
                "basis": "past", "end": "switch", "counters": {}, "count": 5, "window_seconds": 60.0});
            let details = details.as_object().unwrap().clone();
            fields.as_object_mut().unwrap().extend(details);
            let row = (event != "incident").then_some("problem_state");
            for name in row.into_iter().chain([event]).filter(|it| !it.is_empty()) {
                fields["event"] = name.into();
                self.send(fields.clone());
            }
        }
    }

    /// What the gate releases while nothing is muted.
    fn unmuted(&mut self) -> Vec<String> {
        let lines = self.gate.withheld.take_unmuted(&Muted::new(&self.roster));
        lines.iter().map(|it| it.json.replace(" 1", "")).collect()
    }

    fn port(&mut self, kind: &str, n: u32) {
        let (gid, guid) = (format!("fe80::{n:x}"), format!("{n:#x}"));
        self.send(json!({"event": kind, "source": "report", "cause": "partition", "gid": gid, "guid": guid, "lid": n}));
    }

    fn synced(&mut self, port: u8) {
        self.send(json!({"event": "synced", "port": port, "ports": 1, "changes": 0, "blind_seconds": 0.0}));
    }

    fn gap(&mut self) {
        self.send(json!({"event": "gap", "cause": "sa_silent"}));
    }

    fn after(&mut self, seconds: u64) -> Vec<String> {
        self.now += Duration::from_secs(seconds);
        let due = self.gate.poll(self.now, 1000);
        let wanted = due.iter().filter(|passed| passed.is_wanted);
        wanted.map(|passed| passed.line.json.to_string()).collect()
    }
}

const NOTHING: [&str; 0] = [];

#[test]
fn a_port_that_returns_in_time_fires_nothing() {
    let hook = hook();
    let mut fixture = Fixture::new(&hook);
    fixture.port("port_down", 1);
    fixture.port("port_down", 2);
    assert_eq!(fixture.after(9), NOTHING);
    fixture.port("port_up", 1);
    assert_eq!(fixture.after(1), ["port_down 2"]);
    assert_eq!(fixture.after(100), NOTHING);
}

#[test]
fn both_edges_are_held_from_the_last_change() {
    let hook = hook();
    let mut fixture = Fixture::new(&hook);
    for kind in ["port_down", "port_up", "port_down"] {
        fixture.port(kind, 1);
        assert_eq!(fixture.after(9), NOTHING);
    }
    assert_eq!(
        fixture.gate.poll_at(),
        Some(fixture.now + Duration::from_secs(1))
    );
    assert_eq!(fixture.after(1), ["port_down 1"]);
    for kind in ["port_up", "port_down", "port_up"] {
        fixture.port(kind, 1);
        assert_eq!(fixture.after(9), NOTHING);
    }
    assert_eq!(fixture.after(1), ["port_up 1"]);
}

#[test]
fn without_a_hold_time_every_change_fires() {
    let mut hook = hook();
    hook.hold = Duration::ZERO;
    let mut fixture = Fixture::new(&hook);
    fixture.port("port_down", 1);
    fixture.port("port_up", 1);
    assert_eq!(fixture.after(0), ["port_down 1", "port_up 1"]);
}

#[test]
fn a_gap_keeps_a_death_back_until_it_is_confirmed() {
    let hook = hook();
    let mut fixture = Fixture::new(&hook);
    fixture.port("port_down", 1);
    fixture.port("port_down", 2);
    fixture.gap();
    assert_eq!(fixture.after(100), NOTHING);
    assert_eq!(fixture.gate.poll_at(), None);
    fixture.port("port_up", 1);
    fixture.synced(1);
    assert_eq!(fixture.after(0), ["port_down 2"]);
}

#[test]
fn a_death_follows_its_subnet_to_another_local_port() {
    let hook = hook();
    let mut fixture = Fixture::new(&hook);
    fixture.port("port_down", 1);
    fixture.gap();
    fixture.send(json!({"event": "handover", "port": 2, "from": {"device": "d", "port": 1}}));
    assert_eq!(fixture.after(100), NOTHING);
    fixture.synced(2);
    assert_eq!(fixture.after(0), ["port_down 1"]);
}

#[test]
fn a_handover_without_a_gap_does_not_stop_the_hook() {
    let hook = hook();
    let mut fixture = Fixture::new(&hook);
    fixture.port("port_down", 1);
    fixture.send(json!({"event": "handover", "port": 2, "from": {"device": "d", "port": 1}}));
    assert_eq!(fixture.after(10), ["port_down 1"]);
}

#[test]
fn what_a_retired_port_saw_is_not_held_for_ever() {
    let hook = hook();
    let mut fixture = Fixture::new(&hook);
    fixture.port("port_down", 1);
    fixture.send(json!({"event": "retired"}));
    assert_eq!(fixture.after(100), NOTHING);
    assert_eq!(fixture.gate.oldest(), None);
}

#[test]
fn nothing_fires_on_the_way_into_or_out_of_unknown() {
    let hook = hook();
    let mut fixture = Fixture::new(&hook);
    fixture.port("port_down", 1);
    fixture.port("port_unknown", 1);
    fixture.port("port_unknown", 2);
    assert_eq!(fixture.after(100), NOTHING);
    fixture.port("port_up", 1);
    fixture.port("port_up", 2);
    assert_eq!(fixture.after(100), NOTHING);
}

#[test]
fn a_port_that_returns_with_another_lid_is_given_to_the_hook_that_got_its_death() {
    let mut hook = hook();
    hook.targets = vec!["lid:1".parse().unwrap()];
    let mut fixture = Fixture::new(&hook);
    (1..=2).for_each(|n| fixture.port("port_down", n));
    assert_eq!(fixture.after(10), ["port_down 1"]);
    for n in 1..=2 {
        let (gid, guid) = (format!("fe80::{n}"), format!("0x{n}"));
        fixture.send(json!({"event": "port_up", "source": "report", "gid": gid, "guid": guid, "lid": 10 + n}));
    }
    assert_eq!(fixture.after(10), ["port_up 11"]);
}

#[test]
fn the_breaker_counts_the_whole_fabric_and_closes_once_it_has_recovered() {
    let mut hook = hook();
    hook.targets = vec!["lid:1".parse().unwrap(), "lid:2".parse().unwrap()];
    let mut fixture = Fixture::new(&hook);
    (1..=100).for_each(|n| fixture.port("port_down", n));
    assert_eq!(fixture.after(1), NOTHING);
    assert!(!fixture.gate.breaker.is_tripped());
    fixture.port("port_down", 101);
    assert_eq!(fixture.after(10), NOTHING);
    assert_eq!(fixture.after(1000), NOTHING);
    assert!(fixture.gate.breaker.is_tripped());

    (2..=101).for_each(|n| fixture.port("port_up", n));
    assert_eq!(fixture.after(0), NOTHING);
    assert_eq!(fixture.after(59), NOTHING);
    assert_eq!(fixture.after(1), ["port_down 1"]);
}

#[test]
fn deaths_far_apart_do_not_trip_the_breaker_but_a_share_of_the_fabric_does() {
    let mut hook = hook();
    hook.breaker.percent = 1;
    let mut fixture = Fixture::new(&hook);
    for round in 0..3 {
        (1..=10).for_each(|n| fixture.port("port_down", 10 * round + n));
        assert_eq!(fixture.after(10).len(), 10);
        fixture.after(60);
    }
    (101..=111).for_each(|n| fixture.port("port_down", n));
    assert_eq!(fixture.after(10), NOTHING);
}

#[test]
fn ever_new_guids_fill_no_table_beyond_its_cap() {
    let hook = hook();
    let (mut gate, now) = (
        Gate::new(&hook, 0, Restored::New(Vec::new())),
        Instant::now(),
    );
    let origin = Origin {
        device: "d".into(),
        port: 1,
    };
    let total = 5 * MAX_TRACKED as u64;
    for seq in 1..=total {
        let peer = Peer::new(Gid::new(Gid::DEFAULT_PREFIX, Guid(seq)));
        let event = Event::new(origin.clone(), Kind::PortDown(PortChange::new(peer, None)));
        gate.take(
            now,
            &event,
            Line {
                seq,
                json: "".into(),
            },
        );
    }
    let sizes = [
        gate.held.len(),
        gate.held_at.len(),
        gate.breaker.recent_deaths(),
    ];
    assert_eq!(sizes, [MAX_TRACKED; 3]);
    assert!(gate.settled.len() <= 2 * MAX_TRACKED);
    assert_eq!(gate.dropped, total - MAX_TRACKED as u64);
}

#[test]
fn deaths_whose_runs_failed_do_not_trip_the_breaker_after_a_restart() {
    let hook = hook();
    // If the file has lost states, an unsure port may never have passed the breaker.
    for (has_lost_some, given) in [(false, 150), (true, 0)] {
        let states = (1..=150).map(|n| (Guid(n), Settled::Unsure)).collect();
        let saved = Restored::Saved {
            states,
            has_lost_some,
        };
        let mut fixture = Fixture::new(&hook);
        fixture.gate = Gate::new(&hook, 151, saved);
        (1..=150).for_each(|n| fixture.port("port_down", n));
        fixture.synced(1);
        assert_eq!(fixture.after(10).len(), given);
    }
}

#[test]
fn a_mute_ends_with_the_newest_event_of_each_problem_unless_it_came_and_went() {
    let all = "cable_degraded cable_restored cable_errors flapping incident";
    for (wanted, before, during, expected) in [
        (all, "cable_degraded", "cable_restored", "cable_restored"),
        (
            all,
            "cable_degraded",
            "cable_degraded cable_restored",
            "cable_restored",
        ),
        (
            all,
            "cable_degraded",
            "cable_restored cable_degraded cable_restored",
            "cable_restored",
        ),
        (
            all,
            "",
            "flapping cable_degraded cable_errors cable_degraded",
            "flapping cable_errors cable_degraded",
        ),
        (
            all,
            "",
            "cable_degraded cable_errors cable_restored errors_end",
            "",
        ),
        (
            all,
            "cable_degraded cable_restored",
            "cable_degraded cable_restored",
            "",
        ),
        ("cable_degraded", "", "cable_degraded cable_restored", ""),
        (
            "cable_restored",
            "cable_degraded",
            "cable_restored",
            "cable_restored",
        ),
        (all, "", "open", "incident"),
        (all, "", "open open closed", ""),
        (all, "open", "open closed", "incident"),
    ] {
        let mut hook = hook();
        hook.events = wanted.split(' ').map(Into::into).collect();
        for has_restarted in [false, true] {
            let mut fixture = Fixture::new(&hook);
            fixture.unmuted();
            fixture.problems(before, false);
            fixture.after(0);
            if has_restarted {
                fixture.gate = Gate::new(&hook, fixture.seq, Restored::New(Vec::new()));
                fixture.unmuted();
            }
            fixture.problems(during, true);
            assert_eq!(fixture.after(0), NOTHING);
            assert_eq!(fixture.unmuted().join(" "), expected, "{before}; {during}");
            assert_eq!(fixture.unmuted(), NOTHING);
        }
    }
}
