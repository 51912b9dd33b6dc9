//! The problems and mutes of a relay. They belong to no view, and are taken even during a gap.

use super::Replica;
use crate::{Kind, Origin, Roster};

impl Replica {
    /// Whether the source sends every problem; `None` until a relay that may do so has said.
    pub(crate) fn source_judges_health(&self) -> Option<bool> {
        match self.relay {
            Some(relay) if relay.finds_incidents => self.relay_judges_health,
            _ => Some(false),
        }
    }

    /// Reports how the problems and mutes of a snapshot differ from ours.
    pub(super) fn compare_findings(&mut self, theirs: &Roster) {
        let ours = self.roster.share();
        let has_baseline = self.relay_judges_health.is_some() || ours.findings().next().is_some();
        let origin = Origin::or_daemon(theirs.origins().chain(ours.origins()).next());
        let ended = ours.findings().filter_map(|finding| match finding {
            Kind::Muted(mute) if theirs.mute(&mute.target).is_none() => Some(Kind::Unmuted(mute)),
            Kind::ProblemState { problem, .. } if theirs.problem(&problem.key).is_none() => {
                Some(Kind::problem_state(*problem, false))
            }
            _ => None,
        });
        let new = theirs.findings().filter(|finding| match finding {
            Kind::Muted(mute) => ours.mute(&mute.target) != Some(mute),
            Kind::ProblemState { problem, .. } => ours.problem(&problem.key) != Some(problem),
            _ => false,
        });
        for kind in ended.chain(new) {
            let event = self.new_event(&origin, kind);
            match has_baseline && !event.kind.is_row() {
                true => self.emit(event),
                false => self.emit_row(event),
            }
        }
    }
}
