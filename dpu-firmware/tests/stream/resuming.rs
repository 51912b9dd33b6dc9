//! What a reader gets, when it connects, lags and reconnects.

use std::collections::BTreeMap;

use dpu_firmware::frame::{self, Decoder};
use dpu_firmware::{Journal, News, Session, StreamError};
use proptest::prelude::*;
use sa_core::event::{EventKind, State};

use crate::{Reader, deaths, identity, journal, port, record, seeded};

fn kill<const E: usize, const P: usize>(
    journal: &Journal<E, P>,
    guids: impl IntoIterator<Item = u64>,
) {
    for guid in guids {
        record(journal, EventKind::PortDown(port(guid)));
    }
}

fn rows(news: &[News]) -> Vec<(u64, State)> {
    let row = |news: &News| match news {
        News::Row(port, state) => Some((port.gid.guid().0, *state)),
        _ => None,
    };
    news.iter().filter_map(row).collect()
}

#[test]
fn a_new_reader_gets_what_the_ring_holds_and_the_roster_and_has_lost_nothing() {
    let journal = journal::<4, 16>();
    kill(&journal, 1..=6);
    let news = Reader::connected().read(&journal);
    assert_eq!(deaths(&news), [3, 4, 5, 6]);
    assert_eq!(rows(&news).len(), 6);
    assert!(!news.iter().any(|news| matches!(news, News::Lost(_))));
    assert!(matches!(news.last(), Some(News::Heartbeat(_))));
}

#[test]
fn a_reader_that_is_cut_off_at_any_byte_gets_each_event_once() {
    let journal = journal::<8, 16>();
    kill(&journal, 1..=5);
    let whole = Reader::connected().bytes(&journal, usize::MAX);
    for cut in 0..whole.len() {
        let mut reader = Reader::connected();
        let mut news = reader.take(&whole[..cut]);
        reader.reconnect();
        news.extend(reader.read(&journal));
        assert_eq!(deaths(&news), [1, 2, 3, 4, 5], "cut at byte {cut}");
    }
}

#[test]
fn an_overrun_is_counted_and_followed_by_the_roster() {
    let journal = journal::<4, 16>();
    let mut reader = Reader::connected();
    reader.read(&journal);
    kill(&journal, 1..=7);
    let news = reader.read(&journal);
    assert_eq!(news[0], News::Lost(3));
    assert_eq!(deaths(&news), [4, 5, 6, 7]);
    assert!(
        rows(&news)
            .into_iter()
            .eq((1..=7).map(|guid| (guid, State::Down)))
    );
}

#[test]
fn a_restart_is_reported_with_what_the_new_run_has_already_lost() {
    for reconnects in [false, true] {
        let journal = journal::<4, 16>();
        let mut reader = Reader::connected();
        kill(&journal, 1..=3);
        reader.read(&journal);
        journal.begin(&identity(8));
        kill(&journal, 11..=15);
        if reconnects {
            reader.reconnect();
        }
        let news = reader.read(&journal);
        let hello = News::Hello {
            agent: identity(8),
            restarted: true,
        };
        assert_eq!(news[..2], [hello, News::Lost(1)]);
        assert_eq!(deaths(&news), [12, 13, 14, 15]);
        assert_eq!(rows(&news).len(), 5);
    }
}

#[test]
fn rows_never_push_events_out_of_the_ring() {
    let journal = journal::<2, 16>();
    let mut reader = Reader::connected();
    reader.read(&journal);
    kill(&journal, [1]);
    (2..10).for_each(|guid| record(&journal, EventKind::PortRow(port(guid), State::Up)));
    let news = reader.read(&journal);
    assert_eq!((deaths(&news), rows(&news).len()), (vec![1], 8));
}

#[test]
fn a_full_roster_evicts_a_dead_port_and_is_reported_as_incomplete() {
    let journal = journal::<8, 4>();
    journal.set_sees_everything(true);
    let is_complete =
        |news: &[News]| matches!(news.last(), Some(News::Heartbeat(status)) if status.complete);
    kill(&journal, [1]);
    assert!(is_complete(&Reader::connected().read(&journal)));

    (2..=5).for_each(|guid| record(&journal, EventKind::PortUp(port(guid))));
    let news = Reader::connected().read(&journal);
    assert_eq!(rows(&news), [4, 2, 3].map(|guid| (guid, State::Up)));
    assert!(!is_complete(&news));
}

#[test]
fn heartbeats_stop_when_the_journal_gets_no_more_beats() {
    let journal = journal::<4, 4>();
    let mut reader = Reader::connected();
    reader.read(&journal);
    assert_eq!(reader.read(&journal), []);
    journal.beat();
    assert!(matches!(reader.read(&journal)[..], [News::Heartbeat(_)]));
}

#[test]
fn a_lost_row_frame_is_detected() {
    let journal = journal::<4, 4>();
    record(&journal, EventKind::PortRow(port(1), State::Up));
    let mut reader = Reader::connected();
    let bytes = reader.bytes(&journal, usize::MAX);
    let frames: Vec<_> = bytes
        .split(|&byte| byte == 0)
        .filter(|frame| !frame.is_empty())
        .collect();
    let [hello, _row, heartbeat] = frames[..] else {
        panic!("{frames:?}")
    };
    let bytes = [hello, heartbeat, &[]].join(&0);
    let last = bytes
        .iter()
        .filter_map(|&byte| reader.receiver.push(byte))
        .last();
    assert_eq!(last, Some(Err(StreamError::Missing)));
}

#[test]
fn on_a_shared_line_what_was_meant_for_an_earlier_reader_is_skipped() {
    let journal = journal::<8, 16>();
    let mut earlier = Reader::connected();
    kill(&journal, [1, 2]);
    earlier.read(&journal);
    earlier.reconnect();
    kill(&journal, [3]);
    let mut line = b"\x07the end of a frame".to_vec();
    line.extend(earlier.bytes(&journal, 150));

    let mut reader = Reader {
        session: earlier.session,
        ..Reader::default()
    };
    reader
        .session
        .handle_input(&reader.receiver.request())
        .unwrap();
    line.extend(reader.bytes(&journal, usize::MAX));
    assert_eq!(deaths(&reader.take(&line)), [1, 2, 3]);
}

#[test]
fn a_later_release_may_add_frames_events_and_fields() {
    let journal = journal::<8, 16>();
    kill(&journal, [1, 2]);
    let mut reader = Reader::connected();
    let (mut decoder, mut later, mut sequence) = (Decoder::default(), Vec::new(), 0..);
    for byte in reader.bytes(&journal, usize::MAX) {
        let Some(Ok(frame)) = decoder.push(byte) else {
            continue;
        };
        let mut body: [u8; 400] = frame.read();
        body[399] = 0xee;
        if frame.kind == 3 && body[7] == 1 {
            body[16] = 200;
        }
        later.extend(frame::encode(frame.kind, sequence.next().unwrap(), &body));
        later.extend(frame::encode(99, sequence.next().unwrap(), b"unheard of"));
    }
    let news = reader.take(&later);
    assert_eq!((deaths(&news), rows(&news).len()), (vec![2], 2));
}

#[test]
fn a_refusal_is_understood() {
    let mut reader = Reader::connected();
    let answer = Session::refusal()
        .into_iter()
        .find_map(|byte| reader.receiver.push(byte));
    assert_eq!(answer, Some(Err(StreamError::Busy)));
}

#[derive(Clone, Debug)]
enum Step {
    Change(u64, bool),
    Row(u64),
    Send(usize),
    Reconnect,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        8 => (1..12u64, any::<bool>()).prop_map(|(guid, up)| Step::Change(guid, up)),
        2 => (1..12u64).prop_map(Step::Row),
        4 => (1..500usize).prop_map(Step::Send),
        1 => Just(Step::Reconnect),
    ]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_event_is_delivered_or_counted_and_the_roster_ends_right(steps in prop::collection::vec(step(), 0..80)) {
        let journal = journal::<4, 16>();
        let mut reader = Reader::connected();
        let mut news = reader.read(&journal);
        let (mut truth, mut changes) = (BTreeMap::new(), 0);
        for step in steps {
            match step {
                Step::Change(guid, up) => {
                    let (kind, state): (fn(_) -> _, _) = match up {
                        true => (EventKind::PortUp, State::Up),
                        false => (EventKind::PortDown, State::Down),
                    };
                    record(&journal, kind(port(guid)));
                    truth.insert(guid, state);
                    changes += 1;
                }
                Step::Row(guid) => {
                    record(&journal, EventKind::PortRow(port(guid), *truth.entry(guid).or_insert(State::Up)));
                }
                Step::Send(limit) => {
                    let bytes = reader.bytes(&journal, limit);
                    news.extend(reader.take(&bytes));
                }
                Step::Reconnect => reader.reconnect(),
            }
        }
        news.extend(reader.read(&journal));

        let (mut roster, mut accounted) = (BTreeMap::new(), 0);
        for news in news {
            let (port, state) = match news {
                News::Row(port, state) => (port, state),
                News::Event { event, .. } => {
                    accounted += 1;
                    match event.kind {
                        EventKind::PortUp(port) => (port, State::Up),
                        EventKind::PortDown(port) => (port, State::Down),
                        other => panic!("{other:?}"),
                    }
                }
                News::Lost(count) => {
                    accounted += count;
                    continue;
                }
                _ => continue,
            };
            roster.insert(port.gid.guid().0, state);
        }
        prop_assert_eq!((accounted, roster), (changes, truth));
    }
}
