//! The rules by which problems are found. Each reads a survey and the problems that were recorded
//! before, and none keeps any state.

mod down;
mod plan;
mod rails;
mod rates;
mod similar;

use std::time::{Duration, SystemTime};

use ibwatch_client::event::{Basis, Cable, CableEnd, CableErrors, Problem, ProblemKind};
use ibwatch_client::{Target, Text};

use crate::survey::{Ends, Link};
use crate::{Expectations, Survey, Threshold};
pub(crate) use down::is_failure;

/// Applies the rules to one survey.
pub(crate) struct Rules<'a> {
    pub(crate) survey: &'a Survey,
    /// The problems that were open before, by key.
    pub(crate) recorded: Vec<&'a Problem>,
    pub(crate) now: SystemTime,
}

/// Who found the recorded problems, which decides what they are worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Recorder {
    /// The owner of the expectations. A problem whose expectation is no longer given is dropped.
    Owner,
    /// Somebody who may have other expectations, and may not have judged everything.
    Other,
    /// A source that judges everything. Nothing is inferred again, as it may accept what would be.
    Source,
}

impl Recorder {
    /// Whether the expectation of a recorded problem holds where none is given now.
    fn upholds(self, basis: &Basis) -> bool {
        self != Self::Owner || !matches!(basis, Basis::Configured | Basis::Plan)
    }
}

/// What differs from the expectations, whether those are given or inferred.
pub(crate) struct Deviations {
    /// The degraded cables, including recorded ones whose rates are not known now.
    pub(crate) degraded: Vec<Problem>,
    /// The links that are up and have no rate to compare with the one that is given for them.
    pub(crate) unread: Vec<usize>,
    /// Missing rails and the differences from the plan. `None` if the survey is not complete.
    pub(crate) cabling: Option<Vec<Problem>>,
    /// The planned cables that are missing, each with its problem's key, in the order of `cabling`.
    pub(crate) absent: Vec<(Text, Cable)>,
}

/// Whether a problem is of the sort that [`Deviations::cabling`] has.
pub(crate) fn is_cabling(problem: &Problem) -> bool {
    match problem.kind {
        ProblemKind::RailMissing | ProblemKind::Miscabled => true,
        ProblemKind::CableDown => problem.basis == Some(Basis::Plan),
        _ => false,
    }
}

/// The link of a problem's one cable.
pub(crate) fn link_of<'a>(problem: &Problem, survey: &'a Survey) -> Option<&'a Link> {
    survey.link_between(&problem.cable.as_ref()?.ends())
}

/// The link that has taken the place of a problem's one cable.
pub(crate) fn successor_of<'a>(problem: &Problem, survey: &'a Survey) -> Option<&'a Link> {
    Some(&survey.links[survey.find_successor(&problem.cable.as_ref()?.ends())?])
}

/// The links of a problem's one cable and of its end ports.
pub(crate) fn links_of<'a>(
    problem: &Problem,
    survey: &'a Survey,
) -> impl Iterator<Item = &'a Link> {
    let ports = problem.guids.iter().filter_map(|guid| survey.port(*guid));
    let links = ports.filter_map(|port| survey.link_of(port));
    links.chain(link_of(problem, survey))
}

/// The key of a problem of this kind on one cable.
pub(crate) fn cable_key(kind: &ProblemKind, ends: &Ends) -> Text {
    let [(switch, switch_port), (peer, peer_port)] = ends;
    let key = format!("{kind}:{switch}/{switch_port}-{peer}/{peer_port}");
    key.as_str().into()
}

impl<'a> Rules<'a> {
    pub(crate) fn deviations(&self, expected: &Expectations, recorder: Recorder) -> Deviations {
        let links = self.survey.links_by_port();
        let comparison = expected.plan.as_ref().map(|it| self.compare(it, &links));
        let mut comparison = comparison.unwrap_or_default();
        let (degraded, unread) = self.degraded(&expected.rate, &comparison.rates, &links, recorder);
        let mut absent = Vec::new();
        let cabling = self.survey.is_complete.then(|| {
            absent = std::mem::take(&mut comparison.absent);
            let mut problems = self.missing_rails(&expected.rails, &comparison, recorder);
            problems.extend(comparison.problems);
            problems
        });
        Deviations {
            degraded,
            unread,
            cabling,
            absent,
        }
    }

    /// `cable errors: leaf3 port 7 to gpu007 mlx5_3: PortRcvErrors +50 in 60s, counted by leaf3`.
    pub(crate) fn errors(&self, link: &Link, errors: &CableErrors) -> Problem {
        let rises = errors.counters.nonzero();
        let rises: Vec<_> = rises
            .map(|(it, by)| format!("{} +{by}", it.name()))
            .collect();
        let counted_by = link.nodes()[usize::from(errors.end == CableEnd::Peer)];
        let detail = format!(
            "{} in {}, counted by {}",
            rises.join(", "),
            rounded(errors.window),
            self.survey.ports[counted_by].label()
        );
        self.on_cable(ProblemKind::Errors, link, "cable errors", &detail)
    }

    pub(crate) fn flapping(&self, link: &Link, threshold: Threshold) -> Problem {
        let (count, window) = (threshold.count, rounded(threshold.window));
        let detail = format!("down {count} times or more in {window}");
        self.on_cable(ProblemKind::Flapping, link, "cable flapping", &detail)
    }

    pub(crate) fn find(&self, key: &Text) -> Option<&'a Problem> {
        let at = self.recorded.binary_search_by(|it| it.key.cmp(key));
        Some(self.recorded[at.ok()?])
    }

    /// A problem that began when the recorded one with its key did, or else now.
    fn problem(&self, kind: ProblemKind, key: Text, summary: &str) -> Problem {
        let since = self.find(&key).map_or(self.now, |problem| problem.since);
        Problem::new(kind, key, summary.into(), since)
    }

    fn on_cable(&self, kind: ProblemKind, link: &Link, title: &str, detail: &str) -> Problem {
        let survey = self.survey;
        let key = cable_key(&kind, &survey.ends(link));
        let summary = format!("{title}: {}: {detail}", survey.describe(link));
        let mut problem = self.problem(kind, key, &summary);
        let [switch, peer] = link.nodes().map(|at| &survey.ports[at]);
        problem.guids = vec![switch.guid, peer.guid];
        problem.hosts = Vec::from_iter(peer.host.as_ref().map(|(_, name)| name.clone()));
        problem.cable = Some(survey.cable(link));
        problem
    }

    /// For each port, the position of the last of these lists that names it.
    fn last_naming(&self, lists: &[&[Target]]) -> Vec<Option<usize>> {
        let named = self.survey.named(&lists.concat(), &[]);
        let mut positions = vec![None; self.survey.ports.len()];
        for (at, targets) in lists.iter().enumerate() {
            for port in targets.iter().flat_map(|target| named.of(target)) {
                positions[port] = Some(at);
            }
        }
        positions
    }
}

/// A name in lower case and without its domain, with `#` for each number: `gpu#` for `GPU017.lab`.
fn pattern(name: &str) -> String {
    let mut pattern = String::new();
    for c in ibwatch_client::Name::without_domain(name).chars() {
        match c.is_ascii_digit() {
            true if pattern.ends_with('#') => {}
            true => pattern.push('#'),
            false => pattern.push(c.to_ascii_lowercase()),
        }
    }
    pattern
}

/// `45s`, `20m` or `1h`.
fn rounded(span: Duration) -> String {
    match span.saturating_add(Duration::from_millis(500)).as_secs() {
        seconds @ ..120 => format!("{}s", seconds.max(1)),
        seconds if seconds % 3600 == 0 => format!("{}h", seconds / 3600),
        seconds => format!("{}m", seconds / 60),
    }
}
