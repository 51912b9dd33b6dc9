//! Rates, error counters and suspects. As with `version_1.hex`, never change a line of `health.hex`.

use std::time::Duration;

use dpu_firmware::News;
use ibwatch_sim::Action;
use sa_core::event::{ClearedCause, ErrorCounter, ErrorReading, Event, EventKind, Evidence};
use sa_core::time::Instant;

use crate::rig::Rig;
use crate::{Reader, cable, events, from_hex, journal, journal_with_cables, port, record};

fn suspects() -> [Event; 3] {
    let (cable, port) = (cable(9, 0x30), port(0xa1));
    let switch = cable.switch;
    [
        (
            EventKind::PortSuspect { port, switch },
            Some(Evidence::Silence),
        ),
        (EventKind::CableSuspect(cable), Some(Evidence::Counter)),
        (EventKind::CableCleared(cable, ClearedCause::Gap), None),
    ]
    .map(|(kind, evidence)| {
        let mut event = Event::from(kind);
        event.evidence = evidence;
        event
    })
}

fn rate(text: &str) -> EventKind {
    EventKind::CableRate {
        cable: cable(9, 0x30),
        active: text.parse().unwrap(),
        enabled: "4xXDR".parse().ok(),
    }
}

fn reading(total: u64, rise: u64) -> EventKind {
    let mut reading = ErrorReading::new(cable(9, 0x30), true);
    reading.totals[ErrorCounter::PortRcvErrors] = total;
    reading.rise[ErrorCounter::PortRcvErrors] = rise;
    reading.stuck[ErrorCounter::PortRcvErrors] = if total == 0xffff { total } else { 0 };
    reading.window = Duration::from_secs(60);
    EventKind::CableCounters(reading)
}

fn rows(news: &[News]) -> Vec<EventKind> {
    news.iter().filter_map(News::row).collect()
}

#[test]
fn the_agent_writes_the_fixture_and_the_reader_reads_it() {
    let journal = journal_with_cables::<8, 8>();
    for event in suspects() {
        journal.record(Duration::ZERO, &event);
    }
    let samples = [rate("1xHDR"), reading(0xffff, 7)];
    samples.iter().for_each(|row| record(&journal, row.clone()));
    let fixture = from_hex(include_str!("health.hex")).concat();
    let bytes = Reader::connected().bytes(&journal, usize::MAX);
    assert_eq!(bytes, fixture);

    let news = Reader::connected().take(&fixture);
    assert_eq!(events(&news), suspects());
    assert_eq!(rows(&news), samples);
}

#[test]
fn a_cable_keeps_its_rate_until_it_goes_down() {
    let (journal, cable) = (journal_with_cables::<8, 8>(), cable(9, 0x30));
    record(&journal, rate("4xNDR"));
    record(&journal, EventKind::CableRow(cable, true));
    let mut reader = Reader::connected();
    assert_eq!(rows(&reader.read(&journal)), [rate("4xNDR")]);
    record(&journal, rate("2xNDR"));
    assert_eq!(rows(&reader.read(&journal)), [rate("2xNDR")]);

    record(&journal, EventKind::CableDown(cable));
    record(&journal, EventKind::CableUp(cable));
    let rows = rows(&Reader::connected().read(&journal));
    assert_eq!(rows, [EventKind::CableRow(cable, true)]);
}

#[test]
fn readings_stay_out_of_the_ring_and_are_sent_only_when_they_change() {
    let (journal, mut reader) = (journal_with_cables::<1, 8>(), Reader::connected());
    reader.read(&journal);
    for (total, rise, is_sent) in [
        (0, 0, false),
        (5, 5, true),
        (5, 0, true),
        (5, 0, false),
        (0, 0, true),
    ] {
        record(&journal, reading(total, rise));
        let news = reader.read(&journal);
        assert_eq!(news.len(), usize::from(is_sent));
        assert_eq!(rows(&news).pop(), is_sent.then(|| reading(total, rise)));
    }
}

#[test]
fn a_journal_without_room_for_cables_carries_no_rates_or_counters() {
    let journal = journal::<4, 4>();
    for kind in [rate("4xNDR"), reading(5, 5)] {
        record(&journal, kind);
    }
    let news = Reader::connected().read(&journal);
    assert!(matches!(news[1..], [News::Heartbeat(_)]));
}

#[test]
fn an_agent_that_is_asked_to_finds_a_narrowed_cable_and_a_rise_of_errors() {
    let mut rig = Rig::on(ibwatch_sim::Fabric::new(&Default::default()).unwrap());
    rig.agent.read_rates(Instant::ZERO);
    rig.agent
        .read_counters(Instant::ZERO, Duration::from_secs(2));
    rig.agent.warn_early(Instant::ZERO);
    rig.run_for(5.0);
    rig.take(0);
    let (narrow, noisy) = (rig.guid("gpu003"), rig.guid("gpu004"));
    let (rate, counter) = ("1xHDR".parse().unwrap(), ErrorCounter::SymbolError);
    rig.apply(Action::SetRate(narrow, 1, rate));
    rig.apply(Action::AddErrors(noisy, 1, counter, 5000));
    rig.run_for(10.0);
    let news = rig.take(0);
    assert!(news.iter().any(|news| {
        matches!(news, News::CableRate { cable, active, .. } if (cable.peer.guid, *active) == (narrow, rate))
    }));
    assert!(news.iter().any(|news| {
        matches!(news, News::Counters(it) if it.cable.peer.guid == noisy && it.rise[counter] == 5000)
    }));
    assert!(matches!(news.last(), Some(News::Heartbeat(status)) if status.reads_counters));
}
