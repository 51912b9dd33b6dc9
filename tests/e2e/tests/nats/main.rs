//! `ibwatch` through a real nats-server.

mod access;
mod failures;
mod missing;
mod reading;

use ibwatch_e2e::nats::Daemon;
use ibwatch_e2e::{column, without_rdma};
use ibwatch_lab::Process;

/// Runs `ibwatch` to its end, and checks its exit status.
#[track_caller]
fn run(arguments: &str, status: i32) -> Process {
    Process::run(&mut without_rdma(arguments), status)
}

/// A daemon on a simulated fabric, with more arguments.
fn simulated(arguments: &str) -> Daemon {
    Daemon::start(&format!("--sim quiet {arguments}"))
}

/// The GUID of each event of this kind so far, sorted.
fn guids(process: &Process, event: &str) -> Vec<String> {
    let mut guids = column(&process.events_named(event), "guid");
    guids.sort();
    guids
}
