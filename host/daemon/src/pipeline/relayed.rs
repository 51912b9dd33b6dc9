//! The incidents that another daemon has found.
//!
//! Its numbers are its own, and a source may change watchers or be away when one closes. So
//! each is kept here by its cause, under a number that this journal has never used.

use std::time::{Duration, Instant};

use ibwatch_client::event::{Incident, IncidentKind, IncidentState};
use ibwatch_client::{Guid, Kind, State};
use serde_json::json;

use super::Pipeline;
use crate::error::Result;
use crate::journal::{Journal, note};
use crate::roster::View;

/// How long the source has to close an incident whose ports are back, in words of its own.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(crate) struct Relayed {
    /// Each with the time since which it has seemed to be over.
    open: Vec<(Incident, Option<Instant>)>,
    last_id: u64,
}

impl Relayed {
    pub(super) fn load(journal: &Journal) -> Result<Self> {
        let (last_id, open): (_, Vec<_>) = journal.note(note::INCIDENTS)?.unwrap_or_default();
        let open = open.into_iter().map(|open| (open, None)).collect();
        Ok(Self { open, last_id })
    }

    pub(super) fn open(&self) -> impl Iterator<Item = &Incident> {
        self.open.iter().map(|(incident, _)| incident)
    }
}

impl Pipeline {
    /// Gives `incident` its number here, and says whether it is news.
    pub(super) fn relay(&mut self, incident: &mut Incident) -> bool {
        let Relayed { open, last_id } = &mut self.relayed;
        let known = open.iter().position(|(open, _)| same_cause(open, incident));
        incident.id = match known {
            Some(at) => open.remove(at).0.id,
            None if incident.state != IncidentState::Open => return false,
            None => incident.id.max(last_id.saturating_add(1)),
        };
        *last_id = incident.id.max(*last_id);
        if incident.state == IncidentState::Open {
            open.push((incident.clone(), None));
        }
        self.relayed_is_unsaved = true;
        true
    }

    /// The list is stored together with the events that changed it.
    pub(super) fn note_relayed(&mut self) {
        if std::mem::take(&mut self.relayed_is_unsaved) {
            let open: Vec<_> = self.relayed.open().collect();
            (self.notes).insert(note::INCIDENTS, json!((self.relayed.last_id, open)));
        }
    }

    /// Closes the incidents whose ports are back, and whose end the source has not told.
    pub(super) fn close_bygones(&mut self) {
        let views = self.roster.views.iter().filter(|(_, view)| !view.dormant);
        let sees_all = views.clone().all(|(_, view)| view.is_synced());
        let Some((origin, _)) = views.clone().next().filter(|_| sees_all) else {
            return;
        };
        // One that has been forgotten counts as back, but not one of a subnet that is out of sight.
        let is_back = |guid: &Guid| {
            let state = |view: &View| Some(view.state(view.ports.get(guid)?));
            let mut states = self.roster.views.values().filter_map(state);
            states.all(|state| state == State::Up)
        };
        let mut over = Vec::new();
        for (incident, since) in &mut self.relayed.open {
            let mut guids = incident.guids.iter();
            let is_over = match incident.kind {
                IncidentKind::Switch => guids.take(1).all(is_back),
                IncidentKind::Host => guids.any(is_back),
                IncidentKind::Ports => guids.all(is_back),
                _ => false,
            };
            *since = is_over.then(|| since.unwrap_or_else(Instant::now));
            if since.is_some_and(|since| since.elapsed() >= GRACE) {
                over.push(incident.clone());
            }
        }
        let origin = origin.clone();
        for mut incident in over {
            incident.state = IncidentState::Closed;
            incident.summary = format!("over: {}", incident.summary).as_str().into();
            self.admit(self.event(origin.clone(), Kind::Incident(incident.into())));
        }
    }
}

fn same_cause(a: &Incident, b: &Incident) -> bool {
    a.kind == b.kind
        && match (&a.cable, &b.cable, a.hosts.first()) {
            (Some(a), Some(b), _) => a.ends() == b.ends(),
            (.., Some(host)) if a.kind != IncidentKind::Switch => b.hosts.first() == Some(host),
            _ => a.guids.first() == b.guids.first(),
        }
}
