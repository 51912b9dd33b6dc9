//! Hooks: each reads the feed on a thread of its own.
//!
//! ```text
//! feed ───> gate ───> queue ───> runner
//! roster ───┘ └───┬────┘
//!             state file
//! ```

mod breaker;
mod dispatcher;
mod gate;
mod orphans;
mod output;
mod queue;
mod runner;
mod saver;
mod settled;
mod state_file;
mod stats;
#[cfg(test)]
mod tests;

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use ibwatch_client::Roster;

use crate::feed::{Feed, Step};
use crate::settings::{Hook, Retry};
pub(crate) use dispatcher::Context;
use dispatcher::Dispatcher;
use runner::{Ended, Runner};
pub(crate) use stats::HookStats;

/// The most changes, events or deaths that each table keeps. Beyond it, the oldest are dropped.
const MAX_TRACKED: usize = 2 * Roster::MAX_PORTS;
/// How long a run may go on when the daemon stops. The next daemon repeats one that is cut short.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);
/// How often a running program is checked, and its output copied.
const RUNNING_POLL_INTERVAL: Duration = Duration::from_millis(10);
const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(1);
const CURSOR_PREFIX: &str = "hook:";

fn cursor_of(hook: &Hook) -> String {
    format!("{CURSOR_PREFIX}{}", hook.name)
}

/// Gives each hook its place in the feed. A new one, or one that is back after being removed,
/// starts from now.
pub(crate) fn register(hooks: &[Hook], feed: &Feed, state_dir: &Path) -> Vec<HookStats> {
    let ours: Vec<_> = hooks.iter().map(cursor_of).collect();
    feed.retain_cursors(|name| {
        !name.starts_with(CURSOR_PREFIX) || ours.iter().any(|ours| ours == name)
    });
    let path = |hook: &Hook| state_file::path_of(state_dir, &hook.name);
    state_file::remove_others(state_dir, &hooks.iter().map(path).collect::<Vec<_>>());
    let start_seq = feed.head();
    for name in &ours {
        feed.set_cursor(name, feed.cursor(name).unwrap_or(start_seq).min(start_seq));
    }
    let stats = |hook: &Hook| HookStats::new(&hook.name, start_seq);
    hooks.iter().map(stats).collect()
}

/// One hook, ready for its thread.
#[derive(Debug)]
pub(crate) struct HookTask<'a> {
    dispatcher: Dispatcher<'a>,
    runner: Runner<'a>,
}

impl<'a> HookTask<'a> {
    /// Loads what the previous daemon saved. Call it before the pump starts.
    pub(crate) fn open(
        hook: &'a Hook,
        retry: Retry,
        stats: &'a HookStats,
        context: Context<'a>,
    ) -> io::Result<Self> {
        Ok(Self {
            dispatcher: Dispatcher::open(hook, retry, stats, context)?,
            runner: Runner::new(hook, context.state_dir, context.logger)?,
        })
    }

    /// Runs the hook until the daemon stops.
    pub(crate) fn run(mut self) {
        // Capabilities belong to a thread, and its children get the ambient ones: our CAP_NET_RAW.
        let _ = rustix::thread::clear_ambient_capability_set();
        let (feed, stats) = (self.dispatcher.context.feed, self.dispatcher.stats);
        let mut reader = feed.follow(self.dispatcher.position);
        loop {
            stats.mark_progress(self.runner.overdue_since().unwrap_or_else(Instant::now));
            let step = reader.next(self.sleep_time());
            let now = Instant::now();
            self.dispatcher.take(now, &step, reader.position());
            self.reap(now);
            if step == Step::End {
                return self.stop(now + STOP_TIMEOUT);
            }
            self.dispatcher.poll(now);
            while let Some(batch) = self.dispatcher.start(now) {
                if let Some(ended) = self.runner.start(batch) {
                    self.finish(ended);
                }
            }
        }
    }

    fn sleep_time(&self) -> Duration {
        let longest = match self.runner.is_idle() {
            true => IDLE_POLL_INTERVAL,
            false => RUNNING_POLL_INTERVAL,
        };
        let now = Instant::now();
        let due = self.dispatcher.poll_at(now);
        due.map_or(longest, |at| at.saturating_duration_since(now).min(longest))
    }

    /// Gives the runs under way until `deadline`, and saves what they have done.
    fn stop(mut self, deadline: Instant) {
        while !self.runner.is_idle() && Instant::now() < deadline {
            std::thread::sleep(RUNNING_POLL_INTERVAL);
            self.reap(Instant::now());
        }
        drop(self.runner);
        self.dispatcher.poll(Instant::now());
    }

    fn reap(&mut self, now: Instant) {
        for ended in self.runner.reap(now) {
            self.finish(ended);
        }
    }

    fn finish(&mut self, ended: Ended) {
        let dispatcher = &mut self.dispatcher;
        dispatcher.stats.count(ended.outcome);
        let delay = dispatcher.finish(Instant::now(), ended.batch, ended.failure.is_none());
        let Some(failure) = ended.failure else {
            return;
        };
        let Hook { name, program, .. } = dispatcher.hook;
        let remedy = match delay {
            Some(delay) => format!("it is tried again in {delay:?}"),
            None => "it is not tried again (see `retries`); `ibwatch log` shows the events".into(),
        };
        let message = format!("hook {name}: {} {failure}", program.display());
        dispatcher.context.logger.warn(message, remedy);
    }
}
