//! Absurd input is refused before it is expanded, and a long list costs little.

use std::process::Command;

use crate::{IBWATCH, Scratch, ask, column, finish};

/// The error of a command that must exit 2 within 1 GiB of address space.
#[track_caller]
fn refusal(args: &[&str]) -> String {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"ulimit -v 1048576 && exec "$0" "$@""#, IBWATCH]);
    let stderr = finish(shell.args(args).args(["--sim", "quiet"]), 2).stderr();
    assert!(stderr.len() < 2000, "the error has {} bytes", stderr.len());
    stderr
}

#[track_caller]
fn refusal_of_file(args: &[&str], text: &str) -> String {
    let scratch = Scratch::new();
    scratch.write("file", text);
    refusal(&[args, &[scratch.file("file").to_str().unwrap()]].concat())
}

const CHECK: [&str; 3] = ["daemon", "--check", "--config"];

#[test]
fn a_bad_host_list_is_refused_wherever_it_is_written() {
    for (list, cause) in [
        (format!("g[{}1-2]", "0".repeat(70_000)), "255 bytes"),
        (format!("g[1-16000]{}", "x".repeat(100_000)), "255 bytes"),
        (format!("g[1-16000]{}", "[1]".repeat(2000)), "255 bytes"),
        ("gpu[1-99999999999]".into(), "too many"),
        ("gpu[1-[2]]".into(), "a range is written"),
        ("gpu[1-4".into(), "a range is written"),
    ] {
        for message in [
            refusal(&["nodes", &list]),
            refusal(&["daemon", "--check", "--probe-targets", &list]),
            refusal_of_file(&["nodes", "--targets-file"], &list),
            refusal_of_file(&CHECK, &format!("fabric.probe_targets = ['{list}']")),
        ] {
            assert!(message.contains(cause), "{message}");
        }
    }
}

#[test]
fn host_lists_are_counted_together() {
    let lists = vec!["g[1-16000]"; 3000];
    let hook = |n| format!("[[hook]]\nname = 'h{n}'\ncommand = 'true'\ntargets = ['g[1-16000]']\n");
    for message in [
        refusal(&[&["nodes"], &lists[..]].concat()),
        refusal(&["asyncwatch", &format!("-s{}", lists.join(","))]),
        refusal_of_file(&["nodes", "--targets-file"], &lists.join("\n")),
        refusal_of_file(&CHECK, &format!("fabric.probe_targets = {lists:?}")),
        refusal_of_file(&CHECK, &String::from_iter((0..3000).map(hook))),
    ] {
        assert!(message.contains("too many targets"), "{message}");
    }
}

#[test]
fn a_huge_configuration_is_refused_before_it_is_parsed() {
    let traps = "64,".repeat(700_000);
    let hook = |n| format!("[[hook]]\nname = 'h{n}'\ncommand = 'true'\n");
    for (text, cause) in [
        (format!("fabric.traps = [{traps}]"), "too many values"),
        (format!("fabric.traps = '{traps}65'"), "at most 128 KiB"),
        (
            format!("a = [{}]", "{a.a=1},".repeat(50_000)),
            "too many keys",
        ),
        (format!("fabric.traps = [{}]", traps.repeat(7)), "4 MiB"),
        ((0..1001).map(hook).collect(), "too many hooks"),
        ("\n".repeat(1_000_001), "1000000 lines"),
    ] {
        let message = refusal_of_file(&CHECK, &text);
        assert!(message.contains(cause), "{message}");
    }
}

/// Comparing each name with each port would take hours, and a command is given 60 s.
#[test]
#[ignore = "slow: it simulates the largest subnet twice"]
fn thousands_of_names_are_answered_on_the_largest_subnet() {
    let names = "gpu[001-16000] --json --sim large";
    let nodes = ask(&format!("nodes {names}"), 0).events();
    assert_eq!(nodes.len(), 16_000);
    let states = ask(&format!("wait --up {names}"), 0).events();
    assert_eq!(column(&states, "state"), ["up"; 16_000]);
}

#[test]
fn a_list_that_is_too_long_for_the_timeout_does_not_blame_the_sa() {
    let scratch = Scratch::new();
    let guids = String::from_iter((1..=16_000).map(|n| format!("0x{n:x}\n")));
    let file = scratch.write("guids", guids);
    let line = format!("reachable --targets-file {file} --sim quiet -t 10000");
    let stderr = crate::run(&line, 3).stderr();
    assert!(
        stderr.contains("of 16000 targets were answered within 10000 ms"),
        "{stderr}"
    );
}
