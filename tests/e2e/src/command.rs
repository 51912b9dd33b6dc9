//! Starts the `ibwatch` executable. Arguments are given in one string, separated by spaces.

use std::ffi::OsStr;
use std::process::Command;

use ibwatch_lab::{Machine, Process, artifacts};

/// `ibwatch` on a lab's machine.
pub fn ibwatch(machine: &Machine, arguments: &str) -> Command {
    let mut command = machine.command(artifacts::ibwatch());
    command.args(arguments.split_whitespace());
    command
}

/// `ibwatch` without the verbs stand-in, for commands that open no RDMA device.
pub fn without_rdma(arguments: &str) -> Command {
    let mut command = Command::new(artifacts::ibwatch());
    command.env("IBWATCH_SYSCONFDIR", "");
    command.args(arguments.split_whitespace());
    command
}

/// Runs `program` as root, through `sudo` if need be.
pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    if rustix::process::geteuid().is_root() {
        return Command::new(program);
    }
    let mut sudo = Command::new("sudo");
    sudo.arg(program);
    sudo
}

/// Starts `ibwatch watch --json` on a machine, with more arguments.
pub fn start_watch(machine: &Machine, arguments: &str) -> Process {
    Process::spawn(&mut ibwatch(machine, &format!("watch --json {arguments}")))
}

/// Like [`start_watch`], and waits until it has synced.
#[track_caller]
pub fn watch(machine: &Machine, arguments: &str) -> Process {
    synced(start_watch(machine, arguments))
}

/// Starts `ibwatch watch --json --from` with a source and any more arguments.
pub fn start_reader(from: &str) -> Process {
    Process::spawn(&mut without_rdma(&format!("watch --json --from {from}")))
}

/// Like [`start_reader`], and waits until it has synced.
#[track_caller]
pub fn reader(from: &str) -> Process {
    synced(start_reader(from))
}

#[track_caller]
fn synced(mut watch: Process) -> Process {
    watch.expect_event("synced");
    watch
}
