//! Released commands, options, exit statuses and stored files, given to today's executables.

use std::path::Path;

use ibwatch_compat::build::TODAY;
use ibwatch_compat::commands::Shell;
use ibwatch_compat::release::RELEASES;
use ibwatch_compat::session::run_reader;
use ibwatch_compat::{json, run, try_run};
use ibwatch_e2e::daemon::{Daemon, Home};
use ibwatch_lab::{Lab, Topology, Value, eventually};

#[test]
fn the_recorded_lines_give_the_same_status_and_json() {
    let mut breaks = Vec::new();
    for release in &RELEASES {
        let shell = Shell::new(release);
        for old in json::lines(&release.read("commands.jsonl")) {
            let line = json::text(&old["line"]);
            let new = shell.record(&TODAY.executables, line);
            if old["status"] != new["status"] {
                breaks.push(format!(
                    "`{line}` exits with {}, not {}",
                    new["status"], old["status"]
                ));
            }
            let [old, new] = [&old, &new]
                .map(|record| json::items(&record["printed"]).cloned().collect::<Vec<_>>());
            breaks.extend(
                json::breaks(&old, &new)
                    .iter()
                    .map(|text| format!("`{line}`: {text}")),
            );
        }
    }
    assert!(breaks.is_empty(), "{}", breaks.join("\n"));
}

/// A valid value for an option's placeholder. Nothing is opened, since `--help` follows it.
fn sample(placeholder: &str) -> &'static str {
    match placeholder.trim_matches(['<', '>']) {
        "N" | "MS" | "SEQ" | "KEY" | "PORT" => "1",
        "N[,N...]" => "64,128",
        "P" => "0xffff",
        "DURATION" | "INTERVAL" | "TIME" => "2h",
        "KIND" => "opa",
        "KIND[,KIND...]" => "port_down,gap",
        "GID|lid:N" => "lid:1",
        "SCENARIO" => "quiet",
        "SOURCE" => "unix:socket",
        "ADDR" => "127.0.0.1:0",
        "URL" => "nats://127.0.0.1:1",
        "FILE" | "DIR" | "PATH" | "NAME" | "TARGET[,TARGET...]" => "key",
        _ => panic!("add a sample value for {placeholder}"),
    }
}

/// Each spelling of each option in a page of help, with a value if it needs one.
fn options(help: &str) -> Vec<String> {
    let mut options = Vec::new();
    for line in help
        .lines()
        .map(str::trim)
        .filter(|line| line.starts_with('-'))
    {
        let words = line.split("  ").next().unwrap().split(' ');
        let (names, values): (Vec<_>, Vec<_>) = words.partition(|word| word.starts_with('-'));
        let required = values.first().filter(|value| !value.starts_with('['));
        let value = required.map_or("", |placeholder| sample(placeholder));
        options.extend(
            names
                .iter()
                .map(|name| format!("{} {value}", name.trim_end_matches(','))),
        );
    }
    options
}

/// The arguments that `today` refuses, of all that the help of `released` offers.
fn refused(shell: &Shell, released: &Path, today: &Path) -> Vec<String> {
    let help = |command: &str| run(&mut shell.command(released, &format!("{command} --help")));
    let overview = help("");
    let listed = overview
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1);
    let commands = listed.map_while(|line| line.split_whitespace().next());

    let accepts = |arguments: &str| {
        try_run(&mut shell.command(today, &format!("{arguments} --help"))).is_ok()
    };
    let mut refused = Vec::new();
    for command in commands.filter(|command| *command != "help").chain([""]) {
        assert!(
            !accepts(&format!("{command} --no-such-option")),
            "--help hides a wrong option"
        );
        let options = options(&help(command));
        assert!(!options.is_empty(), "found no option of `{command}`");
        let lines = options.iter().map(|option| format!("{command} {option}"));
        refused.extend(lines.filter(|line| !accepts(line)));
    }
    refused
}

#[test]
fn every_option_of_every_command_is_still_accepted() {
    for release in &RELEASES {
        let (shell, old, new) = (
            Shell::new(release),
            release.executables(),
            &TODAY.executables,
        );
        assert_eq!(refused(&shell, &old.ibwatch, &new.ibwatch), [""; 0]);
        assert_eq!(refused(&shell, &old.agent, &new.agent), [""; 0]);
    }
}

#[test]
fn the_option_check_finds_an_option_that_is_missing() {
    let (shell, old) = (Shell::new(&RELEASES[0]), RELEASES[0].executables());
    let refused = refused(&shell, &old.agent, &old.ibwatch);
    assert_eq!(refused, [" --listen 127.0.0.1:0"]);
}

#[test]
fn a_released_journal_is_read_and_continued() {
    for release in &RELEASES {
        let (old, new) = (&release.executables().ibwatch, &TODAY.executables.ibwatch);
        let (lab, home) = (Lab::start(Topology::small()), Home::default());
        let start = |ibwatch| Daemon::synced(home.daemon(lab.command("host1", ibwatch), ""));
        let read = |ibwatch, command: &str| {
            run_reader(
                ibwatch,
                &format!("{command} --state-dir {}", home.path("state").display()),
            )
        };
        let has = |lines: &[Value], event: &str| lines.iter().any(|line| line["event"] == event);

        let daemon = start(old);
        lab.unlink("host5");
        eventually("the incident is stored", || {
            has(&read(old, "log"), "incident")
        });
        daemon.stop();
        for command in ["log", "incidents", "flaps"] {
            json::assert_compatible(command, &read(old, command), &read(new, command));
        }

        // Only a daemon that has restored the roster knows that the port was down.
        lab.relink("host5");
        let daemon = start(new);
        eventually("the return is stored", || has(&read(new, "log"), "port_up"));
        daemon.stop();
    }
}
