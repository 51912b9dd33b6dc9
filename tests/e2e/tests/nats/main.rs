//! `ibwatch` through a real nats-server.

mod access;
mod failures;
mod reading;

use std::process::Command;

use ibwatch_e2e::nats::{Daemon, elsewhere};
use ibwatch_lab::Process;

/// Runs a command to its end, and gives its exit status.
fn run(mut command: Command) -> (i32, Process) {
    let mut process = Process::spawn(&mut command);
    (process.wait().code().unwrap(), process)
}

/// A daemon on a simulated fabric, with more arguments.
fn simulated(arguments: &str) -> Daemon {
    Daemon::start(elsewhere(&format!("daemon --sim quiet {arguments}")))
}

/// The GUID of each event of this kind so far, sorted.
fn guids(process: &Process, event: &str) -> Vec<String> {
    let events = process.events_named(event);
    let mut guids: Vec<String> = events
        .iter()
        .map(|event| event["guid"].as_str().unwrap().into())
        .collect();
    guids.sort();
    guids
}
