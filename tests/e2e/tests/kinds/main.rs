//! One sample of every kind of event, through every hop that events take.
//!
//! A new kind fails here until it has a sample, and until each hop either carries it or has a
//! reason in [`NOT_CARRIED`].

mod direct;
mod relayed;
mod samples;

use std::collections::BTreeSet;

use ibwatch_client::Kind;

use self::samples::{Sample, samples};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Hop {
    /// `Kind::from_core`.
    Core,
    /// A DPU agent's journal and stream.
    Dpu,
    /// Reading and writing JSON.
    Json,
    /// `Interest::matches`, for an interest in everything.
    Interest,
    /// A daemon's socket, read with no ibwatch code.
    Socket,
    /// The same, by a client that does not ask for `full`, as those of release 0.1.0 do not.
    PlainSocket,
    /// A daemon's journal, as `log` prints it in JSON and as text.
    Journal,
    /// The text of `watch --from unix:`.
    Watch,
    /// A C program on a daemon's socket.
    C,
    /// From a daemon through NATS to `watch`.
    Nats,
}

/// The kinds that some hops leave out on purpose, and why.
const NOT_CARRIED: &[(&[&str], &[Hop], &str)] = &[
    (
        &[
            "incident",
            "flapping",
            "cable_degraded",
            "cable_restored",
            "cable_errors",
            "problem_state",
        ],
        &[Hop::Core, Hop::Dpu],
        "the host derives it from other events",
    ),
    (
        &[
            "port_forgotten",
            "handover",
            "retired",
            "not_stored",
            "muted",
            "unmuted",
        ],
        &[Hop::Core, Hop::Dpu],
        "it is about the host's own roster or journal",
    ),
    (
        &["subscribed", "local_port", "gap", "synced", "lost"],
        &[Hop::Interest],
        "it is about the watcher, and every registration gets it without matching",
    ),
    (
        &["port_state"],
        &[Hop::Interest],
        "it is no change, and comes with a snapshot",
    ),
    (
        &[
            "cable_state",
            "cable_counters",
            "problem_state",
            "handover",
            "retired",
            "not_stored",
        ],
        &[Hop::Interest, Hop::Watch, Hop::C, Hop::Nats],
        "only a relay needs it, to keep its copy of the roster",
    ),
    (
        &["cable_counters", "problem_state"],
        &[Hop::PlainSocket],
        "a released reader would print each such row as an event",
    ),
    (
        &["not_stored"],
        &[Hop::Socket, Hop::PlainSocket, Hop::Journal],
        "the sample is about the upstream daemon's journal, and each daemon reports on its own",
    ),
    (
        &["srp_target"],
        &[Hop::Dpu, Hop::Nats],
        "its P_Keys are those of the watching port, which the reader cannot use",
    ),
    (
        &["local_port"],
        &[Hop::Nats],
        "a watcher's port is not the reader's",
    ),
    (
        &["host_down", "host_degraded", "host_up"],
        &[Hop::Core, Hop::Dpu, Hop::Journal],
        "a program derives it for the hosts that it registers, so `--event` does not take it",
    ),
];

/// Fails unless `hop` carries exactly the samples that have no reason in [`NOT_CARRIED`].
#[track_caller]
fn check(hop: Hop, mut carries: impl FnMut(&Sample) -> bool) {
    let mut faults = Vec::new();
    for sample in samples() {
        let kind = sample.kind();
        let exception = NOT_CARRIED
            .iter()
            .find(|(kinds, hops, _)| kinds.contains(&kind) && hops.contains(&hop));
        match (carries(&sample), exception) {
            (false, None) => faults.push(format!("drops or alters {kind}")),
            (true, Some((.., reason))) => faults.push(format!("carries {kind}, although {reason}")),
            _ => {}
        }
    }
    assert!(faults.is_empty(), "{hop:?} {}", faults.join("; "));
}

#[test]
fn every_kind_has_one_sample() {
    let samples = samples();
    let sampled: BTreeSet<_> = samples.iter().map(Sample::kind).collect();
    assert_eq!(sampled, BTreeSet::from_iter(Kind::NAMES.iter().copied()));
    assert_eq!(samples.len(), sampled.len());
}
