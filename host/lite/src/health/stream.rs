//! The one loop that runs an [`Insight`] beside a watcher.

use std::time::{Duration, Instant};

use ibwatch_client::{Error, Event, Kind, Message, Origin, Roster};
use ibwatch_insight::{Expectations, Insight, Survey, Threshold};

use crate::allocator::release_free_memory;
use crate::session::Session;

/// How soon to retry when the watcher's roster could not be read.
const RETRY: Duration = Duration::from_millis(10);

/// A watcher's messages, with the events of an [`Insight`] added.
#[derive(Debug)]
pub(crate) struct JudgedStream {
    insight: Option<Insight>,
    /// The state after the messages given so far. Without it, the watcher's own roster is judged.
    roster: Option<Roster>,
    added: std::vec::IntoIter<(Origin, Kind)>,
    /// Whether a survey has been dropped since the stream last slept.
    has_freed_survey: bool,
}

impl JudgedStream {
    /// It adds nothing without `expectations`, which is right for a source that judges.
    /// A `roster` needs a relay registration.
    pub(crate) fn new(expectations: Option<Expectations>, roster: Option<Roster>) -> Self {
        let insight = expectations.map(|expectations| {
            let mut insight = Insight::new(Threshold::default());
            insight.expect(expectations);
            insight
        });
        Self {
            insight,
            roster,
            added: Vec::new().into_iter(),
            has_freed_survey: false,
        }
    }

    pub(crate) fn roster(&self) -> Option<&Roster> {
        self.roster.as_ref()
    }

    /// When [`wait`](Self::wait) may have a message although the watcher has none.
    pub(crate) fn due_at(&self) -> Option<Instant> {
        self.insight.as_ref()?.due_at()
    }

    /// Like `Watcher::wait`, and skips the events for which `is_wanted` is false. The fabric is
    /// judged only while no message is queued, and the events that this adds have no `seq`.
    pub(crate) fn wait(
        &mut self,
        session: &Session,
        timeout: Option<Duration>,
        is_wanted: &dyn Fn(&Kind) -> bool,
    ) -> Result<Option<Message>, Error> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let mut pause = Some(Duration::ZERO);
        loop {
            match self.take(session, pause)? {
                Some(Message::Event(event)) if !is_wanted(&event.kind) => {
                    pause = Some(Duration::ZERO);
                    continue;
                }
                Some(message) => return Ok(Some(message)),
                None => {}
            }
            let now = Instant::now();
            let due_at = match self.due_at() {
                Some(due) if due > now => Some(due),
                Some(_) if self.conclude(session, now) => {
                    pause = Some(Duration::ZERO);
                    continue;
                }
                Some(_) => Some(now + RETRY),
                None => None,
            };
            if deadline.is_some_and(|deadline| deadline <= now) {
                return Ok(None);
            }
            if std::mem::take(&mut self.has_freed_survey) {
                release_free_memory();
            }
            let wake_at = due_at.into_iter().chain(deadline).min();
            pause = wake_at.map(|at| at - now);
        }
    }

    /// The next of the added events, or else of the watcher's messages.
    fn take(
        &mut self,
        session: &Session,
        timeout: Option<Duration>,
    ) -> Result<Option<Message>, Error> {
        let event = match self.added.next() {
            Some((origin, kind)) => {
                let mut event = Event::new(origin, kind);
                event.simulated = session.simulated;
                event
            }
            None => match session.wait(timeout)? {
                Some(Message::Event(event)) => {
                    if let Some(insight) = &mut self.insight {
                        insight.observe(Instant::now(), &event);
                    }
                    event
                }
                other => return Ok(other),
            },
        };
        if let Some(roster) = &mut self.roster {
            roster.apply(&event);
        }
        Ok(Some(Message::Event(event)))
    }

    /// Returns whether the roster could be read.
    fn conclude(&mut self, session: &Session, now: Instant) -> bool {
        let survey = match &self.roster {
            Some(roster) => Some(Survey::of(roster)),
            None => session.with_roster(Survey::of),
        };
        let Some((insight, survey)) = self.insight.as_mut().zip(survey) else {
            return false;
        };
        self.added = insight.conclude(now, &survey).into_iter();
        self.has_freed_survey = true;
        true
    }
}
