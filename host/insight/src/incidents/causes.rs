//! Finds the fewest causes that account for everything that is down.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ibwatch_client::State;

use super::{OpenIncident, Subject};
use crate::Survey;
use crate::survey::Link;

pub(super) struct Causes<'a> {
    /// The ports attributed to each cause, a failed switch first. For a cable, its two switches.
    pub(super) found: BTreeMap<Subject, Vec<usize>>,
    /// The cause of each port that has been attributed to one.
    cause_by_port: BTreeMap<usize, Subject>,
    /// The cables between switches that are not known to be up.
    cables_not_up: BTreeSet<Subject>,
    survey: &'a Survey,
    states: &'a [State],
}

impl<'a> Causes<'a> {
    pub(super) fn find(
        survey: &'a Survey,
        states: &'a [State],
        open: &BTreeMap<Subject, OpenIncident>,
    ) -> Self {
        let mut causes = Self {
            found: BTreeMap::new(),
            cause_by_port: BTreeMap::new(),
            cables_not_up: BTreeSet::new(),
            survey,
            states,
        };
        causes.find_switches(open);
        causes.find_end_ports(open);
        causes.find_cables();
        causes
    }

    pub(super) fn cause_of(&self, port: usize) -> Option<&Subject> {
        self.cause_by_port.get(&port)
    }

    /// Whether an open incident must stay open although its cause was not found again, because some
    /// of its ports or its cable are not known to be up.
    pub(super) fn may_still_hold(
        &self,
        subject: &Subject,
        mut ports: impl Iterator<Item = usize>,
    ) -> bool {
        let is_unexplained = |at: usize| {
            self.states[at] != State::Up
                && !self.cause_by_port.contains_key(&at)
                && !self.survey.ports[at].is_replaced
        };
        match subject {
            Subject::Cable(_) => self.cables_not_up.contains(subject),
            Subject::Switch(guid) => self.survey.find(*guid).is_some_and(is_unexplained),
            Subject::Host(_) => {
                let ports: Vec<_> = ports.collect();
                ports.iter().all(|&at| self.states[at] != State::Up)
                    && ports.into_iter().any(is_unexplained)
            }
            Subject::Rails(_) | Subject::Port(_) => ports.any(is_unexplained),
        }
    }

    fn attribute(&mut self, port: usize, subject: Subject) {
        self.found.entry(subject.clone()).or_default().push(port);
        self.cause_by_port.insert(port, subject);
    }

    fn is_dead_switch(&self, at: usize) -> bool {
        self.states[at] == State::Down && self.survey.ports[at].is_switch
    }

    /// A dead switch that is next to a live node has failed, or lost its last cable. The dead
    /// switches behind it are only unreachable, and are attributed to it.
    fn find_switches(&mut self, open: &BTreeMap<Subject, OpenIncident>) {
        let survey = self.survey;
        let mut behind: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        let (mut beside_live_node, mut beside_unknown_switch) = (BTreeSet::new(), BTreeSet::new());
        for link in &survey.links {
            let [a, b] = link.nodes();
            for (near, far) in [(a, b), (b, a)]
                .into_iter()
                .filter(|(near, _)| self.is_dead_switch(*near))
            {
                match self.states[far] {
                    // A cable that already has an incident was no route to this switch.
                    State::Up if !open.contains_key(&self.cable(link)) => {
                        _ = beside_live_node.insert(near)
                    }
                    State::Down if link.state == State::Up && survey.ports[far].is_switch => {
                        behind.entry(near).or_default().push(far);
                    }
                    State::Unknown if survey.ports[far].is_switch => {
                        _ = beside_unknown_switch.insert(near)
                    }
                    _ => {}
                }
            }
        }
        let subject = |at: usize| Subject::Switch(survey.ports[at].guid);
        // Of two failed spines, the one that failed last has cut the leaves off.
        let cut_nothing_off = |at: &usize| {
            let is_switch = |guid| {
                survey
                    .find(guid)
                    .is_some_and(|other| other != *at && survey.ports[other].is_switch)
            };
            open.get(&subject(*at))
                .is_some_and(|open| !open.members.iter().copied().any(is_switch))
        };
        let mut roots: Vec<_> = beside_live_node.into_iter().collect();
        roots.sort_by_cached_key(cut_nothing_off);
        let mut rest: Vec<_> = (0..survey.ports.len())
            .filter(|at| self.is_dead_switch(*at) && !beside_unknown_switch.contains(at))
            .collect();
        rest.sort_by_key(|&at| !open.contains_key(&subject(at)));

        for roots in [roots]
            .into_iter()
            .chain(rest.into_iter().map(|at| vec![at]))
        {
            let mut queue: VecDeque<_> = roots.into_iter().map(|root| (root, root)).collect();
            while let Some((at, root)) = queue.pop_front() {
                if !self.cause_by_port.contains_key(&at) {
                    self.attribute(at, subject(root));
                    queue.extend(
                        behind
                            .get(&at)
                            .into_iter()
                            .flatten()
                            .map(|&next| (next, root)),
                    );
                }
            }
        }
    }

    fn find_end_ports(&mut self, open: &BTreeMap<Subject, OpenIncident>) {
        let survey = self.survey;
        let mut unexplained = BTreeSet::new();
        for (at, port) in survey.ports.iter().enumerate() {
            if self.states[at] != State::Down || port.is_switch || port.is_replaced {
                continue;
            }
            // If the port's cable is down, it failed before the switch did.
            let link = survey
                .link_of(port)
                .filter(|link| link.state != State::Down);
            match link
                .map(|link| link.nodes()[0])
                .filter(|&switch| self.states[switch] != State::Up)
            {
                Some(switch) => {
                    if let Some(subject) = self.cause_by_port.get(&switch) {
                        self.attribute(at, subject.clone());
                    }
                }
                None => _ = unexplained.insert(at),
            }
        }
        while let Some(&first) = unexplained.first() {
            let port = &survey.ports[first];
            let Some(rail) = port.rail() else {
                unexplained.remove(&first);
                self.attribute(first, Subject::Port(port.guid));
                continue;
            };
            let host = survey.host_ports(port);
            let lost: Vec<_> = host.clone().filter(|at| unexplained.remove(at)).collect();
            let (host_subject, rails_subject) = (
                Subject::Host(rail.host.into()),
                Subject::Rails(rail.host.into()),
            );
            // If these ports were already down, the host's other ports were lost to a switch.
            let is_old = |open: &OpenIncident| {
                lost.iter()
                    .all(|&at| open.members.contains(&survey.ports[at].guid))
            };
            let is_old = lost.len() < host.len() && open.get(&rails_subject).is_some_and(is_old);
            let is_down = host.clone().all(|at| self.states[at] == State::Down);
            let may_be_down = host.clone().all(|at| self.states[at] != State::Up);
            let is_whole_host =
                (is_down && !is_old) || (may_be_down && open.contains_key(&host_subject));
            for at in lost {
                self.attribute(
                    at,
                    if is_whole_host {
                        host_subject.clone()
                    } else {
                        rails_subject.clone()
                    },
                );
            }
        }
    }

    /// During a sweep the SA can drop a dead switch's cables and still list the switch. So a switch
    /// with no cable left to another switch is about to be reported down, and its cables get no
    /// incident.
    fn find_cables(&mut self) {
        let survey = self.survey;
        let switch_links = survey
            .links
            .iter()
            .filter(|link| survey.ports[link.nodes()[1]].is_switch);
        let live = switch_links.clone().filter(|link| link.state == State::Up);
        let connected: BTreeSet<_> = live.flat_map(Link::nodes).collect();
        for link in switch_links.filter(|link| link.state != State::Up) {
            let is_connected = |at: &usize| self.states[*at] == State::Up && connected.contains(at);
            if link.state == State::Down && link.nodes().iter().all(is_connected) {
                self.found.insert(self.cable(link), link.nodes().into());
            }
            self.cables_not_up.insert(self.cable(link));
        }
    }

    fn cable(&self, link: &Link) -> Subject {
        Subject::Cable([0, 1].map(|end| {
            (
                self.survey.ports[link.nodes()[end]].guid,
                link.port_numbers[end],
            )
        }))
    }
}
