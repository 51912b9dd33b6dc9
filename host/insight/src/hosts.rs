//! Groups ports into hosts. One name is read by [`Name`]; what needs all the names is decided here.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ibwatch_client::compact::CollectTree;
use ibwatch_client::{Name, NameForm, Text};

use crate::{Port, Rail, Survey};

/// A name on more ports than this is an image's default, and not a host's.
pub(crate) const MAX_HOST_PORTS: usize = 64;
/// A host name is also an image's default if more ports than this share one adapter name under it.
const MAX_DEVICE_PORTS: usize = 4;

/// Indexes of ports, by a name in lower case.
pub(crate) type Groups = BTreeMap<String, Vec<usize>>;

#[derive(Clone, Debug)]
pub(crate) struct Host {
    pub(crate) name: Text,
    pub(crate) ports: Vec<usize>,
    /// Other ports whose names suggest that they may be this host's too.
    pub(crate) possible_ports: Vec<usize>,
    /// Whether another host has the same name in another domain.
    pub(crate) shares_short_name: bool,
}

/// Finds the hosts, and gives each port its host.
pub(crate) fn group(ports: &mut [Port]) -> Vec<Host> {
    undo_splitting_renames(ports);
    ports.iter_mut().for_each(prefer_unsplit_name);
    let mut groups = by_host(ports, Port::named_rail);
    groups.retain(|_, members| !is_image_default(ports, members));
    let relatives = merge_domains(&mut groups);
    let suggested = suggested_hosts(ports);

    let mut hosts = Vec::with_capacity(groups.len());
    let mut short_names = HashMap::<_, usize>::new();
    for key in groups.keys() {
        *short_names.entry(Name::without_domain(key)).or_default() += 1;
    }
    for (key, members) in &groups {
        let short = Name::without_domain(key);
        let related = relatives.get(key).into_iter().flatten();
        let mut possible: Vec<_> = related.filter_map(|key| groups.get(key)).collect();
        possible.extend(suggested.get(short));
        for &at in members {
            for stem in possible_hosts(&ports[at]) {
                let key = stem.to_ascii_lowercase();
                possible.extend(groups.get(&key));
                // `alpha1-a` and `alpha1-b` may be one host, but `node-a` and `node-b` are two.
                if short.len() == stem.len() + 2 && stem.ends_with(|c: char| c.is_ascii_digit()) {
                    possible.extend(suggested.get(&key));
                }
            }
        }
        let others = possible.into_iter().flatten().copied();
        let others = others.filter(|at| !members.contains(at));
        let names = members.iter().filter_map(|&at| ports[at].named_rail());
        let shortest = names.map(|rail| (rail.host.len(), rail.host)).min();
        let name = Text::from(shortest.unwrap_or_default().1);
        for &at in members {
            ports[at].host = Some((hosts.len() as u32, name.clone()));
        }
        hosts.push(Host {
            name,
            ports: members.clone(),
            possible_ports: others.take(MAX_HOST_PORTS).collect(),
            shares_short_name: short_names[short] > 1,
        });
    }
    hosts
}

pub(crate) fn is_adapter(port: &Port) -> bool {
    !port.is_switch && !port.is_replaced && !port.is_aggregation_node
}

fn by_host(ports: &[Port], rail_of: fn(&Port) -> Option<Rail<'_>>) -> Groups {
    let mut groups = Groups::new();
    for (at, port) in ports.iter().enumerate() {
        if let Some(rail) = rail_of(port)
            && is_adapter(port)
        {
            let key = rail.host.to_ascii_lowercase();
            groups.entry(key).or_default().push(at);
        }
    }
    groups
}

fn possible_hosts(port: &Port) -> impl Iterator<Item = &str> {
    let names = port
        .name
        .iter()
        .filter(|_| port.parsed_name.may_suggest_hosts);
    let names = names.map(|name| Name::parse(name));
    names.flat_map(|name| name.possible_hosts(port.other_name.as_deref()))
}

/// Goes back to the description `oss-ib1 HCA-1` from the name `oss-ib1`, which reads as a rail of `oss`.
fn prefer_unsplit_name(port: &mut Port) {
    if let (Some(name), Some(other)) = (&port.name, &port.other_name)
        && Name::parse_with(name, Some(other)) != Name::parse(name)
    {
        port.swap_names();
    }
}

/// The ports that may belong to each host, by [`Name::possible_hosts`].
fn suggested_hosts(ports: &[Port]) -> Groups {
    let mut groups = Groups::new();
    for (at, port) in ports.iter().enumerate().filter(|(_, it)| is_adapter(it)) {
        for host in possible_hosts(port) {
            let key = host.to_ascii_lowercase();
            groups.entry(key).or_default().push(at);
        }
    }
    groups
}

fn is_image_default(ports: &[Port], members: &[usize]) -> bool {
    let devices = members
        .iter()
        .filter_map(|&at| ports[at].named_rail()?.device);
    let mut devices: Vec<_> = devices.collect();
    devices.sort_unstable();
    let mut copies = devices.chunk_by(PartialEq::eq);
    members.len() > MAX_HOST_PORTS || copies.any(|same| same.len() > MAX_DEVICE_PORTS)
}

/// Goes back to the descriptions of a host's ports, if the node-name-map would split that host.
/// Otherwise the death of one part would be reported as a whole host's.
fn undo_splitting_renames(ports: &mut [Port]) {
    if ports.iter().all(|port| port.other_name.is_none()) {
        return;
    }
    fn description(port: &Port) -> Option<&Text> {
        port.other_name.as_ref().or(port.name.as_ref())
    }
    let mut described = by_host(ports, |port| Rail::of(description(port)?));
    merge_domains(&mut described);
    for members in described.into_values() {
        let own = || members.iter().map(|&at| &ports[at]);
        let host_of = |port: &Port| port.named_rail().map(|rail| rail.host.to_ascii_lowercase());
        let first_host = own().next().and_then(host_of);
        let is_split = first_host.is_none() || own().any(|port| host_of(port) != first_host);
        // One description under several names is an image's default, which the map is meant to fix.
        let mut names = HashMap::new();
        let mut first_name = |port| *names.entry(description(port)).or_insert(&port.name);
        if !is_split || own().any(|port| *first_name(port) != port.name) {
            continue;
        }
        for port in members {
            let port = &mut ports[port];
            let is_explicit = matches!(
                port.name.as_deref().map(Name::parse),
                Some(Name::Host {
                    form: NameForm::Explicit,
                    ..
                })
            );
            if port.other_name.is_some() && !is_explicit {
                port.swap_names();
            }
        }
    }
}

/// Merges `a` into `a.site1.org`, unless there is an `a.site2.org` too. In that case all three stay
/// apart, and the result lists for each the names that may be the same host's.
fn merge_domains(groups: &mut Groups) -> BTreeMap<String, Vec<String>> {
    let abbreviated = groups.keys().flat_map(|key| Name::abbreviations(key));
    let abbreviated: BTreeSet<_> = abbreviated
        .filter(|it| groups.contains_key(*it))
        .collect_tree();
    let mut full_names = BTreeMap::<String, Vec<String>>::new();
    for full in groups.keys().filter(|key| !abbreviated.contains(&***key)) {
        for short in Name::abbreviations(full).filter(|short| abbreviated.contains(short)) {
            let names = full_names.entry(short.into()).or_default();
            names.push(full.clone());
        }
    }
    let mut relatives = BTreeMap::<_, Vec<_>>::new();
    for (short, full) in full_names {
        if let [only] = &full[..] {
            let members = groups.remove(&short).unwrap_or_default();
            groups.entry(only.clone()).or_default().extend(members);
            continue;
        }
        for name in &full {
            let names = relatives.entry(name.clone()).or_default();
            names.push(short.clone());
        }
        relatives.insert(short, full);
    }
    relatives
}

/// Finds hosts by any of their names, in any letter case.
pub(crate) struct HostIndex(Groups);

impl HostIndex {
    pub(crate) fn of(survey: &Survey) -> Self {
        let mut index = Groups::new();
        for (at, host) in survey.hosts.iter().enumerate() {
            index.insert(host.name.to_ascii_lowercase(), vec![at]);
        }
        for (at, host) in survey.hosts.iter().enumerate() {
            let port = &survey.ports[host.ports[0]];
            for name in survey.host_names(port) {
                index.entry(name.to_ascii_lowercase()).or_insert(vec![at]);
            }
        }
        Self(index)
    }

    /// The host's index in the survey.
    pub(crate) fn find(&self, name: &str) -> Option<usize> {
        Some(self.0.get(&name.to_ascii_lowercase())?[0])
    }
}
