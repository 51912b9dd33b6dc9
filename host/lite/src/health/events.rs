//! The stream of `ibwatch watch`: the events that were asked for, with those of an `Insight`.

use std::time::Duration;

use ibwatch_client::{Error, Interest, Kind, Message};
use ibwatch_insight::Expectations;

use super::JudgedStream;
use crate::failure::Result;
use crate::output::Output;
use crate::session::{Session, next_or_flush};

#[derive(Debug)]
pub(crate) struct EventStream {
    stream: JudgedStream,
    /// What the user has asked for. The registration may have more, for the insight alone.
    shown: Interest,
    last_seq: u64,
}

impl EventStream {
    /// It adds events if there are `expectations`, which may be empty.
    pub(crate) fn new(shown: Interest, expectations: Option<Expectations>) -> Self {
        Self {
            stream: JudgedStream::new(expectations, None),
            shown,
            last_seq: 0,
        }
    }

    /// Like `Watcher::wait`. Events are numbered without holes.
    pub(crate) fn wait(
        &mut self,
        session: &Session,
        timeout: Option<Duration>,
    ) -> Result<Option<Message>, Error> {
        let mut message = self
            .stream
            .wait(session, timeout, &|kind| shows(&self.shown, kind))?;
        if let Some(Message::Event(event)) = &mut message {
            self.last_seq += 1;
            event.seq = self.last_seq;
        }
        Ok(message)
    }

    /// Like [`Session::next_message`].
    pub(crate) fn next_message(
        &mut self,
        session: &Session,
        out: &mut Output,
    ) -> Result<Option<Message>> {
        next_or_flush(out, &mut |timeout| self.wait(session, timeout))
    }
}

/// The watcher has filtered all but the cables' events and what the insight adds.
fn shows(shown: &Interest, kind: &Kind) -> bool {
    match kind {
        Kind::CableState { .. } | Kind::CableCounters(_) | Kind::ProblemState { .. } => false,
        Kind::Incident(_) => shown.matches(kind),
        _ => kind.cable().is_none() || shown.matches(kind),
    }
}
