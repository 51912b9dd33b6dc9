//! Matches many targets with many ports, in time that grows with their sum and not their product.

#[cfg(test)]
mod tests;

use std::collections::HashMap;

use sa_core::id::{Gid, Guid, Lid};

use crate::model::name::folded;
use crate::model::target::{candidates, is_same};
use crate::{Name, Node, NodeType, Peer, State, Target};

/// What a target and a port must share. Names are case-folded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Key {
    Guid(Guid),
    Lid(Lid),
    Group(Gid),
    Name(String),
    /// A host's name with part of its domain, or none.
    Abbreviation(String),
    /// A host's name without its domain, and whether the whole name has exactly one dot.
    ShortName(String, bool),
}

impl Key {
    fn of(target: &Target) -> Self {
        match target {
            Target::Guid(guid) => Self::Guid(*guid),
            Target::Gid(gid) => Self::Guid(gid.guid()),
            Target::Group(mgid) => Self::Group(*mgid),
            Target::Lid(lid) => Self::Lid(*lid),
            Target::Name(name) => Self::Name(folded(name)),
        }
    }

    /// The keys by which a port suggests that it belongs to `target`, if that is a host.
    fn of_host(target: &Target) -> Vec<Self> {
        let host = match target {
            Target::Name(host) if Name::parse(host).owner() == Some(host) => host,
            _ => return Vec::new(),
        };
        let short = folded(Name::without_domain(host));
        let mut keys = vec![Self::ShortName(short, Name::has_one_dot(host))];
        for abbreviation in Name::abbreviations(host) {
            keys.push(Self::Abbreviation(folded(abbreviation)));
        }
        keys
    }
}

/// A list of targets. Looking up a port costs the same however long the list is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TargetSet {
    /// The values are empty, except in [`Matches`], where they are the positions of ports.
    keys: HashMap<Key, Vec<usize>>,
    /// What all the names begin with; `None` if there is no name. It rules out ports unparsed.
    common_start: Option<String>,
}

impl TargetSet {
    /// The set of these targets.
    pub fn new(targets: &[Target]) -> Self {
        let mut set = Self::default();
        targets.iter().for_each(|target| set.insert(target));
        set
    }

    pub(crate) fn insert(&mut self, target: &Target) {
        let key = Key::of(target);
        if let Key::Name(name) = &key {
            let start = self.common_start.get_or_insert_with(|| name.clone());
            while !name.starts_with(start.as_str()) {
                start.pop();
            }
        }
        self.keys.insert(key, Vec::new());
    }

    /// How many different targets it has.
    pub(crate) fn len(&self) -> usize {
        self.keys.len()
    }

    /// Whether it has no target.
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub(crate) fn has_names(&self) -> bool {
        self.common_start.is_some()
    }

    /// Whether any target [matches](Target::matches) `peer`.
    pub fn has_port(&self, peer: &Peer) -> bool {
        let mut found = false;
        if !self.is_empty() {
            let start = self.common_start.as_deref();
            port_keys(peer, start, &mut |key| {
                found = found || self.keys.contains_key(&key);
            });
        }
        found
    }

    /// Whether it has this multicast group.
    pub fn has_group(&self, mgid: Gid) -> bool {
        self.keys.contains_key(&Key::Group(mgid))
    }
}

/// The keys of the targets that match `peer`, but for names that do not begin with `start`.
fn port_keys(peer: &Peer, start: Option<&str>, visit: &mut dyn FnMut(Key)) {
    visit(Key::Guid(peer.guid));
    if let Some(lid) = peer.lid {
        visit(Key::Lid(lid));
    }
    let Some(start) = start else {
        return;
    };
    for (text, other) in candidates(peer, start) {
        for name in Name::targets(text, other) {
            visit(Key::Name(folded(&name)));
        }
    }
}

/// The keys of the hosts that the names of `peer` suggest, in a form that we cannot read or without
/// the host's domain.
fn suggested_keys(peer: &Peer, start: Option<&str>, visit: &mut dyn FnMut(Key)) {
    for (text, other) in candidates(peer, start.unwrap_or_default()) {
        let name = Name::parse_with(text, other);
        let owner = name.owner().unwrap_or_default();
        visit(Key::Abbreviation(folded(owner)));
        for host in name.possible_hosts(other) {
            visit(Key::ShortName(folded(host), false));
            // Beside the port `alpha1.b`, the target `alpha1.a` names one rail, not the host.
            if !(Name::has_one_dot(owner) && is_same(Name::without_domain(owner), host)) {
                visit(Key::ShortName(folded(host), true));
            }
        }
    }
}

type KeysOfPort = fn(&Peer, Option<&str>, &mut dyn FnMut(Key));

/// The ports that each of some targets names.
#[derive(Debug)]
pub struct Matches {
    set: TargetSet,
    nodes: Vec<Node>,
}

impl Matches {
    /// Reads `nodes` once, or not at all if there is no target.
    pub fn new(targets: &[Target], nodes: &mut dyn Iterator<Item = Node>) -> Self {
        Self::collect(TargetSet::new(targets), nodes, port_keys)
    }

    fn collect(
        mut set: TargetSet,
        nodes: &mut dyn Iterator<Item = Node>,
        keys_of: KeysOfPort,
    ) -> Self {
        let mut found = Vec::new();
        while !set.is_empty()
            && let Some(node) = nodes.next()
        {
            let (position, mut is_wanted) = (found.len(), false);
            keys_of(&node.peer, set.common_start.as_deref(), &mut |key| {
                if let Some(positions) = set.keys.get_mut(&key)
                    && positions.last() != Some(&position)
                {
                    positions.push(position);
                    is_wanted = true;
                }
            });
            if is_wanted {
                found.push(node);
            }
        }
        Self { set, nodes: found }
    }

    /// Every port that some target names, once, in the order in which they were given.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Where the ports of `target`, which must be one of the targets, are in [`nodes`](Self::nodes).
    pub fn positions(&self, target: &Target) -> &[usize] {
        self.positions_of(&Key::of(target))
    }

    fn positions_of(&self, key: &Key) -> &[usize] {
        self.set.keys.get(key).map_or(&[], Vec::as_slice)
    }
}

/// The ports that keep some hosts from being called dead: they are not down, and their names
/// suggest those hosts without matching them.
pub(crate) struct PossibleRails(Matches);

impl PossibleRails {
    pub(crate) fn new(hosts: &[Target], nodes: &mut dyn Iterator<Item = Node>) -> Self {
        let mut set = TargetSet::new(hosts);
        set.keys.clear();
        for host in hosts {
            for key in Key::of_host(host) {
                set.keys.insert(key, Vec::new());
            }
        }
        let may_be_rail =
            |node: &Node| node.state != State::Down && node.node_type != Some(NodeType::Switch);
        let mut nodes = nodes.filter(may_be_rail);
        Self(Matches::collect(set, &mut nodes, suggested_keys))
    }

    /// Whether there is such a port for `host`, which must be one of the hosts.
    pub(crate) fn exist_for(&self, host: &Target) -> bool {
        Key::of_host(host).iter().any(|key| {
            let mut positions = self.0.positions_of(key).iter();
            positions.any(|&at| !host.matches(&self.0.nodes[at].peer))
        })
    }
}
