//! Help, and the refusal of bad arguments.

use crate::{ask, column, run, start};

#[test]
fn help_names_every_command_and_each_has_its_own() {
    let help = run("--help", 0).stdout();
    for command in [
        "watch",
        "demo",
        "nodes",
        "reachable",
        "wait",
        "ports",
        "doctor",
        "decode",
        "asyncwatch",
    ] {
        assert!(help.contains(&format!("\n  {command} ")), "{command}");
        let usage = format!("Usage: ibwatch {command}");
        assert!(
            run(&format!("{command} --help"), 0)
                .stdout()
                .contains(&usage)
        );
    }
    assert_eq!(
        run("--version", 0).stdout(),
        concat!("ibwatch ", env!("CARGO_PKG_VERSION"), "\n")
    );
}

#[test]
fn options_work_on_either_side_of_the_command() {
    for line in [
        "--json --sim quiet --Port 1 nodes gpu002",
        "--sim quiet nodes gpu002 --json -P1",
    ] {
        assert_eq!(
            column(&ask(line, 0).events(), "name"),
            ["gpu002 mlx5_0", "gpu002 mlx5_1"]
        );
    }
}

#[test]
fn bad_usage_exits_2_and_names_the_culprit() {
    for (line, culprit) in [
        ("--sim quiet wach", "did you mean `ibwatch watch`?"),
        ("frobnicate", "unknown command 'frobnicate'"),
        ("--sim quiet 0x1,0x12g4", "bad target '0x12g4'"),
        ("watch --sim quiet fe80:::1", "bad target 'fe80:::1'"),
        ("watch --sim quiet lid:0", "bad target 'lid:0'"),
        ("watch --sim quiet ,", "it is empty"),
        ("watch --sim quiet --trap 64,70000", "70000"),
        ("watch --sim quiet --reconcile 0s", "at least 1s"),
        (
            "watch --sim quiet --sa-address gpu001",
            "a port's GID, or lid:N",
        ),
        (
            "watch --sim quiet --pcap /nonexistent/x",
            "cannot write /nonexistent/x",
        ),
        ("watch --sim nowhere", "\n  quiet "),
        ("watch --sim quiet 0x\x1b[2J", r"'0x\x1b[2J'"),
        ("reachable --sim quiet", "no target was given"),
        ("reachable --sim quiet ff12::1", "multicast group"),
        ("nodes --sim quiet ff12::1", "multicast group"),
        ("watch --sim quiet --after 4", "--after needs"),
        ("watch --from dpu:127.0.0.1:1 --after 4", "--after needs"),
        ("reachable --sim quiet 0x1 --pkey 0x8000", "P_Key"),
        ("wait --sim quiet 0x1", "--up"),
        ("wait --sim quiet 0x1 --up --down", "--down"),
        ("wait --sim quiet 0x1 --up --for soon", "a duration is"),
        ("--snapshot decode -", "--snapshot"),
    ] {
        let refused = run(line, 2);
        let stderr = refused.stderr();
        assert!(
            stderr.starts_with("error: ") && stderr.contains(culprit),
            "{line}"
        );
        assert_eq!(refused.stdout(), "");
    }
}

#[test]
fn a_target_that_would_never_be_reported_gets_a_warning() {
    for (line, warning) in [
        ("watch --trap 66 gpu003", "traps reports 'gpu003'"),
        ("watch --trap 65 ff12::1", "traps reports 'ff12::1'"),
        ("wait gpu999 --down", "no port matches 'gpu999'"),
    ] {
        start(&format!("{line} --sim quiet")).expect_stderr(warning);
    }
}
