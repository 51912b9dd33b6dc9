//! The caller's own questions: can that port be reached from here?

use crate::event::State;
use crate::id::{Gid, Guid, Lid, Pkey};
use crate::limits::MAX_QUESTIONS;
use crate::schedule::Tick;
use crate::time::Instant;
use crate::transaction::{Owner, Transaction, Transactions};
use crate::wire::Status;
use crate::wire::request::{PathEnd, Request};

/// The far end of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Destination {
    /// The port with exactly this GID.
    Gid(Gid),
    /// The port with this GUID on our subnet, whatever the prefix.
    Guid(Guid),
    /// The port at this LID. An extended LID must be in the roster.
    Lid(Lid),
}

/// The SA's word on a path. It reflects the SM's last sweep, not this instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Reachability {
    /// There is a path.
    Reachable,
    /// There is none: the port is down, or shares no usable partition with ours.
    Unreachable,
    /// The SA did not say in time.
    Unknown,
}

impl Reachability {
    /// The state of a port or cable with this answer; `None` if the SA gave none.
    ///
    /// A denial proves a death only if the asker `sees_everything`: the SA also denies live
    /// ports to a limited member of the default partition, and knows none of another subnet.
    pub fn verdict(self, sees_everything: bool) -> Option<State> {
        match self {
            Self::Reachable => Some(State::Up),
            Self::Unreachable if sees_everything => Some(State::Down),
            Self::Unreachable => Some(State::Unknown),
            Self::Unknown => None,
        }
    }
}

/// Names one question, to match it with its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Ticket(u64);

/// [`MAX_QUESTIONS`] are open already. Ask again after an answer has been polled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[error("{MAX_QUESTIONS} questions are open already")]
pub struct Busy;

#[derive(Debug)]
struct Question {
    ticket: Ticket,
    deadline: Instant,
    stage: Stage,
    request: Option<Request>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Unsent,
    InFlight,
    Answered(Reachability),
}

#[derive(Debug, Default)]
pub(crate) struct Questions {
    open: heapless::Vec<Question, MAX_QUESTIONS>,
    asked: u64,
}

impl Questions {
    /// A question with no end that the SA could be asked about is answered as unknown.
    pub(crate) fn ask(
        &mut self,
        to: Option<PathEnd>,
        pkey: Option<Pkey>,
        deadline: Instant,
    ) -> Result<Ticket, Busy> {
        let ticket = Ticket(self.asked);
        let request = to.map(|to| Request::Path(to, pkey));
        self.open
            .push(Question {
                ticket,
                deadline,
                stage: Stage::Unsent,
                request,
            })
            .or(Err(Busy))?;
        self.asked += 1;
        Ok(ticket)
    }

    /// Asks the open questions again. The caller has cancelled all transactions.
    pub(crate) fn reset(&mut self) {
        for question in self
            .open
            .iter_mut()
            .filter(|question| question.stage == Stage::InFlight)
        {
            question.stage = Stage::Unsent;
        }
    }

    pub(crate) fn advance(
        &mut self,
        tick: &mut Tick,
        can_send: bool,
        transactions: &mut Transactions,
    ) {
        for question in &mut self.open {
            let Ticket(mark) = question.ticket;
            match (question.stage, question.request) {
                (Stage::Answered(_), _) => {}
                (stage, Some(request)) if !tick.due(question.deadline) => {
                    if stage == Stage::Unsent && can_send {
                        transactions.start(tick.now, Owner::Questions, request, mark);
                        question.stage = Stage::InFlight;
                    }
                }
                _ => {
                    transactions.cancel(|open| open.owner == Owner::Questions && open.mark == mark);
                    question.stage = Stage::Answered(Reachability::Unknown);
                }
            }
        }
    }

    pub(crate) fn handle_answer(&mut self, transaction: &Transaction, status: Status) {
        if let Some(question) = self
            .open
            .iter_mut()
            .find(|question| question.ticket.0 == transaction.mark)
        {
            question.stage = Stage::Answered(match status.found() {
                Some(true) => Reachability::Reachable,
                Some(false) => Reachability::Unreachable,
                None => Reachability::Unknown,
            });
        }
    }

    pub(crate) fn poll_answer(&mut self) -> Option<(Ticket, Reachability)> {
        let (at, answer) =
            self.open
                .iter()
                .enumerate()
                .find_map(|(at, question)| match question.stage {
                    Stage::Answered(answer) => Some((at, answer)),
                    _ => None,
                })?;
        Some((self.open.remove(at).ticket, answer))
    }
}
