//! The main loop, which moves the source's events into the pipeline.

use std::time::{Duration, Instant};

use ibwatch_client::{Event, Kind, Message, Roster, SyncState, Watcher};

use crate::error::Result;
use crate::settings::Retention;
use crate::shared::Shared;
use crate::sync::lock;

const TICK: Duration = Duration::from_secs(1);
/// The most events in one transaction. A step of retention deletes as many.
const MAX_BATCH: usize = 1024;

/// A time at which the source answered. It confirms the snapshot once all that the watcher had
/// queued by then is published, so that a pump with a backlog does not count as up to date.
#[derive(Clone, Copy)]
struct Checkpoint {
    time: Instant,
    /// At most how many of those events are still queued.
    queued: usize,
}

pub(crate) struct Pump<'a> {
    shared: &'a Shared,
    retention: Retention,
    /// Whether the source has said if it is simulated.
    is_source_checked: bool,
    tick_at: Instant,
    checkpoint: Option<Checkpoint>,
    is_expiring: bool,
    events_since_expiry: usize,
    summary: String,
}

impl<'a> Pump<'a> {
    pub(crate) fn new(shared: &'a Shared, retention: Retention, is_source_checked: bool) -> Self {
        Self {
            shared,
            retention,
            is_source_checked,
            tick_at: Instant::now(),
            checkpoint: None,
            is_expiring: false,
            events_since_expiry: 0,
            summary: String::new(),
        }
    }

    /// Runs until the source is closed or fails.
    pub(crate) fn run(mut self) -> Result<()> {
        let pipeline = &self.shared.pipeline;
        loop {
            let (events, end) = self.receive();
            let count = events.len();
            let is_tick_due = Instant::now() >= self.tick_at || events.iter().any(changes_status);
            self.check_source()?;
            if count > 0 {
                lock(pipeline).admit(events);
            }
            match end {
                Some(ibwatch_client::Error::Closed) => return Ok(()),
                Some(error) => return Err(error.into()),
                None => {}
            }
            self.pass_checkpoint(count);
            lock(pipeline).conclude();
            if is_tick_due {
                self.tick();
            }
            self.events_since_expiry += count;
            if is_tick_due || self.is_expiring || self.events_since_expiry >= MAX_BATCH / 2 {
                self.is_expiring = lock(pipeline).expire(self.retention);
                self.events_since_expiry = 0;
            }
        }
    }

    /// Waits for one event, and adds those that are queued behind it. A single event is thus
    /// stored at once, and a burst in few transactions. The error is why no more will come.
    fn receive(&self) -> (Vec<Event>, Option<ibwatch_client::Error>) {
        let due_at = lock(&self.shared.pipeline).due_at();
        let wake_at = due_at.map_or(self.tick_at, |at| at.min(self.tick_at));
        let mut timeout = match self.is_expiring || self.checkpoint.is_some() {
            true => Duration::ZERO,
            false => wake_at.saturating_duration_since(Instant::now()),
        };
        let mut events = Vec::new();
        while events.len() < MAX_BATCH {
            match self.shared.watcher.wait(Some(std::mem::take(&mut timeout))) {
                Ok(Some(Message::Event(event))) => events.push(event),
                Ok(Some(Message::Diagnostic(diagnostic))) => {
                    self.shared.logger.warn(&diagnostic, &diagnostic.remedy);
                }
                Ok(Some(_)) => {}
                Ok(None) => break,
                Err(error) => return (events, Some(error)),
            }
        }
        (events, None)
    }

    /// Checks a source that was absent at the start, before its first events are stored.
    fn check_source(&mut self) -> Result<()> {
        if !self.is_source_checked
            && let Ok(status) = self.shared.watcher.status()
        {
            self.is_source_checked = lock(&self.shared.pipeline).check_source(&status)?;
        }
        Ok(())
    }

    /// Takes note of a published batch. One that was not full has emptied the watcher's queue.
    fn pass_checkpoint(&mut self, count: usize) {
        match &mut self.checkpoint {
            Some(checkpoint) if count == MAX_BATCH && count < checkpoint.queued => {
                checkpoint.queued -= count;
            }
            Some(checkpoint) => {
                self.shared.published.confirm(checkpoint.time);
                self.checkpoint = None;
            }
            None => {}
        }
    }

    fn tick(&mut self) {
        // The source's own thread answers this, so the snapshot is confirmed only while that one runs.
        if let Ok(status) = self.shared.watcher.status() {
            self.checkpoint.get_or_insert(Checkpoint {
                time: Instant::now(),
                queued: Watcher::QUEUE_CAPACITY,
            });
            lock(&self.shared.pipeline).tick(status);
            let summary = self.shared.published.read(|now| summarize(&now.roster));
            if summary != self.summary {
                self.shared.logger.note(&summary);
                self.summary = summary;
            }
        }
        self.shared.health.clear();
        self.tick_at = Instant::now() + TICK;
    }
}

fn changes_status(event: &Event) -> bool {
    matches!(
        event.kind,
        Kind::Subscribed { .. } | Kind::Synced { .. } | Kind::Gap { .. }
    )
}

/// The sync state of each watching port, for the log and for `systemctl status`.
pub(crate) fn summarize(roster: &Roster) -> String {
    let parts = roster.active_views().map(|(origin, view)| {
        if let SyncState::Gap(gap) = view.sync_state()
            && let Kind::Gap { cause, .. } = &gap.kind
        {
            format!("{origin} is in a gap ({cause})")
        } else if view.is_synced() {
            format!("{origin} is synced")
        } else {
            format!("{origin} is subscribed")
        }
    });
    let all = parts.reduce(|all, part| format!("{all}; {part}"));
    all.unwrap_or_else(|| "waiting for the SA".into())
}
