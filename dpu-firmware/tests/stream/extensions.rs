//! Cables, aliases and questions, byte for byte. As with `version_1.hex`, never change a line
//! of `extensions.hex` or `questions.hex`.

use std::time::Duration;

use dpu_firmware::{News, Question};
use sa_core::event::{Event, EventKind, Port, State};
use sa_core::id::{Guid, Lid, Pkey};
use sa_core::{Destination, Reachability};

use crate::{Reader, cable, cable_rows, events, from_hex, journal_with_cables, port, record};

fn fixture() -> Vec<Vec<u8>> {
    from_hex(include_str!("extensions.hex"))
}

fn alias() -> Port {
    let mut alias = port(0xa1);
    alias.is_alias = true;
    alias
}

fn samples() -> [EventKind; 4] {
    let cable = cable(9, 0x30);
    [
        EventKind::CableUp(cable),
        EventKind::CableDown(cable),
        EventKind::CableBounced {
            cable,
            count: 3,
            at_least: true,
            counter: 255,
        },
        EventKind::PortUp(alias()),
    ]
}

#[test]
fn the_agent_writes_the_fixture_up_to_its_first_heartbeat() {
    let journal = journal_with_cables::<8, 8>();
    samples()
        .into_iter()
        .for_each(|kind| record(&journal, kind));
    record(&journal, EventKind::CableRow(cable(10, 0x31), true));
    assert_eq!(
        Reader::connected().bytes(&journal, usize::MAX),
        fixture()[..9].concat()
    );
}

#[test]
fn the_reader_reads_the_fixture() {
    let news = Reader::connected().take(&fixture().concat());
    assert_eq!(events(&news), samples().map(Event::from));
    assert_eq!(news[5], News::Row(alias(), State::Up));
    assert_eq!(
        cable_rows(&news),
        [(cable(9, 0x30), false), (cable(10, 0x31), true)]
    );
    let [.., News::Heartbeat(first), News::Heartbeat(second), _, _, _] = &news[..] else {
        panic!("{news:#?}");
    };
    assert!(first.has_cables && !first.answers_questions && second.answers_questions);
    let answer = |id, answer, sees_everything| News::Answer {
        id,
        answer,
        sees_everything,
    };
    assert_eq!(
        news[10..],
        [
            answer(1, Reachability::Reachable, true),
            answer(2, Reachability::Unreachable, false),
            answer(3, Reachability::Unknown, false),
        ]
    );
}

#[test]
fn the_reader_writes_the_pinned_questions() {
    let path = |to, pkey| Question::Path { to, pkey };
    let questions = [
        path(Destination::Gid(alias().gid), Some(Pkey(0x8001))),
        path(Destination::Guid(Guid(0xa1)), None),
        path(Destination::Lid(Lid(0x10009)), None),
        Question::Cable(cable(9, 0x30)),
    ];
    let encode =
        |(id, question): (u32, Question)| question.encode(id, Duration::from_millis(1500)).to_vec();
    let frames: Vec<_> = (1..).zip(questions).map(encode).collect();
    assert_eq!(frames, from_hex(include_str!("questions.hex")));
}

#[test]
fn a_released_agent_offers_neither_cables_nor_answers() {
    let news = Reader::connected().take(&from_hex(include_str!("version_1.hex")).concat());
    let [.., News::Heartbeat(status), _] = &news[..] else {
        panic!("{news:#?}");
    };
    assert!(!status.has_cables && !status.answers_questions);
}
