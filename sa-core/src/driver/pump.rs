//! The loop body that every driver shares.

use core::time::Duration;

use super::{Input, Link};
use crate::client::{Client, Ignored};
use crate::event::Event;
use crate::memory::Memory;
use crate::time::Instant;
use crate::wire::MadBuf;

/// How often the port's state is read. Some changes of a port raise no event.
const PORT_READ_INTERVAL: Duration = Duration::from_secs(1);
/// A datagram that is not from the known SA makes us read the port again, since a new master SM can
/// send before the port's event arrives. This is the shortest time between such reads.
const UNKNOWN_SENDER_INTERVAL: Duration = Duration::from_millis(20);
/// The most inputs taken in one run, so that a flood cannot starve timers or other ports.
const BATCH: usize = 256;

/// Where events go.
pub trait Sink {
    /// Whether one more event would fit. While none would, events wait in the client,
    /// and the pump must be run again when there is room.
    fn has_room(&self) -> bool;

    /// Takes an event, without blocking.
    fn push(&mut self, event: Event);
}

/// Moves datagrams between a [`Client`] and its [`Link`], and events to a [`Sink`].
#[derive(Debug, Default)]
pub struct Pump {
    received: MadBuf,
    sending: MadBuf,
    read_port_at: Instant,
    check_sender_at: Instant,
    has_more_input: bool,
}

impl Pump {
    /// A pump that reads the port when it is first run.
    pub fn new() -> Self {
        Self::default()
    }

    /// Does all that can be done now. Run it again when the link has input, or at
    /// [`poll_at`](Self::poll_at).
    pub fn run<L: Link>(
        &mut self,
        now: Instant,
        client: &mut Client<impl Memory, impl Memory>,
        link: &mut L,
        sink: &mut impl Sink,
    ) -> Result<(), L::Error> {
        if self.read_port_at == Instant::ZERO {
            self.read_port(now, client, link)?;
        }
        // Handle input before timers: acknowledgements are urgent, and a response that is already
        // queued must not be treated as overdue.
        self.has_more_input = true;
        for _ in 0..BATCH {
            let Some(input) = link.receive(&mut self.received)? else {
                self.has_more_input = false;
                break;
            };
            self.handle(now, input, client, link)?;
            self.drain(now, client, link, sink)?;
        }
        if self.read_port_at <= now || client.wants_port_state() {
            self.read_port(now, client, link)?;
        } else if client.poll_at().is_some_and(|at| at <= now) {
            client.handle_timeout(now);
        }
        self.drain(now, client, link, sink)
    }

    /// When to [`run`](Self::run) again if no input comes. It may be in the past.
    pub fn poll_at(&self, client: &Client<impl Memory, impl Memory>) -> Instant {
        match client.poll_at() {
            _ if self.has_more_input => Instant::ZERO,
            Some(at) => at.min(self.read_port_at),
            None => self.read_port_at,
        }
    }

    fn handle<L: Link>(
        &mut self,
        now: Instant,
        input: Input,
        client: &mut Client<impl Memory, impl Memory>,
        link: &mut L,
    ) -> Result<(), L::Error> {
        match input {
            Input::Signal(signal) => client.handle_signal(now, signal, &link.port_state()?),
            Input::Datagram(from) => {
                let result = client.handle_datagram(now, &from, &self.received);
                if result == Err(Ignored::Sender) && self.check_sender_at <= now {
                    self.check_sender_at = now + UNKNOWN_SENDER_INTERVAL;
                    let sm_lid = client.local_port().sm_lid;
                    self.read_port(now, client, link)?;
                    if client.local_port().sm_lid != sm_lid {
                        let _counted = client.handle_datagram(now, &from, &self.received);
                    }
                }
            }
        }
        Ok(())
    }

    fn read_port<L: Link>(
        &mut self,
        now: Instant,
        client: &mut Client<impl Memory, impl Memory>,
        link: &mut L,
    ) -> Result<(), L::Error> {
        client.handle_port_state(now, &link.port_state()?);
        self.read_port_at = now + PORT_READ_INTERVAL;
        Ok(())
    }

    fn drain<L: Link>(
        &mut self,
        now: Instant,
        client: &mut Client<impl Memory, impl Memory>,
        link: &mut L,
        sink: &mut impl Sink,
    ) -> Result<(), L::Error> {
        while let Some(to) = client.poll_transmit(now, &mut self.sending) {
            link.send(&to, &self.sending)?;
        }
        while sink.has_room()
            && let Some(event) = client.poll_event()
        {
            sink.push(event);
        }
        Ok(())
    }
}
