//! When ports and cables went down, as far as that decides between causes.
//!
//! A slow sweep reports one failure piece by piece and in any order. So only a difference of more
//! than [`SWEEP_TIME`] shows that one thing failed before another.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use ibwatch_client::compact::CollectTree;
use ibwatch_client::{Guid, Kind, State};

use super::{OpenIncident, Subject};
use crate::survey::{Ends, Link};
use crate::{Port, SWEEP_TIME, Survey};

#[derive(Debug, Default)]
pub(super) struct Timeline {
    /// Of the ports that are not up. One that was down before we started has no entry.
    died_at: HashMap<Guid, Instant>,
    /// Entries are kept for [`SWEEP_TIME`].
    cable_down_at: HashMap<Ends, Instant>,
    /// The cables that are down only because a switch at their end is.
    lost_with_switch: BTreeSet<Ends>,
    /// The other cables that are not up and have, or have had, an incident of their own.
    failed_alone: BTreeSet<Ends>,
}

impl Timeline {
    pub(super) fn observe(&mut self, now: Instant, kind: &Kind) {
        match kind {
            Kind::PortDown(change) => _ = self.died_at.entry(change.peer.guid).or_insert(now),
            Kind::PortUp(change) => _ = self.died_at.remove(&change.peer.guid),
            Kind::CableDown(cable) => _ = self.cable_down_at.insert(cable.ends(), now),
            _ => {}
        }
    }

    /// Finds the cables that were lost with a switch, and drops what is no longer needed.
    pub(super) fn update(
        &mut self,
        now: Instant,
        survey: &Survey,
        open: &BTreeMap<Subject, OpenIncident>,
    ) {
        let is_not_up = |at: usize| survey.ports[at].state != State::Up;
        self.died_at
            .retain(|guid, _| survey.find(*guid).is_some_and(is_not_up));
        self.died_at.shrink_to_fit();
        self.classify_cables(survey, open);
        self.cable_down_at.retain(|_, at| now <= *at + SWEEP_TIME);
        self.cable_down_at.shrink_to_fit();
    }

    /// Finds the cables that were lost with a switch, and those that failed alone.
    pub(super) fn classify_cables(
        &mut self,
        survey: &Survey,
        open: &BTreeMap<Subject, OpenIncident>,
    ) {
        let switch_incidents = open
            .iter()
            .filter(|(it, _)| matches!(it, Subject::Switch(_)));
        let switch_incidents: Vec<_> = switch_incidents.map(|(_, open)| open).collect();
        let went_with = |switch: &Port, ends: &Ends| match self.died_at.get(&switch.guid) {
            Some(&died_at) => {
                let down_at = self.cable_down_at.get(ends);
                down_at.is_some_and(|&at| died_at <= at + SWEEP_TIME)
            }
            // After a restart, only the incidents remember.
            None => {
                let has_both_ends = |open: &&OpenIncident| ends.iter().all(|end| open.has(end.0));
                !open.contains_key(&Subject::Cable(*ends))
                    && switch_incidents.iter().any(has_both_ends)
            }
        };
        let is_lost = |link: &&Link| {
            let ends = survey.ends(link);
            let nodes = link.nodes().map(|at| &survey.ports[at]).into_iter();
            let mut switches = nodes.filter(|port| port.is_switch && port.state != State::Up);
            switches.any(|switch| self.was_lost_with_switch(&ends) || went_with(switch, &ends))
        };
        let not_up = survey.links.iter().filter(|link| link.state != State::Up);
        let (lost, others): (Vec<_>, Vec<_>) = not_up.partition(is_lost);
        self.lost_with_switch = lost
            .into_iter()
            .map(|link| survey.ends(link))
            .collect_tree();
        let others = others.into_iter().map(|link| survey.ends(link));
        self.failed_alone = others
            .filter(|ends| self.has_failed_alone(ends) || open.contains_key(&Subject::Cable(*ends)))
            .collect_tree();
    }

    pub(super) fn was_lost_with_switch(&self, ends: &Ends) -> bool {
        self.lost_with_switch.contains(ends)
    }

    pub(super) fn has_failed_alone(&self, ends: &Ends) -> bool {
        self.failed_alone.contains(ends)
    }

    /// When the last of these ports died, if we saw any die.
    pub(super) fn last_death(&self, ports: impl Iterator<Item = Guid>) -> Option<Instant> {
        ports.filter_map(|it| self.died_at.get(&it)).max().copied()
    }
}

/// Whether one [death](Timeline::last_death) came in an earlier sweep than another. `None` if we
/// saw neither.
pub(super) fn is_earlier(one: Option<Instant>, other: Option<Instant>) -> Option<bool> {
    one.or(other).map(|_| one.map(|at| at + SWEEP_TIME) < other)
}
