//! One incident for each cause.

use ibwatch_client::{Guid, Kind, NodeType};
use ibwatch_insight::{Flaps, Insight, Threshold};

use crate::{AGGREGATION_NODE, Rig};

const NOTHING: [&str; 0] = [];

fn host(rig: &Rig, name: &str, rails: usize) -> Vec<Guid> {
    (0..rails)
        .map(|rail| rig.guid(&format!("{name} mlx5_{rail}")))
        .collect()
}

#[test]
fn a_burst_gives_the_same_incidents_in_any_order_and_recovery_closes_them() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut rig = Rig::new(17, 8);
        // Two more switches, one behind the other, that only leaf5 leads to.
        let [near, far] = ["near", "far"].map(|name| rig.add(name, NodeType::Switch));
        rig.connect((rig.guid("leaf5"), 40), (near, 40));
        rig.connect((near, 41), (far, 41));
        let store = rig.attach("store1 HCA-1", far, 1);
        let mut dead = [
            rig.with_ports("leaf2"),
            rig.with_ports("leaf5"),
            vec![near, far, store],
        ]
        .concat();
        dead.push(rig.attach(AGGREGATION_NODE, rig.guid("leaf2"), 32));
        let pulled = rig.cable("leaf0", "spine1");
        let mut burst = rig.deaths(&dead);
        burst.push(Kind::CableDown(pulled.clone()));
        rng.shuffle(&mut burst);
        for kind in burst {
            rig.apply(kind);
            rig.advance(rng.u64(0..200));
        }
        let expected = [
            "1 switch open: switch leaf2 down: 17 hosts lost mlx5_2 (1 of 8 rails), 0 unreachable",
            "2 switch open: switch leaf5 down: 18 hosts lost 1 of 1-8 rails, 1 unreachable, 2 switches cut off",
            "3 cable open: cable down: leaf0 port 34 to spine1 port 1",
        ];
        assert_eq!(rig.reported(), expected, "seed {seed}");

        rig.revive(&dead);
        rig.apply(Kind::CableUp(pulled));
        let expected = [
            "1 switch closed: switch leaf2: up again",
            "2 switch closed: switch leaf5: up again",
            "3 cable closed: cable leaf0 port 34 to spine1 port 1: up again",
        ];
        assert_eq!(rig.reported(), expected, "seed {seed}");
    }
}

#[test]
fn a_host_that_fails_and_returns_over_several_sweeps_is_one_incident() {
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut rig = Rig::new(4, 8);
        let mut ports = host(&rig, "gpu3", 8);
        rng.shuffle(&mut ports);
        for sweep in ports.chunks(3) {
            rig.kill(sweep);
            rig.advance(rng.u64(0..2400));
        }
        assert_eq!(
            rig.reported(),
            ["1 host open: host gpu3 down: 8 of 8 rails"],
            "seed {seed}"
        );
        for port in ports {
            rig.revive(&[port]);
            rig.advance(rng.u64(0..3000));
        }
        assert_eq!(
            rig.reported(),
            ["1 host closed: host gpu3: up again"],
            "seed {seed}"
        );
    }
}

#[test]
fn a_lost_rail_becomes_part_of_its_hosts_death_and_outlasts_it() {
    let mut rig = Rig::new(4, 2);
    let ports = host(&rig, "gpu3", 2);
    let lost = "ports open: host gpu3 lost mlx5_0 (1 of 2 rails) at leaf0 port 4";
    rig.kill(&ports[..1]);
    assert_eq!(rig.reported(), [format!("1 {lost}")]);
    rig.kill(&ports[1..]);
    assert_eq!(
        rig.reported(),
        [
            "2 host open: host gpu3 down: 2 of 2 rails",
            "1 ports closed: ports of host gpu3: now part of incident 2"
        ]
    );
    rig.revive(&ports[1..]);
    assert_eq!(
        rig.reported(),
        ["2 host closed: host gpu3: up again", &format!("3 {lost}")]
    );
}

#[test]
fn losing_a_hosts_last_rail_to_a_dead_leaf_opens_no_host_incident() {
    let mut rig = Rig::new(4, 2);
    rig.kill(&[rig.guid("gpu3 mlx5_0")]);
    rig.reported();
    rig.kill(&rig.with_ports("leaf1"));
    assert_eq!(
        rig.reported(),
        ["2 switch open: switch leaf1 down: 4 hosts lost mlx5_1 (1 of 2 rails), 1 unreachable"]
    );
}

#[test]
fn a_gap_neither_opens_nor_closes_an_incident() {
    let mut rig = Rig::new(4, 2);
    let leaf = rig.with_ports("leaf1");
    for (change, expected) in [
        (Rig::kill as fn(&mut Rig, &[Guid]), "1 switch open"),
        (Rig::revive, "1 switch closed"),
    ] {
        change(&mut rig, &leaf);
        rig.gap();
        assert_eq!(rig.reported(), NOTHING);
        rig.synced();
        let reported = rig.reported();
        assert!(
            reported.len() == 1 && reported[0].starts_with(expected),
            "{reported:?}"
        );
    }
}

#[test]
fn a_flapping_port_delays_no_other_incident_for_long() {
    let mut rig = Rig::new(4, 2);
    let flapping = [rig.guid("gpu0 mlx5_0")];
    rig.kill(&rig.with_ports("leaf1"));
    for _ in 0..15 {
        rig.kill(&flapping);
        rig.advance(400);
        rig.revive(&flapping);
        rig.advance(400);
    }
    let incidents = rig.added.iter().filter(|kind| kind.name() == "incident");
    assert_eq!(incidents.count(), 1);
}

#[test]
fn adapters_that_share_a_name_never_merge() {
    for name in [
        "MT4123 ConnectX6 Mellanox Technologies",
        "golden-image mlx5_0",
        "golden-image",
    ] {
        let mut rig = Rig::new(0, 2);
        let dead: Vec<_> = (0..300)
            .map(|n| {
                rig.attach(
                    name,
                    rig.guid(["leaf0", "leaf1"][n % 2]),
                    40 + (n / 2) as u8,
                )
            })
            .collect();
        rig.kill(&dead);
        let reported = rig.reported();
        assert_eq!(reported.len(), 300);
        assert!(
            reported
                .iter()
                .all(|line| line.contains("ports open: port down: 0x"))
        );
    }
}

#[test]
fn a_new_adapter_on_the_switch_port_closes_the_old_ones_incident() {
    let mut rig = Rig::new(4, 1);
    rig.kill(&[rig.guid("gpu3 mlx5_0")]);
    rig.reported();
    rig.attach("gpu3 mlx5_0", rig.guid("leaf0"), 4);
    rig.synced();
    assert_eq!(
        rig.reported(),
        ["1 host closed: host gpu3: replaced or retired"]
    );
}

#[test]
fn a_resumed_incident_is_not_reported_again_and_closes_under_its_id() {
    let mut rig = Rig::new(4, 2);
    let leaf = rig.with_ports("leaf1");
    rig.kill(&leaf);
    rig.reported();
    let open = rig.insight.open_incidents().cloned().collect();
    rig.insight = Insight::resume(Threshold::default(), open, 1, Flaps::default());
    rig.synced();
    assert_eq!(rig.reported(), NOTHING);
    rig.revive(&leaf);
    assert_eq!(rig.reported(), ["1 switch closed: switch leaf1: up again"]);
}

#[test]
fn a_storm_of_25000_ports_behind_one_switch_is_one_short_event() {
    let mut rig = Rig::new(0, 1);
    let top = rig.add("top", NodeType::Switch);
    rig.connect((rig.guid("spine0"), 9), (top, 255));
    let mut dead = vec![top];
    for edge in 0..125 {
        let switch = rig.add(&format!("edge{edge}"), NodeType::Switch);
        rig.connect((top, edge + 1), (switch, 255));
        dead.push(switch);
        dead.extend(
            (1..=200).map(|port| rig.attach(&format!("n{edge}-{port} HCA-1"), switch, port)),
        );
    }
    rig.kill(&dead);
    rig.advance(1000);
    assert!(serde_json::to_string(&rig.added).unwrap().len() < 20_000);
    assert_eq!(
        rig.reported(),
        [
            "1 switch open: switch top down: 25000 hosts lost HCA-1 (1 of 1 rail), 25000 unreachable, 125 switches cut off"
        ]
    );
}

#[test]
fn uplinks_reported_down_long_before_their_switch_open_no_cable_incident() {
    let mut rig = Rig::new(4, 2);
    for spine in ["spine0", "spine1"] {
        rig.apply(Kind::CableDown(rig.cable("leaf1", spine)));
    }
    assert_eq!(rig.reported(), NOTHING);
    rig.kill(&rig.with_ports("leaf1"));
    let reported = rig.reported();
    assert!(
        reported.len() == 1 && reported[0].starts_with("1 switch open"),
        "{reported:?}"
    );
}

#[test]
fn a_dead_host_that_regains_a_rail_with_its_leaf_has_still_lost_the_others() {
    let mut rig = Rig::new(4, 8);
    let leaf = rig.with_ports("leaf5");
    rig.kill(&leaf);
    rig.reported();
    let mut others = host(&rig, "gpu2", 8);
    others.remove(5);
    rig.kill(&others);
    assert_eq!(
        rig.reported(),
        [
            "1 switch open: switch leaf5 down: 4 hosts lost mlx5_5 (1 of 8 rails), 1 unreachable",
            "2 host open: host gpu2 down: 8 of 8 rails"
        ]
    );
    rig.revive(&leaf);
    assert_eq!(
        rig.reported(),
        [
            "3 ports open: host gpu2 lost 7 of 8 rails",
            "1 switch closed: switch leaf5: up again",
            "2 host closed: host gpu2: 7 of 8 rails still down"
        ]
    );
}

#[test]
fn a_switch_takes_in_an_old_cable_incident_which_returns_if_the_cable_does_not() {
    let mut rig = Rig::new(4, 2);
    let (cable, spine) = (rig.cable("leaf0", "spine1"), [rig.guid("spine1")]);
    rig.apply(Kind::CableDown(cable.clone()));
    rig.reported();
    rig.kill(&spine);
    let name = "leaf0 port 34 to spine1 port 1";
    let absorbed = format!("1 cable closed: cable {name}: now part of incident 2");
    assert_eq!(rig.reported()[1..], [absorbed]);
    rig.revive(&spine);
    rig.apply(Kind::CableDown(cable));
    assert_eq!(
        rig.reported()[1..],
        [format!("3 cable open: cable down: {name}")]
    );
}

#[test]
fn a_switch_that_is_only_cut_off_leaves_an_old_cable_incident_open() {
    let mut rig = Rig::new(4, 2);
    rig.apply(Kind::CableDown(rig.cable("leaf1", "spine0")));
    rig.reported();
    let dead = [rig.with_ports("leaf1"), vec![rig.guid("spine1")]].concat();
    let old = Kind::CableDown(rig.cable("leaf1", "spine0"));
    for kind in rig.deaths(&dead).into_iter().filter(|kind| *kind != old) {
        rig.apply(kind);
    }
    let lines = rig.reported();
    let is_cause = lines[0].contains("spine1 down") && lines[0].ends_with("1 switch cut off");
    assert!(lines.len() == 1 && is_cause, "{lines:?}");
}
