//! What the metrics say, and so what is alerted on.

use ibwatch_client::event::Problem;

use super::Health;

/// A problem in the form in which an alert follows it from its beginning to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OpenProblem<'a> {
    /// The problem.
    pub problem: &'a Problem,
    /// Whether it is muted.
    pub is_muted: bool,
}

impl Health {
    /// Every open problem. Unlike a [report](Self::report), this keeps a cable's other problems
    /// while the cable is down.
    pub fn open_problems(&self) -> Vec<OpenProblem<'_>> {
        let findings = self.findings.iter().chain(&self.unlisted);
        let open = findings.map(|finding| OpenProblem {
            problem: &finding.problem,
            is_muted: finding.is_muted,
        });
        open.collect()
    }
}
