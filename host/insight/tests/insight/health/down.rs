//! What is down, gaps, targets, and replaced adapters.

use ibwatch_client::event::ProblemKind;
use ibwatch_client::{Guid, Roster};
use serde_json::json;

use super::*;

#[test]
fn a_sound_fabric_is_healthy_and_one_that_has_not_been_seen_is_unknown() {
    let rig = Rig::sound(4, 2);
    let json = json!({"state": "healthy", "synced": true,
        "ports": {"up": 12, "down": 0, "unknown": 0}, "problems": [], "muted": []});
    assert_eq!(serde_json::to_value(rig.report("")).unwrap(), json);
    assert!(rig.health().hosts().map(|it| it.is_sound).eq([true; 4]));
    assert_eq!(rig.host("GPU2").names, ["gpu2"]);
    let empty = Health::of(&Roster::default(), rig.time()).report(&[]);
    assert_eq!((empty.state, empty.synced), (Verdict::Unknown, false));
}

#[test]
fn a_dead_leaf_is_one_problem_at_once_and_keeps_the_time_of_its_death() {
    let mut rig = Rig::sound(30, 8);
    let (leaf, died_at) = (rig.with_ports("leaf5"), rig.time());
    rig.kill(&leaf);
    let line = "switch_down: switch leaf5 down: 30 hosts lost mlx5_5 (1 of 8 rails), 0 unreachable";
    assert_eq!(rig.problems(), [line]);
    rig.run(10 * MINUTE);
    rig.start(Expectations::default());
    let report = rig.report("");
    assert_eq!(summaries(&report), [line]);
    assert_eq!((report.problems[0].since, report.ports.down), (died_at, 31));
    assert_eq!(
        serde_json::from_value::<Report>(json!(report)).unwrap(),
        report
    );

    let links: Vec<_> = rig.health().links(&targets("leaf5")).collect();
    assert_eq!(links.len(), 32);
    for link in links {
        assert_eq!((link.state, link.rates.active), (State::Down, None));
        assert_eq!(link.problems, [ProblemKind::SwitchDown]);
    }
    let host = rig.host("gpu7");
    assert_eq!((host.up, host.down, host.missing), (7, 1, 0));
    assert!(!host.is_dead && !host.is_sound);
}

#[test]
fn each_problem_names_its_switch_ports_and_affects_only_its_targets() {
    let mut rig = Rig::sound(4, 4);
    let mut dead: Vec<_> = (0..4)
        .map(|it| rig.guid(&format!("gpu0 mlx5_{it}")))
        .collect();
    dead.extend(["gpu1 mlx5_0", "gpu2 mlx5_1", "gpu2 mlx5_2"].map(|it| rig.guid(it)));
    rig.kill(&dead);
    let uplink = rig.cable("leaf3", "spine1");
    rig.apply(Kind::CableDown(uplink));
    assert_eq!(
        rig.problems(),
        [
            "host_down: host gpu0 down: 4 of 4 rails at leaf[0-3] port 1",
            "rail_down: host gpu1 lost mlx5_0 (1 of 4 rails) at leaf0 port 2",
            "rail_down: host gpu2 lost mlx5_1, mlx5_2 (2 of 4 rails) at leaf1 port 3, leaf2 port 3",
            "cable_down: cable down: leaf3 port 34 to spine1 port 4",
        ]
    );
    assert!(rig.host("gpu0").is_dead && !rig.host("gpu2 mlx5_1").is_dead);
    for (targets, state, count) in [
        ("gpu3", Verdict::Healthy, 0),
        ("gpu1 mlx5_1,spine0", Verdict::Healthy, 0),
        ("gpu3,gpu1", Verdict::Problem, 1),
        ("leaf3", Verdict::Problem, 2),
        ("gpu3,typo", Verdict::Unknown, 0),
        ("gpu1,typo", Verdict::Problem, 1),
    ] {
        let report = rig.report(targets);
        assert_eq!(
            (report.state, report.problems.len()),
            (state, count),
            "{targets}"
        );
    }
    assert_eq!(rig.report("gpu3,typo").unmatched, ["typo"]);
    assert_eq!(rig.health().hosts_of(&targets("typo,leaf0")), [None, None]);
}

#[test]
fn in_a_gap_the_problems_are_the_last_known() {
    let mut rig = Rig::sound(4, 2);
    let dead = ["gpu1 mlx5_0", "gpu1 mlx5_1"].map(|it| rig.guid(it));
    rig.kill(&dead);
    rig.set_rate(&rig.cable("leaf0", "gpu2 mlx5_0"), "1xHDR");
    rig.run(MINUTE);
    let before = rig.report("").problems;
    rig.gap();
    rig.revive(&dead);
    rig.kill(&rig.with_ports("leaf1"));
    assert_eq!(rig.run(MINUTE), [""; 0]);
    let report = rig.report("");
    assert_eq!((report.state, report.synced), (Verdict::Unknown, false));
    assert_eq!((before.len(), report.problems), (2, before));
    assert!(rig.health().hosts().all(|it| !it.is_dead && !it.is_sound));
}

#[test]
fn a_restricted_view_is_never_healthy() {
    let mut rig = Rig::sound(4, 2);
    rig.apply(Kind::synced_state(true));
    assert_eq!(rig.verdict(""), Verdict::Unknown);
    rig.kill(&[rig.guid("gpu1 mlx5_0")]);
    assert_eq!(rig.verdict(""), Verdict::Problem);
}

#[test]
fn flapping_lasts_while_the_threshold_is_crossed_even_through_a_restart() {
    let mut rig = Rig::sound(4, 2);
    let rail = [rig.guid("gpu1 mlx5_0")];
    for _ in 0..5 {
        rig.kill(&rail);
        rig.run(2000);
        rig.revive(&rail);
        rig.read_rates();
        rig.run(MINUTE);
    }
    let line = "flapping: cable flapping: leaf0 port 2 to gpu1 mlx5_0: down 5 times or more in 1h";
    assert_eq!(rig.problems(), [line]);
    rig.start(Expectations::default());
    assert_eq!(rig.run(50 * MINUTE), [""; 0]);
    assert_eq!(rig.problems(), [line]);
    rig.run(10 * MINUTE);
    assert_eq!(
        (rig.verdict(""), rig.insight.due_at()),
        (Verdict::Healthy, None)
    );
}

/// The replacements after `gpu1 mlx5_0` has died, and `change` has used its switch port again.
fn replacements(change: impl FnOnce(&mut Rig, Guid)) -> (Rig, usize) {
    let mut rig = Rig::sound(4, 1);
    rig.kill(&[rig.guid("gpu1 mlx5_0")]);
    rig.run(MINUTE);
    let leaf = rig.guid("leaf0");
    change(&mut rig, leaf);
    rig.read_rates();
    rig.run(MINUTE);
    let count = Survey::of(&rig.roster).replacements().len();
    (rig, count)
}

#[test]
fn only_a_new_adapter_of_the_same_host_replaces_a_dead_one() {
    for name in ["gpu1 mlx5_0", "GPU1.lab HCA-1"] {
        let (rig, count) = replacements(|rig, leaf| _ = rig.attach(name, leaf, 2));
        assert_eq!((count, rig.verdict("")), (1, Verdict::Healthy), "{name}");
        assert!(rig.host("gpu1").is_sound);
    }
    for name in ["gpu9 mlx5_0", "MT4123 ConnectX6 Mellanox Technologies"] {
        let (rig, count) = replacements(|rig, leaf| _ = rig.attach(name, leaf, 2));
        assert_eq!((count, rig.host("gpu1").is_dead), (0, true), "{name}");
    }
    let (rig, count) = replacements(|rig, leaf| {
        let moved = rig.cable("leaf0", "gpu2 mlx5_0");
        rig.connect((leaf, 2), (moved.peer_guid, 1));
        rig.apply(Kind::CableDown(moved));
    });
    assert_eq!(count, 0);
    assert_eq!(rig.problems(), ["host_down: host gpu1 down: 1 of 1 rail"]);
}

#[test]
fn no_host_is_dead_or_sound_while_a_subnet_has_not_been_seen() {
    let mut rig = Rig::sound(4, 1);
    rig.kill(&[rig.guid("gpu1 mlx5_0")]);
    let origin = ibwatch_client::Origin {
        device: "mlx5_1".into(),
        port: 1,
    };
    let gap = serde_json::from_value(json!({"event": "gap", "cause": "sa_silent"})).unwrap();
    for (kind, can_tell) in [(gap, false), (Kind::synced_state(false), true)] {
        rig.roster
            .apply(&ibwatch_client::Event::new(origin.clone(), kind));
        assert_eq!(
            (rig.host("gpu1").is_dead, rig.host("gpu2").is_sound),
            (can_tell, can_tell)
        );
    }
}

#[test]
fn the_report_of_a_ports_whole_host_has_its_other_rails() {
    let mut rig = Rig::sound(4, 3);
    rig.kill(&[rig.guid("gpu1 mlx5_2")]);
    rig.run(MINUTE);
    let live = |host| [0, 1].map(|rail| Target::Guid(rig.guid(&format!("{host} mlx5_{rail}"))));
    let health = rig.health();
    assert_eq!(health.report(&live("gpu1")).state, Verdict::Healthy);
    assert_eq!(rig.verdict("gpu1"), Verdict::Problem);
    for host in ["gpu1", "gpu2"] {
        assert_eq!(health.report_of_hosts(&live(host)), rig.report(host));
    }
}
