//! The local ports of a simulated fabric.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use sa_core::event::LocalChange;
use sa_core::id::Guid;
use sa_core::time::Instant;

use super::poller::Waker;
use super::{Adapters, Found};
use crate::sim::{self, Fabric, SimLink};
use crate::{Diagnostic, DiagnosticKind, Options, Origin};

/// How long a failed device takes to come back.
const RECOVERY: Duration = Duration::from_millis(200);

pub(super) struct Simulated {
    fabric: Fabric,
    /// The selected ports.
    ports: Vec<(Origin, Guid)>,
    discover_at: Option<Instant>,
}

impl Simulated {
    pub(super) fn new(fabric: Fabric, options: &Options, waker: Waker) -> Self {
        fabric.set_waker(move || waker.wake());
        let ports = fabric
            .local_ports()
            .into_iter()
            .enumerate()
            .map(|(nth, port)| {
                let device = format!("sim{nth}").as_str().into();
                (Origin { device, port: 1 }, port.guid)
            });
        let ports = ports.filter(|(origin, _)| {
            (options.device.as_ref()).is_none_or(|device| origin.device == device.as_str())
                && options.port.is_none_or(|port| origin.port == port)
        });
        Self {
            ports: ports.collect(),
            fabric,
            discover_at: Some(Instant::ZERO),
        }
    }
}

fn unusable(origin: &Origin, error: sim::Error) -> Diagnostic {
    Diagnostic::new(
        DiagnosticKind::Unusable,
        error,
        "it is opened again in a moment",
    )
    .at(origin.device.clone(), Some(origin.port))
}

impl Adapters for Simulated {
    type Link = SimLink;

    const SIMULATED: bool = true;

    fn discover(&mut self, now: Instant, is_open: &dyn Fn(&Origin) -> bool) -> Vec<Found<SimLink>> {
        if self.discover_at.take_if(|at| *at <= now).is_none() {
            return Vec::new();
        }
        let skipped = |reason| Found::Skipped {
            reason,
            waiting_can_help: false,
        };
        if self.ports.is_empty() {
            return vec![skipped(Diagnostic::new(
                DiagnosticKind::NoDevice,
                "the simulated host has no such device or port",
                "its devices are sim0, sim1 and so on, each with port 1; name none to use any",
            ))];
        }
        let closed = self.ports.iter().filter(|(origin, _)| !is_open(origin));
        let open = |(origin, guid): &(Origin, Guid)| match self.fabric.attach(*guid) {
            Ok(link) => Found::Open {
                origin: origin.clone(),
                link,
                warning: None,
            },
            Err(error) => skipped(unusable(origin, error)),
        };
        closed.map(open).collect()
    }

    fn discover_at(&self) -> Option<Instant> {
        self.discover_at
    }

    fn lose(&mut self, origin: &Origin, error: sim::Error) -> (LocalChange, Diagnostic) {
        self.discover_at = Some(super::now() + RECOVERY);
        (LocalChange::Fatal, unusable(origin, error))
    }

    fn fds(_: &SimLink) -> impl IntoIterator<Item = BorrowedFd<'_>> {
        None
    }

    fn advance(&mut self, now: Instant) -> bool {
        self.fabric.advance(now);
        !self.fabric.has_ended()
    }

    fn advance_at(&self) -> Option<Instant> {
        Some(self.fabric.poll_at())
    }
}
