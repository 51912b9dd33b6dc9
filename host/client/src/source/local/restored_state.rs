//! What an earlier run left: its rosters, and subscriptions that it could not cancel.

use std::collections::BTreeMap;

use sa_core::driver::Link;
use sa_core::event as core;
use sa_core::id::Guid;
use sa_core::subnet::{SavedRoster, choose_saved};
use sa_core::time::Instant;

use super::event_sender::EventSender;
use super::port_driver::PortDriver;
use crate::event::Cable;
use crate::source::{Demand, Update};
use crate::{Node, NodeType, Options, Origin, State, Subscriber};

pub(super) struct RestoredState {
    /// The saved rosters that no watcher has been given.
    rosters: BTreeMap<Origin, Vec<Node>>,
    cables: Vec<(Cable, State)>,
    stranded: Vec<Subscriber>,
}

impl RestoredState {
    pub(super) fn take_from(options: &mut Options) -> Self {
        Self {
            rosters: std::mem::take(&mut options.remembered),
            cables: std::mem::take(&mut options.remembered_cables),
            stranded: std::mem::take(&mut options.stranded),
        }
    }

    /// Whether some saved roster lists `port` and none of `others`.
    pub(super) fn has_roster_without(&self, port: Guid, others: &[Guid]) -> bool {
        let lists = |nodes: &[Node], guid| state_of(nodes, guid).is_some();
        let mut rosters = self.rosters.values();
        rosters.any(|nodes| lists(nodes, port) && !others.iter().any(|&other| lists(nodes, other)))
    }

    /// Gives a port that is about to watch its saved roster and cables, if there are any.
    pub(super) fn restore<L: Link>(
        &mut self,
        driver: &mut PortDriver<L>,
        demand: &Demand,
        events: &mut EventSender,
    ) {
        let (client, origin) = (&mut driver.client, &driver.origin);
        if !demand.all_ports || client.ports().next().is_some() {
            return;
        }
        let nodes = self.take_roster(client.local_port().gid.guid(), origin, events);
        // A dead port's LID may have gone to a live one, which must keep it.
        let (live, others): (Vec<_>, Vec<_>) =
            nodes.iter().partition(|node| node.state == State::Up);
        for node in others.into_iter().chain(live) {
            client.restore(core_port(node), node.state.into());
            let name = node.peer.name.clone().map(|name| (node.peer.guid, name));
            events.converter.saved_names.extend(name);
        }
        let has_end = |(guid, _): &(Guid, u8)| client.port(*guid).is_some();
        let is_ours = |(cable, _): &&(Cable, State)| cable.ends().iter().all(has_end);
        let cables: Vec<_> = self.cables.iter().filter(is_ours).cloned().collect();
        for (cable, state) in &cables {
            client.remember_cable(cable.into(), *state == State::Up);
        }
        // Another saved roster may be of the same subnet, and so have the same cables.
        if self.rosters.is_empty() {
            self.cables = Vec::new();
        }
        if !nodes.is_empty() {
            events.send(Update::Restored {
                origin: origin.clone(),
                ports: nodes,
                cables,
            });
        }
    }

    /// Takes the roster of the local port `own`, and moves it to `origin`.
    fn take_roster(&mut self, own: Guid, origin: &Origin, events: &mut EventSender) -> Vec<Node> {
        let chosen = choose_saved(self.rosters.iter().map(|(name, nodes)| {
            let saved = SavedRoster {
                own_state: state_of(nodes, own).map(Into::into),
                has_same_name: name == origin,
            };
            (name.clone(), saved)
        }));
        if chosen.as_ref() != Some(origin) {
            if self.rosters.contains_key(origin) {
                let mut former = origin.clone();
                while self.rosters.contains_key(&former) {
                    former = former.former();
                }
                self.rename(origin.clone(), former, events);
            }
            if let Some(from) = chosen {
                self.rename(from, origin.clone(), events);
            }
        }
        self.rosters.remove(origin).unwrap_or_default()
    }

    fn rename(&mut self, from: Origin, to: Origin, events: &mut EventSender) {
        let nodes = self.rosters.remove(&from).unwrap_or_default();
        self.rosters.insert(to.clone(), nodes);
        events.send(Update::HandOver { from, to });
    }

    /// Passes each stranded queue pair to the driver of its port, standby or not.
    pub(super) fn cancel_stranded<L: Link>(
        &mut self,
        now: Instant,
        drivers: &mut [PortDriver<L>],
        demand: &Demand,
    ) {
        if demand.traps.is_empty() {
            return;
        }
        self.stranded.retain(|old| {
            let is_on =
                |driver: &&mut PortDriver<L>| driver.client.local_port().gid.guid() == old.guid;
            let Some(driver) = drivers.iter_mut().find(is_on) else {
                return true;
            };
            driver.client.cancel_stranded(now, old.qpn, &demand.traps);
            driver.is_due = true;
            false
        });
    }
}

fn state_of(nodes: &[Node], guid: Guid) -> Option<State> {
    let node = nodes.iter().find(|node| node.peer.guid == guid)?;
    Some(node.state)
}

/// Leaves out the name, which may be from a node-name-map. The SA gives a live port's again.
fn core_port(node: &Node) -> core::Port {
    let mut port = core::Port::new(node.peer.gid);
    port.lid = node.peer.lid;
    port.is_alias = node.is_alias;
    port.node_type = match node.node_type {
        Some(NodeType::Ca) => Some(sa_core::wire::NodeType::CA),
        Some(NodeType::Switch) => Some(sa_core::wire::NodeType::SWITCH),
        Some(NodeType::Router) => Some(sa_core::wire::NodeType::ROUTER),
        _ => None,
    };
    port
}
