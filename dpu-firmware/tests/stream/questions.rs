//! Readers' questions, through the agent to the simulated SA.

use std::time::Duration;

use dpu_firmware::{MAX_OPEN_QUESTIONS, MAX_QUESTION_TIMEOUT, News, Question, frame};
use ibwatch_sim::Action;
use sa_core::Reachability::{Reachable, Unknown, Unreachable};
use sa_core::event::EventKind;
use sa_core::id::{Guid, Pkey};
use sa_core::limits::{REQUEST_BURST, REQUESTS_PER_SECOND};
use sa_core::{Destination, Reachability};

use crate::rig::{RING, Rig};
use crate::{Reader, cable_rows, deaths, identity, port, record};

const LIMIT: u32 = MAX_OPEN_QUESTIONS as u32;

fn path(guid: Guid) -> Question {
    Question::Path {
        to: Destination::Guid(guid),
        pkey: None,
    }
}

fn answers(news: &[News]) -> Vec<(u32, Reachability, bool)> {
    let answer = |news: &News| match *news {
        News::Answer {
            id,
            answer,
            sees_everything,
        } => Some((id, answer, sees_everything)),
        _ => None,
    };
    news.iter().filter_map(answer).collect()
}

/// The answers that the first reader gets in the next `seconds`, by id.
fn answers_within(rig: &mut Rig, seconds: f64) -> Vec<(u32, Reachability, bool)> {
    rig.run_for(seconds);
    let mut answers = answers(&rig.take(0));
    answers.sort_by_key(|(id, ..)| *id);
    answers
}

/// A reader whose question the agent has, but which the rig does not serve.
fn stalled_reader(rig: &Rig, question: Question) -> Reader {
    let mut reader = Reader::connected();
    reader
        .session
        .handle_input(&question.encode(1, Duration::from_secs(5)))
        .unwrap();
    reader.read(rig.journal);
    reader
}

#[test]
fn each_kind_of_question_is_answered_and_only_to_the_reader_that_asked() {
    let mut rig = Rig::synced();
    let live = rig.fabric.port_named("gpu002").unwrap();
    let (dead, alias) = (rig.guid("gpu003"), Guid(0xa1));
    let cables = cable_rows(&Reader::connected().read(rig.journal));
    let cable_of = |guid| {
        cables
            .iter()
            .find(|(cable, _)| cable.peer.guid == guid)
            .unwrap()
            .0
    };
    rig.apply(Action::AddAlias(live.guid, alias));
    rig.apply(Action::Kill(dead));
    rig.run_for(1.0);

    let to = |to, pkey: Option<u16>| Question::Path {
        to,
        pkey: pkey.map(Pkey),
    };
    let cases = [
        (path(alias), Reachable),
        (path(dead), Unreachable),
        (to(Destination::Lid(live.lid), None), Reachable),
        (to(Destination::Gid(live.gid), Some(0xffff)), Reachable),
        (to(Destination::Gid(live.gid), Some(0x8123)), Unreachable),
        (Question::Cable(cable_of(live.guid)), Reachable),
        (Question::Cable(cable_of(dead)), Unreachable),
    ];
    let mut expected = Vec::new();
    for (id, (question, answer)) in (0..).zip(cases) {
        rig.ask(0, id, question, 5);
        expected.push((id, answer, true));
    }
    assert_eq!(answers_within(&mut rig, 0.1), expected);
    assert_eq!(answers(&rig.take(1)), []);
}

#[test]
fn a_new_question_makes_the_agent_due() {
    let mut rig = Rig::synced();
    let before = rig.agent.poll_at();
    let _reader = stalled_reader(&rig, path(Guid(1)));
    assert!(rig.journal.has_new_questions() && rig.agent.poll_at() < before);
    rig.run_for(0.001);
    assert!(!rig.journal.has_new_questions());
}

#[test]
fn a_denial_just_after_the_agent_became_a_limited_member_proves_nothing() {
    let mut rig = Rig::synced();
    rig.run_for(0.3);
    for host in ["gpu001", "gpu002"] {
        rig.apply(Action::SetPartitions(rig.guid(host), vec![Pkey(0x7fff)]));
    }
    rig.ask(0, 1, path(rig.guid("gpu002")), 5);
    assert_eq!(answers_within(&mut rig, 5.0), [(1, Unreachable, false)]);
}

#[test]
fn an_agent_that_is_not_synced_does_not_see_everything() {
    let mut rig = Rig::on(ibwatch_sim::Fabric::new(&Default::default()).unwrap());
    rig.ask(0, 1, path(Guid(0xdead)), 5);
    assert_eq!(answers_within(&mut rig, 1.0), [(1, Unreachable, false)]);
}

#[test]
fn a_question_beyond_the_limit_is_unknown_at_once_and_the_rest_at_their_timeout() {
    let mut rig = Rig::synced();
    rig.apply(Action::PauseSm);
    (0..=LIMIT).for_each(|id| rig.ask(0, id, path(Guid(1)), 2));
    assert_eq!(answers_within(&mut rig, 1.9), [(LIMIT, Unknown, false)]);
    let late = answers_within(&mut rig, 0.2);
    assert!(
        late.iter()
            .map(|&(id, answer, _)| (id, answer))
            .eq((0..LIMIT).map(|id| (id, Unknown)))
    );
}

#[test]
fn a_question_times_out_while_others_fill_the_core_and_no_timeout_is_endless() {
    let mut rig = Rig::synced();
    rig.apply(Action::PauseSm);
    rig.readers.push((Reader::connected(), Vec::new()));
    for reader in [1, 2] {
        (0..LIMIT).for_each(|id| rig.ask(reader, id, path(Guid(1)), u64::MAX));
    }
    rig.run_for(0.1);
    rig.ask(0, 7, path(Guid(1)), 1);
    assert!(matches!(
        answers_within(&mut rig, 1.1)[..],
        [(7, Unknown, _)]
    ));
    rig.run_for(MAX_QUESTION_TIMEOUT.as_secs_f64());
    assert_eq!(answers(&rig.take(1)).len(), MAX_OPEN_QUESTIONS);
}

#[test]
fn readers_that_ask_without_pause_keep_to_the_budget_and_starve_nobody() {
    let mut rig = Rig::synced();
    rig.readers
        .resize_with(16, || (Reader::connected(), Vec::new()));
    let (live, victim) = (path(rig.guid("gpu002")), rig.guid("gpu003"));
    let before = rig.fabric.counters();
    rig.ask(0, 1, live, 5);
    for round in 0..100 {
        for reader in 1..16 {
            (0..LIMIT).for_each(|id| rig.ask(reader, id, live, 5));
        }
        if round == 50 {
            rig.apply(Action::Kill(victim));
            rig.ask(0, 2, live, 5);
        }
        rig.run_for(0.01);
    }
    let (news, after) = (rig.take(0), rig.fabric.counters());
    assert_eq!(answers(&news), [(1, Reachable, true), (2, Reachable, true)]);
    assert_eq!(deaths(&news), [victim.0]);
    assert!(after.requests - before.requests <= u64::from(REQUEST_BURST + REQUESTS_PER_SECOND));
    assert_eq!(
        (after.reports_repeated, after.reports_acknowledged),
        (0, after.reports)
    );
}

#[test]
fn readers_that_vanish_with_open_questions_leave_room_for_others() {
    let mut rig = Rig::synced();
    let live = path(rig.guid("gpu002"));
    for _ in 0..200 {
        stalled_reader(&rig, live);
    }
    rig.run_for(1.0);
    rig.ask(0, 1, live, 5);
    assert_eq!(answers_within(&mut rig, 0.1), [(1, Reachable, true)]);
}

#[test]
fn the_sa_is_not_asked_the_questions_of_a_reader_that_has_gone() {
    let rig = Rig::synced();
    stalled_reader(&rig, path(Guid(1)))
        .session
        .cancel_questions(rig.journal);
    assert!(!rig.journal.has_new_questions());
}

#[test]
fn a_new_request_cancels_the_open_questions() {
    let mut rig = Rig::synced();
    let mut reader = stalled_reader(&rig, path(Guid(1)));
    rig.run_for(0.1);
    reader
        .session
        .handle_input(&reader.receiver.request())
        .unwrap();
    assert_eq!(answers(&reader.read(rig.journal)), []);
}

#[test]
fn a_slow_reader_gets_an_answer_between_the_events_before_and_after_it() {
    let mut rig = Rig::synced();
    let mut reader = stalled_reader(&rig, path(rig.guid("gpu002")));
    record(rig.journal, EventKind::PortDown(port(1)));
    rig.run_for(0.1);
    record(rig.journal, EventKind::PortDown(port(2)));
    let news = reader.read(rig.journal);
    assert_eq!(answers(&news[1..2]), [(1, Reachable, true)]);
    assert_eq!(deaths(&news), [1, 2]);
}

#[test]
fn an_answer_that_lost_events_or_a_restart_may_have_outdated_is_unknown() {
    for restarts in [false, true] {
        let mut rig = Rig::synced();
        let mut reader = stalled_reader(&rig, path(Guid(1)));
        rig.run_for(0.1);
        reader.bytes(rig.journal, 0);
        match restarts {
            true => rig.journal.begin(&identity(8)),
            false => (0..=RING).for_each(|_| record(rig.journal, EventKind::PortUp(port(1)))),
        }
        assert_eq!(answers(&reader.read(rig.journal)), [(1, Unknown, false)]);
    }
}

#[test]
fn a_kind_of_question_from_a_later_release_is_unknown() {
    let mut rig = Rig::synced();
    let question = frame::encode(9, 0, &[0u8, 0, 0, 5, 0, 0, 1, 0, 200]);
    rig.readers[0].0.session.handle_input(&question).unwrap();
    assert!(matches!(
        answers_within(&mut rig, 0.1)[..],
        [(5, Unknown, _)]
    ));
}

#[test]
fn a_reader_that_asks_and_never_reads_is_an_error() {
    let mut reader = Reader::connected();
    let question = path(Guid(1)).encode(1, Duration::ZERO);
    assert_eq!(reader.session.handle_input(&question.repeat(100)), Ok(()));
    assert_eq!(
        reader.session.handle_input(&question.repeat(100)),
        Err(frame::Error::TooManyQuestions)
    );
}
