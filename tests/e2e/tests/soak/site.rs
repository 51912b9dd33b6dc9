//! Everything that runs.

use ibwatch_e2e::nats::Cluster;
use ibwatch_e2e::reader;
use ibwatch_lab::{Lab, Process, Topology};

use crate::fabric::{Fabric, WATCHERS};
use crate::watcher::Watcher;

pub(crate) struct Site {
    /// `watch --from nats://`, for the whole run.
    pub(crate) reader: Process,
    /// Only the first is ever restarted, so the second shows how memory grows.
    pub(crate) watchers: [Watcher; 2],
    pub(crate) nats: Cluster,
    pub(crate) fabric: Fabric,
    pub(crate) lab: Lab,
}

impl Site {
    pub(crate) fn start() -> Self {
        let (lab, nats) = (Lab::start(Topology::small()), Cluster::start());
        Self {
            watchers: WATCHERS.map(|host| Watcher::start(lab.machine(host), nats.url())),
            reader: reader(&nats.url()),
            fabric: Fabric::of(&lab),
            nats,
            lab,
        }
    }
}
