//! The writer's side of the daemon: number each event, store it, and then publish it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use ibwatch_client::socket::{MuteAction, MuteOutcome};
use ibwatch_client::{Event, Options, Peer, Status, Target};
use ibwatch_insight::{Expectations, Flaps, Threshold};

use crate::error::{Error, Result};
use crate::feed::Feed;
use crate::journal::{Line, note};
use crate::logger::Logger;
use crate::sequencer::{Now, Sequencer};
use crate::settings::Retention;
use crate::snapshot::{Published, Snapshot};
use crate::store::Store;
use crate::writer::{Writer, Written};

/// Only the pump, `forget` and `mute` use it. Readers use its feed and its published snapshot.
#[derive(Debug)]
pub(crate) struct Pipeline {
    sequencer: Sequencer,
    writer: Writer,
    pub(crate) journal_path: PathBuf,
    pub(crate) feed: Arc<Feed>,
    pub(crate) published: Arc<Published>,
}

fn now() -> Now {
    Now {
        instant: Instant::now(),
        time: SystemTime::now(),
    }
}

fn line(event: &Event, json: &str, is_stored: bool) -> Line {
    Line {
        seq: event.seq,
        json: match json.strip_suffix('}').filter(|_| !is_stored) {
            Some(fields) => format!(r#"{fields},"stored":false}}"#).into(),
            None => json.into(),
        },
    }
}

impl Pipeline {
    /// Locks the state folder, and loads what the previous daemon saved.
    pub(crate) fn open(dir: &Path, logger: Logger) -> Result<Self> {
        let (mut store, saved, unstored) = Store::open(dir, logger)?;
        let last_stored = store.journal().last_seq()?;
        let feed = Feed::new(dir.into(), last_stored, store.cursors().clone());
        let unstored = unstored.iter();
        feed.publish(unstored.map(|entry| line(&entry.event, &entry.json, false)));
        let snapshot = Snapshot {
            seq: feed.head(),
            roster: saved.roster.share(),
            status: Arc::default(),
            simulated: saved.simulated,
            has_insight: false,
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
            journal_path: store.journal().path().into(),
            writer: Writer::start(store, dir)?,
        })
    }

    pub(crate) fn journal_id(&self) -> Result<String> {
        let id = self.writer.store().journal().note(note::ID)?;
        Ok(id.unwrap_or_default())
    }

    pub(crate) fn fill_options(&self, options: &mut Options) {
        self.sequencer.fill_options(options);
    }

    pub(crate) fn enable_insight(&mut self, threshold: Threshold, flaps: Flaps) {
        self.sequencer.enable_insight(threshold, flaps);
    }

    /// See [`Sequencer::expect`].
    pub(crate) fn expect(&mut self, expectations: Expectations) {
        self.sequencer.expect(expectations);
    }

    pub(crate) fn close_problems(&mut self) {
        self.sequencer.close_problems(now());
        self.flush();
    }

    pub(crate) fn set_socket(&mut self, socket: &Path) {
        self.writer.store().set_socket(socket);
    }

    /// Refuses a source that would mix simulated and real events in one journal.
    /// Returns whether `status` says which of the two the source is.
    pub(crate) fn check_source(&mut self, status: &Status) -> Result<bool> {
        if !status.elected && !status.simulated {
            return Ok(false);
        }
        if self.sequencer.simulated() == Some(!status.simulated) {
            return Err(Error::OtherFabric {
                path: self.journal_path.clone(),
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
            snapshot.has_insight = self.sequencer.has_insight();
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

    pub(crate) fn change_mutes(&mut self, action: &MuteAction) -> Result<MuteOutcome> {
        let outcome = self.sequencer.change_mutes(action, now());
        self.flush();
        outcome
    }

    /// Publishes the source's status, ends expired mutes, and saves the notes. It is due about
    /// once a second.
    pub(crate) fn tick(&mut self, status: Status) {
        self.sequencer.observe_status(&status);
        self.sequencer.release_readings(now());
        self.sequencer.expire_mutes(now());
        self.published
            .update(|snapshot| snapshot.status = Arc::new(status));
        let cursors = self.feed.cursors();
        self.flush_with(false, move |store| {
            *store.cursors() = cursors;
            store.mark_alive(now());
        });
    }

    /// Runs one step of retention. Returns whether another is due.
    pub(crate) fn expire(&mut self, limits: Retention) -> bool {
        self.writer.expire(limits, now())
    }

    /// Publishes the gap that begins now, and ends the feed.
    pub(crate) fn stop(&mut self) {
        self.sequencer.stop(now());
        self.flush();
        self.feed.end();
    }

    /// Saves what is left. Returns whether the journal has everything.
    pub(crate) fn close(&mut self) -> bool {
        let (cursors, now) = (self.feed.cursors(), now());
        let is_stored = self.flush_with(true, move |store| {
            *store.cursors() = cursors;
            store.make_all_due(now);
        });
        self.writer.store().close(self.sequencer.last_seq());
        is_stored
    }

    /// Makes the journal refuse writes, as on a full disk, or take them again.
    #[cfg(test)]
    pub(crate) fn refuse_writes(&mut self, refuse: bool) {
        let mut store = self.writer.store();
        store.journal().refuse_writes(refuse);
        store.make_all_due(now());
    }

    /// Stores the new events, and then publishes them.
    fn flush(&mut self) {
        self.flush_with(false, |_| {});
    }

    /// The same, with the arguments of [`Writer::save`]. Returns whether the journal took them.
    fn flush_with(
        &mut self,
        must_wait: bool,
        prepare: impl FnOnce(&mut Store) + Send + 'static,
    ) -> bool {
        let (writer, sequencer) = (&mut self.writer, &mut self.sequencer);
        let Written { events, is_stored } = writer.save(sequencer, now(), must_wait, prepare);
        // The feed grows under the snapshot's lock, so a reader finds both at the same event.
        self.published.update(|snapshot| {
            let counts = Arc::make_mut(&mut snapshot.counts);
            (counts.journal_failing, counts.not_stored) = (!is_stored, writer.refused);
            (counts.hole, counts.journal_hung_since) = (writer.hole(), writer.hung_since());
            if !events.is_empty() {
                let lines = events
                    .iter()
                    .map(|(event, json)| line(event, json, is_stored));
                self.feed.publish(lines);
            }
            for (event, _) in &events {
                snapshot.apply(event);
            }
        });
        is_stored
    }
}
