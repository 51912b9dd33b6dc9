//! Hooks: each reads the feed on a thread of its own.

mod gate;
mod runner;
mod stats;

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::feed::{Feed, Step};
use crate::logger::Logger;
use crate::settings::Hook;
use crate::snapshot::Published;
use gate::Gate;
use runner::Runner;
pub(crate) use stats::HookStats;

/// How long a run may go on when the daemon stops. The next daemon repeats one that is cut short.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
/// How often to check whether a hung daemon has recovered.
const STALE_POLL_INTERVAL: Duration = Duration::from_millis(100);
const CURSOR_PREFIX: &str = "hook:";

fn cursor_of(hook: &Hook) -> String {
    format!("{CURSOR_PREFIX}{}", hook.name)
}

/// Gives each hook its place in the feed. A new one, or one that is back after being removed,
/// starts from now.
pub(crate) fn register(hooks: &[Hook], feed: &Feed) -> Vec<HookStats> {
    let ours: Vec<_> = hooks.iter().map(cursor_of).collect();
    feed.retain_cursors(|name| {
        !name.starts_with(CURSOR_PREFIX) || ours.iter().any(|ours| ours == name)
    });
    let start_seq = feed.head();
    for name in &ours {
        feed.set_cursor(name, feed.cursor(name).unwrap_or(start_seq).min(start_seq));
    }
    let stats = |hook: &Hook| HookStats {
        name: hook.name.clone(),
        start_seq,
        ..HookStats::default()
    };
    hooks.iter().map(stats).collect()
}

/// Runs one hook until the daemon stops.
pub(crate) fn run(
    hook: &Hook,
    stats: &HookStats,
    feed: &Feed,
    published: &Published,
    logger: &Logger,
) {
    // Capabilities belong to a thread, and its children get the ambient ones: our CAP_NET_RAW.
    let _ = rustix::thread::clear_ambient_capability_set();
    let cursor = cursor_of(hook);
    let mut reader = feed.follow(feed.cursor(&cursor).unwrap_or(stats.start_seq));
    let mut gate = Gate::new(hook, stats.start_seq);
    let mut runner = Runner::new(hook, stats, logger);
    let mut is_stale = false;
    loop {
        let now = Instant::now();
        let wake_at = gate.poll_at().into_iter().chain(runner.poll_at(now)).min();
        let wake_at = is_stale.then(|| now + STALE_POLL_INTERVAL).or(wake_at);
        let step =
            reader.next(wake_at.map_or(LONGEST_SLEEP, |at| at.saturating_duration_since(now)));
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
                gate.reset();
                stats.count_dropped(count);
            }
            Step::Idle => {}
            Step::End => runner.finish(now + STOP_TIMEOUT),
        }
        runner.is_blind = gate.is_blind();
        // A port may have returned in an event that this thread or the pump has yet to take.
        let size = published.read(|snapshot| {
            is_stale = !snapshot.is_alive();
            let sizes = snapshot.roster.views().map(|(_, view)| view.port_count());
            (reader.position() >= snapshot.seq && !is_stale).then(|| sizes.max().unwrap_or(0))
        });
        runner.reap(now);
        if let (Some(size), false) = (size, step == Step::End) {
            runner.push(now, gate.poll(now, size));
            stats.count_dropped(std::mem::take(&mut gate.dropped));
            log_breaker(hook, stats, &gate, logger);
            if gate.is_tripped() {
                runner.cancel();
            }
            runner.start_due(now);
        }
        // A restart is how an operator resets the breaker, so the events that it holds back are skipped.
        let oldest = gate.oldest().filter(|_| !gate.is_tripped());
        let oldest = oldest.into_iter().chain(runner.oldest()).min();
        feed.set_cursor(&cursor, oldest.map_or(reader.position(), |seq| seq - 1));
        if step == Step::End {
            return;
        }
    }
}

fn log_breaker(hook: &Hook, stats: &HookStats, gate: &Gate<'_>, logger: &Logger) {
    let (name, window) = (&hook.name, hook.breaker.window);
    match (
        stats.tripped.swap(gate.is_tripped(), Relaxed),
        gate.is_tripped(),
    ) {
        (false, true) => logger.warn(
            format_args!(
                "hook {name} is stopped by its circuit breaker: {} ports died within {window:?}",
                gate.recent_deaths()
            ),
            "it goes on once most are back or forgotten; restart the daemon to skip these deaths",
        ),
        (true, false) => logger.note(format_args!("hook {name} goes on")),
        _ => {}
    }
}
