//! What `links` says.

use ibwatch_client::event::{Cable, CableCounters, ProblemKind, Rates};
use ibwatch_client::{Guid, State, Target, Text, compact};

use super::{Finding, Health};
use crate::problems::is_cabling;

/// A cable, with all that is known of it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Link {
    /// Its ends, with their names.
    pub cable: Cable,
    /// Whether it is in service. It is down if either of its ends is.
    pub state: State,
    /// Its rates. In a gap they are the last known.
    pub rates: Rates,
    /// The last reading of each end that has ever counted an error.
    pub counters: Vec<CableCounters>,
    /// The kinds of its problems, muted or not.
    pub problems: Vec<ProblemKind>,
    /// Whether either of its ends is muted.
    pub is_muted: bool,
    /// Whether its peer is another switch.
    pub is_between_switches: bool,
    /// Whether only the plan has it.
    pub is_missing: bool,
}

impl Health {
    /// The cables with an end that `targets` name, or with no targets all, by switch GUID and port.
    /// The [missing ones](Self::missing_links) are among them.
    pub fn links(&self, targets: &[Target]) -> impl Iterator<Item = Link> + use<'_> {
        let mut named: Vec<_> = self.find(targets).all().map(|at| self.guid(at)).collect();
        named.sort_unstable();
        let has_all = targets.is_empty();
        let is_named = move |(guid, _): &(Guid, u8)| has_all || named.binary_search(guid).is_ok();

        let (mut seen, mut missing) = (
            self.seen_links().peekable(),
            self.missing_links.iter().peekable(),
        );
        let links = std::iter::from_fn(move || {
            let is_next = |link: &&Link| {
                seen.peek()
                    .is_none_or(|it| link.cable.ends() < it.cable.ends())
            };
            missing.next_if(is_next).cloned().or_else(|| seen.next())
        });
        links.filter(move |link| link.cable.ends().iter().any(&is_named))
    }

    /// The cables that the plan has and the fabric lacks. Of a plan that only the source has, just
    /// those are known that are a problem by themselves.
    pub fn missing_links(&self) -> &[Link] {
        &self.missing_links
    }

    /// How many of the problems that affect `targets`, or with no targets of all, are of something
    /// missing whose cables are not known, so that [`links`](Self::links) does not show them.
    pub fn problems_without_links(&self, targets: &[Target]) -> usize {
        let mut affects = vec![targets.is_empty(); self.findings.len()];
        for at in self.find(targets).all() {
            self.ports[at]
                .findings
                .iter()
                .for_each(|&it| affects[it] = true);
        }
        self.without_links.iter().filter(|&&it| affects[it]).count()
    }

    /// `absent` has the cables of the reader's own plan, with the keys of their findings, in order.
    pub(super) fn add_missing_links(&mut self, absent: Vec<(Text, Cable)>) {
        let mut absent = absent.into_iter().peekable();
        for (at, finding) in self.findings.iter().enumerate() {
            let (problem, before) = (&finding.problem, self.missing_links.len());
            while let Some((_, cable)) = absent.next_if(|(key, _)| *key == problem.key) {
                self.missing_links.push(self.missing_link(finding, cable));
            }
            let has_link = self.missing_links.len() > before || self.link_at(problem).is_some();
            if is_cabling(problem) && !has_link {
                let is_absent = problem.kind != ProblemKind::Miscabled;
                match problem.cable.clone().filter(|_| is_absent) {
                    Some(cable) => self.missing_links.push(self.missing_link(finding, cable)),
                    None => self.without_links.push(at),
                }
            }
        }
        compact::sort_by_key(&mut self.missing_links, |link| link.cable.ends());
    }

    fn missing_link(&self, finding: &Finding, cable: Cable) -> Link {
        let find_missing = |guid| finding.missing.clone().find(|&at| self.guid(at) == guid);
        let ends = cable
            .ends()
            .map(|(guid, _)| self.survey.find(guid).or_else(|| find_missing(guid)));
        let mut adapters = finding
            .problem
            .missing
            .iter()
            .filter(|port| !port.is_switch);
        Link {
            state: if self.is_synced {
                State::Down
            } else {
                State::Unknown
            },
            rates: Rates::default(),
            counters: Vec::new(),
            problems: vec![finding.problem.kind.clone()],
            is_muted: ends
                .into_iter()
                .flatten()
                .any(|at| self.is_missing_port_muted(at)),
            is_between_switches: adapters.all(|port| port.guid != Some(cable.peer_guid)),
            is_missing: true,
            cable,
        }
    }

    fn guid(&self, at: usize) -> Guid {
        match self.survey.ports.get(at) {
            Some(port) => port.guid,
            None => self.missing[at - self.survey.ports.len()].guid,
        }
    }

    fn seen_links(&self) -> impl Iterator<Item = Link> {
        let survey = &self.survey;
        let links = survey.links.iter().zip(&self.links);
        links.map(move |(link, facts)| {
            let (state, mut rates) = (survey.state_of(link), link.rates);
            if state == State::Down {
                (rates.active, rates.enabled) = (None, None);
            }
            Link {
                cable: survey.cable(link),
                state,
                rates,
                counters: facts.counters.clone(),
                problems: facts.kinds.clone(),
                is_muted: link.nodes().iter().any(|&at| self.ports[at].is_muted),
                is_between_switches: survey.ports[link.nodes()[1]].is_switch,
                is_missing: false,
            }
        })
    }
}
