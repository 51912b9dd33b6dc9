//! Keeps the open incidents, and opens, updates and closes them to match the current causes.

mod causes;
mod failures;
mod timeline;
mod wording;

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use ibwatch_client::compact::CollectTree;
use ibwatch_client::event::{Incident, IncidentState, IncidentSubject as Subject};
use ibwatch_client::{Guid, Kind, State};

use crate::{QUIET_TIME, Survey};
use causes::Causes;
pub(crate) use failures::Failures;
use timeline::Timeline;
pub(crate) use wording::pluralize;

/// How long to wait, after a part of a host or switch fails, for the rest to fail too: a few sweeps.
const PARTIAL_WAIT: Duration = Duration::from_secs(5);
/// How long to wait, after a switch or host returns, for its ports and cables to return too.
const RECOVERY_WAIT: Duration = Duration::from_secs(30);

#[derive(Debug)]
struct OpenIncident {
    reported: Incident,
    /// All of its ports, sorted. `reported` may list only some.
    members: Vec<Guid>,
}

impl OpenIncident {
    /// An incident of which only its report is known, with its subject.
    fn from_report(reported: Incident) -> Option<(Subject, Self)> {
        let mut members = reported.guids.clone();
        members.sort_unstable();
        Some((reported.subject()?, Self { reported, members }))
    }

    fn has(&self, guid: Guid) -> bool {
        self.members.binary_search(&guid).is_ok()
    }

    fn ports<'a>(&'a self, survey: &'a Survey) -> impl Iterator<Item = usize> + Clone {
        self.members.iter().filter_map(|guid| survey.find(*guid))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Incidents {
    open: BTreeMap<Subject, OpenIncident>,
    last_id: u64,
    /// When each port last went down or came up. Entries are kept for [`PARTIAL_WAIT`].
    changed: HashMap<Guid, Instant>,
    /// For each port of a closed incident, the time until which it opens no new one.
    recovering: HashMap<Guid, Instant>,
    timeline: Timeline,
    review_at: Option<Instant>,
}

impl Incidents {
    pub(crate) fn resume(open: Vec<Incident>, last_id: u64) -> Self {
        let entry = OpenIncident::from_report;
        Self {
            open: open.into_iter().filter_map(entry).collect_tree(),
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

    pub(crate) fn observe(&mut self, now: Instant, kind: &Kind) {
        if let Kind::PortDown(change) | Kind::PortUp(change) = kind {
            self.changed.insert(change.peer.guid, now);
        }
        self.timeline.observe(now, kind);
    }

    /// When the last of these ports died, if we saw any die.
    pub(crate) fn last_death(&self, ports: &[Guid]) -> Option<Instant> {
        self.timeline.last_death(ports.iter().copied())
    }

    /// When a deferred decision is due.
    pub(crate) fn review_at(&self) -> Option<Instant> {
        self.review_at
    }

    /// The incidents that have opened or changed, and then those that have closed.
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

        self.timeline.update(now, survey, &self.open);
        let causes = Causes::find(survey, &states, &self.open, &self.timeline);
        let (ended, open): (BTreeMap<_, _>, _) = std::mem::take(&mut self.open)
            .into_iter()
            .partition(|(subject, open)| !causes.may_still_hold(subject, open));
        self.open = open;
        for (subject, open) in &ended {
            let is_large = matches!(subject, Subject::Switch(_) | Subject::Host(_));
            if is_large && causes.successor(subject, open).is_none() {
                let until = open.members.iter().map(|guid| (*guid, now + RECOVERY_WAIT));
                self.recovering.extend(until);
            }
        }

        let mut updates = Vec::new();
        for (subject, ports) in &causes.found {
            let mut members: Vec<_> = ports.iter().map(|&at| survey.ports[at].guid).collect();
            members.sort_unstable();
            let open = self.open.get(subject);
            let id = open.map_or(self.last_id + 1, |open| open.reported.id);
            let reported = wording::new_incident(id, subject, ports, survey);
            let current = OpenIncident { reported, members };
            if open.is_some_and(|open| !causes.is_outdated(open, &current)) {
                continue;
            }
            if let Some(until) = self.deferred_until(subject, &current.members, survey) {
                self.review_at = self.review_at.into_iter().chain([until]).min();
                continue;
            }
            self.last_id = self.last_id.max(id);
            updates.push(current.reported.clone());
            self.open.insert(subject.clone(), current);
        }
        for (subject, open) in ended {
            let successor = causes.successor(&subject, &open);
            let successor = successor.map(|it| (it, self.open.get(it).map(|it| it.reported.id)));
            let summary = wording::closing_summary(&subject, &open, successor, survey);
            let mut closed = open.reported;
            (closed.summary, closed.state) = (summary, IncidentState::Closed);
            updates.push(closed);
        }
        updates
    }

    /// The time until which a cause is too recent to report. A port that has failed again is not
    /// treated as still recovering.
    fn deferred_until(
        &self,
        subject: &Subject,
        guids: &[Guid],
        survey: &Survey,
    ) -> Option<Instant> {
        let recovering = |guid| self.recovering.get(guid).copied();
        if let Subject::Cable(_) = subject {
            return guids.iter().filter_map(recovering).max();
        }
        let is_partial = match subject {
            Subject::Port(guid) => survey.port(*guid).is_some_and(|it| it.is_aggregation_node),
            _ => matches!(subject, Subject::Rails(_)),
        };
        let until = |guid| match self.changed.get(guid) {
            Some(&at) if is_partial => Some(at + PARTIAL_WAIT),
            Some(_) => None,
            None => recovering(guid),
        };
        guids.iter().map(until).min().flatten()
    }
}
