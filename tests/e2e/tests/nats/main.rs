//! `ibwatch` through a real nats-server.

mod access;
mod failures;
mod missing;
mod reading;
mod servers;

use ibwatch_e2e::nats::{Client, Daemon, Server};
use ibwatch_e2e::{column, without_rdma};
use ibwatch_lab::{Process, Value};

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

/// The events in the stream, as any client finds them. None is missing or there twice.
fn stored_events(server: &Server) -> Vec<Value> {
    let mut ends = std::collections::HashMap::new();
    let mut events = Vec::new();
    for (subject, batch) in Client::connect(server).stored("lab") {
        if subject.starts_with("ibwatch.v1.lab.events.") {
            let end = ends.insert(subject, batch["seq"].clone());
            assert!(end.is_none_or(|end| end == batch["after"]), "{batch}");
            events.extend_from_slice(batch["events"].as_array().unwrap());
        }
    }
    events
}
