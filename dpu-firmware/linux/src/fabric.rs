//! The thread that watches the fabric, and opens the port again after a failure.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::AsFd;
use std::panic::{self, AssertUnwindSafe};
use std::time::{self, Duration, SystemTime};

use dpu_firmware::{Agent, Identity};
use ibwatch_verbs::{Error, Port, VerbsLink, scan};
use rustix::event::{PollFd, PollFlags};
use sa_core::Config;
use sa_core::memory::{Growing, Memory, Tables};
use sa_core::port::LinkState;
use sa_core::time::Instant;

use crate::arguments::{Settings, read_key};
use crate::log::Log;
use crate::waker::{self, Waker};
use crate::{Cables, EVENTS, JOURNAL, PORTS};

const SCAN_INTERVAL: Duration = Duration::from_secs(2);

struct Heap;

impl Memory for Heap {
    type Table<T: Copy + Default + 'static> = Growing<Vec<T>>;
}

/// An agent is large, and each move of it would leave a copy resident on some stack.
type BoxedAgent = Box<Agent<'static, Heap, EVENTS, PORTS, Cables, Heap>>;

pub(crate) struct Fabric {
    settings: Settings,
    log: Log,
    started: time::Instant,
    agent: BoxedAgent,
    port: Port,
    /// `None` while the device is gone or will not open.
    link: Option<VerbsLink>,
    /// Whether the port has ever been up. From then on the agent uses no other.
    is_chosen: bool,
    /// Whether it has been logged that the link loses packets.
    is_link_lossy: bool,
    scan_at: Instant,
    read_key_at: Instant,
    /// The last error that was logged, while it lasts.
    last_error: Option<Error>,
}

impl Fabric {
    /// Fails only for a reason that waiting would not fix.
    pub(crate) fn open(settings: Settings, log: Log) -> Result<Self, Error> {
        let port = best_port(scan(&settings.selection)?.into_ports()?);
        let mut fabric = Self {
            agent: start_agent(Instant::ZERO, &settings, &port, &log),
            settings,
            log,
            started: time::Instant::now(),
            port,
            link: None,
            is_chosen: false,
            is_link_lossy: false,
            scan_at: Instant::ZERO + SCAN_INTERVAL,
            read_key_at: Instant::ZERO + SCAN_INTERVAL,
            last_error: None,
        };
        match fabric.open_link() {
            Err(error) if !error.waiting_can_help() => return Err(error),
            result => fabric.report(result),
        }
        Ok(fabric)
    }

    /// Watches until `stop` is woken, and then unsubscribes. It does that after a panic too.
    pub(crate) fn watch(
        mut self,
        stop: &Waker,
        questions: &Waker,
        journal_changed: &Waker,
    ) -> io::Result<()> {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            loop {
                self.find_port();
                self.reload_key();
                self.run();
                journal_changed.wake();
                self.sleep(&[stop, questions])?;
                if stop.reset() == Some(true) {
                    return Ok(());
                }
                questions.reset();
            }
        }));
        self.agent.shut_down(self.now());
        self.run();
        while !self.agent.is_closed() {
            self.sleep(&[])?;
            self.run();
        }
        if self.is_chosen && self.agent.client().holds_subscriptions() {
            self.log
                .write("warning: the SA has not cancelled every subscription, and may keep some");
        }
        self.log.write("stopped");
        outcome.unwrap_or_else(|panic| panic::resume_unwind(panic))
    }

    fn now(&self) -> Instant {
        Instant::ZERO + self.started.elapsed()
    }

    fn run(&mut self) {
        let now = self.now();
        let calendar = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let observe = |event: &_| self.log.observe(event);
        let Some(link) = &mut self.link else {
            return self.agent.idle(now, calendar, observe);
        };
        let result = self.agent.run(now, calendar, link, observe);
        self.is_chosen |= self.agent.client().local_port().link == LinkState::Active;
        let is_lossy = self.agent.client().is_link_lossy();
        if !std::mem::replace(&mut self.is_link_lossy, is_lossy) && is_lossy {
            self.log.write(
                "warning: our own link is losing packets, so no port is suspected for its silence",
            );
        }
        if let Err(error) = result {
            self.link = None;
            self.scan_at = now + SCAN_INTERVAL;
            self.agent.lose_link(now, error.local_change());
            self.report(Err(error));
            self.run();
        }
    }

    /// Sleeps until the agent has work, or one of `wakers` is woken.
    fn sleep(&self, wakers: &[&Waker]) -> io::Result<()> {
        let link = self.link.iter().flat_map(VerbsLink::fds);
        let fds = wakers.iter().map(|waker| waker.as_fd()).chain(link);
        let mut fds: Vec<_> = fds
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        waker::sleep(&mut fds, self.agent.poll_at() - self.now())
    }

    fn find_port(&mut self) {
        let has_final_port = self.is_chosen && self.link.is_some();
        if !has_final_port && self.scan_at <= self.now() {
            self.scan_at = self.now() + SCAN_INTERVAL;
            let result = self.rescan();
            self.report(result);
        }
    }

    /// Reads the key file again while the SA ignores the key or restricts us. A file that cannot be
    /// read may be half written, so the key stays.
    fn reload_key(&mut self) {
        let (now, client) = (self.now(), self.agent.client());
        if self.read_key_at > now || !(client.is_key_wrong() || client.is_restricted()) {
            return;
        }
        self.read_key_at = now + SCAN_INTERVAL;
        if let Some(Ok(key)) = self.settings.key_file.as_deref().map(read_key)
            && std::mem::replace(&mut self.settings.sm_key, key) != key
        {
            self.log.write("the SA key has changed");
            self.agent.set_key(now, key);
        }
    }

    fn rescan(&mut self) -> Result<(), Error> {
        let mut selection = self.settings.selection.clone();
        if self.is_chosen {
            (selection.device, selection.port) =
                (Some(self.port.device.clone()), Some(self.port.number));
        }
        let port = best_port(scan(&selection)?.into_ports()?);
        // At boot every port is down, so the best one may change until one comes up.
        if (&port.device, port.number) != (&self.port.device, self.port.number) {
            self.link = None;
            self.agent = start_agent(self.now(), &self.settings, &port, &self.log);
        }
        self.port = port;
        if self.link.is_none() {
            self.open_link()?;
        }
        Ok(())
    }

    fn open_link(&mut self) -> Result<(), Error> {
        let link = self.link.insert(self.port.open()?);
        if let Some(shortfall) = link.shortfall() {
            self.log
                .write(format!("warning: {shortfall}\nhint: {}", shortfall.hint()));
        }
        Ok(())
    }

    fn report(&mut self, result: Result<(), Error>) {
        let error = result.err();
        if let Some(error) = error.as_ref().filter(|_| error != self.last_error) {
            self.log
                .write(format!("warning: {error}\nhint: {}", error.hint()));
        }
        self.last_error = error;
    }
}

/// The first port in the most advanced link state, preferring a full member.
fn best_port(ports: Vec<Port>) -> Port {
    let rank = |port: &Port| match port.state.link {
        LinkState::Active if port.state.partitions.sees_everything() => 0,
        LinkState::Active => 1,
        LinkState::Initializing => 2,
        LinkState::Down => 3,
    };
    ports
        .into_iter()
        .min_by_key(rank)
        .expect("a scan without ports is an error")
}

/// Starts a run of the journal, and an agent to fill it.
#[inline(never)]
fn start_agent(now: Instant, settings: &Settings, port: &Port, log: &Log) -> BoxedAgent {
    log.write(format!(
        "using {} port {}",
        port.device.escape_debug(),
        port.number
    ));
    // The standard library keys each of these from the system's random source.
    let random = || RandomState::new().hash_one(());
    let guid = port.state.gid.guid();
    JOURNAL.begin(&Identity::new(random(), &port.device, port.number, guid));
    let mut config = Config::default();
    (config.seed, config.sm_key) = (random(), settings.sm_key);
    config.reconcile_every = settings.reconcile_every.unwrap_or(config.reconcile_every);
    let mut agent = Box::new(Agent::new(
        now,
        config,
        Tables::default().extended(),
        &settings.traps,
        &JOURNAL,
    ));
    agent.read_rates(now);
    if let Some(interval) = settings.counters {
        agent.read_counters(now, interval);
    }
    if settings.probe {
        agent.warn_early_with_floor(now, settings.probe_floor);
    }
    agent
}
