use super::*;

/// Every name that these parts make, as descriptions and as targets.
fn names() -> Vec<String> {
    let mut names = Vec::from(
        [
            "MF0;a:MCS8500/L02/U1",
            "a/l02",
            "SUN DCS 36P QDR ab 192.0.2.11",
            "MT4123 ConnectX6 Mellanox Technologies",
        ]
        .map(String::from),
    );
    for host in ["a", "A", "ab", "É", "é"] {
        for domain in ["", "-b", ".p1", ".p2", ".p1.org", "_HCA-1"] {
            names.extend(["", " mlx5_0", " top"].map(|rail| format!("{host}{domain}{rail}")));
        }
    }
    names
}

/// A port of each name, and as many that a map has renamed.
fn nodes() -> Vec<Node> {
    let names = names();
    let node = |n: usize| {
        let mut peer = Peer::new(Gid::new(Gid::DEFAULT_PREFIX, Guid(n as u64 + 1)));
        peer.lid = Some(Lid(n as u32 / 2 + 1));
        peer.name = Some(names[n % names.len()].as_str().into());
        if n >= names.len() {
            peer.rename(names[n * 7 % names.len()].as_str().into());
        }
        Node::new(peer, State::Up)
    };
    (0..2 * names.len()).map(node).collect()
}

fn targets() -> Vec<Target> {
    let others = ["0x3", "fe80::3", "0x999", "lid:2", "ff12::1", "absent"].map(String::from);
    let all = names().into_iter().chain(others);
    all.map(|text| text.parse().unwrap()).collect()
}

#[test]
fn a_list_finds_the_ports_that_its_targets_match_one_by_one() {
    let (targets, nodes) = (targets(), nodes());
    for list in [1, 2, 20, targets.len()].map(|len| targets.chunks(len)) {
        for targets in list {
            let matches = Matches::new(targets, &mut nodes.iter().cloned());
            for target in targets {
                let found = matches.positions(target).iter();
                let expected = nodes.iter().filter(|node| target.matches(&node.peer));
                assert!(found.map(|&at| &matches.nodes[at]).eq(expected), "{target}");
            }
            let set = TargetSet::new(targets);
            let listed = nodes.iter().filter(|node| set.has_port(&node.peer));
            assert!(listed.eq(matches.nodes()), "{targets:?}");
        }
    }
}

#[test]
fn a_host_has_the_same_possible_rails_alone_as_in_a_list() {
    let (targets, mut found) = (targets(), 0);
    for nodes in nodes().chunks(3) {
        let together = PossibleRails::new(&targets, &mut nodes.iter().cloned());
        for host in &targets {
            let alone = PossibleRails::new(std::slice::from_ref(host), &mut nodes.iter().cloned());
            assert_eq!(together.exist_for(host), alone.exist_for(host), "{host}");
            found += usize::from(alone.exist_for(host));
        }
    }
    assert!(found > 0);
}

#[test]
fn a_port_that_matches_a_host_is_not_also_a_possible_rail() {
    let host = ["a".parse().unwrap()];
    for (name, expected) in [("a.p1", false), ("a-b", true)] {
        let mut node = nodes().remove(0);
        node.peer.name = Some(name.into());
        let rails = PossibleRails::new(&host, &mut [node].into_iter());
        assert_eq!(rails.exist_for(&host[0]), expected, "{name}");
    }
}
