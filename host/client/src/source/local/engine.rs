//! The fabric thread's loop.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::time::Duration;

use sa_core::time::Instant;

use super::event_sender::EventSender;
use super::local_ports::LocalPorts;
use super::path_query::PathQueries;
use super::poller::Poller;
use super::port_driver::PortDriver;
use super::tap::Tap;
use super::{Adapters, Command, Found, PANICKED, now};
use crate::source::{Feed, Update};
use crate::{Error, Options, Status};

const SIMULATED_STEP: Duration = Duration::from_micros(500);
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

pub(super) struct Engine<A: Adapters> {
    ports: LocalPorts<A::Link>,
    adapters: A,
    queries: PathQueries,
    poller: Poller,
    inbox: mpsc::Receiver<Command>,
    tap: Tap,
    /// The time of the last pass, and when the next was due.
    time: Instant,
    due: Option<Instant>,
    /// Last, so that the stream ends only when all else has been let go of.
    events: EventSender,
}

impl<A: Adapters> Engine<A> {
    pub(super) fn open(
        mut adapters: A,
        mut options: Options,
        poller: Poller,
        inbox: mpsc::Receiver<Command>,
        feed: Feed,
    ) -> Result<Self, Error> {
        let found = adapters.discover(now(), &|_| false);
        let lasting = found.iter().map(|found| match found {
            Found::Skipped {
                reason,
                waiting_can_help: false,
            } => Some(reason.clone()),
            _ => None,
        });
        if let Some(reasons) = lasting.collect() {
            return Err(Error::NoUsablePort(reasons));
        }
        let mut engine = Self {
            ports: LocalPorts::new(&mut options),
            adapters,
            queries: PathQueries::default(),
            poller,
            inbox,
            time: now(),
            due: None,
            tap: Tap::new(options.tap),
            events: EventSender::new(feed, options.names, A::SIMULATED),
        };
        engine.admit(engine.time, found)?;
        Ok(engine)
    }

    /// Watches until told to stop, and then unsubscribes, even after a panic.
    pub(super) fn run(mut self) {
        match catch_unwind(AssertUnwindSafe(|| self.watch())) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => self.events.send(Update::Failed(error.to_string())),
            Err(_) => self.events.send(Update::Failed(PANICKED.into())),
        }
        self.leave();
    }

    /// Reads the clock. A simulation that has been kept waiting catches up step by step:
    /// one leap would have its SM finish a sweep before we had seen the trap that began it.
    fn tick(&mut self) -> Instant {
        self.time = match self.due.filter(|_| A::SIMULATED) {
            Some(due) => now().min(due.max(self.time) + SIMULATED_STEP),
            None => now(),
        };
        self.time
    }

    fn watch(&mut self) -> io::Result<()> {
        loop {
            let now = self.tick();
            let goes_on = self.adapters.advance(now);
            self.serve(now);
            self.ports.review(now, &mut self.events);
            if !(self.handle_commands(now) && goes_on) {
                return Ok(());
            }
            let found = (self.adapters).discover(now, &|origin| self.ports.is_open(origin));
            self.admit(now, found)?;
            self.queries.advance(now, &mut self.ports);
            self.sleep(&[
                self.ports.review_at(now),
                self.queries.deadline(),
                self.adapters.discover_at(),
            ])?;
        }
    }

    fn leave(&mut self) {
        // Callers that wait for a reply need not wait for the SA too.
        self.queries = PathQueries::default();
        self.inbox = mpsc::channel().1;
        for driver in &mut self.ports.drivers {
            driver.client.shut_down(self.time);
            driver.is_due = true;
        }
        loop {
            let now = self.tick();
            self.adapters.advance(now);
            self.serve(now);
            let closed = (self.ports.drivers.iter()).all(|driver| driver.client.is_closed());
            if closed || self.sleep(&[]).is_err() {
                return self.tap.pass_on();
            }
        }
    }

    /// From waking to a Report's acknowledgement, this is all that runs.
    fn serve(&mut self, now: Instant) {
        // Any client may be holding events back, for which there may be room now.
        let serve_all = A::SIMULATED || self.events.was_full();
        for index in 0..self.ports.drivers.len() {
            let driver = &mut self.ports.drivers[index];
            if (serve_all || driver.poll_at() <= now)
                && let Err(error) = driver.serve(now, &mut self.events, &mut self.tap)
            {
                let (change, reason) = self.adapters.lose(&driver.origin, error);
                if let Some(link) = driver.detach(now, change) {
                    A::fds(&link)
                        .into_iter()
                        .for_each(|fd| self.poller.remove(fd));
                }
                self.ports.skip(reason, &mut self.events);
            }
        }
    }

    /// Wakes the callers, and sleeps until there is input or something is due.
    fn sleep(&mut self, deadlines: &[Option<Instant>]) -> io::Result<()> {
        self.tap.pass_on();
        let flush_at = self.events.flush_if_due(now());
        let drivers = &mut self.ports.drivers;
        let until = (drivers.iter().map(PortDriver::poll_at))
            .chain(deadlines.iter().flatten().copied())
            .chain(self.adapters.advance_at())
            .chain(flush_at)
            .min();
        self.due = until;
        let timeout = until.map_or(LONGEST_SLEEP, |until| LONGEST_SLEEP.min(until - now()));
        (self.poller).sleep(timeout, |index| drivers[index].is_due = true)
    }

    /// Carries out the commands, and says whether to go on.
    fn handle_commands(&mut self, now: Instant) -> bool {
        while let Ok(command) = self.inbox.try_recv() {
            match command {
                Command::Demand(demand) => self.ports.want(now, demand, &mut self.events),
                Command::Ask(query) => self.queries.push(query),
                Command::Status(reply) => {
                    let _ = reply.send(Status {
                        simulated: A::SIMULATED,
                        tap_dropped: self.tap.dropped,
                        ..self.ports.status(now)
                    });
                }
                Command::Stop => return false,
            }
        }
        true
    }

    fn admit(&mut self, now: Instant, found: Vec<Found<A::Link>>) -> io::Result<()> {
        for found in found {
            match found {
                Found::Skipped { reason, .. } => self.ports.skip(reason, &mut self.events),
                Found::Open {
                    origin,
                    link,
                    warning,
                } => {
                    let (index, is_new) = self.ports.admit(now, origin, &self.events);
                    for fd in A::fds(&link) {
                        self.poller.add(fd, index)?;
                    }
                    self.ports.drivers[index].attach(link);
                    if let Some(warning) = warning.filter(|_| is_new) {
                        self.events.send(Update::Diagnostic(warning));
                    }
                }
            }
        }
        Ok(())
    }
}
