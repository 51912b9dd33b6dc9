//! Running hooks. The hold time and the breaker have tests of their own, on a virtual clock.

use std::fs;

use ibwatch_e2e::daemon::{Daemon, Home, Upstream};
use ibwatch_lab::eventually;

use crate::{RECORDER, column, fired};

fn runs(daemon: &Daemon, hook: &str, outcome: &str) -> f64 {
    let series = format!(r#"hook_runs_total{{hook="{hook}",outcome="{outcome}"}}"#);
    daemon.metric(&series).unwrap()
}

#[test]
fn a_batch_runs_the_hook_once_and_a_dry_run_does_not_run_it() {
    let home = Home::configured(&format!(
        "{RECORDER}hold = 0\nbatch = '200ms'\ntargets = ['node1', 'lid:3']\n\
         [[hook]]\nname = 'dry'\ncommand = ['touch', 'ran']\nhold = 0\ndry_run = true"
    ));
    let (mut upstream, mut daemon) = Upstream::start(&home, 4);
    // They are released together, when the gap closes.
    upstream.emit([r#""event":"gap","cause":"sa_silent""#]);
    upstream.change("port_down", 1..=4);
    upstream.emit([r#""event":"synced","ports":0,"changes":4,"blind_seconds":1.0"#]);
    assert!(
        daemon
            .process
            .expect_stderr("hook dry (dry run)")
            .contains("node1")
    );
    eventually("both hooks have finished", || {
        runs(&daemon, "recorder", "succeeded") == 1.0 && runs(&daemon, "dry", "dry_run") == 4.0
    });
    daemon.stop();
    assert_eq!(column(&fired(&home), "guid"), [1, 3].map(Upstream::guid));
    assert_eq!(home.read("runs"), "\n");
    assert!(!home.path("ran").exists());
}

#[test]
fn no_more_run_at_once_than_are_allowed() {
    let home = Home::configured(
        "[[hook]]\nname = 'gated'\nhold = 0\nconcurrency = 2\ntimeout = '1m'\ncommand = ['sh', '-c', '''\n\
         # Each waits for the test.\n\
         printf + >> order; until [ -e go ]; do sleep 0.05; done; printf - >> order''']",
    );
    let (mut upstream, daemon) = Upstream::start(&home, 5);
    upstream.change("port_down", 1..=5);
    eventually("two have started", || home.read("order").len() >= 2);
    fs::write(home.path("go"), "").unwrap();
    eventually("all have ended", || {
        runs(&daemon, "gated", "succeeded") == 5.0
    });
    let running = home
        .read("order")
        .into_bytes()
        .into_iter()
        .scan(0, |count, step| {
            *count += if step == b'+' { 1 } else { -1 };
            Some(*count)
        });
    assert_eq!(running.max(), Some(2));
}

#[test]
fn a_run_that_times_out_is_killed_with_its_children_and_a_failure_is_logged() {
    let home = Home::configured(
        "[[hook]]\nname = 'late'\nhold = 0\ntimeout = '3s'\ncommand = ['sh', '-c', 'sleep 100 & echo $! > child; wait']\n\
         [[hook]]\nname = 'failing'\nhold = 0\ncommand = 'false'",
    );
    let (mut upstream, daemon) = Upstream::start(&home, 1);
    upstream.change("port_down", [1]);
    eventually("both have ended", || {
        runs(&daemon, "late", "timed_out") + runs(&daemon, "failing", "failed") == 2.0
    });
    let child: u32 = home.read("child").trim().parse().unwrap();
    eventually("the child is gone", || {
        fs::read(format!("/proc/{child}/cmdline"))
            .unwrap_or_default()
            .is_empty()
    });
    eventually("both are logged", || {
        let message = daemon.process.stderr();
        message.contains("was killed after 3s") && message.contains("failed (exit status: 1)")
    });
}

#[test]
fn a_batched_death_is_held_until_a_gap_ends() {
    let home = Home::configured(&format!(
        "{RECORDER}hold = 0\nbatch = '2s'\nevents = ['port_down', 'gap']"
    ));
    let (mut upstream, _daemon) = Upstream::start(&home, 2);
    upstream.change("port_down", [1]);
    upstream.emit([r#""event":"gap","cause":"sa_silent""#]);
    eventually("the hook has run", || !home.read("runs").is_empty());
    assert_eq!(column(&fired(&home), "event"), ["gap"]);
    upstream.emit([r#""event":"synced","ports":1,"changes":0,"blind_seconds":1.0"#]);
    eventually("the hook has got the death", || {
        column(&fired(&home), "event") == ["gap", "port_down"]
    });
}
