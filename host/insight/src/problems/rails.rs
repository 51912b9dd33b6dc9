//! Hosts that have fewer rails than they should.

use std::cell::LazyCell;

use ibwatch_client::event::{Basis, MissingPort, Problem, ProblemKind};
use ibwatch_client::{Target, Text};

use super::plan::Comparison;
use super::{Recorder, Rules, pattern};
use crate::host_list;
use crate::hosts::{Groups, HostIndex, MAX_HOST_PORTS};
use crate::incidents::pluralize;

/// The most missing ports in one problem, which must fit in one event.
pub(super) const MAX_MISSING: usize = 200;
/// The most rails that a host can be expected to have.
const MAX_EXPECTED: usize = 255;
/// The longest host list in a summary, in bytes.
const MAX_LIST: usize = 120;

/// What one host lacks.
struct Shortfall<'a> {
    host: usize,
    expected: usize,
    basis: Basis,
    /// The adapters that it lacks; none if that cannot be told.
    devices: Vec<&'a str>,
}

impl<'a> Rules<'a> {
    /// One problem for all the hosts that lack the same rails. A rail that is down is not missing.
    pub(super) fn missing_rails(
        &self,
        configured: &[(Vec<Target>, u32)],
        plan: &Comparison,
        recorder: Recorder,
    ) -> Vec<Problem> {
        let (hosts, recorded) = (&self.survey.hosts, self.recorded_counts(recorder));
        let entries = self.last_naming(&Vec::from_iter(configured.iter().map(|it| &it.0[..])));
        let for_every_host = configured.iter().rposition(|it| it.0.is_empty());
        let mut by_pattern = Groups::new();
        for at in 0..hosts.len() {
            let key = pattern(self.host_name(at));
            by_pattern.entry(key).or_default().push(at);
        }

        let (mut shortfalls, mut alike) = (Vec::new(), Groups::new());
        for similar in by_pattern.values() {
            let mut tally = [0; MAX_HOST_PORTS + 1];
            similar.iter().for_each(|&at| tally[self.rails(at)] += 1);
            let usual = usual_counts(&tally);
            let mut devices = vec![None; tally.len()];
            for &at in similar {
                let (host, rails) = (&hosts[at], self.rails(at));
                let entry = host.ports.iter().filter_map(|&port| entries[port]).max();
                let (expected, basis) = match entry.or(for_every_host) {
                    _ if plan.lacks_rail.get(at) == Some(&true) => continue,
                    Some(entry) => (configured[entry].1 as usize, Basis::Configured),
                    None if plan.has_host.get(at) == Some(&true) => continue,
                    None => match recorded[at] {
                        Some((count, basis))
                            if count >= usual[rails] || recorder == Recorder::Source =>
                        {
                            (count, basis.clone())
                        }
                        None if recorder == Recorder::Source => continue,
                        _ => (usual[rails], Basis::Similar),
                    },
                };
                let expected = expected.min(MAX_EXPECTED);
                if rails + host.possible_ports.len() >= expected {
                    continue;
                }
                let find = || self.usual_devices(similar, expected);
                let full = devices
                    .get_mut(expected)
                    .map(|it| it.get_or_insert_with(find));
                let own: Vec<_> = self.devices(at).collect();
                let mut devices = full.cloned().unwrap_or_default();
                devices.retain(|device| !own.contains(device));
                if devices.len() != expected - rails {
                    devices.clear();
                }
                let key = shortfall_key(rails, expected, &basis, &devices);
                alike.entry(key).or_default().push(shortfalls.len());
                shortfalls.push(Shortfall {
                    host: at,
                    expected,
                    basis,
                    devices,
                });
            }
        }

        let mut problems = Vec::new();
        for (key, members) in &alike {
            let first = &shortfalls[members[0]];
            let each = first.expected - self.rails(first.host);
            for (part, members) in members.chunks((MAX_MISSING / each).max(1)).enumerate() {
                let names = members
                    .iter()
                    .map(|&at| self.host_name(shortfalls[at].host));
                let key = format!("{key}:{part}");
                problems.push(self.shortfall(&key, first, names.cloned().collect()));
            }
        }
        problems
    }

    /// How many rails a recorded problem expects of each host. That holds until the host has them,
    /// whatever becomes of the similar hosts.
    fn recorded_counts(&self, recorder: Recorder) -> Vec<Option<(usize, &'a Basis)>> {
        let index = LazyCell::new(|| HostIndex::of(self.survey));
        let mut counts = vec![None; self.survey.hosts.len()];
        for &problem in &self.recorded {
            let basis = problem.basis.as_ref();
            let basis = basis.filter(|it| **it != Basis::Plan && recorder.upholds(it));
            if let Some(expected) = expected_in(&problem.key).zip(basis) {
                for at in problem.hosts.iter().filter_map(|name| index.find(name)) {
                    counts[at] = Some(expected);
                }
            }
        }
        counts
    }

    /// `18 hosts lack mlx5_5 (7 of the 8 rails that similar hosts have): gpu[001-018]`.
    fn shortfall(&self, key: &str, shortfall: &Shortfall<'_>, hosts: Vec<Text>) -> Problem {
        let (rails, expected) = (self.rails(shortfall.host), shortfall.expected);
        let lacked = match &shortfall.devices[..] {
            [] => pluralize(expected - rails, "rail", "rails"),
            devices => devices.join(", "),
        };
        let reason = match shortfall.basis {
            Basis::Similar => "that similar hosts have",
            _ => "that are expected",
        };
        let share = format!("{lacked} ({rails} of the {expected} rails {reason})");
        let summary = match &hosts[..] {
            [host] => format!("host {host} lacks {share}"),
            _ => format!("{} hosts lack {share}{}", hosts.len(), listed(&hosts)),
        };
        let mut problem = self.problem(ProblemKind::RailMissing, key.into(), &summary);
        for host in &hosts {
            for rail in 0..expected - rails {
                let name = shortfall.devices.get(rail).map(|it| format!("{host} {it}"));
                let mut port = MissingPort::default();
                (port.host, port.name) = (Some(host.clone()), name.as_deref().map(Text::from));
                problem.missing.push(port);
            }
        }
        (problem.hosts, problem.basis) = (hosts, Some(shortfall.basis.clone()));
        problem
    }

    /// The adapters that most of the hosts with `rails` rails have, sorted.
    fn usual_devices(&self, hosts: &[usize], rails: usize) -> Vec<&'a str> {
        let full = hosts.iter().filter(|&&at| self.rails(at) == rails);
        let mut devices: Vec<_> = full.clone().flat_map(|&at| self.devices(at)).collect();
        devices.sort_unstable();
        let count = full.count();
        let copies = devices.chunk_by(PartialEq::eq);
        let usual = copies.filter(|same| 2 * same.len() > count);
        usual.map(|same| same[0]).collect()
    }

    fn devices(&self, host: usize) -> impl Iterator<Item = &'a str> + use<'a> {
        let survey = self.survey;
        let ports = survey.hosts[host].ports.iter();
        ports.filter_map(|&at| survey.ports[at].rail()?.device)
    }

    fn rails(&self, host: usize) -> usize {
        self.survey.hosts[host].ports.len().min(MAX_HOST_PORTS)
    }

    fn host_name(&self, host: usize) -> &'a Text {
        &self.survey.hosts[host].name
    }
}

/// What the keys of the hosts that lack the same rails begin with.
fn shortfall_key(rails: usize, expected: usize, basis: &Basis, devices: &[&str]) -> String {
    format!(
        "rail_missing:{rails}/{expected}:{basis}:{}",
        devices.join(",")
    )
}

/// The `expected` of a [`shortfall_key`]. No other field of a problem has it.
fn expected_in(key: &str) -> Option<usize> {
    let (share, _) = key.strip_prefix("rail_missing:")?.split_once(':')?;
    share.split_once('/')?.1.parse().ok()
}

/// `: gpu[001-018]`, or nothing if that is too long.
pub(super) fn listed(hosts: &[Text]) -> String {
    match host_list(hosts) {
        list if list.is_empty() || list.len() > MAX_LIST => String::new(),
        list => format!(": {list}"),
    }
}

/// How many rails a host should have, by how many it has. `tally` counts the similar hosts that
/// have each number.
///
/// A number is a host's own if no higher one explains it. A higher number does if at least two
/// hosts have it, and no fewer than have the lower one. But several hosts that have half as many or
/// fewer are another kind of host, unless they lack a single rail and are a quarter at most.
fn usual_counts(tally: &[usize; MAX_HOST_PORTS + 1]) -> [usize; MAX_HOST_PORTS + 1] {
    let mut usual = [0; MAX_HOST_PORTS + 1];
    for rails in (0..tally.len()).rev().filter(|&rails| tally[rails] > 0) {
        let explains = |&full: &usize| {
            let (have, lack) = (tally[full], tally[rails]);
            let is_same_kind =
                lack == 1 || 2 * rails > full || (rails + 1 == full && have >= 3 * lack);
            usual[full] == full && have >= lack.max(2) && is_same_kind
        };
        usual[rails] = (rails + 1..tally.len()).find(explains).unwrap_or(rails);
    }
    usual
}
