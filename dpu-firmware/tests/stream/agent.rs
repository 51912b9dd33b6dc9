//! The agent on the simulated fabric.

use std::time::Duration;

use dpu_firmware::{Agent, Journal, News};
use ibwatch_sim::{Config, Fabric, Scenario};
use sa_core::event::{Event, EventKind};
use sa_core::memory::{Growing, Memory, Tables};
use sa_core::time::Instant;
use sa_core::traps::{Topic, Traps};
use sa_core::wire::Dialect;

use crate::{Reader, events, journal};

struct Heap;

impl Memory for Heap {
    type Table<T: Copy + Default + 'static> = Growing<Vec<T>>;
}

/// Runs an agent for so long, and returns the core's own events and a reader's news.
fn run(fabric: &Fabric, seconds: u64) -> (Vec<Event>, Vec<News>) {
    let journal: Box<Journal<64, 256>> = Box::new(journal());
    let traps = Traps::from_topics([Topic::AllTraps, Topic::Vendor]).unwrap();
    let mut now = Instant::ZERO;
    let mut agent =
        Agent::<Heap, 64, 256>::new(now, Default::default(), Tables::default(), &traps, &journal);
    agent.warn_early(now);
    let mut link = fabric.attach(fabric.local_ports()[0].guid).unwrap();
    let (mut reader, mut told, mut news) = (Reader::connected(), Vec::new(), Vec::new());
    while now < Instant::ZERO + Duration::from_secs(seconds) {
        fabric.advance(now);
        let observe = |event: &Event| told.push(event.clone());
        agent.run(now, Duration::ZERO, &mut link, observe).unwrap();
        news.extend(reader.read(&journal));
        now = agent
            .poll_at()
            .min(fabric.poll_at())
            .max(now + Duration::from_micros(1));
    }
    (told, news)
}

#[test]
fn a_reader_gets_exactly_the_cores_events_in_either_dialect() {
    for dialect in [Dialect::InfiniBand, Dialect::OmniPath] {
        let (mut told, news) = run(&Scenario::TOUR.build(dialect, 1), 30);
        told.retain(|event| {
            !matches!(
                event.kind,
                EventKind::PortRow(..)
                    | EventKind::Stalled(_)
                    | EventKind::CableRow(..)
                    | EventKind::CableUp(_)
                    | EventKind::CableDown(_)
                    | EventKind::CableBounced { .. }
            )
        });
        assert!(
            told.iter()
                .any(|event| matches!(event.kind, EventKind::PortDown(_)))
        );
        assert_eq!(events(&news), told);
    }
}

#[test]
fn a_quiet_fabric_gives_a_heartbeat_each_second() {
    let (_, news) = run(&Fabric::new(&Config::default()).unwrap(), 20);
    let is_healthy =
        |news: &&News| matches!(news, News::Heartbeat(status) if status.synced && status.complete);
    assert_eq!(news.iter().filter(is_healthy).count(), 20);
}
