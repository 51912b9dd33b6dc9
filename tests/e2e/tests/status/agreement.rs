//! `links` against iblinkinfo and ibqueryerrors, and what is found on a whole fabric.

use std::collections::{BTreeMap, BTreeSet};

use ibwatch_e2e::topology_or;
use ibwatch_lab::{Lab, PortId, Process, Value, eventually};

use crate::site::{Site, await_problems, ends, kinds, rate, report, rows, servers};

const COUNTERS: [&str; 4] = [
    "SymbolErrorCounter",
    "LinkErrorRecoveryCounter",
    "PortRcvErrors",
    "LocalLinkIntegrityErrors",
];

/// `count` different cables, each by a switch and its port. The lab finds an adapter by its first
/// port, so no other is chosen.
fn random_cables(lab: &Lab, count: usize, seed: u64) -> Vec<(&str, u8)> {
    let (fabric, mut cables) = (lab.topology(), Vec::new());
    for switch in fabric.nodes().iter().filter(|node| node.is_switch) {
        for cable in &switch.cables {
            let peer = fabric.node(&cable.peer);
            let is_chosen = match peer.is_switch {
                true => switch.name < peer.name,
                false => cable.peer_port == 1 && !peer.description.contains("Aggregation Node"),
            };
            cables.extend(is_chosen.then_some((switch.name.as_str(), cable.port)));
        }
    }
    fastrand::Rng::with_seed(seed).shuffle(&mut cables);
    cables[..count].into()
}

/// The rows of `links` as [`Lab::iblinkinfo`] gives them.
fn by_end(rows: &[Value]) -> BTreeMap<PortId, (PortId, String)> {
    let mut links = BTreeMap::new();
    for row in rows {
        let [switch, peer] = ends(row);
        assert_eq!(row["state"], "up", "{row}");
        assert_eq!(links.insert(switch, (peer, rate(row))), None, "{row}");
        links.insert(peer, (switch, rate(row)));
    }
    links
}

/// The rows of `links` as [`Lab::ibqueryerrors`] gives them.
fn counters_by_end(rows: &[Value]) -> BTreeMap<PortId, BTreeMap<String, u64>> {
    let mut totals = BTreeMap::new();
    for row in rows {
        for (name, end) in ["switch", "peer"].into_iter().zip(ends(row)) {
            if let Some(counters) = row["counters"].get(name) {
                totals.insert(end, serde_json::from_value(counters.clone()).unwrap());
            }
        }
    }
    totals
}

#[test]
fn an_untouched_fabric_is_healthy_and_links_agrees_with_the_diagnostic_tools() {
    let mut generated = servers(8);
    // Hosts that are all slower, and have fewer rails, are sound.
    for host in 0..4 {
        generated.set_rate(&format!("host{host}"), 1, "4xEDR");
    }
    let site = Site::on(topology_or(generated));
    let lab = &site.lab;
    for (nth, (switch, port)) in (0..).zip(random_cables(lab, 12, 1)) {
        let cables = &lab.topology().node(switch).cables;
        let cable = cables.iter().find(|cable| cable.port == port).unwrap();
        let ends = [(switch, port), (cable.peer.as_str(), cable.peer_port)];
        // One end, the other, or both.
        for (node, port) in [&ends[..1], &ends[1..], &ends[..]][nth % 3] {
            lab.set_errors(node, *port, COUNTERS[nth % 4], 1 + nth as u64);
        }
    }
    let (cables, mut totals) = (lab.iblinkinfo(site.node()), lab.ibqueryerrors(site.node()));
    for counters in totals.values_mut() {
        counters.retain(|name, _| COUNTERS.contains(&name.as_str()));
    }
    totals.retain(|_, counters| !counters.is_empty());
    let all_ends = lab.topology().nodes().iter().map(|node| node.cables.len());
    assert_eq!((cables.len(), totals.len()), (all_ends.sum(), 16));

    let direct = rows(&mut site.direct("links --json --counters 1h"));
    assert_eq!(by_end(&direct), cables);
    assert_eq!(counters_by_end(&direct), totals);
    assert_eq!(lab.subscriptions(site.node()), []);

    let _daemon = site.daemon("--counters 1h");
    eventually("the daemon has the same rows", || {
        rows(&mut site.relayed("links --json")) == direct
    });
    for mut status in site.both("status --json") {
        let report = report(&mut status);
        assert_eq!(report["state"], "healthy", "{report}");
    }
}

#[test]
#[ignore = "slow: it waits for a sweep after each cable"]
fn ten_cables_that_are_narrowed_at_random_are_found_and_no_other() {
    let site = Site::on(topology_or(servers(16)));
    let lab = &site.lab;
    let _daemon = site.daemon("");
    let mut client = site.home.watch("");
    let narrowed = random_cables(lab, 10, 2);
    for (switch, port) in &narrowed {
        lab.set_width(switch, *port, 1);
    }

    let expected: BTreeSet<_> = narrowed
        .iter()
        .map(|(switch, port)| (lab.guid(switch), *port))
        .collect();
    let assert_found = |rows: &[Value]| {
        let found = rows
            .iter()
            .flat_map(ends)
            .filter(|end| expected.contains(end));
        assert_eq!((found.collect(), rows.len()), (expected.clone(), 10));
    };
    assert_found(&await_problems(
        &mut site.relayed("status --json"),
        &["degraded"; 10],
    ));
    assert_found(&[(); 10].map(|()| client.expect_event("cable_degraded")));
    assert_eq!(client.events_named("cable_degraded").len(), 10);
    // A direct reading has no past, and judges by similar cables.
    assert_eq!(
        kinds(&report(&mut site.direct("status --json"))),
        ["degraded"; 10]
    );
    for mut links in site.both("links --problems --json") {
        assert_found(&rows(&mut links));
    }
    assert_eq!(
        by_end(&rows(&mut site.relayed("links --json"))),
        lab.iblinkinfo(&lab.master())
    );
}

#[test]
fn a_reading_sends_only_gets_to_the_sa_unless_it_is_asked_for_counters() {
    let site = Site::on(servers(1));
    let capture = site.home.path("capture");
    let decoded = |arguments: &str| {
        Process::run(
            &mut site.direct(&format!("{arguments} --pcap {}", capture.display())),
            0,
        );
        site.home.run("decode --json capture", 0)
    };
    for command in ["status", "links"] {
        let decode = decoded(command);
        // `decode` says so if it passes over packets of other classes.
        assert_eq!(decode.stderr(), "");
        assert!(
            decode
                .events()
                .iter()
                .any(|mad| mad["attribute"] == "PortInfoRecord")
        );
        assert!(decode.events().iter().all(|mad| mad["method"] != "Set"));
    }
    assert!(
        decoded("links --counters 1h")
            .stderr()
            .contains("other traffic")
    );
}
