//! A fabric against its plan.

use ibwatch_client::NodeType;
use ibwatch_insight::{CablePlan, PlannedCable};

use super::*;

/// Four hosts of two rails, judged by their plan after `change`.
fn changed(change: impl FnOnce(&mut Rig)) -> Rig {
    changed_with_plan(change).0
}

fn changed_with_plan(change: impl FnOnce(&mut Rig)) -> (Rig, Expectations) {
    let mut rig = Rig::new(4, 2);
    let name = |guid: ibwatch_client::Guid| rig.peers[guid.0 as usize - 1].name.clone();
    let planned = |cable: &Cable| {
        // A plan may give a cable between switches from its other end.
        let mut cable = match cable.ends() {
            [near @ (_, 33), far] => Cable::new(far, near),
            _ => cable.clone(),
        };
        (cable.switch_name, cable.peer_name) = (name(cable.switch_guid), name(cable.peer_guid));
        let rate = Some(rate("4xHDR"));
        PlannedCable { cable, rate }
    };
    let cables = rig.cables.iter().map(planned).collect();
    let expectations = Expectations {
        plan: Some(CablePlan { cables }),
        ..Expectations::default()
    };
    change(&mut rig);
    rig.read_rates();
    let judged = Health::judge(&rig.roster, &expectations, rig.time()).report(&[]);
    rig.start(expectations.clone());
    assert_eq!(rig.report(""), judged);
    (rig, expectations)
}

#[test]
fn an_unchanged_fabric_new_cables_and_replaced_devices_give_nothing() {
    let rig = changed(|rig| {
        rig.plug("login1 mlx5_0", "leaf0", 20, "4xEDR");
        rig.remove(&[rig.guid("gpu1 mlx5_0"), rig.guid("spine1")]);
        rig.plug("gpu1 mlx5_0", "leaf0", 2, "4xHDR");
        let spine = rig.add("spare", NodeType::Switch);
        for (port, leaf) in (1..).zip(["leaf0", "leaf1"].map(|it| rig.guid(it))) {
            rig.connect((leaf, 34), (spine, port));
        }
    });
    assert_eq!(
        (rig.problems(), rig.verdict("")),
        (vec![], Verdict::Healthy)
    );
}

#[test]
fn what_the_plan_has_and_the_fabric_lacks_is_missing() {
    let rig = changed(|rig| {
        rig.remove(&["gpu1 mlx5_0", "gpu2 mlx5_0", "gpu2 mlx5_1"].map(|it| rig.guid(it)));
        rig.kill(&[rig.guid("gpu3 mlx5_1")]);
        rig.set_rate(&rig.cable("leaf0", "gpu0 mlx5_0"), "4xEDR");
    });
    assert_eq!(
        rig.problems(),
        [
            "rail_down: host gpu3 lost mlx5_1 (1 of 2 rails) at leaf1 port 4",
            "rail_missing: cable of the plan is missing: leaf0 port 2 to gpu1 mlx5_0",
            "rail_missing: host gpu2 lacks 2 rails of the plan at leaf0 port 3, leaf1 port 3",
            "degraded: cable degraded: leaf0 port 1 to gpu0 mlx5_0: 4xEDR, but the plan has 4xHDR",
        ]
    );
    let report = rig.report("gpu2");
    assert_eq!(
        (report.state, report.unmatched.len()),
        (Verdict::Problem, 0)
    );
    let host = rig.host("gpu2");
    assert_eq!(
        (host.missing, host.is_dead, &*host.names[0]),
        (2, true, "gpu2")
    );
    assert_eq!(
        (rig.host("gpu1").missing, rig.host("gpu1").is_dead),
        (1, false)
    );
    assert_eq!(rig.health().hosts().count(), 4);
}

#[test]
fn a_missing_switch_or_a_missing_cable_between_switches_is_one_problem() {
    let rig = changed(|rig| rig.remove(&rig.with_ports("leaf1")));
    let line =
        "rail_missing: switch leaf1 of the plan is missing, with 4 rails of 4 hosts: gpu[0-3]";
    assert_eq!(rig.problems(), [line]);
    assert_eq!(rig.verdict("leaf1"), Verdict::Problem);
    assert_eq!(rig.health().hosts().count(), 4);

    let rig = changed(|rig| {
        let (spine, cable) = (rig.guid("spine1"), rig.cable("leaf0", "spine1"));
        rig.remove(&[spine]);
        let mut node = ibwatch_client::Node::new(rig.peers[1].clone(), State::Up);
        node.node_type = Some(NodeType::Switch);
        rig.apply(Kind::PortState(node));
        rig.apply(Kind::CableUp(cable));
    });
    let line = "cable_down: cable of the plan is missing: leaf1 port 34 to spine1 port 2";
    assert_eq!(rig.problems(), [line]);
}

#[test]
fn a_moved_cable_is_miscabled() {
    let rig = changed(|rig| {
        for (switch, peer, port) in [("leaf0", "gpu1 mlx5_0", 9), ("leaf1", "spine1", 35)] {
            let cable = rig.cable(switch, peer);
            rig.connect((cable.switch_guid, port), cable.ends()[1]);
            rig.apply(Kind::CableDown(cable));
        }
    });
    assert_eq!(
        rig.problems(),
        [
            "miscabled: cable moved: leaf0 port 9 to gpu1 mlx5_0: the plan has leaf0 port 2 to gpu1 mlx5_0",
            "miscabled: cable moved: leaf1 port 35 to spine1 port 2: the plan has leaf1 port 34 to spine1 port 2",
        ]
    );
}

#[test]
fn a_missing_cable_is_a_link_that_is_down_or_else_its_problem_is_counted() {
    let (mut rig, plan) = changed_with_plan(|rig| {
        rig.remove(&["gpu1 mlx5_0", "gpu2 mlx5_0", "gpu2 mlx5_1"].map(|it| rig.guid(it)));
    });
    let missing = |health: &Health, text| {
        let links = health
            .links(&targets(text))
            .filter(|it| it.state == State::Down);
        let names =
            links.map(|link| format!("{} {}", link.cable.peer_name.unwrap(), link.problems[0]));
        (
            Vec::from_iter(names),
            health.problems_without_links(&targets(text)),
        )
    };
    let rows = ["gpu1 mlx5_0", "gpu2 mlx5_0", "gpu2 mlx5_1"].map(|it| format!("{it} rail_missing"));
    let own = Health::refine(&rig.roster, &plan, rig.time());
    assert_eq!(missing(&own, ""), (rows.to_vec(), 0));
    assert_eq!(missing(&own, "gpu2"), (rows[1..].to_vec(), 0));
    assert_eq!(missing(&own, "leaf0"), (rows[..2].to_vec(), 0));
    assert!(own.links(&[]).map(|link| link.cable.ends()).is_sorted());

    // Only the source has the plan.
    assert_eq!(missing(&rig.health(), ""), (rows[..1].to_vec(), 1));
    assert_eq!(missing(&rig.health(), "gpu2"), (vec![], 1));
    assert_eq!(missing(&rig.health(), "gpu3"), (vec![], 0));
    rig.gap();
    assert_eq!(rig.health().missing_links()[0].state, State::Unknown);
}
