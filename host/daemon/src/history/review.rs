//! Queries of the journal for `ibwatch incidents` and `ibwatch flaps`.

use std::collections::BTreeMap;
use std::time::SystemTime;

use ibwatch_client::event::{Incident, IncidentState};
use ibwatch_client::{Kind, Target};
use ibwatch_insight::{Doubt, Flap, Flaps};

use super::events::{History, Query};
use crate::error::{Error, Result};

/// An incident from its opening to its end.
#[derive(Clone, Debug)]
pub struct Episode {
    /// Its last description while it was open, with its present state.
    pub incident: Incident,
    /// When it opened, unless the journal no longer reaches back so far.
    pub opened: Option<SystemTime>,
    /// When it closed.
    pub closed: Option<SystemTime>,
}

impl History {
    /// The incidents that were open at some time of the query's period and concern its targets.
    pub fn incidents(&self, query: &Query) -> Result<Vec<Episode>> {
        let fresh = |incident: &Incident| Episode {
            incident: incident.clone(),
            opened: None,
            closed: None,
        };
        let open = self.backend.open_incidents()?;
        let mut episodes: BTreeMap<_, _> = open.iter().map(|open| (open.id, fresh(open))).collect();
        let all = Query {
            kinds: vec!["incident".into()],
            ..Query::default()
        };
        self.read(&all, 0, |event| {
            if let Kind::Incident(incident) = event.kind {
                let episode = episodes
                    .entry(incident.id)
                    .or_insert_with(|| fresh(&incident));
                if incident.state == IncidentState::Open {
                    episode.opened.get_or_insert(event.time);
                    episode.incident = *incident;
                } else {
                    (episode.closed, episode.incident.state) = (Some(event.time), incident.state);
                }
            }
            Ok::<_, Error>(())
        })?;
        let guids = self.guids(&query.targets)?;
        let is_wanted = |episode: &Episode| {
            (episode.closed.is_none() || episode.closed >= query.since)
                && (query.until.is_none() || episode.opened <= query.until)
                && (query.targets.is_empty()
                    || episode
                        .incident
                        .guids
                        .iter()
                        .any(|guid| guids.contains(guid)))
        };
        Ok(episodes.into_values().filter(is_wanted).collect())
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
        if self.has_holes(query)? {
            for flap in &mut flaps {
                flap.doubts.insert(Doubt::Gap);
            }
        }
        Ok(flaps)
    }

    pub(crate) fn link_failures(
        &self,
        since: Option<SystemTime>,
        until: Option<SystemTime>,
    ) -> Result<Flaps> {
        let mut flaps = Flaps::default();
        let since = since.and_then(|since| since.checked_sub(Flaps::LOOK_BACK));
        let kinds = Flaps::KINDS.map(String::from).into();
        // A stuck counter is reported only once, possibly long before the period.
        let earlier = since.map(|since| Query {
            until: since.checked_sub(std::time::Duration::from_micros(1)),
            kinds: vec!["cable_bounced".into()],
            ..Query::default()
        });
        for query in earlier.into_iter().chain([Query {
            since,
            until,
            kinds,
            ..Query::default()
        }]) {
            self.read(&query, 0, |event| {
                flaps.observe(&event);
                Ok::<_, Error>(())
            })?;
        }
        Ok(flaps)
    }
}
