//! Adds the insight's judgement of the fabric's health to the stream.

use ibwatch_client::{Event, Kind, Origin};
use ibwatch_insight::{Expectations, Survey};

use super::{Now, Sequencer};

impl Sequencer {
    /// Makes it judge the fabric's health, from the problems that the previous daemon left, and
    /// retire replaced adapters. It does nothing unless [`enable_insight`](Self::enable_insight)
    /// has been called.
    pub fn expect(&mut self, expectations: Expectations) {
        if let Some(insight) = &mut self.insight {
            insight.expect(expectations);
            insight.resume_problems(self.state.roster.problems().cloned().collect());
            self.judges_health = true;
        }
    }

    /// Closes the previous daemon's problems, for one that neither judges nor reads a source that does.
    pub(crate) fn close_problems(&mut self, now: Now) {
        let roster = self.state.roster.share();
        if let Some((origin, _)) = roster.views().next() {
            for problem in roster.problems().cloned() {
                let row = Kind::problem_state(problem, false);
                self.emit(self.event(origin.clone(), row, now.time), now);
            }
        }
    }

    /// The rows of the judgement go before the `synced`, so that no reader has a synced fabric that
    /// has not been judged. Its events follow.
    pub(super) fn emit_synced(&mut self, synced: Event, now: Now) {
        let Some(insight) = &mut self.insight else {
            return self.emit(synced, now);
        };
        insight.observe(now.instant, &synced);
        if !self.judges_health {
            return self.emit(synced, now);
        }
        let mut roster = self.state.roster.share();
        roster.apply(&synced);
        let survey = Survey::of(&roster);
        drop(roster);
        let added = insight.conclude(now.instant, &survey).into_iter();
        let (rows, events): (Vec<_>, _) = added.partition(|(_, kind)| kind.is_row());
        for (origin, row) in rows {
            self.emit(self.event(origin, row, now.time), now);
        }
        self.emit(synced, now);
        self.emit_conclusions(events, &survey, now);
    }

    /// Adds what the insight has drawn from `survey`, and retires the adapters that it shows to
    /// have been replaced.
    pub(super) fn emit_conclusions(
        &mut self,
        added: Vec<(Origin, Kind)>,
        survey: &Survey,
        now: Now,
    ) {
        for (origin, kind) in added {
            self.emit(self.event(origin, kind, now.time), now);
        }
        if self.judges_health && !survey.replacements().is_empty() {
            let replacements = survey.replacements().iter();
            let peer = |&(old, new)| Some((self.state.roster.node(old)?.peer, new));
            let (peers, successors): (Vec<_>, Vec<_>) = replacements.filter_map(peer).unzip();
            self.retire(&peers, &successors, now);
        }
    }
}
