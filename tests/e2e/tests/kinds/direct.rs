//! The hops that are function calls.

use std::time::Duration;

use dpu_firmware::{Cables, Identity, Journal, News, Receiver, Session};
use ibwatch_client::{Event, Guid, Interest, Kind, Topic, Traps};
use ibwatch_lab::Value;
use sa_core::event as core;
use serde_json::json;

use crate::samples::Sample;
use crate::{Hop, check};

fn line(sample: &Sample) -> Value {
    let mut line = json!({
        "v": 1, "seq": 1, "time": "2026-01-01T00:00:00.000000Z", "device": "up0", "port": 1,
    });
    let fields = sample.fields.as_object().unwrap().clone();
    line.as_object_mut().unwrap().extend(fields);
    line
}

fn event(sample: &Sample) -> Event {
    serde_json::from_value(line(sample)).unwrap()
}

#[test]
fn json_is_read_and_written_unchanged() {
    check(Hop::Json, |sample| {
        let event = event(sample);
        let is_understood = !matches!(event.kind, Kind::Other { .. }) && event.extra.is_empty();
        is_understood
            && event.kind.name() == sample.kind()
            && serde_json::to_value(&event).unwrap() == line(sample)
    });
}

#[test]
fn an_interest_in_everything_matches() {
    let traps = Traps::from_topics([Topic::AllTraps, Topic::Vendor]).unwrap();
    let interest = Interest::traps(traps)
        .with_srp_targets()
        .with_cables()
        .with_early_warning();
    check(Hop::Interest, |sample| {
        interest.matches(&event(sample).kind)
    });
}

#[test]
fn the_cores_event_becomes_the_same_kind() {
    check(Hop::Core, |sample| {
        let kind = sample.core.as_ref().and_then(Kind::from_core);
        kind.is_some_and(|kind| kind.name() == sample.kind())
    });
}

#[test]
fn a_dpu_agent_passes_the_cores_event_on_unchanged() {
    check(Hop::Dpu, |sample| {
        sample
            .core
            .as_ref()
            .is_some_and(|event| through_an_agent(event).contains(event))
    });
}

/// What the reader of an agent gets if the agent has recorded only `event`.
fn through_an_agent(event: &core::Event) -> Vec<core::Event> {
    let journal = Journal::<8, 8, Cables<8, 8>>::new();
    journal.begin(&Identity::new(1, "mlx5_0", 1, Guid(1)));
    journal.record(Duration::from_secs(1), event);

    let (mut session, mut receiver) = (Session::default(), Receiver::default());
    session.handle_input(&receiver.request()).unwrap();
    let mut stream = [0; 4096];
    let mut free = &mut stream[..];
    session.transmit(&journal, &mut free).unwrap();
    let unused = free.len();

    let sent = &stream[..stream.len() - unused];
    let news = sent.iter().filter_map(|&byte| receiver.push(byte));
    news.filter_map(|news| match news.unwrap() {
        News::Event { event, .. } => Some(event),
        other => other.row().map(Into::into),
    })
    .collect()
}
