//! Early warning and incidents in `watch` and `demo`.

use crate::{column, run, start};

#[test]
fn only_the_targets_are_asked_whether_named_by_host_or_by_lid() {
    let nodes = crate::adapters("ib", "gpu003");
    let by_lid = format!("lid:{}", nodes[1]["lid"]);
    let watchers = [("gpu003", 2), (&by_lid, 1), ("gpu004", 0)].map(|(target, suspects)| {
        let args = format!("watch {target} --probe --json --sim tour");
        (start(&args), suspects)
    });
    for (mut watch, suspects) in watchers {
        watch.expect_event("gap");
        let reported = watch.events_named("port_suspect");
        assert_eq!(reported.len(), suspects);
        assert!(
            column(&reported, "name")
                .iter()
                .all(|name| name.starts_with("gpu003 "))
        );
        assert!(
            column(&reported, "switch_name")
                .iter()
                .all(|name| name.starts_with("leaf0"))
        );
    }
}

#[test]
fn the_demo_confirms_a_suspect_and_reports_a_dead_leaf_as_one_incident() {
    let demo = run("demo --json", 0);
    let events = demo.events();
    let about_gpu003 = events
        .iter()
        .filter(|event| event["name"] == "gpu003 mlx5_0");
    let kinds: Vec<_> = about_gpu003.map(|event| &event["event"]).collect();
    assert_eq!(kinds, ["port_suspect", "port_down", "port_up"]);
    let incidents = demo.events_named("incident");
    let mut summaries = column(&incidents, "summary");
    summaries.retain(|summary| summary.contains("leaf02 down") || summary.starts_with("switch"));
    assert_eq!(
        summaries,
        [
            "switch leaf02 down: 8 hosts lost mlx5_1 (1 of 2 rails), 0 unreachable",
            "switch leaf02: up again"
        ]
    );
    assert_eq!(column(&demo.events_named("cable_state"), "event"), [""; 0]);
}

#[test]
fn a_heartbeat_needs_targets_and_a_long_enough_interval() {
    let refusal = |args| run(&format!("watch --sim quiet {args}"), 2).stderr();
    assert!(refusal("--heartbeat 1s").contains("none is listed"));
    assert!(refusal("--heartbeat 1ms gpu003").contains("at least 100ms"));
}

#[test]
fn the_floor_of_probes_has_a_range_and_needs_probing() {
    let refusal = |args| run(&format!("watch --sim quiet {args}"), 2).stderr();
    assert!(refusal("--probe --probe-floor 1ms").contains("from 2ms to 2s"));
    assert!(refusal("--probe-floor 20ms").contains("nothing is probed"));
}

#[test]
fn a_limited_member_says_that_it_does_not_probe() {
    start("watch --probe --sim limited").expect_stderr("gives no early warning");
}
