//! Queries of the journal for `ibwatch incidents` and `ibwatch flaps`.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use ibwatch_client::event::{Incident, IncidentState};
use ibwatch_client::{Kind, Target};
use ibwatch_insight::{Doubt, Flap, Flaps};

use super::backend::Backend;
use super::events::{History, Query};
use crate::error::{Error, Result};
use crate::journal::{Span, SpanKind, from_micros, to_micros};

/// A gap hides only a failure that also ends within it, and a link takes seconds to train and to be
/// configured again. A shorter gap, such as a restart of the daemon, leaves the counts exact.
const SHORTEST_FLAP: Duration = Duration::from_secs(3);

/// An incident from its opening to its end.
#[derive(Clone, Debug)]
pub struct Episode {
    /// Its last description while it was open, with its present state.
    pub incident: Incident,
    /// When it opened, unless the journal no longer reaches back so far.
    pub opened: Option<SystemTime>,
    /// When it closed. It is `None` also if the journal is behind, and lacks that event.
    pub closed: Option<SystemTime>,
}

impl History {
    /// The incidents that were open at some time of the query's period and concern its targets.
    pub fn incidents(&self, query: &Query) -> Result<Vec<Episode>> {
        self.episodes(query, query.since.map(to_micros))
    }

    /// Those of [`incidents`](Self::incidents) that are still open.
    pub fn open_incidents(&self, query: &Query) -> Result<Vec<Episode>> {
        let mut episodes = self.episodes(query, Some(i64::MAX))?;
        episodes.retain(|episode| episode.incident.state == IncidentState::Open);
        Ok(episodes)
    }

    /// Leaves out those that closed before `since_us`.
    fn episodes(&self, query: &Query, since_us: Option<i64>) -> Result<Vec<Episode>> {
        let (mut episodes, mut ids) = (Vec::new(), BTreeSet::new());
        for span in self.backend.spans(SpanKind::Incident, since_us, None)? {
            let Kind::Incident(mut incident) = span.event.kind else {
                continue;
            };
            // The end of an incident can be reported twice.
            if ids.insert(incident.id) || span.opened_us.is_some() {
                if span.closed_us.is_some() {
                    incident.state = IncidentState::Closed;
                }
                episodes.push(Episode {
                    incident: *incident,
                    opened: span.opened_us.map(from_micros),
                    closed: span.closed_us.map(from_micros),
                });
            }
        }
        // A running daemon knows what its journal has refused.
        let is_ahead = matches!(self.backend, Backend::Socket(_)) && self.behind()?.is_some();
        let open = self.backend.open_incidents()?;
        if is_ahead {
            let open: BTreeSet<_> = open.iter().map(|incident| incident.id).collect();
            for Episode { incident, .. } in &mut episodes {
                if !open.contains(&incident.id) {
                    incident.state = IncidentState::Closed;
                }
            }
        }
        let unlisted = open.into_iter().filter(|open| !ids.contains(&open.id));
        episodes.extend(unlisted.map(|incident| Episode {
            incident,
            opened: None,
            closed: None,
        }));
        let guids = self.guids(&query.targets)?;
        episodes.retain(|episode| {
            let mut ports = episode.incident.guids.iter();
            (query.until.is_none() || episode.opened <= query.until)
                && (query.targets.is_empty() || ports.any(|guid| guids.contains(guid)))
        });
        episodes.sort_by_key(|episode| episode.incident.id);
        Ok(episodes)
    }

    /// The cables that went down in the query's period and have a target at an end, worst first.
    pub fn flaps(&self, query: &Query) -> Result<Vec<Flap>> {
        let survey = self.backend.survey()?;
        let since = query.since.unwrap_or(SystemTime::UNIX_EPOCH);
        let ahead = query.until.and_then(|it| it.checked_add(Flaps::LOOK_AHEAD));
        let end = ahead.into_iter().fold(SystemTime::now(), SystemTime::min);
        let failures = self.link_failures(query.since, ahead)?;
        let mut flaps = failures.rank_until(&survey, since, query.until, end);
        let (targets, guids): (&[Target], _) = (&query.targets, self.guids(&query.targets)?);
        flaps.retain(|flap| {
            targets.is_empty()
                || flap
                    .cable
                    .ends()
                    .iter()
                    .any(|(guid, _)| guids.contains(guid))
        });
        let doubt = self.gap_doubt(query)?;
        for flap in &mut flaps {
            flap.doubts.remove(&Doubt::Gap);
            flap.doubts.extend(doubt);
        }
        Ok(flaps)
    }

    /// [`Doubt::Gap`], if a link can have failed and returned unseen in the query's period.
    pub(super) fn gap_doubt(&self, query: &Query) -> Result<Option<Doubt>> {
        let (since, until) = (query.since.map(to_micros), query.until.map(to_micros));
        let is_long = |gap: &Span| match gap.opened_us.zip(gap.closed_us) {
            Some((opened, closed)) => {
                u128::from(opened.abs_diff(closed)) >= SHORTEST_FLAP.as_micros()
            }
            None => true,
        };
        let has_long_gap = self
            .backend
            .spans(SpanKind::Gap, since, until)?
            .iter()
            .any(is_long);
        Ok((has_long_gap || self.has_holes_besides_gaps(query)?).then_some(Doubt::Gap))
    }

    pub(crate) fn link_failures(
        &self,
        since: Option<SystemTime>,
        until: Option<SystemTime>,
    ) -> Result<Flaps> {
        let mut flaps = Flaps::default();
        let since = since.and_then(|since| since.checked_sub(Flaps::LOOK_BACK));
        if let Some(since) = since {
            // A stuck counter is reported only once, possibly long before the period.
            for event in self.open_at(SpanKind::StuckCounter, since)? {
                flaps.observe(&event);
            }
        }
        let query = Query {
            since,
            until,
            kinds: Flaps::KINDS.map(String::from).into(),
            ..Query::default()
        };
        self.read(&query, 0, |event| {
            flaps.observe(&event);
            Ok::<_, Error>(())
        })?;
        Ok(flaps)
    }
}
