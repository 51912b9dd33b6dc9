//! Finds which of our views a source's view continues.
//!
//! The name of a watching port does not say: a standby takes over, another watcher is followed,
//! devices are renamed, and a port can be cabled into another subnet. So views are matched by the
//! ports that they share.

use std::collections::BTreeSet;

use sa_core::subnet::Overlap;

use super::compare::port_change;
use super::{Output, Replica};
use crate::compact::{self, CollectTree};
use crate::event::{Cable, UnknownCause};
use crate::{Event, Kind, Node, Origin, Peer, Roster, State, View};

impl Replica {
    /// Brings our view of `origin` into line with the source's, which has just become synced.
    pub(super) fn reconcile(&mut self, origin: &Origin, theirs: &View) {
        if self.relay.is_some() && self.is_other_subnet(origin, theirs) {
            self.move_aside(origin);
        }
        let predecessors = self.predecessors(origin, theirs);
        for old in &predecessors {
            match self.progress(origin).has_baseline {
                true => self.absorb(old, origin),
                false => self.continue_as(old, origin),
            }
        }
        if std::mem::take(&mut self.progress(origin).is_set_aside) {
            self.repeat_rows(origin);
        }
        self.confirm_subscription(origin);
        // A local port has reported every row itself.
        if self.relay.is_some() || !predecessors.is_empty() {
            self.compare(origin, theirs);
        }
        let has_all_ports = self.relay.is_some() || self.demand.all_ports;
        let progress = self.progress(origin);
        progress.changed.clear();
        (progress.is_compared, progress.has_baseline) = (true, has_all_ports);
        self.drop_ports_of_other_views();
        if let Some(incoming) = &mut self.incoming {
            incoming.retire(origin);
            let abandoned = self.roster.origins().filter(|ours| !self.source_has(ours));
            for old in abandoned.cloned().collect::<Vec<_>>() {
                self.set_aside(&old);
            }
        }
    }

    /// Whether the source watches from this port.
    fn source_has(&self, origin: &Origin) -> bool {
        match &self.incoming {
            Some(incoming) => self.is_compared(origin) || incoming.view(origin).is_some(),
            None => self.roster.origins().any(|active| active == origin),
        }
    }

    /// How our view of `origin` overlaps `theirs`. Ports that came only with replayed events are
    /// left out, since those may be of the new subnet already. So are unknown ports, which may be
    /// of a subnet that their watcher has left.
    fn overlap(&self, origin: &Origin, theirs: &View) -> Overlap {
        let changed = self.progress.get(origin).map(|progress| &progress.changed);
        let is_replayed = |guid| changed.is_some_and(|changed| changed.get(&guid) == Some(&true));
        let is_judged = |state| state != State::Unknown;
        let mut overlap = Overlap {
            new: theirs
                .states()
                .filter(|(_, state)| is_judged(*state))
                .count(),
            ..Overlap::default()
        };
        let ours = self.roster.view(origin).into_iter().flat_map(View::states);
        for (guid, _) in ours.filter(|(guid, state)| is_judged(*state) && !is_replayed(*guid)) {
            overlap.old += 1;
            overlap.shared += usize::from(theirs.state(guid).is_some_and(is_judged));
        }
        overlap
    }

    fn is_other_subnet(&self, origin: &Origin, theirs: &View) -> bool {
        let overlap = self.overlap(origin, theirs);
        overlap.old > 0 && overlap.new > 0 && !overlap.is_same_subnet()
    }

    /// Our views of the same subnet, from ports that the source does not watch from. One that
    /// holds nothing but a gap counts too, so that the gap ends.
    fn predecessors(&self, origin: &Origin, theirs: &View) -> Vec<Origin> {
        let is_predecessor = |(old, view): &(&Origin, &View)| {
            *old != origin
                && !self.source_has(old)
                && match view.port_count() {
                    0 => self.relay.is_some(),
                    _ => self.overlap(old, theirs).is_same_subnet(),
                }
        };
        let mut views: Vec<_> = self.roster.views().filter(is_predecessor).collect();
        // An active view is more recent than a dormant one.
        compact::sort_by_key(&mut views, |(_, view)| {
            (view.port_count() == 0, view.is_dormant())
        });
        views.into_iter().map(|(old, _)| old.clone()).collect()
    }

    /// Makes the view of `old` the baseline of `origin`, which has none.
    fn continue_as(&mut self, old: &Origin, origin: &Origin) {
        let own_view = self.roster.view(origin).cloned().unwrap_or_default();
        let own = self.progress.remove(origin).unwrap_or_default();
        let handover = self.new_event(origin, Kind::Handover { from: old.clone() });
        self.hand_over(old, handover);
        // What has been reported under the new origin must not be reported again.
        for node in own.changed.keys().filter_map(|guid| own_view.port(*guid)) {
            self.emit_port_row(origin, node);
        }
        if let Some(subscribed) = own_view.subscribed() {
            self.emit_row(subscribed.clone());
        }
        let progress = self.progress(origin);
        (progress.subscribed, progress.synced) = (own.subscribed, own.synced);
        progress.changes = progress.changes.saturating_add(own.changes);
        progress.is_synced_due |= own.is_synced_due || own_view.gap_since().is_some();
    }

    /// Gives `origin` the ports that only the view of `old` has, and retires that view.
    fn absorb(&mut self, old: &Origin, origin: &Origin) {
        let old_view = self.roster.view(old).cloned().unwrap_or_default();
        for node in old_view.ports() {
            let view = self.roster.view(origin);
            if view.is_none_or(|view| view.state(node.peer.guid).is_none()) {
                self.emit_port_row(origin, node);
            }
        }
        self.retire(self.new_event(old, Kind::Retired {}));
    }

    /// Whether a local source's saved view is gone, because a view of its subnet synced first.
    pub(super) fn was_merged(&self, origin: &Origin) -> bool {
        self.relay.is_none() && self.roster.view(origin).is_none()
    }

    /// A local port continues a saved view, which must from now on not be merged into another.
    pub(super) fn restore(
        &mut self,
        origin: &Origin,
        ports: Vec<Node>,
        cables: Vec<(Cable, State)>,
    ) {
        let was_merged = self.was_merged(origin);
        self.roster.make_pending(origin);
        if was_merged {
            let cables = cables.into_iter();
            let cables = cables.map(|(cable, state)| Kind::cable_state(cable, state));
            for row in ports.into_iter().map(Kind::PortState).chain(cables) {
                self.emit_row(self.new_event(origin, row));
            }
        }
    }

    /// The port `origin` is on another subnet now, whose SA knows nothing of the old ports.
    fn move_aside(&mut self, origin: &Origin) {
        let view = self.roster.view(origin).cloned().unwrap_or_default();
        for node in view.ports().filter(|node| node.state == State::Up) {
            let state = State::Unknown;
            let kind = port_change(&Node { state, ..node }, UnknownCause::Unconfirmed);
            self.emit(self.new_event(origin, kind));
        }
        let former = origin.former();
        let from = origin.clone();
        self.hand_over(origin, self.new_event(&former, Kind::Handover { from }));
        self.set_aside(&former);
        let old = self.progress(&former);
        let source_state = (old.subscribed.take(), old.synced.take());
        let progress = self.progress(origin);
        (progress.subscribed, progress.synced) = source_state;
        progress.is_synced_due = true;
    }

    /// Keeps the view of a subnet that the source no longer sees, as a dormant one: its ports are
    /// unknown, and nobody waits for it. A relay's copy of the roster drops it.
    fn set_aside(&mut self, origin: &Origin) {
        self.roster.make_dormant(origin);
        self.missing.forget_view(origin);
        let progress = self.progress(origin);
        (progress.is_set_aside, progress.is_compared) = (true, false);
        let retired = self.new_event(origin, Kind::Retired {});
        self.outputs.push(Output::Event(retired));
    }

    fn repeat_rows(&mut self, origin: &Origin) {
        let view = self.roster.view(origin).cloned().unwrap_or_default();
        for row in view.rows() {
            self.emit_row(self.new_event(origin, row));
        }
    }

    /// Takes the `handover` event by which another port continues the view of `from`.
    pub(super) fn hand_over(&mut self, from: &Origin, event: Event) {
        let progress = self.progress.remove(from).unwrap_or_default();
        self.progress.insert(event.origin.clone(), progress);
        self.missing.hand_over(from, &event.origin);
        self.emit(event);
    }

    /// Takes a `retired` event.
    pub(super) fn retire(&mut self, event: Event) {
        self.progress.remove(&event.origin);
        self.missing.forget_view(&event.origin);
        self.emit(event);
    }

    /// Drops ports that the reader, a daemon, has forgotten and announced itself.
    pub(super) fn forget(&mut self, peers: &[Peer]) {
        let guids: BTreeSet<_> = peers.iter().map(|peer| peer.guid).collect_tree();
        self.roster.retain(|guid| !guids.contains(&guid));
        self.missing.forget_ports(&guids);
        self.close_incidents_of(&guids);
    }

    /// Voids every row, because the events that follow may be past ones.
    pub(super) fn start_over(&mut self, origin: &Origin) {
        // A relay's copy of the roster must doubt them too.
        for (old, view) in self.roster.share().active_views() {
            for node in view.ports() {
                let state = State::Unknown;
                self.emit_port_row(old, Node { state, ..node });
            }
        }
        self.forget_source_state();
        self.missing = Default::default();
        self.progress.clear();
        self.roster = Roster::default();
        self.roster.start_views_pending(self.relay.is_some());
        self.roster.make_pending(origin);
    }
}
