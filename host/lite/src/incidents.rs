//! A watcher's messages, with `incident` and `flapping` added.

use std::time::{Duration, Instant};

use ibwatch_client::{Error, Event, Message};
use ibwatch_insight::{Insight, Survey, Threshold};

use crate::failure::Result;
use crate::output::Output;
use crate::session::Session;

/// How soon to retry when the roster could not be read.
const RETRY: Duration = Duration::from_millis(10);

pub(crate) struct IncidentStream {
    insight: Insight,
    added: std::vec::IntoIter<(ibwatch_client::Origin, ibwatch_client::Kind)>,
    last_seq: u64,
}

impl IncidentStream {
    pub(crate) fn new() -> Self {
        Self {
            insight: Insight::new(Threshold::default()),
            added: Vec::new().into_iter(),
            last_seq: 0,
        }
    }

    /// Like [`Session::next_message`]. Incidents are derived only while no message is queued.
    pub(crate) fn next_message(
        &mut self,
        session: &Session,
        out: &mut Output,
    ) -> Result<Option<Message>> {
        let mut timeout = Some(Duration::ZERO);
        loop {
            if let Some((origin, kind)) = self.added.next() {
                let mut event = Event::new(origin, kind);
                event.simulated = session.simulated;
                return Ok(Some(self.numbered(event)));
            }
            match session.wait(timeout) {
                Ok(Some(Message::Event(event))) => {
                    self.insight.observe(Instant::now(), &event);
                    return Ok(Some(self.numbered(event)));
                }
                Ok(Some(other)) => return Ok(Some(other)),
                Ok(None) => out.flush()?,
                Err(Error::Closed) => return out.flush().map(|()| None),
                Err(error) => return out.flush().and(Err(error.into())),
            }
            let now = Instant::now();
            timeout = self
                .insight
                .due_at()
                .map(|due| due.saturating_duration_since(now));
            if timeout == Some(Duration::ZERO) {
                match session.with_roster(Survey::of) {
                    Some(survey) => self.added = self.insight.conclude(now, &survey).into_iter(),
                    None => timeout = Some(RETRY),
                }
            }
        }
    }

    fn numbered(&mut self, mut event: Event) -> Message {
        self.last_seq += 1;
        event.seq = self.last_seq;
        Message::Event(event)
    }
}
