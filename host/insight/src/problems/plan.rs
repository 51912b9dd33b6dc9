//! Compares the fabric with a plan.

use std::cell::LazyCell;

use ibwatch_client::event::{Basis, Cable, MissingPort, Problem, ProblemKind, Rate};
use ibwatch_client::{Guid, Name, State, Text};

use super::down::list_places;
use super::rails::{MAX_MISSING, listed};
use super::{Rules, cable_key};
use crate::hosts::{Groups, HostIndex};
use crate::incidents::pluralize;
use crate::names::switch_label;
use crate::{CablePlan, Rail, Survey};

/// What a plan says of a survey. Without a plan, every list is empty.
#[derive(Default)]
pub(super) struct Comparison {
    pub(super) problems: Vec<Problem>,
    /// The planned cables that are missing, each with its problem's key, in the order of `problems`.
    pub(super) absent: Vec<(Text, Cable)>,
    /// For each link, its planned rate.
    pub(super) rates: Vec<Option<Rate>>,
    /// For each host, whether the plan has it.
    pub(super) has_host: Vec<bool>,
    /// For each host, whether one of `problems` has a missing rail of it.
    pub(super) lacks_rail: Vec<bool>,
}

/// One end of a planned cable.
#[derive(Clone, Copy)]
struct End<'a> {
    guid: Guid,
    port: u8,
    name: Option<&'a Text>,
    is_switch: bool,
    /// Its index in the survey.
    found: Option<usize>,
}

impl End<'_> {
    fn label(&self) -> String {
        let name = self.name.map_or("", |name| name.trim());
        let label = match self.is_switch {
            true => switch_label(name),
            false => self.host().map(|_| name.into()),
        };
        label.unwrap_or_else(|| self.guid.to_string())
    }

    fn place(&self) -> String {
        match self.is_switch {
            true => format!("{} port {}", self.label(), self.port),
            false => self.label(),
        }
    }

    fn host(&self) -> Option<&str> {
        Some(Rail::of(self.name.filter(|_| !self.is_switch)?)?.host)
    }

    fn missing(&self) -> MissingPort {
        let mut port = MissingPort::default();
        (port.host, port.name) = (self.host().map(Text::from), self.name.cloned());
        (port.guid, port.is_switch) = (Some(self.guid), self.is_switch);
        port
    }
}

/// Finds planned cables in a survey.
struct Matcher<'a> {
    survey: &'a Survey,
    /// The links at each port.
    links: &'a [Vec<usize>],
    /// The GUID at each end of each planned cable, sorted.
    planned: Vec<Guid>,
    /// The GUIDs from which cables are given, sorted.
    switches: Vec<Guid>,
}

impl Matcher<'_> {
    fn ends<'p>(&self, cable: &'p Cable) -> [End<'p>; 2] {
        let names = [&cable.switch_name, &cable.peer_name];
        [0, 1].map(|end| {
            let ((guid, port), name) = (cable.ends()[end], names[end].as_ref());
            let found = self.survey.find(guid);
            let is_switch = match found {
                Some(at) => self.survey.ports[at].is_switch,
                // The GUID of an adapter's port is at the end of only one cable.
                None => {
                    let first = self.planned.partition_point(|it| *it < guid);
                    self.planned.get(first + 1) == Some(&guid)
                        || self.switches.binary_search(&guid).is_ok()
                        || name.is_some_and(|it| matches!(Name::parse(it), Name::Switch { .. }))
                }
            };
            End {
                guid,
                port,
                name,
                is_switch,
                found: found.filter(|&at| !self.survey.ports[at].is_replaced),
            }
        })
    }

    fn state(&self, end: &End<'_>) -> Option<State> {
        Some(self.survey.ports[end.found?].state)
    }

    /// The links on a planned port, each with the end at which it is there.
    fn links_at(&self, end: &End<'_>) -> impl Iterator<Item = (usize, usize)> {
        let links = end.found.into_iter().flat_map(|at| &self.links[at]);
        let sides = links.flat_map(|&at| [(at, 0), (at, 1)]);
        sides.filter(|&(at, side)| {
            let link = &self.survey.links[at];
            Some(link.nodes()[side]) == end.found
                && (link.port_numbers[side] == end.port || !end.is_switch)
        })
    }

    /// Whether a link has the planned node at this end, or one that has replaced it.
    fn is_as_planned(&self, end: &End<'_>, link: usize, side: usize) -> bool {
        let link = &self.survey.links[link];
        let node = &self.survey.ports[link.nodes()[side]];
        if node.is_switch != end.is_switch || (end.is_switch && link.port_numbers[side] != end.port)
        {
            return false;
        }
        let is_gone = self.state(end) != Some(State::Up);
        let is_new = || self.planned.binary_search(&node.guid).is_err();
        // A card that has been put into another host takes that host's name.
        let has_taken_name = || {
            let is_renamed = |at: usize| self.survey.ports[at].name != node.name;
            node.host.is_some()
                && node.peer().names().any(|name| Some(name) == end.name)
                && (is_gone || end.found.is_some_and(is_renamed))
        };
        node.guid == end.guid || (is_gone && is_new()) || has_taken_name()
    }

    fn find(&self, ends: &[End<'_>; 2]) -> Option<usize> {
        let from = |near: usize| {
            let mut links = self.links_at(&ends[near]);
            links.find(|&(at, side)| self.is_as_planned(&ends[1 - near], at, 1 - side))
        };
        Some(from(1).or_else(|| from(0))?.0)
    }

    /// The live link that has taken the place of a planned one. An adapter's is the one that it has.
    fn moved(&self, ends: &[End<'_>; 2]) -> Option<usize> {
        let near = ends.iter().skip(usize::from(!ends[1].is_switch));
        let mut links = near.flat_map(|end| self.links_at(end)).map(|(at, _)| at);
        links.find(|&at| self.survey.state_of(&self.survey.links[at]) == State::Up)
    }
}

impl Rules<'_> {
    /// `links` has each port's links.
    pub(super) fn compare(&self, plan: &CablePlan, links: &[Vec<usize>]) -> Comparison {
        let survey = self.survey;
        let cables = || plan.cables.iter().map(|planned| &planned.cable);
        let mut matcher = Matcher {
            survey,
            links,
            planned: cables().flat_map(|it| it.ends().map(|end| end.0)).collect(),
            switches: cables().map(|cable| cable.switch_guid).collect(),
        };
        matcher.planned.sort_unstable();
        matcher.switches.sort_unstable();
        let mut comparison = Comparison {
            problems: Vec::new(),
            absent: Vec::new(),
            rates: vec![None; survey.links.len()],
            has_host: vec![false; survey.hosts.len()],
            lacks_rail: vec![false; survey.hosts.len()],
        };

        let (mut absent, mut by_cause) = (Vec::new(), Groups::new());
        let mut is_miscabled = vec![false; survey.links.len()];
        for planned in &plan.cables {
            let ends = matcher.ends(&planned.cable);
            let (found, name) = (matcher.find(&ends), ends[1].name);
            if let Some(at) = found.or_else(|| matcher.moved(&ends)) {
                let link = &survey.links[at];
                if let Some((host, _)) = survey.ports[link.nodes()[1]].host {
                    comparison.has_host[host as usize] = true;
                }
                if found.is_some() {
                    comparison.rates[at] = planned.rate;
                } else if !std::mem::replace(&mut is_miscabled[at], true) {
                    let detail = format!("the plan has {}", describe(&ends));
                    let kind = ProblemKind::Miscabled;
                    let mut problem = self.on_cable(kind, link, "cable moved", &detail);
                    problem.basis = Some(Basis::Plan);
                    comparison.problems.push(problem);
                }
                continue;
            }
            let is_internal = name.is_some_and(|it| Name::parse(it) == Name::AggregationNode);
            // What is known and not up has a problem of its own, or cannot be judged.
            let is_not_up = |end| matcher.state(end).is_some_and(|it| it != State::Up);
            let is_seen_adapter = !ends[1].is_switch && ends[1].found.is_some();
            if is_internal || is_seen_adapter || ends.iter().any(is_not_up) {
                continue;
            }
            let switch = ends.iter().find(|end| end.is_switch && end.found.is_none());
            let key = match (switch, ends[1].host()) {
                (Some(switch), _) => format!("plan:{}", switch.guid),
                (None, Some(host)) => format!("plan:{host}"),
                (None, None) => format!(
                    "plan:{}",
                    cable_key(&ProblemKind::CableDown, &planned.cable.ends())
                ),
            };
            by_cause.entry(key).or_default().push(absent.len());
            absent.push((&planned.cable, ends));
        }

        let hosts = LazyCell::new(|| HostIndex::of(survey));
        for (key, members) in &by_cause {
            for (part, members) in members.chunks(MAX_MISSING).enumerate() {
                let ends: Vec<_> = members.iter().map(|&at| absent[at].1).collect();
                let mut problem = self.absent(&format!("{key}:{part}"), &ends);
                if let &[only] = members {
                    problem.cable = Some(absent[only].0.clone());
                }
                for &at in members {
                    comparison
                        .absent
                        .push((problem.key.clone(), absent[at].0.clone()));
                }
                for host in problem.hosts.iter().filter_map(|name| hosts.find(name)) {
                    comparison.lacks_rail[host] = true;
                }
                comparison.problems.push(problem);
            }
        }
        comparison
    }

    /// The problem of the planned cables that one switch, one host or one cable accounts for.
    fn absent(&self, key: &str, cables: &[[End<'_>; 2]]) -> Problem {
        let first = &cables[0];
        let switch = first.iter().find(|it| it.is_switch && it.found.is_none());
        let peers = cables.iter().map(|ends| &ends[1]);
        let adapters: Vec<_> = peers.filter(|end| !end.is_switch).collect();
        let mut hosts = Vec::new();
        for host in adapters.iter().filter_map(|end| end.host()).map(Text::from) {
            if !hosts.contains(&host) {
                hosts.push(host);
            }
        }
        let summary = match (switch, cables, &hosts[..]) {
            (Some(switch), ..) => format!(
                "switch {} of the plan is missing, with {} of {}{}",
                switch.label(),
                pluralize(adapters.len(), "rail", "rails"),
                pluralize(hosts.len(), "host", "hosts"),
                listed(&hosts)
            ),
            (None, [_, _, ..], [host]) => {
                let places = cables.iter().map(|[at, _]| (at.label(), at.port));
                let places = list_places(&Vec::from_iter(places));
                format!(
                    "host {host} lacks {} rails of the plan at {places}",
                    cables.len()
                )
            }
            _ => format!("cable of the plan is missing: {}", describe(first)),
        };
        let kind = match adapters.is_empty() {
            true => ProblemKind::CableDown,
            false => ProblemKind::RailMissing,
        };
        let mut problem = self.problem(kind, key.into(), &summary);
        let missing = switch.into_iter().chain(adapters);
        problem.missing = missing.map(End::missing).collect();
        problem.guids = problem.missing.iter().filter_map(|it| it.guid).collect();
        if problem.guids.is_empty() {
            problem.guids.extend(first.map(|end| end.guid));
        }
        (problem.hosts, problem.basis) = (hosts, Some(Basis::Plan));
        problem
    }
}

fn describe([switch, peer]: &[End<'_>; 2]) -> String {
    format!("{} to {}", switch.place(), peer.place())
}
