//! One subnet: its hardware, its managers, and its queue of scheduled tasks.
//!
//! Each file here adds one of the subnet's jobs to [`Subnet`].

mod apply;
mod inform;
mod manager;
mod notice;
mod performance;
mod query;
mod rates;
mod record;
mod report;
mod rmpp;
mod serve;
mod transport;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use fastrand::Rng;
use sa_core::id::{Gid, Guid};
use sa_core::time::Instant;

use self::manager::Managers;
use self::report::Reports;
use self::rmpp::{Transfer, TransferId};
pub(crate) use self::transport::QpId;
use self::transport::{ClientAddress, Transport};
use crate::topology::{NodeId, Topology};
use crate::{Action, Config, Counters, Faults, PortView, Settings, layout};

pub(crate) struct Subnet {
    pub config: Config,
    pub now: Instant,
    pub counters: Counters,
    /// Ordered by due time, and then in the order of scheduling.
    tasks: BTreeMap<(Instant, u64), Task>,
    scheduled: u64,
    rng: Rng,
    faults: Faults,
    settings: Settings,
    /// The subnet prefix that the SMs are configured with.
    prefix: u64,
    nodes: Topology,
    local_ports: Vec<NodeId>,
    aliases: HashMap<Guid, NodeId>,
    /// Each multicast group, and the port whose death ends it.
    groups: BTreeMap<Gid, Option<NodeId>>,
    transport: Transport,
    managers: Managers,
    reports: Reports,
    transfers: HashMap<TransferId, Transfer>,
}

enum Task {
    Act(Action),
    /// A datagram arrives at this node's QP 1.
    ToManager(ClientAddress, NodeId, Vec<u8>),
    /// A performance management datagram arrives at this node.
    ToPort(ClientAddress, NodeId, Vec<u8>),
    /// A datagram from this node's QP 1 arrives.
    ToClient(NodeId, ClientAddress, Vec<u8>),
    /// Ignored unless the SM is still in this generation.
    Manager(u32, SmTask),
}

/// A task that an SM has scheduled.
enum SmTask {
    Start,
    ConfigurePorts,
    FinishSweep,
    PeriodicSweep,
    RetransmitReport(u64),
    RetransmitSegments(TransferId),
}

impl Subnet {
    pub(crate) fn new(config: &Config, nth: u32) -> Self {
        let layout = layout::build(config, nth);
        let mut subnet = Self {
            config: config.clone(),
            now: Instant::ZERO,
            counters: Counters::default(),
            tasks: BTreeMap::new(),
            scheduled: 0,
            rng: Rng::with_seed(config.seed ^ u64::from(nth) << 56),
            faults: Faults::default(),
            settings: Settings::default(),
            prefix: Gid::DEFAULT_PREFIX,
            nodes: layout.topology,
            local_ports: layout.local_ports,
            aliases: HashMap::new(),
            groups: BTreeMap::new(),
            transport: Transport::default(),
            managers: Managers::new(layout.managers),
            reports: Reports::default(),
            transfers: HashMap::new(),
        };
        subnet.schedule_periodic_sweep();
        subnet
    }

    pub(crate) fn advance(&mut self, now: Instant) {
        while let Some(next) = self.tasks.first_entry().filter(|next| next.key().0 <= now) {
            let ((due, _), task) = next.remove_entry();
            self.now = due;
            match task {
                Task::Act(action) => self.apply(action),
                Task::ToManager(from, to, mad) => self.arrive_at_manager(from, to, &mad),
                Task::ToPort(from, to, mad) => self.arrive_at_port(from, to, mad),
                Task::ToClient(from, to, mad) => self.arrive_at_client(from, to, mad),
                Task::Manager(generation, sm_task) if generation == self.managers.generation => {
                    self.run_sm_task(sm_task)
                }
                Task::Manager(..) => {}
            }
        }
        self.now = self.now.max(now);
    }

    fn run_sm_task(&mut self, sm_task: SmTask) {
        match sm_task {
            SmTask::Start => self.begin_discovery(),
            SmTask::ConfigurePorts => self.configure_ports(),
            SmTask::FinishSweep => self.finish_sweep(),
            SmTask::PeriodicSweep => self.periodic_sweep(),
            SmTask::RetransmitReport(tid) => self.retransmit_report(tid),
            SmTask::RetransmitSegments(id) => self.retransmit_segments(id),
        }
    }

    pub(crate) fn poll_at(&self) -> Instant {
        let idle = self.now + Duration::from_secs(3600);
        self.tasks.keys().next().map_or(idle, |&(due, _)| due)
    }

    pub(crate) fn schedule(&mut self, after: Duration, action: Action) {
        self.schedule_task(self.now + after, Task::Act(action));
    }

    fn schedule_sm_task(&mut self, after: Duration, sm_task: SmTask) {
        self.schedule_task(
            self.now + after,
            Task::Manager(self.managers.generation, sm_task),
        );
    }

    fn schedule_task(&mut self, due: Instant, task: Task) {
        self.scheduled += 1;
        self.tasks.insert((due, self.scheduled), task);
    }

    fn with_chance(&mut self, chance: f64) -> bool {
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
