//! Notices a part of the daemon that is stuck, and notifies systemd.
//!
//! It has a thread of its own, because a notification blocks while systemd does not read.

use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fmt, io, thread};

use ibwatch_client::Text;
use sd_notify::NotifyState;

use crate::pump::summarize;
use crate::shared::Shared;
use crate::snapshot::{HUNG_AFTER, Snapshot};

/// How often the parts are checked.
pub(crate) const PERIOD: Duration = Duration::from_secs(1);

/// Notifies systemd, if that started us. A notification that fails shows in systemd's own log.
pub(crate) fn notify(state: NotifyState<'_>) {
    let _ = sd_notify::notify(&[state]);
}

/// A part of the daemon that can get stuck. It displays as its label in the metrics.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    /// The source's thread and the pump.
    Events,
    Journal,
    Log,
    Hook(String),
}

impl Part {
    fn remedy(&self) -> &'static str {
        match self {
            Self::Events => "every port is unknown meanwhile; look at the disk and the adapter",
            Self::Journal => "events are still served, marked \"stored\":false; look at the disk",
            Self::Log => "lines are dropped meanwhile; look at what reads standard error",
            Self::Hook(_) => "look at the disks that hold its program and the state folder",
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Events => f.write_str("events"),
            Self::Journal => f.write_str("journal"),
            Self::Log => f.write_str("log"),
            Self::Hook(name) => write!(f, "hook:{name}"),
        }
    }
}

/// Each part, and whether it has made no progress for [`HUNG_AFTER`]. `is_alive` is the snapshot's.
pub(crate) fn parts(shared: &Shared, is_alive: bool) -> impl Iterator<Item = (Part, bool)> {
    let hooks = shared.hooks.iter();
    let hooks = hooks.map(|hook| {
        (
            Part::Hook(hook.name.clone()),
            hook.blocked_for() >= HUNG_AFTER,
        )
    });
    let log = (Part::Log, shared.logger.blocked_for() >= HUNG_AFTER);
    let since = shared.published.read(|now| now.counts.journal_hung_since);
    let journal = (
        Part::Journal,
        since.is_some_and(|at| at.elapsed() >= HUNG_AFTER),
    );
    [(Part::Events, !is_alive), journal, log]
        .into_iter()
        .chain(hooks)
}

/// The labels of the stuck parts, for the clients of a daemon whose events still flow.
pub(crate) fn stuck_labels(shared: &Shared) -> Vec<Text> {
    let stuck = parts(shared, true).filter(|(_, is_stuck)| *is_stuck);
    stuck
        .map(|(part, _)| part.to_string().as_str().into())
        .collect()
}

/// Starts its thread, which runs until the daemon is gone.
pub(crate) fn start(shared: &Arc<Shared>) -> io::Result<()> {
    // It is never joined, and holds no part of the daemon while it waits for systemd.
    let daemon = Arc::downgrade(shared);
    let builder = thread::Builder::new().name("watchdog".into());
    builder.spawn(move || run(&daemon)).map(drop)
}

fn run(daemon: &Weak<Shared>) {
    let (mut stuck, mut notified) = (Vec::new(), String::new());
    while let Some(status) = daemon.upgrade().map(|shared| check(&shared, &mut stuck)) {
        if status != notified {
            notify(NotifyState::Status(&status));
            notified = status;
        }
        // A restart would not free any other part, and would interrupt what still works.
        if !stuck.contains(&Part::Events) {
            notify(NotifyState::Watchdog);
        }
        thread::sleep(PERIOD);
    }
}

/// Updates the list of stuck parts, and logs its changes. Returns the text for `systemctl status`.
fn check(shared: &Shared, stuck: &mut Vec<Part>) -> String {
    let before = std::mem::take(stuck);
    for (part, is_stuck) in parts(shared, shared.published.read(Snapshot::is_alive)) {
        match (before.contains(&part), is_stuck) {
            (false, true) => shared.logger.warn(
                format_args!("stuck for {HUNG_AFTER:?}: {part}"),
                part.remedy(),
            ),
            (true, false) => shared.logger.note(format_args!("no longer stuck: {part}")),
            _ => {}
        }
        stuck.extend(is_stuck.then_some(part));
    }
    let mut clauses: Vec<_> = stuck.iter().map(|part| format!("stuck: {part}")).collect();
    if !stuck.contains(&Part::Events) {
        clauses.push(shared.published.read(|now| summarize(&now.roster)));
    }
    clauses.join("; ")
}
