//! The daemon's configuration: strict TOML, in which every key may be left out.

mod address;
mod health;
mod limits;
mod values;

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use ibwatch_client::NamePattern;
use ibwatch_client::event::Rate;
use ibwatch_daemon::{Hook, Retry, Settings};
use ibwatch_insight::Expectations;
use ibwatch_lite::args::{NatsArgs, NatsUrl, Remote};
use ibwatch_lite::failure::{Failure, Result};
use ibwatch_lite::files::{TargetList, read_text};
use rustix::fs::{Access, access};
use serde::Deserialize;
use toml::Spanned;

pub(crate) use address::ListenAddress;
pub(crate) use health::set_threshold;
use health::{ErrorsTable, ExpectTable, Rails};
use values::{
    Age, Bounded, EventName, Group, HookName, Interval, Mode, Parsed, Period, Size, Span, Targets,
    Traps,
};

const DEFAULT_PATH: &str = "/etc/ibwatch/ibwatch.toml";

/// The file's settings, with defaults for the rest.
#[derive(Debug, Default)]
pub(crate) struct Config {
    /// The file, if there was one.
    pub(crate) path: Option<PathBuf>,
    pub(crate) settings: Settings,
    /// By the name of the hook.
    pub(crate) retries: BTreeMap<String, Retry>,
    pub(crate) fabric: Fabric,
    /// Those of `[[expect]]` and `[errors]`, until the options are merged.
    pub(crate) expectations: Expectations,
    /// Where to publish.
    pub(crate) nats_url: Option<NatsUrl>,
    pub(crate) nats: NatsArgs,
    /// The first group, host name or program that it names and that this host does not have.
    /// The settings are then incomplete.
    pub(crate) absent: Option<Failure>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    state_dir: Option<PathBuf>,
    fabric: Fabric,
    journal: Journal,
    socket: Socket,
    metrics: Metrics,
    flaps: Flaps,
    errors: ErrorsTable,
    expect: Vec<Spanned<ExpectTable>>,
    nats: Nats,
    hook: Vec<HookTable>,
}

/// The options of the same names.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Fabric {
    pub(crate) from: Option<Parsed<Remote>>,
    pub(crate) ca: Option<String>,
    pub(crate) port: Option<Bounded<1, 255>>,
    pub(crate) all_ports: bool,
    pub(crate) kind: Option<values::Kind>,
    pub(crate) traps: Traps,
    pub(crate) vendor: bool,
    pub(crate) smkey_file: Option<PathBuf>,
    pub(crate) node_name_map: Option<PathBuf>,
    pub(crate) name_pattern: Option<Parsed<NamePattern>>,
    pub(crate) reconcile: Option<Period>,
    pub(crate) probe: bool,
    pub(crate) heartbeat: Option<Interval>,
    pub(crate) probe_floor: Option<values::ProbeFloor>,
    pub(crate) probe_targets: Targets,
    pub(crate) counters: Option<Period>,
    pub(crate) expect_rails: Option<Rails>,
    pub(crate) expect_rate: Option<Parsed<Rate>>,
    pub(crate) plan: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Journal {
    max_age: Option<Age>,
    max_size: Option<Size>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Socket {
    path: Option<PathBuf>,
    group: Option<Spanned<Group>>,
    mode: Option<Mode>,
    public: bool,
    max_clients: Option<Bounded<1, 16_384>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Metrics {
    listen: Option<Spanned<values::Address>>,
    per_port: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Flaps {
    threshold: Option<Bounded<0, 10_000>>,
    window: Option<Period>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Nats {
    url: Option<Parsed<NatsUrl>>,
    subnet: Option<String>,
    creds: Option<PathBuf>,
    ca: Option<PathBuf>,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HookTable {
    name: Spanned<HookName>,
    command: Spanned<values::Command>,
    events: Option<Spanned<Vec<EventName>>>,
    #[serde(default)]
    targets: Targets,
    hold: Option<Span>,
    batch: Option<Span>,
    timeout: Option<Period>,
    retries: Option<Bounded<0, 1_000_000>>,
    retry_delay: Option<Period>,
    concurrency: Option<Bounded<1, 64>>,
    #[serde(default)]
    dry_run: bool,
    breaker_ports: Option<Bounded<0, 49_151>>,
    breaker_percent: Option<Bounded<0, 100>>,
    breaker_window: Option<Period>,
}

/// A byte offset in the file, and what is wrong there.
type ParseError = (usize, String);

impl Config {
    /// `path`, or else the system's file if there is one. A link counts even if it leads nowhere.
    pub(crate) fn locate(path: Option<&Path>) -> Option<&Path> {
        let system = Path::new(DEFAULT_PATH);
        let is_missing = !system.is_symlink() && matches!(system.try_exists(), Ok(false));
        path.or((!is_missing).then_some(system))
    }

    /// Reads the file that [`locate`](Self::locate) gives.
    pub(crate) fn load(path: Option<&Path>) -> Result<Self> {
        let Some(path) = Self::locate(path) else {
            return Ok(Self::default());
        };
        let (name, text) = read_text(path)?;
        let failure = |(at, message): ParseError| {
            let line = text.bytes().take(at).filter(|&byte| byte == b'\n').count() + 1;
            Failure::bad_input(message).at_line(&name, line as u64)
        };
        let mut absent = Vec::new();
        let mut config = Self::parse(&text, path, &mut absent).map_err(failure)?;
        config.absent = absent.into_iter().next().map(failure);
        Ok(config)
    }

    fn parse(text: &str, path: &Path, absent: &mut Vec<ParseError>) -> Result<Self, ParseError> {
        limits::check(text)?;
        let file: File = toml::from_str(text).map_err(|error| {
            let message = error
                .message()
                .trim()
                .replace("field", "key")
                .replace('\n', "; ");
            (error.span().map_or(0, |span| span.start), message)
        })?;
        file.check_counts()?;
        // Relative paths start at the file's folder, not at the service's working directory.
        let folder = path.parent().unwrap_or(path);
        let beside = |path: Option<PathBuf>| path.map(|path| folder.join(path));

        let mut settings = Settings::default();
        set(&mut settings.state_dir, beside(file.state_dir));
        set(
            &mut settings.retention.max_age,
            file.journal.max_age.map(|age| age.0),
        );
        set(
            &mut settings.retention.max_bytes,
            file.journal.max_size.map(|size| size.0),
        );
        set(&mut settings.socket.path, beside(file.socket.path));
        settings.socket.group = look_up(file.socket.group, Group::resolve, absent);
        set(
            &mut settings.socket.mode,
            file.socket.mode.map(|mode| mode.0),
        );
        if file.socket.public {
            settings.socket.make_public();
        }
        set(
            &mut settings.socket.max_clients,
            file.socket.max_clients.map(|max| max.0),
        );
        settings.metrics.listen =
            look_up(file.metrics.listen, |address| address.0.resolve(), absent);
        set(&mut settings.metrics.per_port, file.metrics.per_port);
        let flaps = settings.causes.get_or_insert_default();
        set(
            &mut flaps.count,
            file.flaps.threshold.map(|count| count.0 as u32),
        );
        set(&mut flaps.window, file.flaps.window.map(|window| window.0));
        let mut retries = BTreeMap::new();
        for table in file.hook {
            let name = &table.name.get_ref().0;
            if retries.insert(name.clone(), table.retry()).is_some() {
                return Err((
                    table.name.span().start,
                    format!("two hooks are named '{name}'"),
                ));
            }
            settings.hooks.push(table.into_hook(folder, absent)?);
        }
        let fabric = Fabric {
            smkey_file: beside(file.fabric.smkey_file),
            node_name_map: beside(file.fabric.node_name_map),
            plan: beside(file.fabric.plan),
            ..file.fabric
        };
        let path = Some(path.into());
        Ok(Self {
            path,
            settings,
            retries,
            fabric,
            expectations: health::expectations(file.expect, file.errors)?,
            absent: None,
            nats_url: file.nats.url.map(|url| url.0),
            nats: NatsArgs {
                subnet: file.nats.subnet,
                nats_creds: beside(file.nats.creds),
                nats_ca: beside(file.nats.ca),
                nats_cert: beside(file.nats.cert),
                nats_key: beside(file.nats.key),
            },
        })
    }
}

impl File {
    fn check_counts(&self) -> Result<(), ParseError> {
        let mut targets = self.fabric.probe_targets.0.count();
        for table in &self.expect {
            targets += table.get_ref().hosts.0.count();
            let at = table.span().start;
            TargetList::check_count(targets).map_err(|failure| (at, failure.to_string()))?;
        }
        for (earlier, hook) in self.hook.iter().enumerate() {
            let at = hook.name.span().start;
            if earlier == limits::MAX_HOOKS {
                return Err((at, format!("too many hooks: the limit is {earlier}")));
            }
            targets += hook.targets.0.count();
            TargetList::check_count(targets).map_err(|error| (at, error.to_string()))?;
        }
        Ok(())
    }
}

impl HookTable {
    fn retry(&self) -> Retry {
        let mut retry = Retry::default();
        let (count, delay) = (self.retries.as_ref(), self.retry_delay.as_ref());
        set(&mut retry.count, count.map(|count| count.0 as u32));
        set(&mut retry.delay, delay.map(|delay| delay.0));
        retry
    }

    fn into_hook(self, folder: &Path, absent: &mut Vec<ParseError>) -> Result<Hook, ParseError> {
        let at = self.command.span().start;
        let values::Command(program, arguments) = self.command.into_inner();
        let places = places_of(&program, folder);
        let program = match places.iter().find_map(|path| executable(path)) {
            Some(found) => found,
            None => {
                let error = (at, format!("there is no executable file '{program}'"));
                if places.iter().any(|path| path.exists()) {
                    return Err(error);
                }
                absent.push(error);
                program.into()
            }
        };
        let mut hook = Hook::new(self.name.into_inner().0, program);
        if let Some(events) = self.events {
            if events.get_ref().is_empty() {
                return Err((
                    events.span().start,
                    "a hook needs at least one event".into(),
                ));
            }
            hook.events = events.into_inner().into_iter().map(|name| name.0).collect();
        }
        (hook.arguments, hook.dry_run) = (arguments, self.dry_run);
        hook.targets = self
            .targets
            .0
            .expand()
            .map_err(|error| (at, error.to_string()))?;
        set(&mut hook.hold, self.hold.map(|span| span.0));
        set(&mut hook.batch, self.batch.map(|span| span.0));
        set(&mut hook.timeout, self.timeout.map(|span| span.0));
        set(&mut hook.concurrency, self.concurrency.map(|most| most.0));
        set(
            &mut hook.breaker.ports,
            self.breaker_ports.map(|most| most.0),
        );
        set(
            &mut hook.breaker.percent,
            self.breaker_percent.map(|most| most.0 as u8),
        );
        set(
            &mut hook.breaker.window,
            self.breaker_window.map(|span| span.0),
        );
        Ok(hook)
    }
}

/// A bare name is looked for in `PATH`, and a relative path in `folder`. A missing program must be
/// noticed at start-up, not when the hook first runs.
fn places_of(program: &str, folder: &Path) -> Vec<PathBuf> {
    if program.contains('/') {
        return vec![folder.join(program)];
    }
    let search = env::var_os("PATH");
    let folders = search.iter().flat_map(env::split_paths);
    folders.map(|folder| folder.join(program)).collect()
}

fn executable(path: &Path) -> Option<PathBuf> {
    let is_executable = path.is_file() && access(path, Access::EXEC_OK).is_ok();
    std::path::absolute(path).ok().filter(|_| is_executable)
}

/// Resolves a name that this host may not know yet. If it does not, that is added to `absent`.
fn look_up<T, U>(
    name: Option<Spanned<T>>,
    resolve: impl FnOnce(&T) -> Result<U, String>,
    absent: &mut Vec<ParseError>,
) -> Option<U> {
    let name = name?;
    let note = |message| absent.push((name.span().start, message));
    resolve(name.get_ref()).map_err(note).ok()
}

fn set<T>(setting: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *setting = value;
    }
}
