//! The source that talks to the SA itself, through this host's ports or simulated ones.
//!
//! [`LocalPorts`] does the work. One thread, the [`Engine`], drives it, and callers reach that
//! thread by [`Command`]s.

mod engine;
mod event_sender;
mod heap;
mod local_ports;
mod path_query;
mod poller;
mod port_driver;
mod port_filter;
mod restored_state;
mod simulated;
mod status;
mod tap;
#[cfg(test)]
mod tests;
#[cfg(feature = "verbs")]
mod verbs;

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use sa_core::driver::Link;
use sa_core::event::LocalChange;
use sa_core::id::{Pkey, SmKey};
use sa_core::time::Instant;

use engine::Engine;
pub use local_ports::LocalPorts;
use path_query::PathQuery;
use poller::{Poller, Waker};
use simulated::Simulated;

use crate::source::{Answers, Demand, Feed, Source, oneshot};
use crate::{Diagnostic, Error, Options, Origin, Reachability, Status, Target, Watcher, sim};

impl Watcher {
    /// Shares the subscription of this host's daemon if that is running, and otherwise
    /// [opens the ports](Self::open_ports). Options that choose a port, a key, names or a tap
    /// always open the ports.
    ///
    /// The daemon's socket is [`DEFAULT_PATH`](crate::socket::DEFAULT_PATH), unless the variable
    /// `IBWATCH_SOCKET` names another. If that is set but empty, no daemon is used.
    #[cfg(feature = "verbs")]
    pub fn open(options: Options) -> Result<Self, Error> {
        let Some(path) = crate::socket::default_for(&options) else {
            return Self::open_ports(options);
        };
        match Self::open_socket(path, options.clone()) {
            // A socket that is not for us, or a crashed daemon's, leaves the ports to try.
            Err(no_daemon @ Error::NoDaemon { .. }) => Self::open_ports(options).or(Err(no_daemon)),
            opened => opened,
        }
    }

    /// Opens this host's ports through libibverbs, which as a rule takes `CAP_NET_RAW`.
    ///
    /// It fails only if no port can be used and waiting would not help. A port that is down,
    /// or a device that fails, is removed or is added later, is dealt with as it happens.
    #[cfg(feature = "verbs")]
    pub fn open_ports(options: Options) -> Result<Self, Error> {
        Self::with_source(|feed| {
            start(feed, options, false, |options, _| {
                verbs::Verbs::new(options)
            })
        })
    }

    /// Opens the simulated fabric of a named [`Scenario`](sim::Scenario), in the dialect of
    /// `options`. If the scenario has an end, the watcher closes there.
    pub fn open_scenario(name: &str, options: Options) -> Result<Self, Error> {
        let scenario: sim::Scenario = name.parse()?;
        Self::open_simulated(
            &scenario.build(options.dialect.unwrap_or_default(), 0),
            options,
        )
    }

    /// Opens the local ports of a simulated fabric, which the caller may change as it runs.
    ///
    /// The watcher advances the fabric in real time. Open one watcher on it at a time.
    pub fn open_simulated(fabric: &sim::Fabric, options: Options) -> Result<Self, Error> {
        let fabric = fabric.clone();
        Self::with_source(|feed| {
            start(feed, options, true, |options, commands| {
                Simulated::new(fabric, options, commands)
            })
        })
    }
}

/// A host's ports: how they are found and waited for, and what it means when one fails.
trait Adapters {
    type Link: Link;

    /// Tries the selected ports that are not open, if it is time to.
    fn discover(
        &mut self,
        now: Instant,
        is_open: &dyn Fn(&Origin) -> bool,
    ) -> Vec<Found<Self::Link>>;

    /// When [`discover`](Self::discover) next has something to try.
    fn discover_at(&self) -> Option<Instant>;

    /// Notes that a link has failed, and says what to report.
    fn handle_failure(
        &mut self,
        origin: &Origin,
        error: <Self::Link as Link>::Error,
    ) -> (LocalChange, Diagnostic);

    /// The descriptors that are readable when `link` has input.
    fn fds(link: &Self::Link) -> impl IntoIterator<Item = BorrowedFd<'_>>;

    /// Sleeps until `until` or a wake-up, calls `ready` for each link that has input, and returns
    /// the time.
    fn wait(
        &mut self,
        poller: &Poller,
        until: Option<Instant>,
        ready: impl FnMut(usize),
    ) -> io::Result<Instant> {
        poller.sleep(until.map(|until| until - now()), ready)?;
        Ok(now())
    }
}

/// The result of trying to open a port or device.
enum Found<L> {
    Open {
        origin: Origin,
        link: L,
        warning: Option<Diagnostic>,
    },
    Skipped {
        reason: Diagnostic,
        waiting_can_help: bool,
    },
}

enum Command {
    Demand(Arc<Demand>),
    Ask(PathQuery),
    Status(oneshot::Sender<Status>),
    SetKey(SmKey),
    Stop,
}

/// Sends commands to an engine, from any thread.
#[derive(Clone)]
struct Commands {
    sender: mpsc::Sender<Command>,
    waker: Waker,
}

impl Commands {
    /// An engine that has stopped drops the command, which closes its reply channel.
    fn send(&self, command: Command) {
        let _ = self.sender.send(command);
        self.waker.wake();
    }
}

/// The core's time. All watchers share the origin, so a simulated fabric can outlive one.
fn now() -> Instant {
    static ORIGIN: OnceLock<std::time::Instant> = OnceLock::new();
    Instant::ZERO + ORIGIN.get_or_init(std::time::Instant::now).elapsed()
}

/// The callers' end of an engine.
struct Handle {
    commands: Commands,
    thread: Mutex<Option<JoinHandle<Option<Diagnostic>>>>,
}

/// Starts an engine, and waits until it has opened its ports. Links never leave its thread.
fn start<A: Adapters>(
    feed: Feed,
    options: Options,
    simulated: bool,
    adapters: impl FnOnce(&Options, Commands) -> A + Send + 'static,
) -> Result<Handle, Error> {
    feed.send(options.begin(None));
    let poller = Poller::new()?;
    let (sender, inbox) = mpsc::channel();
    let waker = poller.waker();
    let commands = Commands { sender, waker };
    let for_adapters = commands.clone();
    let (report, opened) = oneshot::channel();
    let thread = thread::Builder::new().name("ibwatch-fabric".into());
    let thread = thread.spawn(move || {
        let adapters = adapters(&options, for_adapters);
        let seed = RandomState::new().hash_one(());
        let ports = LocalPorts::new(options, feed, seed, simulated);
        match Engine::open(adapters, ports, poller, inbox) {
            Ok(engine) => {
                report.send(Ok(()));
                engine.run()
            }
            Err(error) => {
                report.send(Err(error));
                None
            }
        }
    })?;
    let handle = Handle {
        commands,
        thread: Mutex::new(Some(thread)),
    };
    let opened = opened
        .recv()
        .unwrap_or_else(|| Err(Error::Failed(PANICKED.into())));
    opened.inspect_err(|_| handle.close()).map(|()| handle)
}

const PANICKED: &str = "its thread panicked";

impl Source for Handle {
    fn demand(&self, demand: Arc<Demand>) {
        self.commands.send(Command::Demand(demand));
    }

    fn reachable(
        &self,
        ports: &[Target],
        pkey: Option<Pkey>,
        timeout: Duration,
    ) -> Option<Vec<Reachability>> {
        Some(self.ask(ports, pkey, timeout)?.states)
    }

    fn ask(&self, ports: &[Target], pkey: Option<Pkey>, timeout: Duration) -> Option<Answers> {
        let (reply, answers) = mpsc::channel();
        let query = PathQuery::new(ports, pkey, now() + timeout, reply);
        self.commands.send(Command::Ask(query));
        answers.recv().ok()
    }

    fn status(&self) -> Option<Status> {
        let (reply, status) = oneshot::channel();
        self.commands.send(Command::Status(reply));
        status.recv()
    }

    fn resume(&self) {
        self.commands.waker.wake();
    }

    fn set_key(&self, key: SmKey) {
        self.commands.send(Command::SetKey(key));
    }

    fn close(&self) {
        self.close_checked();
    }

    fn close_checked(&self) -> Option<Diagnostic> {
        self.commands.send(Command::Stop);
        // The lock makes a second caller wait for the end too.
        let mut thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner);
        // A panic has been reported through the feed.
        thread.take()?.join().ok()?
    }
}
