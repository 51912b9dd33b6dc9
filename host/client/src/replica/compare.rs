//! The one place that derives changes from a snapshot.

use super::{Output, Replica};
use crate::event::{Cable, PortChange, Rates, UnknownCause};
use crate::{Event, Kind, Node, Origin, State, View};

impl Replica {
    /// Reports how the synced view `theirs` differs from our view of `origin`.
    pub(super) fn compare(&mut self, origin: &Origin, theirs: &View) {
        let progress = self.progress(origin);
        let has_cables = theirs.cables().next().is_some();
        let has_baseline = std::mem::replace(&mut progress.has_baseline, true);
        let has_cable_baseline = std::mem::replace(&mut progress.has_cable_baseline, has_cables);
        for node in theirs.ports() {
            self.compare_port(origin, node, has_baseline, UnknownCause::Unconfirmed);
        }
        for (cable, state, mut rates) in theirs.cable_rows() {
            // A row without any rate would leave ours in place, which may be out of date.
            let known = self.roster.view(origin).and_then(|view| view.rates(&cable));
            rates.best = rates.best.or(known.unwrap_or_default().best);
            self.compare_cable(origin, cable, (state, rates), has_cable_baseline);
        }
        self.compare_counters(origin, theirs);
        let ours = self.roster.view(origin).cloned().unwrap_or_default();
        let keeps_cables = has_cables || self.relay_keeps_cables;
        self.missing.note(origin, &ours, theirs, keeps_cables);
        // A source that keeps no cables cannot say which have changed, nor be asked.
        for (cable, _) in ours.cables().filter(|_| !keeps_cables) {
            self.compare_cable(origin, cable, (State::Unknown, Rates::default()), false);
        }
    }

    /// A reading that the source lacks is withdrawn by one in which every counter is zero.
    fn compare_counters(&mut self, origin: &Origin, theirs: &View) {
        let ours = self.roster.view(origin).cloned().unwrap_or_default();
        let gone = ours.counters();
        let gone = gone.filter(|old| theirs.last_reading(old).is_none());
        for reading in gone
            .map(|old| old.zeroed())
            .chain(theirs.counters().cloned())
        {
            self.emit_new_row(self.new_event(origin, Kind::CableCounters(reading.into())));
        }
    }

    fn emit_new_row(&mut self, row: Event) {
        let view = self.roster.view(&row.origin);
        if view.is_none_or(|view| !view.has_row(&row.kind)) {
            self.emit_row(row);
        }
    }

    /// Takes a row that a relay sends outside a snapshot.
    pub(super) fn handle_relayed_row(&mut self, event: Event) {
        let origin = event.origin.clone();
        if !self.is_compared(&origin) {
            return self.adopt_first_row(event);
        }
        let view = self.roster.view(&origin);
        match event.kind {
            Kind::PortState(ref node) => {
                let known = view.and_then(|view| view.state(node.peer.guid));
                match known.filter(|known| *known != node.state) {
                    Some(_) => {
                        self.compare_port(&origin, node.clone(), false, UnknownCause::Unconfirmed);
                    }
                    None => self.emit_row(event),
                }
            }
            Kind::CableState {
                cable,
                state,
                rates,
            } => self.compare_cable(&origin, cable, (state, rates), false),
            _ => self.emit_row(event),
        }
    }

    /// A reader that has no baseline takes the rows of a view in a gap as last known. It must
    /// know of them, or a host with a rail on that subnet would seem to have none there.
    pub(super) fn adopt_first_row(&mut self, event: Event) {
        let is_new = |view: &View| match &event.kind {
            Kind::PortState(node) => view.state(node.peer.guid).is_none(),
            Kind::CableState { cable, .. } => view.cable(cable).is_none(),
            Kind::CableCounters(reading) => view.last_reading(reading).is_none(),
            _ => false,
        };
        let is_new = self.roster.view(&event.origin).is_none_or(is_new);
        if is_new && !self.progress(&event.origin).has_baseline {
            self.emit_row(event);
        }
    }

    /// Reports the change that a row implies, if any, and then the row if it has new details.
    /// With `has_baseline`, a live port that we have never seen has come up.
    pub(super) fn compare_port(
        &mut self,
        origin: &Origin,
        mut row: Node,
        has_baseline: bool,
        cause: UnknownCause,
    ) {
        let view = self.roster.view(origin);
        let known = view.and_then(|view| view.port(row.peer.guid));
        if let Some(known) = &known {
            let mut peer = known.peer.clone();
            peer.update(&row.peer);
            row.peer = peer;
            row.node_type = row.node_type.or(known.node_type.clone());
        }
        if known.as_ref() == Some(&row) {
            return;
        }
        if known.is_none() && has_baseline && row.state == State::Down {
            // It may have died long ago, so this is no change.
            let row = self.new_event(origin, Kind::PortState(row));
            self.roster.apply(&row);
            return self.outputs.push(Output::LateRow(row));
        }
        let is_change = match &known {
            Some(known) => known.state != row.state,
            None => has_baseline && row.state == State::Up,
        };
        if is_change {
            self.emit(self.new_event(origin, port_change(&row, cause)));
        }
        self.emit_port_row(origin, row);
    }

    /// Like [`compare_port`](Self::compare_port). No event says that a cable is unknown.
    pub(super) fn compare_cable(
        &mut self,
        origin: &Origin,
        cable: Cable,
        (state, rates): (State, Rates),
        has_baseline: bool,
    ) {
        let known = self.roster.view(origin).and_then(|view| view.cable(&cable));
        let change = match (known, state) {
            _ if known == Some(state) => None,
            (Some(State::Down), State::Up) => Some(Kind::CableUp(cable.clone())),
            (None, State::Up) if has_baseline => Some(Kind::CableUp(cable.clone())),
            (Some(_), State::Down) => Some(Kind::CableDown(cable.clone())),
            _ => None,
        };
        if let Some(change) = change {
            self.emit(self.new_event(origin, change));
        }
        self.emit_new_row(self.new_event(origin, Kind::cable_row(cable, state, rates)));
    }
}

/// The event that reports a port's state as found by asking, and not by a Report.
pub(super) fn port_change(node: &Node, cause: UnknownCause) -> Kind {
    let peer = node.peer.clone();
    match node.state {
        State::Up => Kind::PortUp(PortChange::new(peer, None)),
        State::Down => Kind::PortDown(PortChange::new(peer, None)),
        State::Unknown => Kind::PortUnknown { peer, cause },
    }
}
