//! The problems and mutes of a source that is another daemon, or NATS.

use std::sync::Arc;

use ibwatch_client::{Kind, Roster};

use super::Sequencer;

impl Sequencer {
    /// What the next source is to end, if it no longer has it. Our own mutes are not among them.
    pub(super) fn source_findings(&self) -> Vec<Kind> {
        let mutes = self.state.source.mutes.iter().cloned().map(Kind::Muted);
        let problems = self.state.roster.findings().filter(Kind::is_row);
        mutes.chain(problems).collect()
    }

    /// Whether an event of the source is passed on, as far as it is about problems and mutes.
    pub(super) fn admits_finding(&mut self, kind: &Kind) -> bool {
        let roster = &self.state.roster;
        match kind {
            Kind::CableDegraded(_) | Kind::CableRestored(_) | Kind::CableErrors(_) => {
                self.insight.is_none()
            }
            Kind::ProblemState {
                problem, is_open, ..
            } => {
                let is_new = roster.problem(&problem.key) != is_open.then_some(problem);
                self.insight.is_none() && is_new
            }
            Kind::Muted(mute) | Kind::Unmuted(mute) => {
                let relayed = Arc::make_mut(&mut self.state.source.mutes);
                let at = relayed.iter().position(|old| old.target == mute.target);
                let old = at.map(|at| relayed.swap_remove(at));
                let held = roster.mute(&mute.target);
                let own = held.filter(|held| old.as_ref() != Some(held));
                if let Kind::Unmuted(_) = kind {
                    return held.is_some() && own.is_none();
                }
                if relayed.len() < Roster::MAX_PORTS {
                    relayed.push(mute.clone());
                }
                held != Some(mute) && own.is_none_or(|own| own.until < mute.until)
            }
            _ => true,
        }
    }
}
