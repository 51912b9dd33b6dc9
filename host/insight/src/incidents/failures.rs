//! The causes of what is down at one moment, for a caller that has no history but the incidents.

use std::collections::BTreeMap;

use ibwatch_client::State;
use ibwatch_client::event::Incident;

use super::{Causes, OpenIncident, Subject, Timeline, wording};
use crate::Survey;

/// What is down, and what may be.
#[derive(Default)]
pub(crate) struct Failures {
    /// Each cause as its incident would report it, with all of its ports.
    pub(crate) found: Vec<(Incident, Vec<usize>)>,
    /// The positions of the earlier failures that were not found again, but are not known to be over.
    pub(crate) undecided: Vec<usize>,
}

impl Failures {
    /// `open` are the open incidents, and `earlier` the failures that the caller knows of.
    pub(crate) fn find(survey: &Survey, open: &[&Incident], earlier: &[Incident]) -> Self {
        let states: Vec<_> = survey.ports.iter().map(|port| port.state).collect();
        let mut failures = Self::default();
        let all_states = survey.links.iter().map(|link| &link.state);
        if all_states.chain(&states).all(|state| *state == State::Up) {
            return failures;
        }
        let mut by_subject = BTreeMap::new();
        for &incident in open {
            by_subject.extend(OpenIncident::from_report(incident.clone()));
        }
        let mut timeline = Timeline::default();
        timeline.classify_cables(survey, &by_subject);
        let causes = Causes::find(survey, &states, &by_subject, &timeline);
        for (at, incident) in earlier.iter().enumerate() {
            let is_undecided = |(subject, open): (Subject, OpenIncident)| {
                !causes.found.contains_key(&subject) && causes.may_still_hold(&subject, &open)
            };
            if OpenIncident::from_report(incident.clone()).is_some_and(is_undecided) {
                failures.undecided.push(at);
            }
        }
        for (subject, ports) in causes.found {
            let incident = wording::new_incident(0, &subject, &ports, survey);
            failures.found.push((incident, ports));
        }
        failures
    }
}
