//! A simulated fabric, for users' own tests.

mod relay;

use std::sync::Arc;

use ibwatch_client::sim::{self, Action, Config, PortView};
use ibwatch_client::{Dialect, Guid, Peer, Target};
use pyo3::prelude::*;

pub(crate) use self::relay::Relay;
use crate::error::usage;
use crate::process::{ProcessLocal, interruptible};
use crate::source::parse_targets;

#[pyclass(frozen, module = "ibwatch._native")]
pub(crate) struct Fabric(ProcessLocal<Running>);

struct Running {
    fabric: sim::Fabric,
    relay: Arc<Relay>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.relay.close();
    }
}

impl Fabric {
    pub(crate) fn relay(&self) -> PyResult<Arc<Relay>> {
        Ok(self.0.get()?.relay.clone())
    }

    fn apply(&self, action: Action) -> PyResult<()> {
        let applied = self.0.get()?.fabric.apply(action);
        applied.map_err(|error| usage(error, "name a port of this fabric"))
    }

    /// Does nothing unless every target names some port.
    fn apply_to(&self, targets: &[String], action: fn(Guid) -> Action) -> PyResult<()> {
        let ports = self.0.get()?.fabric.ports();
        let ports: Vec<_> = ports.iter().map(peer).collect();
        let mut chosen = Vec::new();
        for target in parse_targets(targets)? {
            let before = chosen.len();
            chosen.extend(ports.iter().filter(|port| target.matches(port)));
            if chosen.len() == before {
                return Err(no_such_port(&target));
            }
        }
        chosen.iter().try_for_each(|it| self.apply(action(it.guid)))
    }
}

fn peer(port: &PortView) -> Peer {
    let mut peer = Peer::new(port.gid);
    (peer.lid, peer.name) = (Some(port.lid), Some(port.name.into()));
    peer
}

fn no_such_port(target: &Target) -> PyErr {
    usage(
        format!("no simulated port matches '{target}'"),
        "the hosts are gpu001, gpu002 and so on, and the switches leaf01 and spine01",
    )
}

#[pymethods]
impl Fabric {
    #[new]
    fn new(py: Python<'_>, hosts: u32, rails: u32, omni_path: bool, seed: u64) -> PyResult<Self> {
        let mut config = Config::default();
        (config.hosts, config.rails, config.seed) = (hosts, rails, seed);
        if omni_path {
            config.dialect = Dialect::OmniPath;
        }
        let fabric = py.detach(|| sim::Fabric::new(&config));
        let fabric = fabric.map_err(|error| usage(error, "choose other `hosts` or `rails`"))?;
        let running = interruptible(py, || {
            let relay = Relay::start(&fabric)?;
            Ok(Running { fabric, relay })
        })?;
        Ok(Self(ProcessLocal::new(running)))
    }

    fn kill(&self, targets: Vec<String>) -> PyResult<()> {
        self.apply_to(&targets, Action::Kill)
    }

    fn revive(&self, targets: Vec<String>) -> PyResult<()> {
        self.apply_to(&targets, Action::Revive)
    }

    fn stop_sm(&self) -> PyResult<()> {
        self.apply(Action::StopSm)
    }

    fn start_sm(&self) -> PyResult<()> {
        self.apply(Action::StartSm)
    }

    /// In a child of `fork` it does nothing.
    fn close(&self, py: Python<'_>) {
        if let Ok(running) = self.0.get() {
            py.detach(|| running.relay.close());
        }
    }
}
