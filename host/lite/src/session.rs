//! From the fabric options to an open watcher. Every source of events is opened here.

use std::fmt;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ibwatch_client::{Diagnostic, Error, Message, Options, State, Target, Watcher, socket};

use crate::args::{FabricArgs, NatsArgs, Remote};
use crate::capture::Recorder;
use crate::failure::{Exit, Failure, Result, note};
use crate::files::{Defaults, read_key, read_names, read_system_names};
use crate::key_reload;
use crate::output::Output;
use crate::program::{Opener, Program, command_line, needs_ibwatch};
use crate::shutdown::{self, Shutdown};

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

/// When this host's daemon is the source, if no option names one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum DaemonUse {
    Never,
    IfNoPort,
    IfItAnswers,
}

/// The fabric options, with their files read and the defaults filled in.
pub struct Plan {
    pub options: Options,
    pub timeout: Duration,
    scenario: Option<String>,
    remote: Option<(Remote, Opener)>,
    daemon: DaemonUse,
    /// Whether the names are from the system's map, which the user did not ask for.
    takes_system_names: bool,
    recorder: Option<Recorder>,
    key_file: Option<PathBuf>,
}

impl Plan {
    pub fn new(args: &FabricArgs) -> Result<Self> {
        // The system's file describes local devices, which no other source has.
        let defaults = match &args.ibdiag_conf {
            None if args.sim.is_some() || args.from.is_some() => Defaults::default(),
            path => Defaults::load(path.as_deref())?,
        };
        if !matches!(args.from, Some(Remote::Nats(_))) {
            if Program::running().nats.is_none() && args.nats != NatsArgs::default() {
                return Err(needs_ibwatch("NATS", "--from nats://HOST:PORT"));
            }
            args.nats.refuse_if_given()?;
        }
        let remote = args.from.clone().map(|from| opener(from, &args.nats));
        let remote = args.from.clone().zip(remote.transpose()?);
        let key_in_file = args.smkey_file.as_deref().map(read_key).transpose()?;

        let mut options = Options::default();
        options.device = args
            .device
            .clone()
            .or(defaults.device.filter(|_| !args.all_ports));
        options.port = args.port.or(defaults.port.filter(|_| !args.all_ports));
        options.all_ports = args.all_ports;
        options.dialect = args.fabric.map(Into::into);
        options.sa_address = args.sa_address;
        options.sm_key = args
            .smkey
            .or(key_in_file)
            .or(defaults.key)
            .unwrap_or_default();
        // A daemon has named its ports already, and simulated ports are not this site's.
        let takes_system_names = args.node_name_map.is_none()
            && args.sim.is_none()
            && matches!(args.from, None | Some(Remote::Dpu(_)));
        if takes_system_names {
            options.names = read_system_names();
        } else if let Some(path) = &args.node_name_map {
            if let Some(Remote::Unix(_)) = args.from {
                return Err(Failure::bad_input(
                    "the ports of a daemon have the names that it gives them",
                )
                .hint("give the node-name-map to that daemon instead"));
            }
            options.names = read_names(path)?;
        }
        if args.name_pattern.is_some()
            && matches!(args.from, Some(Remote::Unix(_) | Remote::Nats(_)))
        {
            return Err(Failure::bad_input(
                "the ports of a daemon have the names that it gives them",
            )
            .hint("give the name pattern to the daemon that watches the fabric instead"));
        }
        options.name_pattern = args.name_pattern.clone();
        let (recorder, tap) = args
            .pcap
            .as_deref()
            .map(Recorder::create)
            .transpose()?
            .unzip();
        options.tap = tap;

        let timeout = args
            .timeout
            .map(|millis| Duration::from_millis(millis.into()));
        Ok(Self {
            options,
            timeout: timeout.or(defaults.timeout).unwrap_or(DEFAULT_TIMEOUT),
            scenario: args.sim.clone(),
            remote,
            daemon: DaemonUse::Never,
            takes_system_names,
            recorder,
            key_file: args.smkey_file.clone().filter(|_| args.smkey.is_none()),
        })
    }

    /// Lets this host's daemon stand in if no local port can be used.
    pub(crate) fn or_daemon(mut self) -> Self {
        self.daemon = DaemonUse::IfNoPort;
        self
    }

    /// Uses this host's daemon if it answers, unless an option asks for local ports.
    pub fn prefer_daemon(mut self) -> Self {
        self.daemon = DaemonUse::IfItAnswers;
        self
    }

    /// For when this host's daemon has been tried already.
    pub(crate) fn without_daemon(mut self) -> Self {
        self.daemon = DaemonUse::Never;
        self
    }

    /// The socket of the daemon that [`open`](Self::open) tries first, if it tries one.
    pub(crate) fn first_socket(&self) -> Option<PathBuf> {
        match (&self.scenario, &self.remote) {
            (None, Some((Remote::Unix(path), _))) => Some(path.clone()),
            (None, None) if self.daemon == DaemonUse::IfItAnswers => {
                host_daemon(&self.options, self.takes_system_names).map(|(path, _)| path)
            }
            _ => None,
        }
    }

    pub fn open(self, shutdown: &Shutdown) -> Result<Session, Error> {
        let key = self.options.sm_key;
        let (watcher, source) = match (&self.scenario, self.remote) {
            (Some(name), _) => (Watcher::open_scenario(name, self.options)?, None),
            (None, Some((source, open))) => (open(self.options)?, Some(source)),
            (None, None) => {
                let daemon = host_daemon(&self.options, self.takes_system_names);
                match (self.daemon, daemon) {
                    (DaemonUse::IfNoPort, Some(daemon)) => ports_or_daemon(self.options, daemon)?,
                    (DaemonUse::IfItAnswers, Some(daemon)) => {
                        daemon_or_ports(self.options, daemon)?
                    }
                    _ => (Watcher::open_ports(self.options)?, None),
                }
            }
        };
        let watcher = Arc::new(watcher);
        let simulated = self.scenario.is_some() || source.is_some() && watcher.status()?.simulated;
        shutdown.protect(Arc::clone(&watcher));
        if let Some(path) = self.key_file {
            key_reload::start(path, key, Arc::clone(&watcher))?;
        }
        if let Some(name) = &self.scenario {
            note(format_args!("this fabric is simulated (scenario {name})"));
        } else if simulated {
            note("this fabric is simulated");
        }
        Ok(Session {
            watcher,
            timeout: self.timeout,
            simulated,
            source,
            recorder: self.recorder,
        })
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan").finish_non_exhaustive()
    }
}

fn opener(source: Remote, nats: &NatsArgs) -> Result<Opener> {
    match (source, Program::running().nats) {
        (Remote::Unix(path), _) => Ok(Box::new(|options| Watcher::open_socket(path, options))),
        (Remote::Dpu(address), _) => Ok(Box::new(|options| Watcher::open_dpu(address, options))),
        (Remote::Nats(url), Some(opener)) => opener(nats, &url),
        (Remote::Nats(_), None) => Err(needs_ibwatch("NATS", "--from nats://HOST:PORT")),
    }
}

/// The socket of this host's daemon and the options for it, unless `options` need local ports.
fn host_daemon(options: &Options, takes_system_names: bool) -> Option<(PathBuf, Options)> {
    let mut chosen = options.clone();
    if takes_system_names {
        chosen.names.clear();
    }
    socket::default_for(&chosen).map(|path| (path, chosen))
}

/// Unlike [`Watcher::open`], this prefers the ports, which give the SA's own answer.
fn ports_or_daemon(
    options: Options,
    (path, for_daemon): (PathBuf, Options),
) -> Result<(Watcher, Option<Remote>), Error> {
    match Watcher::open_ports(options) {
        Err(no_port @ Error::NoUsablePort(_)) => match Watcher::open_socket(&path, for_daemon) {
            Ok(watcher) => {
                note_fallback(&no_port, &path);
                Ok((watcher, Some(Remote::Unix(path))))
            }
            Err(no_daemon) => {
                Failure::from(no_daemon).warn();
                Err(no_port)
            }
        },
        opened => Ok((opened?, None)),
    }
}

/// A crashed daemon's socket, or one that is not for this user, leaves the ports to try.
fn daemon_or_ports(
    options: Options,
    (path, mut for_daemon): (PathBuf, Options),
) -> Result<(Watcher, Option<Remote>), Error> {
    let may_wait = std::mem::take(&mut for_daemon.wait_for_source);
    let no_daemon = match Watcher::open_socket(&path, for_daemon.clone()) {
        Ok(watcher) => return Ok((watcher, Some(Remote::Unix(path)))),
        Err(no_daemon) => no_daemon,
    };
    match Watcher::open_ports(options) {
        Err(Error::NoUsablePort(_)) if may_wait => {
            for_daemon.wait_for_source = true;
            let watcher = Watcher::open_socket(&path, for_daemon)?;
            Ok((watcher, Some(Remote::Unix(path))))
        }
        opened => {
            Failure::from(no_daemon).warn();
            Ok((opened?, None))
        }
    }
}

/// Says that the daemon on `socket` is used although no `--from` named it, and why.
pub fn note_fallback(why: &dyn fmt::Display, socket: &Path) {
    note(format_args!(
        "using the daemon at {}: {why}",
        socket.display()
    ));
}

/// An open watcher. Dropping it, as a panic does too, unsubscribes and completes the capture.
#[derive(Debug)]
pub struct Session {
    watcher: Arc<Watcher>,
    /// How long a query may wait for the SA.
    pub timeout: Duration,
    pub simulated: bool,
    /// Where the events come from; `None` for local or simulated ports.
    pub(crate) source: Option<Remote>,
    recorder: Option<Recorder>,
}

impl Session {
    pub fn open(args: &FabricArgs, shutdown: &Shutdown) -> Result<Self> {
        Ok(Plan::new(args)?.or_daemon().open(shutdown)?)
    }

    /// Whether the source runs an `Insight`, and sends its events. Otherwise its reader must.
    pub(crate) fn source_judges(&self) -> bool {
        self.source.as_ref().is_some_and(Remote::reports_incidents)
    }

    /// For an answer. A relay with a large state may not have said so when the session opened.
    pub fn is_simulated(&self) -> bool {
        self.simulated || self.status().is_ok_and(|status| status.simulated)
    }

    /// The watcher, for other threads. It is still closed when the session is dropped.
    pub fn share(&self) -> Arc<Watcher> {
        Arc::clone(&self.watcher)
    }

    /// The error for a query that timed out.
    pub fn timeout_failure(&self) -> Failure {
        let ports = self.status().map(|status| status.ports).unwrap_or_default();
        match ports.iter().find_map(|port| port.stall.as_ref()) {
            Some(stall) => stall.into(),
            None => Failure::cannot_tell(format!(
                "the SA gave no answer within {} ms",
                self.timeout.as_millis()
            ))
            .hint(format!(
                "allow longer with --timeout, or look for the cause with {}",
                command_line("doctor")
            )),
        }
    }

    /// Once every subnet is synced, empties `unchecked` and warns of those that name no port.
    /// A mistyped name would otherwise look like a host that never fails.
    pub fn warn_of_unmatched(&self, unchecked: &mut Vec<Target>) {
        if !self.status().is_ok_and(|status| status.synced) {
            return;
        }
        let states = self.states(unchecked);
        for (target, state) in unchecked.drain(..).zip(states) {
            if matches!(target, Target::Name(_) | Target::Lid(_)) && state == State::Unknown {
                Failure::cannot_tell(format!("no port matches '{target}' at present"))
                    .hint(format!(
                        "it is still watched, in case it comes up; {} lists what there is",
                        command_line("nodes")
                    ))
                    .warn();
            }
        }
    }

    /// The next message, or `None` at the end. `out` is flushed only before sleeping, which
    /// prints a lone event at once and a burst in few writes.
    pub fn next_message(&self, out: &mut Output) -> Result<Option<Message>> {
        next_or_flush(out, &mut |timeout| self.wait(timeout))
    }
}

/// [`Session::next_message`], for anything that can `wait` as a watcher does.
pub(crate) fn next_or_flush(
    out: &mut Output,
    wait: &mut dyn FnMut(Option<Duration>) -> Result<Option<Message>, Error>,
) -> Result<Option<Message>> {
    let mut next = wait(Some(Duration::ZERO));
    while !matches!(next, Ok(Some(_))) {
        out.flush()?;
        next = match next {
            Err(Error::Closed) => return Ok(None),
            Err(error) => return Err(error.into()),
            Ok(_) => wait(None),
        };
    }
    Ok(next?)
}

impl Deref for Session {
    type Target = Watcher;

    fn deref(&self) -> &Watcher {
        &self.watcher
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        shutdown::close(&self.watcher);
        if let Some(recorder) = self.recorder.take() {
            recorder.finish();
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match &error {
            Error::Closed => return Self::cannot_tell("stopped before there was an answer"),
            Error::UnknownScenario(_) => return Self::listing(Exit::BadInput, &error.to_string()),
            _ => {}
        }
        Self::of_library(&error, error.is_usage(), error.remedy())
    }
}

impl From<&Diagnostic> for Failure {
    fn from(diagnostic: &Diagnostic) -> Self {
        Self {
            hint: Some(diagnostic.remedy.clone()),
            ..Self::cannot_tell(diagnostic)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{self, AssertUnwindSafe};
    use std::sync::mpsc;

    use ibwatch_client::{Interest, Kind};
    use sa_core::wire::{InformInfo, Mad, Method};

    use super::*;

    #[test]
    fn a_panic_unsubscribes_although_the_signal_thread_still_holds_the_watcher() {
        let (tap, packets) = mpsc::sync_channel(1000);
        let mut options = Options::default();
        options.tap = Some(tap);
        let plan = Plan {
            options,
            timeout: DEFAULT_TIMEOUT,
            scenario: Some("quiet".into()),
            remote: None,
            daemon: DaemonUse::Never,
            takes_system_names: false,
            recorder: None,
            key_file: None,
        };
        let shutdown = Shutdown::default();
        let session = plan.open(&shutdown).unwrap();
        session.register(Interest::trap(145)).unwrap();
        while !matches!(session.wait(None).unwrap(), Some(Message::Event(event)) if matches!(event.kind, Kind::Subscribed { .. }))
        {
        }

        let panics = AssertUnwindSafe(move || panic!("a bug, with {:?} left", { session }.timeout));
        assert!(panic::catch_unwind(panics).is_err());
        assert!(packets.try_iter().any(|packet| {
            let Mad {
                dialect,
                header,
                data,
                ..
            } = Mad::parse(&packet.mad).unwrap();
            header.method() == Method::SET && !InformInfo::parse(dialect, data).unwrap().subscribe
        }));
    }
}
