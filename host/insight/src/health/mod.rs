//! The one judgement of a fabric's health, which every command, metric and action shares.

mod hosts;
mod judge;
mod links;
mod open;
mod report;

use std::cell::LazyCell;
use std::ops::Range;
use std::time::SystemTime;

use ibwatch_client::event::{CableCounters, MissingPort, Problem, ProblemKind};
use ibwatch_client::{Gid, Guid, Peer, Roster, State, Target, Text};

use crate::hosts::{Groups, HostIndex};
use crate::problems::{Recorder, Rules, is_failure, links_of, successor_of};
use crate::survey::Named;
use crate::{Expectations, Survey, mutes};
pub use hosts::HostHealth;
use judge::{Judgement, judge_again};
pub use links::Link;
pub use open::OpenProblem;
pub use report::{PortCounts, Report, Verdict};

/// What is wrong with a fabric at one moment. It holds no part of the roster that it was made from.
///
/// What is down is found from the states of the ports and cables, so it is as new as they are.
/// While they are unknown, the problems are the last that were recorded.
#[derive(Clone, Debug, Default)]
pub struct Health {
    survey: Survey,
    findings: Vec<Finding>,
    /// The other problems of the cables that are down, which no report lists.
    unlisted: Vec<Finding>,
    /// For each port of the survey, and then for each of `missing`.
    ports: Vec<PortFacts>,
    /// For each link of the survey.
    links: Vec<LinkFacts>,
    /// The planned cables that are missing, by their ends.
    missing_links: Vec<Link>,
    /// The findings of something missing whose cables are not known.
    without_links: Vec<usize>,
    /// The ports that problems say are missing.
    missing: Vec<Peer>,
    /// The indexes in `ports` of the missing ports of each host of the survey, and then of each of
    /// `absent_hosts`.
    missing_by_host: Vec<Vec<usize>>,
    /// The hosts that only the plan has.
    absent_hosts: Vec<Text>,
    is_synced: bool,
    is_restricted: bool,
}

#[derive(Clone, Debug)]
struct Finding {
    problem: Problem,
    is_muted: bool,
    /// The indexes in `Health::ports` of the problem's missing ports.
    missing: Range<usize>,
}

#[derive(Clone, Debug, Default)]
struct PortFacts {
    /// The findings that affect it, in order.
    findings: Vec<usize>,
    /// Its host's index in `Health::missing_by_host`.
    host: Option<usize>,
    is_muted: bool,
    /// Whether only an earlier run has seen it, on a subnet that is not watched now.
    is_dormant: bool,
    /// Whether it has returned, and the source has yet to close its problem.
    is_returning: bool,
    /// Whether its cable may be about to be called degraded: it has returned, or a rate is expected
    /// of it and none has been read.
    is_in_doubt: bool,
    /// Whether its cable has no rate, although the source gives rates.
    awaits_rate: bool,
}

#[derive(Clone, Debug, Default)]
struct LinkFacts {
    kinds: Vec<ProblemKind>,
    counters: Vec<CableCounters>,
    /// Whether it has no rate, although the source gives rates or one is expected.
    is_unread: bool,
}

impl Health {
    /// The health of a fabric whose source judges it, as a daemon does. All problems but what is
    /// down are those that the source has recorded.
    pub fn of(roster: &Roster, now: SystemTime) -> Self {
        Self::build(roster, None, Recorder::Source, now)
    }

    /// Like [`of`](Self::of), for a reader with its own expectations. What those have no word on
    /// is as the source has judged it.
    pub fn refine(roster: &Roster, expectations: &Expectations, now: SystemTime) -> Self {
        Self::build(roster, Some(expectations), Recorder::Source, now)
    }

    /// The health of a fabric whose source does not judge it. Recorded problems that the
    /// expectations do not overrule still count.
    pub fn judge(roster: &Roster, expectations: &Expectations, now: SystemTime) -> Self {
        Self::build(roster, Some(expectations), Recorder::Other, now)
    }

    /// The ports, hosts and cables that were judged.
    pub fn survey(&self) -> &Survey {
        &self.survey
    }

    fn build(
        roster: &Roster,
        expectations: Option<&Expectations>,
        recorder: Recorder,
        now: SystemTime,
    ) -> Self {
        let survey = Survey::of(roster);
        let rules = Rules {
            survey: &survey,
            recorded: roster.problems().collect(),
            now,
        };
        let failures = rules.failures(&Vec::from_iter(roster.incidents()));
        let others = match expectations {
            Some(expectations) => judge_again(&rules, roster, expectations, recorder),
            None => {
                let others = roster.problems().filter(|problem| !is_failure(problem));
                Judgement {
                    problems: others.cloned().collect(),
                    ..Judgement::default()
                }
            }
        };

        let mut health = Self {
            ports: vec![PortFacts::default(); survey.ports.len()],
            links: vec![LinkFacts::default(); survey.links.len()],
            missing_by_host: vec![Vec::new(); survey.hosts.len()],
            is_synced: roster.origins().next().is_some() && !roster.has_gap(),
            is_restricted: roster.active_views().any(|(_, view)| view.is_restricted()),
            ..Self::default()
        };
        health.add_facts(&survey, roster);
        health.add_missing_ports(&survey, &others.problems);
        for at in others.unread {
            health.ports[survey.links[at].nodes()[1]].is_in_doubt = true;
            health.links[at].is_unread = true;
        }
        health.survey = survey;
        if recorder == Recorder::Source {
            health.mark_returning(roster);
        }
        for at in health.find(&mutes::targets(roster, now)).all() {
            health.ports[at].is_muted = true;
        }
        health.add_failures(failures);
        health.add_others(others.problems);
        health.add_missing_links(others.absent);
        health
    }

    fn add_facts(&mut self, survey: &Survey, roster: &Roster) {
        for (facts, port) in self.ports.iter_mut().zip(&survey.ports) {
            facts.host = port.host.as_ref().map(|(at, _)| *at as usize);
            let is_dormant = |(_, view): (_, &ibwatch_client::View)| view.is_dormant();
            facts.is_dormant =
                port.state == State::Unknown && roster.best_view(port.guid).is_some_and(is_dormant);
        }
        for (link, facts) in survey.links.iter().zip(&mut self.links) {
            if survey.awaits_rate(link) {
                let peer = &mut self.ports[link.nodes()[1]];
                (facts.is_unread, peer.awaits_rate) = (true, true);
                peer.is_in_doubt |= link.rates.best.is_some();
            }
        }
        for reading in roster.views().flat_map(|(_, view)| view.counters()) {
            if let Some(at) = survey.find_link(&reading.cable.ends())
                && let counters = &mut self.links[at].counters
                && counters.iter().all(|known| known.end != reading.end)
            {
                counters.push(reading.clone());
            }
        }
    }

    fn add_missing_ports(&mut self, survey: &Survey, problems: &[Problem]) {
        let (hosts, mut absent) = (LazyCell::new(|| HostIndex::of(survey)), Groups::new());
        for port in problems.iter().flat_map(|problem| &problem.missing) {
            let host = port.host.as_ref().map(|name| {
                hosts.find(name).unwrap_or_else(|| {
                    let add = || {
                        self.absent_hosts.push(name.clone());
                        self.missing_by_host.push(Vec::new());
                        vec![self.missing_by_host.len() - 1]
                    };
                    absent.entry(name.to_ascii_lowercase()).or_insert_with(add)[0]
                })
            });
            if let Some(host) = host {
                self.missing_by_host[host].push(self.ports.len());
            }
            self.ports.push(PortFacts {
                host,
                ..PortFacts::default()
            });
            self.missing.push(as_peer(port));
        }
    }

    /// The source closes the problem of a port that has returned only when it has judged its rate.
    fn mark_returning(&mut self, roster: &Roster) {
        let survey = &self.survey;
        let failures = roster.problems().filter(|problem| is_failure(problem));
        let links = |it| links_of(it, survey).chain(successor_of(it, survey));
        for link in failures.flat_map(links) {
            if survey.state_of(link) == State::Up {
                let (facts, rates) = (&mut self.ports[link.nodes()[1]], link.rates);
                let is_below = |other| rates.active.is_some_and(|rate| rate.is_below(other));
                facts.is_returning = true;
                facts.is_in_doubt |= rates.best.into_iter().chain(rates.enabled).any(is_below);
            }
        }
    }

    fn add_failures(&mut self, failures: Vec<(Problem, Vec<usize>)>) {
        let mut cause_by_port = vec![None; self.survey.ports.len()];
        for (problem, ports) in failures {
            let (survey, finding) = (&self.survey, self.findings.len());
            let is_named = |at: &usize| self.ports[*at].is_muted;
            let is_covered = |at: &usize| {
                let link = survey.link_of(&survey.ports[*at]);
                is_named(at) || link.is_some_and(|link| is_named(&link.nodes()[0]))
            };
            let is_muted = match problem.kind {
                ProblemKind::SwitchDown => ports.first().is_some_and(is_named),
                ProblemKind::CableDown => ports.iter().any(is_named),
                _ => ports.iter().all(is_covered),
            };
            for &at in &ports {
                self.ports[at].findings.push(finding);
                if problem.kind != ProblemKind::CableDown {
                    cause_by_port[at] = Some(finding);
                }
            }
            if let (ProblemKind::CableDown, Some(at)) = (&problem.kind, self.link_at(&problem)) {
                self.links[at].kinds.push(ProblemKind::CableDown);
            }
            self.findings.push(Finding {
                problem,
                is_muted,
                missing: 0..0,
            });
        }
        // A cable that is lost with one of its ends affects the other too.
        for (link, facts) in self.survey.links.iter().zip(&mut self.links) {
            let [switch, peer] = link.nodes();
            let cause = cause_by_port[peer].or(cause_by_port[switch]);
            let is_lost = |_: &_| facts.kinds.is_empty() && self.survey.state_of(link) != State::Up;
            if let Some(finding) = cause.filter(is_lost) {
                facts
                    .kinds
                    .push(self.findings[finding].problem.kind.clone());
                for end in [switch, peer] {
                    let findings = &mut self.ports[end].findings;
                    if let Err(position) = findings.binary_search(&finding) {
                        findings.insert(position, finding);
                    }
                }
            }
        }
    }

    /// `problems` are those that were given to [`add_missing_ports`](Self::add_missing_ports).
    fn add_others(&mut self, problems: Vec<Problem>) {
        let mut next_missing = self.survey.ports.len();
        for problem in problems {
            let missing = next_missing..next_missing + problem.missing.len();
            next_missing = missing.end;
            let mut has_failure = false;
            if let Some(at) = self.link_at(&problem).filter(|_| missing.is_empty()) {
                let kinds = &mut self.links[at].kinds;
                has_failure = kinds.first().is_some_and(is_kind_of_failure);
                kinds.push(problem.kind.clone());
            }
            let ends = problem
                .cable
                .iter()
                .flat_map(|it| it.ends().map(|end| end.0));
            let guids = problem.guids.iter().copied().chain(ends);
            let mut ports: Vec<_> = guids.filter_map(|guid| self.survey.find(guid)).collect();
            let is_named = |at: usize| self.ports[at].is_muted;
            let is_muted = ports.iter().copied().any(is_named)
                || match problem.missing.first() {
                    Some(first) if first.is_switch => is_named(missing.start),
                    Some(_) => missing.clone().all(|at| self.is_missing_port_muted(at)),
                    None => false,
                };
            // While a cable is down, that is its one problem in a report.
            if has_failure {
                self.unlisted.push(Finding {
                    problem,
                    is_muted,
                    missing,
                });
                continue;
            }
            for at in missing.clone() {
                let host = self.ports[at].host.and_then(|it| self.survey.hosts.get(it));
                ports.extend(host.into_iter().flat_map(|host| &host.ports).chain([&at]));
            }
            let finding = self.findings.len();
            for at in ports {
                let findings = &mut self.ports[at].findings;
                if findings.last() != Some(&finding) {
                    findings.push(finding);
                }
            }
            self.findings.push(Finding {
                problem,
                is_muted,
                missing,
            });
        }
    }

    /// Whether a mute names a missing port, or all the other ports of its host.
    fn is_missing_port_muted(&self, at: usize) -> bool {
        let host = self.ports[at].host.and_then(|it| self.survey.hosts.get(it));
        let is_named = |at: &usize| self.ports[*at].is_muted;
        is_named(&at) || host.is_some_and(|host| host.ports.iter().all(is_named))
    }

    fn link_at(&self, problem: &Problem) -> Option<usize> {
        self.survey.find_link(&problem.cable.as_ref()?.ends())
    }

    /// The ports that `targets` name, missing ones included.
    fn find(&self, targets: &[Target]) -> Named {
        self.survey.named(targets, &self.missing)
    }
}

fn is_kind_of_failure(kind: &ProblemKind) -> bool {
    use ProblemKind::{CableDown, HostDown, RailDown, SwitchDown};
    matches!(kind, SwitchDown | HostDown | RailDown | CableDown)
}

fn as_peer(port: &MissingPort) -> Peer {
    let guid = port.guid.unwrap_or(Guid(0));
    let mut peer = Peer::new(Gid::new(Gid::DEFAULT_PREFIX, guid));
    peer.name = port.name.clone().or_else(|| port.host.clone());
    peer
}
