//! The fabric at one moment: its ports, their hosts, and the cables between them.

mod named;
mod port;
mod replacement;

use ibwatch_client::event::{Cable, Rates};
use ibwatch_client::{Guid, Name, Node, NodeType, Roster, State, Text};

use crate::Rail;
use crate::hosts::{self, Host};
use crate::names::ParsedName;
pub(crate) use named::Named;
pub use port::Port;

/// A cable's identity: the GUID and the port number at each end, the switch's first.
pub(crate) type Ends = [(Guid, u8); 2];

/// A cable. For each end: the node's index in [`Survey::ports`], and the port number on that node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Link {
    nodes: [u32; 2],
    pub(crate) port_numbers: [u8; 2],
    pub(crate) state: State,
    pub(crate) rates: Rates,
    /// Whether its source reads rates at all.
    pub(crate) is_rate_due: bool,
}

impl Link {
    /// The switch, then its peer.
    pub(crate) fn nodes(&self) -> [usize; 2] {
        self.nodes.map(|at| at as usize)
    }

    /// It sorts as [`ends`](Self::ends) does, and compares faster.
    fn order(&self) -> u128 {
        let end =
            |end: usize| (u128::from(self.nodes[end]) << 8) | u128::from(self.port_numbers[end]);
        (end(0) << 40) | end(1)
    }

    fn ends(&self) -> [(u32, u8); 2] {
        [0, 1].map(|end| (self.nodes[end], self.port_numbers[end]))
    }
}

/// The fabric at one moment, across all of its subnets.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// By GUID.
    pub(crate) ports: Vec<Port>,
    /// By their ends.
    pub(crate) links: Vec<Link>,
    pub(crate) hosts: Vec<Host>,
    /// The GUIDs of each replaced adapter and of its successor.
    replacements: Vec<(Guid, Guid)>,
    /// Whether what it lacks is absent: there is no gap, and no SA withholds its tables.
    pub(crate) is_complete: bool,
}

/// A cable, its state and its rates, and whether its source reads rates at all.
type CableRow = (Cable, State, Rates, bool);

impl Survey {
    /// Surveys a watcher's roster.
    pub fn of(roster: &Roster) -> Self {
        let mut cables = roster.views().flat_map(|(_, view)| {
            let has_rates = view.cable_rows().any(|row| row.2.active.is_some());
            let rows = view.cable_rows();
            rows.map(move |(cable, state, rates)| (cable, view.current(state), rates, has_rates))
        });
        let mut views = roster.active_views();
        Self {
            is_complete: roster.origins().next().is_some()
                && views.all(|(_, view)| !view.is_in_gap() && !view.is_restricted()),
            ..Self::build(&mut roster.nodes(), &mut cables)
        }
    }

    /// Surveys these ports, each given once, and the cables between them.
    pub fn new(
        mut nodes: impl Iterator<Item = Node>,
        cables: impl Iterator<Item = (Cable, State)>,
    ) -> Self {
        let mut cables = cables.map(|(cable, state)| (cable, state, Rates::default(), false));
        Self::build(&mut nodes, &mut cables)
    }

    fn build(
        nodes: &mut dyn Iterator<Item = Node>,
        cables: &mut dyn Iterator<Item = CableRow>,
    ) -> Self {
        let mut survey = Self::default();
        for node in nodes {
            let [name, description] = [&node.peer.name, &node.peer.description]
                .map(|text| text.as_deref().map(ParsedName::of).unwrap_or_default());
            survey.ports.push(Port {
                guid: node.peer.guid,
                name: node.peer.name,
                other_name: node.peer.description,
                state: node.state,
                lid: node.peer.lid,
                is_switch: node.node_type == Some(NodeType::Switch),
                is_aggregation_node: name.is_aggregation_node || description.is_aggregation_node,
                parsed_name: name,
                is_replaced: false,
                link: None,
                host: None,
            });
        }
        survey.ports.sort_unstable_by_key(|port| port.guid);
        let link = |(cable, state, rates, is_rate_due): CableRow| {
            let [switch, peer] = cable.ends().map(|(guid, _)| survey.find(guid));
            Some(Link {
                nodes: [switch? as u32, peer? as u32],
                port_numbers: [cable.switch_port, cable.peer_port],
                state,
                rates,
                is_rate_due,
            })
        };
        survey.links = cables.filter_map(link).collect();
        survey.resolve_links();
        survey.hosts = hosts::group(&mut survey.ports);
        survey
    }

    /// Every port, by GUID.
    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.ports.iter().filter(|port| !port.is_replaced)
    }

    /// The GUIDs of each adapter that has been replaced, and of the one that has taken its place.
    pub fn replacements(&self) -> &[(Guid, Guid)] {
        &self.replacements
    }

    /// The switch that an end port is, or last was, plugged into, and whether its cable is up.
    /// A dead switch's cables to its end ports stay as they were.
    pub fn switch_of(&self, port: &Port) -> Option<(&Port, State)> {
        let link = self.link_of(port)?;
        Some((&self.ports[link.nodes()[0]], link.state))
    }

    /// The port with this GUID.
    pub fn port(&self, guid: Guid) -> Option<&Port> {
        Some(&self.ports[self.find(guid)?])
    }

    /// Whether this port's host may have another rail, which is not down, under a name that only
    /// resembles the host's. Such a host must not be called dead.
    pub fn may_have_other_rails(&self, port: &Port) -> bool {
        let mut possible = self
            .host(port)
            .into_iter()
            .flat_map(|it| &it.possible_ports);
        possible.any(|&at| self.ports[at].state != State::Down)
    }

    /// The names by which a scheduler may know this port's host: those in its ports' names and
    /// descriptions, and the same without a domain if no other host shares that. For an adapter
    /// under free text it is the first word, as for a target. If the port's own name has been split,
    /// the whole word comes first, because `oss-ib1` may be a host.
    pub fn host_names<'a>(&'a self, port: &'a Port) -> Vec<&'a str> {
        let Some(host) = self.host(port) else {
            let name = port.name.as_deref().filter(|_| hosts::is_adapter(port));
            return match name.map(Name::parse) {
                Some(Name::Other(word)) => Vec::from_iter(Rail::of(word).map(|rail| rail.host)),
                _ => Vec::new(),
            };
        };
        let ports = host.ports.iter().map(|&at| &self.ports[at]);
        let host_in = |text: &'a Option<Text>, other: &'a Option<Text>| match Name::parse_with(
            text.as_deref()?,
            other.as_deref(),
        ) {
            Name::Host { host, .. } => Some(host),
            _ => None,
        };
        let hosts = ports.clone().filter_map(|port| match port.other_name {
            None => port.named_rail().map(|rail| rail.host),
            Some(_) => host_in(&port.name, &port.other_name),
        });
        let hosts = hosts.chain(ports.filter_map(|port| host_in(&port.other_name, &port.name)));
        let own = port.name.iter().chain(&port.other_name);
        let own = own.filter(|_| !port.has_plain_name());
        let mut names = Vec::new();
        for full in own.filter_map(|text| Name::unsplit_word(text)).chain(hosts) {
            let short = Some(Name::without_domain(full)).filter(|_| !host.shares_short_name);
            for name in [full].into_iter().chain(short) {
                if !names.contains(&name) {
                    names.push(name);
                }
            }
        }
        names
    }

    pub(crate) fn host(&self, port: &Port) -> Option<&Host> {
        Some(&self.hosts[port.host.as_ref()?.0 as usize])
    }

    pub(crate) fn find(&self, guid: Guid) -> Option<usize> {
        self.ports
            .binary_search_by_key(&guid, |port| port.guid)
            .ok()
    }

    pub(crate) fn link_of(&self, port: &Port) -> Option<&Link> {
        Some(&self.links[port.link? as usize])
    }

    /// The ports of this one's host, itself included. There are none if it has no host.
    pub(crate) fn host_ports(&self, port: &Port) -> impl ExactSizeIterator<Item = usize> + Clone {
        let ports = self.host(port).map_or(&[][..], |host| &host.ports);
        ports.iter().copied()
    }

    pub(crate) fn ends(&self, link: &Link) -> Ends {
        link.ends()
            .map(|(at, port)| (self.ports[at as usize].guid, port))
    }

    pub(crate) fn link_between(&self, ends: &Ends) -> Option<&Link> {
        Some(&self.links[self.find_link(ends)?])
    }

    pub(crate) fn find_link(&self, ends: &Ends) -> Option<usize> {
        let [switch, peer] = ends.map(|(guid, port)| Some((self.find(guid)? as u32, port)));
        let ends = [switch?, peer?];
        self.links.binary_search_by_key(&ends, Link::ends).ok()
    }

    /// A link's state, which is no better than that of its ends: the SA keeps the cables between a
    /// dead switch and its end ports.
    pub(crate) fn state_of(&self, link: &Link) -> State {
        let [switch, peer] = link.nodes().map(|at| self.ports[at].state);
        let mut worst = [State::Down, State::Unknown].into_iter();
        let worst = worst.find(|state| [link.state, switch, peer].contains(state));
        worst.unwrap_or(State::Up)
    }

    /// Whether a link is in service, and its rate has yet to be read. An end port is reported up
    /// before its cable is.
    pub(crate) fn awaits_rate(&self, link: &Link) -> bool {
        let [switch, peer] = link.nodes().map(|at| &self.ports[at]);
        link.is_rate_due
            && link.rates.active.is_none()
            && [switch.state, peer.state] == [State::Up; 2]
            && (link.state == State::Up || !peer.is_switch)
            && !self.is_internal(link)
    }

    /// Whether a link is inside a switch, and so is no cable.
    pub(crate) fn is_internal(&self, link: &Link) -> bool {
        self.ports[link.nodes()[1]].is_aggregation_node
    }

    /// A link's cable, with the names of its ends.
    pub(crate) fn cable(&self, link: &Link) -> Cable {
        let [switch, peer] = self.ends(link);
        let mut cable = Cable::new(switch, peer);
        [cable.switch_name, cable.peer_name] = link.nodes().map(|at| self.ports[at].name.clone());
        cable
    }

    /// `leaf3 port 7`, for one end of a link.
    pub(crate) fn place(&self, link: &Link, end: usize) -> String {
        let node = self.ports[link.nodes()[end]].label();
        format!("{node} port {}", link.port_numbers[end])
    }

    /// `leaf3 port 7 to gpu007 mlx5_3`, or `leaf3 port 33 to spine1 port 4`.
    pub(crate) fn describe(&self, link: &Link) -> String {
        let peer = match &self.ports[link.nodes()[1]] {
            peer if peer.is_switch => self.place(link, 1),
            peer => peer.label(),
        };
        format!("{} to {peer}", self.place(link, 0))
    }

    /// The indexes of the links at each port.
    pub(crate) fn links_by_port(&self) -> Vec<Vec<usize>> {
        let mut links = vec![Vec::new(); self.ports.len()];
        for (at, link) in self.links.iter().enumerate() {
            link.nodes().into_iter().for_each(|end| links[end].push(at));
        }
        links
    }

    /// Keeps one link for each cable, drops a dead cable if another now uses one of its ports, and
    /// gives each end port its link.
    fn resolve_links(&mut self) {
        let rank = |link: &Link| match (link.state, link.rates.active) {
            (State::Up, Some(_)) => 0,
            (State::Up, None) => 1,
            (State::Down, _) => 2,
            (State::Unknown, _) => 3,
        };
        self.links
            .sort_unstable_by_key(|link| (link.order() << 2) | rank(link));
        self.links.dedup_by_key(|link| link.order());
        if self.links.iter().any(|link| link.state == State::Down) {
            self.drop_superseded_links();
        }
        for (at, link) in (0..).zip(&self.links) {
            let peer = &mut self.ports[link.nodes()[1]];
            if !peer.is_switch && (peer.link.is_none() || link.state == State::Up) {
                peer.link = Some(at);
            }
        }
    }
}
