//! The SA hides a live port that shares no partition with us, just as it hides a dead one.

use ibwatch_e2e::watch;
use ibwatch_lab::Value;

use crate::support::*;

const ALL_FULL: &str = "Default=0x7fff : ALL=full;";
const ALL_LIMITED: &str = "Default=0x7fff : ALL=limited, SELF=full;";

#[test]
fn a_peer_moved_out_of_a_limited_members_partition_is_unknown_not_down() {
    let (lab, machine) = small_lab();
    let share_with =
        |hosts| lab.set_partitions(&(ALL_LIMITED.to_owned() + &partition_of(&lab, 0x12, hosts)));
    share_with(&["host1", "host5", "host9"]);
    let mut watch = watch(&machine, "--reconcile 1s");

    share_with(&["host1", "host9"]);
    watch.expect_event("port_unknown");
    assert_eq!(changes(&watch), ["port_unknown host5 partition"]);

    share_with(&["host1", "host5", "host9"]);
    expect_with(&mut watch, "port_up", "name", "host5 mlx5_0");
    finish(&mut watch, &machine);
    assert!(watch.events_named("port_down").is_empty());
}

#[test]
fn being_made_a_limited_member_gives_no_false_death() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, "");
    lab.set_partitions(ALL_LIMITED);
    expect_with(&mut watch, "local_port", "change", "pkey");
    expect_with(&mut watch, "port_unknown", "name", "host5 mlx5_0");
    watch.expect_event("synced");
    finish(&mut watch, &machine);
    assert!(watch.events_named("port_down").is_empty());
}

#[test]
fn reachability_differs_by_partition() {
    let (lab, machine) = small_lab();
    let blue = partition_of(&lab, 0x12, &["host1", "host5"]);
    let red = partition_of(&lab, 0x13, &["host1", "host9"]);
    lab.set_partitions(&[ALL_FULL, &blue, &red].concat());
    for (question, status) in [
        ("host5 --pkey 0x8012", 0),
        ("host5 --pkey 0x12", 0),
        ("host5 --pkey 0x8013", 1),
        ("host9 --pkey 0x8012", 1),
        ("host9 --pkey 0x8013", 0),
        ("host5 host9", 0),
    ] {
        run(
            &machine,
            &format!("reachable {question} {LONG_TIMEOUT}"),
            status,
        );
    }
}

#[test]
fn ports_lists_each_partition_once_and_skips_holes() {
    let (_lab, machine) = small_lab();
    machine.configure_port("mlx5_0", 1, |port| {
        port.pkeys = vec![0x8012, 0, 0xffff, 0x8000, 0x0013];
    });
    let ports = run(&machine, &format!("ports --json {LONG_TIMEOUT}"), 0).events();
    let describe = |row: &Value| {
        format!(
            "{} {} {}",
            text(&row["pkey"]),
            row["index"],
            text(&row["membership"])
        )
    };
    let rows = ports[0]["partitions"].as_array().unwrap();
    assert_eq!(
        rows.iter().map(describe).collect::<Vec<_>>(),
        ["0x8012 0 full", "0xffff 2 full", "0x0013 4 limited"]
    );
    assert_eq!(machine.refusals(), NONE);
}
