//! Hooks: each follows the feed on a thread of its own.

mod gate;
mod runner;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::feed::{Feed, Step};
use crate::lock;
use crate::service::Shared;
use crate::settings::Hook;
use gate::Gate;
use runner::Runner;

/// How long a run may go on when the daemon stops. The next daemon repeats one that is cut short.
const GRACE: Duration = Duration::from_secs(2);
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
const CURSOR_PREFIX: &str = "hook:";

/// How a run ended.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Outcome {
    Succeeded,
    Failed,
    TimedOut,
    DryRun,
}

/// What the metrics show of one hook.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(crate) name: String,
    /// By [`Outcome`].
    runs: [AtomicU64; 4],
    pub(crate) dropped: AtomicU64,
    pub(crate) tripped: AtomicBool,
    /// The feed's head when this daemon started.
    history: u64,
}

impl Tally {
    /// How many runs had each outcome.
    pub(crate) fn runs(&self) -> impl Iterator<Item = (&str, u64)> {
        let counts = self.runs.iter().map(|count| count.load(Relaxed));
        ["succeeded", "failed", "timed_out", "dry_run"]
            .into_iter()
            .zip(counts)
    }

    fn count(&self, outcome: Outcome) {
        self.runs[outcome as usize].fetch_add(1, Relaxed);
    }

    fn count_dropped(&self, events: u64) {
        self.dropped.fetch_add(events, Relaxed);
    }
}

fn cursor_of(hook: &Hook) -> String {
    format!("{CURSOR_PREFIX}{}", hook.name)
}

/// Gives each hook its place in the feed. A new one, or one that is back after being removed,
/// starts from now.
pub(crate) fn enrol(hooks: &[Hook], feed: &Feed) -> Vec<Tally> {
    let ours: Vec<_> = hooks.iter().map(cursor_of).collect();
    feed.retain_cursors(|name| {
        !name.starts_with(CURSOR_PREFIX) || ours.iter().any(|ours| ours == name)
    });
    let history = feed.head();
    for name in &ours {
        feed.set_cursor(name, feed.cursor(name).unwrap_or(history).min(history));
    }
    let tally = |hook: &Hook| Tally {
        name: hook.name.clone(),
        history,
        ..Tally::default()
    };
    hooks.iter().map(tally).collect()
}

/// Runs one hook until the daemon stops.
pub(crate) fn run(hook: &Hook, tally: &Tally, shared: &Shared) {
    // Capabilities belong to a thread, and its children get the ambient ones: our CAP_NET_RAW.
    let _ = rustix::thread::clear_ambient_capability_set();
    let (feed, cursor) = (&shared.feed, cursor_of(hook));
    let mut follower = feed.follow(feed.cursor(&cursor).unwrap_or(tally.history));
    let mut gate = Gate::new(hook, tally.history);
    let mut runner = Runner::new(hook, tally, &shared.voice);
    loop {
        let now = Instant::now();
        let wake_at = gate.poll_at().into_iter().chain(runner.poll_at(now)).min();
        let step =
            follower.next(wake_at.map_or(LONGEST_SLEEP, |at| at.saturating_duration_since(now)));
        let now = Instant::now();
        match step {
            Step::Events(ref lines) => {
                for line in lines {
                    if let Ok(event) = serde_json::from_str(&line.json) {
                        gate.take(now, &event, line.clone());
                    }
                }
            }
            Step::Missed(count) => {
                gate.doubt();
                tally.count_dropped(count);
            }
            Step::Idle => {}
            Step::End => runner.finish(now + GRACE),
        }
        runner.is_blind = gate.is_blind();
        let size = {
            let pipeline = lock(&shared.pipeline);
            (follower.position() >= feed.head()).then(|| pipeline.roster.size())
        };
        if let (Some(size), false) = (size, step == Step::End) {
            runner.push(now, gate.poll(now, size));
            tally.count_dropped(std::mem::take(&mut gate.dropped));
            announce_breaker(hook, tally, &gate, shared);
            if gate.is_tripped() {
                runner.cancel();
            }
            runner.reap(now);
            runner.start_due(now);
        }
        // A restart is how an operator resets the breaker, so what that stopped is not kept.
        let oldest = gate.oldest().filter(|_| !gate.is_tripped());
        let oldest = oldest.into_iter().chain(runner.oldest()).min();
        feed.set_cursor(&cursor, oldest.map_or(follower.position(), |seq| seq - 1));
        if step == Step::End {
            return;
        }
    }
}

fn announce_breaker(hook: &Hook, tally: &Tally, gate: &Gate<'_>, shared: &Shared) {
    let (name, window) = (&hook.name, hook.breaker.window);
    match (
        tally.tripped.swap(gate.is_tripped(), Relaxed),
        gate.is_tripped(),
    ) {
        (false, true) => shared.voice.warn(
            format_args!(
                "hook {name} is stopped by its circuit breaker: {} ports died within {window:?}",
                gate.lately_dead()
            ),
            "it goes on once most are back or forgotten; restart the daemon to skip these deaths",
        ),
        (true, false) => shared.voice.note(format_args!("hook {name} goes on")),
        _ => {}
    }
}
