//! On a terminal, under an interactive shell.

use std::io::{PipeWriter, Write, pipe};
use std::process::Command;

use ibwatch_lab::{Process, artifacts, eventually};

use crate::{expect_id, state_of};

/// An interactive bash on a new pseudo-terminal, in which `$RUN` is the wrapper.
fn bash() -> (Process, PipeWriter) {
    let (input, keyboard) = pipe().unwrap();
    let mut script = Command::new("script");
    script.args([
        "-qefc",
        "bash --norc --noprofile --noediting -i",
        "/dev/null",
    ]);
    script.env("SHELL", "/bin/sh").env("HISTFILE", "/dev/null");
    script.env("IBWATCH", artifacts::ibwatch());
    script.env("RUN", "run --sim quiet --timeout 60000 --peers gpu001 --");
    (Process::spawn(script.stdin(input)), keyboard)
}

#[test]
fn the_command_reads_the_keyboard_and_obeys_job_control() {
    let (mut shell, mut keyboard) = bash();
    // The terminal echoes what is typed, so each expected line is put together by the command.
    let reader = r#"echo $((1))id $$; while read line; do echo "read:$line"; done"#;
    writeln!(keyboard, r#""$IBWATCH" $RUN sh -c '{reader}'"#).unwrap();
    let command = expect_id(&mut shell, "1id");
    writeln!(keyboard, "one").unwrap();
    shell.expect_line("read:one");

    write!(keyboard, "\x1a").unwrap();
    shell.expect_line("Stopped");
    assert_eq!(state_of(command), Some('T'));
    writeln!(keyboard, "fg").unwrap();
    eventually("the command runs again", || state_of(command) == Some('S'));
    writeln!(keyboard, "two").unwrap();
    shell.expect_line("read:two");

    write!(keyboard, "\x03").unwrap();
    eventually("the command has ended", || state_of(command).is_none());
    writeln!(keyboard, "echo status:$?").unwrap();
    shell.expect_line("status:130");
}

#[test]
fn in_a_pipeline_the_command_gets_the_terminal_when_it_reads() {
    let (mut shell, mut keyboard) = bash();
    let reader = r#"echo $((1))id $$; read line; echo "read:$line""#;
    writeln!(keyboard, r#""$IBWATCH" $RUN sh -c '{reader}' | cat"#).unwrap();
    expect_id(&mut shell, "1id");
    writeln!(keyboard, "one").unwrap();
    shell.expect_line("read:one");
}

#[test]
fn ctrl_c_ends_the_script_that_runs_the_wrapper() {
    let (mut shell, mut keyboard) = bash();
    let reader = "echo \\$((1))id \\$\\$; read line; echo read:\\$line; read line";
    writeln!(
        keyboard,
        r#"bash -c '"$IBWATCH" $RUN sh -c "{reader}"; exit 7'"#
    )
    .unwrap();
    let command = expect_id(&mut shell, "1id");
    writeln!(keyboard, "one").unwrap();
    shell.expect_line("read:one");
    write!(keyboard, "\x03").unwrap();
    eventually("the command has ended", || state_of(command).is_none());
    writeln!(keyboard, "echo status:$?").unwrap();
    shell.expect_line("status:130");
}

#[test]
fn ctrl_c_reaches_the_calling_script_even_if_the_command_handles_it() {
    let (mut shell, mut keyboard) = bash();
    let job = "trap \\\"exit 1\\\" INT; echo \\$((1))id \\$\\$; while :; do sleep 0.05; done";
    let script = format!(r#"trap "exit 8" INT; "$IBWATCH" $RUN sh -c "{job}"; exit 7"#);
    writeln!(keyboard, "bash -c '{script}'; echo status:$?").unwrap();
    expect_id(&mut shell, "1id");
    write!(keyboard, "\x03").unwrap();
    shell.expect_line("status:8");
}
