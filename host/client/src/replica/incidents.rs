//! The incidents that a relay has found.
//!
//! Each daemon numbers its own, and a reader may change watchers or be away when one closes. So
//! an incident is identified by its subject, and keeps the id under which we first reported it.

use std::collections::{BTreeSet, HashMap};

use sa_core::id::Guid;

use super::Replica;
use crate::event::{Incident, IncidentKind, IncidentState, IncidentSubject};
use crate::source::relay::Snapshot;
use crate::{Kind, Origin, Roster, State, View};

/// How many polls a source has to open an incident whose ports it knows. It waits up to 5 s for
/// the rest of a host's rails.
const POLLS_TO_CONFIRM: u8 = 3;

#[derive(Debug, Default)]
pub(super) struct Incidents {
    /// The id of each open incident.
    ids: HashMap<IncidentSubject, u64>,
    last_id: u64,
    /// Whether we may have used an id that the source will use for another incident.
    has_own_ids: bool,
    /// The open incidents that the source's last snapshot lacks, and the polls since.
    unconfirmed: HashMap<u64, u8>,
    /// Whether that snapshot lists its open incidents. Those of release 0.1.0 do not.
    source_lists_them: bool,
    is_reconcile_due: bool,
    has_baseline: bool,
}

impl Incidents {
    pub(super) fn restored(saved: &Roster) -> Self {
        let ids = saved.incidents();
        let ids = ids.filter_map(|incident| Some((incident.subject()?, incident.id)));
        Self {
            ids: ids.collect(),
            last_id: saved.last_incident_id(),
            has_own_ids: saved.last_incident_id() > 0,
            has_baseline: saved.views().next().is_some(),
            ..Self::default()
        }
    }

    pub(super) fn handle_snapshot(&mut self, snapshot: &Snapshot) {
        self.has_own_ids |= snapshot.is_other_journal;
        (self.source_lists_them, self.is_reconcile_due) = (snapshot.has_incidents, true);
    }

    /// Gives an incident from the source our id, and says whether the reader is to get it.
    pub(super) fn renumber(&mut self, incident: &mut Incident) -> bool {
        let is_open = incident.state == IncidentState::Open;
        let subject = incident.subject();
        let known = subject
            .as_ref()
            .and_then(|subject| self.ids.remove(subject));
        // A daemon of release 0.1.0 can give an open incident's id to another.
        let is_taken = |id| id <= self.last_id && self.ids.values().any(|open| *open == id);
        self.has_own_ids |= known.is_none() && !self.has_own_ids && is_taken(incident.id);
        match known {
            Some(id) => incident.id = id,
            None if !self.has_own_ids => {}
            None if is_open => incident.id = incident.id.max(self.last_id.saturating_add(1)),
            None => return false,
        }
        self.last_id = self.last_id.max(incident.id);
        self.unconfirmed.remove(&incident.id);
        if is_open && self.ids.len() < Roster::MAX_PORTS {
            self.ids
                .extend(subject.map(|subject| (subject, incident.id)));
        }
        true
    }
}

impl Replica {
    /// The port under which to report incidents, while the relay can be trusted about them.
    fn incident_origin(&self) -> Option<Origin> {
        let is_trusted = self.relay.is_some_and(|relay| relay.finds_incidents);
        // One view is enough. Another may stay blind for as long as its link is down.
        let (origin, _) = self.synced_views().next().filter(|_| is_trusted)?;
        Some(origin.clone())
    }

    /// The views on which the source is synced. They may still be in their gap here.
    fn synced_views(&self) -> impl Iterator<Item = (&Origin, &View)> + Clone {
        let views = self.roster.active_views();
        views.filter(|(origin, _)| self.is_view_synced(origin))
    }

    /// Compares the open incidents with those of the last snapshot, once its ports are compared.
    pub(super) fn reconcile_incidents(&mut self) {
        if !self.incidents.is_reconcile_due {
            return;
        }
        let Some(origin) = self.incident_origin() else {
            return;
        };
        self.incidents.is_reconcile_due = false;
        let has_baseline = std::mem::replace(&mut self.incidents.has_baseline, true);
        let ours = self.roster.share();
        let ours: HashMap<_, _> = ours.incidents().map(|open| (open.id, open)).collect();
        self.incidents.unconfirmed = ours.keys().map(|id| (*id, 0)).collect();
        let last_id = self.incidents.last_id;
        let theirs = self.incoming.iter().flat_map(Roster::incidents);
        for mut incident in theirs.cloned().collect::<Vec<_>>() {
            // A daemon that could not store the end of an incident has it open after a restart.
            let was_closed = !self.incidents.has_own_ids
                && incident.id <= last_id
                && !ours.contains_key(&incident.id);
            if was_closed && self.has_recovered(&incident) {
                continue;
            }
            self.incidents.renumber(&mut incident);
            let known = ours.get(&incident.id);
            if known.is_some_and(|known| known.guids == incident.guids) {
                continue;
            }
            let event = self.new_event(&origin, Kind::Incident(incident.into()));
            match has_baseline {
                true => self.emit(event),
                false => self.emit_row(event),
            }
        }
        self.close_unconfirmed(&origin);
    }

    pub(super) fn poll_incidents(&mut self) {
        if let Some(origin) = self.incident_origin()
            && !self.incidents.is_reconcile_due
        {
            for polls in self.incidents.unconfirmed.values_mut() {
                *polls = polls.saturating_add(1);
            }
            self.close_unconfirmed(&origin);
        }
    }

    /// An incident that the source lacks stays open until there is evidence that it has ended:
    /// the source may have started after the failure, or not have opened its own yet.
    fn close_unconfirmed(&mut self, origin: &Origin) {
        for incident in self.roster.share().incidents() {
            let Some(&polls) = self.incidents.unconfirmed.get(&incident.id) else {
                continue;
            };
            let source_knows_ports = self.incidents.source_lists_them
                && incident
                    .guids
                    .iter()
                    .all(|guid| self.source_has_port(*guid));
            let verdict = if self.has_recovered(incident) {
                "over".into()
            } else if let Some(id) = self.larger_incident(incident) {
                format!("now part of #{id}")
            } else if source_knows_ports && polls >= POLLS_TO_CONFIRM {
                "withdrawn".into()
            } else {
                continue;
            };
            self.close(origin, incident, &verdict);
        }
    }

    /// Closes the relayed incidents that forgetting these ports has ended.
    pub(super) fn close_incidents_of(&mut self, forgotten: &BTreeSet<Guid>) {
        let is_relayed = self.relay.is_some_and(|relay| relay.finds_incidents);
        let roster = self.roster.share();
        let Some((origin, _)) = roster.views().next().filter(|_| is_relayed) else {
            return;
        };
        for incident in roster.incidents() {
            if incident.guids.iter().any(|guid| forgotten.contains(guid))
                && (incident.cable.is_some() || self.has_recovered(incident))
            {
                self.close(origin, incident, "retired");
            }
        }
    }

    fn close(&mut self, origin: &Origin, incident: &Incident, verdict: &str) {
        let mut closed = Incident {
            state: IncidentState::Closed,
            summary: format!("{verdict}: {}", incident.summary).as_str().into(),
            ..incident.clone()
        };
        self.incidents.renumber(&mut closed);
        self.incidents.has_own_ids = true;
        self.emit(self.new_event(origin, Kind::Incident(closed.into())));
    }

    fn source_has_port(&self, guid: Guid) -> bool {
        let mut views = self.synced_views();
        let is_in_sight = self.roster.best_view(guid).is_none()
            || views.any(|(_, view)| view.state(guid).is_some());
        is_in_sight && !self.missing.has_port(guid)
    }

    fn has_recovered(&self, incident: &Incident) -> bool {
        let views = self.synced_views().map(|(_, view)| view);
        let is_up = |guid: &Guid| {
            let is_forgotten = self.roster.best_view(*guid).is_none();
            is_forgotten
                || views
                    .clone()
                    .any(|view| view.state(*guid) == Some(State::Up))
        };
        let mut guids = incident.guids.iter();
        match (&incident.kind, &incident.cable) {
            (_, Some(cable)) => views
                .clone()
                .any(|view| view.cable(cable) == Some(State::Up)),
            (IncidentKind::Switch, _) => guids.take(1).all(is_up),
            (IncidentKind::Host, _) => guids.any(is_up),
            (IncidentKind::Ports, _) => guids.all(is_up),
            _ => false,
        }
    }

    /// The source's incident that holds all ports of this one.
    fn larger_incident(&self, incident: &Incident) -> Option<u64> {
        let holds_all = |other: &&Incident| {
            other.cable.is_none()
                && !self.incidents.unconfirmed.contains_key(&other.id)
                && incident.guids.iter().all(|guid| other.guids.contains(guid))
        };
        let others = self.roster.incidents().filter(|_| incident.cable.is_none());
        others.filter(holds_all).map(|other| other.id).next()
    }
}
