//! Hosts with fewer rails than their like.

use ibwatch_insight::host_list;

use super::*;

/// The problems of hosts that have these numbers of rails.
fn judged(hosts: &[(&str, usize)], expected: &[(&str, u32)]) -> Vec<String> {
    let mut rig = Rig::new(0, 9);
    for (port, (host, rails)) in (1..).zip(hosts) {
        for rail in 0..*rails {
            rig.plug(
                &format!("{host} mlx5_{rail}"),
                &format!("leaf{rail}"),
                port,
                "4xHDR",
            );
        }
    }
    let rails = expected
        .iter()
        .map(|(hosts, rails)| (targets(hosts), *rails));
    rig.start(Expectations {
        rails: rails.collect(),
        ..Expectations::default()
    });
    let problems = rig.report("").problems.into_iter();
    problems
        .map(|it| format!("{} {}", host_list(&it.hosts), it.missing.len()))
        .collect()
}

#[test]
fn a_host_is_compared_with_hosts_of_its_own_kind() {
    let gpus = [("gpu1", 8), ("gpu2", 8), ("gpu3", 8)];
    type Hosts<'a> = &'a [(&'a str, usize)];
    let cases: [(Hosts, &[&str]); 8] = [
        (&[("gpu4", 7)], &["gpu4 1"]),
        (&[("GPU04.lab", 4)], &["GPU04.lab 4"]),
        (
            &[("login1", 1), ("login2", 1), ("oss1", 2), ("mgmt", 1)],
            &[],
        ),
        (&[("tank1", 2), ("tank2", 1)], &[]),
        (&[("oss1", 2), ("oss2", 2), ("oss3", 1)], &["oss3 1"]),
        (&[("gpu4", 9), ("gpu5", 9)], &[]),
        (&[("gpu4", 2), ("gpu5", 2), ("gpu6", 1), ("gpu7", 1)], &[]),
        (&[("gpu4", 4), ("gpu5", 4), ("gpu6", 3)], &["gpu6 1"]),
    ];
    for (others, expected) in cases {
        assert_eq!(
            judged(&[&gpus, others].concat(), &[]),
            expected,
            "{others:?}"
        );
    }
}

#[test]
fn a_configured_number_overrides_what_is_inferred() {
    let hosts = [("gpu1", 8), ("gpu2", 8), ("gpu3", 7), ("login1", 1)];
    assert_eq!(judged(&hosts, &[("gpu3", 7)]), [""; 0]);
    assert_eq!(judged(&hosts, &[("login1", 1), ("", 8)]), ["gpu3 1"]);
    assert_eq!(judged(&hosts, &[("", 2)]), ["login1 1"]);
    assert_eq!(judged(&hosts[..2], &[("", 9)]), ["gpu[1-2] 2"]);
    assert_eq!(
        judged(&hosts[..2], &[("", u32::MAX)]),
        ["gpu1 247", "gpu2 247"]
    );
}

#[test]
fn a_rail_that_was_never_seen_is_missing_until_it_comes_and_one_that_dies_is_down() {
    let mut rig = Rig::unjudged(4, 8);
    rig.remove(&[rig.guid("gpu2 mlx5_3")]);
    rig.start(Expectations::default());
    let line = "rail_missing: host gpu2 lacks mlx5_3 (7 of the 8 rails that similar hosts have)";
    assert_eq!(rig.problems(), [line]);
    let host = rig.host("gpu2");
    assert_eq!((host.up, host.missing, host.is_sound), (7, 1, false));
    assert_eq!(rig.host("gpu2 mlx5_3"), host);
    assert_eq!(rig.verdict("gpu1,leaf3"), Verdict::Healthy);

    rig.plug("gpu2 mlx5_3", "leaf3", 3, "4xHDR");
    rig.kill(&[rig.guid("gpu1 mlx5_0")]);
    rig.run(MINUTE);
    assert!(matches!(&rig.problems()[..], [only] if only.starts_with("rail_down: host gpu1")));
}

#[test]
fn the_hosts_of_a_leaf_that_was_never_seen_share_one_problem() {
    let mut rig = Rig::unjudged(20, 8);
    let lost: Vec<_> = (0..10)
        .map(|it| rig.guid(&format!("gpu{it} mlx5_5")))
        .collect();
    rig.remove(&lost);
    rig.start(Expectations::default());
    let line =
        "rail_missing: 10 hosts lack mlx5_5 (7 of the 8 rails that similar hosts have): gpu[0-9]";
    assert_eq!(rig.problems(), [line]);
    assert_eq!(
        rig.health()
            .hosts()
            .filter(|host| host.missing == 1)
            .count(),
        10
    );
    assert_eq!(
        (rig.verdict("gpu9"), rig.verdict("gpu10")),
        (Verdict::Problem, Verdict::Healthy)
    );
}

#[test]
fn a_missing_rail_stays_missing_when_the_similar_hosts_change() {
    let mut rig = Rig::unjudged(3, 4);
    let plug_half = |rig: &mut Rig, host: &str, port| {
        for rail in 0..2 {
            rig.plug(
                &format!("{host} mlx5_{rail}"),
                &format!("leaf{rail}"),
                port,
                "4xHDR",
            );
        }
    };
    plug_half(&mut rig, "gpu8", 8);
    rig.start(Expectations::default());
    let before = rig.report("gpu8").problems;
    assert_eq!(before[0].missing.len(), 2);
    plug_half(&mut rig, "gpu9", 9);
    rig.run(MINUTE);
    assert_eq!(rig.report("gpu8").problems, before);
    rig.start(Expectations::default());
    assert_eq!(rig.report("gpu8").problems, before);

    rig.plug("gpu8 mlx5_2", "leaf2", 8, "4xHDR");
    rig.remove(&["gpu0 mlx5_3", "gpu1 mlx5_3"].map(|it| rig.guid(it)));
    rig.start(Expectations::default());
    assert_eq!(rig.host("gpu8").missing, 1);
    rig.start(expecting_rails("gpu8", 3));
    assert!(rig.host("gpu8").is_sound);
    // An expectation that is withdrawn leaves nothing behind.
    rig.start(expecting_rails("gpu8", 9));
    rig.start(Expectations::default());
    assert!(rig.host("gpu8").is_sound);
}

#[test]
fn a_reader_overrides_only_the_numbers_that_it_expects() {
    let mut rig = Rig::unjudged(8, 4);
    rig.remove(&["gpu1 mlx5_3", "gpu2 mlx5_3", "gpu3 mlx5_3"].map(|it| rig.guid(it)));
    rig.start(expecting_rails("gpu1", 3));
    rig.run(MINUTE);
    assert_eq!(rig.refined(&expecting_rate("", "4xHDR")), rig.report(""));
    let hosts = |own| host_list(rig.refined(&own).problems.iter().flat_map(|it| &it.hosts));
    assert_eq!(hosts(expecting_rails("gpu2", 3)), "gpu3");
    assert_eq!(hosts(expecting_rails("", 4)), "gpu[1-3]");
}
