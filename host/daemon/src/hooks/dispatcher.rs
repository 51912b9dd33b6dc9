//! All of one hook but its processes: from the feed to the batches that are to be run.
//!
//! A port is saved as unsure before the hook can get a change of it, and as up or down only once
//! that run has succeeded. So whenever the daemon ends, the next one knows what to give again.

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ibwatch_client::State;

use super::gate::{Gate, Muted};
use super::queue::{Batch, Queue};
use super::saver::Saver;
use super::settled::{Restored, Settled};
use super::stats::HookStats;
use super::{cursor_of, state_file};
use crate::feed::{Feed, Step};
use crate::logger::Logger;
use crate::settings::{Hook, Retry};
use crate::snapshot::{Published, Snapshot};

/// How often to check whether a hung daemon has recovered.
const STALE_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The parts of the daemon that its hooks use.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Context<'a> {
    pub(crate) state_dir: &'a Path,
    pub(crate) feed: &'a Feed,
    pub(crate) published: &'a Published,
    pub(crate) logger: &'a Logger,
}

#[derive(Debug)]
pub(crate) struct Dispatcher<'a> {
    pub(super) hook: &'a Hook,
    pub(super) stats: &'a HookStats,
    pub(super) context: Context<'a>,
    gate: Gate<'a>,
    queue: Queue<'a>,
    /// `None` for a hook that gets no change of a port, and for a dry run.
    pub(super) saver: Option<Saver>,
    /// The last event that was taken.
    pub(super) position: u64,
    /// Whether the ports that are in a gap may have changed.
    has_news: bool,
    /// Whether the last poll found every event taken, and the daemon keeping up with its source.
    is_current: bool,
}

impl<'a> Dispatcher<'a> {
    /// Loads what the previous daemon saved. Call it before any of the source's events is published.
    pub(crate) fn open(
        hook: &'a Hook,
        retry: Retry,
        stats: &'a HookStats,
        context: Context<'a>,
    ) -> io::Result<Self> {
        let is_change = |kind: &String| kind == "port_up" || kind == "port_down";
        let path = state_file::path_of(context.state_dir, &hook.name);
        // A dry run gives the program nothing, so the file must still say what that last got.
        let opened = !hook.dry_run && hook.events.iter().any(is_change);
        let opened = opened.then(|| Saver::open(path, context.logger));
        let (saver, restored) = opened.transpose()?.unzip();
        let restored = restored.flatten().unwrap_or_else(|| {
            let roster = context.published.get().roster;
            let views = roster.views().flat_map(|(_, view)| {
                let guids = view.states().map(|(guid, _)| guid);
                guids.filter(|guid| view.last_verdict(*guid) == State::Down)
            });
            Restored::New(views.collect())
        });
        let cursor = context.feed.cursor(&cursor_of(hook));
        Ok(Self {
            gate: Gate::new(hook, stats.start_seq, restored),
            queue: Queue::new(hook, retry),
            position: cursor.unwrap_or(stats.start_seq),
            has_news: true,
            is_current: false,
            hook,
            stats,
            context,
            saver,
        })
    }

    /// Takes a step of the feed, which leads to `position`.
    pub(super) fn take(&mut self, now: Instant, step: &Step, position: u64) {
        self.has_news |= std::mem::replace(&mut self.position, position) != position;
        match step {
            Step::Events(lines) => {
                for line in lines {
                    if let Ok(event) = serde_json::from_str(&line.json) {
                        self.gate.take(now, &event, line.clone());
                    }
                }
            }
            Step::Missed(count) => {
                self.gate.reset();
                self.stats.count_dropped(*count);
            }
            Step::Idle | Step::End => {}
        }
    }

    /// Queues the events that are due, and saves what the next daemon needs.
    pub(super) fn poll(&mut self, now: Instant) {
        // A port may have returned in an event that this thread or the pump has yet to take.
        let is_current = |now: &Snapshot| self.position >= now.seq && now.is_alive();
        let published = self.context.published;
        let snapshot = published.read(|now| is_current(now).then(|| now.clone()));
        self.is_current = snapshot.is_some();
        let Some(snapshot) = snapshot else {
            return;
        };
        let is_before_run = self.advance(now, snapshot);
        self.save(now, is_before_run);
        let dropped = [&mut self.gate.dropped, &mut self.queue.dropped];
        self.stats
            .count_dropped(dropped.map(std::mem::take).iter().sum());
        self.log_breaker();

        let oldest = self.gate.oldest().into_iter().chain(self.queue.oldest());
        let done = oldest.min().map_or(self.position, |seq| seq - 1);
        self.context.feed.set_cursor(&cursor_of(self.hook), done);
    }

    /// The events of a run that is to start now. Call it after [`poll`](Self::poll).
    pub(super) fn start(&mut self, now: Instant) -> Option<Batch> {
        self.is_current.then(|| self.queue.start(now))?
    }

    /// Takes note of the end of a run. Returns how soon some of its events are tried again.
    pub(super) fn finish(
        &mut self,
        now: Instant,
        batch: Batch,
        succeeded: bool,
    ) -> Option<Duration> {
        self.gate.settled.unsaved.extend(batch.ports());
        self.has_news |= !succeeded;
        self.queue.finish(now, batch, succeeded)
    }

    /// When [`poll`](Self::poll) next has work, unless a run ends or an event comes first.
    pub(super) fn poll_at(&self, now: Instant) -> Option<Instant> {
        if !self.is_current {
            return Some(now + STALE_POLL_INTERVAL);
        }
        let times = [self.gate.poll_at(), self.queue.poll_at(now)];
        times.into_iter().flatten().min()
    }

    /// Moves events from the gate to the queue. Returns whether the hook is to get a new change.
    fn advance(&mut self, now: Instant, snapshot: Snapshot) -> bool {
        let roster = &snapshot.roster;
        let muted = Muted::new(roster);
        if self.has_news && roster.mutes().next().is_some() {
            let is_muted = |port: Option<_>| port.is_some_and(|guid| muted.has_port(guid));
            for change in self.queue.cancel(is_muted) {
                self.gate.withdraw(change);
            }
        }
        self.gate.reconcile(now, &snapshot, &muted);
        let sizes = roster.views().map(|(_, view)| view.port_count());
        let passed = self.gate.poll(now, sizes.max().unwrap_or(0));
        let mut changes = passed.iter().filter(|passed| passed.change.is_some());
        let has_changes = changes.any(|passed| passed.is_wanted);
        self.queue.push(now, passed);
        if self.gate.breaker.is_tripped() {
            // The gate holds these again, for the ports that are still in the new state.
            for change in self.queue.cancel(|_| true) {
                self.gate.withdraw(change);
            }
            self.gate.reconcile(now, &snapshot, &muted);
        }
        if std::mem::take(&mut self.has_news) || has_changes {
            let view = |guid| roster.best_view(guid).map(|(_, view)| view);
            self.queue
                .mark_gaps(|guid| view(guid).is_some_and(|view| !view.is_synced()));
        }
        has_changes
    }

    fn save(&mut self, now: Instant, is_before_run: bool) {
        let mut rows = Vec::new();
        for guid in std::mem::take(&mut self.gate.settled.unsaved) {
            let state = self.gate.state_to_save(guid);
            if state.is_none() {
                self.queue.forget(guid);
            }
            let is_done = self.queue.is_done_with(guid);
            rows.push((
                guid,
                if is_done {
                    state
                } else {
                    Some(Settled::Unsure)
                },
            ));
        }
        if let Some(saver) = &mut self.saver {
            saver.save(now, rows, is_before_run, self.context.logger);
        }
    }

    fn log_breaker(&self) {
        let (name, window) = (&self.hook.name, self.hook.breaker.window);
        let (breaker, logger) = (&self.gate.breaker, self.context.logger);
        let was_tripped = self.stats.tripped.swap(breaker.is_tripped(), Relaxed);
        match (was_tripped, breaker.is_tripped()) {
            (false, true) => logger.warn(
                format_args!(
                    "hook {name} is stopped by its circuit breaker: {} ports died within {window:?}",
                    breaker.recent_deaths()
                ),
                "it goes on once most are back or forgotten; restart the daemon to skip these deaths",
            ),
            (true, false) => logger.note(format_args!("hook {name} goes on")),
            _ => {}
        }
    }
}
