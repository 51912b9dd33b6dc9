//! Which parts of a roster have changed since it was last saved.

use std::collections::BTreeSet;

use sa_core::id::Guid;

use super::View;
use crate::{Event, Kind, Origin};

/// The parts of a [`Roster`](super::Roster) that have changed since they were last saved.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Unsaved {
    /// The ports that are new, changed or removed.
    pub ports: BTreeSet<(Origin, Guid)>,
    /// Whether a view is new or removed, or its gap has opened or closed.
    pub views: bool,
    /// The switches that have a new or changed cable.
    pub switches: BTreeSet<(Origin, Guid)>,
    /// Whether cables of any other switch may have been moved or removed.
    pub cables: bool,
    /// Whether any incident has opened, spread or closed.
    pub incidents: bool,
}

impl Unsaved {
    pub(super) fn mark_event(&mut self, event: &Event, evicted: &[Guid]) {
        let key = |guid: &Guid| (event.origin.clone(), *guid);
        self.ports.extend(evicted.iter().map(key));
        self.cables |= !evicted.is_empty();
        match &event.kind {
            Kind::Gap { .. } | Kind::Synced { .. } => self.views = true,
            Kind::PortForgotten(_) => self.cables = true,
            Kind::CableUp(cable) | Kind::CableDown(cable) | Kind::CableState { cable, .. } => {
                self.switches.insert(key(&cable.switch_guid));
            }
            _ => {}
        }
        self.ports
            .extend(event.kind.peer().map(|peer| key(&peer.guid)));
    }

    pub(super) fn mark_view(&mut self, origin: &Origin, view: &View) {
        (self.views, self.cables) = (true, true);
        let keys = view.states().map(|(guid, _)| (origin.clone(), guid));
        self.ports.extend(keys);
    }
}
