//! Ready-made fabrics, each with a script of timed actions.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use sa_core::event::Capabilities;
use sa_core::id::{Description, Escaped, Gid, Guid, Pkey};
use sa_core::rate::{Rate, Speed, Width};
use sa_core::wire::Dialect;

use crate::{Action, Config, Fabric, Faults};

/// A named fabric and what happens to it. Get one with [`str::parse`] or from [`ALL`](Self::ALL).
///
/// All but `storm` and `large` have eight hosts, `gpu001` to `gpu008`, on two rails.
#[derive(Clone, Copy)]
pub struct Scenario {
    name: &'static str,
    description: &'static str,
    configure: fn(&mut Config),
    script: fn(&Script<'_>),
}

impl Scenario {
    /// The guided tour, and the only scenario that [ends](Fabric::has_ended).
    pub const TOUR: Self = Self {
        name: "tour",
        description: "a host dies and returns, a group comes and goes, the SM fails over, a leaf fails, a cable narrows; ends after 17 s",
        configure: |_| {},
        script: tour,
    };

    /// Every scenario.
    pub const ALL: &[Self] = &[
        Self::TOUR,
        Self {
            name: "quiet",
            description: "a small healthy fabric on which nothing happens",
            configure: |_| {},
            script: |_| {},
        },
        Self {
            name: "storm",
            description: "32 leaves with 1,024 adapters die after 2 s and return after 6 s",
            configure: |config| config.hosts = 1024,
            script: storm,
        },
        Self {
            name: "lossy",
            description: "datagrams are lost, repeated and reordered while ports die and return for ten minutes",
            configure: |_| {},
            script: lossy,
        },
        Self {
            name: "failover",
            description: "the SM dies after 2 s, then a port of gpu006; the standby SM takes over at 4 s",
            configure: |_| {},
            script: |script| outage(script, Action::FailOver),
        },
        Self {
            name: "restart",
            description: "the SM dies after 2 s, then a port of gpu006; the SM is back at 4 s and tells nobody",
            configure: |config| config.reregister = false,
            script: |script| outage(script, Action::RestartSm),
        },
        Self {
            name: "srp",
            description: "SRP targets: store01 is there, store02 boots after 1 s, store03 starts serving after 2 s",
            configure: |config| config.storage = 3,
            script: srp,
        },
        Self {
            name: "silent",
            description: "the port is active, but the SA never answers",
            configure: |_| {},
            script: |script| script.now(Action::PauseSm),
        },
        Self {
            name: "down",
            description: "the local port has no link until 3 s have passed",
            configure: |_| {},
            script: down,
        },
        Self {
            name: "limited",
            description: "a limited member in several partitions; gpu002 is moved out of sight after 2 s, gpu003 dies after 3 s",
            configure: |_| {},
            script: limited,
        },
        Self {
            name: "standby",
            description: "two local ports on one subnet; the first loses its cable after 2 s, gpu006 a port after 4 s",
            configure: |config| config.local_ports = 2,
            script: standby,
        },
        Self {
            name: "subnets",
            description: "two local ports on separate subnets; gpu006 loses its port on each, after 1 s and 2 s",
            configure: |config| (config.rails, config.subnets) = (1, 2),
            script: subnets,
        },
        Self {
            name: "hostile",
            description: "a port of gpu002 describes itself with control characters, and dies after 1 s",
            configure: |_| {},
            script: hostile,
        },
        Self {
            name: "large",
            description: "49,151 ports, the most that an InfiniBand subnet can hold; nothing happens",
            configure: |config| (config.hosts, config.rails) = (47_565, 1),
            script: |_| {},
        },
    ];

    /// The name that it is parsed from.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// One line that says what happens.
    pub fn description(&self) -> &'static str {
        self.description
    }

    /// Builds the fabric. Its script starts with the first [`Fabric::advance`].
    pub fn build(&self, dialect: Dialect, seed: u64) -> Fabric {
        let mut config = Config {
            dialect,
            seed,
            rails: 2,
            ..Config::default()
        };
        (self.configure)(&mut config);
        let fabric = Fabric::new(&config).expect("every scenario is within the limits");
        (self.script)(&Script(&fabric));
        fabric
    }
}

impl FromStr for Scenario {
    type Err = UnknownScenario;

    fn from_str(text: &str) -> Result<Self, UnknownScenario> {
        let named = |scenario: &&Self| scenario.name.eq_ignore_ascii_case(text.trim());
        let found = Self::ALL.iter().find(named).copied();
        found.ok_or_else(|| UnknownScenario(text.to_owned()))
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

impl fmt::Debug for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scenario").field(&self.name).finish()
    }
}

impl PartialEq for Scenario {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Scenario {}

/// No [`Scenario`] has the name given. The message lists those that exist, one to a line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownScenario(String);

impl fmt::Display for UnknownScenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = Escaped(self.0.as_bytes());
        write!(f, "there is no scenario `{name}`; choose one of:")?;
        Scenario::ALL
            .iter()
            .try_for_each(|scenario| write!(f, "\n  {scenario:9} {}", scenario.description))
    }
}

impl std::error::Error for UnknownScenario {}

/// Schedules a scenario's actions. A test builds every scenario, so the names used here exist.
struct Script<'a>(&'a Fabric);

impl Script<'_> {
    fn node(&self, name: &str) -> Guid {
        self.0.port_named(name).expect("a node of the fabric").guid
    }

    fn adapter(&self, host: u32, rail: u32) -> Guid {
        let driver = crate::layout::driver(self.0.dialect());
        self.node(&format!("gpu{host:03} {driver}_{rail}"))
    }

    /// Applies an action before the start, so that the SM already knows its result.
    fn now(&self, action: Action) {
        self.0.apply(action).expect("a node of the fabric");
        self.0.with(|subnet| subnet.sweep_silently());
    }

    fn at(&self, millis: u64, action: Action) {
        let scheduled = self.0.schedule(Duration::from_millis(millis), action);
        scheduled.expect("a node of the fabric");
    }
}

fn tour(script: &Script<'_>) {
    for rail in 0..2 {
        script.at(1000, Action::Kill(script.adapter(3, rail)));
        script.at(2500, Action::Revive(script.adapter(3, rail)));
    }
    // The group that IPoIB uses for 239.1.2.3.
    let group = Gid(0xff12_401b_ffff_0000_0000_0000_0f01_0203_u128.to_be_bytes());
    script.at(4000, Action::CreateGroup(group));
    script.at(5000, Action::DeleteGroup(group));
    script.at(6000, Action::FailOver(Duration::from_millis(1500)));
    script.at(6500, Action::Kill(script.adapter(6, 1)));
    script.at(10_000, Action::Revive(script.adapter(6, 1)));
    script.at(12_000, Action::Kill(script.node("leaf02")));
    script.at(14_500, Action::Revive(script.node("leaf02")));
    let narrow = Rate::new(Width::X1, Speed::Hdr);
    script.at(15_900, Action::SetRate(script.adapter(5, 0), 1, narrow));
    script.0.end_after(Duration::from_secs(17));
}

fn storm(script: &Script<'_>) {
    // The second rail's leaves, so that the local port stays up.
    for leaf in 33..=64 {
        let leaf = script.node(&format!("leaf{leaf}"));
        script.at(2000, Action::Kill(leaf));
        script.at(6000, Action::Revive(leaf));
    }
}

fn lossy(script: &Script<'_>) {
    script.now(Action::SetFaults(Faults {
        loss: 0.1,
        duplicate: 0.1,
        reorder: 0.1,
        reorder_delay: Duration::from_millis(300),
        busy: 0.05,
        ..Faults::default()
    }));
    for round in 0..100 {
        let port = script.adapter(2 + round % 7, round % 2);
        let start = 2000 + 6000 * u64::from(round);
        script.at(start, Action::Kill(port));
        script.at(start + 3000, Action::Revive(port));
    }
}

fn outage(script: &Script<'_>, lasting: fn(Duration) -> Action) {
    script.at(2000, lasting(Duration::from_secs(2)));
    script.at(3000, Action::Kill(script.adapter(6, 1)));
}

fn srp(script: &Script<'_>) {
    let (booting, starting) = (script.node("store02"), script.node("store03"));
    let plain = crate::layout::CAPABILITIES;
    let target = plain | Capabilities::DEVICE_MANAGEMENT;
    script.now(Action::Kill(booting));
    script.now(Action::SetCapabilities(starting, plain));
    script.at(1000, Action::Revive(booting));
    script.at(2000, Action::SetCapabilities(starting, target));
}

fn down(script: &Script<'_>) {
    let local = script.adapter(1, 0);
    script.now(Action::Unplug(local, 1));
    script.at(3000, Action::Plug(local, 1));
}

/// The local port shares `0x8001` with hosts 1 to 4, and `0x8002` with hosts 4 to 6.
fn limited(script: &Script<'_>) {
    let keys =
        |port, keys: &[u16]| Action::SetPartitions(port, keys.iter().copied().map(Pkey).collect());
    for (host, rail) in (1..=8).flat_map(|host| [(host, 0), (host, 1)]) {
        let table: &[u16] = match host {
            1 => &[0x7fff, 0x8001, 0, 0x0002],
            2 | 3 => &[0x7fff, 0x8001],
            4 => &[0x7fff, 0x8001, 0x8002],
            5 | 6 => &[0x7fff, 0x8002],
            _ => &[0x7fff, 0x8003],
        };
        script.now(keys(script.adapter(host, rail), table));
    }
    script.at(2000, keys(script.adapter(2, 0), &[0x7fff, 0x8003]));
    script.at(3000, Action::Kill(script.adapter(3, 0)));
}

fn hostile(script: &Script<'_>) {
    let port = script.adapter(2, 0);
    let name = Description::new(b"\x1b[2J\n\"},{\"event\":\"x\xff\xe2\x80\xae");
    script.now(Action::Rename(port, name));
    script.at(1000, Action::Kill(port));
}

fn standby(script: &Script<'_>) {
    script.at(2000, Action::Unplug(script.adapter(1, 0), 1));
    script.at(4000, Action::Kill(script.adapter(6, 1)));
}

fn subnets(script: &Script<'_>) {
    script.at(1000, Action::Kill(script.node("gpu006")));
    if let Some(second) = script.0.subnet(1) {
        let script = Script(&second);
        script.at(2000, Action::Kill(script.node("gpu006")));
    }
}
