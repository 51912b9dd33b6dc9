//! What is left of the saved roster once the source has synced.

use ibwatch_client::{Guid, Kind, Origin, State};

use super::Pipeline;

impl Pipeline {
    /// Merges into `origin` each saved view of its subnet that no local port has claimed, as after
    /// an adapter was replaced. Nobody has asked the SA about the ports that only such a view has.
    pub(super) fn absorb_dormant(&mut self, origin: &Origin) {
        for (old, view) in self.roster.views.clone() {
            let is_shared = |guid: &Guid| self.roster.port(origin, *guid).is_some();
            if old == *origin || !view.dormant || !view.ports.keys().any(is_shared) {
                continue;
            }
            let missing = view.ports.iter().filter(|(guid, _)| !is_shared(guid));
            for mut node in missing
                .map(|(_, port)| port.node.clone())
                .collect::<Vec<_>>()
            {
                if node.state == State::Up {
                    node.state = State::Unknown;
                }
                self.emit(self.event(origin.clone(), Kind::PortState(node)));
            }
            self.emit(self.event(old, Kind::retired()));
        }
    }

    /// A source that cannot be given the saved roster, such as a DPU agent, says nothing of a port
    /// that has gone. That port must not stay up.
    pub(super) fn doubt_unconfirmed(&mut self, origin: &Origin) {
        for guid in std::mem::take(&mut self.unconfirmed) {
            match self.roster.port(origin, guid).map(|port| port.node.clone()) {
                Some(mut node) => {
                    node.state = State::Unknown;
                    self.emit(self.event(origin.clone(), Kind::PortState(node)));
                }
                None => _ = self.unconfirmed.insert(guid),
            }
        }
    }
}
