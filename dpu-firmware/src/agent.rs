//! The agent: it runs the same client and pump as a host, and fills the journal.

use core::convert::Infallible;
use core::fmt;
use core::time::Duration;

use sa_core::driver::{Input, Link, Pump, Signal, Sink};
use sa_core::event::{Event, LocalChange};
use sa_core::filter::{Filter, Interest};
use sa_core::id::SmKey;
use sa_core::memory::{Memory, NoTables, Tables};
use sa_core::port::{Address, PortState};
use sa_core::time::Instant;
use sa_core::traps::Traps;
use sa_core::wire::MadBuf;
use sa_core::{Client, Config, Probing};

use crate::answerer::Answerer;
use crate::journal::{CableTable, Cables, Journal};
use crate::status::Flags;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// Watches every port and group of a subnet, and keeps what happens in a [`Journal`].
pub struct Agent<
    'a,
    M: Memory,
    const EVENTS: usize,
    const PORTS: usize,
    C: CableTable = Cables<0>,
    E: Memory = NoTables,
> {
    client: Client<M, E>,
    pump: Pump,
    answerer: Answerer,
    journal: &'a Journal<EVENTS, PORTS, C>,
    heartbeat_at: Instant,
    /// What the client has been asked for so far.
    interest: Interest,
    probing: Probing,
}

impl<'a, M: Memory, const EVENTS: usize, const PORTS: usize, C: CableTable, E: Memory>
    Agent<'a, M, EVENTS, PORTS, C, E>
{
    /// An agent that subscribes to `traps` once it is run.
    ///
    /// `tables` must hold as many ports as the journal, or the rest get no row. If the journal has
    /// room for cables, `tables` must have room for them too, and `traps` should include 128.
    pub fn new(
        now: Instant,
        config: Config,
        tables: Tables<M, E>,
        traps: &Traps,
        journal: &'a Journal<EVENTS, PORTS, C>,
    ) -> Self {
        let mut client = Client::new(config, tables);
        client.set_traps(now, traps);
        let mut interest = Filter::EVERYTHING.interest;
        interest.set(Interest::TOPOLOGY, C::IS_ENABLED);
        let _empty_lists_are_valid = client.set_filter(now, &Filter::new(interest, &[], &[]));
        Self {
            client,
            pump: Pump::new(),
            answerer: Answerer::default(),
            journal,
            heartbeat_at: now,
            interest,
            probing: Probing::default(),
        }
    }

    /// Asks a switch's ports as soon as it reports a change, and so warns of a death before the
    /// SA does. The tables must have room for cables.
    pub fn warn_early(&mut self, now: Instant) {
        self.warn_early_with_floor(now, None);
    }

    /// Like [`warn_early`](Self::warn_early), with another [floor](Probing::floor) if one is given.
    pub fn warn_early_with_floor(&mut self, now: Instant, floor: Option<Duration>) {
        self.add_interest(now, Interest::TOPOLOGY);
        self.probing.early_warning = true;
        if let Some(floor) = floor {
            self.probing.set_floor(floor);
        }
        self.client.set_probing(now, self.probing);
        self.journal
            .with(|inner| inner.heartbeat.set(Flags::WARNS_EARLY, true));
    }

    /// Reads the width and speed of every cable. The journal must have room for cables, and the
    /// [extended](Tables::extended) tables for their rates. The traps should include 144.
    pub fn read_rates(&mut self, now: Instant) {
        self.add_interest(now, Interest::TOPOLOGY | Interest::RATES);
    }

    /// Reads the error counters at both ends of every cable this often. The journal and the
    /// [extended](Tables::extended) tables must have room for cables and for their counters.
    pub fn read_counters(&mut self, now: Instant, interval: Duration) {
        self.add_interest(now, Interest::TOPOLOGY);
        self.probing.counters = Some(interval);
        self.client.set_probing(now, self.probing);
        self.journal
            .with(|inner| inner.heartbeat.set(Flags::READS_COUNTERS, true));
    }

    fn add_interest(&mut self, now: Instant, more: Interest) {
        self.interest |= more;
        let filter = Filter::new(self.interest, &[], &[]);
        let _empty_lists_are_valid = self.client.set_filter(now, &filter);
    }

    /// Does all that can be done now. Run it again when the link has input, when the journal
    /// [has new questions](Journal::has_new_questions), or at [`poll_at`](Self::poll_at).
    /// After each run the sessions may have something to send.
    ///
    /// `calendar` is the time since 1970, or zero. `observe` sees each event, for a log.
    pub fn run<L: Link>(
        &mut self,
        now: Instant,
        calendar: Duration,
        link: &mut L,
        mut observe: impl FnMut(&Event),
    ) -> Result<(), L::Error> {
        let journal = self.journal;
        journal.with(|inner| inner.heartbeat.set(Flags::ANSWERS_QUESTIONS, true));
        let mut sink = CallbackSink(|event: Event| {
            journal.record(calendar, &event);
            observe(&event);
        });
        let result = self.pump.run(now, &mut self.client, link, &mut sink);
        let result = result.and_then(|()| self.answerer.run(now, &mut self.client, link, journal));
        journal.set_sees_everything(self.client.local_port().partitions.sees_everything());
        if self.heartbeat_at <= now {
            self.heartbeat_at = now + HEARTBEAT_INTERVAL;
            journal.beat();
        }
        result
    }

    /// Like [`run`](Self::run), while there is no device.
    pub fn idle(&mut self, now: Instant, calendar: Duration, observe: impl FnMut(&Event)) {
        let Ok(()) = self.run(now, calendar, &mut NoLink, observe);
    }

    /// Reports that the link has failed. The next run may use another.
    pub fn lose_link(&mut self, now: Instant, how: LocalChange) {
        self.client
            .handle_signal(now, Signal::Port(how), &PortState::default());
        self.pump = Pump::new();
    }

    /// When to run again if no input comes. It may be in the past.
    pub fn poll_at(&self) -> Instant {
        let at = self.pump.poll_at(&self.client).min(self.heartbeat_at);
        let questions_at = self.journal.with(|inner| inner.questions.poll_at());
        at.min(questions_at.unwrap_or(at))
    }

    /// Replaces the SA key. Another key opens a gap.
    pub fn set_key(&mut self, now: Instant, key: SmKey) {
        self.client.set_key(now, key);
    }

    /// Begins to unsubscribe. Keep running the agent until it [`is_closed`](Self::is_closed).
    pub fn shut_down(&mut self, now: Instant) {
        self.client.shut_down(now);
    }

    /// Whether [`shut_down`](Self::shut_down) has finished, which takes at most 2 s.
    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    /// The client, for its counters and its port.
    pub fn client(&self) -> &Client<M, E> {
        &self.client
    }
}

impl<M: Memory, const EVENTS: usize, const PORTS: usize, C: CableTable, E: Memory> fmt::Debug
    for Agent<'_, M, EVENTS, PORTS, C, E>
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent")
            .field("client", &self.client)
            .field("journal", self.journal)
            .finish_non_exhaustive()
    }
}

/// Passes events to a closure. It always has room, since the ring overwrites its oldest event.
struct CallbackSink<F>(F);

impl<F: FnMut(Event)> Sink for CallbackSink<F> {
    fn has_room(&self) -> bool {
        true
    }

    fn push(&mut self, event: Event) {
        self.0(event);
    }
}

/// A port that stays down.
struct NoLink;

impl Link for NoLink {
    type Error = Infallible;

    fn port_state(&mut self) -> Result<PortState, Infallible> {
        Ok(PortState::default())
    }

    fn receive(&mut self, _: &mut MadBuf) -> Result<Option<Input>, Infallible> {
        Ok(None)
    }

    fn send(&mut self, _: &Address, _: &[u8]) -> Result<(), Infallible> {
        Ok(())
    }
}
