//! `ports` and `doctor`.

use ibwatch_lab::{Process, Value};
use serde_json::json;

use crate::{ask, column, on_both_fabrics, run, text};

fn failures(doctor: &Process) -> Vec<Value> {
    let failed: Vec<_> = doctor
        .events()
        .into_iter()
        .filter(|check| check["result"] == "fail")
        .collect();
    assert!(failed.iter().all(|check| check["remedy"].is_string()));
    failed
}

#[test]
fn ports_says_which_port_is_used_and_which_stands_by() {
    on_both_fabrics(|fabric| {
        let roles = |options| {
            let ports = ask(&format!("ports --json --fabric {fabric} {options}"), 0).events();
            assert_eq!(column(&ports, "fabric"), [fabric; 2]);
            column(&ports, "role").join(" ")
        };
        assert_eq!(roles("--sim standby"), "used standby");
        assert_eq!(roles("--sim standby --all-ports"), "used used");
        assert_eq!(roles("--sim subnets"), "used used");
    });
}

#[test]
fn ports_lists_each_partition_with_its_index_and_membership() {
    assert_eq!(
        ask("ports --json --sim limited", 0).events()[0]["partitions"],
        json!([
            {"pkey": "0x7fff", "index": 0, "membership": "limited"},
            {"pkey": "0x8001", "index": 1, "membership": "full"},
            {"pkey": "0x0002", "index": 3, "membership": "limited"},
        ])
    );
    let lines = ask("ports --sim limited", 0).stdout();
    assert!(lines.starts_with("sim0 port 1: used") && lines.contains("0x8001 (full, index 1)"));
}

#[test]
fn a_device_that_is_not_there_exits_3_with_a_remedy() {
    for command in [
        "watch",
        "nodes",
        "ports",
        "reachable 0x1",
        "wait 0x1 --up",
        "asyncwatch -s",
    ] {
        let stderr = run(&format!("{command} --sim quiet -C mlx5_9"), 3).stderr();
        assert!(
            stderr.starts_with("error: ") && stderr.contains("\nhint: "),
            "{command}"
        );
    }
}

#[test]
fn doctor_passes_a_healthy_fabric() {
    on_both_fabrics(|fabric| {
        let checks = ask(&format!("doctor --json --sim quiet --fabric {fabric}"), 0).events();
        assert_eq!(
            column(&checks, "check").join(" "),
            "device permission buffers link sm partition sa key trust subscription quota roster \
             stranded cables names adapters switches"
        );
        assert!(checks.iter().all(|check| text(&check["result"]) == "ok"));
    });
    assert!(
        ask("doctor --sim standby", 0)
            .stdout()
            .ends_with("No check failed.\n")
    );
}

#[test]
fn doctor_names_the_check_that_fails() {
    for (options, check) in [
        ("--sim quiet -C mlx5_9", "device"),
        ("--sim down -t 1000", "link"),
        ("--sim silent -t 300", "sa"),
        ("--sim limited -t 50000", "partition"),
        ("--sim quiet --trap 65,256 -t 50000", "subscription"),
    ] {
        let doctor = run(&format!("doctor --json {options}"), 1);
        assert_eq!(column(&failures(&doctor), "check"), [check]);
    }
    let on_omni_path = ask("doctor --sim limited --fabric opa", 1).stdout();
    assert!(on_omni_path.contains("the default on Omni-Path"));
    let lines = ask("doctor --sim limited", 1).stdout();
    assert!(!lines.contains("Omni-Path"));
    assert!(
        lines.contains("nearly blind")
            && lines.contains("hint: ")
            && lines.ends_with("1 check failed.\n")
    );
}
