//! The real local source, on simulated ports.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use ibwatch_client::plumbing::Profile;
use ibwatch_client::source::{Answers, Demand, Feed, LocalPorts, Update};
use ibwatch_client::{Guid, Options, Origin, Status, Target};
use ibwatch_sim::{Error, Fabric, SimLink};
use sa_core::driver::{Input, Link};
use sa_core::port::{Address, PortState};
use sa_core::time::Instant;
use sa_core::wire::MadBuf;

use super::calendar;
use super::watcher::{ASK_TIMEOUT, Source};

pub(super) struct Local {
    ports: LocalPorts<SharedLink>,
    links: Vec<SharedLink>,
    updates: Receiver<Update>,
    due: Duration,
}

impl Local {
    pub(super) fn open(
        now: Duration,
        fabric: &Fabric,
        guids: &[Guid],
        options: &Options,
        seed: u64,
    ) -> Self {
        let (feed, updates) = Feed::detached().unwrap();
        let mut ports = LocalPorts::new(options.clone(), feed, seed, true);
        let mut links = Vec::new();
        for (nth, &guid) in guids.iter().enumerate() {
            let link = SharedLink(Rc::new(fabric.attach(guid).unwrap().into()));
            let device = format!("sim{nth}").as_str().into();
            let origin = Origin { device, port: 1 };
            ports.attach(Instant::ZERO + now, origin, link.clone(), None);
            links.push(link);
        }
        Self {
            ports,
            links,
            updates,
            due: now,
        }
    }
}

impl Source for Local {
    fn profile(&self) -> Option<&'static Profile> {
        None
    }

    fn set_demand(&mut self, now: Duration, demand: Arc<Demand>, _: &mut Vec<Update>) {
        self.ports.set_demand(Instant::ZERO + now, demand);
    }

    fn run(&mut self, now: Duration, out: &mut Vec<Update>) {
        for (index, link) in self.links.iter().enumerate() {
            if link.0.borrow().has_input() {
                self.ports.set_readable(index);
                self.due = now;
            }
        }
        if self.due > now {
            return;
        }
        let instant = Instant::ZERO + now;
        self.ports.serve(instant, |_, _, error| panic!("{error}"));
        self.ports.advance(instant);
        let due = self.ports.poll_at(instant);
        self.due = due.map_or(Duration::MAX, |due| due - Instant::ZERO);
        for mut update in self.updates.try_iter() {
            if let Update::Event(event) = &mut update {
                event.time = calendar(now);
            }
            out.push(update);
        }
    }

    fn poll_at(&self, _: Duration) -> Duration {
        self.due
    }

    fn ask_ports(&mut self, now: Duration, ports: &[Guid], reply: Sender<Answers>) {
        let targets: Vec<_> = ports.iter().copied().map(Target::Guid).collect();
        let deadline = Instant::ZERO + now + ASK_TIMEOUT;
        self.ports.ask(&targets, None, deadline, reply);
        self.due = now;
    }

    fn status(&self, now: Duration) -> Status {
        self.ports.status(Instant::ZERO + now)
    }
}

/// A link that can still be asked for input once `LocalPorts` owns it.
#[derive(Clone)]
struct SharedLink(Rc<RefCell<SimLink>>);

impl Link for SharedLink {
    type Error = Error;

    fn port_state(&mut self) -> Result<PortState, Error> {
        self.0.borrow_mut().port_state()
    }

    fn receive(&mut self, buf: &mut MadBuf) -> Result<Option<Input>, Error> {
        self.0.borrow_mut().receive(buf)
    }

    fn send(&mut self, to: &Address, mad: &[u8]) -> Result<(), Error> {
        self.0.borrow_mut().send(to, mad)
    }
}
