//! The protocol, its limits, and the library's reader.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use ibwatch_e2e::daemon::{Home, Upstream};
use ibwatch_e2e::text;
use ibwatch_lab::{Process, Signal, artifacts};
use serde_json::json;

use crate::{column, seq};

#[test]
fn a_client_gets_the_state_and_then_changes_and_resumes_by_number() {
    let home = Home::default();
    let (mut upstream, daemon) = Upstream::start(&home, 2);
    let mut client = home.connect();
    let journal = client.expect("hello")["journal"].clone();
    client.send(json!({"v": 1, "request": "watch"}));
    let state = client.read_until("live");
    assert_eq!(column(&state, "reply"), ["state", "live"]);
    assert_eq!(
        column(&state, "event"),
        ["subscribed", "port_state", "port_state", "synced"]
    );
    upstream.change("port_down", [1, 2]);
    let first = client.expect("port_down");
    assert_eq!(seq(&first), seq(&state[0]) + 1);
    client.expect("port_down");
    daemon.stop();

    let _running = Upstream::start(&home, 2);
    let resume = |journal| {
        let mut client = home.connect();
        client.send(json!({"v": 1, "request": "watch", "after": seq(&first), "journal": journal}));
        client.read_until("state")
    };
    let past = resume(journal);
    assert_eq!(
        column(&past, "event"),
        [
            "port_down",
            "gap",
            "subscribed",
            "port_up",
            "port_up",
            "synced"
        ]
    );
    assert!(
        past[1..7]
            .iter()
            .map(seq)
            .eq(seq(&first) + 1..seq(&first) + 7)
    );
    assert_eq!(
        column(&resume(json!("another")), "reply"),
        ["hello", "missed", "state"]
    );

    let watch = home.watch(&format!("--after {}", seq(&first)));
    assert_eq!(
        column(&watch.events_named("port_down"), "guid"),
        [Upstream::guid(2)]
    );
    assert_eq!(watch.events_named("port_up").len(), 2);
    assert_eq!(watch.events_named("synced").len(), 1);
}

#[test]
fn a_watcher_gets_the_differences_when_the_journal_has_been_replaced() {
    let home = Home::default();
    let (mut upstream, mut daemon) = Upstream::start(&home, 3);
    let mut watch = home.watch("");
    upstream.change("port_down", [1]);
    watch.expect_event("port_down");
    daemon.process.kill();
    assert_eq!(watch.expect_event("gap")["cause"], "daemon_lost");
    watch.signal(Signal::STOP);
    fs::remove_dir_all(home.path("state")).unwrap();
    let (mut upstream, _daemon) = Upstream::start(&home, 2);
    let mut observer = home.connect().live();
    upstream.change("port_down", [2]);
    observer.expect("port_down");
    watch.signal(Signal::CONT);

    watch.expect_event("synced");
    let guids = |kind| column(&watch.events_named(kind), "guid");
    assert_eq!(guids("port_up"), [Upstream::guid(1)]);
    assert_eq!(guids("port_down"), [1, 2].map(Upstream::guid));
    // The new daemon lacks this port, and its scripted source answers no questions.
    assert_eq!(guids("port_unknown"), [Upstream::guid(3)]);
}

#[test]
fn a_client_that_does_not_read_delays_no_other_and_misses_nothing() {
    // More than the socket and the daemon's memory hold together.
    const ROUNDS: usize = 10;
    let home = Home::default();
    let (mut upstream, _daemon) = Upstream::start(&home, 1000);
    let (mut slow, mut quick) = (home.connect().live(), home.connect().live());
    let mut seen = Vec::new();
    let next_event = |client: &mut ibwatch_e2e::daemon::Connection| {
        std::iter::from_fn(|| client.text()).find(|line| !line.starts_with(r#"{"reply":"alive""#))
    };
    for kind in ["port_down", "port_up"].repeat(ROUNDS) {
        upstream.change(kind, 1..=1000);
        seen.extend((0..1000).map(|_| next_event(&mut quick).unwrap()));
    }
    for line in seen {
        assert_eq!(next_event(&mut slow), Some(line));
    }
}

#[test]
fn bad_requests_and_broken_limits_get_a_clear_refusal() {
    let home = Home::configured("[socket]\nmax_clients = 40\nmode = '0606'");
    let daemon = home.start("--sim quiet");
    assert_eq!(
        fs::metadata(home.path("socket")).unwrap().mode() & 0o777,
        0o606
    );
    let reachable = |targets: Vec<&str>| {
        json!({"v": 1, "request": "reachable", "targets": targets, "timeout_ms": 0}).to_string()
    };
    for (request, code, words) in [
        ("GET / HTTP/1.1".into(), "malformed", "one line of JSON"),
        (r#"{"v":2,"request":"watch"}"#.into(), "version", "\"v\":1"),
        (
            r#"{"v":1,"request":"dance"}"#.into(),
            "bad_request",
            "dance",
        ),
        (reachable(vec!["0xZZ"]), "bad_request", "bad target '0xZZ'"),
        (reachable(vec!["lid:1"; 1025]), "too_large", "1024 targets"),
        ("x".repeat(70_000), "too_large", "65536 bytes"),
    ] {
        let mut client = home.connect();
        client.send(request);
        let refusal = client.expect("error");
        assert_eq!(refusal["code"], code);
        assert!(text(&refusal["message"]).contains(words), "{refusal}");
    }

    let mut flooder = home.connect();
    flooder.expect("hello");
    let mut answers = (0..1000).map(|_| {
        flooder.send(reachable(vec!["lid:1"; 1024]));
        flooder.read().unwrap()
    });
    assert_eq!(
        answers.find(|answer| answer["reply"] == "error").unwrap()["code"],
        "rate"
    );
    // The library waits until the rate limit lets it through.
    home.run("reachable gpu003 --from unix:socket -t 50000", 0);

    let crowd: Vec<_> = (0..40).map(|_| home.connect()).collect();
    let refused = home.run("nodes --from unix:socket", 3).stderr();
    assert!(
        refused.contains("limit of 40 clients") && refused.contains("max_clients"),
        "{refused}"
    );
    drop(crowd);
    assert!(home.states().len() > 8);
    daemon.stop();
    let absent = home.run("watch --from unix:socket", 3).stderr();
    assert!(
        absent.contains("cannot reach the daemon at socket"),
        "{absent}"
    );
}

#[test]
fn the_default_open_of_the_library_uses_the_daemon() {
    let home = Home::default();
    let (mut upstream, _daemon) = Upstream::start(&home, 2);
    let mut command = Command::new(artifacts::example("ibwatch-client", "drop_dead_peers"));
    let mut program = Process::spawn(
        command
            .env("IBWATCH_SOCKET", home.path("socket"))
            .arg("fe80::2"),
    );
    upstream.change("port_down", [2]);
    program.expect_line("fe80::2");
}

#[test]
fn a_client_that_asks_to_probe_is_warned_that_the_daemon_decides() {
    let home = Home::default();
    let _daemon = home.start("--sim quiet");
    home.watch("--probe").expect_stderr("on a client's behalf");
}
