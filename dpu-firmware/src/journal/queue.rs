//! The readers' questions on their way to the agent, and the answers on their way back.

use sa_core::Reachability;
use sa_core::time::Instant;

use crate::layout::{Answer, Question};
use crate::question::MAX_OPEN_QUESTIONS;

/// Enough for 16 readers.
const CAPACITY: usize = 16 * MAX_OPEN_QUESTIONS;

/// Names a question in the queue. The readers' own ids need not be unique.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key(u64);

/// An answer, and its position in the stream.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reply {
    pub(crate) answer: Answer,
    /// The number of the first event that came after it.
    pub(crate) next_event: u64,
}

impl Reply {
    /// An unknown answer, which is valid at any position.
    pub(crate) fn unknown(id: zerocopy::big_endian::U32) -> Self {
        Self {
            answer: Answer::unknown(id),
            next_event: 0,
        }
    }
}

/// First come, first served. Since each reader has only a few entries, none can starve another.
pub(crate) struct QuestionQueue {
    entries: heapless::Vec<Entry, CAPACITY>,
    submitted: u64,
}

struct Entry {
    key: Key,
    question: Question,
    stage: Stage,
}

#[derive(Clone, Copy)]
enum Stage {
    /// The agent has not seen it. Sessions have no clock, so its timeout has not begun.
    New,
    /// It waits for room in the core, until this deadline.
    Waiting(Instant),
    /// The core has it, and will answer by the deadline.
    Asked,
    Answered(Reply),
}

impl QuestionQueue {
    pub(crate) const fn new() -> Self {
        Self {
            entries: heapless::Vec::new(),
            submitted: 0,
        }
    }

    pub(crate) fn clear(&mut self) {
        self.entries.clear();
    }

    /// Adds a question. If the queue is full, it evicts the oldest answer, whose session has
    /// probably been dropped. If there is none, the question will be answered as unknown.
    pub(crate) fn submit(&mut self, question: Question) -> Key {
        let is_answered = |entry: &Entry| matches!(entry.stage, Stage::Answered(_));
        if self.entries.is_full()
            && let Some(at) = self.entries.iter().position(is_answered)
        {
            self.entries.remove(at);
        }
        self.submitted += 1;
        let (key, stage) = (Key(self.submitted), Stage::New);
        let _unknown_if_full = self.entries.push(Entry {
            key,
            question,
            stage,
        });
        key
    }

    /// Takes out the reply to `question`, once there is one. It is unknown if `key` is gone.
    pub(crate) fn take_reply(&mut self, key: Key, question: &Question) -> Option<Reply> {
        let reply = match self.entries.iter().find(|entry| entry.key == key) {
            Some(&Entry {
                stage: Stage::Answered(reply),
                ..
            }) => reply,
            Some(_) => return None,
            None => Reply::unknown(question.id),
        };
        self.withdraw(key);
        Some(reply)
    }

    pub(crate) fn withdraw(&mut self, key: Key) {
        if let Some(at) = self.entries.iter().position(|entry| entry.key == key) {
            self.entries.remove(at);
        }
    }

    /// Starts the timeouts of new questions, and answers those that have waited too long.
    pub(crate) fn handle_time(&mut self, now: Instant) {
        for entry in &mut self.entries {
            entry.stage = match entry.stage {
                Stage::New => Stage::Waiting(now + entry.question.timeout()),
                Stage::Waiting(deadline) if deadline <= now => {
                    Stage::Answered(Reply::unknown(entry.question.id))
                }
                _ => continue,
            };
        }
    }

    /// When [`handle_time`](Self::handle_time) has work.
    pub(crate) fn poll_at(&self) -> Option<Instant> {
        let due = |entry: &Entry| match entry.stage {
            Stage::New => Some(Instant::ZERO),
            Stage::Waiting(deadline) => Some(deadline),
            _ => None,
        };
        self.entries.iter().filter_map(due).min()
    }

    pub(crate) fn has_new(&self) -> bool {
        self.entries
            .iter()
            .any(|entry| matches!(entry.stage, Stage::New))
    }

    /// The question that has waited longest, and its deadline. The caller must answer it.
    pub(crate) fn start_next(&mut self) -> Option<(Key, Question, Instant)> {
        self.entries.iter_mut().find_map(|entry| {
            let Stage::Waiting(deadline) = entry.stage else {
                return None;
            };
            entry.stage = Stage::Asked;
            Some((entry.key, entry.question, deadline))
        })
    }

    /// Stores an answer, unless its question has been withdrawn.
    pub(crate) fn answer(
        &mut self,
        key: Key,
        answer: Reachability,
        sees_everything: bool,
        next_event: u64,
    ) {
        if let Some(entry) = self.entries.iter_mut().find(|entry| entry.key == key) {
            let answer = Answer::new(entry.question.id, answer, sees_everything);
            entry.stage = Stage::Answered(Reply { answer, next_event });
        }
    }
}
