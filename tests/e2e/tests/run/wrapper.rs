//! On a healthy fabric, a command behaves as if it had been started directly.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use ibwatch_e2e::daemon::Home;
use ibwatch_e2e::without_rdma;
use ibwatch_lab::{Process, Signal, artifacts, eventually};

use crate::{expect_id, state_of};

const QUIET: &str = "run --sim quiet --timeout 60000 --peers gpu[001-002]";

fn shell(options: &str, script: &str) -> Command {
    let mut command = without_rdma(&format!("{QUIET} {options} -- sh -c"));
    command.arg(script);
    command
}

#[test]
fn arguments_streams_and_the_status_pass_through() {
    let home = Home::default();
    fs::write(home.path("input"), "from stdin\n").unwrap();
    let mut command = shell(
        "",
        r#"cat; printf '%s|' "$@" | od -An -c | tr -d ' \n' >&2; exit 42"#,
    );
    command
        .args(["sh", "a $b", "", "--hold"])
        .arg(OsStr::from_bytes(b"\xff"));
    let run = Process::run(command.stdin(File::open(home.path("input")).unwrap()), 42);
    assert_eq!(run.stdout().trim_end(), "from stdin");
    assert!(
        run.stderr().contains("a$b||--hold|377|"),
        "{}",
        run.stderr()
    );
}

#[test]
fn a_death_by_signal_passes_through() {
    for signal in [Signal::KILL, Signal::TERM, Signal::SEGV, Signal::PIPE] {
        let script = format!("ulimit -c 0; kill -{} $$", signal.as_raw());
        let status = Process::spawn(&mut shell("", &script)).wait();
        assert_eq!(status.signal(), Some(signal.as_raw()));
    }
}

#[test]
fn a_command_that_cannot_start_gives_a_shells_status() {
    let missing = Process::run(
        &mut without_rdma(&format!("{QUIET} -- /no/such/program")),
        127,
    );
    assert!(missing.stderr().contains("cannot run '/no/such/program'"));
    Process::run(&mut without_rdma(&format!("{QUIET} -- /dev/null")), 126);
}

#[test]
fn bad_usage_starts_nothing() {
    for (options, cause) in [
        ("", "SLURM_JOB_NODELIST is not set"),
        ("--peers gpu[1-", "bad target"),
        ("--peers ff12::1", "multicast group"),
        ("--peers gpu001 --signal STOPP", "a signal is a name"),
    ] {
        let mut command = without_rdma(&format!("run --sim quiet {options} -- echo started"));
        let run = Process::run(command.env_remove("SLURM_JOB_NODELIST"), 2);
        assert!(run.stderr().contains(cause), "{}", run.stderr());
        assert_eq!(run.stdout(), "");
    }
}

#[test]
fn signals_reach_the_command() {
    let script = "for s in USR1 ABRT INT HUP; do trap \"echo got $s\" $s; done; trap 'exit 9' TERM; \
                  echo ready; while :; do sleep 0.05; done";
    let mut run = Process::spawn(&mut shell("", script));
    run.expect_line("ready");
    for (signal, name) in [
        (Signal::USR1, "USR1"),
        (Signal::ABORT, "ABRT"),
        (Signal::INT, "INT"),
        (Signal::HUP, "HUP"),
    ] {
        run.signal(signal);
        run.expect_line(&format!("got {name}"));
    }
    assert_eq!(run.terminate().code(), Some(9));
}

#[test]
fn the_command_inherits_the_same_ignored_and_blocked_signals() {
    let masks = |wrapper: &str| {
        let mut command = Command::new("nohup");
        command.args(
            wrapper
                .split_whitespace()
                .next()
                .map(|_| artifacts::ibwatch()),
        );
        command.args(wrapper.split_whitespace());
        command.args(["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"]);
        let masks = Process::run(&mut command, 0).stdout();
        let mask = |line: &str| u64::from_str_radix(line[7..].trim(), 16).unwrap();
        // glibc keeps signals 32 and 33 for itself.
        Vec::from_iter(masks.lines().map(|line| mask(line) & !(3 << 31)))
    };
    assert_eq!(masks(&format!("{QUIET} --")), masks(""));
    assert_eq!(masks("")[1] & 1, 1, "nohup ignores SIGHUP");
}

#[test]
fn no_child_is_left_behind_even_in_another_session() {
    let script = "sleep 600 & echo plain $!; \
                  setsid sh -c 'trap \"\" TERM; echo stubborn $$; : > ready; exec sleep 600' & \
                  until [ -e ready ]; do sleep 0.01; done";
    let home = Home::default();
    let mut run = Process::run(shell("--grace 0.2", script).current_dir(home.path("")), 0);
    for label in ["plain", "stubborn"] {
        assert_eq!(state_of(expect_id(&mut run, label)), None, "{label}");
    }
}

#[test]
fn a_child_that_still_writes_the_commands_output_may_finish() {
    let home = Home::default();
    let script = "mkfifo pipe; (sort; sleep 0.2; echo end) <pipe >out & echo whole >pipe";
    Process::run(shell("", script).current_dir(home.path("")), 0);
    assert_eq!(home.read("out"), "whole\nend\n");
}

#[test]
fn the_commands_end_is_noticed_although_sigchld_is_blocked() {
    let mut command = Command::new("env");
    command.arg("--block-signal=CHLD").arg(artifacts::ibwatch());
    command.args(QUIET.split(' ')).args(["--", "sleep", "0.5"]);
    Process::run(&mut command, 0);
}

#[test]
fn killing_the_wrapper_kills_all_that_the_command_has_started() {
    // The guard is told of the group before any signal is passed on.
    let script = "trap 'echo passed' USR1; sleep 600 & echo child $!; \
                  setsid sh -c 'echo worker $$; exec sleep 600' & while :; do wait; done";
    let mut run = Process::spawn(&mut shell("", script));
    let children = ["child", "worker"].map(|label| expect_id(&mut run, label));
    run.signal(Signal::USR1);
    run.expect_line("passed");
    run.signal(Signal::KILL);
    eventually("the command's children have ended", || {
        children.map(state_of) == [None; 2]
    });
}

#[test]
fn a_child_that_the_shell_started_for_the_output_is_left_alone() {
    let home = Home::default();
    let script = format!("exec \"$0\" {QUIET} -- echo whole > >(sort > out)");
    let mut bash = Command::new("bash");
    bash.args(["-f", "-c", &script]).arg(artifacts::ibwatch());
    Process::run(bash.current_dir(home.path("")), 0);
    eventually("sort has written", || home.read("out") == "whole\n");
}

#[test]
fn a_blocked_standard_error_does_not_keep_the_command_alive() {
    let mut command = without_rdma(
        "run --sim failover --timeout 60000 --peers gpu006 --hold 0 --grace 0.1 -- sh -c",
    );
    let mut run = Process::spawn(command.arg("trap '' TERM; exec yes >&2"));
    run.pause_stderr(true);
    eventually("it has ended", || !run.is_running());
    run.pause_stderr(false);
    assert_eq!(run.wait().code(), Some(75));
}
