//! What an earlier watcher left: its rosters, and subscriptions that it could not cancel.

use std::collections::BTreeMap;

use sa_core::driver::Link;
use sa_core::event as core;
use sa_core::time::Instant;

use super::event_sender::EventSender;
use super::port_driver::PortDriver;
use crate::event::Cable;
use crate::source::{Demand, Update};
use crate::{Node, NodeType, Options, Origin, State, Subscriber};

pub(super) struct RestoredState {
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

    /// Gives a driver that is about to watch the roster of its subnet, if there is one.
    ///
    /// That is one which lists the driver's own port. A device's name would not do: names move
    /// between boots, and every port of another subnet's roster would seem to have died.
    pub(super) fn give_roster<L: Link>(
        &mut self,
        driver: &mut PortDriver<L>,
        demand: &Demand,
        events: &mut EventSender,
    ) {
        if !demand.all_ports || driver.client.ports().next().is_some() {
            return;
        }
        let (own, to) = (driver.client.local_port().gid.guid(), &driver.origin);
        let is_ours = |nodes: &Vec<Node>| nodes.iter().any(|node| node.peer.guid == own);
        if self.rosters.get(to).is_some_and(|nodes| !is_ours(nodes)) {
            let device = format!("{} (former)", to.device).as_str().into();
            self.rename(
                to,
                Origin {
                    device,
                    port: to.port,
                },
                events,
            );
        }
        if !self.rosters.contains_key(to)
            && let Some((from, _)) = self.rosters.iter().find(|(_, nodes)| is_ours(nodes))
        {
            self.rename(&from.clone(), to.clone(), events);
        }
        let mut nodes = self.rosters.remove(to).unwrap_or_default();
        // A dead port's LID may have gone to a live one, which must keep it.
        nodes.sort_by_key(|node| node.state == State::Up);
        for Node {
            peer,
            node_type,
            state,
            ..
        } in nodes
        {
            // The name and type are left for the SA to tell again, and so come out as a row.
            let mut port = core::Port::new(peer.gid);
            port.lid = peer.lid;
            // But a cable between two switches is kept otherwise than one to an end port.
            port.node_type =
                (node_type == Some(NodeType::Switch)).then_some(sa_core::wire::NodeType::SWITCH);
            // Only an alias GUID has no NodeRecord, and so no type.
            port.node_guid = node_type.map(|_| peer.guid);
            let state = match state {
                State::Up => core::State::Up,
                State::Down => core::State::Down,
                State::Unknown => core::State::Unknown,
            };
            driver.client.remember(port, state);
            events
                .old_names
                .extend(peer.name.map(|name| (peer.guid, name)));
        }
        self.cables.retain(|(cable, state)| {
            let is_ours = driver.client.port(cable.switch_guid).is_some();
            if is_ours {
                driver
                    .client
                    .remember_cable(cable.into(), *state == State::Up);
            }
            !is_ours
        });
        self.cables.shrink_to_fit();
    }

    fn rename(&mut self, from: &Origin, to: Origin, events: &mut EventSender) {
        let nodes = self.rosters.remove(from).unwrap_or_default();
        self.rosters.insert(to.clone(), nodes);
        events.send(Update::HandOver {
            from: from.clone(),
            to,
        });
    }

    /// Passes each stranded queue pair to the driver on its port, standby or not.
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
