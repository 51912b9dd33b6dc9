//! Retiring ports that will not come back.

use std::collections::BTreeMap;

use ibwatch_client::{Kind, Peer, State, Target};

use super::Pipeline;
use crate::error::{Error, Result};
use crate::roster::merged;

impl Pipeline {
    /// Retires the ports that `targets` name, but for those that are up. Nothing is retired
    /// unless each target names such a port.
    pub(crate) fn forget(&mut self, targets: &[Target]) -> Result<Vec<Peer>> {
        let ports = merged(&self.roster.views);
        let mut doomed = BTreeMap::new();
        for target in targets {
            let named: Vec<_> = match target.guid() {
                Some(guid) => ports.get(&guid).into_iter().collect(),
                None => (ports
                    .values()
                    .filter(|(port, _)| target.matches(&port.node.peer)))
                .collect(),
            };
            // A port that was up before a gap is probably up still, unless its subnet is gone.
            let is_up = |guid| {
                let mut views = self.roster.views.values().filter(|view| !view.dormant);
                views.any(|view| {
                    view.ports
                        .get(guid)
                        .is_some_and(|port| port.node.state == State::Up)
                })
            };
            let peers = named.iter().map(|(port, _)| &port.node.peer);
            let peers: Vec<_> = peers.filter(|peer| !is_up(&peer.guid)).collect();
            if peers.is_empty() {
                return Err(Error::CannotForget {
                    target: target.clone(),
                    up: !named.is_empty(),
                });
            }
            doomed.extend(peers.into_iter().map(|peer| (peer.guid, peer.clone())));
        }
        for origin in self.roster.views.keys().cloned().collect::<Vec<_>>() {
            for peer in doomed.values() {
                if self.roster.port(&origin, peer.guid).is_some() {
                    self.emit(self.event(origin.clone(), Kind::PortForgotten(peer.clone())));
                }
            }
            let view = &self.roster.views[&origin];
            if view.dormant && view.ports.is_empty() {
                self.emit(self.event(origin, Kind::retired()));
            }
        }
        self.flush();
        Ok(doomed.into_values().collect())
    }
}
