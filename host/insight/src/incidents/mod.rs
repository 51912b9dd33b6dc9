//! Keeps the open incidents, and tells how the causes found now differ from them.

mod causes;
mod wording;

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use ibwatch_client::event::{Cable, Incident, IncidentKind, IncidentState};
use ibwatch_client::{Guid, State, Text};

use crate::{QUIET, Survey};
use causes::Causes;

/// How long some of a host's ports are given to turn into all of them: a few sweeps.
const PARTIAL_WAIT: Duration = Duration::from_secs(5);
/// How long the ports and cables of a switch or host that is back are given to follow it.
const RECOVERY_WAIT: Duration = Duration::from_secs(30);

/// What an incident is about. There is at most one open for each.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Switch(Guid),
    Host(Text),
    Cable([(Guid, u8); 2]),
    /// Some ports of a host.
    Rails(Text),
    /// A port of no known host.
    Port(Guid),
}

impl Subject {
    fn of(incident: &Incident) -> Option<Self> {
        let (guid, host) = (incident.guids.first(), incident.hosts.first().cloned());
        match incident.kind {
            IncidentKind::Switch => guid.copied().map(Self::Switch),
            IncidentKind::Host => host.map(Self::Host),
            IncidentKind::Cable => incident.cable.as_ref().map(Cable::ends).map(Self::Cable),
            _ => host.map(Self::Rails).or(guid.copied().map(Self::Port)),
        }
    }
}

#[derive(Debug)]
struct Open {
    told: Incident,
    /// The ports that it has been told to hold, sorted. `told` may list only some.
    members: Vec<Guid>,
}

#[derive(Debug, Default)]
pub(crate) struct Incidents {
    open: BTreeMap<Subject, Open>,
    last_id: u64,
    /// When ports last went or came, for as long as that matters.
    changed: HashMap<Guid, Instant>,
    /// Until when nothing is blamed on the members of an incident that has ended.
    recovering: HashMap<Guid, Instant>,
    review_at: Option<Instant>,
}

impl Incidents {
    pub(crate) fn resume(open: Vec<Incident>, last_id: u64) -> Self {
        let entry = |told: Incident| {
            let mut members = told.guids.clone();
            members.sort_unstable();
            Some((Subject::of(&told)?, Open { told, members }))
        };
        Self {
            open: open.into_iter().filter_map(entry).collect(),
            last_id,
            ..Self::default()
        }
    }

    pub(crate) fn open(&self) -> impl Iterator<Item = &Incident> {
        self.open.values().map(|open| &open.told)
    }

    pub(crate) fn last_id(&self) -> u64 {
        self.last_id
    }

    pub(crate) fn note_change(&mut self, now: Instant, guid: Guid) {
        self.changed.insert(guid, now);
    }

    /// When a verdict that was put off is due.
    pub(crate) fn review_at(&self) -> Option<Instant> {
        self.review_at
    }

    /// The incidents that have opened or spread, and then those that have closed.
    pub(crate) fn judge(&mut self, now: Instant, survey: &Survey) -> Vec<Incident> {
        self.changed.retain(|_, at| now < *at + PARTIAL_WAIT);
        self.changed.shrink_to_fit();
        self.recovering.retain(|_, until| now < *until);
        self.recovering.shrink_to_fit();

        // A port that has only just changed may be the start of a burst.
        let mut states: Vec<_> = survey.ports.iter().map(|port| port.state).collect();
        let fresh = self.changed.iter().filter(|(_, at)| now < **at + QUIET);
        let fresh: Vec<_> = fresh.filter_map(|(guid, _)| survey.find(*guid)).collect();
        fresh.iter().for_each(|&at| states[at] = State::Unknown);
        self.review_at = (!fresh.is_empty()).then_some(now + QUIET);

        let causes = Causes::find(survey, &states, &self.open);
        let over = self.take_over(now, survey, &causes);
        let mut told = Vec::new();
        for (subject, members) in &causes.found {
            let mut guids: Vec<_> = members.iter().map(|&at| survey.ports[at].guid).collect();
            guids.sort_unstable();
            let open = self.open.get(subject);
            let is_told = |open: &Open| {
                guids
                    .iter()
                    .all(|guid| open.members.binary_search(guid).is_ok())
            };
            if open.is_some_and(is_told) {
                continue;
            }
            if let Some(until) = self.put_off(subject, &guids) {
                self.review_at = self.review_at.into_iter().chain([until]).min();
                continue;
            }
            let id = open.map_or(self.last_id + 1, |open| open.told.id);
            self.last_id = self.last_id.max(id);
            let incident = wording::opening(id, subject, members, survey);
            told.push(incident.clone());
            self.open.insert(
                subject.clone(),
                Open {
                    told: incident,
                    members: guids,
                },
            );
        }
        for (
            subject,
            Open {
                told: mut incident, ..
            },
            heir,
        ) in over
        {
            let heir = heir.and_then(|heir| self.open.get(&heir));
            incident.summary =
                wording::closing(&subject, &incident, heir.map(|heir| heir.told.id), survey);
            incident.state = IncidentState::Closed;
            told.push(incident);
        }
        told
    }

    /// Removes the incidents that no longer hold, each with the one that it has become part of.
    fn take_over(
        &mut self,
        now: Instant,
        survey: &Survey,
        causes: &Causes<'_>,
    ) -> Vec<(Subject, Open, Option<Subject>)> {
        let mut over = Vec::new();
        for (subject, open) in std::mem::take(&mut self.open) {
            let ports = || open.members.iter().filter_map(|guid| survey.find(*guid));
            if causes.found.contains_key(&subject) || causes.is_in_doubt(&subject, ports()) {
                self.open.insert(subject, open);
                continue;
            }
            let is_larger =
                |cause: &&Subject| matches!(cause, Subject::Switch(_) | Subject::Host(_));
            let heir = match subject {
                Subject::Cable(_) => None,
                _ => ports()
                    .map(|at| causes.blamed_for(at).filter(is_larger))
                    .reduce(|a, b| a.and(b))
                    .flatten(),
            };
            if heir.is_none() && is_larger(&&subject) {
                (self.recovering)
                    .extend(open.members.iter().map(|guid| (*guid, now + RECOVERY_WAIT)));
            }
            let heir = heir.cloned();
            over.push((subject, open, heir));
        }
        over
    }

    /// Until when a cause is too young to tell. A port that has failed afresh is no straggler.
    fn put_off(&self, subject: &Subject, guids: &[Guid]) -> Option<Instant> {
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
