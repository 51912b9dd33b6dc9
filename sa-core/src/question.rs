//! The caller's own questions: can that port be reached from here, and is that cable there?

use crate::event::State;
use crate::id::{Gid, Guid, Lid, Pkey};
use crate::limits::MAX_QUESTIONS;
use crate::memory::{Slot, Table};
use crate::roster::Roster;
use crate::schedule::Tick;
use crate::time::Instant;
use crate::topology::CableQuery;
use crate::transaction::{Owner, Transaction, Transactions};
use crate::wire::Mad;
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

/// The SA's answer about a path or a cable. It reflects the SM's last sweep, not this instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Reachability {
    /// The path or cable exists.
    Reachable,
    /// It does not: the port or cable is down, or shares no usable partition with ours.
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
    /// `None` if there is nothing that the SA could be asked.
    query: Option<Query>,
}

#[derive(Clone, Copy, Debug)]
enum Query {
    Path(PathEnd, Option<Pkey>),
    Cable(CableQuery),
}

impl Query {
    fn request(&self) -> Request {
        match self {
            Self::Path(to, pkey) => Request::Path(*to, *pkey),
            Self::Cable(query) => query.request(),
        }
    }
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
    /// Without a destination, the question is answered as unknown.
    pub(crate) fn ask(
        &mut self,
        to: Option<PathEnd>,
        pkey: Option<Pkey>,
        deadline: Instant,
    ) -> Result<Ticket, Busy> {
        self.add(to.map(|to| Query::Path(to, pkey)), deadline)
    }

    /// Without a query, the question is answered as unknown.
    pub(crate) fn ask_cable(
        &mut self,
        query: Option<CableQuery>,
        deadline: Instant,
    ) -> Result<Ticket, Busy> {
        self.add(query.map(Query::Cable), deadline)
    }

    fn add(&mut self, query: Option<Query>, deadline: Instant) -> Result<Ticket, Busy> {
        let ticket = Ticket(self.asked);
        self.open
            .push(Question {
                ticket,
                deadline,
                stage: Stage::Unsent,
                query,
            })
            .or(Err(Busy))?;
        self.asked += 1;
        Ok(ticket)
    }

    /// Asks for paths again, and gives up on cables, whose LIDs may have changed.
    /// The caller has cancelled all transactions.
    pub(crate) fn reset(&mut self) {
        for question in &mut self.open {
            question.stage = match (question.stage, question.query) {
                (Stage::Answered(_), _) => continue,
                (_, Some(Query::Cable(_))) => Stage::Answered(Reachability::Unknown),
                _ => Stage::Unsent,
            };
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
            match (question.stage, question.query) {
                (Stage::Answered(_), _) => {}
                (stage, Some(query)) if !tick.due(question.deadline) => {
                    if stage == Stage::Unsent && can_send {
                        transactions.start(tick.now, Owner::Questions, query.request(), mark);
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

    pub(crate) fn handle_answer(
        &mut self,
        transaction: &Transaction,
        mad: &Mad<'_>,
        roster: &Roster<impl Table<Slot>>,
    ) {
        let is_answered = |question: &&mut Question| question.ticket.0 == transaction.mark;
        let Some(question) = self.open.iter_mut().find(is_answered) else {
            return;
        };
        let answer = match &mut question.query {
            Some(Query::Cable(query)) => query.handle_answer(mad, roster),
            _ => Some(match mad.header.status().found() {
                Some(true) => Reachability::Reachable,
                Some(false) => Reachability::Unreachable,
                None => Reachability::Unknown,
            }),
        };
        question.stage = answer.map_or(Stage::Unsent, Stage::Answered);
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
