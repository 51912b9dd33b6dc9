//! The seeded schedule. Faults of different parts overlap, and cables change all the while.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use ibwatch_lab::Signal;

use crate::fabric::{FAR_LEAVES, MANAGERS, WATCHERS};
use crate::site::Site;

/// A fault that lasts for some steps. A number is that of a watcher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    /// Another starts afterwards, on either host.
    SmKilled,
    SmStopped,
    DaemonKilled,
    DaemonTerminated,
    DaemonStopped(usize),
    DiskFull(usize),
    HookFails(usize),
    WatcherUnlinked(usize),
    NatsKilled,
    NatsStopped,
}

const FAULTS: [Fault; 14] = [
    Fault::SmKilled,
    Fault::SmStopped,
    Fault::DaemonKilled,
    Fault::DaemonTerminated,
    Fault::DaemonStopped(0),
    Fault::DaemonStopped(1),
    Fault::DiskFull(0),
    Fault::DiskFull(1),
    Fault::HookFails(0),
    Fault::HookFails(1),
    Fault::WatcherUnlinked(0),
    Fault::WatcherUnlinked(1),
    Fault::NatsKilled,
    Fault::NatsStopped,
];

/// What has one fault at a time.
#[derive(PartialEq)]
enum Part {
    Sm,
    Daemon(usize),
    Disk(usize),
    Hook(usize),
    Link(usize),
    Nats,
}

impl Fault {
    fn part(self) -> Part {
        match self {
            Self::SmKilled | Self::SmStopped => Part::Sm,
            Self::DaemonKilled | Self::DaemonTerminated => Part::Daemon(0),
            Self::DaemonStopped(watcher) => Part::Daemon(watcher),
            Self::DiskFull(watcher) => Part::Disk(watcher),
            Self::HookFails(watcher) => Part::Hook(watcher),
            Self::WatcherUnlinked(watcher) => Part::Link(watcher),
            Self::NatsKilled | Self::NatsStopped => Part::Nats,
        }
    }
}

pub(crate) struct Schedule {
    rng: Rng,
    /// The faults that are yet to come in this round, so that a short run has each kind.
    round: Vec<Fault>,
    /// The present faults, and how many more steps each lasts.
    present: Vec<(Fault, u32)>,
    counts: BTreeMap<Fault, u32>,
    /// Where the subnet manager runs, and which NATS server had the last fault.
    manager: &'static str,
    server: usize,
}

impl Schedule {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            round: Vec::new(),
            present: Vec::new(),
            counts: BTreeMap::new(),
            manager: MANAGERS[0],
            server: 0,
        }
    }

    /// Changes some cables, ends the faults that are due and may begin one. Gives the next pause.
    pub(crate) fn step(&mut self, site: &mut Site) -> Duration {
        self.change_cables(site);
        for (fault, steps) in std::mem::take(&mut self.present) {
            match steps {
                0 => self.end(site, fault),
                _ => self.present.push((fault, steps - 1)),
            }
        }
        if self.rng.u8(..4) == 0
            && let Some(fault) = self.next_fault()
        {
            self.begin(site, fault);
            // Some end before any time-out, and some outlast several.
            let longest = [3, 12, 30][self.rng.usize(..3)];
            self.present.push((fault, self.rng.u32(..longest)));
        }
        Duration::from_millis(self.rng.u64(..1200))
    }

    /// Ends every fault but those of the other hosts' and switches' cables.
    pub(crate) fn finish(&mut self, site: &mut Site) {
        for (fault, _) in std::mem::take(&mut self.present) {
            self.end(site, fault);
        }
        println!("faults: {:?}", self.counts);
    }

    fn change_cables(&mut self, site: &mut Site) {
        let topology = site.lab.topology();
        let leaf = FAR_LEAVES[self.rng.usize(..FAR_LEAVES.len())];
        let mut cables = Vec::from_iter(&topology.node(leaf).cables);
        match self.rng.u8(..8) {
            0 => cables.retain(|cable| topology.node(&cable.peer).is_switch),
            _ => cables = vec![cables[self.rng.usize(..cables.len())]],
        }
        let is_pulled = self.rng.u8(..3) == 0;
        let peers = Vec::from_iter(cables.iter().map(|cable| &cable.peer));
        let verb = if is_pulled { "pull" } else { "plug in" };
        println!("{verb} {leaf} to {peers:?}");
        for cable in cables {
            site.fabric
                .set_pulled(&site.lab, leaf, cable.port, is_pulled);
        }
    }

    fn next_fault(&mut self) -> Option<Fault> {
        if self.round.is_empty() {
            self.round = FAULTS.into();
            self.rng.shuffle(&mut self.round);
        }
        let is_free = |fault: &Fault| {
            self.present
                .iter()
                .all(|(one, _)| one.part() != fault.part())
        };
        let index = self.round.iter().position(is_free)?;
        Some(self.round.remove(index))
    }

    fn begin(&mut self, site: &mut Site, fault: Fault) {
        println!("          begin {fault:?}");
        *self.counts.entry(fault).or_default() += 1;
        if fault.part() == Part::Nats {
            // The last one must have caught up, or two would be missing.
            site.nats.leader();
            self.server = self.rng.usize(..site.nats.servers.len());
        }
        let (watchers, server) = (&mut site.watchers, &mut site.nats.servers[self.server]);
        match fault {
            Fault::SmKilled => site.lab.kill_sm_at(self.manager),
            Fault::SmStopped => site.lab.signal_sm(self.manager, Signal::STOP),
            Fault::DaemonKilled => watchers[0].daemon.process.kill(),
            Fault::DaemonTerminated => assert!(watchers[0].daemon.process.terminate().success()),
            Fault::DaemonStopped(one) => watchers[one].daemon.process.signal(Signal::STOP),
            Fault::DiskFull(one) => watchers[one].set_disk_full(true),
            Fault::HookFails(one) => watchers[one].set_hook_failing(true),
            Fault::WatcherUnlinked(one) => {
                site.fabric.set_pulled(&site.lab, WATCHERS[one], 1, true)
            }
            Fault::NatsKilled => server.process.kill(),
            Fault::NatsStopped => server.process.signal(Signal::STOP),
        }
    }

    fn end(&mut self, site: &mut Site, fault: Fault) {
        println!("          end {fault:?}");
        let (watchers, server) = (&mut site.watchers, &mut site.nats.servers[self.server]);
        match fault {
            Fault::SmKilled => {
                self.manager = MANAGERS[self.rng.usize(..MANAGERS.len())];
                site.lab.start_sm_at(self.manager, 0);
            }
            Fault::SmStopped => site.lab.signal_sm(self.manager, Signal::CONT),
            Fault::DaemonKilled | Fault::DaemonTerminated => watchers[0].restart(),
            Fault::DaemonStopped(one) => watchers[one].daemon.process.signal(Signal::CONT),
            Fault::DiskFull(one) => watchers[one].set_disk_full(false),
            Fault::HookFails(one) => watchers[one].set_hook_failing(false),
            Fault::WatcherUnlinked(one) => {
                site.fabric.set_pulled(&site.lab, WATCHERS[one], 1, false)
            }
            Fault::NatsKilled => server.restart(),
            Fault::NatsStopped => server.process.signal(Signal::CONT),
        }
    }
}
