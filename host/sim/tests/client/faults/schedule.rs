//! What a seed stands for: a fabric, a way to watch it, and a minute or so of faults.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use ibwatch_sim::{Action, Config, Fabric, Faults, PortView};
use sa_core::id::{Description, Gid, Guid, Pkey};
use sa_core::wire::{Dialect, NodeType, Status};

/// An alias of the port that [`Schedule::alias_of`] names.
pub(super) const ALIAS: Guid = Guid(0xa11a5);
/// The longest that a datagram is under way.
pub(super) const MAX_FLIGHT: Duration = Duration::from_secs(4);

#[derive(Clone, Debug)]
pub(super) enum Step {
    Do(Action),
    BlockReader(bool),
    HideSignals(bool),
    /// The local port that stands by takes over.
    TakeOver,
    /// For half a second, paths are asked for as fast as they are answered.
    FloodQuestions,
}

pub(super) struct Schedule {
    pub fabric: Config,
    pub client: sa_core::Config,
    /// `None` watches every port.
    pub listed: Option<Vec<Guid>>,
    pub alias_of: Guid,
    /// In order. The last ones end every fault, but leave dead peers dead.
    pub steps: Vec<(Duration, Step)>,
}

impl Schedule {
    pub(super) fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let fabric = fabric_config(&mut rng, seed);
        let ports = Fabric::new(&fabric).unwrap().ports();
        let mut client = sa_core::Config::default();
        client.seed = rng.u64(..);
        client.reconcile_every = Duration::from_secs(rng.u64(25..45));

        let mut generator = Generator::new(rng, ports);
        let alias_of = generator.victim();
        let listed = (generator.rng.u8(..3) == 0).then(|| {
            let guids = generator.ports.iter().map(|port| port.guid);
            guids
                .filter(|_| generator.rng.bool())
                .chain([ALIAS])
                .collect()
        });
        generator.act(Action::AddAlias(alias_of, ALIAS));
        for _ in 0..generator.rng.u32(3..30) {
            let pause = generator.pause();
            generator.now += pause;
            generator.disturb(alias_of);
        }
        Self {
            fabric,
            client,
            listed,
            alias_of,
            steps: generator.heal(),
        }
    }
}

/// Faults of the SM and of these ports, none of them the watcher's. It ends as a schedule does.
pub(super) fn fabric_faults(rng: Rng, ports: Vec<PortView>) -> Vec<(Duration, Action)> {
    let mut generator = Generator::new(rng, ports);
    let alias_of = generator.victim();
    generator.act(Action::SetFaults(Faults::default()));
    for _ in 0..generator.rng.u32(..12) {
        let pause = generator.pause();
        generator.now += pause;
        generator.disturb_fabric(alias_of);
    }
    let actions = generator.heal().into_iter().map(|(at, step)| match step {
        Step::Do(action) => (at, action),
        _ => unreachable!("{step:?} concerns the watcher"),
    });
    actions.collect()
}

pub(super) fn fabric_config(rng: &mut Rng, seed: u64) -> Config {
    let mut config = Config::default();
    config.dialect = [Dialect::InfiniBand, Dialect::OmniPath][seed as usize % 2];
    config.seed = rng.u64(..);
    // The larger ones have storms, and lists too long to ask for port by port.
    config.hosts = if rng.u8(..25) == 0 {
        80
    } else {
        rng.u32(6..14)
    };
    (config.rails, config.local_ports) = (2, rng.u32(1..=2));
    config.receives = (rng.u8(..4) == 0).then(|| rng.u32(8..32));
    config.reregister = rng.bool();
    config.drop_subscriptions = rng.bool();
    config.extended_lids = rng.u8(..4) == 0;
    config.grh_required = rng.u8(..8) == 0;
    config
}

struct Generator {
    rng: Rng,
    ports: Vec<PortView>,
    now: Duration,
    steps: Vec<(Duration, Step)>,
    /// What must be undone for the faults to be over, and when.
    repairs: Vec<(Duration, Step)>,
}

impl Generator {
    fn new(rng: Rng, ports: Vec<PortView>) -> Self {
        Self {
            rng,
            ports,
            now: Duration::ZERO,
            steps: Vec::new(),
            repairs: Vec::new(),
        }
    }

    /// Anything from the width of a race to the length of a timeout.
    fn pause(&mut self) -> Duration {
        let longest = [200, 50_000, 400_000, 2_000_000, 12_000_000];
        let longest = self.rng.choice(longest).unwrap();
        Duration::from_micros(self.rng.u64(..longest))
    }

    fn pick(&mut self, suits: impl Fn(&PortView) -> bool) -> Guid {
        let suitable: Vec<_> = self.ports.iter().filter(|port| suits(port)).collect();
        self.rng.choice(suitable).unwrap().guid
    }

    fn named(&mut self, prefix: &str) -> Guid {
        self.pick(|port| port.name.bytes().starts_with(prefix.as_bytes()))
    }

    /// Only a few hosts are ever killed, so that a death of any other is known to be false.
    fn victim(&mut self) -> Guid {
        let host = self.rng.u8(2..=4);
        self.named(&format!("gpu00{host}"))
    }

    fn act(&mut self, action: Action) {
        self.steps.push((self.now, Step::Do(action)));
    }

    fn for_a_while(&mut self, begin: Step, end: Step) {
        self.steps.push((self.now, begin));
        let until = self.now + self.pause() + self.pause();
        self.repairs.push((until, end));
    }

    fn break_for_a_while(&mut self, begin: Action, end: Action) {
        self.for_a_while(Step::Do(begin), Step::Do(end));
    }

    fn disturb(&mut self, alias_of: Guid) {
        match self.rng.u8(..5) {
            0 => self.disturb_watcher(),
            _ => self.disturb_fabric(alias_of),
        }
    }

    fn disturb_fabric(&mut self, alias_of: Guid) {
        match self.rng.u8(..4) {
            0 | 1 => self.disturb_peer(alias_of),
            2 => self.disturb_sm(),
            _ => {
                let faults = self.faults();
                self.act(Action::SetFaults(faults));
            }
        }
    }

    fn disturb_peer(&mut self, alias_of: Guid) {
        let (victim, anyone) = (self.victim(), self.named("gpu"));
        let group = Gid::new(0xff12 << 48, Guid(self.rng.choice([1, 0x12ff]).unwrap()));
        match self.rng.u8(..16) {
            0..=2 => self.act(Action::Kill(victim)),
            3 | 4 => self.act(Action::Revive(victim)),
            5..=7 => self.break_for_a_while(Action::Kill(victim), Action::Revive(victim)),
            8 => {
                let switch = self.pick(|port| port.node_type == NodeType::SWITCH);
                self.break_for_a_while(Action::Kill(switch), Action::Revive(switch));
            }
            9 => {
                let name = format!("renamed{}", self.rng.u8(..));
                self.act(Action::Rename(anyone, Description::new(name.as_bytes())));
            }
            10 => self.act(Action::ChangeLid(anyone)),
            11 | 12 => self.repartition(anyone),
            13 => self.break_for_a_while(
                Action::CreateGroupOf(group, victim),
                Action::DeleteGroup(group),
            ),
            14 => self.act(Action::RemoveAlias(alias_of, ALIAS)),
            _ => self.act(Action::AddAlias(alias_of, ALIAS)),
        }
    }

    fn repartition(&mut self, port: Guid) {
        let tables: [&[u16]; 4] = [
            &[0xffff],
            &[0x7fff],
            &[0, 0x8001, 0x7fff],
            &[0x7fff, 0x0001],
        ];
        let table = self.rng.choice(tables).unwrap();
        self.act(Action::SetPartitions(
            port,
            table.iter().copied().map(Pkey).collect(),
        ));
    }

    fn disturb_sm(&mut self) {
        let (outage, sm) = (self.pause(), self.named("sm"));
        let ending = match self.rng.u8(..10) {
            0 | 1 => Action::RestartSm(outage),
            2 => Action::RestartSmWithDatabase(outage),
            3 | 4 => Action::FailOver(outage),
            5 => return self.act(Action::HandOver),
            6 => return self.act(Action::ForgetSubscriptions),
            7 => return self.break_for_a_while(Action::PauseSm, Action::ResumeSm),
            8 => {
                let prefix = self.rng.choice([Gid::DEFAULT_PREFIX, 0xfec0 << 48]);
                return self.act(Action::RestartSmWithPrefix(prefix.unwrap()));
            }
            _ => return self.break_for_a_while(Action::Unplug(sm, 1), Action::Plug(sm, 1)),
        };
        self.act(ending);
        // Changes nothing, but keeps the faults from counting as over during the outage.
        self.repairs
            .push((self.now + outage, Step::Do(Action::ResumeSm)));
    }

    fn disturb_watcher(&mut self) {
        let own = self.named("gpu001");
        match self.rng.u8(..12) {
            0..=2 => self.break_for_a_while(Action::Unplug(own, 1), Action::Plug(own, 1)),
            3 => self.act(Action::QpError(own)),
            4 => self.act(Action::ChangeLid(own)),
            5 => self.repartition(own),
            6 | 7 => self.for_a_while(Step::BlockReader(true), Step::BlockReader(false)),
            8 => self.for_a_while(Step::HideSignals(true), Step::HideSignals(false)),
            9 => self.steps.push((self.now, Step::FloodQuestions)),
            _ => self.steps.push((self.now, Step::TakeOver)),
        }
    }

    fn faults(&mut self) -> Faults {
        let rng = &mut self.rng;
        let mut chance = || rng.choice([0.0, 0.0, 0.05, 0.3, 0.7]).unwrap();
        let mut faults = Faults::default();
        (faults.loss, faults.duplicate, faults.reorder) = (chance(), chance(), chance());
        (faults.busy, faults.cut_table) = (chance(), chance());
        faults.report_loss = chance();
        faults.refuse = (rng.u8(..12) == 0).then_some(Status::INVALID_REQUEST);
        faults.reorder_delay = self.pause().min(MAX_FLIGHT / 2);
        faults.delay = (self.pause() / 8).min(MAX_FLIGHT / 2);
        faults.rerouting = self.pause().min(MAX_FLIGHT / 2);
        faults
    }

    fn heal(mut self) -> Vec<(Duration, Step)> {
        self.steps.append(&mut self.repairs);
        self.steps.sort_by_key(|(at, _)| *at);
        self.now = self.steps.last().unwrap().0;
        self.act(Action::SetFaults(Faults::default()));
        // Half end with a gap that the client is sure to notice, so that the shorter bound applies.
        if self.rng.bool() {
            self.now += MAX_FLIGHT;
            self.act(Action::RestartSm(Duration::ZERO));
        }
        self.steps
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{:?}\n{:?}\nlisted: {:?}",
            self.fabric, self.client, self.listed
        )?;
        self.steps
            .iter()
            .try_for_each(|(at, step)| writeln!(f, "{:11.6} do {step:?}", at.as_secs_f64()))
    }
}
