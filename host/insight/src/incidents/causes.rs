//! The fewest causes that account for everything that is down.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ibwatch_client::State;

use super::{Open, Subject};
use crate::Survey;
use crate::survey::Link;

pub(super) struct Causes<'a> {
    /// The ports that each cause holds, a failed switch first. A cable holds its two switches.
    pub(super) found: BTreeMap<Subject, Vec<usize>>,
    blamed: BTreeMap<usize, Subject>,
    /// The cables between switches that are not known to be up.
    broken: BTreeSet<Subject>,
    survey: &'a Survey,
    states: &'a [State],
}

impl<'a> Causes<'a> {
    pub(super) fn find(
        survey: &'a Survey,
        states: &'a [State],
        open: &BTreeMap<Subject, Open>,
    ) -> Self {
        let mut causes = Self {
            found: BTreeMap::new(),
            blamed: BTreeMap::new(),
            broken: BTreeSet::new(),
            survey,
            states,
        };
        causes.find_switches(open);
        causes.find_end_ports(open);
        causes.find_cables();
        causes
    }

    pub(super) fn blamed_for(&self, port: usize) -> Option<&Subject> {
        self.blamed.get(&port)
    }

    /// Whether an open incident that was not found again may hold all the same.
    pub(super) fn is_in_doubt(
        &self,
        subject: &Subject,
        mut ports: impl Iterator<Item = usize>,
    ) -> bool {
        let is_open = |at: usize| {
            self.states[at] != State::Up
                && !self.blamed.contains_key(&at)
                && !self.survey.ports[at].is_replaced
        };
        match subject {
            Subject::Cable(_) => self.broken.contains(subject),
            Subject::Switch(guid) => self.survey.find(*guid).is_some_and(is_open),
            Subject::Host(_) => {
                let ports: Vec<_> = ports.collect();
                ports.iter().all(|&at| self.states[at] != State::Up)
                    && ports.into_iter().any(is_open)
            }
            Subject::Rails(_) | Subject::Port(_) => ports.any(is_open),
        }
    }

    fn blame(&mut self, port: usize, subject: Subject) {
        self.found.entry(subject.clone()).or_default().push(port);
        self.blamed.insert(port, subject);
    }

    fn is_dead_switch(&self, at: usize) -> bool {
        self.states[at] == State::Down && self.survey.ports[at].is_switch
    }

    /// A dead switch beside a live node has failed, or lost its last cable. The dead ones that
    /// hang from it are only out of reach.
    fn find_switches(&mut self, open: &BTreeMap<Subject, Open>) {
        let survey = self.survey;
        let mut behind: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        let (mut edge, mut doubtful) = (BTreeSet::new(), BTreeSet::new());
        for link in &survey.links {
            let [a, b] = link.nodes();
            for (near, far) in [(a, b), (b, a)]
                .into_iter()
                .filter(|(near, _)| self.is_dead_switch(*near))
            {
                match self.states[far] {
                    // A cable that was out before is no way by which it could have been reached.
                    State::Up if !open.contains_key(&self.cable(link)) => _ = edge.insert(near),
                    State::Down if link.state == State::Up && survey.ports[far].is_switch => {
                        behind.entry(near).or_default().push(far);
                    }
                    State::Unknown if survey.ports[far].is_switch => _ = doubtful.insert(near),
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
            (open.get(&subject(*at)))
                .is_some_and(|open| !open.members.iter().copied().any(is_switch))
        };
        let mut roots: Vec<_> = edge.into_iter().collect();
        roots.sort_by_cached_key(cut_nothing_off);
        let mut rest: Vec<_> = (0..survey.ports.len())
            .filter(|at| self.is_dead_switch(*at) && !doubtful.contains(at))
            .collect();
        rest.sort_by_key(|&at| !open.contains_key(&subject(at)));

        for roots in [roots]
            .into_iter()
            .chain(rest.into_iter().map(|at| vec![at]))
        {
            let mut queue: VecDeque<_> = roots.into_iter().map(|root| (root, root)).collect();
            while let Some((at, root)) = queue.pop_front() {
                if !self.blamed.contains_key(&at) {
                    self.blame(at, subject(root));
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

    fn find_end_ports(&mut self, open: &BTreeMap<Subject, Open>) {
        let survey = self.survey;
        let mut unexplained = BTreeSet::new();
        for (at, port) in survey.ports.iter().enumerate() {
            if self.states[at] != State::Down || port.is_switch || port.is_replaced {
                continue;
            }
            // A cable that is down was out before its switch failed.
            let link = survey
                .link_of(port)
                .filter(|link| link.state != State::Down);
            match link
                .map(|link| link.nodes()[0])
                .filter(|&switch| self.states[switch] != State::Up)
            {
                Some(switch) => {
                    if let Some(subject) = self.blamed.get(&switch) {
                        self.blame(at, subject.clone());
                    }
                }
                None => _ = unexplained.insert(at),
            }
        }
        while let Some(&first) = unexplained.first() {
            let port = &survey.ports[first];
            let Some(rail) = port.rail() else {
                unexplained.remove(&first);
                self.blame(first, Subject::Port(port.guid));
                continue;
            };
            let host = survey.host_ports(port);
            let lost: Vec<_> = host.clone().filter(|at| unexplained.remove(at)).collect();
            let (whole, part) = (
                Subject::Host(rail.host.into()),
                Subject::Rails(rail.host.into()),
            );
            // If these were down before, it is a switch that has taken the rest.
            let is_old = |open: &Open| {
                lost.iter()
                    .all(|&at| open.members.contains(&survey.ports[at].guid))
            };
            let is_old = lost.len() < host.len() && open.get(&part).is_some_and(is_old);
            let is_down = host.clone().all(|at| self.states[at] == State::Down);
            let may_be_down = host.clone().all(|at| self.states[at] != State::Up);
            let is_whole = (is_down && !is_old) || (may_be_down && open.contains_key(&whole));
            for at in lost {
                self.blame(
                    at,
                    if is_whole {
                        whole.clone()
                    } else {
                        part.clone()
                    },
                );
            }
        }
    }

    /// In mid-sweep the SA can lack a dead switch's cables and still list the switch. So a
    /// switch with no cable to another left is about to be told down, and no cable is blamed.
    fn find_cables(&mut self) {
        let survey = self.survey;
        let trunks = (survey.links.iter()).filter(|link| survey.ports[link.nodes()[1]].is_switch);
        let live = trunks.clone().filter(|link| link.state == State::Up);
        let joined: BTreeSet<_> = live.flat_map(Link::nodes).collect();
        for link in trunks.filter(|link| link.state != State::Up) {
            let is_sound = |at: &usize| self.states[*at] == State::Up && joined.contains(at);
            if link.state == State::Down && link.nodes().iter().all(is_sound) {
                self.found.insert(self.cable(link), link.nodes().into());
            }
            self.broken.insert(self.cable(link));
        }
    }

    fn cable(&self, link: &Link) -> Subject {
        Subject::Cable(
            [0, 1].map(|end| (self.survey.ports[link.nodes()[end]].guid, link.sockets[end])),
        )
    }
}
