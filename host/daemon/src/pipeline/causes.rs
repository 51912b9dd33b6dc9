//! Incidents and flaps: the stage that adds events, and what it keeps across restarts.

use std::path::Path;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use ibwatch_client::event::Incident;
use ibwatch_client::{Event, Kind};
use ibwatch_insight::{Insight, Threshold};
use serde_json::json;

use super::Pipeline;
use crate::History;
use crate::error::Result;
use crate::journal::note;
use crate::topology::Topology;

impl Pipeline {
    /// Begins to add `incident` and `flapping`, from where the last daemon left off.
    pub(crate) fn seek_causes(&mut self, dir: &Path, threshold: Threshold) -> Result<()> {
        let (last_id, open) = self.journal.note(note::INCIDENTS)?.unwrap_or_default();
        let since = SystemTime::now().checked_sub(threshold.window);
        let flaps = History::open(dir)?.link_failures(since, None)?;
        self.insight = Some(Insight::resume(threshold, open, last_id, flaps));
        Ok(())
    }

    pub(super) fn observe(&mut self, event: &Event) {
        if Topology::is_changed_by(&event.kind) {
            Arc::make_mut(&mut self.topology).apply(&event.kind);
            self.topology_is_unsaved = true;
        }
        match (&mut self.insight, &event.kind) {
            (Some(insight), Kind::PortForgotten(_)) => insight.reconsider(Instant::now(), event),
            (Some(insight), _) => insight.observe(Instant::now(), event),
            (None, _) => {}
        }
        if matches!(event.kind, Kind::Synced { .. }) {
            self.save_topology();
        }
    }

    pub(crate) fn open_incidents(&self) -> Vec<&Incident> {
        match &self.insight {
            Some(insight) => insight.open_incidents().collect(),
            // Only a watcher can vouch for a cable.
            None => (self.relayed.open().filter(|open| open.cable.is_none())).collect(),
        }
    }

    /// When [`conclude`](Self::conclude) next has work.
    pub(crate) fn conclude_at(&self) -> Option<Instant> {
        self.insight.as_ref()?.due_at()
    }

    /// Adds the events that are due. They are stored together with the list of open incidents.
    pub(crate) fn conclude(&mut self) {
        let now = Instant::now();
        let is_due = |insight: &&mut Insight| insight.due_at().is_some_and(|due| due <= now);
        let Some(insight) = self.insight.as_mut().filter(is_due) else {
            return;
        };
        let added = insight.conclude(now, &self.topology.survey(&self.roster.views));
        if !added.is_empty() {
            let open: Vec<_> = insight.open_incidents().collect();
            (self.notes).insert(note::INCIDENTS, json!((insight.last_id(), open)));
        }
        for (origin, kind) in added {
            self.emit(self.event(origin, kind));
        }
        self.save_topology();
        self.flush();
    }

    /// It is written whole, so only once a burst is over.
    pub(super) fn save_topology(&mut self) {
        if std::mem::take(&mut self.topology_is_unsaved) {
            Arc::make_mut(&mut self.topology).trim(&self.roster.views);
            self.notes
                .insert(note::CABLES, self.topology.to_text().into());
        }
    }
}
