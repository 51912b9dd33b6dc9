//! The fabric at one moment: its ports, their hosts, and the cables between them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use ibwatch_client::event::Cable;
use ibwatch_client::{Guid, Node, NodeType, Roster, State, Text};

use crate::{Rail, switch_name};

/// A name on more ports than this is an image's default, and not a host's.
const MAX_HOST_PORTS: usize = 64;
/// A host name is also an image's default if more ports than this share one adapter name under it.
const MAX_DEVICE_PORTS: usize = 4;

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
    /// An end port's cable: the one that is up, if any is.
    link: Option<u32>,
    /// The range of its host's ports in `by_host`.
    host: Range<u32>,
}

impl Port {
    /// Its host and adapter, if it belongs to a known host.
    pub fn rail(&self) -> Option<Rail<'_>> {
        Rail::of(self.name.as_ref().filter(|_| !self.host.is_empty())?)
    }

    /// Its label in messages. A name that is not unique is shown with the GUID.
    pub fn label(&self) -> String {
        let name = self.name.as_deref().map_or("", str::trim);
        match switch_name(name) {
            Some(name) if self.is_switch => name.into(),
            _ if !self.host.is_empty() => name.into(),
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
    pub(crate) links: Vec<Link>,
    by_host: Vec<u32>,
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
        let mut renamed = BTreeMap::new();
        for node in nodes {
            renamed.extend(
                node.peer
                    .description
                    .map(|description| (survey.ports.len(), description)),
            );
            survey.ports.push(Port {
                guid: node.peer.guid,
                name: node.peer.name,
                state: node.state,
                is_switch: node.node_type == Some(NodeType::Switch),
                is_replaced: false,
                link: None,
                host: 0..0,
            });
        }
        survey.undo_partial_renames(renamed);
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
        survey.group_hosts();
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
        let host = &self.by_host[port.host.start as usize..port.host.end as usize];
        host.iter().map(|&at| at as usize)
    }

    pub(crate) fn cable(&self, link: &Link) -> Cable {
        let [switch, peer] = link.nodes().map(|at| &self.ports[at]);
        let mut cable = Cable::new(
            (switch.guid, link.port_numbers[0]),
            (peer.guid, link.port_numbers[1]),
        );
        (cable.switch_name, cable.peer_name) = (switch.name.clone(), peer.name.clone());
        cable
    }

    /// Restores the description of a port that the node-name-map renames, if other ports of its
    /// host are not renamed. Otherwise the host would be split in two, and the death of one part
    /// would be reported as the whole host's.
    fn undo_partial_renames(&mut self, mut renamed: BTreeMap<usize, Text>) {
        if renamed.is_empty() {
            return;
        }
        let others = self.ports.iter().enumerate();
        let names: BTreeSet<&str> = others
            .filter(|(at, _)| !renamed.contains_key(at))
            .filter_map(|(_, port)| port.name.as_deref())
            .collect();
        let host_of = |name| Rail::of(name).map(|rail| rail.host.to_owned());
        let hosts: BTreeSet<_> = names.iter().copied().filter_map(host_of).collect();
        // A description that another port shares is an image's default, which the map is meant to
        // fix.
        renamed.retain(|_, description| {
            !names.contains(description.as_str())
                && Rail::of(description).is_some_and(|rail| hosts.contains(rail.host))
        });
        for (at, description) in renamed {
            self.ports[at].name = Some(description);
        }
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

    fn group_hosts(&mut self) {
        // Sorting by words groups each host's ports, without storing parsed names.
        let ports = &self.ports;
        let words = |at: u32| {
            ports[at as usize]
                .name
                .as_deref()
                .unwrap_or("")
                .split_ascii_whitespace()
        };
        let is_rail = |port: &Port| {
            !port.is_switch
                && !port.is_replaced
                && port.name.as_deref().and_then(Rail::of).is_some()
        };
        let mut by_host: Vec<u32> = (0..ports.len() as u32)
            .filter(|&at| is_rail(&ports[at as usize]))
            .collect();
        by_host.sort_by(|&a, &b| words(a).cmp(words(b)));

        let mut end = 0;
        let mut hosts = Vec::new();
        for host in by_host.chunk_by(|&a, &b| words(a).next() == words(b).next()) {
            let mut devices = host.chunk_by(|&a, &b| words(a).nth(1) == words(b).nth(1));
            let is_copied =
                |same: &[u32]| same.len() > MAX_DEVICE_PORTS && words(same[0]).nth(1).is_some();
            let start = end;
            end += host.len() as u32;
            if host.len() <= MAX_HOST_PORTS && !devices.any(is_copied) {
                hosts.push(start..end);
            }
        }
        for host in hosts {
            for at in host.clone() {
                self.ports[by_host[at as usize] as usize].host = host.clone();
            }
        }
        self.by_host = by_host;
    }
}
