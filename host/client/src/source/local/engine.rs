//! The fabric thread's loop.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

use sa_core::time::Instant;

use super::local_ports::LocalPorts;
use super::poller::Poller;
use super::port_driver::PortDriver;
use super::{Adapters, Command, Found, PANICKED, now};
use crate::source::Update;
use crate::{Diagnostic, Error};

pub(super) struct Engine<A: Adapters> {
    adapters: A,
    poller: Poller,
    inbox: mpsc::Receiver<Command>,
    /// When the thread last woke, by the adapters' clock.
    now: Instant,
    /// Last, because dropping it ends the stream.
    ports: LocalPorts<A::Link>,
}

impl<A: Adapters> Engine<A> {
    /// Fails if no port can be opened, and waiting would not help.
    pub(super) fn open(
        mut adapters: A,
        ports: LocalPorts<A::Link>,
        poller: Poller,
        inbox: mpsc::Receiver<Command>,
    ) -> Result<Self, Error> {
        let now = adapters.wait(&poller, Some(Instant::ZERO), |_| {})?;
        let found = adapters.discover(now, &|_| false);
        let permanent_failures = found.iter().map(|found| match found {
            Found::Skipped {
                reason,
                waiting_can_help: false,
            } => Some(reason.clone()),
            _ => None,
        });
        if let Some(reasons) = permanent_failures.collect() {
            return Err(Error::NoUsablePort(reasons));
        }
        let mut engine = Self {
            adapters,
            poller,
            inbox,
            now,
            ports,
        };
        engine.attach(found)?;
        Ok(engine)
    }

    /// Watches until it is stopped, and then unsubscribes, even after a panic.
    /// Returns a warning if that may have failed.
    pub(super) fn run(mut self) -> Option<Diagnostic> {
        match catch_unwind(AssertUnwindSafe(|| self.watch())) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => self.ports.events.send(Update::Failed(error.to_string())),
            Err(_) => self.ports.events.send(Update::Failed(PANICKED.into())),
        }
        self.shut_down();
        self.ports
            .drivers
            .iter()
            .find_map(PortDriver::stranded_warning)
    }

    fn watch(&mut self) -> io::Result<()> {
        loop {
            self.serve();
            self.ports.advance(self.now);
            if !self.handle_commands() {
                return Ok(());
            }
            let is_open = |origin: &_| self.ports.is_open(origin);
            let found = self.adapters.discover(self.now, &is_open);
            self.attach(found)?;
            self.sleep(self.adapters.discover_at())?;
        }
    }

    fn shut_down(&mut self) {
        // Dropping the commands releases the callers that wait for a reply.
        self.inbox = mpsc::channel().1;
        self.ports.shut_down(self.now);
        while self.sleep(None).is_ok() {
            self.serve();
            if self.ports.is_closed() {
                break;
            }
        }
        self.ports.tap.flush();
    }

    fn serve(&mut self) {
        self.ports.serve(self.now, |origin, link, error| {
            for fd in A::fds(&link) {
                self.poller.remove(fd);
            }
            self.adapters.handle_failure(origin, error)
        });
    }

    /// Wakes the callers, and sleeps until there is input, something is due, or `limit`.
    fn sleep(&mut self, limit: Option<Instant>) -> io::Result<()> {
        let deadlines = [self.ports.flush(now()), self.ports.poll_at(self.now), limit];
        let until = deadlines.into_iter().flatten().min();
        let ready = |index| self.ports.set_readable(index);
        self.now = self.adapters.wait(&self.poller, until, ready)?;
        Ok(())
    }

    /// Carries out the commands, and says whether to go on.
    fn handle_commands(&mut self) -> bool {
        while let Ok(command) = self.inbox.try_recv() {
            match command {
                Command::Demand(demand) => self.ports.set_demand(self.now, demand),
                Command::Ask(query) => {
                    self.ports.queries.push(query);
                    self.ports.advance_queries(self.now);
                }
                Command::Status(reply) => reply.send(self.ports.status(self.now)),
                Command::SetKey(key) => self.ports.set_key(self.now, key),
                Command::Stop => return false,
            }
        }
        true
    }

    fn attach(&mut self, found: Vec<Found<A::Link>>) -> io::Result<()> {
        for found in found {
            match found {
                Found::Skipped { reason, .. } => self.ports.skip(reason),
                Found::Open {
                    origin,
                    link,
                    warning,
                } => {
                    for fd in A::fds(&link) {
                        self.poller.add(fd, self.ports.index_of(&origin))?;
                    }
                    self.ports.attach(self.now, origin, link, warning);
                }
            }
        }
        Ok(())
    }
}
