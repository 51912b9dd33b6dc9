//! A watcher that Python polls.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use ibwatch_client::{Interest, Message, Target};
use ibwatch_insight::HostInterest;
use pyo3::prelude::*;

use crate::error::raise;
use crate::process::{ProcessLocal, interruptible};
use crate::source::{Source, duration, parse_targets};

#[pyclass(frozen, module = "ibwatch._native")]
pub(crate) struct Watcher(ProcessLocal<Arc<ibwatch_client::Watcher>>);

#[pymethods]
impl Watcher {
    /// Registers the targets' hosts and ports, or with no targets the whole fabric.
    #[new]
    fn new(py: Python<'_>, targets: Vec<String>, source: &Bound<'_, PyAny>) -> PyResult<Self> {
        let mut targets = parse_targets(&targets)?;
        let (ports, hosts) = if targets.is_empty() {
            (Interest::everything(), Some(HostInterest::all()))
        } else {
            let ports = Interest::targets(&targets).map_err(raise)?;
            targets.retain(|target| !matches!(target, Target::Group(_)));
            let hosts = (!targets.is_empty()).then(|| HostInterest::new(&targets));
            (ports, hosts.transpose().map_err(raise)?)
        };
        let source = Source::of(source)?;
        let watcher = interruptible(py, move || {
            let watcher = source.open()?;
            // The hosts need every port, so in this order there is only one `synced`.
            if let Some(hosts) = hosts {
                hosts.register(&watcher)?;
            }
            watcher.register(ports)?;
            Ok(watcher)
        })?;
        Ok(Self(ProcessLocal::new(watcher.into())))
    }

    /// The next message if there is one: an event's JSON, or a warning with its remedy.
    fn poll(&self, py: Python<'_>) -> PyResult<Option<(String, Option<String>)>> {
        let watcher = self.0.get()?;
        let message = py.detach(|| watcher.wait(Some(Duration::ZERO)));
        Ok(match message.map_err(raise)? {
            Some(Message::Event(event)) => {
                let json = serde_json::to_string(&event).expect("an event has only text for keys");
                Some((json, None))
            }
            Some(Message::Diagnostic(it)) => Some((it.to_string(), Some(it.remedy))),
            _ => None,
        })
    }

    fn fileno(&self, py: Python<'_>) -> PyResult<RawFd> {
        let watcher = self.0.get()?;
        Ok(py.detach(|| watcher.as_fd().as_raw_fd()))
    }

    fn wait_synced(&self, py: Python<'_>, seconds: f64) -> PyResult<()> {
        let watcher = self.0.get()?.clone();
        interruptible(py, move || watcher.wait_synced(duration(seconds)))
    }

    /// In a child of `fork` it does nothing.
    fn close(&self, py: Python<'_>) {
        if let Ok(watcher) = self.0.get() {
            py.detach(|| watcher.close());
        }
    }
}
