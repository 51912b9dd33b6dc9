//! The rigs that the end-to-end tests and the benchmarks share, on top of [`ibwatch_lab`].

pub mod daemon;
pub mod dpu;
pub mod guest;
mod leaves;
pub mod nats;
pub mod verbs;
mod wired;

use std::process::Command;

use ibwatch_lab::{Machine, Process, artifacts};

pub use crate::leaves::Leaves;
pub use crate::wired::WiredSim;

/// The `ibwatch` executable on a machine, with arguments that are separated by spaces.
pub fn ibwatch(machine: &Machine, arguments: &str) -> Command {
    let mut command = machine.command(artifacts::ibwatch());
    // This host's own defaults would name a device that the machine lacks.
    command
        .args(arguments.split_whitespace())
        .args(["--ibdiag-conf", "/dev/null"]);
    command
}

/// Starts `ibwatch watch --json` with more arguments.
pub fn start_watch(machine: &Machine, arguments: &str) -> Process {
    Process::spawn(&mut ibwatch(machine, &format!("watch --json {arguments}")))
}

/// Starts `ibwatch watch --json` with more arguments, and waits until it has synced.
pub fn watch(machine: &Machine, arguments: &str) -> Process {
    let mut watch = start_watch(machine, arguments);
    watch.expect_event("synced");
    watch
}
