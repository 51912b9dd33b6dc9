//! The journal's cables, and where they come in the stream.

use std::collections::HashMap;

use dpu_firmware::News;
use proptest::prelude::*;
use sa_core::event::{EventKind, State};

use crate::{Reader, cable, cable_rows, journal, journal_with_cables, port, record, seeded};

fn outline(news: &[News]) -> Vec<&'static str> {
    let name = |news: &News| match news {
        News::Hello { .. } => "hello",
        News::Lost(_) => "lost",
        News::Event { .. } => "event",
        News::Row(..) => "port",
        News::Cable(..) => "cable",
        News::Heartbeat(_) => "heartbeat",
        other => panic!("{other:?}"),
    };
    news.iter().map(name).collect()
}

#[test]
fn all_cables_follow_the_ports_after_a_hello_or_an_overrun_and_new_ones_as_they_are_learnt() {
    let journal = journal_with_cables::<1, 8>();
    record(&journal, EventKind::CableRow(cable(1, 1), true));
    record(&journal, EventKind::PortRow(port(1), State::Up));
    let mut reader = Reader::connected();
    assert_eq!(
        outline(&reader.read(&journal)),
        ["hello", "port", "cable", "heartbeat"]
    );

    record(&journal, EventKind::CableRow(cable(2, 2), true));
    assert_eq!(reader.read(&journal), [News::Cable(cable(2, 2), true)]);

    record(&journal, EventKind::CableDown(cable(1, 1)));
    record(&journal, EventKind::CableDown(cable(2, 2)));
    let news = reader.read(&journal);
    assert_eq!(
        outline(&news),
        ["lost", "event", "port", "cable", "cable", "heartbeat"]
    );
    assert_eq!(
        cable_rows(&news),
        [(cable(1, 1), false), (cable(2, 2), false)]
    );
}

#[test]
fn a_journal_without_room_for_cables_carries_none_and_says_so() {
    let journal = journal::<4, 4>();
    record(&journal, EventKind::CableRow(cable(1, 1), true));
    record(&journal, EventKind::CableDown(cable(1, 1)));
    let news = Reader::connected().read(&journal);
    assert!(matches!(&news[1..], [News::Heartbeat(status)] if !status.has_cables));
}

#[test]
fn in_a_full_table_a_new_cable_evicts_one_that_is_down_or_gets_no_row() {
    let journal = journal_with_cables::<8, 3>();
    record(&journal, EventKind::CableDown(cable(1, 1)));
    (2..=4).for_each(|port| record(&journal, EventKind::CableUp(cable(port, 1))));
    let news = Reader::connected().read(&journal);
    assert_eq!(
        cable_rows(&news),
        [(cable(3, 1), true), (cable(2, 1), true)]
    );
    assert_eq!(crate::events(&news).len(), 4);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_table_that_keeps_evicting_agrees_with_a_plain_list(
        changes in prop::collection::vec((0..40u8, prop::bool::weighted(0.3)), 0..200),
    ) {
        let journal = journal_with_cables::<1, 20>();
        let mut list = Vec::new();
        for (port, is_up) in changes {
            let row = (cable(port / 2, (port % 2).into()), is_up);
            record(&journal, EventKind::CableRow(row.0, is_up));
            match list.iter().position(|(known, _)| *known == row.0) {
                Some(at) => list[at] = row,
                None if list.len() < 19 => list.push(row),
                None => list.iter_mut().filter(|(_, is_up)| !is_up).take(1).for_each(|old| *old = row),
            }
        }
        prop_assert_eq!(cable_rows(&Reader::connected().read(&journal)), list);
    }

    #[test]
    fn a_slow_reader_has_every_cable_right_at_the_last_heartbeat(
        steps in prop::collection::vec((0..12u8, 0..3u8, 0..60usize), 0..80),
    ) {
        let journal = journal_with_cables::<4, 16>();
        let (mut reader, mut truth, mut news) = (Reader::connected(), HashMap::new(), Vec::new());
        for (port, change, limit) in steps {
            let cable = cable(port, 1);
            record(&journal, match change {
                0 => EventKind::CableDown(cable),
                1 => EventKind::CableUp(cable),
                _ => EventKind::CableRow(cable, true),
            });
            truth.insert(cable, change > 0);
            let bytes = reader.bytes(&journal, limit);
            news.extend(reader.take(&bytes));
        }
        journal.beat();
        news.extend(reader.read(&journal));
        prop_assert!(matches!(news.last(), Some(News::Heartbeat(_))));
        let change = |news| match news {
            News::Cable(cable, is_up) => Some((cable, is_up)),
            News::Event { event, .. } => match event.kind {
                EventKind::CableUp(cable) => Some((cable, true)),
                EventKind::CableDown(cable) => Some((cable, false)),
                other => panic!("{other:?}"),
            },
            _ => None,
        };
        prop_assert_eq!(news.into_iter().filter_map(change).collect::<HashMap<_, _>>(), truth);
    }
}
