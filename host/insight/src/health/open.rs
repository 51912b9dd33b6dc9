//! What the metrics say, and so what is alerted on.

use std::collections::BTreeMap;

use ibwatch_client::Text;
use ibwatch_client::event::Problem;

use super::Health;

/// A problem in the form in which an alert follows it from its beginning to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OpenProblem<'a> {
    /// The problem.
    pub problem: &'a Problem,
    /// For missing rails, the one host that this is about. If several problems have rails of that
    /// host, `problem` is the oldest that is not muted.
    pub host: Option<&'a Text>,
    /// Whether it is muted.
    pub is_muted: bool,
}

impl Health {
    /// Every open problem. Unlike a [report](Self::report), this keeps a cable's other problems
    /// while the cable is down. And it has `rail_missing` once for each host, because the hosts
    /// that share such a problem are repaired and muted one by one.
    pub fn open_problems(&self) -> Vec<OpenProblem<'_>> {
        let (mut open, mut by_host) = (Vec::new(), BTreeMap::<_, OpenProblem<'_>>::new());
        for finding in self.findings.iter().chain(&self.unlisted) {
            let problem = &finding.problem;
            let whole = OpenProblem {
                problem,
                host: None,
                is_muted: finding.is_muted,
            };
            let mut has_host = false;
            for (port, at) in problem.missing.iter().zip(finding.missing.clone()) {
                let Some(host) = &port.host else { continue };
                has_host = true;
                let own = OpenProblem {
                    host: Some(host),
                    is_muted: whole.is_muted || self.is_missing_port_muted(at),
                    ..whole
                };
                let kept = by_host.entry(host).or_insert(own);
                if (own.is_muted, problem.since) < (kept.is_muted, kept.problem.since) {
                    *kept = own;
                }
            }
            open.extend((!has_host).then_some(whole));
        }
        open.extend(by_host.into_values());
        open
    }
}
