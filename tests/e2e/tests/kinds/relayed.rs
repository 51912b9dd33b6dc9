//! The hops behind a real daemon, which takes the samples from a scripted one.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;
use std::time::Instant;

use ibwatch_client::{Interest, Kind, Options, Watcher};
use ibwatch_e2e::daemon::{Connection, Daemon, Home, Upstream};
use ibwatch_e2e::nats::Server;
use ibwatch_e2e::reader;
use ibwatch_lab::{Process, TIMEOUT, Value, artifacts, eventually, succeed};
use serde_json::json;

use crate::samples::{Sample, samples};
use crate::{Hop, check};

const EVERYTHING: &str = "--trap all --vendor --srp --snapshot";
/// The trap of the notice that follows each series of samples.
const END: u16 = 54321;

struct Relay {
    home: Home,
    upstream: Upstream,
    daemon: Daemon,
    socket: Connection,
    /// All that `socket` has received since the daemon's start-up.
    received: Vec<Value>,
}

impl Relay {
    /// Starts a daemon and sends it the rows, so that the snapshots of later readers hold them.
    fn start(configuration: &str) -> Self {
        Self::start_with(configuration, true)
    }

    fn start_with(configuration: &str, full: bool) -> Self {
        // A relay reports only the traps that it has asked for.
        let home = Home::configured(&format!("fabric.traps = ['all']\n{configuration}"));
        let (upstream, daemon) = Upstream::start(&home, 4);
        let mut socket = home.connect();
        socket.send(json!({"v": 1, "request": "watch", "full": full}));
        socket.expect("live");
        let mut relay = Self {
            home,
            upstream,
            daemon,
            socket,
            received: Vec::new(),
        };
        relay.send(|kind| Kind::ROWS.contains(&kind));
        relay
    }

    fn send_changes(&mut self) {
        self.send(|kind| !Kind::ROWS.contains(&kind));
    }

    /// Returns when the daemon has passed them on.
    fn send(&mut self, is_wanted: fn(&str) -> bool) {
        for sample in samples().iter().filter(|sample| is_wanted(sample.kind())) {
            // Another local port takes over, hands back and retires, so the first keeps watching.
            let is_other_port = matches!(sample.kind(), "handover" | "retired");
            self.upstream.device = if is_other_port { "up1" } else { "up0" }.into();
            let object = sample.fields.to_string();
            self.upstream.emit([&object[1..object.len() - 1]]);
            if sample.kind() == "handover" {
                self.upstream.device = "up0".into();
                let back = r#""event":"handover","from":{"device":"up1","port":1}"#;
                self.upstream.emit([back]);
            }
        }
        self.upstream.device = "up0".into();
        self.upstream.emit([format!(
            r#""event":"notice","generic":true,"trap":{END},"data":"""#
        )]);
        let start = Instant::now();
        while let Some(line) = self.socket.read().filter(|line| line["trap"] != END) {
            // The daemon's keep-alive lines would otherwise let this wait for ever.
            assert!(
                start.elapsed() < TIMEOUT,
                "the stream stops after {:#?}",
                self.received
            );
            self.received.push(line);
        }
    }

    /// The events that a synced reader prints as JSON, up to the end of the changes.
    fn events_of(&mut self, mut reader: Process) -> Vec<Value> {
        self.send_changes();
        reader.expect(|event| event["event"] == "gap");
        reader.expect(|event| event["trap"] == END);
        without_first_synced(reader.events())
    }
}

/// The `synced` that ends start-up must not count as the sample.
fn without_first_synced(mut events: Vec<Value>) -> Vec<Value> {
    let first = events.iter().position(|event| event["event"] == "synced");
    events.remove(first.expect("it never synced"));
    events
}

/// The event that has all the fields of `sample`. Each hop counts those of `synced` for itself.
fn find<'a>(events: &'a [Value], sample: &Sample) -> Option<&'a Value> {
    let fields = sample.fields.as_object().unwrap();
    events.iter().find(|event| match sample.kind() {
        "synced" => event["event"] == "synced",
        _ => fields.iter().all(|(name, value)| event[name] == *value),
    })
}

fn has_text(output: &str, sample: &Sample) -> bool {
    let kind = format!("  {} ", sample.kind());
    output
        .lines()
        .any(|line| line.contains(&kind) && line.contains(sample.text))
}

#[test]
fn the_daemon_serves_and_stores_it() {
    let mut relay = Relay::start("");
    relay.send_changes();
    check(Hop::Socket, |sample| {
        find(&relay.received, sample).is_some()
    });

    relay.daemon.stop();
    let kinds = format!("--event {}", Kind::streamed_names().join(","));
    let events = without_first_synced(relay.home.log(&kinds));
    let text = relay
        .home
        .run(&format!("log --state-dir state {kinds}"), 0)
        .stdout();
    check(Hop::Journal, |sample| {
        find(&events, sample).is_some() && has_text(&text, sample)
    });
}

#[test]
fn a_plain_client_of_the_socket_gets_it() {
    let mut relay = Relay::start_with("", false);
    relay.send_changes();
    check(Hop::PlainSocket, |sample| {
        find(&relay.received, sample).is_some()
    });
}

/// Whether the state that a daemon gives a new client has the samples of rows and of `muted`.
fn has_every_row(home: &Home) -> bool {
    let mut client = home.connect();
    client.send(json!({"v": 1, "request": "watch", "full": true}));
    let state = client.read_until("live");
    let is_state = |kind: &str| Kind::ROWS.contains(&kind) || kind == "muted";
    let mut rows = samples()
        .into_iter()
        .filter(|sample| is_state(sample.kind()));
    rows.all(|sample| find(&state, &sample).is_some())
}

#[test]
fn a_new_reader_of_the_socket_or_of_nats_has_it_if_it_is_state() {
    let server = Server::start("");
    let url = server.url();
    let mut relay = Relay::start(&format!("[nats]\nurl = '{url}'\nsubnet = 'lab'"));
    relay.send(|kind| kind == "muted");
    assert!(has_every_row(&relay.home));

    // The first `synced` of this reader shows that the stream exists.
    drop(reader(&url));
    let home = Home::default();
    let _reads_nats = home.start(&format!("--from {url}"));
    eventually("a reader of NATS has the same", || has_every_row(&home));
}

#[test]
fn a_daemon_behind_one_that_does_not_judge_health_does_not_claim_to() {
    let relay = Relay::start("");
    let mut client = relay.home.connect();
    client.send(json!({"v": 1, "request": "watch", "full": true}));
    assert_eq!(client.expect("state")["health"], Value::Null);

    let home = Home::default();
    let _judges = home.start("--sim quiet");
    let watcher = Watcher::open_socket(home.path("socket"), Options::default()).unwrap();
    watcher.register(Interest::all_ports()).unwrap();
    watcher.wait_synced(TIMEOUT).unwrap();
    assert_eq!(watcher.source_judges_health(), Some(true));
}

#[test]
fn watch_prints_it_in_words_of_its_own() {
    let mut relay = Relay::start("");
    let mut watch = Process::spawn(
        &mut relay
            .home
            .command(&format!("watch --from unix:socket {EVERYTHING}")),
    );
    watch.expect_line("  synced ");
    relay.send_changes();
    watch.expect_line(&format!("(trap {END})"));
    let text = watch.stdout();
    check(Hop::Watch, |sample| has_text(&text, sample));
}

#[test]
fn nats_carries_it_to_a_reader() {
    let server = Server::start("");
    let url = server.url();
    let mut relay = Relay::start(&format!("[nats]\nurl = '{url}'\nsubnet = 'lab'"));
    let events = relay.events_of(reader(&format!("{url} {EVERYTHING}")));
    check(Hop::Nats, |sample| find(&events, sample).is_some());
}

/// The numbers that the header defines, by the kinds' names.
fn c_constants() -> BTreeMap<String, u64> {
    let header = artifacts::workspace().join("host/capi/include/ibwatch.h");
    let constant = |line: &str| {
        let (name, number) = line
            .strip_prefix("#define IBWATCH_EVENT_")?
            .split_once(' ')?;
        Some((name.to_lowercase(), number.parse().unwrap()))
    };
    fs::read_to_string(header)
        .unwrap()
        .lines()
        .filter_map(constant)
        .collect()
}

#[test]
fn the_c_header_has_a_constant_of_its_own_for_it() {
    let constants = c_constants();
    let names = Kind::NAMES.iter().copied().chain(["other", "diagnostic"]);
    assert_eq!(
        BTreeSet::from_iter(constants.keys().map(String::as_str)),
        names.collect()
    );
    assert_eq!(
        BTreeSet::from_iter(constants.values()).len(),
        constants.len()
    );
}

#[test]
fn a_c_program_gets_it_with_its_constant() {
    let built = artifacts::build(&["--package", "ibwatch-capi"]);
    let mut relay = Relay::start("");
    let (library, program) = (
        relay.home.path("libibwatch.so.1"),
        relay.home.path("print_kinds"),
    );
    symlink(built.join("libibwatch.so"), &library).unwrap();
    succeed(
        Command::new("cc")
            .current_dir(artifacts::workspace())
            .args([
                "-Wall",
                "-Werror",
                "-Ihost/capi/include",
                "tests/e2e/tests/kinds/print_kinds.c",
            ])
            .arg(library)
            .arg("-o")
            .arg(&program),
    );
    let mut reader = Process::spawn(
        Command::new(program)
            .arg(relay.home.path("socket"))
            .env("LD_LIBRARY_PATH", relay.home.path("")),
    );
    // The snapshot belongs to the last registration.
    reader.expect_event("port_state");

    let (events, constants) = (relay.events_of(reader), c_constants());
    check(Hop::C, |sample| {
        find(&events, sample).is_some_and(|event| {
            event["c_kind"] == constants[sample.kind()] && event["c_kind_name"] == sample.kind()
        })
    });
}
