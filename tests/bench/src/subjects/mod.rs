//! What is measured: one file for each subject.

mod burst;
mod cluster;
mod core;
mod daemon;
mod health;
mod history;
mod idle;
mod job;
mod latency;
mod nodes;
mod resync;
mod snapshot;
mod start;
mod sweep;
mod targets;
mod warning;

use crate::bench::Bench;

pub(crate) struct Subject {
    pub(crate) name: &'static str,
    pub(crate) about: &'static str,
    pub(crate) run: fn(&mut Bench),
}

pub(crate) const ALL: &[Subject] = &[
    Subject {
        name: "start",
        about: "From the start of the process to its last subscription",
        run: start::run,
    },
    Subject {
        name: "burst",
        about: "The share of a burst of Reports that is answered and printed",
        run: burst::run,
    },
    Subject {
        name: "latency",
        about: "From a Report to its answer",
        run: latency::run,
    },
    Subject {
        name: "core",
        about: "What a Report costs the core alone, by criterion",
        run: core::run,
    },
    Subject {
        name: "idle",
        about: "Memory, processor time and traffic while nothing happens",
        run: idle::run,
    },
    Subject {
        name: "resync",
        about: "From the SA's return to `synced`",
        run: resync::run,
    },
    Subject {
        name: "sweep",
        about: "Finding a death whose Reports are lost, and what that costs",
        run: sweep::run,
    },
    Subject {
        name: "nodes",
        about: "Listing the fabric, against ibnetdiscover",
        run: nodes::run,
    },
    Subject {
        name: "health",
        about: "`links`, `status` and the counters, against iblinkinfo and ibqueryerrors",
        run: health::run,
    },
    Subject {
        name: "targets",
        about: "16,000 names against 16, on the largest subnet",
        run: targets::run,
    },
    Subject {
        name: "snapshot",
        about: "Time and memory up to the largest subnet",
        run: snapshot::run,
    },
    Subject {
        name: "warning",
        about: "From the failure of a cable or a leaf to its suspects, against trap 65",
        run: warning::run,
    },
    Subject {
        name: "daemon",
        about: "From a Report to the daemon's clients, and a journal of a million events",
        run: daemon::run,
    },
    Subject {
        name: "history",
        about: "Open incidents and the last hour, among a million events",
        run: history::run,
    },
    Subject {
        name: "cluster",
        about: "Two watchers and 500 readers, through NATS",
        run: cluster::run,
    },
    Subject {
        name: "job",
        about: "From a host's death to the end of a torchrun job; installs PyTorch under target/",
        run: job::run,
    },
];
