//! What an operator can choose. The defaults need no configuration file.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use ibwatch_client::{Interest, Target, socket};
use ibwatch_insight::Threshold;

/// How the daemon runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// The folder of the journal, which one daemon has to itself.
    pub state_dir: PathBuf,
    /// How much history is kept.
    pub retention: Retention,
    /// Where programs connect.
    pub socket: Socket,
    /// What Prometheus can scrape.
    pub metrics: Metrics,
    /// The programs to run for events.
    pub hooks: Vec<Hook>,
    /// When a cable is flapping; `None` to add neither `flapping` nor `incident`.
    pub causes: Option<Threshold>,
    /// The ports to ask directly, and when.
    pub probing: Option<Interest>,
}

impl Settings {
    /// The state folder of the system's daemon.
    pub const DEFAULT_STATE_DIR: &str = "/var/lib/ibwatch";
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            state_dir: Self::DEFAULT_STATE_DIR.into(),
            retention: Retention {
                max_age: Duration::from_secs(90 * 24 * 3600),
                max_bytes: 1 << 30,
            },
            socket: Socket {
                path: socket::DEFAULT_PATH.into(),
                group: None,
                mode: 0o660,
                max_clients: 1024,
            },
            metrics: Metrics {
                listen: None,
                per_port: true,
            },
            hooks: Vec::new(),
            causes: Some(Threshold::default()),
            probing: None,
        }
    }
}

/// The oldest events are deleted when either limit is passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    /// The age of an event.
    pub max_age: Duration,
    /// The size of the database.
    pub max_bytes: u64,
}

/// The socket on which programs connect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Socket {
    /// Its path.
    pub path: PathBuf,
    /// Its group, if not the daemon's own.
    pub group: Option<u32>,
    /// Its permissions. To connect takes write permission.
    pub mode: u32,
    /// How many connections may be open at once.
    pub max_clients: usize,
}

impl Socket {
    /// Lets every user of the host connect.
    pub fn make_public(&mut self) {
        self.mode |= 0o666;
    }

    /// Whether every user may connect. No one of them can then take all the connections.
    pub fn is_public(&self) -> bool {
        self.mode & 0o002 != 0
    }
}

/// The metrics endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Metrics {
    /// Where to listen; `None` for nowhere.
    pub listen: Option<SocketAddr>,
    /// Whether each port of the fabric has series of its own.
    pub per_port: bool,
}

/// A program that is run with events on its standard input, one JSON object to a line.
#[derive(Clone, Debug, PartialEq)]
pub struct Hook {
    /// Names it in messages and metrics.
    pub name: String,
    /// The executable.
    pub program: PathBuf,
    /// Its arguments, which no shell reads.
    pub arguments: Vec<String>,
    /// The kinds of event that it is run for.
    pub events: Vec<String>,
    /// If there are any, only their port and group events count.
    pub targets: Vec<Target>,
    /// How long a port must stay in its new state.
    pub hold: Duration,
    /// How long to gather events for one run; zero gives each event its own.
    pub batch: Duration,
    /// How long a run may take before it is killed.
    pub timeout: Duration,
    /// How many runs may be under way at once.
    pub concurrency: usize,
    /// Whether to log what would be run, and run nothing.
    pub dry_run: bool,
    /// When to stop the hook because too many ports have died.
    pub breaker: Breaker,
}

impl Hook {
    /// A hook for `port_down`, with the default limits.
    pub fn new(name: String, program: PathBuf) -> Self {
        Self {
            name,
            program,
            arguments: Vec::new(),
            events: vec!["port_down".into()],
            targets: Vec::new(),
            hold: Duration::from_secs(10),
            batch: Duration::ZERO,
            timeout: Duration::from_secs(30),
            concurrency: 1,
            dry_run: false,
            breaker: Breaker {
                ports: 100,
                percent: 30,
                window: Duration::from_secs(60),
            },
        }
    }
}

/// A hook is stopped when more ports than either limit die within the window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Breaker {
    /// A number of ports; zero for no limit.
    pub ports: usize,
    /// A share of the known ports, which counts as 8 ports at least; zero for no limit.
    pub percent: u8,
    /// The period within which the deaths are counted.
    pub window: Duration,
}

/// How a hook's failed runs are tried again. The default is not at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retry {
    /// How many more runs an event may get after its first.
    pub count: u32,
    /// The wait after the first failure. It doubles with each further one.
    pub delay: Duration,
}

impl Retry {
    /// The wait stops doubling here.
    pub const MAX_DELAY: Duration = Duration::from_secs(300);

    /// The wait after this many failures in a row.
    pub(crate) fn delay_after(self, failures: u32) -> Duration {
        let factor = 2u32.saturating_pow(failures.saturating_sub(1));
        let doubled = self.delay.saturating_mul(factor);
        doubled.min(Self::MAX_DELAY).max(self.delay)
    }
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            count: 0,
            delay: Duration::from_secs(1),
        }
    }
}
