//! The command and all that it starts: passing signals on, stopping with it, and ending it.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal::{
    SIGCONT, SIGINT, SIGKILL, SIGQUIT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU,
};
use nix::sys::signal::{Signal, kill, killpg, raise};
use nix::unistd::{Pid, getpgrp, getpid, getsid};
use rustix::process::{WaitOptions, set_child_subreaper, wait};

use super::guard::Guard;
use super::processes;
use super::signals::{FOR_GROUP, unblock_child_signal};
use super::terminal::{Terminal, allow_background_use};
use crate::failure::Failure;

/// How long the processes that a command leaves behind have to end by themselves. One of them may
/// still be writing its output, as after `exec > >(tee log)`.
const FINISH_TIME: Duration = Duration::from_secs(2);
/// How long to wait for processes that have been killed. One that is stuck in a driver may never end.
const KILL_TIME: Duration = Duration::from_secs(5);

/// How the command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Exited(i32),
    Signalled(i32),
}

/// How to end the command, and whatever it leaves running.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ending {
    pub(super) signal: Signal,
    pub(super) grace: Duration,
}

pub(super) struct Job {
    /// Also the id of its process group.
    command: Pid,
    outcome: Option<Outcome>,
    ending: Ending,
    /// When the processes that the command has left behind get the signal.
    signal_at: Option<Instant>,
    /// When the grace period ends, once the signal has been sent.
    kill_at: Option<Instant>,
    /// The orphans outside the command's group that have had the signal.
    signalled: Vec<Pid>,
    /// The children that we had before, such as a shell's `>(tee log)`. They are not the command's.
    inherited: Vec<Pid>,
    /// Whether a signal that a keyboard can also send has been passed on.
    has_forwarded_interrupt: bool,
    terminal: Option<Terminal>,
    guard: Option<Guard>,
}

impl Job {
    pub(super) fn start(
        program: &OsString,
        arguments: &[OsString],
        ending: Ending,
    ) -> io::Result<Self> {
        let inherited = own_children().into_iter().map(|(child, _)| child).collect();
        // The command's orphans then become our children, wherever they have moved.
        set_child_subreaper(Some(rustix::process::getpid()))?;
        let mut guard = Guard::start()
            .inspect_err(|error| {
                let message =
                    format!("the command will outlive a SIGKILL of this process: {error}");
                Failure::cannot_tell(message).warn();
            })
            .ok();
        let child = Command::new(program)
            .args(arguments)
            .process_group(0)
            .spawn()?;
        let command = Pid::from_raw(child.id() as i32);
        guard.iter_mut().for_each(|guard| guard.protect(command));
        allow_background_use();
        unblock_child_signal();
        let job = Self {
            command,
            outcome: None,
            ending,
            signal_at: None,
            kill_at: None,
            signalled: Vec::new(),
            inherited,
            has_forwarded_interrupt: false,
            terminal: Terminal::open(),
            guard,
        };
        job.offer_terminal();
        Ok(job)
    }

    /// Passes on a signal that was sent to us.
    pub(super) fn forward(&mut self, signal: Signal) {
        self.has_forwarded_interrupt |= matches!(signal, SIGINT | SIGQUIT);
        if signal == SIGCONT {
            self.offer_terminal();
        }
        if FOR_GROUP.contains(&signal) || self.outcome.is_some() {
            self.signal_group(signal);
        } else {
            let _has_ended = kill(self.command, signal);
        }
    }

    /// Sends the ending's signal, and starts the grace period. A second call does nothing.
    pub(super) fn end(&mut self) {
        if self.kill_at.is_none() {
            self.signal_group(self.ending.signal);
            // A stopped process acts on the signal only once it runs.
            self.signal_group(SIGCONT);
            self.kill_at = Some(Instant::now() + self.ending.grace);
        }
    }

    /// Whether the command itself has ended. Others may still run.
    pub(super) fn has_ended(&self) -> bool {
        self.outcome.is_some()
    }

    /// When [`advance`](Self::advance) must be called, if no child changes state before.
    pub(super) fn due_at(&self) -> Option<Instant> {
        let Some(kill_at) = self.kill_at else {
            return self.signal_at;
        };
        Some(if Instant::now() < kill_at {
            kill_at
        } else {
            kill_at + KILL_TIME
        })
    }

    /// Reaps children, and kills them when that is due. Gives the outcome once none is left.
    pub(super) fn advance(&mut self) -> Option<Outcome> {
        self.reap();
        if self.has_ended() && self.kill_at.is_none() {
            let (now, time) = (Instant::now(), FINISH_TIME.min(self.ending.grace));
            if now < *self.signal_at.get_or_insert(now + time) && !self.children().is_empty() {
                return None;
            }
            self.end();
        }
        let overdue = Instant::now().checked_duration_since(self.kill_at?);
        if overdue.is_some() {
            self.signal_group(SIGKILL);
        } else if !self.has_ended() {
            // A launcher ends its own workers, in its own order.
            return None;
        }
        let children = self.children();
        for &(child, group) in &children {
            let is_first = group != self.command && !self.signalled.contains(&child);
            let signal = match overdue {
                Some(_) => SIGKILL,
                None if is_first => self.ending.signal,
                None => continue,
            };
            self.signalled.extend(is_first.then_some(child));
            let send = if group == child { killpg } else { kill };
            let _has_ended = send(child, signal).and_then(|()| send(child, SIGCONT));
        }
        if overdue >= Some(KILL_TIME) {
            return Some(self.outcome.unwrap_or(Outcome::Signalled(SIGKILL as i32)));
        }
        self.outcome.filter(|_| children.is_empty())
    }

    fn reap(&mut self) {
        while let Ok(Some((child, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            let child = Pid::from_raw(child.as_raw_pid());
            let outcome = status.exit_status().map(Outcome::Exited);
            let outcome = outcome.or(status.terminating_signal().map(Outcome::Signalled));
            self.inherited
                .retain(|&it| it != child || outcome.is_none());
            if outcome.is_some() && self.guard.as_ref().is_some_and(|guard| guard.id() == child) {
                self.guard = None;
            } else if child == self.command && !self.has_ended() {
                self.outcome = outcome;
                if let Some(Ok(signal)) = status.stopping_signal().map(Signal::try_from) {
                    self.handle_stop(signal);
                }
            }
        }
    }

    /// A shell sees only us, so we stop when job control stops the command. We do not for a
    /// SIGSTOP, whose sender will continue the command alone.
    fn handle_stop(&self, signal: Signal) {
        let terminal = self.terminal.as_ref();
        match signal {
            SIGTTIN | SIGTTOU if terminal.is_some_and(|it| it.give_to(self.command)) => {
                self.signal_group(SIGCONT);
            }
            // No shell would continue a session's leader, so the kernel would ignore the signal.
            SIGTSTP if getsid(None) == Ok(getpgrp()) => self.signal_group(SIGCONT),
            SIGTSTP | SIGTTIN | SIGTTOU if self.kill_at.is_none() => {
                let had_terminal = terminal.is_some_and(|it| it.take_from(self.command));
                // Without us, Ctrl-Z would have stopped the script that runs us too.
                let _ = if had_terminal {
                    killpg(getpgrp(), SIGSTOP)
                } else {
                    raise(SIGSTOP)
                };
            }
            _ => {}
        }
    }

    fn offer_terminal(&self) {
        if let Some(terminal) = self
            .terminal
            .as_ref()
            .filter(|_| Terminal::is_for_command_alone())
        {
            terminal.give_to(self.command);
        }
    }

    fn signal_group(&self, signal: Signal) {
        let _has_ended = killpg(self.command, signal);
    }

    /// The children that are the command's, each with its process group.
    fn children(&self) -> Vec<(Pid, Pid)> {
        let (mut children, guard) = (own_children(), self.guard.as_ref().map(Guard::id));
        // What an inherited child leaves behind is still in our own group.
        children.retain(|&(id, group)| {
            Some(id) != guard && !self.inherited.contains(&id) && group != getpgrp()
        });
        children
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let had_terminal = self
            .terminal
            .as_ref()
            .is_some_and(|it| it.take_from(self.command));
        let is_from_keyboard = had_terminal && !self.has_forwarded_interrupt;
        // Without us, Ctrl-C would have reached the script that runs us too.
        for signal in [SIGINT, SIGQUIT] {
            let is_cause = self.outcome == Some(Outcome::Signalled(signal as i32));
            if is_from_keyboard && is_cause && signal != self.ending.signal {
                let _ = killpg(getpgrp(), signal);
            }
        }
        if let Some(guard) = self.guard.take() {
            guard.dismiss();
        }
    }
}

/// This process's children, each with its process group.
fn own_children() -> Vec<(Pid, Pid)> {
    let own = getpid();
    let children = processes::all().filter(|process| process.parent == own);
    children.map(|child| (child.id, child.group)).collect()
}
