//! One subnet: its hardware, its managers, and the agenda of all that is yet to happen.
//!
//! Each file here adds one of the subnet's jobs to [`Subnet`].

mod act;
mod inform;
mod manager;
mod notice;
mod performance;
mod query;
mod record;
mod report;
mod rmpp;
mod serve;
mod transport;

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use sa_core::id::{Gid, Guid};
use sa_core::time::Instant;

use self::manager::Managers;
use self::report::Reports;
use self::rmpp::{Transfer, TransferId};
pub(crate) use self::transport::QpId;
use self::transport::{Peer, Transport};
use crate::topology::{NodeId, Topology};
use crate::{Action, Config, Counters, Faults, PortView, layout};

pub(crate) struct Subnet {
    pub config: Config,
    pub now: Instant,
    pub counters: Counters,
    /// By time, and then in the order of planning.
    agenda: BTreeMap<(Instant, u64), Task>,
    planned: u64,
    rng: Rng,
    faults: Faults,
    nodes: Topology,
    local_ports: Vec<NodeId>,
    aliases: BTreeMap<Guid, NodeId>,
    /// Each multicast group, and the port whose death ends it.
    groups: BTreeMap<Gid, Option<NodeId>>,
    transport: Transport,
    managers: Managers,
    reports: Reports,
    transfers: BTreeMap<TransferId, Transfer>,
}

enum Task {
    Act(Action),
    /// A datagram arrives at this node's QP 1.
    ToManager(Peer, NodeId, Vec<u8>),
    /// A performance management datagram arrives at this node.
    ToPort(Peer, NodeId, Vec<u8>),
    /// A datagram from this node's QP 1 arrives.
    ToClient(NodeId, Peer, Vec<u8>),
    /// Void unless the SM is still in this life.
    Manager(u32, Chore),
}

/// What an SM plans to do.
enum Chore {
    Start,
    ClaimPorts,
    FinishSweep,
    PeriodicSweep,
    RepeatReport(u64),
    RepeatSegments(TransferId),
}

impl Subnet {
    pub(crate) fn new(config: &Config, nth: u32) -> Self {
        let layout = layout::build(config, nth);
        let mut subnet = Self {
            config: config.clone(),
            now: Instant::ZERO,
            counters: Counters::default(),
            agenda: BTreeMap::new(),
            planned: 0,
            rng: Rng::with_seed(config.seed ^ u64::from(nth) << 56),
            faults: Faults::default(),
            nodes: layout.topology,
            local_ports: layout.local_ports,
            aliases: BTreeMap::new(),
            groups: BTreeMap::new(),
            transport: Transport::default(),
            managers: Managers::new(layout.managers),
            reports: Reports::default(),
            transfers: BTreeMap::new(),
        };
        subnet.plan_periodic_sweep();
        subnet
    }

    pub(crate) fn advance(&mut self, now: Instant) {
        while let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 <= now) {
            let ((due, _), task) = next.remove_entry();
            self.now = due;
            match task {
                Task::Act(action) => self.apply(action),
                Task::ToManager(from, to, mad) => self.arrive_at_manager(from, to, &mad),
                Task::ToPort(from, to, mad) => self.arrive_at_port(from, to, mad),
                Task::ToClient(from, to, mad) => self.arrive_at_client(from, to, mad),
                Task::Manager(life, chore) if life == self.managers.life => self.do_chore(chore),
                Task::Manager(..) => {}
            }
        }
        self.now = self.now.max(now);
    }

    fn do_chore(&mut self, chore: Chore) {
        match chore {
            Chore::Start => self.begin_discovery(),
            Chore::ClaimPorts => self.claim_ports(),
            Chore::FinishSweep => self.finish_sweep(),
            Chore::PeriodicSweep => self.periodic_sweep(),
            Chore::RepeatReport(tid) => self.repeat_report(tid),
            Chore::RepeatSegments(id) => self.repeat_segments(id),
        }
    }

    pub(crate) fn poll_at(&self) -> Instant {
        let idle = self.now + Duration::from_secs(3600);
        self.agenda.keys().next().map_or(idle, |&(due, _)| due)
    }

    pub(crate) fn plan(&mut self, after: Duration, action: Action) {
        self.plan_task(self.now + after, Task::Act(action));
    }

    fn plan_chore(&mut self, after: Duration, chore: Chore) {
        self.plan_task(self.now + after, Task::Manager(self.managers.life, chore));
    }

    fn plan_task(&mut self, due: Instant, task: Task) {
        self.planned += 1;
        self.agenda.insert((due, self.planned), task);
    }

    fn happens(&mut self, chance: f64) -> bool {
        chance > 0.0 && self.rng.f64() < chance
    }

    pub(crate) fn ports(&self) -> impl Iterator<Item = PortView> {
        self.nodes.ids().map(|id| self.view(id))
    }

    pub(crate) fn local_ports(&self) -> impl Iterator<Item = PortView> {
        self.local_ports.iter().map(|&id| self.view(id))
    }

    pub(crate) fn port(&self, guid: Guid) -> Option<PortView> {
        self.nodes.with_guid(guid).map(|id| self.view(id))
    }

    pub(crate) fn manager_port(&self) -> PortView {
        self.view(self.managers.master.node)
    }

    fn view(&self, id: NodeId) -> PortView {
        let node = &self.nodes[id];
        PortView {
            guid: node.guid,
            gid: node.gid(),
            lid: node.lid,
            name: node.name,
            node_type: node.kind,
            up: node.seen,
            deaths: node.deaths,
        }
    }
}
