//! Which ports make a host.

use ibwatch_client::{Guid, Kind, Node, State};
use ibwatch_insight::Survey;

use crate::{AGGREGATION_NODE, Rig};

/// A fabric with these adapters on `leaf0`. `description => name` is one that a map has renamed.
fn with_adapters(adapters: &[&str]) -> (Rig, Vec<Guid>) {
    let mut rig = Rig::new(0, 1);
    let mut guids = Vec::new();
    for (port, text) in (1..).zip(adapters) {
        let renamed = text.split_once(" => ");
        let name = renamed.map_or(*text, |(_, name)| name);
        guids.push(rig.attach(name, rig.guid("leaf0"), port));
        let peer = rig.peers.last_mut().unwrap();
        peer.description = renamed.map(|(description, _)| description.into());
        let row = Node::new(peer.clone(), State::Up);
        rig.apply(Kind::PortState(row));
    }
    (rig, guids)
}

/// The summary of the incident that the death of the first adapter opens.
fn first_pulled(adapters: &[&str]) -> String {
    let (mut rig, guids) = with_adapters(adapters);
    rig.kill(&guids[..1]);
    assert_eq!(rig.reported().len(), 1, "{adapters:?}");
    let incident = rig.insight.open_incidents().next().unwrap();
    incident.summary.replace(" at leaf0 port 1", "")
}

#[test]
fn two_rails_are_one_host_however_they_are_written() {
    for adapters in [
        [
            "alpha1 HCA-1 => alpha1_HCA-1",
            "alpha1 HCA-2 => alpha1_HCA-2",
        ],
        ["alpha1 HCA-1 => rack1-top", "alpha1 HCA-2 => rack1-low"],
        [
            "alpha1 HCA-1 => on the left",
            "alpha1 HCA-2 => on the right",
        ],
        ["alpha1 HCA-1 => other", "alpha1.example.org HCA-2"],
        ["alpha1.example.org HCA-1", "alpha1 mlx5_1"],
        ["alpha1 HCA-1", "alpha1.example.org mlx5_1"],
        ["alpha1.HCA-1", "alpha1.mlx5_1"],
        ["x-ib0 => alpha1 rail HCA-1", "alpha1-ib1"],
    ] {
        let summary = first_pulled(&adapters);
        assert_eq!(
            summary, "host alpha1 lost HCA-1 (1 of 2 rails)",
            "{adapters:?}"
        );
    }
    let summary = first_pulled(&["alpha1 HCA-1", "ALPHA1 HCA-2"]);
    assert_eq!(summary, "host ALPHA1 lost HCA-1 (1 of 2 rails)");
}

#[test]
fn a_host_with_one_rail_is_down_whatever_its_neighbours_are_called() {
    for (host, adapters) in [
        ("alpha1", ["alpha1  MT4119 ConnectX5", "alpha10"]),
        ("a.site1.org", ["a.site1.org HCA-1", "a.site2.org HCA-1"]),
        ("node-1", ["node-1", "node-2"]),
        ("compute-0-1", ["compute-0-1", "compute-0-2"]),
        ("c1-1", ["c1-1", "c1-2"]),
        ("hpc", ["hpc", "hpc-001"]),
        ("hpc-001", ["hpc-001", "hpc"]),
        ("c1-a", ["c1-a HCA-1 => c1-a", "c1-b"]),
        ("c1-a", ["c1-a", "c1-b.lan HCA-1 => c1-b"]),
        ("o-ib1", ["o-ib1 HCA-1 => o-ib1", "o-ib2 HCA-1 => o-ib2"]),
        ("a.site1", ["a.site1 HCA-1", "a.site2 HCA-1"]),
        ("a1", ["image HCA-1 => a1", "image HCA-1 => a2"]),
        ("n-ib1", ["n-ib1 => n-ib1 rail", "n-ib2 => n-ib2 rail"]),
    ] {
        let expected = format!("host {host} down: 1 of 1 rail");
        assert_eq!(first_pulled(&adapters), expected);
    }
}

#[test]
fn a_host_that_may_have_another_rail_is_not_dead_until_that_is_down_too() {
    for adapters in [
        &["alpha1 HCA-1", "alpha1 storage port"][..],
        &["alpha1 HCA-1", "alpha1_storage"],
        &["alpha1_storage", "alpha1 HCA-1"],
        &["alpha1-a", "alpha1-b"],
        &["alpha1.a", "alpha1.b"],
        &["alpha1.p1", "alpha1.p2"],
        &["a.site1.org HCA-1", "a HCA-2", "a.site2.org HCA-1"],
        &["a HCA-2", "a.site1.org HCA-1", "a.site2.org HCA-1"],
    ] {
        let (mut rig, guids) = with_adapters(adapters);
        rig.kill(&guids[..1]);
        let lines = rig.reported();
        let is_cautious = lines[0].contains("ports open") && lines[0].contains("1 of at least 1");
        assert!(lines.len() == 1 && is_cautious, "{lines:?}");
        rig.kill(&guids[1..]);
        let host = adapters[0].split(' ').next().unwrap();
        let is_down = |line: &String| line.contains(&format!("host {host} down"));
        assert!(rig.reported().iter().any(is_down), "{adapters:?}");
    }
}

#[test]
fn a_scheduler_gets_a_name_without_its_domain_only_if_no_other_host_shares_it() {
    let (rig, guids) = with_adapters(&[
        "a.site1.org HCA-1",
        "a.site2.org HCA-1",
        "b.site1.org HCA-1 => rack7",
        "localhost HCA-1",
        "c storage port",
    ]);
    let survey = Survey::of(&rig.roster);
    let names = |guid: &Guid| survey.host_names(survey.port(*guid).unwrap()).join(" ");
    assert_eq!(
        Vec::from_iter(guids.iter().map(names)),
        ["a.site1.org", "a.site2.org", "rack7 b.site1.org b", "", "c"]
    );
}

#[test]
fn a_scheduler_gets_a_ports_own_whole_word_first() {
    let (rig, guids) = with_adapters(&["oss-ib1", "oss-ib2.lan", "n-ib1 HCA-1 => n-ib1"]);
    let survey = Survey::of(&rig.roster);
    let names = |guid: &Guid| survey.host_names(survey.port(*guid).unwrap()).join(" ");
    assert_eq!(
        Vec::from_iter(guids.iter().map(names)),
        ["oss-ib1 oss", "oss-ib2.lan oss-ib2 oss", "n-ib1"]
    );
}

#[test]
fn an_aggregation_node_is_part_of_its_switch_under_any_name() {
    for name in [AGGREGATION_NODE, &format!("{AGGREGATION_NODE} => an1")] {
        assert_eq!(
            first_pulled(&[name]),
            "switch leaf0 lost its aggregation node"
        );
        let (mut rig, guids) = with_adapters(&[name]);
        rig.kill(&guids);
        rig.reported();
        assert_eq!(rig.ranking(), [""; 0]);
        rig.kill(&[rig.guid("leaf0")]);
        let lines = rig.reported();
        assert_eq!(
            lines[0],
            "2 switch open: switch leaf0 down: no host lost a port"
        );
        assert!(lines[1].ends_with("now part of incident 2"), "{lines:?}");
    }
}
