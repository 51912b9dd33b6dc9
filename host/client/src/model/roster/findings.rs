//! The problems that a watcher has reported, and the mutes.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Roster;
use crate::event::{Mute, Problem};
use crate::{Kind, Text};

/// They belong to no view, because a host can have rails on several subnets.
#[derive(Clone, Debug, Default)]
pub(super) struct Findings {
    /// By key.
    problems: Arc<BTreeMap<Text, Problem>>,
    /// By target.
    mutes: Arc<BTreeMap<Text, Mute>>,
}

impl Findings {
    /// A full table ignores what is new.
    pub(super) fn apply(&mut self, kind: &Kind) {
        match kind {
            Kind::ProblemState { problem, is_open } => {
                let problems = Arc::make_mut(&mut self.problems);
                problems.remove(&problem.key);
                if *is_open && problems.len() < Roster::MAX_PORTS {
                    problems.insert(problem.key.clone(), (**problem).clone());
                }
            }
            Kind::Muted(mute) | Kind::Unmuted(mute) => {
                let mutes = Arc::make_mut(&mut self.mutes);
                mutes.remove(&mute.target);
                if matches!(kind, Kind::Muted(_)) && mutes.len() < Roster::MAX_PORTS {
                    mutes.insert(mute.target.clone(), mute.clone());
                }
            }
            _ => {}
        }
    }
}

#[doc(hidden)]
impl Roster {
    /// The problems that were open at the source's last evaluation, by key.
    pub fn problems(&self) -> impl Iterator<Item = &Problem> {
        self.findings.problems.values()
    }

    /// The open problem with this key.
    pub fn problem(&self, key: &Text) -> Option<&Problem> {
        self.findings.problems.get(key)
    }

    /// The mute of exactly this target.
    pub fn mute(&self, target: &Text) -> Option<&Mute> {
        self.findings.mutes.get(target)
    }

    /// The events that give an empty roster these mutes, and then these problems.
    pub fn findings(&self) -> impl Iterator<Item = Kind> {
        let problems = self.problems().cloned();
        let problems = problems.map(|problem| Kind::problem_state(problem, true));
        self.mutes().cloned().map(Kind::Muted).chain(problems)
    }

    /// Adds the [`findings`](Self::findings) of an earlier run.
    pub fn restore_findings(&mut self, findings: impl IntoIterator<Item = Kind>) {
        for kind in findings {
            self.findings.apply(&kind);
        }
    }

    /// The mutes, by target. One may have expired.
    pub fn mutes(&self) -> impl Iterator<Item = &Mute> {
        self.findings.mutes.values()
    }
}
