//! What a seed stands for: a fabric, what its readers ask for, and the faults of both.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use ibwatch_client::{Interest, Target};
use ibwatch_sim::{Action, Config, Fabric, Faults, PortView};
use sa_core::id::Guid;
use sa_core::rate::{Rate, Speed, Width};
use sa_core::wire::Dialect;

use crate::layout::{Path, Process, Wire};

/// An alias GUID of the port [`Schedule::alias_of`].
pub(crate) const ALIAS: Guid = Guid(0xa11a5);
/// A GUID that no port has.
pub(crate) const ABSENT: Guid = Guid(0xab5e47);
/// No fault comes sooner, so every watcher has seen the whole fabric.
const WARM_UP: Duration = Duration::from_secs(3);

/// What every reader of a schedule asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// All ports, with their cables and incidents.
    Everything,
    /// `--trap 65`, which the daemons are given too.
    DeathsOnly,
    Guids(Vec<Guid>),
    Host(&'static str),
}

impl Scope {
    pub(crate) fn of_readers(&self) -> Interest {
        let listing = |targets: &[Target]| Interest::targets(targets).unwrap();
        match self {
            Self::Everything => Interest::everything().with_rates(),
            Self::DeathsOnly => Interest::trap(65),
            Self::Guids(guids) => listing(&Vec::from_iter(guids.iter().copied().map(Target::Guid))),
            Self::Host(name) => listing(&[name.parse().unwrap()]),
        }
    }

    pub(crate) fn of_daemons(&self) -> Interest {
        match self {
            Self::DeathsOnly => Interest::trap(65),
            _ => Interest::everything(),
        }
    }
}

/// How a process ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Clean,
    Crash,
    /// It crashes, and its journal is deleted.
    Wipe,
}

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Fabric(Action),
    Attach(Path),
    Stop(Process, Exit),
    Start(Process),
    /// The process discards its past events, as retention or a full ring does.
    Expire(Process),
    /// The wire carries nothing until it is resumed.
    Stall(Wire),
    Resume(Wire),
    /// The connection ends now, and the next one after this many messages, if a number is given.
    Cut(Wire, Option<usize>),
    /// An operator mutes this host on a daemon, or else unmutes it.
    Mute(Process, &'static str, bool),
}

#[derive(Clone, Debug)]
pub(crate) struct Schedule {
    pub seed: u64,
    pub fabric: Config,
    /// The ports of the fabric, before any fault.
    pub ports: Vec<PortView>,
    pub scope: Scope,
    /// Whether gpu001 watches from both of its ports, and so has two views of one subnet.
    pub all_ports: bool,
    /// Whether readers ask for a `port_state` of each port at the start.
    pub snapshot: bool,
    /// Whether the NATS server's permissions let readers ask the watchers.
    pub nats_carries_questions: bool,
    pub reconcile_every: Duration,
    pub alias_of: Guid,
    /// In order. The last ones end every fault, but dead peers stay dead.
    pub steps: Vec<(Duration, Step)>,
    /// When each path has a relay or wire that is not working, by start.
    outages: Vec<(Path, Range<Duration>)>,
}

impl Schedule {
    pub(crate) fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut fabric = Config::default();
        fabric.dialect = [Dialect::InfiniBand, Dialect::OmniPath][seed as usize % 2];
        (fabric.seed, fabric.hosts) = (rng.u64(..), 3);
        fabric.rails = if rng.u8(..3) == 0 { 2 } else { 1 };
        fabric.local_ports = fabric.rails;
        (fabric.reregister, fabric.drop_subscriptions) = (rng.bool(), rng.bool());
        let ports = Fabric::new(&fabric).unwrap().ports();

        let mut schedule = Self {
            seed,
            scope: Scope::Everything,
            all_ports: fabric.rails == 2 && rng.u8(..3) > 0,
            snapshot: rng.bool(),
            nats_carries_questions: rng.bool(),
            reconcile_every: Duration::from_secs(rng.u64(10..20)),
            alias_of: ABSENT,
            steps: Vec::new(),
            outages: Vec::new(),
            fabric,
            ports,
        };
        schedule.alias_of = schedule.guid("gpu003");
        schedule.scope = match rng.u8(..8) {
            0..=3 => Scope::Everything,
            4 => Scope::DeathsOnly,
            5 => Scope::Host("gpu003"),
            _ => {
                let others = schedule.ports.iter().map(|port| port.guid).chain([ABSENT]);
                let others = others.filter(|_| rng.bool());
                Scope::Guids(others.chain([ALIAS]).collect())
            }
        };
        Generator {
            rng,
            now: WARM_UP,
            schedule,
        }
        .generate()
    }

    /// The ports whose descriptions begin with `prefix`.
    pub(crate) fn guids(&self, prefix: &str) -> Vec<Guid> {
        let is_named = |port: &&PortView| port.name.bytes().starts_with(prefix.as_bytes());
        let named = self.ports.iter().filter(is_named);
        named.map(|port| port.guid).collect()
    }

    pub(crate) fn guid(&self, prefix: &str) -> Guid {
        self.guids(prefix)[0]
    }

    /// The ports from which a process talks to the SA.
    pub(crate) fn local_ports(&self, source: Process) -> Vec<Guid> {
        match source {
            Process::WatcherB | Process::Agent => vec![self.guid("gpu002")],
            _ => self.guids("gpu001"),
        }
    }

    /// The GUIDs that the readers ask about.
    pub(crate) fn wanted(&self) -> Vec<Guid> {
        match &self.scope {
            Scope::Everything | Scope::DeathsOnly => self.guids(""),
            Scope::Guids(guids) => guids.clone(),
            Scope::Host(name) => self.guids(name),
        }
    }

    pub(crate) fn name(&self, guid: Guid) -> String {
        match self.ports.iter().find(|port| port.guid == guid) {
            Some(port) => port.name.to_string(),
            None if guid == ALIAS => "the alias".into(),
            None => guid.to_string(),
        }
    }

    /// The rate at which every cable begins.
    pub(crate) fn full_rate(&self) -> Rate {
        match self.fabric.dialect {
            Dialect::OmniPath => Rate::new(Width::X4, Speed::Edr),
            _ => Rate::new(Width::X4, Speed::Hdr),
        }
    }

    /// The time of the last step.
    pub(crate) fn end(&self) -> Duration {
        self.steps.last().unwrap().0
    }

    /// A time by which all that a source of `path` had emitted at `emitted` has reached the reader.
    pub(crate) fn delivered_by(&self, path: Path, emitted: Duration) -> Duration {
        let outages = self.outages_of(path);
        outages.fold(emitted, |time, outage| match outage.contains(&time) {
            true => outage.end,
            false => time,
        })
    }

    /// The last time, up to `time`, at which `path` held nothing back.
    pub(crate) fn drained_before(&self, path: Path, time: Duration) -> Duration {
        let outages = self.outages_of(path).rev();
        outages.fold(time, |time, outage| match outage.contains(&time) {
            true => outage.start,
            false => time,
        })
    }

    fn outages_of(&self, path: Path) -> impl DoubleEndedIterator<Item = &Range<Duration>> {
        let outages = self.outages.iter().filter(move |(of, _)| *of == path);
        outages.map(|(_, outage)| outage)
    }
}

/// How long a path may take to catch up after an outage. Every program connects again within a
/// second. A NATS reader also waits 5 s for a silent watcher, and for three pulses of the next.
fn recovery_time(path: Path) -> Duration {
    Duration::from_secs(if path == Path::Nats { 10 } else { 2 })
}

struct Generator {
    rng: Rng,
    now: Duration,
    schedule: Schedule,
}

impl Generator {
    fn generate(mut self) -> Schedule {
        for _ in 0..self.rng.u32(3..16) {
            let pause = self.pause();
            self.now += pause;
            match self.rng.u8(..20) {
                0..=7 => self.disturb_peer(),
                8 | 9 => self.disturb_sm(),
                10 | 11 => self.disturb_watcher(),
                12..=15 => self.disturb_process(),
                _ => self.disturb_wire(),
            }
        }
        for path in Path::ALL {
            let late = Duration::from_micros(self.rng.u64(..self.now.as_micros() as u64 * 6 / 5));
            let at = if self.rng.bool() {
                late
            } else {
                Duration::ZERO
            };
            self.schedule.steps.push((at, Step::Attach(path)));
        }
        self.disturb_health();
        self.schedule.steps.sort_by_key(|(at, _)| *at);
        self.schedule.outages.sort_by_key(|(_, time)| time.start);
        self.schedule
    }

    /// Anything from the width of a race to the length of a timeout.
    fn pause(&mut self) -> Duration {
        let longest = [200, 100_000, 1_000_000, 3_000_000, 8_000_000];
        let longest = self.rng.choice(longest).unwrap();
        Duration::from_micros(self.rng.u64(..longest))
    }

    fn any(&mut self, prefix: &str) -> Guid {
        self.rng.choice(self.schedule.guids(prefix)).unwrap()
    }

    fn step(&mut self, step: Step) {
        self.schedule.steps.push((self.now, step));
    }

    fn act(&mut self, action: Action) {
        self.step(Step::Fabric(action));
    }

    /// Returns the time of `end`.
    fn for_a_while(&mut self, begin: Step, end: Step) -> Duration {
        self.step(begin);
        let until = self.now + self.pause() + self.pause();
        self.schedule.steps.push((until, end));
        until
    }

    fn break_for_a_while(&mut self, begin: Action, end: Action) {
        self.for_a_while(Step::Fabric(begin), Step::Fabric(end));
    }

    /// What stays broken never cuts a watcher off: gpu003, spine02 and that spine's cables.
    fn disturb_peer(&mut self) {
        let (host, alias_of) = (self.any("gpu003"), self.schedule.alias_of);
        let spine = self.schedule.guid("spine02");
        let port = self.rng.u8(1..=self.schedule.fabric.rails as u8 + 1);
        match self.rng.u8(..16) {
            0..=2 => self.act(Action::Kill(host)),
            3 | 4 => self.act(Action::Revive(host)),
            5..=8 => self.break_for_a_while(Action::Kill(host), Action::Revive(host)),
            9 => self.act(Action::Kill(spine)),
            10 => {
                let switch = self.rng.choice(["leaf", "spine"]).unwrap();
                let switch = self.any(switch);
                self.break_for_a_while(Action::Kill(switch), Action::Revive(switch));
            }
            11 => self.act(Action::Unplug(spine, port)),
            12 => self.break_for_a_while(Action::Unplug(spine, port), Action::Plug(spine, port)),
            13 | 14 => self.act(Action::RemoveAlias(alias_of, ALIAS)),
            _ => self.act(Action::AddAlias(alias_of, ALIAS)),
        }
    }

    /// Changes rates and mutes at any time among the other faults, and so often during one.
    fn disturb_health(&mut self) {
        let (host, spine) = (self.any("gpu003"), self.schedule.guid("spine02"));
        for _ in 0..self.rng.u8(..8) {
            let step = if self.rng.bool() {
                let width = self.rng.choice([Width::X1, Width::X2, Width::X4]).unwrap();
                let rate = Rate::new(width, self.schedule.full_rate().speed);
                let node = self.rng.choice([host, spine]).unwrap();
                Step::Fabric(Action::SetRate(node, 1, rate))
            } else {
                let daemon = self.rng.choice([Process::WatcherA, Process::WatcherB]);
                let host = self.rng.choice(["gpu002", "gpu003"]).unwrap();
                Step::Mute(daemon.unwrap(), host, self.rng.u8(..3) > 0)
            };
            let range = WARM_UP.as_micros() as u64..=self.now.as_micros() as u64;
            let at = Duration::from_micros(self.rng.u64(range));
            self.schedule.steps.push((at, step));
        }
    }

    fn disturb_sm(&mut self) {
        let outage = self.pause();
        let mut faults = Faults::default();
        let action = match self.rng.u8(..5) {
            0 => Action::RestartSm(outage),
            1 => Action::FailOver(outage),
            2 => Action::HandOver,
            _ => {
                faults.loss = self.rng.choice([0.0, 0.1, 0.5]).unwrap();
                faults.cut_table = self.rng.choice([0.0, 0.5, 1.0]).unwrap();
                let healthy = Action::SetFaults(Faults::default());
                return self.break_for_a_while(Action::SetFaults(faults), healthy);
            }
        };
        self.act(action);
        // This changes nothing, but keeps the schedule from ending during the outage.
        let resume = Step::Fabric(Action::ResumeSm);
        self.schedule.steps.push((self.now + outage, resume));
    }

    fn disturb_watcher(&mut self) {
        if let [_, second] = self.schedule.guids("gpu001")[..]
            && self.rng.bool()
        {
            return self.act(Action::Unplug(second, 1));
        }
        let host = self.rng.choice(["gpu001", "gpu002"]).unwrap();
        let own = self.any(host);
        self.break_for_a_while(Action::Unplug(own, 1), Action::Plug(own, 1));
    }

    fn disturb_process(&mut self) {
        use Process::{Agent, Chained, NatsServer, WatcherA, WatcherB};
        let processes = [WatcherA, WatcherA, WatcherB, Agent, Chained, NatsServer];
        let process = self.rng.choice(processes).unwrap();
        let exit = self.rng.choice([Exit::Clean, Exit::Crash, Exit::Wipe]);
        let until = self.for_a_while(Step::Stop(process, exit.unwrap()), Step::Start(process));
        self.outage(until, |path| path.has_process(process));
    }

    fn disturb_wire(&mut self) {
        let (wire, sender) = self
            .rng
            .choice([
                (Wire::Reader(Path::Socket), Process::WatcherA),
                (Wire::Reader(Path::Chain), Process::Chained),
                (Wire::Reader(Path::Dpu), Process::Agent),
                (Wire::Reader(Path::Nats), Process::NatsServer),
                (Wire::Chained, Process::WatcherA),
                (Wire::Publisher(Process::WatcherA), Process::WatcherA),
                (Wire::Publisher(Process::WatcherB), Process::WatcherB),
            ])
            .unwrap();
        let until = self.for_a_while(Step::Stall(wire), Step::Resume(wire));
        // Just before the wire resumes, so that what it held back is affected.
        let before_resume = self.schedule.steps.len() - 1;
        let cut = Step::Cut(wire, self.rng.bool().then(|| self.rng.usize(..24)));
        for fault in [cut, Step::Expire(sender)] {
            if self.rng.bool() {
                self.schedule.steps.insert(before_resume, (until, fault));
            }
        }
        self.outage(until, |path| path.has_wire(wire));
    }

    fn outage(&mut self, until: Duration, affects: impl Fn(Path) -> bool) {
        for path in Path::ALL.into_iter().filter(|path| affects(*path)) {
            let outage = self.now..until + recovery_time(path);
            self.schedule.outages.push((path, outage));
        }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, scope, .. } = self;
        let Config { dialect, rails, .. } = self.fabric;
        writeln!(f, "seed {seed}: {dialect:?}, {rails} rails, {scope:?}")?;
        write!(
            f,
            "all_ports: {}, snapshot: {}, NATS carries questions: {}, reconcile every {:?}",
            self.all_ports, self.snapshot, self.nats_carries_questions, self.reconcile_every
        )
    }
}
