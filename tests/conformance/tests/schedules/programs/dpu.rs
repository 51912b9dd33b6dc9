//! The real DPU agent, journal and session, and the real decoder of their stream.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::sync::mpsc::Sender;
use std::time::{Duration, SystemTime};

use dpu_firmware::{Agent, Cables, Identity, Journal, Question, Session};
use ibwatch_client::event::Cable;
use ibwatch_client::plumbing::{Converter, DPU, DpuDecoder, Profile};
use ibwatch_client::source::{Answers, Update};
use ibwatch_client::{Event, Guid, Options, Origin, Traps};
use ibwatch_sim::SimLink;
use sa_core::memory::{Growing, Memory, Tables};
use sa_core::time::Instant;
use sa_core::{Config, Destination};

use super::watcher::{ASK_TIMEOUT, Source};
use super::wire::{Closed, RETRY_PAUSE, WireState};
use super::{Shared, calendar};

const DEVICE: &str = "dpu0";
/// So small that a reader which falls behind is soon overrun.
const EVENTS: usize = 12;
const PORTS: usize = 32;
type CableRows = Cables<64>;

thread_local! {
    /// An agent borrows its journal, and each start clears it.
    static JOURNAL: &'static Journal<EVENTS, PORTS, CableRows> = Box::leak(Journal::new().into());
}

fn journal() -> &'static Journal<EVENTS, PORTS, CableRows> {
    JOURNAL.with(|journal| *journal)
}

struct Heap;

impl Memory for Heap {
    type Table<T: Copy + Default + 'static> = Growing<Vec<T>>;
}

pub(super) struct Dpu {
    agent: Agent<'static, Heap, EVENTS, PORTS, CableRows, Heap>,
    link: SimLink,
    boot: u64,
    due: Duration,
    /// How often the agent has run, after which a session may have something to send.
    runs: u64,
}

impl Dpu {
    pub(super) fn start(now: Duration, link: SimLink, guid: Guid, config: Config) -> Self {
        let boot = config.seed | 1;
        journal().begin(&Identity::new(boot, DEVICE, 1, guid));
        let (instant, traps) = (Instant::ZERO + now, Traps::standard());
        let mut agent = Agent::new(
            instant,
            config,
            Tables::default().extended(),
            &traps,
            journal(),
        );
        agent.read_rates(instant);
        Self {
            agent,
            link,
            boot,
            due: now,
            runs: 0,
        }
    }

    pub(super) fn poll_at(&self) -> Duration {
        self.due
    }

    /// Returns the events of the agent's core.
    pub(super) fn run(&mut self, now: Duration) -> Vec<Event> {
        let mut emitted = Vec::new();
        if self.due > now && !self.link.has_input() {
            return emitted;
        }
        let observe = |event: &_| {
            let origin = Origin {
                device: DEVICE.into(),
                port: 1,
            };
            let converter = Converter::new(&HashMap::new(), false);
            emitted.extend(converter.events(&origin, calendar(now), event));
        };
        let time = calendar(now)
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap();
        let outcome = self
            .agent
            .run(Instant::ZERO + now, time, &mut self.link, observe);
        outcome.unwrap();
        (self.due, self.runs) = (self.agent.poll_at() - Instant::ZERO, self.runs + 1);
        emitted
    }
}

pub(super) struct DpuClient {
    dpu: Shared<Option<Dpu>>,
    wire: WireState,
    decoder: DpuDecoder,
    connection: Option<Connection>,
    retry_at: Duration,
    heard: Duration,
    last_id: u32,
    lookups: VecDeque<Lookup>,
}

struct Connection {
    boot: u64,
    session: Session,
    has_worked: bool,
    /// The agent's count of runs when the session last had nothing more to send.
    served: Option<u64>,
}

/// Its questions are put one at a time.
struct Lookup {
    unanswered: VecDeque<Question>,
    is_sent: bool,
    answers: Answers,
    reply: Sender<Answers>,
}

impl DpuClient {
    pub(super) fn new(dpu: Shared<Option<Dpu>>, wire: WireState, now: Duration) -> Self {
        Self {
            dpu,
            wire,
            decoder: DpuDecoder::new(&Options::default()),
            connection: None,
            retry_at: now,
            heard: now,
            last_id: 0,
            lookups: VecDeque::new(),
        }
    }

    fn ask(&mut self, questions: impl Iterator<Item = Question>, reply: Sender<Answers>) {
        self.lookups.push_back(Lookup {
            unanswered: questions.collect(),
            is_sent: false,
            answers: Answers::new(Vec::new(), true),
            reply,
        });
    }

    fn has_unsent_question(&self) -> bool {
        self.lookups.front().is_some_and(|lookup| !lookup.is_sent)
    }

    fn exchange(
        &mut self,
        now: Duration,
        dpu: &mut Dpu,
        out: &mut Vec<Update>,
    ) -> Result<(), Closed> {
        self.wire.check()?;
        let connection = self.connection.get_or_insert_with(|| {
            let mut session = Session::default();
            session.handle_input(&self.decoder.request()).unwrap();
            Connection {
                boot: dpu.boot,
                session,
                has_worked: false,
                served: None,
            }
        });
        if connection.boot != dpu.boot {
            return Err(Closed);
        } else if self.wire.is_stalled() {
            return Ok(());
        }
        if let Some(lookup) = self.lookups.front_mut().filter(|lookup| !lookup.is_sent) {
            (self.last_id, lookup.is_sent) = (self.last_id + 1, true);
            let frame = lookup.unanswered[0].encode(self.last_id, ASK_TIMEOUT);
            connection.session.handle_input(&frame).unwrap();
            (connection.served, dpu.due) = (None, now);
        }
        if connection.served.replace(dpu.runs) == Some(dpu.runs) {
            return Ok(());
        }
        let mut frames = Frames::default();
        let Ok(_) = connection.session.transmit(journal(), &mut frames);
        for frame in frames.0 {
            self.wire.carry()?;
            if self.decoder.handle_bytes(&frame, out).unwrap() {
                (connection.has_worked, self.heard) = (true, now);
            }
        }
        self.wire.drained();
        Ok(())
    }

    fn take_answers(&mut self) {
        for (id, answer) in self.decoder.take_answers() {
            assert_eq!(id, self.last_id);
            let lookup = &mut self.lookups[0];
            lookup.answers.append(answer);
            lookup.unanswered.pop_front();
            lookup.is_sent = false;
            if lookup.unanswered.is_empty() {
                lookup.reply.send(lookup.answers.clone()).unwrap();
                self.lookups.pop_front();
            }
        }
    }

    fn silent_at(&self) -> Duration {
        self.heard.max(self.retry_at) + DPU.max_silence.unwrap()
    }
}

impl Source for DpuClient {
    fn profile(&self) -> Option<&'static Profile> {
        Some(&DPU)
    }

    fn run(&mut self, now: Duration, out: &mut Vec<Update>) {
        if now < self.retry_at {
            return;
        }
        let dpu = self.dpu.clone();
        let outcome = dpu
            .borrow_mut()
            .as_mut()
            .map(|dpu| self.exchange(now, dpu, out));
        self.take_answers();
        let is_silent = self.silent_at() <= now;
        if is_silent || !matches!(outcome, Some(Ok(()))) {
            // As in the product, a connection that worked until it broke gets one more try.
            if is_silent || !self.connection.as_ref().is_some_and(|old| old.has_worked) {
                self.decoder.lose_agent(now - self.heard, out);
            }
            self.lookups.clear();
            (self.connection, self.retry_at) = (None, now + RETRY_PAUSE);
        }
    }

    fn poll_at(&self, now: Duration) -> Duration {
        match self.connection {
            None => self.retry_at,
            Some(_) if self.has_unsent_question() && !self.wire.is_stalled() => now,
            Some(_) => self.silent_at(),
        }
    }

    fn ask_ports(&mut self, _: Duration, ports: &[Guid], reply: Sender<Answers>) {
        let question = |&guid| Question::Path {
            to: Destination::Guid(guid),
            pkey: None,
        };
        self.ask(ports.iter().map(question), reply);
    }

    fn ask_cables(&mut self, cables: &[Cable], reply: Sender<Answers>) {
        self.ask(
            cables.iter().map(|cable| Question::Cable(cable.into())),
            reply,
        );
    }
}

/// What a session has written, one frame to each write.
#[derive(Default)]
struct Frames(Vec<Vec<u8>>);

impl embedded_io::ErrorType for Frames {
    type Error = Infallible;
}

impl embedded_io::WriteReady for Frames {
    fn write_ready(&mut self) -> Result<bool, Infallible> {
        Ok(true)
    }
}

impl embedded_io::Write for Frames {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        self.0.push(bytes.into());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}
