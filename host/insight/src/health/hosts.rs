//! The health of each host, for whoever drains nodes or ends jobs.

use ibwatch_client::event::Problem;
use ibwatch_client::{Target, Text};

use super::{Health, PortCounts};
use crate::Port;
use crate::hosts::is_adapter;
use crate::survey::Named;

/// The health of one host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostHealth {
    /// The names by which a scheduler may know it, as [`Survey::host_names`] gives them.
    ///
    /// [`Survey::host_names`]: crate::Survey::host_names
    pub names: Vec<Text>,
    /// How many of its rails are up.
    pub up: u32,
    /// How many are down.
    pub down: u32,
    /// How many are not known to be either.
    pub unknown: u32,
    /// How many more it should have.
    pub missing: u32,
    /// Whether it surely has no rail left. That is not known while any subnet is in a gap.
    pub is_dead: bool,
    /// Whether all of its rails are up, their rates have been read and judged, and it has no
    /// problem, muted or not.
    pub is_sound: bool,
    /// Whether it is muted itself, or has problems and all of them are muted.
    pub is_muted: bool,
    /// The problems that affect it and count.
    pub problems: Vec<Problem>,
    /// The problems that affect it and are muted.
    pub muted: Vec<Problem>,
}

impl Health {
    /// Every host, by name, and then those that only the plan has.
    pub fn hosts(&self) -> impl Iterator<Item = HostHealth> {
        let hosts = 0..self.missing_by_host.len();
        hosts.map(|host| self.host_health(&Vec::from_iter(self.ports_of(host))))
    }

    /// The host of each target; `None` if it names no adapter. A target that names several hosts
    /// gets their sum, which is dead only if all of them are.
    pub fn hosts_of(&self, targets: &[Target]) -> Vec<Option<HostHealth>> {
        let host_of = |ports: Vec<_>| (!ports.is_empty()).then(|| self.host_health(&ports));
        self.ports_by_target(targets).map(host_of).collect()
    }

    /// Like [`hosts_of`](Self::hosts_of), or with no targets like [`hosts`](Self::hosts), with the
    /// ports that each host is known to have.
    pub(crate) fn hosts_with_ports(
        &self,
        targets: &[Target],
    ) -> impl Iterator<Item = (Option<HostHealth>, Vec<&Port>)> {
        let all = (0..self.missing_by_host.len()).filter(|_| targets.is_empty());
        let all = all.map(|host| Vec::from_iter(self.ports_of(host)));
        all.chain(self.ports_by_target(targets)).map(|ports| {
            let known = ports.iter().filter_map(|&at| self.survey.ports.get(at));
            let host = (!ports.is_empty()).then(|| self.host_health(&ports));
            (host, known.collect())
        })
    }

    /// For each target, the ports of the hosts that it names.
    fn ports_by_target(&self, targets: &[Target]) -> impl Iterator<Item = Vec<usize>> {
        let named = self.find(targets);
        targets.iter().map(move |target| {
            let (mut ports, mut hosts) = (Vec::new(), Vec::new());
            for at in named.of(target) {
                match (self.ports[at].host, self.survey.ports.get(at)) {
                    (Some(host), _) if hosts.contains(&host) => {}
                    (Some(host), _) => {
                        hosts.push(host);
                        ports.extend(self.ports_of(host));
                    }
                    (None, Some(port)) if is_adapter(port) => ports.push(at),
                    (None, _) => {}
                }
            }
            ports
        })
    }

    /// The named ports and all the other ports of their hosts, each once.
    pub(super) fn with_whole_hosts(&self, named: &Named) -> Vec<usize> {
        let (mut ports, mut is_added) = (Vec::new(), vec![false; self.missing_by_host.len()]);
        for at in named.all() {
            match self.ports[at].host {
                Some(host) if std::mem::replace(&mut is_added[host], true) => {}
                Some(host) => ports.extend(self.ports_of(host)),
                None => ports.push(at),
            }
        }
        ports
    }

    /// A host's ports, and then those that it lacks.
    fn ports_of(&self, host: usize) -> impl Iterator<Item = usize> {
        let present = self.survey.hosts.get(host).into_iter();
        let present = present.flat_map(|host| &host.ports);
        present.chain(&self.missing_by_host[host]).copied()
    }

    fn host_health(&self, ports: &[usize]) -> HostHealth {
        let survey = &self.survey;
        let (mut health, mut counts) = (HostHealth::default(), PortCounts::default());
        let (mut findings, mut is_ready, mut may_have_more) = (Vec::new(), true, false);
        for &at in ports {
            let facts = &self.ports[at];
            for &finding in &facts.findings {
                if !findings.contains(&finding) {
                    findings.push(finding);
                    let problem = self.findings[finding].problem.clone();
                    match self.is_muted_at(finding, at) {
                        true => health.muted.push(problem),
                        false => health.problems.push(problem),
                    }
                }
            }
            let Some(port) = survey.ports.get(at) else {
                health.missing += 1;
                continue;
            };
            counts.add(port.state);
            may_have_more |= survey.may_have_other_rails(port);
            is_ready &= !(facts.is_returning || facts.is_in_doubt || facts.awaits_rate);
        }
        (health.up, health.down, health.unknown) = (counts.up, counts.down, counts.unknown);
        // It may have further rails on a subnet that has not been seen.
        let can_tell = self.is_synced && !self.is_restricted && counts.unknown == 0;
        health.is_dead = can_tell && counts.up == 0 && !may_have_more;
        health.is_sound = can_tell && is_ready && counts.down == 0 && findings.is_empty();
        health.is_muted = ports.iter().all(|&at| self.is_missing_port_muted(at))
            || (health.problems.is_empty() && !health.muted.is_empty());
        health.names = self.names(ports);
        health
    }

    fn names(&self, ports: &[usize]) -> Vec<Text> {
        let survey = &self.survey;
        let (mut names, mut last_host) = (Vec::<Text>::new(), None);
        for &at in ports {
            let host = self.ports[at].host;
            let is_first = host.is_none() || std::mem::replace(&mut last_host, host) != host;
            let found = match survey.ports.get(at) {
                // Such a port gives no name that its host's first port has not given.
                Some(port) if port.has_plain_name() && !is_first => continue,
                Some(port) => survey.host_names(port),
                None => {
                    let absent = host.and_then(|host| host.checked_sub(survey.hosts.len()));
                    Vec::from_iter(absent.map(|at| self.absent_hosts[at].as_str()))
                }
            };
            for name in found {
                if !names.iter().any(|known| *known == name) {
                    names.push(name.into());
                }
            }
        }
        names
    }
}
