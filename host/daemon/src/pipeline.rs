//! The writer's side of the daemon: number each event, store it, and then publish it.

use std::path::Path;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use ibwatch_client::{Event, Options, Peer, Status, Target};
use ibwatch_insight::{Flaps, Threshold};

use crate::error::{Error, Result};
use crate::feed::Feed;
use crate::journal::{Entry, Journal, Line};
use crate::logger::Logger;
use crate::sequencer::{Now, Sequencer};
use crate::settings::Retention;
use crate::snapshot::{Published, Snapshot};
use crate::store::{Batch, Store};

/// Only the pump and `forget` use it. Readers use its feed and its published snapshot.
#[derive(Debug)]
pub(crate) struct Pipeline {
    sequencer: Sequencer,
    store: Store,
    pub(crate) feed: Arc<Feed>,
    pub(crate) published: Arc<Published>,
}

fn now() -> Now {
    Now {
        instant: Instant::now(),
        time: SystemTime::now(),
    }
}

fn line(entry: &Entry, is_stored: bool) -> Line {
    Line {
        seq: entry.event.seq,
        json: match entry.json.strip_suffix('}').filter(|_| !is_stored) {
            Some(fields) => format!(r#"{fields},"stored":false}}"#).into(),
            None => entry.json.as_str().into(),
        },
    }
}

impl Pipeline {
    /// Locks the state folder, and loads what the previous daemon saved.
    pub(crate) fn open(dir: &Path, logger: Logger) -> Result<Self> {
        let (mut store, saved, unstored) = Store::open(dir, logger)?;
        let last_stored = store.journal().last_seq()?;
        let feed = Feed::new(dir.into(), last_stored, store.cursors().clone());
        feed.publish(unstored.iter().map(|entry| line(entry, false)));
        let snapshot = Snapshot {
            seq: feed.head(),
            roster: saved.roster.share(),
            status: Arc::default(),
            simulated: saved.simulated,
            counts: Arc::default(),
            confirmed_at: Instant::now(),
        };
        let mut sequencer = Sequencer::new(saved);
        // The first call starts the tracking of changes.
        sequencer.unsaved();
        Ok(Self {
            feed: Arc::new(feed),
            published: Arc::new(Published::new(snapshot)),
            sequencer,
            store,
        })
    }

    pub(crate) fn journal(&self) -> &Journal {
        self.store.journal()
    }

    pub(crate) fn fill_options(&self, options: &mut Options) {
        self.sequencer.fill_options(options);
    }

    pub(crate) fn enable_insight(&mut self, threshold: Threshold, flaps: Flaps) {
        self.sequencer.enable_insight(threshold, flaps);
    }

    pub(crate) fn set_socket(&mut self, socket: &Path) {
        self.store.set_socket(socket);
    }

    /// Refuses a source that would mix simulated and real events in one journal.
    /// Returns whether `status` says which of the two the source is.
    pub(crate) fn check_source(&mut self, status: &Status) -> Result<bool> {
        if !status.elected && !status.simulated {
            return Ok(false);
        }
        if self.sequencer.simulated() == Some(!status.simulated) {
            return Err(Error::OtherFabric {
                path: self.journal().path().into(),
                simulated: !status.simulated,
            });
        }
        self.sequencer.set_simulated(status.simulated);
        self.published
            .update(|snapshot| snapshot.simulated = Some(status.simulated));
        Ok(true)
    }

    /// Opens the gap of the downtime. Call it before any reader starts.
    pub(crate) fn start(&mut self) {
        self.sequencer.start(now());
        self.flush();
        // Not every gap that `start` opens is an event.
        self.published.update(|snapshot| {
            snapshot.roster = self.sequencer.roster().share();
            snapshot.confirmed_at = Instant::now();
        });
    }

    /// Stores and publishes the source's events, in one transaction.
    pub(crate) fn admit(&mut self, events: Vec<Event>) {
        let now = now();
        for event in events {
            self.sequencer.admit(event, now);
        }
        self.flush();
    }

    /// When [`conclude`](Self::conclude) next has work.
    pub(crate) fn due_at(&self) -> Option<Instant> {
        self.sequencer.due_at()
    }

    /// Stores and publishes the incidents and flaps that are due.
    pub(crate) fn conclude(&mut self) {
        let now = now();
        if self.due_at().is_some_and(|due| due <= now.instant) {
            self.sequencer.conclude(now);
            self.flush();
        }
    }

    pub(crate) fn forget(&mut self, targets: &[Target]) -> Result<Vec<Peer>> {
        let ports = self.sequencer.forget(targets, now())?;
        self.flush();
        Ok(ports)
    }

    /// Publishes the source's status, and saves the notes. It is due about once a second.
    pub(crate) fn tick(&mut self, status: Status) {
        self.sequencer.observe_status(&status);
        self.published
            .update(|snapshot| snapshot.status = Arc::new(status));
        *self.store.cursors() = self.feed.cursors();
        self.store.mark_alive(now());
        self.flush();
    }

    /// Runs one step of retention. Returns whether another is due.
    pub(crate) fn expire(&mut self, limits: Retention) -> bool {
        self.store.expire(limits, now())
    }

    /// Publishes the gap that begins now, and ends the feed.
    pub(crate) fn stop(&mut self) {
        self.sequencer.stop(now());
        self.flush();
        self.feed.end();
    }

    /// Saves what is left. Returns whether the journal has everything.
    pub(crate) fn close(&mut self) -> bool {
        *self.store.cursors() = self.feed.cursors();
        self.store.make_all_due(now());
        let is_stored = self.flush();
        self.store.close(self.sequencer.last_seq());
        is_stored
    }

    /// Stores the new events, and then publishes them. Returns whether the journal took them.
    fn flush(&mut self) -> bool {
        let Batch { entries, is_stored } = self.store.save(&mut self.sequencer, now());
        // The feed grows under the snapshot's lock, so a reader finds both at the same event.
        self.published.update(|snapshot| {
            let counts = Arc::make_mut(&mut snapshot.counts);
            counts.journal_failing = !is_stored;
            counts.not_stored += if is_stored { 0 } else { entries.len() as u64 };
            counts.hole = self.store.hole();
            if !entries.is_empty() {
                let lines = entries.iter().map(|entry| line(entry, is_stored));
                self.feed.publish(lines);
            }
            for entry in &entries {
                snapshot.apply(&entry.event);
            }
        });
        is_stored
    }
}
