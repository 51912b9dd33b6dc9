//! Running a hook's program: batches, the concurrency cap and the timeout.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use ibwatch_client::{Event, Kind};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};

use super::stats::{HookStats, Outcome};
use crate::journal::Line;
use crate::logger::Logger;
use crate::settings::Hook;

/// How many events may wait for a run. It is more than a subnet has ports.
const MAX_WAITING: usize = 65_536;
/// How often a running program is checked.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Debug)]
struct Run {
    child: Child,
    first_seq: u64,
    started: Instant,
    killed: bool,
}

#[derive(Debug)]
struct Waiting {
    since: Instant,
    line: Line,
    /// Whether it is a port's change, which no run is given in a gap.
    is_change: bool,
}

#[derive(Debug)]
pub(super) struct Runner<'a> {
    hook: &'a Hook,
    stats: &'a HookStats,
    logger: &'a Logger,
    waiting: VecDeque<Waiting>,
    pub(super) is_blind: bool,
    running: Vec<Run>,
}

impl<'a> Runner<'a> {
    pub(super) fn new(hook: &'a Hook, stats: &'a HookStats, logger: &'a Logger) -> Self {
        Self {
            hook,
            stats,
            logger,
            waiting: VecDeque::new(),
            is_blind: true,
            running: Vec::new(),
        }
    }

    pub(super) fn push(&mut self, now: Instant, lines: Vec<Line>) {
        self.waiting.extend(lines.into_iter().map(|line| {
            let kind = serde_json::from_str(&line.json).map(|event: Event| event.kind);
            Waiting {
                since: now,
                is_change: matches!(kind, Ok(Kind::PortUp(_) | Kind::PortDown(_))),
                line,
            }
        }));
        self.drop_oldest(self.waiting.len().saturating_sub(MAX_WAITING));
    }

    /// Drops every event that no run has been given.
    pub(super) fn cancel(&mut self) {
        self.drop_oldest(self.waiting.len());
    }

    fn drop_oldest(&mut self, count: usize) {
        self.waiting.drain(..count);
        self.stats.count_dropped(count as u64);
    }

    /// Starts the runs that are due and have room.
    pub(super) fn start_due(&mut self, now: Instant) {
        while self.next_start().is_some_and(|at| at <= now) {
            let lines = self.take_batch();
            let (name, program) = (&self.hook.name, self.hook.program.display());
            if self.hook.dry_run {
                for Line { json, .. } in &lines {
                    self.logger.note(format_args!(
                        "hook {name} (dry run) would give {program}: {json}"
                    ));
                }
                self.stats.count(Outcome::DryRun);
                continue;
            }
            match self.spawn(&lines) {
                Ok(child) => self.running.push(Run {
                    child,
                    first_seq: lines.iter().map(|line| line.seq).min().unwrap_or(0),
                    started: now,
                    killed: false,
                }),
                Err(error) => self.fail(Outcome::Failed, format!("cannot be run: {error}")),
            }
        }
    }

    fn take_batch(&mut self) -> Vec<Line> {
        let mut lines = Vec::new();
        let mut at = 0;
        while at < self.waiting.len() && (lines.is_empty() || !self.hook.batch.is_zero()) {
            match self.may_start(&self.waiting[at]) {
                true => lines.extend(self.waiting.remove(at).map(|waiting| waiting.line)),
                false => at += 1,
            }
        }
        lines
    }

    fn may_start(&self, waiting: &Waiting) -> bool {
        !(self.is_blind && waiting.is_change)
    }

    fn spawn(&self, lines: &[Line]) -> io::Result<Child> {
        // A file in memory, as a pipe would block us on a program that does not read.
        let mut input = File::from(memfd_create("events", MemfdFlags::CLOEXEC)?);
        let text: String = lines.iter().flat_map(|line| [&line.json, "\n"]).collect();
        input.write_all(text.as_bytes())?;
        input.rewind()?;
        let mut command = Command::new(&self.hook.program);
        command
            .args(&self.hook.arguments)
            .env("IBWATCH_HOOK", &self.hook.name);
        for variable in ["NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC"] {
            command.env_remove(variable);
        }
        // In a group of its own, so that a timeout ends its children too.
        command
            .stdin(input)
            .stdout(io::stderr())
            .process_group(0)
            .spawn()
    }

    /// Takes note of the runs that have ended, and ends those that are late.
    pub(super) fn reap(&mut self, now: Instant) {
        for mut run in std::mem::take(&mut self.running) {
            match run.child.try_wait() {
                Ok(None) => {
                    if !run.killed && now >= run.started + self.hook.timeout {
                        run.kill();
                        let limit = self.hook.timeout;
                        self.fail(Outcome::TimedOut, format!("was killed after {limit:?}"));
                    }
                    self.running.push(run);
                }
                _ if run.killed => {}
                Ok(Some(status)) if status.success() => self.stats.count(Outcome::Succeeded),
                Ok(Some(status)) => self.fail(Outcome::Failed, format!("failed ({status})")),
                Err(error) => self.fail(Outcome::Failed, format!("was lost: {error}")),
            }
        }
    }

    /// Gives the runs under way until `deadline`, and then kills them.
    pub(super) fn finish(&mut self, deadline: Instant) {
        while !self.running.is_empty() && Instant::now() < deadline {
            std::thread::sleep(POLL_INTERVAL);
            self.reap(Instant::now());
        }
        self.running.iter_mut().for_each(Run::kill);
    }

    pub(super) fn poll_at(&self, now: Instant) -> Option<Instant> {
        let next_poll = (!self.running.is_empty()).then(|| now + POLL_INTERVAL);
        next_poll.into_iter().chain(self.next_start()).min()
    }

    /// The oldest event that no run has finished with.
    pub(super) fn oldest(&self) -> Option<u64> {
        let waiting = self.waiting.iter().map(|waiting| waiting.line.seq);
        waiting
            .chain(self.running.iter().map(|run| run.first_seq))
            .min()
    }

    fn next_start(&self) -> Option<Instant> {
        let first = self
            .waiting
            .iter()
            .find(|waiting| self.may_start(waiting))?;
        (self.running.len() < self.hook.concurrency).then(|| first.since + self.hook.batch)
    }

    fn fail(&self, outcome: Outcome, what: String) {
        self.stats.count(outcome);
        let (name, program) = (&self.hook.name, self.hook.program.display());
        self.logger.warn(
            format_args!("hook {name}: {program} {what}"),
            "it is not run again for these events; `ibwatch log` shows them",
        );
    }
}

impl Run {
    fn kill(&mut self) {
        // It has not been waited for, so its PID cannot have been reused.
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        self.killed = true;
    }
}
