//! One local port: its client, which outlives any link, and the link that it has now.

use std::sync::Arc;

use sa_core::driver::{Input, Link, Pump, Signal, Sink};
use sa_core::event::{self as core, EventKind, LocalChange, Stall};
use sa_core::memory::{Growing, Memory, Tables};
use sa_core::port::{Address, PortState};
use sa_core::time::Instant;
use sa_core::wire::MadBuf;
use sa_core::{Client, Config};

use super::absence::Absences;
use super::event_sender::EventSender;
use super::port_filter::PortFilter;
use super::tap::Tap;
use crate::source::Demand;
use crate::{Diagnostic, DiagnosticKind, LocalPort, Origin, Role};

/// Lets the core's tables grow with the fabric.
pub(super) struct Heap;

impl Memory for Heap {
    type Table<T: Copy + Default + 'static> = Growing<Vec<T>>;
}

pub(super) struct PortDriver<L> {
    pub(super) origin: Origin,
    pub(super) client: Client<Heap>,
    /// Whether it has input, or has been changed, since it was last served.
    pub(super) is_due: bool,
    pub(super) absences: Absences,
    pump: Pump,
    link: Option<L>,
    /// As last read, for the tap, which cannot ask the client while that is being served.
    port: PortState,
    notes: Notes,
    filter: PortFilter,
}

/// What the client's events have said of the port itself.
#[derive(Default)]
struct Notes {
    subscribed: bool,
    stall: Option<Stall>,
    stall_is_news: bool,
    cannot_probe: bool,
}

impl<L: Link> PortDriver<L> {
    /// A driver that stands by, and has no link yet.
    pub(super) fn new(now: Instant, origin: Origin, config: Config) -> Self {
        let mut client = Client::new(config, Tables::default());
        client.stand_by(now);
        Self {
            origin,
            client,
            is_due: true,
            absences: Absences::default(),
            pump: Pump::new(),
            link: None,
            port: PortState::default(),
            notes: Notes::default(),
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
    pub(super) fn detach(&mut self, now: Instant, change: LocalChange) -> Option<L> {
        (self.client).handle_signal(now, Signal::Port(change), &PortState::default());
        self.is_due = true;
        self.link.take()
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
        let mut wire = Wire {
            link: self.link.as_mut(),
            port: &mut self.port,
            tap,
        };
        let mut sink = Listener {
            origin: &self.origin,
            notes: &mut self.notes,
            filter: &mut self.filter,
            absences: &mut self.absences,
            events,
        };
        let result = self.pump.run(now, &mut self.client, &mut wire, &mut sink);
        events.send_batch(&self.origin);
        self.is_due |= self.filter.apply(now, &mut self.client);
        result
    }

    /// A standby gets the demand too, as it must have the watcher's to take over.
    pub(super) fn want(&mut self, now: Instant, demand: &Arc<Demand>, events: &EventSender) {
        self.filter = PortFilter::new(demand.clone());
        if self.filter.has_names() {
            for (port, _) in self.client.ports() {
                self.filter.consider(&events.peer(&port));
            }
        }
        self.client.set_traps(now, &demand.traps);
        self.filter.apply(now, &mut self.client);
        self.notes.subscribed &= !demand.traps.is_empty();
        self.is_due = true;
    }

    /// Begins to watch, unless it does already.
    pub(super) fn begin(&mut self, now: Instant) {
        self.client.resume(now);
        self.is_due = true;
    }

    /// Takes the watch, and the roster, from `other`.
    pub(super) fn take_over(&mut self, now: Instant, other: &mut Self) {
        self.client.take_over(now, &mut other.client);
        std::mem::swap(&mut self.filter, &mut other.filter);
        std::mem::swap(&mut self.absences, &mut other.absences);
        (self.is_due, other.is_due, other.notes.subscribed) = (true, true, false);
    }

    /// Stops watching, and forgets the roster, which may be of no subnet that the port sees again.
    pub(super) fn retire(&mut self, now: Instant, demand: &Arc<Demand>, events: &EventSender) {
        self.client.stand_by(now);
        self.absences = Absences::default();
        self.want(now, &Arc::default(), events);
        self.want(now, demand, events);
    }

    pub(super) fn is_subscribed(&self) -> bool {
        self.notes.subscribed
    }

    /// The stall that has not been told, if it still holds.
    pub(super) fn take_stall(&mut self) -> Option<Diagnostic> {
        std::mem::take(&mut self.notes.stall_is_news).then(|| self.stall())?
    }

    /// The warning that it will not probe as `demand` asks, once each time that this comes about.
    pub(super) fn take_probing_trouble(&mut self, demand: &Demand) -> Option<Diagnostic> {
        if !self.client.is_synced() {
            return None;
        }
        let cannot = demand.probes() && !self.client.local_port().partitions.sees_everything();
        let was_told = std::mem::replace(&mut self.notes.cannot_probe, cannot);
        (cannot && !was_told).then(|| {
            Diagnostic::new(
                DiagnosticKind::CannotProbe,
                "a limited member of the default partition gives no early warning or heartbeat",
                "make this port a full member, or probe from another host",
            )
            .at(self.origin.device.clone(), Some(self.origin.port))
        })
    }

    /// Without a link, the reason for that says more than "the port is down" would.
    fn stall(&self) -> Option<Diagnostic> {
        let stall = (self.notes.stall).filter(|_| self.has_link() && self.client.is_stalled())?;
        Some(Diagnostic::from(stall).at(self.origin.device.clone(), Some(self.origin.port)))
    }

    pub(super) fn status(&self, role: Role) -> LocalPort {
        LocalPort {
            state: self.has_link().then(|| self.client.local_port().clone()),
            manager: self.client.manager(),
            census: self.client.census(),
            subscribed: self.is_subscribed(),
            synced: role == Role::Watching && self.client.is_synced(),
            stall: self.stall(),
            stats: self.client.stats(),
            ..LocalPort::new(self.origin.device.clone(), Some(self.origin.port), role)
        }
    }
}

/// A link with a tap on it, or the lack of a link, which looks like a port that is down.
struct Wire<'a, L> {
    link: Option<&'a mut L>,
    port: &'a mut PortState,
    tap: &'a mut Tap,
}

impl<L: Link> Link for Wire<'_, L> {
    type Error = L::Error;

    fn port_state(&mut self) -> Result<PortState, L::Error> {
        let port = self.link.as_deref_mut().map(L::port_state);
        *self.port = port.transpose()?.unwrap_or_default();
        Ok(self.port.clone())
    }

    fn receive(&mut self, buf: &mut MadBuf) -> Result<Option<Input>, L::Error> {
        let input = (self.link.as_mut()).map_or(Ok(None), |link| link.receive(buf))?;
        if let Some(Input::Datagram(from)) = &input {
            self.tap.see(false, self.port, from, buf);
        }
        Ok(input)
    }

    fn send(&mut self, to: &Address, mad: &[u8]) -> Result<(), L::Error> {
        if let Some(link) = &mut self.link {
            link.send(to, mad)?;
            self.tap.see(true, self.port, to, mad);
        }
        Ok(())
    }
}

struct Listener<'a> {
    origin: &'a Origin,
    notes: &'a mut Notes,
    filter: &'a mut PortFilter,
    absences: &'a mut Absences,
    events: &'a mut EventSender,
}

impl Sink for Listener<'_> {
    fn has_room(&self) -> bool {
        self.events.has_room()
    }

    fn push(&mut self, event: core::Event) {
        match &event.kind {
            EventKind::Subscribed { traps, .. } => self.notes.subscribed = !traps.is_empty(),
            EventKind::PortRow(port, _) | EventKind::PortUp(port) if self.filter.has_names() => {
                self.filter.consider(&self.events.peer(port));
            }
            EventKind::Gap(_) => self.notes.subscribed = false,
            EventKind::Stalled(stall) => {
                (self.notes.stall, self.notes.stall_is_news) = (Some(*stall), true);
            }
            _ => {}
        }
        if let Some(event) = self.absences.screen(event) {
            self.events.push(self.origin, event);
        }
    }
}
