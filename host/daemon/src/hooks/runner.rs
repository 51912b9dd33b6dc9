//! Running a hook's program, with its timeout.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Instant;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};

use super::orphans;
use super::output::Output;
use super::queue::Batch;
use super::stats::Outcome;
use crate::journal::Line;
use crate::logger::Logger;
use crate::settings::Hook;

#[derive(Debug)]
struct Run {
    child: Child,
    batch: Batch,
    started: Instant,
    killed: bool,
}

/// A run that has ended.
#[derive(Debug)]
pub(super) struct Ended {
    pub(super) batch: Batch,
    pub(super) outcome: Outcome,
    /// What went wrong, as the end of a sentence about the program.
    pub(super) failure: Option<String>,
}

/// Dropping it kills the runs that are under way.
#[derive(Debug)]
pub(super) struct Runner<'a> {
    hook: &'a Hook,
    logger: &'a Logger,
    input_name: String,
    output: Output,
    running: Vec<Run>,
}

impl<'a> Runner<'a> {
    /// It kills the runs that the previous daemon of `state_dir` has left, as a stop would have.
    pub(super) fn new(hook: &'a Hook, state_dir: &Path, logger: &'a Logger) -> io::Result<Self> {
        let (name, input_name) = (&hook.name, orphans::input_name(state_dir, &hook.name)?);
        if let count @ 1.. = orphans::kill(&input_name) {
            logger.note(format_args!(
                "hook {name}: runs of the previous daemon killed: {count}"
            ));
        }
        Ok(Self {
            hook,
            logger,
            input_name,
            output: Output::new()?,
            running: Vec::new(),
        })
    }

    pub(super) fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    /// Starts a run. A dry run, or one that cannot be started, has ended at once.
    pub(super) fn start(&mut self, batch: Batch) -> Option<Ended> {
        let (name, program) = (&self.hook.name, self.hook.program.display());
        let (outcome, failure) = if self.hook.dry_run {
            for Line { json, .. } in batch.lines() {
                self.logger.bulk_note(format_args!(
                    "hook {name} (dry run) would give {program}: {json}"
                ));
            }
            (Outcome::DryRun, None)
        } else {
            match self.spawn(&batch) {
                Ok(child) => {
                    self.running.push(Run {
                        child,
                        batch,
                        started: Instant::now(),
                        killed: false,
                    });
                    return None;
                }
                Err(error) => (Outcome::Failed, Some(format!("cannot be run: {error}"))),
            }
        };
        Some(Ended {
            batch,
            outcome,
            failure,
        })
    }

    fn spawn(&self, batch: &Batch) -> io::Result<Child> {
        // A file in memory, as a pipe would block us on a program that does not read.
        let mut input = File::from(memfd_create(&self.input_name, MemfdFlags::CLOEXEC)?);
        let text: String = batch.lines().flat_map(|line| [&line.json, "\n"]).collect();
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
            .stdout(self.output.writer.try_clone()?)
            .stderr(self.output.writer.try_clone()?)
            .process_group(0)
            .spawn()
    }

    /// Logs what the runs have printed, kills those that are late, and returns those that have ended.
    pub(super) fn reap(&mut self, now: Instant) -> Vec<Ended> {
        let (limit, mut ended) = (self.hook.timeout, Vec::new());
        for mut run in std::mem::take(&mut self.running) {
            let (outcome, failure) = match run.child.try_wait() {
                Ok(None) => {
                    if !run.killed && now >= run.started + limit {
                        run.kill();
                    }
                    self.running.push(run);
                    continue;
                }
                _ if run.killed => (
                    Outcome::TimedOut,
                    Some(format!("was killed after {limit:?}")),
                ),
                Ok(Some(status)) if status.success() => (Outcome::Succeeded, None),
                Ok(Some(status)) => (Outcome::Failed, Some(format!("failed ({status})"))),
                Err(error) => (Outcome::Failed, Some(format!("was lost: {error}"))),
            };
            ended.push(Ended {
                batch: run.batch,
                outcome,
                failure,
            });
        }
        let is_whole = self.is_idle();
        self.output.copy(&self.hook.name, self.logger, is_whole);
        ended
    }

    /// The earliest timeout of a run that was killed and has not ended. A process that
    /// waits for a disk which hangs cannot be killed.
    pub(super) fn overdue_since(&self) -> Option<Instant> {
        let killed = self.running.iter().filter(|run| run.killed);
        killed.map(|run| run.started + self.hook.timeout).min()
    }
}

impl Drop for Runner<'_> {
    fn drop(&mut self) {
        self.running.iter_mut().for_each(Run::kill);
    }
}

impl Run {
    fn kill(&mut self) {
        // It has not been waited for, so its PID cannot have been reused.
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        self.killed = true;
    }
}
