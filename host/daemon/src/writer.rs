//! Runs the store on a thread of its own, and carries on while the disk hangs.
//!
//! An event is published once the store has taken or refused it. If the disk does not answer in
//! time, events are published at once, marked as not stored, and given to the store afterwards.

use std::path::Path;
use std::sync::MutexGuard;
use std::time::Instant;

use ibwatch_client::{Event, Unsaved};

use crate::error::{Error, Result};
use crate::journal::to_micros;
use crate::sequencer::{Now, Sequencer};
use crate::settings::Retention;
use crate::state_dir::Hole;
use crate::store::{Batch, Store};
use crate::worker::{Pending, Worker};

/// How many events may wait for a disk that hangs. It is fewer than the sequence numbers that the
/// lock file has reserved. Beyond it the pump waits too, and the daemon soon counts as hung.
const MAX_BACKLOG: usize = 16_384;

/// Events that are ready to be published, each with its JSON.
#[derive(Debug)]
pub(crate) struct Written {
    pub(crate) events: Vec<(Event, String)>,
    pub(crate) is_stored: bool,
}

/// What the store's thread answers.
#[derive(Debug)]
enum Answer {
    Saved {
        batch: Batch,
        hole: Option<Hole>,
        unsaved: Unsaved,
        last_seq: u64,
    },
    /// Whether another step of retention is due.
    Expired(bool),
}

#[derive(Debug)]
pub(crate) struct Writer {
    store: Worker<Store>,
    /// A job that the disk has not finished in time, and when it began.
    late: Option<(Pending<Answer>, Instant)>,
    /// The published events that the store has yet to get.
    backlog: Vec<Event>,
    /// The published events that the store has not answered for.
    unanswered: Option<Hole>,
    /// The store's own, as of its last answer.
    hole: Option<Hole>,
    /// How many events the store has refused.
    pub(crate) refused: u64,
}

impl Writer {
    pub(crate) fn start(store: Store, dir: &Path) -> Result<Self> {
        Ok(Self {
            hole: store.hole(),
            store: Worker::start("journal", store).map_err(Error::on("write to", dir))?,
            late: None,
            backlog: Vec::new(),
            unanswered: None,
            refused: 0,
        })
    }

    /// The store itself, for when the daemon starts or ends. It blocks while the disk hangs.
    pub(crate) fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock()
    }

    /// The published events that the journal lacks.
    pub(crate) fn hole(&self) -> Option<Hole> {
        self.hole.or(self.unanswered)
    }

    /// Since when the disk has not answered, if that is too long.
    pub(crate) fn hung_since(&self) -> Option<Instant> {
        self.late.as_ref().map(|(_, since)| *since)
    }

    /// Takes the sequencer's new events, and stores them after `prepare` has changed the notes.
    /// With `must_wait` it waits for the disk, however long that takes.
    pub(crate) fn save(
        &mut self,
        sequencer: &mut Sequencer,
        now: Now,
        must_wait: bool,
        prepare: impl FnOnce(&mut Store) + Send + 'static,
    ) -> Written {
        let events = sequencer.take_events();
        if let Some((late, _)) = &self.late {
            let answer = match must_wait || self.backlog.len() + events.len() > MAX_BACKLOG {
                true => Some(late.join()),
                false => late.poll(),
            };
            let Some(answer) = answer else {
                self.backlog.extend_from_slice(&events);
                return self.without_disk(events);
            };
            self.late = None;
            self.take_answer(answer, sequencer);
        }
        let mut all = std::mem::take(&mut self.backlog);
        let published = all.len();
        all.extend_from_slice(&events);
        let mut copy = sequencer.split(all);
        let pending = self.store.submit(move |store| {
            prepare(store);
            Answer::Saved {
                batch: store.save(&mut copy, now),
                hole: store.hole(),
                unsaved: std::mem::take(copy.unsaved()),
                last_seq: copy.last_seq(),
            }
        });
        // To end a hole the store numbers an event of its own, so no other can be numbered meanwhile.
        let answer = match must_wait || self.hole.is_some() {
            true => Ok(pending.join()),
            false => pending.wait(),
        };
        let Some(batch) = answer.ok().and_then(|it| self.take_answer(it, sequencer)) else {
            self.late = Some((pending, now.instant));
            return self.without_disk(events);
        };
        self.unanswered = None;
        let new = batch.entries.into_iter().skip(published);
        Written {
            events: new.map(|entry| (entry.event, entry.json)).collect(),
            is_stored: batch.is_stored,
        }
    }

    /// Runs one step of retention. Returns whether another is due.
    pub(crate) fn expire(&mut self, limits: Retention, now: Now) -> bool {
        if self.late.is_some() {
            return false;
        }
        let expire = move |store: &mut Store| Answer::Expired(store.expire(limits, now));
        let pending = self.store.submit(expire);
        let answer = pending.wait();
        self.late = answer.is_err().then_some((pending, now.instant));
        matches!(answer, Ok(Answer::Expired(true)))
    }

    fn take_answer(&mut self, answer: Answer, sequencer: &mut Sequencer) -> Option<Batch> {
        let Answer::Saved {
            batch,
            hole,
            unsaved,
            last_seq,
        } = answer
        else {
            return None;
        };
        sequencer.rejoin(unsaved, last_seq);
        self.hole = hole;
        if !batch.is_stored {
            self.refused += batch.entries.len() as u64;
        }
        Some(batch)
    }

    fn without_disk(&mut self, events: Vec<Event>) -> Written {
        if let Some(first) = events.first() {
            let unanswered = self.unanswered.get_or_insert(Hole {
                after: first.seq - 1,
                events: 0,
                since_us: to_micros(first.time),
            });
            unanswered.events += events.len() as u64;
        }
        let with_json = |event| {
            let json = serde_json::to_string(&event).expect("an event has only text for keys");
            (event, json)
        };
        Written {
            events: events.into_iter().map(with_json).collect(),
            is_stored: false,
        }
    }
}
