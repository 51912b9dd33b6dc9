//! Keeps the open incidents, and opens, updates and closes them to match the current causes.

mod causes;
mod wording;

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use ibwatch_client::event::{Incident, IncidentState, IncidentSubject as Subject};
use ibwatch_client::{Guid, State};

use crate::{QUIET_TIME, Survey};
use causes::Causes;

/// How long to wait, after some of a host's ports fail, for the rest to fail too: a few sweeps.
const PARTIAL_WAIT: Duration = Duration::from_secs(5);
/// How long to wait, after a switch or host returns, for its ports and cables to return too.
const RECOVERY_WAIT: Duration = Duration::from_secs(30);

#[derive(Debug)]
struct OpenIncident {
    reported: Incident,
    /// All of its ports, sorted. `reported` may list only some.
    members: Vec<Guid>,
}

#[derive(Debug, Default)]
pub(crate) struct Incidents {
    open: BTreeMap<Subject, OpenIncident>,
    last_id: u64,
    /// When each port last went down or came up. Entries are kept for [`PARTIAL_WAIT`].
    changed: HashMap<Guid, Instant>,
    /// For each port of a closed incident, the time until which it opens no new one.
    recovering: HashMap<Guid, Instant>,
    review_at: Option<Instant>,
}

impl Incidents {
    pub(crate) fn resume(open: Vec<Incident>, last_id: u64) -> Self {
        let entry = |reported: Incident| {
            let mut members = reported.guids.clone();
            members.sort_unstable();
            Some((reported.subject()?, OpenIncident { reported, members }))
        };
        Self {
            open: open.into_iter().filter_map(entry).collect(),
            last_id,
            ..Self::default()
        }
    }

    pub(crate) fn open(&self) -> impl Iterator<Item = &Incident> {
        self.open.values().map(|open| &open.reported)
    }

    pub(crate) fn last_id(&self) -> u64 {
        self.last_id
    }

    pub(crate) fn note_change(&mut self, now: Instant, guid: Guid) {
        self.changed.insert(guid, now);
    }

    /// When a deferred decision is due.
    pub(crate) fn review_at(&self) -> Option<Instant> {
        self.review_at
    }

    /// The incidents that have opened or grown, and then those that have closed.
    pub(crate) fn evaluate(&mut self, now: Instant, survey: &Survey) -> Vec<Incident> {
        self.changed.retain(|_, at| now < *at + PARTIAL_WAIT);
        self.changed.shrink_to_fit();
        self.recovering.retain(|_, until| now < *until);
        self.recovering.shrink_to_fit();

        // A port that has only just changed may be the start of a burst.
        let mut states: Vec<_> = survey.ports.iter().map(|port| port.state).collect();
        let fresh = self
            .changed
            .iter()
            .filter(|(_, at)| now < **at + QUIET_TIME);
        let fresh: Vec<_> = fresh.filter_map(|(guid, _)| survey.find(*guid)).collect();
        fresh.iter().for_each(|&at| states[at] = State::Unknown);
        self.review_at = (!fresh.is_empty()).then_some(now + QUIET_TIME);

        let causes = Causes::find(survey, &states, &self.open);
        let ended = self.remove_ended(now, survey, &causes);
        let mut updates = Vec::new();
        for (subject, members) in &causes.found {
            let mut guids: Vec<_> = members.iter().map(|&at| survey.ports[at].guid).collect();
            guids.sort_unstable();
            let open = self.open.get(subject);
            let is_reported = |open: &OpenIncident| {
                guids
                    .iter()
                    .all(|guid| open.members.binary_search(guid).is_ok())
            };
            if open.is_some_and(is_reported) {
                continue;
            }
            if let Some(until) = self.deferred_until(subject, &guids) {
                self.review_at = self.review_at.into_iter().chain([until]).min();
                continue;
            }
            let id = open.map_or(self.last_id + 1, |open| open.reported.id);
            self.last_id = self.last_id.max(id);
            let incident = wording::new_incident(id, subject, members, survey);
            updates.push(incident.clone());
            self.open.insert(
                subject.clone(),
                OpenIncident {
                    reported: incident,
                    members: guids,
                },
            );
        }
        for (
            subject,
            OpenIncident {
                reported: mut incident,
                ..
            },
            successor,
        ) in ended
        {
            let successor = successor.and_then(|successor| self.open.get(&successor));
            incident.summary = wording::closing_summary(
                &subject,
                &incident,
                successor.map(|successor| successor.reported.id),
                survey,
            );
            incident.state = IncidentState::Closed;
            updates.push(incident);
        }
        updates
    }

    /// Removes the incidents that no longer hold. Each comes with the larger incident that has
    /// absorbed it, if there is one.
    fn remove_ended(
        &mut self,
        now: Instant,
        survey: &Survey,
        causes: &Causes<'_>,
    ) -> Vec<(Subject, OpenIncident, Option<Subject>)> {
        let mut ended = Vec::new();
        for (subject, open) in std::mem::take(&mut self.open) {
            let ports = || open.members.iter().filter_map(|guid| survey.find(*guid));
            if causes.found.contains_key(&subject) || causes.may_still_hold(&subject, ports()) {
                self.open.insert(subject, open);
                continue;
            }
            let is_larger =
                |cause: &&Subject| matches!(cause, Subject::Switch(_) | Subject::Host(_));
            let successor = match subject {
                Subject::Cable(_) => None,
                _ => ports()
                    .map(|at| causes.cause_of(at).filter(is_larger))
                    .reduce(|a, b| a.and(b))
                    .flatten(),
            };
            if successor.is_none() && is_larger(&&subject) {
                self.recovering
                    .extend(open.members.iter().map(|guid| (*guid, now + RECOVERY_WAIT)));
            }
            let successor = successor.cloned();
            ended.push((subject, open, successor));
        }
        ended
    }

    /// The time until which a cause is too recent to report. A port that has failed again is not
    /// treated as still recovering.
    fn deferred_until(&self, subject: &Subject, guids: &[Guid]) -> Option<Instant> {
        let recovering = |guid| self.recovering.get(guid).copied();
        if let Subject::Cable(_) = subject {
            return guids.iter().filter_map(recovering).max();
        }
        let until = |guid| match self.changed.get(guid) {
            Some(&at) if matches!(subject, Subject::Rails(_)) => Some(at + PARTIAL_WAIT),
            Some(_) => None,
            None => recovering(guid),
        };
        guids.iter().map(until).min().flatten()
    }
}
