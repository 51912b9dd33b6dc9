//! Clients' queue pairs, and the unreliable transport between them and the managers.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use sa_core::driver::{Input, Signal};
use sa_core::event::LocalChange;
use sa_core::id::{Gid, Guid, Lid};
use sa_core::port::{Address, LinkState, Partitions, PortState};
use sa_core::time::Instant;
use sa_core::wire::{MANAGEMENT_QPN, MadBuf, performance};

use super::{Subnet, Task};
use crate::Error;
use crate::topology::NodeId;

/// Not 0, so that a client that does not read the SL from its port gets no answer.
const SM_SL: u8 = 2;
const FLIGHT_TIME: Duration = Duration::from_micros(20);
/// The SM sends no more than 100,000 datagrams a second.
const SEND_TIME: Duration = Duration::from_micros(10);
const WELL_KNOWN_SA_GUID: Guid = Guid(0x0200_0000_0000_0002);

/// Identifies a queue pair. Unlike its QPN, this is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QpId(u32);

/// A client's address, as the SA saw it on a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ClientAddress {
    pub node: NodeId,
    pub lid: Lid,
    pub qpn: u32,
    /// The GID by which it addressed the SA, if it used a GRH.
    pub sa_gid: Option<Gid>,
}

#[derive(Default)]
pub(super) struct Transport {
    qps: BTreeMap<QpId, Qp>,
    opened: u32,
    /// When the SM's port has sent all that it has been given.
    idle_at: Instant,
}

struct Qp {
    node: NodeId,
    qpn: u32,
    failed: bool,
    signals: VecDeque<Signal>,
    datagrams: VecDeque<(Address, Vec<u8>)>,
}

impl Qp {
    /// A signal that is already waiting is not queued again, so an idle link stays small.
    fn signal(&mut self, signal: Signal) {
        self.signals.retain(|&waiting| waiting != signal);
        self.signals.push_back(signal);
    }
}

impl Transport {
    fn on(&mut self, node: NodeId) -> impl Iterator<Item = &mut Qp> {
        let working = move |qp: &&mut Qp| qp.node == node && !qp.failed;
        self.qps.values_mut().filter(working)
    }

    fn working(&self, id: QpId) -> Result<&Qp, Error> {
        let qp = self.qps.get(&id).filter(|qp| !qp.failed);
        qp.ok_or(Error::DeviceFailed)
    }
}

impl Subnet {
    pub(crate) fn open_qp(&mut self, port: Guid, qpn: Option<u32>) -> Result<QpId, Error> {
        let node = self.nodes.with_guid(port).ok_or(Error::UnknownPort(port))?;
        if self.nodes[node].is_switch() {
            return Err(Error::NotAnAdapter(port));
        }
        let id = QpId(self.transport.opened);
        self.transport.opened += 1;
        let qp = Qp {
            node,
            qpn: qpn.unwrap_or(0x1_0048 + id.0) & 0xff_ffff,
            failed: false,
            signals: VecDeque::new(),
            datagrams: VecDeque::new(),
        };
        self.transport.qps.insert(id, qp);
        Ok(id)
    }

    pub(crate) fn close_qp(&mut self, id: QpId) {
        self.transport.qps.remove(&id);
    }

    pub(crate) fn port_state(&self, id: QpId) -> Result<PortState, Error> {
        let qp = self.transport.working(id)?;
        let node = &self.nodes[qp.node];
        let mut state = PortState::default();
        state.dialect = self.config.dialect;
        state.link = match (node.active, self.nodes.has_link(qp.node)) {
            (true, _) => LinkState::Active,
            (false, true) => LinkState::Initializing,
            (false, false) => LinkState::Down,
        };
        state.gid = node.gid();
        state.lid = node.lid;
        state.sm_lid = node.sm_lid;
        state.sm_sl = SM_SL;
        state.subnet_timeout = 18;
        state.grh_required = self.config.grh_required;
        state.partitions = Partitions::from_table(node.pkeys.iter().copied());
        state.qpn = qp.qpn;
        state.receives = self.config.receives();
        Ok(state)
    }

    pub(crate) fn qp_has_input(&self, id: QpId) -> bool {
        let is_idle = |qp: &Qp| qp.signals.is_empty() && qp.datagrams.is_empty();
        !self.transport.working(id).is_ok_and(is_idle)
    }

    pub(crate) fn qp_receive(
        &mut self,
        id: QpId,
        buf: &mut MadBuf,
    ) -> Result<Option<Input>, Error> {
        let qp = self.transport.qps.get_mut(&id).ok_or(Error::DeviceFailed)?;
        if let Some(signal) = qp.signals.pop_front() {
            return Ok(Some(Input::Signal(signal)));
        }
        if qp.failed {
            return Err(Error::DeviceFailed);
        }
        Ok(qp.datagrams.pop_front().map(|(from, mad)| {
            buf.set(&mad);
            Input::Datagram(from)
        }))
    }

    pub(crate) fn qp_send(&mut self, id: QpId, to: &Address, mad: &[u8]) -> Result<(), Error> {
        let qp = self.transport.working(id)?;
        let from = ClientAddress {
            node: qp.node,
            lid: self.nodes[qp.node].lid,
            qpn: qp.qpn,
            sa_gid: to.gid,
        };
        if let Some(node) = self
            .route(from.lid, to)
            .filter(|_| self.can_send_mads(from.node))
        {
            for arrival in self.arrivals(self.now) {
                if mad.get(1) == Some(&performance::CLASS) {
                    self.schedule_task(arrival, Task::ToPort(from, node, mad.to_vec()));
                } else if to.sl == SM_SL {
                    self.schedule_task(arrival, Task::ToManager(from, node, mad.to_vec()));
                }
            }
        }
        Ok(())
    }

    /// The node whose QP 1 `to` names, if it is written as this fabric requires.
    fn route(&self, from: Lid, to: &Address) -> Option<NodeId> {
        let guid = to.gid.map(Gid::guid);
        let node = if from.is_extended() {
            // A local route header holds 16 bits; the GRH carries the whole LID.
            let guid = guid.filter(|guid| guid.0 >> 40 == 0x00_066a)?;
            self.nodes.with_lid(Lid(guid.0 as u32))?
        } else {
            let by_lid = self.nodes.with_lid(to.lid)?;
            let names_it = [WELL_KNOWN_SA_GUID, self.nodes[by_lid].guid].map(Some);
            let plain = guid.is_none() && !self.config.grh_required;
            (plain || names_it.contains(&guid)).then_some(by_lid)?
        };
        (to.qpn == MANAGEMENT_QPN).then_some(node)
    }

    /// There are no routing tables here. From a change between switches until the SM has
    /// rerouted, every third adapter counts as routed over it, unless it shares the sender's switch.
    pub(super) fn is_misrouted(&self, from: NodeId, to: NodeId) -> bool {
        let switch = |node| self.nodes.links(node).next().map(|(_, cable)| cable.peer);
        let node = &self.nodes[to];
        (self.managers.misrouted || self.now < self.managers.rerouted_at)
            && !node.is_switch()
            && node.lid.0.is_multiple_of(3)
            && switch(from) != switch(to)
    }

    /// Whether the port is active and in the default partition.
    fn can_send_mads(&self, node: NodeId) -> bool {
        let node = &self.nodes[node];
        node.active && node.pkeys.iter().any(|pkey| pkey.partition() == 0x7fff)
    }

    /// When the copies of a datagram that leaves at `departure` arrive: none, one or two.
    pub(super) fn arrivals(&mut self, departure: Instant) -> Vec<Instant> {
        let faults = self.faults;
        let copies = 1 + usize::from(self.with_chance(faults.duplicate));
        let mut arrivals = Vec::new();
        for _ in 0..copies {
            if !self.with_chance(faults.loss) {
                let longest = u64::try_from(faults.reorder_delay.as_micros()).unwrap_or(u64::MAX);
                let held = match self.with_chance(faults.reorder) {
                    true => Duration::from_micros(self.rng.u64(..=longest)),
                    false => Duration::ZERO,
                };
                arrivals.push(departure + FLIGHT_TIME + faults.delay + held);
            }
        }
        arrivals
    }

    pub(super) fn send_to_client(&mut self, from: NodeId, to: ClientAddress, mad: &[u8]) {
        let departure = self.transport.idle_at.max(self.now) + SEND_TIME;
        self.transport.idle_at = departure;
        for arrival in self.arrivals(departure) {
            self.schedule_task(arrival, Task::ToClient(from, to, mad.to_vec()));
        }
    }

    pub(super) fn arrive_at_manager(&mut self, from: ClientAddress, to: NodeId, mad: &[u8]) {
        if self.nodes[to].active && self.nodes.connected(from.node, to) {
            self.serve(from, to, mad);
        }
    }

    pub(super) fn arrive_at_client(&mut self, from: NodeId, to: ClientAddress, mad: Vec<u8>) {
        let reachable = self.nodes[to.node].lid == to.lid && self.nodes.connected(from, to.node);
        let is_lost = !self.faults.rerouting.is_zero() && self.is_misrouted(from, to.node);
        if !reachable || is_lost || !self.can_send_mads(to.node) {
            return;
        }
        let sender = Address {
            lid: Lid(self.nodes[from].lid.0 & 0xffff),
            qpn: MANAGEMENT_QPN,
            sl: SM_SL,
            gid: to.sa_gid,
        };
        // Use the newest, since a QPN that a `BareSa` was given may already be in use.
        let Some(qp) = self
            .transport
            .on(to.node)
            .filter(|qp| qp.qpn == to.qpn)
            .last()
        else {
            return;
        };
        if qp.datagrams.len() < self.config.receives() as usize {
            qp.datagrams.push_back((sender, mad));
        } else {
            self.counters.overruns += 1;
            qp.signal(Signal::Overrun);
        }
    }

    pub(super) fn signal(&mut self, node: NodeId, change: LocalChange) {
        for qp in self.transport.on(node) {
            qp.signal(Signal::Port(change));
        }
    }

    pub(super) fn reset_qps(&mut self, node: NodeId) {
        for qp in self.transport.on(node) {
            qp.datagrams.clear();
            qp.signal(Signal::QpError);
        }
    }

    pub(super) fn fail_qps(&mut self, node: NodeId) {
        for qp in self.transport.on(node) {
            qp.signal(Signal::Port(LocalChange::Fatal));
            qp.failed = true;
        }
    }
}
