//! A second process, which kills the command and its descendants if `run` itself is killed.
//!
//! PR_SET_PDEATHSIG would reach only the command, and not its children.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::unistd::Pid;

use super::processes;
use crate::program::Program;

pub(super) struct Guard(Child);

impl Guard {
    pub(super) fn start() -> io::Result<Self> {
        let mut guard = Command::new("/proc/self/exe");
        guard.arg0(Program::running().name).args(["run", "--guard"]);
        guard
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        guard.process_group(0).spawn().map(Self)
    }

    pub(super) fn id(&self) -> Pid {
        Pid::from_raw(self.0.id() as i32)
    }

    pub(super) fn protect(&mut self, group: Pid) {
        if let Some(pipe) = &mut self.0.stdin {
            // The command runs as well without a guard.
            let _ = pipe.write_all(format!("{group}\n").as_bytes());
        }
    }

    /// Ends it before its input is closed, so that it kills nothing.
    pub(super) fn dismiss(mut self) {
        let _has_ended = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// The guard's side. Its input ends when `run` does.
pub(super) fn serve() {
    // Slurm signals every process of a job step.
    let _ = SigSet::all().thread_block();
    let input = io::read_to_string(io::stdin()).unwrap_or_default();
    if let Ok(group @ 2..) = input.trim().parse() {
        let group = Pid::from_raw(group);
        // Listed first, because a child can no longer be traced once its parent is dead.
        let descendants = processes::descending_from(group);
        let _is_gone = killpg(group, Signal::SIGKILL);
        for id in descendants {
            let _is_gone = kill(id, Signal::SIGKILL);
        }
    }
}
