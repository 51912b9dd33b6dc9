//! The problems and mutes of a relay. They belong to no view, and are taken even during a gap.

use super::Replica;
use crate::event::{Problem, RateChange};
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
        let mut missed = Vec::new();
        for kind in ended.chain(new) {
            if let Kind::ProblemState { problem, is_open } = &kind {
                missed.extend(match is_open {
                    true => degradation(problem, &ours),
                    false => restoration(problem, theirs),
                });
            }
            let event = self.new_event(&origin, kind);
            match has_baseline && !event.kind.is_row() {
                true => self.emit(event),
                false => self.emit_row(event),
            }
        }
        for kind in missed.into_iter().filter(|_| has_baseline) {
            self.emit(self.new_event(&origin, kind));
        }
    }
}

/// The `cable_degraded` that opened or changed a problem, unless `ours` has had it.
fn degradation(open: &Problem, ours: &Roster) -> Option<Kind> {
    let known = ours.problem(&open.key).and_then(|known| known.rate);
    let rate = open.rate.filter(|rate| known != Some(*rate))?;
    let change = RateChange::new(
        open.cable.clone()?,
        rate,
        open.expected_rate?,
        open.basis.clone()?,
    );
    Some(Kind::CableDegraded(change.into()))
}

/// The `cable_restored` that closed a problem, if `theirs` shows that its cable has the rate again.
/// A watcher that merely expects less has restored nothing.
fn restoration(closed: &Problem, theirs: &Roster) -> Option<Kind> {
    let (cable, expected) = (closed.cable.as_ref()?, closed.expected_rate?);
    let mut views = theirs.views();
    let rate = views.find_map(|(_, view)| view.rates(cable)?.active)?;
    let change = RateChange::new(cable.clone(), rate, expected, closed.basis.clone()?);
    (!rate.is_below(expected)).then(|| Kind::CableRestored(change.into()))
}
