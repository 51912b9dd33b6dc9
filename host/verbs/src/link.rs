//! The link: an endpoint that follows the state of its port.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sa_core::driver::{Input, Link, Signal};
use sa_core::id::Lid;
use sa_core::port::{Address, PortState};
use sa_core::wire::MadBuf;

use crate::async_events::number;
use crate::error::{Error, ErrorKind};
use crate::port::{LinkLayer, Port};
use crate::raw::{Context, Endpoint};
use crate::recovery::Recovery;
use crate::scan;
use crate::sizing::{self, Shortfall};

/// How many datagrams may be returned in a row before the port's events are checked.
const MAX_DATAGRAMS_IN_A_ROW: u32 = 1024;
/// Opening reads the P_Key table again if the scan is older than this.
const MAX_SCAN_AGE: Duration = Duration::from_millis(100);

/// One unreliable-datagram queue pair in the default partition of one port.
///
/// Call [`receive`](Link::receive) until it gives `None`, then sleep until one of
/// [`fds`](Self::fds) is readable, but for no more than about a second: a failed queue pair is
/// restarted in `receive`, and a silent removal is noticed in [`port_state`](Link::port_state).
///
/// After an `Err`, drop the link at once. The kernel may be waiting for that to remove the device.
/// If the driver did not wait, libibverbs frees its own memory and one descriptor only when the
/// process was started with `RDMAV_ALLOW_DISASSOC_DESTROY=1`.
#[derive(Debug)]
pub struct VerbsLink {
    endpoint: Endpoint,
    context: Arc<Context>,
    port: Port,
    shortfall: Option<Shortfall>,
    recovery: Recovery,
    signals: VecDeque<Signal>,
    /// The datagrams returned since the last [`maintain`](Self::maintain).
    datagrams_in_a_row: u32,
}

impl VerbsLink {
    pub(crate) fn open(mut port: Port) -> Result<Self, Error> {
        let context = match scan::open_device(Some(&port.device)) {
            Ok((_, context)) => Arc::new(context),
            Err(error) => {
                return Err(port.error(scan::diagnose(&port.device, error.kind().clone())));
            }
        };
        let (endpoint, shortfall) = sizing::largest_endpoint(&context, &port)
            .map_err(|kind| port.error(scan::diagnose(&port.device, kind)))?;
        port.state.qpn = endpoint.qpn();
        port.state.receives = shortfall
            .map_or(sizing::wanted_receives(port.state.dialect), |short| {
                short.receives
            });
        port.expire_pkey_table(MAX_SCAN_AGE);
        let mut link = Self {
            endpoint,
            context,
            port,
            shortfall,
            recovery: Recovery::default(),
            signals: VecDeque::new(),
            datagrams_in_a_row: 0,
        };
        link.port_state()?;
        Ok(link)
    }

    /// The port, as last read.
    pub fn port(&self) -> &Port {
        &self.port
    }

    /// The descriptors to poll for reading: completions, and asynchronous events.
    pub fn fds(&self) -> [BorrowedFd<'_>; 2] {
        [self.endpoint.as_fd(), self.context.as_fd()]
    }

    /// A warning to pass on, if the link has fewer receives than it should.
    pub fn shortfall(&self) -> Option<Shortfall> {
        self.shortfall
    }

    /// How many datagrams were dropped before they reached the adapter.
    pub fn dropped_sends(&self) -> u64 {
        self.endpoint.dropped_sends()
    }

    fn diagnose(&self, kind: ErrorKind) -> Error {
        self.port.error(scan::diagnose(&self.port.device, kind))
    }

    fn refresh(&mut self) -> Result<(), ErrorKind> {
        if self.context.is_being_removed() {
            return Err(ErrorKind::DeviceRemoved);
        }
        if self.port.refresh(&self.context)? {
            self.endpoint.clear_address_handles();
        }
        match self.port.pkey_index() {
            _ if self.recovery.is_waiting() => Ok(()),
            index if index == self.endpoint.pkey_index() => Ok(()),
            Some(index) => self.endpoint.start(index),
            None => self.endpoint.stop(),
        }
    }

    fn next_input(&mut self, buf: &mut MadBuf) -> Result<Option<Input>, ErrorKind> {
        loop {
            if let Some(signal) = self.signals.pop_front() {
                return Ok(Some(Input::Signal(signal)));
            }
            if self.datagrams_in_a_row < MAX_DATAGRAMS_IN_A_ROW
                && let Some(mut sender) = self.endpoint.receive(buf)?
            {
                self.datagrams_in_a_row += 1;
                if self.port.link_layer == LinkLayer::Ethernet {
                    // On Ethernet these fields of a completion are unset, or describe a VLAN.
                    (sender.lid, sender.sl) = (Lid(0), 0);
                }
                return Ok(Some(Input::Datagram(sender)));
            }
            self.maintain()?;
            if self.signals.is_empty() && !self.endpoint.has_arrivals() {
                return Ok(None);
            }
        }
    }

    /// Does the work that can wait until the received datagrams have been answered: handles events,
    /// posts receives and restarts a failed queue pair.
    fn maintain(&mut self) -> Result<(), ErrorKind> {
        self.datagrams_in_a_row = 0;
        let qp_event = self.take_events()?;
        self.endpoint.maintain()?;
        // The event may be for a failure that a reset has already fixed.
        let qp_is_broken = qp_event && !self.recovery.is_waiting() && !self.endpoint.is_active();
        let failed = qp_is_broken || self.endpoint.has_failed();
        let now = Instant::now();
        if failed {
            self.endpoint.stop()?;
            self.recovery.fail(now);
        }
        let restart = self.recovery.take_due(now);
        if restart {
            self.refresh()?;
        }
        // If the restart is delayed, signal twice: when receiving stops, and when it resumes.
        if failed || restart {
            self.signals.push_back(Signal::QpError);
        }
        // Signal an overrun only after the datagrams that did arrive have been answered.
        if !self.endpoint.has_arrivals() && self.endpoint.take_overrun() {
            self.signals.push_back(Signal::Overrun);
        }
        Ok(())
    }

    /// Turns asynchronous events into signals. Returns whether one was an error of the queue pair.
    fn take_events(&mut self) -> Result<bool, ErrorKind> {
        let mut qp_event = false;
        while let Some(event) = self
            .context
            .next_event()
            .map_err(ErrorKind::during("read events"))?
        {
            match event.number {
                number::DEVICE_FATAL => return Err(ErrorKind::DeviceFatal),
                number::CQ_ERR => return Err(ErrorKind::CompletionQueue),
                number::QP_FATAL..=number::QP_ACCESS_ERR => qp_event = true,
                _ => {}
            }
            if let Some(change) = event.change_of(self.port.number) {
                self.port.expire_pkey_table(Duration::ZERO);
                self.endpoint.clear_address_handles();
                self.signals.push_back(Signal::Port(change));
            }
        }
        Ok(qp_event)
    }
}

impl Link for VerbsLink {
    type Error = Error;

    fn port_state(&mut self) -> Result<PortState, Error> {
        self.refresh().map_err(|kind| self.diagnose(kind))?;
        Ok(self.port.state.clone())
    }

    fn receive(&mut self, buf: &mut MadBuf) -> Result<Option<Input>, Error> {
        self.next_input(buf).map_err(|kind| self.diagnose(kind))
    }

    fn send(&mut self, to: &Address, mad: &[u8]) -> Result<(), Error> {
        self.endpoint
            .send(to, mad)
            .map_err(|kind| self.diagnose(kind))
    }
}
