//! The product's programs, without their threads, joined as [`layout`](crate::layout) shows.
//!
//! Only the wires, the journal's storage and the NATS server are stand-ins, with the loops that
//! move messages over them.

mod daemon;
mod dpu;
mod local;
mod nats;
mod socket;
mod watcher;
mod wire;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use ibwatch_client::plumbing::Audience;
use ibwatch_client::{Event, Options};
use ibwatch_insight::{Insight, Survey};
use ibwatch_sim::Fabric;

use self::daemon::Daemon;
use self::dpu::{Dpu, DpuClient};
use self::local::Local;
use self::nats::{NatsClient, NatsServer, Publishing};
use self::socket::SocketClient;
use self::watcher::{Source, Watcher};
use self::wire::WireState;
use crate::layout::{Path, Process, Wire};
use crate::schedule::{Exit, Schedule, Scope, Step};
use crate::trace::Trace;

type Shared<T> = Rc<RefCell<T>>;

/// Virtual time as the two clocks of `std` would show it. Only differences matter.
static START: LazyLock<Instant> = LazyLock::new(Instant::now);

fn instant(now: Duration) -> Instant {
    *START + now
}

fn since_start(instant: Instant) -> Duration {
    instant - *START
}

/// It is far ahead, so that no mute has expired by the real clock.
fn calendar(now: Duration) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(7_000_000_000) + now
}

pub(crate) struct Programs {
    schedule: Schedule,
    fabric: Fabric,
    /// In the order in which events pass through them.
    daemons: BTreeMap<Process, Shared<Daemon>>,
    dpu: Shared<Option<Dpu>>,
    nats: Shared<NatsServer>,
    publishers: Vec<Publishing>,
    readers: Vec<Reader>,
    wires: BTreeMap<Wire, WireState>,
    /// How many steps keep each process stopped.
    stops: BTreeMap<Process, u32>,
    rng: fastrand::Rng,
}

struct Reader {
    path: Path,
    watcher: Watcher,
    /// If the reader finds incidents itself.
    insight: Option<Insight>,
}

impl Programs {
    pub(crate) fn start(fabric: &Fabric, trace: &mut Trace) -> Self {
        use Process::{Agent, Chained, WatcherA, WatcherB};
        let daemons = [WatcherA, WatcherB, Chained];
        let daemons = daemons.map(|process| (process, Rc::new(Daemon::new(process).into())));
        let mut programs = Self {
            schedule: trace.schedule.clone(),
            fabric: fabric.clone(),
            daemons: daemons.into(),
            dpu: Shared::default(),
            nats: Shared::default(),
            publishers: Vec::new(),
            readers: Vec::new(),
            wires: BTreeMap::new(),
            stops: BTreeMap::new(),
            rng: fastrand::Rng::with_seed(trace.schedule.seed),
        };
        for process in [WatcherA, WatcherB, Agent, Chained] {
            programs.start_process(Duration::ZERO, process, trace);
        }
        programs
    }

    pub(crate) fn apply(&mut self, now: Duration, step: &Step, trace: &mut Trace) {
        match *step {
            Step::Fabric(_) => {}
            Step::Attach(path) => self.attach(now, path, trace),
            Step::Stop(process, exit) => {
                *self.stops.entry(process).or_default() += 1;
                self.stop_process(now, process, exit, trace);
            }
            Step::Start(process) => {
                let stops = self.stops.entry(process).or_default();
                *stops -= 1;
                if *stops == 0 {
                    self.start_process(now, process, trace);
                }
            }
            // Its ring is overrun without help.
            Step::Expire(Process::Agent) => {}
            Step::Expire(Process::NatsServer) => self.nats.borrow_mut().purge(),
            Step::Expire(daemon) => self.daemons[&daemon].borrow_mut().journal.expire(),
            Step::Mute(daemon, host, is_muted) => {
                self.daemons[&daemon].borrow_mut().mute(now, host, is_muted);
            }
            Step::Stall(wire) => self.wire(wire).stall(),
            Step::Resume(wire) => self.wire(wire).resume(),
            Step::Cut(wire, again_after) => self.wire(wire).cut(again_after),
        }
    }

    pub(crate) fn poll_at(&self, now: Duration) -> Duration {
        let mut at = self
            .dpu
            .borrow()
            .as_ref()
            .map_or(Duration::MAX, Dpu::poll_at);
        for daemon in self.daemons.values() {
            at = at.min(daemon.borrow().poll_at(now));
        }
        for publisher in &self.publishers {
            at = at.min(publisher.poll_at(now));
        }
        for reader in &self.readers {
            at = at
                .min(reader.watcher.poll_at(now))
                .min(reader.conclude_at());
        }
        at
    }

    /// Runs every program once, each after those that it reads.
    pub(crate) fn run(&mut self, now: Duration, trace: &mut Trace) {
        for (&process, daemon) in &self.daemons {
            trace.record_emitted(now, process, daemon.borrow_mut().run(now));
            let findings = daemon.borrow().sequencer.roster().findings().collect();
            trace.findings.insert(process, findings);
        }
        if let Some(dpu) = &mut *self.dpu.borrow_mut() {
            trace.record_emitted(now, Process::Agent, dpu.run(now));
        }
        for publisher in &mut self.publishers {
            publisher.run(now);
        }
        for reader in &mut self.readers {
            reader.run(now, trace);
        }
    }

    fn wire(&mut self, wire: Wire) -> WireState {
        self.wires.entry(wire).or_default().clone()
    }

    fn options(&self) -> Options {
        let mut options = Options::default();
        options.all_ports = self.schedule.all_ports;
        options.reconcile_every = Some(self.schedule.reconcile_every);
        options
    }

    fn local_ports(&mut self, now: Duration, process: Process, options: &Options) -> Box<Local> {
        let guids = self.schedule.local_ports(process);
        Local::open(now, &self.fabric, &guids, options, self.rng.u64(..)).into()
    }

    fn socket(&mut self, daemon: Process, wire: Wire, options: &Options) -> Box<SocketClient> {
        SocketClient::new(self.daemons[&daemon].clone(), self.wire(wire), options).into()
    }

    fn start_process(&mut self, now: Duration, process: Process, trace: &mut Trace) {
        match process {
            Process::NatsServer => self.nats.borrow_mut().start(),
            Process::Agent => {
                let mut config = sa_core::Config::default();
                config.seed = self.rng.u64(..);
                config.reconcile_every = self.schedule.reconcile_every;
                let guid = self.schedule.local_ports(process)[0];
                let link = self.fabric.attach(guid).unwrap();
                self.dpu.replace(Some(Dpu::start(now, link, guid, config)));
                trace.start_source(process, false);
            }
            _ => self.start_daemon(now, process, trace),
        }
    }

    fn start_daemon(&mut self, now: Duration, process: Process, trace: &mut Trace) {
        let daemon = self.daemons[&process].clone();
        let remembers = daemon.borrow().journal.head() > 0;
        let (options, interest) = (self.options(), self.schedule.scope.of_daemons());
        daemon
            .borrow_mut()
            .start(now, options, interest, |options| match process {
                Process::Chained => self.socket(Process::WatcherA, Wire::Chained, options),
                _ => self.local_ports(now, process, options),
            });
        if process != Process::Chained {
            trace.start_source(process, remembers);
            let wire = self.wire(Wire::Publisher(process));
            let answers = self.schedule.nats_carries_questions;
            let publishing = Publishing::new(process, daemon, self.nats.clone(), wire, answers);
            self.publishers.push(publishing);
        }
    }

    fn stop_process(&mut self, now: Duration, process: Process, exit: Exit, trace: &mut Trace) {
        match process {
            Process::NatsServer => self.nats.borrow_mut().stop(exit == Exit::Wipe),
            Process::Agent => _ = self.dpu.take(),
            _ => {
                let daemon = self.daemons[&process].clone();
                if exit == Exit::Clean {
                    daemon.borrow_mut().stop(now);
                    self.run(now, trace);
                }
                daemon.borrow_mut().exit(now, exit);
                self.publishers
                    .retain(|publisher| publisher.process != process);
            }
        }
    }

    fn attach(&mut self, now: Duration, path: Path, trace: &mut Trace) {
        let (options, wire) = (self.options(), Wire::Reader(path));
        let source: Box<dyn Source> = match path {
            Path::Direct => {
                trace.start_source(Process::Direct, false);
                self.local_ports(now, Process::Direct, &options)
            }
            Path::Socket => self.socket(Process::WatcherA, wire, &options),
            Path::Chain => self.socket(Process::Chained, wire, &options),
            Path::Dpu => Box::new(DpuClient::new(self.dpu.clone(), self.wire(wire), now)),
            Path::Nats => {
                let daemons = self.daemons.values().cloned().collect();
                Box::new(NatsClient::new(
                    self.nats.clone(),
                    daemons,
                    self.wire(wire),
                    now,
                ))
            }
        };
        let Schedule {
            scope, snapshot, ..
        } = &self.schedule;
        let audience = match snapshot {
            true => Audience::Snapshot,
            false => Audience::Changes,
        };
        let finds_incidents = *scope == Scope::Everything && !path.relays_incidents();
        self.readers.push(Reader {
            path,
            watcher: Watcher::open(now, source, &options, scope.of_readers(), audience),
            insight: finds_incidents.then(|| Insight::new(Default::default())),
        });
        trace.attach(now, path);
    }
}

impl Reader {
    fn conclude_at(&self) -> Duration {
        let due = self.insight.as_ref().and_then(Insight::due_at);
        due.map_or(Duration::MAX, since_start)
    }

    fn run(&mut self, now: Duration, trace: &mut Trace) {
        let progress = self.watcher.run(now);
        if !progress.has_updates && self.conclude_at() > now {
            return;
        }
        trace.record_emitted(now, Process::Direct, progress.emitted);
        let (mut events, mut roster) = (progress.delivered, self.watcher.roster().share());
        if let Some(insight) = &mut self.insight {
            for event in &events {
                insight.observe(instant(now), event);
            }
            if insight.due_at().is_some_and(|due| due <= instant(now)) {
                let found = insight.conclude(instant(now), &Survey::of(&roster));
                events.extend(
                    found
                        .into_iter()
                        .map(|(origin, kind)| Event::new(origin, kind)),
                );
            }
            roster.restore_incidents(insight.open_incidents().cloned(), insight.last_id());
        }
        trace.record_read(now, self.path, events, roster);
    }
}
