//! Which host of the fabric each Slurm node is.

use std::collections::HashMap;

use ibwatch_client::Name;

use super::hosts::Host;
use super::nodes::Node;

/// For each node, the index of its host. A name that fits several hosts matches none.
pub(super) fn match_nodes(nodes: &[Node], hosts: &[Host]) -> Vec<Option<usize>> {
    let index = Index::new(hosts);
    let mut sharing = HashMap::<_, usize>::new();
    for node in nodes {
        *sharing.entry(&node.host_name).or_default() += 1;
    }
    let names_of = |node: &Node| {
        let mut names = [
            node.host_name.as_ref(),
            Some(&node.name),
            node.address.as_ref(),
        ];
        // The host's name is the best evidence, unless several nodes give the same.
        if sharing[&node.host_name] > 1 {
            names.swap(0, 1);
        }
        Vec::from_iter(
            names
                .into_iter()
                .flatten()
                .map(|name| name.to_ascii_lowercase()),
        )
    };
    let names: Vec<_> = nodes.iter().map(names_of).collect();
    let exact = |names: &Vec<String>| names.iter().find_map(|name| index.exact(name));
    let mut matches: Vec<_> = names.iter().map(exact).collect();

    // A shortened name counts only if no other name leads to that host.
    let mut claims = HashMap::<usize, Option<&String>>::new();
    claims.extend(matches.iter().flatten().map(|&host| (host, None)));
    let mut guesses = Vec::new();
    for (at, names) in names
        .iter()
        .enumerate()
        .filter(|(at, _)| matches[*at].is_none())
    {
        if let Some((host, name)) = names.iter().find_map(|it| Some((index.shortened(it)?, it))) {
            let claim = claims.entry(host).or_insert(Some(name));
            *claim = claim.filter(|other| *other == name);
            guesses.push((at, host));
        }
    }
    for (at, host) in guesses {
        matches[at] = claims[&host].map(|_| host);
    }
    matches
}

/// The hosts by their names in lower case. `None` stands for several.
struct Index<'a> {
    hosts: &'a [Host],
    by_name: HashMap<String, Option<usize>>,
}

impl<'a> Index<'a> {
    fn new(hosts: &'a [Host]) -> Self {
        let mut by_name = HashMap::new();
        for (at, host) in hosts.iter().enumerate() {
            for name in &host.names {
                let found = by_name.entry(name.to_ascii_lowercase()).or_insert(Some(at));
                *found = found.filter(|&other| other == at);
            }
        }
        Self { hosts, by_name }
    }

    fn exact(&self, name: &str) -> Option<usize> {
        *self.by_name.get(name)?
    }

    /// The host of `name` without its domain, or without a rail as in the address `gpu1-ib0`.
    fn shortened(&self, name: &str) -> Option<usize> {
        let mut shorter = Name::abbreviations(name).chain(Name::parse(name).owner());
        let host = shorter.find_map(|short| self.exact(short))?;
        let is_in_another_domain = |own: &String| {
            let own = own.to_ascii_lowercase();
            let abbreviates =
                |short: &str, full: &str| Name::abbreviations(full).any(|it| it == short);
            Name::unsplit_word(&own).is_none()
                && Name::without_domain(&own) == Name::without_domain(name)
                && !abbreviates(&own, name)
                && !abbreviates(name, &own)
        };
        (!self.hosts[host].names.iter().any(is_in_another_domain)).then_some(host)
    }
}

#[cfg(test)]
mod tests {
    use super::super::hosts::Condition;
    use super::*;

    /// The first name of each node's host, or `-`. A node is `NodeName NodeHostName NodeAddr`, in
    /// which each defaults to the one before, and a host is its names.
    fn matched(nodes: &[&str], hosts: &[&str]) -> String {
        let node = |names: &&str| {
            let name = |at| names.split(' ').take(at).last().unwrap();
            let [name, host, address] = [1, 2, 3].map(name);
            let line = format!("NodeName={name} NodeAddr={address} NodeHostName={host} State=IDLE");
            Node::parse(&line).unwrap()
        };
        let host = |names: &&str| Host {
            names: names.split(' ').map(String::from).collect(),
            condition: Condition::Sound,
        };
        let hosts: Vec<_> = hosts.iter().map(host).collect();
        let matches = match_nodes(&Vec::from_iter(nodes.iter().map(node)), &hosts);
        let name = |host: &Option<usize>| host.map_or("-", |at| &hosts[at].names[0]);
        Vec::from_iter(matches.iter().map(name)).join(" ")
    }

    #[test]
    fn any_of_a_nodes_names_finds_its_host_whatever_the_case_and_domain() {
        for (node, host) in [
            ("batch-1 ip-10-1-2-3", "ip-10-1-2-3"),
            ("batch-1 other alpha1", "alpha1"),
            ("batch-1 other alpha1-ib0", "alpha1"),
            ("alpha1 other 10.0.0.1", "alpha1"),
            ("ALPHA2", "alpha2"),
            ("alpha2", "Alpha2"),
            ("alpha3", "alpha3.example.org alpha3"),
            ("alpha3.Example.org", "alpha3"),
            ("alpha3.example", "alpha3.example.org alpha3"),
            ("alpha3.example.org", "alpha3.mlx5_0 alpha3"),
        ] {
            let first = host.split(' ').next().unwrap();
            assert_eq!(
                matched(&[node, "beta1"], &["alpha10", host]),
                format!("{first} -")
            );
        }
    }

    #[test]
    fn it_never_guesses_between_domains() {
        let both = ["a.site1.org", "a.site2.org"];
        assert_eq!(matched(&["a", both[1]], &both), "- a.site2.org");
        assert_eq!(matched(&[both[1]], &["a.site1.org a"]), "-");
        assert_eq!(matched(&both, &["a"]), "- -");
        assert_eq!(matched(&["a", both[0]], &["a"]), "a -");
        assert_eq!(matched(&["n1 n1 10.0.0.1"], &["10"]), "-");
        assert_eq!(matched(&["a"], &["b a", "c a"]), "-");
    }

    #[test]
    fn the_host_name_comes_first_unless_nodes_share_it() {
        assert_eq!(matched(&["n1 n2", "n2 n3"], &["n1", "n2", "n3"]), "n2 n3");
        assert_eq!(matched(&["n1 vm", "n2 vm"], &["n1", "n2", "vm"]), "n1 n2");
        assert_eq!(matched(&["n1 h.x.org", "n2 h.x.org"], &["h"]), "h h");
    }
}
