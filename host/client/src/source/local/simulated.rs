//! The local ports of a simulated fabric. They have descriptors, as real ones do.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::{Rc, Weak};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};
use sa_core::driver::{Input, Link};
use sa_core::event::LocalChange;
use sa_core::id::Guid;
use sa_core::port::{Address, PortState};
use sa_core::time::Instant;
use sa_core::wire::MadBuf;

use super::poller::Poller;
use super::{Adapters, Command, Commands, Found};
use crate::sim::{self, Fabric, SimLink};
use crate::{Diagnostic, DiagnosticKind, Options, Origin};

/// How long a failed device takes to come back.
const RECOVERY_TIME: Duration = Duration::from_millis(200);
/// How far one step of the clock may go past the next deadline.
const MAX_OVERSHOOT: Duration = Duration::from_micros(500);

pub(super) struct Simulated {
    fabric: Fabric,
    commands: Commands,
    /// The selected ports.
    ports: Vec<(Origin, Guid)>,
    links: Vec<Weak<QueuePair>>,
    discover_at: Option<Instant>,
    /// The fabric's time. It follows the real clock, and lags while the thread is kept waiting.
    now: Instant,
}

/// A simulated link whose descriptor is readable while it has input.
pub(super) struct PollableLink(Rc<QueuePair>);

struct QueuePair {
    link: RefCell<SimLink>,
    fd: OwnedFd,
    is_readable: Cell<bool>,
}

impl Simulated {
    pub(super) fn new(fabric: Fabric, options: &Options, commands: Commands) -> Self {
        let waker = commands.waker.clone();
        fabric.set_waker(move || waker.wake());
        let ports = fabric.local_ports().into_iter().enumerate();
        let ports = ports.map(|(nth, port)| {
            let device = format!("sim{nth}").as_str().into();
            (Origin { device, port: 1 }, port.guid)
        });
        let ports = ports.filter(|(origin, _)| {
            let device = options.device.as_deref();
            device.is_none_or(|device| origin.device == device)
                && options.port.is_none_or(|port| origin.port == port)
        });
        Self {
            ports: ports.collect(),
            fabric,
            commands,
            links: Vec::new(),
            discover_at: Some(Instant::ZERO),
            now: super::now(),
        }
    }

    fn open(&mut self, origin: &Origin, guid: Guid) -> Result<PollableLink, Diagnostic> {
        let link = self.fabric.attach(guid);
        let fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let queue_pair = Rc::new(QueuePair {
            link: link.map_err(|error| unusable(origin, error))?.into(),
            fd: fd.map_err(|error| unusable(origin, error))?,
            is_readable: Cell::new(false),
        });
        self.links.retain(|link| link.strong_count() > 0);
        self.links.push(Rc::downgrade(&queue_pair));
        Ok(PollableLink(queue_pair))
    }

    /// Brings each descriptor up to date, and says whether any is readable.
    fn update_fds(&self) -> io::Result<bool> {
        let mut any_is_readable = false;
        for queue_pair in self.links.iter().filter_map(Weak::upgrade) {
            let has_input = queue_pair.link.borrow().has_input();
            match (queue_pair.is_readable.replace(has_input), has_input) {
                (false, true) => _ = rustix::io::write(&queue_pair.fd, &1u64.to_ne_bytes())?,
                (true, false) => _ = rustix::io::read(&queue_pair.fd, &mut [0; 8])?,
                _ => {}
            }
            any_is_readable |= has_input;
        }
        Ok(any_is_readable)
    }
}

fn unusable(origin: &Origin, error: impl std::fmt::Display) -> Diagnostic {
    let hint = "it is opened again in a moment";
    Diagnostic::new(DiagnosticKind::Unusable, error, hint)
        .at(origin.device.clone(), Some(origin.port))
}

impl Adapters for Simulated {
    type Link = PollableLink;

    fn discover(
        &mut self,
        now: Instant,
        is_open: &dyn Fn(&Origin) -> bool,
    ) -> Vec<Found<PollableLink>> {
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
        let ports = self.ports.clone().into_iter();
        let closed = ports.filter(|(origin, _)| !is_open(origin));
        let open = |(origin, guid)| match self.open(&origin, guid) {
            Ok(link) => Found::Open {
                origin,
                link,
                warning: None,
            },
            Err(reason) => skipped(reason),
        };
        closed.map(open).collect()
    }

    fn discover_at(&self) -> Option<Instant> {
        self.discover_at
    }

    fn handle_failure(&mut self, origin: &Origin, error: sim::Error) -> (LocalChange, Diagnostic) {
        self.discover_at = Some(self.now + RECOVERY_TIME);
        (LocalChange::Fatal, unusable(origin, error))
    }

    fn fds(link: &PollableLink) -> impl IntoIterator<Item = BorrowedFd<'_>> {
        [link.0.fd.as_fd()]
    }

    /// After a late wake-up the fabric catches up one deadline at a time. In a single leap its
    /// SM would finish a sweep before we had read the trap that started it.
    fn wait(
        &mut self,
        poller: &Poller,
        until: Option<Instant>,
        ready: impl FnMut(usize),
    ) -> io::Result<Instant> {
        let input_at = self.update_fds()?.then_some(self.now);
        let deadlines = until.into_iter().chain(input_at);
        let due = deadlines.fold(self.fabric.poll_at(), Instant::min);
        poller.sleep(Some(due - super::now()), |_| {})?;
        // Another thread's action may have brought the fabric's deadline forward.
        let due = due.min(self.fabric.poll_at()).max(self.now);
        self.now = super::now().min(due + MAX_OVERSHOOT);
        self.fabric.advance(self.now);
        if self.fabric.has_ended() {
            let _may_be_stopping = self.commands.sender.send(Command::Stop);
        }
        if self.update_fds()? {
            poller.sleep(Some(Duration::ZERO), ready)?;
        }
        Ok(self.now)
    }
}

impl Link for PollableLink {
    type Error = sim::Error;

    fn port_state(&mut self) -> Result<PortState, sim::Error> {
        self.0.link.borrow_mut().port_state()
    }

    fn receive(&mut self, buf: &mut MadBuf) -> Result<Option<Input>, sim::Error> {
        self.0.link.borrow_mut().receive(buf)
    }

    fn send(&mut self, to: &Address, mad: &[u8]) -> Result<(), sim::Error> {
        self.0.link.borrow_mut().send(to, mad)
    }
}
