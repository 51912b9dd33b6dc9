//! What `status` says.

use ibwatch_client::event::{Problem, ProblemKind};
use ibwatch_client::{State, Target, Text};
use serde::{Deserialize, Serialize};

use super::Health;

/// The order in which problems are listed. Any other kind follows.
const ORDER: [ProblemKind; 9] = [
    ProblemKind::SwitchDown,
    ProblemKind::HostDown,
    ProblemKind::RailDown,
    ProblemKind::RailMissing,
    ProblemKind::CableDown,
    ProblemKind::Miscabled,
    ProblemKind::Degraded,
    ProblemKind::Errors,
    ProblemKind::Flapping,
];

/// What is wrong in the fabric, or with some targets. Its JSON is that of `status --json`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// Whether anything is wrong.
    pub state: Verdict,
    /// Whether the fabric can be seen. If not, the problems are the last known.
    pub synced: bool,
    /// Whether the SA withholds its tables, so that only deaths can be seen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restricted: bool,
    /// How many ports and switches there are in each state; with targets, of those that they name.
    pub ports: PortCounts,
    /// The problems that count, the gravest kind first.
    pub problems: Vec<Problem>,
    /// The problems of what is muted.
    #[serde(default)]
    pub muted: Vec<Problem>,
    /// The targets that name nothing in the fabric or in the plan.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unmatched: Vec<Text>,
    /// How many cables have no rate, although the source gives rates or one is expected.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub unread_cables: u32,
    /// How many cables have an error counter at its maximum, so that their errors are unknown.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub stuck_cables: u32,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// Whether anything is wrong.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Nothing is.
    Healthy,
    /// Something is.
    Problem,
    /// It cannot be told.
    #[default]
    #[serde(other)]
    Unknown,
}

impl Verdict {
    /// Its name in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Problem => "problem",
            Self::Unknown => "unknown",
        }
    }
}

/// A number of ports for each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortCounts {
    /// In service.
    pub up: u32,
    /// Out of service.
    pub down: u32,
    /// Not known to be either.
    pub unknown: u32,
}

impl PortCounts {
    pub(super) fn add(&mut self, state: State) {
        match state {
            State::Up => self.up += 1,
            State::Down => self.down += 1,
            State::Unknown => self.unknown += 1,
        }
    }
}

impl Health {
    /// The problems that affect any of `targets`; with none, those of the whole fabric.
    pub fn report(&self, targets: &[Target]) -> Report {
        self.report_on(targets, false)
    }

    /// Like [`report`](Self::report), but a target that names one port of a host names all of them.
    pub fn report_of_hosts(&self, targets: &[Target]) -> Report {
        self.report_on(targets, true)
    }

    fn report_on(&self, targets: &[Target], whole_hosts: bool) -> Report {
        let mut report = Report {
            synced: self.is_synced,
            restricted: self.is_restricted,
            ..Report::default()
        };
        let named = self.find(targets);
        let unmatched = targets.iter().filter(|it| named.of(it).next().is_none());
        report.unmatched = unmatched.map(|it| it.to_string().as_str().into()).collect();
        let scope: Vec<_> = match targets {
            [] => (0..self.ports.len()).collect(),
            _ if whole_hosts => self.with_whole_hosts(&named),
            _ => named.all().collect(),
        };

        let mut is_sure = !self.is_restricted && report.unmatched.is_empty();
        // For each finding, whether it affects the scope, and whether it counts there.
        let mut affects = vec![(targets.is_empty(), targets.is_empty()); self.findings.len()];
        self.count_doubtful_cables(&scope, &mut report);
        for at in scope {
            let facts = &self.ports[at];
            for &finding in &facts.findings {
                affects[finding].0 = true;
                affects[finding].1 |= !self.is_muted_at(finding, at);
            }
            let Some(port) = self.survey.ports.get(at).filter(|it| !it.is_replaced) else {
                continue;
            };
            report.ports.add(port.state);
            is_sure &= facts.is_muted
                || match port.state {
                    // One cable whose rate can never be read leaves the whole fabric healthy.
                    State::Up => !facts.is_in_doubt && (targets.is_empty() || !facts.awaits_rate),
                    State::Down => !facts.findings.is_empty(),
                    State::Unknown => facts.is_dormant && targets.is_empty(),
                };
        }
        for kind in ORDER.iter().map(Some).chain([None]) {
            for (finding, &(is_listed, counts)) in self.findings.iter().zip(&affects) {
                let own = &finding.problem.kind;
                if is_listed && kind.map_or_else(|| !ORDER.contains(own), |kind| kind == own) {
                    match counts && !finding.is_muted {
                        true => report.problems.push(finding.problem.clone()),
                        false => report.muted.push(finding.problem.clone()),
                    }
                }
            }
        }
        report.state = match (self.is_synced, report.problems.is_empty()) {
            (true, false) => Verdict::Problem,
            (true, true) if is_sure => Verdict::Healthy,
            _ => Verdict::Unknown,
        };
        report
    }

    /// Counts the cables of the ports in `scope` that are up, and are not fully known.
    fn count_doubtful_cables(&self, scope: &[usize], report: &mut Report) {
        let mut is_in_scope = vec![false; self.ports.len()];
        scope.iter().for_each(|&at| is_in_scope[at] = true);
        for (link, facts) in self.survey.links.iter().zip(&self.links) {
            let is_stuck = facts.counters.iter().any(|it| !it.stuck.is_zero());
            if (is_stuck || facts.is_unread)
                && link.nodes().iter().any(|&at| is_in_scope[at])
                && self.survey.state_of(link) == State::Up
            {
                report.unread_cables += u32::from(facts.is_unread);
                report.stuck_cables += u32::from(is_stuck);
            }
        }
    }

    /// Whether a finding is muted as far as one port goes. Of hosts that lack the same rail, each
    /// is a subject of its own.
    pub(super) fn is_muted_at(&self, finding: usize, port: usize) -> bool {
        let finding = &self.findings[finding];
        let is_own = |problem: &Problem| problem.missing.first().is_some_and(|it| !it.is_switch);
        finding.is_muted || (is_own(&finding.problem) && self.is_missing_port_muted(port))
    }
}
