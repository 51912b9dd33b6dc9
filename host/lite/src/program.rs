//! Which of the two executables is running.

use std::path::Path;
use std::sync::OnceLock;

use ibwatch_client::{Error, Options, Packet, Text, Watcher};

use crate::args::{NatsArgs, NatsUrl};
use crate::failure::{Failure, Result};

/// Opens a source whose options have been checked.
pub type Opener = Box<dyn FnOnce(Options) -> Result<Watcher, Error> + Send>;

/// Checks the options of `--from nats://`.
pub type NatsOpener = fn(&NatsArgs, &NatsUrl) -> Result<Opener>;

/// Creates the file of `doctor --report`.
pub type ReportCreator = fn(&Path) -> Result<ReportWriter>;

/// Fills that file.
pub type ReportWriter = Box<dyn FnOnce(Evidence) -> Result<()>>;

/// What `doctor` has found.
#[derive(Debug)]
pub struct Evidence {
    /// The checks, as they are printed.
    pub findings: String,
    pub devices: Vec<Text>,
    pub packets: Vec<Packet>,
    pub simulated: bool,
}

/// The commands that only `ibwatch` has.
pub const SERVICE_COMMANDS: [&str; 8] = [
    "daemon",
    "log",
    "incidents",
    "flaps",
    "forget",
    "mute",
    "unmute",
    "slurm",
];

/// What differs between the executables, apart from their commands.
#[derive(Clone, Copy, Debug)]
pub struct Program {
    /// The name in help, hints, completions and manual pages.
    pub name: &'static str,
    pub nats: Option<NatsOpener>,
    pub report: Option<ReportCreator>,
}

static RUNNING: OnceLock<Program> = OnceLock::new();

impl Program {
    pub const LITE: Self = Self {
        name: "ibwatch-lite",
        nats: None,
        report: None,
    };

    /// Makes this the running program. Only the first call counts.
    pub(crate) fn install(self) {
        RUNNING.get_or_init(|| self);
    }

    pub(crate) fn running() -> Self {
        RUNNING.get().copied().unwrap_or(Self::LITE)
    }
}

/// A command line of the running program, quoted for a hint: `` `ibwatch doctor` ``.
pub(crate) fn command_line(arguments: &str) -> String {
    format!("`{} {arguments}`", Program::running().name)
}

/// The error for a `feature` that only `ibwatch` has. `arguments` are those that use it there.
pub(crate) fn needs_ibwatch(feature: &str, arguments: &str) -> Failure {
    Failure::bad_input(format!("{} does not have {feature}", Program::LITE.name)).hint(format!(
        "use `ibwatch {arguments}`; the package ibwatch adds the daemon, the journal and NATS"
    ))
}
