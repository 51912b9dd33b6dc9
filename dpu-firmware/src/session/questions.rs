//! One reader's questions, from their arrival until their answers are sent.

use zerocopy::big_endian::U32;

use crate::frame;
use crate::journal::{Key, QuestionQueue, Reply};
use crate::layout::{Answer, Question};
use crate::question::MAX_OPEN_QUESTIONS;

/// How many questions beyond the limit can wait for their unknown answers. It is more than
/// fit in a kilobyte of input.
const MAX_REFUSED: usize = 128;

#[derive(Debug, Default)]
pub(super) struct OpenQuestions {
    open: heapless::Vec<Stage, MAX_OPEN_QUESTIONS>,
    /// The ids of the questions beyond the limit.
    refused: heapless::Deque<U32, MAX_REFUSED>,
    /// Questions from before the reader's last request that the queue may still hold.
    cancelled: heapless::Vec<Key, MAX_OPEN_QUESTIONS>,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    Received(Question),
    Submitted(Question, Key),
    Answered(Reply),
}

impl OpenQuestions {
    pub(super) fn add(&mut self, question: Question) -> Result<(), frame::Error> {
        if self.open.push(Stage::Received(question)).is_ok() {
            return Ok(());
        }
        self.refused
            .push_back(question.id)
            .or(Err(frame::Error::TooManyQuestions))
    }

    pub(super) fn cancel_all(&mut self) {
        self.refused.clear();
        while let Some(stage) = self.open.pop() {
            if let Stage::Submitted(_, key) = stage {
                let _emptied_before_each_submission = self.cancelled.push(key);
            }
        }
    }

    /// Hands new questions to the agent, and collects its answers.
    pub(super) fn exchange(&mut self, queue: &mut QuestionQueue) {
        while let Some(key) = self.cancelled.pop() {
            queue.withdraw(key);
        }
        for stage in &mut self.open {
            if let Stage::Received(question) = *stage {
                *stage = Stage::Submitted(question, queue.submit(question));
            }
            if let Stage::Submitted(question, key) = *stage
                && let Some(reply) = queue.take_reply(key, &question)
            {
                *stage = Stage::Answered(reply);
            }
        }
    }

    /// Makes the answers from before event `number` unknown, because events that the reader
    /// will never get may have outdated them.
    pub(super) fn invalidate_before(&mut self, number: u64) {
        for stage in &mut self.open {
            if let Stage::Answered(reply) = stage
                && reply.next_event < number
            {
                *reply = Reply::unknown(reply.answer.id);
            }
        }
    }

    /// An answer that is to be sent before event `next_event`.
    pub(super) fn take_answer(&mut self, next_event: u64) -> Option<Answer> {
        for at in 0..self.open.len() {
            if let Stage::Answered(reply) = self.open[at]
                && reply.next_event <= next_event
            {
                self.open.remove(at);
                return Some(reply.answer);
            }
        }
        self.refused.pop_front().map(Answer::unknown)
    }
}
