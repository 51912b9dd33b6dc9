//! The two subnet managers: their starts, stops, failovers and sweeps.

use std::mem;
use std::time::Duration;

use sa_core::event::{Capabilities, LocalChange};
use sa_core::time::Instant;

use super::inform::Subscription;
use super::notice::Notice;
use super::report::Reports;
use super::{SmTask, Subnet};
use crate::ActCount;
use crate::topology::NodeId;

/// The packets that a heavy sweep sends for each port that it reaches, as it begins and as it ends.
/// OpenSM sends about 18 in all.
const DISCOVERY_PACKETS: usize = 10;
const CONFIGURATION_PACKETS: usize = 6;
/// How long a new master keeps routing, with its SA silent, after it has configured the ports.
const ROUTING_TIME: Duration = Duration::from_millis(150);

pub(super) struct Managers {
    /// The SM that is master, was until it stopped, or is about to be.
    pub master: Manager,
    pub standby: Manager,
    pub phase: Phase,
    pub paused: bool,
    /// Incremented at each stop, which cancels the tasks that the SM had scheduled.
    pub generation: u32,
    /// Whether the hardware has changed since the last sweep.
    pub stale: bool,
    /// Whether a link between switches has changed since then, so that some routes are broken.
    pub misrouted: bool,
    /// When the routes that the last sweep found broken work again.
    pub rerouted_at: Instant,
    sweeping: bool,
    /// The next sweep has nothing to compare with, and so announces nothing.
    lacks_baseline: bool,
    /// The master has reloaded its subscriptions.
    restored: bool,
}

pub(super) struct Manager {
    pub node: NodeId,
    /// Whether its process exists. If not, its host's kernel answers for it.
    pub running: bool,
    pub act_count: u32,
    pub subscriptions: Vec<Subscription>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    NoMaster,
    FirstSweep,
    Serving,
}

impl Managers {
    pub(super) fn new(nodes: [NodeId; 2]) -> Self {
        let [master, standby] = nodes.map(|node| Manager {
            node,
            running: true,
            act_count: 1_000_000,
            subscriptions: Vec::new(),
        });
        Self {
            master,
            standby,
            phase: Phase::Serving,
            paused: false,
            generation: 0,
            stale: false,
            misrouted: false,
            rerouted_at: Instant::ZERO,
            sweeping: false,
            lacks_baseline: false,
            restored: false,
        }
    }

    pub(super) fn is_serving(&self) -> bool {
        self.phase == Phase::Serving && !self.paused
    }
}

impl Subnet {
    /// Ends the master's role, and cancels its sweeps, Reports and transfers.
    fn end_mastership(&mut self) {
        let managers = &mut self.managers;
        managers.generation += 1;
        managers.phase = Phase::NoMaster;
        (managers.paused, managers.sweeping, managers.restored) = (false, false, false);
        self.reports = Reports::default();
        self.transfers.clear();
    }

    pub(super) fn stop_manager(&mut self) {
        self.end_mastership();
        let master = &mut self.managers.master;
        (master.running, master.act_count) = (false, 0);
        master.subscriptions.clear();
    }

    pub(super) fn restart_manager(&mut self, outage: Duration) {
        self.stop_manager();
        self.schedule_sm_task(outage, SmTask::Start);
    }

    pub(super) fn restart_with_database(&mut self, outage: Duration) {
        let saved = mem::take(&mut self.managers.master.subscriptions);
        self.restart_manager(outage);
        self.managers.master.subscriptions = saved;
        self.managers.restored = true;
    }

    pub(super) fn fail_over(&mut self, outage: Duration) {
        self.replicate();
        self.stop_manager();
        mem::swap(&mut self.managers.master, &mut self.managers.standby);
        self.schedule_sm_task(outage, SmTask::Start);
    }

    pub(super) fn hand_over(&mut self) {
        self.replicate();
        self.end_mastership();
        mem::swap(&mut self.managers.master, &mut self.managers.standby);
        self.begin_discovery();
    }

    /// opa-fm passes its subscriptions on to its successor. OpenSM does not.
    fn replicate(&mut self) {
        if self.config.is_omni_path() {
            let managers = &mut self.managers;
            managers.standby.subscriptions = mem::take(&mut managers.master.subscriptions);
        }
    }

    pub(super) fn resume_manager(&mut self) {
        if mem::take(&mut self.managers.paused) {
            self.request_sweep();
        }
    }

    pub(super) fn begin_discovery(&mut self) {
        let managers = &mut self.managers;
        managers.master.running = true;
        managers.phase = Phase::FirstSweep;
        (managers.sweeping, managers.lacks_baseline) = (true, true);
        self.schedule_sm_task(self.sweep_time(), SmTask::ConfigurePorts);
        self.schedule_sm_task(self.sweep_time() + ROUTING_TIME, SmTask::FinishSweep);
        self.schedule_periodic_sweep();
    }

    fn sweep_time(&self) -> Duration {
        let walk = Duration::from_micros(300) * self.nodes.ids().len() as u32;
        Duration::from_millis(20) + walk.min(Duration::from_secs(2))
    }

    pub(super) fn schedule_periodic_sweep(&mut self) {
        self.schedule_sm_task(self.config.sweep_interval, SmTask::PeriodicSweep);
    }

    /// Asks the switches whether anything changed, and sweeps in full only if so.
    pub(super) fn periodic_sweep(&mut self) {
        self.schedule_periodic_sweep();
        if !self.managers.paused {
            let switches = self.nodes.ids().filter(|&id| self.nodes[id].is_switch());
            self.count_activity(switches.filter(|&id| self.nodes[id].seen).count());
        }
        if self.managers.stale {
            self.request_sweep();
        }
    }

    pub(super) fn request_sweep(&mut self) {
        self.managers.stale = true;
        if self.managers.phase != Phase::NoMaster
            && !mem::replace(&mut self.managers.sweeping, true)
        {
            if !self.managers.paused {
                self.count_activity(DISCOVERY_PACKETS * self.reachable_ports());
            }
            self.schedule_sm_task(self.sweep_time(), SmTask::FinishSweep);
        }
    }

    fn reachable_ports(&self) -> usize {
        let master = self.managers.master.node;
        let is_reachable = |&id: &NodeId| self.nodes.connected(master, id);
        self.nodes.ids().filter(is_reachable).count()
    }

    /// The ActCount in a manager's SMInfo.
    pub(super) fn act_count(&self, manager: &Manager) -> u32 {
        let sa_packets = self.counters.requests + self.counters.segments;
        match self.config.act_count {
            ActCount::SmPackets => manager.act_count,
            ActCount::AllPackets => manager.act_count.wrapping_add(sa_packets as u32),
            ActCount::Milliseconds => (self.now.as_micros() / 1000) as u32,
            ActCount::Constant => 1,
        }
    }

    fn count_activity(&mut self, packets: usize) {
        let count = &mut self.managers.master.act_count;
        *count = count.wrapping_add(packets as u32);
    }

    /// Sets the master's LID on every reachable port, and activates the port.
    pub(super) fn configure_ports(&mut self) {
        if self.managers.paused {
            return;
        }
        let master = self.managers.master.node;
        let sm_lid = self.nodes[master].lid;
        let new_master = self.managers.phase == Phase::FirstSweep && !self.managers.restored;
        for id in self.nodes.ids() {
            if !self.nodes.connected(master, id) {
                continue;
            }
            let node = &mut self.nodes[id];
            let moved = mem::replace(&mut node.sm_lid, sm_lid) != sm_lid;
            let has_new_gid = mem::replace(&mut node.prefix, self.prefix) != self.prefix;
            let activated = !mem::replace(&mut node.active, true);
            let reregister = self.config.reregister
                && node
                    .capabilities
                    .contains(Capabilities::CLIENT_REREGISTRATION)
                && (new_master || moved || !node.seen);
            // As on real ports, the request to subscribe again comes before the port is active.
            let changes = [
                (moved, LocalChange::Sm),
                (has_new_gid, LocalChange::Gid),
                (reregister, LocalChange::Reregister),
                (activated, LocalChange::Active),
            ];
            for (_, change) in changes.into_iter().filter(|(happened, _)| *happened) {
                self.signal(id, change);
            }
        }
    }

    pub(super) fn finish_sweep(&mut self) {
        self.managers.sweeping = false;
        self.managers.stale = true;
        if self.managers.paused {
            return;
        }
        if !self.nodes.has_link(self.managers.master.node) {
            self.managers.lacks_baseline = true;
            return;
        }
        self.managers.phase = Phase::Serving;
        self.count_activity(CONFIGURATION_PACKETS * self.reachable_ports());
        if self.managers.misrouted {
            self.managers.rerouted_at = self.now + self.faults.rerouting;
        }
        self.configure_ports();
        let changed = self.record_sweep();
        let lacks_baseline = mem::take(&mut self.managers.lacks_baseline);
        for node in changed {
            let up = self.nodes[node].seen;
            let ended = if up {
                Vec::new()
            } else {
                self.drop_port_state(node)
            };
            if !lacks_baseline {
                self.announce(Notice::Port { node, up });
                ended.into_iter().for_each(|notice| self.announce(notice));
            }
        }
    }

    /// Updates the SM's view of the subnet at once, with no notices.
    pub(crate) fn sweep_silently(&mut self) {
        self.record_sweep();
    }

    /// Records which nodes are reachable, and returns those for which that has changed.
    fn record_sweep(&mut self) -> Vec<NodeId> {
        (self.managers.stale, self.managers.misrouted) = (false, false);
        self.nodes.sweep_cables();
        let master = self.managers.master.node;
        let differs = |&id: &NodeId| self.nodes[id].seen != self.nodes.connected(master, id);
        let changed: Vec<_> = self.nodes.ids().filter(differs).collect();
        for &id in &changed {
            let node = &mut self.nodes[id];
            node.deaths += u32::from(node.seen);
            node.seen = !node.seen;
        }
        changed
    }

    /// Drops a dead port's subscriptions, if so configured, and its groups. Returns the notices of
    /// the groups' deletion.
    fn drop_port_state(&mut self, node: NodeId) -> Vec<Notice> {
        if self.config.drop_subscriptions || self.config.is_omni_path() {
            let held = &mut self.managers.master.subscriptions;
            held.retain(|subscription| subscription.peer.node != node);
        }
        let mut ended = Vec::new();
        self.groups.retain(|&mgid, member| {
            let orphaned = *member == Some(node);
            ended.extend(orphaned.then_some(Notice::GroupOrphaned(mgid)));
            !orphaned
        });
        ended
    }
}
