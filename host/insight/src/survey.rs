//! The fabric at one moment: its ports, their hosts, and the cables between them.

use ibwatch_client::event::Cable;
use ibwatch_client::{Guid, Name, Node, NodeType, Roster, State, Text};

use crate::Rail;
use crate::hosts::{self, Host};
use crate::names::switch_label;

/// A cable's identity: the GUID and the port number at each end, the switch's first.
pub(crate) type Ends = [(Guid, u8); 2];

/// An end port, or a switch.
#[derive(Clone, Debug)]
pub struct Port {
    /// Its identity.
    pub guid: Guid,
    /// Its description.
    pub name: Option<Text>,
    /// Whether it is in service.
    pub state: State,
    /// Whether it is a switch's own port.
    pub is_switch: bool,
    /// Whether it is down, and another adapter now uses its switch port.
    pub(crate) is_replaced: bool,
    /// Whether it is the SHARP aggregation node inside a switch.
    pub(crate) is_aggregation_node: bool,
    /// Of a renamed port's two names, the one that is not `name`.
    pub(crate) other_name: Option<Text>,
    /// An end port's cable: the one that is up, if any is.
    link: Option<u32>,
    /// Its host's index in `Survey::hosts`, and its host's name.
    pub(crate) host: Option<(u32, Text)>,
}

impl Port {
    /// Its host and adapter, if it belongs to a known host.
    pub fn rail(&self) -> Option<Rail<'_>> {
        let (_, host) = self.host.as_ref()?;
        let device = Rail::of(self.name.as_ref()?)?.device;
        Some(Rail { host, device })
    }

    /// Whether it is down, and another adapter now uses its switch port.
    pub fn is_replaced(&self) -> bool {
        self.is_replaced
    }

    /// Its label in messages. A name that is not unique is shown with the GUID.
    pub fn label(&self) -> String {
        let name = self.name.as_deref().map_or("", str::trim);
        match switch_label(name) {
            Some(label) if self.is_switch => label,
            _ if self.host.is_some() => name.into(),
            _ if self.is_switch || name.is_empty() => self.guid.to_string(),
            _ => format!("{} ({name})", self.guid),
        }
    }
}

/// A cable. For each end: the node's index in [`Survey::ports`], and the port number on that node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Link {
    nodes: [u32; 2],
    pub(crate) port_numbers: [u8; 2],
    pub(crate) state: State,
}

impl Link {
    /// The switch, then its peer.
    pub(crate) fn nodes(&self) -> [usize; 2] {
        self.nodes.map(|at| at as usize)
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
    hosts: Vec<Host>,
}

impl Survey {
    /// Surveys a watcher's roster.
    pub fn of(roster: &Roster) -> Self {
        let cables = roster.origins().flat_map(|origin| roster.cables_of(origin));
        Self::new(roster.nodes(), cables)
    }

    /// Surveys these ports, each given once, and the cables between them.
    pub fn new(
        nodes: impl Iterator<Item = Node>,
        cables: impl Iterator<Item = (Cable, State)>,
    ) -> Self {
        let mut survey = Self::default();
        for node in nodes {
            let is_aggregation = |name: &Text| Name::parse(name) == Name::AggregationNode;
            let is_aggregation_node = node.peer.names().any(is_aggregation);
            survey.ports.push(Port {
                guid: node.peer.guid,
                name: node.peer.name,
                other_name: node.peer.description,
                state: node.state,
                is_switch: node.node_type == Some(NodeType::Switch),
                is_aggregation_node,
                is_replaced: false,
                link: None,
                host: None,
            });
        }
        survey.ports.sort_unstable_by_key(|port| port.guid);
        let link = |(cable, state): (Cable, State)| {
            let [switch, peer] = cable.ends().map(|(guid, _)| survey.find(guid));
            Some(Link {
                nodes: [switch? as u32, peer? as u32],
                port_numbers: [cable.switch_port, cable.peer_port],
                state,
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
        let pairs = ports.clone().map(|port| (&port.name, &port.other_name));
        let pairs = pairs.chain(ports.map(|port| (&port.other_name, &port.name)));
        let hosts = pairs.filter_map(|(text, other)| {
            match Name::parse_with(text.as_deref()?, other.as_deref()) {
                Name::Host { host, .. } => Some(host),
                _ => None,
            }
        });
        let own = port.name.iter().chain(&port.other_name);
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

    fn host(&self, port: &Port) -> Option<&Host> {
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
        let [switch, peer] = ends.map(|(guid, port)| Some((self.find(guid)? as u32, port)));
        let at = self
            .links
            .binary_search_by_key(&[switch?, peer?], Link::ends);
        Some(&self.links[at.ok()?])
    }

    /// Keeps one link for each cable, drops a dead cable if another now uses one of its ports, and
    /// gives each end port its link.
    fn resolve_links(&mut self) {
        let rank = |link: &Link| (link.state != State::Up, link.state != State::Down);
        self.links
            .sort_unstable_by_key(|link| (link.ends(), rank(link)));
        self.links.dedup_by_key(|link| link.ends());

        let live = self.links.iter().filter(|link| link.state == State::Up);
        let mut occupied: Vec<_> = live.flat_map(Link::ends).collect();
        occupied.sort_unstable();
        self.links.retain(|link| {
            let [switch, peer] = link.ends().map(|end| occupied.binary_search(&end).is_ok());
            let is_gone = link.state == State::Down && (switch || peer);
            let port = &mut self.ports[link.nodes()[1]];
            port.is_replaced |= is_gone && !peer && !port.is_switch && port.state == State::Down;
            !is_gone
        });
        for (at, link) in (0..).zip(&self.links) {
            let peer = &mut self.ports[link.nodes()[1]];
            if !peer.is_switch && (peer.link.is_none() || link.state == State::Up) {
                (peer.link, peer.is_replaced) = (Some(at), false);
            }
        }
    }
}
