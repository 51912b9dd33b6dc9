//! What a person sees on a terminal.

use std::process::{Command, Stdio};

use ibwatch_lab::Process;

use crate::IBWATCH;

/// `ibwatch` with these arguments, on a new pseudo-terminal.
fn on_terminal(args: &str) -> Process {
    let mut script = Command::new("script");
    script.args(["-qefc", &format!("exec \"$IBWATCH\" {args}"), "/dev/null"]);
    script
        .env("IBWATCH", IBWATCH)
        .env("SHELL", "/bin/sh")
        .env("NO_COLOR", "1");
    Process::spawn(script.env("IBWATCH_SYSCONFDIR", "").stdin(Stdio::null()))
}

#[test]
fn a_burst_is_folded_unless_verbose_is_given() {
    let [mut folded, mut verbose] =
        ["", "--verbose"].map(|option| on_terminal(&format!("demo {option}")));
    assert!(folded.wait().success() && verbose.wait().success());
    let [folded, verbose] = [folded, verbose].map(|demo| demo.stdout());
    let count = |text: &str, kind| text.matches(&format!("  {kind} ")).count();
    assert_eq!(count(&verbose, "port_down"), 12, "{verbose}");
    assert!(count(&folded, "port_down") < 6, "{folded}");
    assert!(
        folded.contains("switch leaf02 down: 8 hosts lost mlx5_1"),
        "{folded}"
    );
    assert!(
        folded.lines().count() * 2 < verbose.lines().count(),
        "{folded}"
    );
    assert!(!folded.contains(" gid ") && verbose.contains(" gid "));
    let (_, ending) = folded.split_once("cable_degraded").expect(&folded);
    assert!(
        ending.contains("status") && ending.contains("1xHDR"),
        "{ending}"
    );
}
