//! The journal's commands through the daemon's socket.

use ibwatch_e2e::column;
use ibwatch_e2e::daemon::{Daemon, Home, Upstream};
use ibwatch_lab::{Process, eventually};

/// A daemon whose journal has a death, an open incident and a cable that went down.
fn daemon_with_history(home: &Home) -> (Upstream, Daemon) {
    let (mut upstream, daemon) = Upstream::start(home, 3);
    let cable = r#""switch_guid":"0x1","switch_port":5,"peer_guid":"0x3","peer_port":1"#;
    upstream.change("port_down", [2]);
    upstream.emit([
        format!(r#""event":"cable_state",{cable},"state":"up""#),
        format!(r#""event":"cable_down",{cable}"#),
        format!(r#""event":"cable_up",{cable}"#),
        r#""event":"incident","id":1,"kind":"host","state":"open","summary":"host node2 down","guids":["0x2"]"#.into(),
    ]);
    eventually("the incident to be stored", || {
        home.log("")
            .iter()
            .any(|event| event["event"] == "incident")
    });
    (upstream, daemon)
}

#[test]
fn the_socket_gives_the_same_output_as_the_state_folder() {
    let home = Home::default();
    let _running = daemon_with_history(&home);
    for (command, expected) in [
        ("log", "port_down"),
        ("log node2 --since 1h", "port_down"),
        ("log --event cable_state", "cable_state"),
        ("log node9", "synced"),
        ("incidents", "host node2 down"),
        ("incidents --open node2", "host node2 down"),
        ("flaps --since 1h", "0x0000000000000003"),
    ] {
        for command in [command.into(), format!("{command} --json")] {
            let folder = home.run(&format!("{command} --state-dir state"), 0);
            let socket = home.run(&format!("{command} --from unix:socket"), 0);
            assert!(socket.stdout().contains(expected), "{command}");
            assert_eq!(socket.stdout(), folder.stdout(), "{command}");
            assert_eq!(socket.stderr(), folder.stderr(), "{command}");
        }
    }
}

#[test]
fn log_shows_rows_only_if_they_are_asked_for() {
    let home = Home::default();
    let _running = daemon_with_history(&home);
    for row in ["port_state", "cable_state"] {
        let has_row = |arguments: &str| {
            home.log(arguments)
                .iter()
                .any(|event| event["event"] == row)
        };
        assert!(!has_row("") && has_row(&format!("--event {row}")), "{row}");
    }
}

#[test]
fn log_follows_and_forget_works_with_no_path_after_unix() {
    let home = Home::default();
    let (mut upstream, _daemon) = daemon_with_history(&home);
    let command = |arguments: &str| {
        let mut command = home.command(&format!("{arguments} --json --from unix:"));
        command.env("IBWATCH_SOCKET", home.path("socket"));
        command
    };
    let mut log = Process::spawn(&mut command("log --follow"));
    log.expect_event("incident");
    upstream.change("port_down", [3]);
    assert_eq!(log.expect_event("port_down")["guid"], Upstream::guid(3));

    let forgotten = Process::run(&mut command("forget node3"), 0).events();
    assert_eq!(column(&forgotten, "guid"), [Upstream::guid(3)]);
    log.expect_event("port_forgotten");
}

#[test]
fn log_follows_the_socket_across_a_restart_and_prints_each_event_once() {
    let home = Home::default();
    let daemon = home.start("--sim quiet");
    let mut log = Process::spawn(&mut home.command("log --follow --json --from unix:socket"));
    log.expect_event("synced");
    daemon.stop();
    log.expect_stderr("no daemon is running");

    let _daemon = home.start("--sim quiet");
    assert_eq!(log.expect_event("gap")["cause"], "daemon_stopped");
    log.expect_event("synced");
    assert_eq!(log.events(), home.log(""));
}

#[test]
fn a_source_without_a_journal_is_refused() {
    let home = Home::default();
    for command in ["log", "incidents", "flaps", "forget 0x1"] {
        for (options, status, error) in [
            ("--from dpu:127.0.0.1:1", 2, "needs a daemon's journal"),
            (
                "--from nats://me:secret@127.0.0.1:1",
                2,
                "needs a daemon's journal",
            ),
            (
                "--from unix:socket --state-dir state",
                2,
                "cannot be used with",
            ),
            ("--from unix:socket", 3, "cannot reach the daemon at socket"),
        ] {
            let stderr = home.run(&format!("{command} {options}"), status).stderr();
            assert!(
                stderr.contains(error) && !stderr.contains("secret"),
                "{stderr}"
            );
        }
    }
}
