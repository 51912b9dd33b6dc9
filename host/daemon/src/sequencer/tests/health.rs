//! The judgement of health, and replaced adapters.

use ibwatch_insight::{Expectations, Health, Verdict};

use super::*;

fn adapter(n: u8, name: &str, state: &str) -> String {
    let fields = format!(r#""type":"ca","name":"{name}","state":"{state}""#);
    port("port_state", n, &fields)
}

/// The cable from a port of switch 1 to adapter `n`. One that is up runs at `rate`.
fn link(switch_port: u8, n: u8, state: &str, rate: &str) -> String {
    let switch = format!(r#""switch_guid":"0x1","switch_port":{switch_port}"#);
    let peer = format!(r#""peer_guid":"{n:#x}","peer_port":1"#);
    format!(r#""event":"cable_state",{switch},{peer},"state":"{state}","rate":"{rate}""#)
}

fn judging(mut sequencer: Sequencer) -> Sequencer {
    sequencer.enable_insight(Default::default(), Default::default());
    sequencer.expect(Expectations::default());
    sequencer.take_events();
    sequencer
}

/// Hosts `a2` and `a3` on ports 2 and 3 of a switch, and the events up to `synced`.
fn started(rate: &str) -> (Sequencer, Vec<Event>) {
    let mut sequencer = judging(Sequencer::new(SavedState::default()));
    let rows = [
        row(1),
        adapter(2, "a2 mlx5_0", "up"),
        adapter(3, "a3 mlx5_0", "up"),
        link(2, 2, "up", rate),
        link(3, 3, "up", "4xHDR"),
    ];
    admit(&mut sequencer, 1, &[SUBSCRIBED]);
    admit(&mut sequencer, 1, &rows.each_ref().map(String::as_str));
    let events = admit(&mut sequencer, 1, &[SYNCED]);
    (sequencer, events)
}

/// Admits `events`, and returns all that is added until nothing more is due.
fn concluded(sequencer: &mut Sequencer, events: &[String]) -> Vec<Event> {
    admit(
        sequencer,
        1,
        &Vec::from_iter(events.iter().map(String::as_str)),
    );
    while let Some(instant) = sequencer.due_at() {
        sequencer.conclude(Now { instant, ..at(100) });
    }
    sequencer.take_events()
}

fn verdict(sequencer: &Sequencer) -> Verdict {
    Health::of(sequencer.roster(), at(100).time)
        .report(&[])
        .state
}

#[test]
fn the_first_judgement_precedes_synced_and_a_restart_repeats_nothing() {
    let (sequencer, events) = started("1xHDR");
    assert_eq!(
        names(&events),
        ["problem_state", "synced", "cable_degraded"]
    );
    assert_eq!(verdict(&sequencer), Verdict::Problem);

    let mut next = judging(restarted(&sequencer, 100));
    admit(&mut next, 1, &[SUBSCRIBED, &link(2, 2, "up", "1xHDR")]);
    assert_eq!(names(&admit(&mut next, 1, &[SYNCED])), ["synced"]);
    assert!(next.roster().problems().eq(sequencer.roster().problems()));
    let events = concluded(&mut next, &[link(2, 2, "up", "4xHDR")]);
    assert_eq!(names(&events), ["problem_state", "cable_restored"]);

    let mut partial = restarted(&sequencer, 100);
    partial.close_problems(at(100));
    assert_eq!(partial.roster().problems().count(), 0);
}

#[test]
fn a_replaced_adapter_is_retired_and_one_that_is_only_displaced_is_not() {
    let death = [adapter(2, "a2 mlx5_0", "down"), link(2, 2, "down", "4xHDR")];
    let forgotten = |events: Vec<Event>| {
        let mut events = events.into_iter();
        events.find(|event| matches!(event.kind, Kind::PortForgotten(_)))
    };
    let (mut sequencer, _) = started("4xHDR");
    concluded(&mut sequencer, &death);
    let new = [adapter(4, "a2 mlx5_0", "up"), link(2, 4, "up", "4xHDR")];
    let event = forgotten(concluded(&mut sequencer, &new)).unwrap();
    assert_eq!(event.kind.peer().unwrap().guid.0, 2);
    assert_eq!(event.extra["replaced_by"], "0x0000000000000004");
    assert_eq!(event.extra["host_names"][0], "a2");
    assert_eq!(verdict(&sequencer), Verdict::Healthy);

    let (mut sequencer, _) = started("4xHDR");
    concluded(&mut sequencer, &death);
    let moved = [link(3, 3, "down", "4xHDR"), link(2, 3, "up", "4xHDR")];
    assert!(forgotten(concluded(&mut sequencer, &moved)).is_none());
    assert_eq!(verdict(&sequencer), Verdict::Problem);
}
