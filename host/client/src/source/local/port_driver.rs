//! One local port: its client, which outlives any link, and the link that it has now.

use std::sync::Arc;

use sa_core::driver::{Input, Link, Pump, Signal, Sink};
use sa_core::event::{self as core, EventKind, LocalChange, Stall};
use sa_core::memory::Tables;
use sa_core::port::{Address, PortState};
use sa_core::time::Instant;
use sa_core::wire::{Dialect, MadBuf};
use sa_core::{Client, Config};

use super::event_sender::EventSender;
use super::heap::Heap;
use super::port_filter::PortFilter;
use super::tap::Tap;
use crate::source::Demand;
use crate::{Diagnostic, DiagnosticKind, LocalPort, Origin, Role};

pub(super) struct PortDriver<L> {
    pub(super) origin: Origin,
    pub(super) client: Client<Heap, Heap>,
    /// Whether it has input, or has been changed, since it was last served.
    pub(super) is_due: bool,
    pump: Pump,
    link: Option<L>,
    /// As last read, for the tap, which cannot ask the client while that is being served.
    port: PortState,
    health: Health,
    filter: PortFilter,
}

impl<L> AsRef<Client<Heap, Heap>> for PortDriver<L> {
    fn as_ref(&self) -> &Client<Heap, Heap> {
        &self.client
    }
}

impl<L> AsMut<Client<Heap, Heap>> for PortDriver<L> {
    fn as_mut(&mut self) -> &mut Client<Heap, Heap> {
        &mut self.client
    }
}

/// What the client's events have said of the port itself.
#[derive(Default)]
struct Health {
    subscribed: bool,
    has_ever_subscribed: bool,
    stall: Option<Stall>,
    is_stall_pending: bool,
    cannot_probe: bool,
    is_link_lossy: bool,
}

impl<L: Link> PortDriver<L> {
    /// A driver that stands by, and has no link yet.
    pub(super) fn new(now: Instant, origin: Origin, config: Config) -> Self {
        let mut client = Client::new(config, Tables::default().extended());
        client.stand_by(now);
        Self {
            origin,
            client,
            is_due: true,
            pump: Pump::new(),
            link: None,
            port: PortState::default(),
            health: Health::default(),
            filter: PortFilter::new(Arc::default()),
        }
    }

    pub(super) fn has_link(&self) -> bool {
        self.link.is_some()
    }

    pub(super) fn attach(&mut self, link: L) {
        (self.link, self.pump, self.is_due) = (Some(link), Pump::new(), true);
    }

    /// Gives up a link that has failed.
    pub(super) fn detach(&mut self) -> Option<L> {
        self.link.take()
    }

    pub(super) fn handle_link_loss(&mut self, now: Instant, change: LocalChange) {
        let signal = Signal::Port(change);
        self.client
            .handle_signal(now, signal, &PortState::default());
        self.is_due = true;
    }

    /// Reads the port now, and says whether that worked. Serving it deals with a failure.
    pub(super) fn read_port(&mut self, now: Instant) -> bool {
        let Some(Ok(port)) = self.link.as_mut().map(L::port_state) else {
            return false;
        };
        self.client.handle_port_state(now, &port);
        (self.port, self.is_due) = (port, true);
        true
    }

    pub(super) fn poll_at(&self) -> Instant {
        match self.is_due {
            true => Instant::ZERO,
            false => self.pump.poll_at(&self.client),
        }
    }

    /// Does all that the port can do now.
    pub(super) fn serve(
        &mut self,
        now: Instant,
        events: &mut EventSender,
        tap: &mut Tap,
    ) -> Result<(), L::Error> {
        self.is_due = false;
        let mut link = TappedLink {
            link: self.link.as_mut(),
            port: &mut self.port,
            tap,
        };
        let mut sink = EventSink {
            origin: &self.origin,
            health: &mut self.health,
            filter: &mut self.filter,
            events,
        };
        let result = self.pump.run(now, &mut self.client, &mut link, &mut sink);
        events.send_batch(&self.origin);
        self.is_due |= self.filter.apply(now, &mut self.client);
        result
    }

    /// A standby gets the demand too, as it must have the watcher's to take over.
    pub(super) fn set_demand(&mut self, now: Instant, demand: &Arc<Demand>, events: &EventSender) {
        self.filter = PortFilter::new(demand.clone());
        if self.filter.has_names() {
            for (port, _) in self.client.ports() {
                self.filter.update_port(&events.peer(&port));
            }
        }
        self.client.set_traps(now, &demand.traps);
        self.filter.apply(now, &mut self.client);
        self.health.subscribed &= !demand.traps.is_empty();
        self.is_due = true;
    }

    /// Does nothing if it is watching already.
    pub(super) fn start_watching(&mut self, now: Instant) {
        self.client.resume(now);
        self.is_due = true;
    }

    /// Watches in place of `other`, with its roster.
    pub(super) fn take_over(&mut self, now: Instant, other: &mut Self) {
        self.client.take_over(now, &mut other.client);
        std::mem::swap(&mut self.filter, &mut other.filter);
        (self.is_due, other.is_due, other.health.subscribed) = (true, true, false);
    }

    /// Stops watching, and forgets the roster: the port may next watch another subnet.
    pub(super) fn retire(&mut self, now: Instant, demand: &Arc<Demand>, events: &EventSender) {
        self.client.stand_by(now);
        self.set_demand(now, &Arc::default(), events);
        self.set_demand(now, demand, events);
    }

    pub(super) fn is_subscribed(&self) -> bool {
        self.health.subscribed
    }

    /// The stall that has yet to be reported, if it still holds.
    pub(super) fn take_stall(&mut self) -> Option<Diagnostic> {
        std::mem::take(&mut self.health.is_stall_pending).then(|| self.stall())?
    }

    /// The warning that it will not probe as `demand` asks, once each time that this comes about.
    pub(super) fn take_probing_warning(&mut self, demand: &Demand) -> Option<Diagnostic> {
        if !self.client.is_synced() {
            return None;
        }
        let port = self.client.local_port();
        let (is_limited, counts) = (
            !port.partitions.sees_everything(),
            demand.counters.is_some(),
        );
        let reason = if demand.probes() && is_limited {
            Some((
                "a limited member of the default partition gives no early warning or heartbeat",
                "make this port a full member, or probe from another host",
            ))
        } else if counts && port.dialect == Dialect::OmniPath {
            Some((
                "error counters are not read on Omni-Path",
                "`opareport -o errors` on a management node shows them",
            ))
        } else {
            (counts && is_limited).then_some((
                "a limited member of the default partition cannot read error counters",
                "make this port a full member, or read them from another host",
            ))
        };
        let was_reported = std::mem::replace(&mut self.health.cannot_probe, reason.is_some());
        let (message, remedy) = reason.filter(|_| !was_reported)?;
        let warning = Diagnostic::new(DiagnosticKind::CannotProbe, message, remedy);
        Some(warning.at(self.origin.device.clone(), Some(self.origin.port)))
    }

    /// The warning that its own link loses packets, once each time that this comes about.
    pub(super) fn take_link_warning(&mut self) -> Option<Diagnostic> {
        let is_lossy = self.client.is_link_lossy();
        let was_reported = std::mem::replace(&mut self.health.is_link_lossy, is_lossy);
        (is_lossy && !was_reported).then(|| {
            Diagnostic::new(
                DiagnosticKind::LossyLink,
                "our own link is losing packets, so no port is suspected for its silence",
                "check this port's cable and its error counters, or probe from another host",
            )
            .at(self.origin.device.clone(), Some(self.origin.port))
        })
    }

    /// The warning that it has closed without confirming that its subscriptions are gone.
    pub(super) fn stranded_warning(&self) -> Option<Diagnostic> {
        (self.health.has_ever_subscribed && self.client.holds_subscriptions()).then(|| {
            Diagnostic::new(
                DiagnosticKind::Stranded,
                "the SA has not cancelled every subscription, and may keep some",
                "each costs the subnet manager a Report for every notice; `ibwatch doctor` counts them",
            )
            .at(self.origin.device.clone(), Some(self.origin.port))
        })
    }

    /// Without a link, the reason for that says more than "the port is down" would.
    fn stall(&self) -> Option<Diagnostic> {
        let stall = self
            .health
            .stall
            .filter(|_| self.has_link() && self.client.is_stalled())?;
        Some(Diagnostic::from(stall).at(self.origin.device.clone(), Some(self.origin.port)))
    }

    pub(super) fn status(&self, role: Role) -> LocalPort {
        LocalPort {
            state: self.has_link().then(|| self.client.local_port().clone()),
            manager: self.client.manager(),
            census: self.client.census(),
            subscribed: self.is_subscribed(),
            synced: role == Role::Watching && self.client.is_synced(),
            restricted: self.client.is_restricted(),
            stall: self.stall(),
            stats: self.client.stats(),
            ..LocalPort::new(self.origin.device.clone(), Some(self.origin.port), role)
        }
    }
}

/// A link with a tap on it. Without a link, it looks like a port that is down.
struct TappedLink<'a, L> {
    link: Option<&'a mut L>,
    port: &'a mut PortState,
    tap: &'a mut Tap,
}

impl<L: Link> Link for TappedLink<'_, L> {
    type Error = L::Error;

    fn port_state(&mut self) -> Result<PortState, L::Error> {
        let port = self.link.as_deref_mut().map(L::port_state);
        *self.port = port.transpose()?.unwrap_or_default();
        Ok(self.port.clone())
    }

    fn receive(&mut self, buf: &mut MadBuf) -> Result<Option<Input>, L::Error> {
        let input = self
            .link
            .as_mut()
            .map_or(Ok(None), |link| link.receive(buf))?;
        if let Some(Input::Datagram(from)) = &input {
            self.tap.record(false, self.port, from, buf);
        }
        Ok(input)
    }

    fn send(&mut self, to: &Address, mad: &[u8]) -> Result<(), L::Error> {
        if let Some(link) = &mut self.link {
            link.send(to, mad)?;
            self.tap.record(true, self.port, to, mad);
        }
        Ok(())
    }
}

/// Passes the client's events on, and notes those that concern the port itself.
struct EventSink<'a> {
    origin: &'a Origin,
    health: &'a mut Health,
    filter: &'a mut PortFilter,
    events: &'a mut EventSender,
}

impl Sink for EventSink<'_> {
    fn has_room(&self) -> bool {
        self.events.has_room()
    }

    fn push(&mut self, event: core::Event) {
        match &event.kind {
            EventKind::Subscribed { traps, .. } => {
                self.health.subscribed = !traps.is_empty();
                self.health.has_ever_subscribed = true;
            }
            EventKind::PortRow(port, _) | EventKind::PortUp(port) if self.filter.has_names() => {
                self.filter.update_port(&self.events.peer(port));
            }
            EventKind::Gap(_) => self.health.subscribed = false,
            EventKind::Stalled(stall) => {
                (self.health.stall, self.health.is_stall_pending) = (Some(*stall), true);
            }
            _ => {}
        }
        self.events.push(self.origin, event);
    }
}
