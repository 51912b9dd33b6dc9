//! Finds the fewest causes that account for everything that is down.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::Instant;

use ibwatch_client::State;

use super::timeline::{Timeline, is_earlier};
use super::{OpenIncident, Subject};
use crate::Survey;
use crate::survey::Link;

pub(super) struct Causes<'a> {
    /// The ports attributed to each cause, a failed switch first. For a cable, its two switches.
    pub(super) found: BTreeMap<Subject, Vec<usize>>,
    /// The cause of each port that has been attributed to one.
    cause_by_port: HashMap<usize, Subject>,
    /// The cables between switches that are not known to be up, each with the failed switch that
    /// accounts for it, if one does.
    cables_not_up: HashMap<Subject, Option<Subject>>,
    timeline: &'a Timeline,
    survey: &'a Survey,
    states: &'a [State],
}

impl<'a> Causes<'a> {
    pub(super) fn find(
        survey: &'a Survey,
        states: &'a [State],
        open: &BTreeMap<Subject, OpenIncident>,
        timeline: &'a Timeline,
    ) -> Self {
        let mut causes = Self {
            found: BTreeMap::new(),
            cause_by_port: HashMap::new(),
            cables_not_up: HashMap::new(),
            timeline,
            survey,
            states,
        };
        causes.find_switches(open);
        causes.find_end_ports(open);
        causes.find_cables();
        causes
    }

    /// Whether an open incident must stay open: its cause was found again, or some of its ports or
    /// its cable are not known to be up and have no other cause.
    pub(super) fn may_still_hold(&self, subject: &Subject, open: &OpenIncident) -> bool {
        let is_unexplained = |at: usize| {
            self.states[at] != State::Up
                && !self.cause_by_port.contains_key(&at)
                && !self.survey.ports[at].is_replaced
        };
        let mut ports = open.ports(self.survey);
        match subject {
            _ if self.found.contains_key(subject) => true,
            Subject::Cable(_) => self.cables_not_up.get(subject) == Some(&None),
            Subject::Switch(guid) => self.survey.find(*guid).is_some_and(is_unexplained),
            Subject::Host(_) => {
                ports.clone().all(|at| self.states[at] != State::Up) && ports.any(is_unexplained)
            }
            Subject::Rails(_) | Subject::Port(_) => ports.any(is_unexplained),
        }
    }

    /// The cause that now accounts for what an ended incident was about. `None` if that is back.
    pub(super) fn successor(&self, subject: &Subject, open: &OpenIncident) -> Option<&Subject> {
        let ports = open.ports(self.survey);
        match subject {
            Subject::Cable(_) => self.cables_not_up.get(subject)?.as_ref(),
            Subject::Switch(guid) => self.cause_by_port.get(&self.survey.find(*guid)?),
            Subject::Host(_) if ports.clone().any(|at| self.states[at] == State::Up) => None,
            _ => ports.filter_map(|at| self.cause_by_port.get(&at)).max(),
        }
    }

    /// Whether an open incident must be reported again as `current`: it has grown, or it reads
    /// differently although none of its ports has returned.
    pub(super) fn is_outdated(&self, open: &OpenIncident, current: &OpenIncident) -> bool {
        let survey = self.survey;
        let is_settled = |at: usize| {
            let mut host = survey.host_ports(&survey.ports[at]);
            self.states[at] == State::Down && host.all(|at| self.states[at] != State::Unknown)
        };
        let differs =
            open.members != current.members || open.reported.summary != current.reported.summary;
        current.members.iter().any(|guid| !open.has(*guid))
            || (differs && open.ports(survey).all(is_settled))
    }

    fn attribute(&mut self, port: usize, subject: Subject) {
        self.found.entry(subject.clone()).or_default().push(port);
        self.cause_by_port.insert(port, subject);
    }

    fn is_dead_switch(&self, at: usize) -> bool {
        self.states[at] == State::Down && self.survey.ports[at].is_switch
    }

    fn was_lost_with_switch(&self, link: &Link) -> bool {
        self.timeline.was_lost_with_switch(&self.survey.ends(link))
    }

    fn last_death(&self, ports: impl Iterator<Item = usize>) -> Option<Instant> {
        let guids = ports.map(|at| self.survey.ports[at].guid);
        self.timeline.last_death(guids)
    }

    /// A dead switch that is next to a live node has failed, or lost its last cable. The dead
    /// switches behind it are only unreachable, and are attributed to it.
    fn find_switches(&mut self, open: &BTreeMap<Subject, OpenIncident>) {
        let survey = self.survey;
        let mut behind: HashMap<usize, Vec<usize>> = HashMap::new();
        let (mut beside_live_node, mut beside_unknown_switch) = (BTreeSet::new(), BTreeSet::new());
        for link in &survey.links {
            let [a, b] = link.nodes();
            for (near, far) in [(a, b), (b, a)]
                .into_iter()
                .filter(|(near, _)| self.is_dead_switch(*near))
            {
                let is_lost = self.was_lost_with_switch(link);
                match self.states[far] {
                    // A cable that failed in an earlier sweep was no route to this switch.
                    State::Up if !self.timeline.has_failed_alone(&survey.ends(link)) => {
                        _ = beside_live_node.insert(near)
                    }
                    State::Down
                        if (is_lost || link.state == State::Up) && survey.ports[far].is_switch =>
                    {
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
        let latest = self.last_death(beside_live_node.iter().copied());
        let (earlier, mut roots): (Vec<_>, Vec<_>) = beside_live_node.into_iter().partition(|at| {
            let died_at = self.last_death([*at].into_iter());
            is_earlier(died_at, latest) != Some(false) && cut_nothing_off(at)
        });
        roots.extend(earlier);
        let (mut rest, without_incident): (Vec<_>, Vec<_>) = (0..survey.ports.len())
            .filter(|at| self.is_dead_switch(*at) && !beside_unknown_switch.contains(at))
            .partition(|&at| open.contains_key(&subject(at)));
        rest.extend(without_incident);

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
            // A port whose cable went down in an earlier sweep failed before its switch did.
            let link = survey.link_of(port).filter(|link| {
                link.state != State::Down
                    || port.is_aggregation_node
                    || self.was_lost_with_switch(link)
            });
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
            let others = host.clone().filter(|at| !lost.contains(at));
            let died_at = self.last_death(lost.iter().copied());
            let has_lost =
                |open: &OpenIncident| lost.iter().all(|&at| open.has(survey.ports[at].guid));
            let is_old = lost.len() < host.len()
                && is_earlier(died_at, self.last_death(others))
                    .unwrap_or_else(|| open.get(&rails_subject).is_some_and(has_lost));
            let is_down = host.clone().all(|at| self.states[at] == State::Down);
            let may_be_down = host.clone().all(|at| self.states[at] != State::Up);
            let is_whole_host = match is_down && !survey.may_have_other_rails(port) {
                true => !is_old,
                false => may_be_down && !is_down && open.contains_key(&host_subject),
            };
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
        let mut is_connected = vec![false; survey.ports.len()];
        for at in live.flat_map(Link::nodes) {
            is_connected[at] = self.states[at] == State::Up;
        }
        for link in switch_links.filter(|link| link.state != State::Up) {
            // A switch that is only cut off does not account for a cable that failed earlier.
            let cause = link.nodes().into_iter().find_map(|at| {
                let cause = self.cause_by_port.get(&at)?;
                let has_failed = *cause == Subject::Switch(survey.ports[at].guid);
                (has_failed || self.was_lost_with_switch(link)).then(|| cause.clone())
            });
            let is_cut_off = |at: &usize| cause.is_none() && self.cause_by_port.contains_key(at);
            let is_own_cause = link.nodes().iter().all(|&at| is_connected[at])
                || (self.timeline.has_failed_alone(&survey.ends(link))
                    && link.nodes().iter().any(is_cut_off));
            if link.state == State::Down && is_own_cause {
                self.found.insert(self.cable(link), link.nodes().into());
            }
            self.cables_not_up.insert(self.cable(link), cause);
        }
    }

    fn cable(&self, link: &Link) -> Subject {
        Subject::Cable(self.survey.ends(link))
    }
}
