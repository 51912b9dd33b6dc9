//! What must be told before `synced`: the ports that are gone, and those that are listed.

use super::{Mirror, Phase, View};
use crate::event::{PortChange, UnknownCause};
use crate::source::Update;
use crate::{Event, Gid, Guid, Kind, Node, Origin, Peer, State};

impl Mirror {
    /// Tells what has become complete, or else gives the listed ports that the SA must first be
    /// asked about, for [`judge`](Self::judge).
    pub(in crate::source::socket) fn settle(&mut self) -> Vec<Guid> {
        let is_due = |view: &View| view.synced.is_some() && view.owes_synced;
        let is_synced = self.is_synced();
        if self.phase == Phase::Live
            && (self.views.values().any(is_due) || is_synced && self.owes_settled)
        {
            self.drop_unconfirmed();
            let unknown = |guid: &Guid| {
                self.roster.node(*guid).is_none() && !self.verdicts.contains_key(guid)
            };
            let doubts: Vec<_> = self.demand.ports.iter().copied().filter(unknown).collect();
            if !doubts.is_empty() {
                return doubts;
            }
            self.tell_listed_deaths();
            for origin in self.views.keys().cloned().collect::<Vec<_>>() {
                if is_due(&self.views[&origin]) {
                    self.tell_synced(&origin);
                }
            }
        }
        if self.owes_settled && (self.is_synced() || self.demand.is_empty()) {
            self.owes_settled = false;
            self.updates.push(Update::Settled);
        }
        Vec::new()
    }

    /// Takes what the SA has said of a port that [`settle`](Self::settle) gave.
    pub(in crate::source::socket) fn judge(
        &mut self,
        guid: Guid,
        state: State,
        cause: UnknownCause,
    ) {
        if self.roster.node(guid).is_some() || !self.demand.ports.contains(&guid) {
            return;
        }
        let prefix = self
            .roster
            .nodes()
            .next()
            .map(|node| node.peer.gid.prefix());
        let peer = Peer::new(Gid::new(prefix.unwrap_or(Gid::DEFAULT_PREFIX), guid));
        let kind = match state {
            State::Up => Kind::PortState(Node::new(peer, state)),
            State::Down => Kind::PortDown(PortChange::new(peer, None)),
            State::Unknown => Kind::PortUnknown { peer, cause },
        };
        self.verdicts.insert(guid, state);
        self.updates
            .push(Update::Event(self.event(&self.first_origin(), kind)));
    }

    /// What a synced daemon has not spoken of, it does not know.
    fn drop_unconfirmed(&mut self) {
        for (origin, guids) in std::mem::take(&mut self.unconfirmed) {
            match self.views.get(&origin) {
                Some(View {
                    synced: Some(_), ..
                }) => {
                    let rows = self.roster.nodes_of(&origin);
                    let gone: Vec<_> = rows
                        .filter(|node| guids.contains(&node.peer.guid))
                        .collect();
                    for node in gone {
                        self.tell(self.event(&origin, Kind::PortForgotten(node.peer)));
                    }
                }
                _ if guids.len() == self.roster.nodes_of(&origin).count() => self.retire(origin),
                _ => _ = self.unconfirmed.insert(origin, guids),
            }
        }
    }

    fn tell_listed_deaths(&mut self) {
        for guid in std::mem::take(&mut self.newly_listed) {
            if let Some(node) = self
                .roster
                .node(guid)
                .filter(|node| node.state == State::Down)
            {
                let sees = |origin: &&Origin| self.roster.nodes_of(origin).any(|row| row == node);
                let origin = match self.views.len() {
                    1 => None,
                    _ => self.views.keys().find(sees).cloned(),
                };
                let origin = origin.unwrap_or_else(|| self.first_origin());
                self.tell(self.event(&origin, Kind::PortDown(PortChange::new(node.peer, None))));
            }
        }
    }

    fn tell_synced(&mut self, origin: &Origin) {
        let up = (self.roster.nodes_of(origin)).filter(|node| node.state == State::Up);
        let ports = up.count() as u32;
        self.has_baseline = true;
        let view = self.view(origin);
        view.owes_synced = false;
        let ours = view
            .blind_since
            .take()
            .and_then(|since| since.elapsed().ok());
        let changes = std::mem::take(&mut view.changes);
        let blind = match (ours, view.synced.as_ref()) {
            // The daemon may know that the trouble began before it was noticed.
            (
                Some(ours),
                Some(Event {
                    kind: Kind::Synced { blind, .. },
                    journal_seq: Some(_),
                    ..
                }),
            ) => ours.max(*blind),
            _ => ours.unwrap_or_default(),
        };
        let mut synced = self.event(
            origin,
            Kind::Synced {
                ports,
                changes,
                blind,
            },
        );
        synced.journal_seq = self.seq;
        self.updates.push(Update::Event(synced));
    }
}
