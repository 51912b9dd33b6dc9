//! A host whose ports all watch, each on its own subnet, and can be recabled.

use ibwatch_sim::{Action, Config, Fabric};
use sa_core::Client;
use sa_core::election::{self, Policy, Seat};
use sa_core::event::Event;
use sa_core::filter::Filter;
use sa_core::id::Guid;
use sa_core::memory::Tables;
use sa_core::subnet::{self, Coverage};
use sa_core::time::Instant;

use crate::rig::{Heap, Rig, Watcher, seconds};
use crate::tap::Tap;

/// A port that no subnet has.
pub(crate) const NOWHERE: Guid = Guid(0x77);

impl AsRef<Client<Heap, Heap>> for Watcher {
    fn as_ref(&self) -> &Client<Heap, Heap> {
        &self.client
    }
}

impl AsMut<Client<Heap, Heap>> for Watcher {
    fn as_mut(&mut self) -> &mut Client<Heap, Heap> {
        &mut self.client
    }
}

pub(crate) struct Host {
    pub rig: Rig,
    pub seats: Vec<Seat>,
    /// The subnet that each port is cabled to.
    pub subnets: Vec<usize>,
    /// What the ports have emitted, in order, each with its port's index.
    pub events: Vec<(usize, Event)>,
}

impl Host {
    /// A host with ports on the first `ports` subnets. On the others its adapters are unplugged.
    pub(crate) fn new(config: &Config, ports: usize) -> Self {
        let mut host = Self {
            rig: Rig::on(Fabric::new(config).unwrap()),
            seats: Vec::new(),
            subnets: (0..ports).collect(),
            events: Vec::new(),
        };
        for subnet in ports..config.subnets as usize {
            host.apply(subnet, Action::Unplug(host.adapter_on(subnet), 1));
        }
        host.rig.wait(1.0);
        host
    }

    /// Starts a client on each port, in place of any earlier ones.
    pub(crate) fn start(&mut self, config: &sa_core::Config, filter: &Filter<'_>) {
        self.rig.watchers.clear();
        self.seats = vec![Seat::default(); self.subnets.len()];
        for &subnet in &self.subnets {
            self.rig
                .add(subnet, config.clone(), Tables::default(), filter);
        }
        if self.subnets.len() > 1 {
            for watcher in &mut self.rig.watchers {
                watcher.client.defer_verdicts();
            }
        }
    }

    pub(crate) fn fabric(&self, subnet: usize) -> Fabric {
        self.rig.fabric.subnet(subnet).unwrap()
    }

    pub(crate) fn guid(&self, subnet: usize, name: &str) -> Guid {
        self.fabric(subnet).port_named(name).unwrap().guid
    }

    pub(crate) fn apply(&self, subnet: usize, action: Action) {
        self.fabric(subnet).apply(action).unwrap();
    }

    fn adapter_on(&self, subnet: usize) -> Guid {
        self.guid(subnet, "gpu001")
    }

    /// Applies an action to one of the host's own ports.
    pub(crate) fn apply_to_port(&self, port: usize, action: impl FnOnce(Guid) -> Action) {
        let subnet = self.subnets[port];
        self.apply(subnet, action(self.adapter_on(subnet)));
    }

    pub(crate) fn set_plugged(&self, port: usize, is_plugged: bool) {
        self.apply_to_port(port, |guid| match is_plugged {
            true => Action::Plug(guid, 1),
            false => Action::Unplug(guid, 1),
        });
    }

    /// Moves a port's cable to a subnet where the host has none.
    pub(crate) fn recable(&mut self, port: usize, to: usize) {
        self.set_plugged(port, false);
        self.wait(0.5);
        let from = std::mem::replace(&mut self.subnets[port], to);
        let (own, empty) = (self.adapter_on(from), self.adapter_on(to));
        self.apply(from, Action::SetGuid(own, empty));
        self.apply(to, Action::SetGuid(empty, own));
        if let Some(watcher) = self.rig.watchers.get_mut(port) {
            watcher.tap = Tap::new(self.rig.fabric.attach(own).unwrap());
        }
        self.set_plugged(port, true);
    }

    pub(crate) fn coverage(&self) -> Coverage {
        subnet::coverage(&self.seats, &self.rig.watchers, |_| false)
    }

    pub(crate) fn wait(&mut self, count: f64) {
        self.run_until(self.rig.now + seconds(count));
    }

    pub(crate) fn run_until(&mut self, end: Instant) {
        let Self { seats, events, .. } = self;
        self.rig.run_until(end, |Rig { watchers, now, .. }| {
            for (seat, Watcher { client, .. }) in seats.iter_mut().zip(&*watchers) {
                seat.observe(*now, client.local_port(), None, None);
            }
            let mut is_due = watchers.iter().any(|one| one.client.awaits_verdicts());
            while let Some(change) = election::next_change(*now, seats, Policy::AllPorts) {
                change.apply(seats);
                is_due = true;
            }
            if is_due && !watchers.is_empty() {
                let coverage = subnet::coverage(seats, watchers, |_| false);
                subnet::judge_listed(seats, watchers, coverage);
                watchers.iter_mut().for_each(|watcher| watcher.run(*now));
            }
            for (port, watcher) in watchers.iter_mut().enumerate() {
                events.extend(watcher.take().into_iter().map(|event| (port, event)));
            }
        });
    }

    /// Like [`Rig::after`], for all ports together.
    pub(crate) fn after(&mut self, count: f64) -> Vec<String> {
        self.wait(count);
        let events = self.events.drain(..);
        let lines = events.filter_map(|(_, event)| crate::rig::summarise(&event));
        lines.collect()
    }
}
