//! What a program needs in order to save a roster, restore it, and pass it on.

use std::time::SystemTime;

use super::{Roster, SyncState, Unsaved, View};
use crate::event::{Cable, Incident, Rates};
use crate::{Event, Kind, Node, Origin, State};

#[doc(hidden)]
impl Roster {
    /// An empty roster whose views count as being in a gap until their first `synced`.
    pub fn for_relay() -> Self {
        Self {
            views_start_pending: true,
            ..Self::default()
        }
    }

    /// Every view, dormant ones too.
    pub fn views(&self) -> impl Iterator<Item = (&Origin, &View)> + Clone {
        self.views.iter()
    }

    /// The views that are not dormant.
    pub fn active_views(&self) -> impl Iterator<Item = (&Origin, &View)> + Clone {
        self.views().filter(|(_, view)| !view.is_dormant())
    }

    /// The view of one watching port.
    pub fn view(&self, origin: &Origin) -> Option<&View> {
        self.views.get(origin)
    }

    /// The highest id that any incident has had; zero if there has been none.
    pub fn last_incident_id(&self) -> u64 {
        self.last_incident_id
    }

    /// Adds a dormant view from an earlier run. Each port comes with its
    /// [last verdict](View::last_verdict).
    pub fn restore_view(
        &mut self,
        origin: &Origin,
        gap_since: Option<SystemTime>,
        ports: impl IntoIterator<Item = (Node, State)>,
    ) {
        let view = self.view_mut(origin);
        (view.sync, view.gap_since, view.is_dormant) = (SyncState::Pending, gap_since, true);
        for (node, last_verdict) in ports {
            let earlier = (last_verdict != node.state).then(|| Node {
                state: last_verdict,
                ..node.clone()
            });
            for node in earlier.into_iter().chain([node]) {
                view.apply(&Event::new(origin.clone(), Kind::PortState(node)));
            }
        }
    }

    /// Adds cables from an earlier run, each to every view that has both of its ends.
    pub fn restore_cables(&mut self, cables: impl IntoIterator<Item = (Cable, State, Rates)>) {
        for (cable, state, rates) in cables {
            for (origin, view) in &mut self.views {
                if cable
                    .ends()
                    .iter()
                    .all(|(guid, _)| view.state(*guid).is_some())
                {
                    let row = Kind::cable_row(cable.clone(), state, rates);
                    view.apply(&Event::new(origin.clone(), row));
                }
            }
        }
    }

    /// Adds the open incidents of an earlier run, and the highest id that it used.
    pub fn restore_incidents(&mut self, open: impl IntoIterator<Item = Incident>, last_id: u64) {
        self.last_incident_id = last_id.max(self.last_incident_id);
        open.into_iter()
            .for_each(|incident| self.apply_incident(&incident));
    }

    /// Chooses whether new views are in a gap until their first `synced`.
    pub(crate) fn start_views_pending(&mut self, are_pending: bool) {
        self.views_start_pending = are_pending;
    }

    /// Makes sure that `origin` has an active view whose ports are unknown until `synced`.
    pub(crate) fn make_pending(&mut self, origin: &Origin) {
        let view = self.view_mut(origin);
        view.is_dormant = false;
        if !view.is_in_gap() {
            view.sync = SyncState::Pending;
        }
    }

    /// Keeps a view that no port watches any more.
    pub(crate) fn make_dormant(&mut self, origin: &Origin) {
        self.view_mut(origin).make_dormant();
    }

    /// What has changed since the first call, less what the caller has cleared.
    pub fn unsaved(&mut self) -> &mut Unsaved {
        self.unsaved.get_or_insert_default()
    }

    /// A copy for another thread to read. It shares the ports and cables, and tracks no changes.
    pub fn share(&self) -> Self {
        Self {
            views: self.views.clone(),
            incidents: self.incidents.clone(),
            findings: self.findings.clone(),
            unsaved: None,
            ..*self
        }
    }

    /// The events that make an empty [`for_relay`](Self::for_relay) roster equal to this one.
    ///
    /// Each view gives its `gap` if one is open, `subscribed`, its [rows](View::rows), and `synced`
    /// if that holds. The open incidents, the mutes and the problems follow. Dormant views are left
    /// out unless there are no others, because they would keep a reader in a gap for ever.
    pub fn snapshot(&self, simulated: bool) -> impl Iterator<Item = Event> {
        let has_active = self.active_views().next().is_some();
        let views = self.views();
        let views = views.filter(move |(_, view)| !(has_active && view.is_dormant()));
        let new_event = move |origin: &Origin, kind| Event {
            simulated,
            ..Event::new(origin.clone(), kind)
        };
        let origin = Origin::or_daemon(views.clone().next().map(|(origin, _)| origin));
        let incidents = self.incidents().cloned().map(Box::new).map(Kind::Incident);
        let rest = incidents.chain(self.findings());
        let rest = rest.map(move |kind| new_event(&origin, kind));
        let views = views.flat_map(move |(origin, view)| {
            let (gap, synced) = match view.sync_state() {
                SyncState::Gap(event) => (Some(&**event), None),
                SyncState::Synced(event) => (None, Some(&**event)),
                SyncState::Assumed | SyncState::Pending => (None, None),
            };
            let head = gap.into_iter().chain(view.subscribed()).cloned();
            head.chain(view.rows().map(move |kind| new_event(origin, kind)))
                .chain(synced.cloned())
        });
        views.chain(rest)
    }
}
