//! The thread that watches the fabric, and keeps a port open to do it with.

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

use crate::arguments::Settings;
use crate::bell::{self, Bell};
use crate::log::Log;
use crate::{Cables, EVENTS, JOURNAL, PORTS};

const SCAN_INTERVAL: Duration = Duration::from_secs(2);

struct Heap;

impl Memory for Heap {
    type Table<T: Copy + Default + 'static> = Growing<Vec<T>>;
}

/// An agent is large, and each move of it would leave a copy resident on some stack.
type BoxedAgent = Box<Agent<'static, Heap, EVENTS, PORTS, Cables>>;

pub(crate) struct Fabric {
    settings: Settings,
    log: Log,
    started: time::Instant,
    agent: BoxedAgent,
    port: Port,
    /// `None` while the device is gone or will not open.
    link: Option<VerbsLink>,
    /// Whether the port has ever been up. From then on the roster is this port's, and no other will do.
    is_chosen: bool,
    scan_at: Instant,
    /// The last trouble that was logged, while it lasts.
    trouble: Option<Error>,
}

impl Fabric {
    /// Fails only for a reason that waiting would not cure.
    pub(crate) fn open(settings: Settings, log: Log) -> Result<Self, Error> {
        let port = best(scan(&settings.selection)?.into_ports()?);
        let mut fabric = Self {
            agent: begin(Instant::ZERO, &settings, &port, &log),
            settings,
            log,
            started: time::Instant::now(),
            port,
            link: None,
            is_chosen: false,
            scan_at: Instant::ZERO + SCAN_INTERVAL,
            trouble: None,
        };
        match fabric.open_link() {
            Err(error) if !error.waiting_can_help() => return Err(error),
            result => fabric.report(result),
        }
        Ok(fabric)
    }

    /// Watches until `stop` rings, and then unsubscribes. It does that after a panic too.
    pub(crate) fn watch(mut self, stop: &Bell, questions: &Bell, news: &Bell) -> io::Result<()> {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            loop {
                self.find_port();
                self.run();
                news.ring();
                self.sleep(&[stop, questions])?;
                if stop.answer() == Some(true) {
                    return Ok(());
                }
                questions.answer();
            }
        }));
        self.agent.shut_down(self.now());
        self.run();
        while !self.agent.is_closed() {
            self.sleep(&[])?;
            self.run();
        }
        self.log.say("stopped");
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
        if let Err(error) = result {
            self.link = None;
            self.scan_at = now + SCAN_INTERVAL;
            self.agent.lose_link(now, error.local_change());
            self.report(Err(error));
            self.run();
        }
    }

    /// Sleeps until the agent has work, or one of `wakers` is woken.
    fn sleep(&self, wakers: &[&Bell]) -> io::Result<()> {
        let link = self.link.iter().flat_map(VerbsLink::fds);
        let fds = wakers.iter().map(|waker| waker.as_fd()).chain(link);
        let mut fds: Vec<_> = fds
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        bell::sleep(&mut fds, self.agent.poll_at() - self.now())
    }

    fn find_port(&mut self) {
        let is_content = self.is_chosen && self.link.is_some();
        if !is_content && self.scan_at <= self.now() {
            self.scan_at = self.now() + SCAN_INTERVAL;
            let result = self.rescan();
            self.report(result);
        }
    }

    fn rescan(&mut self) -> Result<(), Error> {
        let mut selection = self.settings.selection.clone();
        if self.is_chosen {
            (selection.device, selection.port) =
                (Some(self.port.device.clone()), Some(self.port.number));
        }
        let port = best(scan(&selection)?.into_ports()?);
        // At boot every port is down, and only time shows which has a cable.
        if (&port.device, port.number) != (&self.port.device, self.port.number) {
            self.link = None;
            self.agent = begin(self.now(), &self.settings, &port, &self.log);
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
                .say(format!("warning: {shortfall}\nhint: {}", shortfall.hint()));
        }
        Ok(())
    }

    fn report(&mut self, result: Result<(), Error>) {
        let trouble = result.err();
        if let Some(error) = trouble.as_ref().filter(|_| trouble != self.trouble) {
            self.log
                .say(format!("warning: {error}\nhint: {}", error.hint()));
        }
        self.trouble = trouble;
    }
}

/// The first port that has come furthest up, and a full member if there is one.
fn best(ports: Vec<Port>) -> Port {
    let rank = |port: &Port| match port.state.link {
        LinkState::Active if port.state.partitions.sees_everything() => 0,
        LinkState::Active => 1,
        LinkState::Initializing => 2,
        LinkState::Down => 3,
    };
    (ports.into_iter().min_by_key(rank)).expect("a scan without ports is an error")
}

/// Starts a run of the journal, and an agent to fill it.
#[inline(never)]
fn begin(now: Instant, settings: &Settings, port: &Port, log: &Log) -> BoxedAgent {
    log.say(format!(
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
    let mut agent = Box::new(Agent::new(
        now,
        config,
        Tables::default(),
        &settings.traps,
        &JOURNAL,
    ));
    if settings.probe {
        agent.warn_early(now);
    }
    agent
}
