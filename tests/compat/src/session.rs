//! One script, run over each protocol with any version at either end: a port dies and returns.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;

use data_encoding::HEXLOWER;
use ibwatch_e2e::daemon::{Daemon, Home};
use ibwatch_e2e::dpu::Agent;
use ibwatch_e2e::nats::{Client, Server};
use ibwatch_lab::{Lab, Process, TIMEOUT, Topology, Value, eventually};
use serde_json::json;

use crate::build::Executables;

/// The node whose port dies and returns.
const VICTIM: &str = "host5";

/// What a session gave.
#[derive(Debug)]
pub struct Transcript {
    /// What the server sent: lines of the socket, frames in hex, or NATS messages.
    pub wire: Vec<Value>,
    /// What the reader's commands printed, each with its exit status.
    pub reader: Vec<Value>,
}

/// Runs the script with the server of the first version and the reader of the second.
pub type Session = fn(&Executables, &Executables) -> Transcript;

/// Every protocol that has two ends.
pub const PROTOCOLS: [(&str, Session); 3] = [("socket", socket), ("dpu", dpu), ("nats", nats)];

/// The daemon's socket.
pub fn socket(server: &Executables, reader: &Executables) -> Transcript {
    let (lab, home) = (Lab::start(Topology::small()), Home::default());
    let daemon = Daemon::synced(home.daemon(lab.command("host1", &server.ibwatch), ""));
    let mut stream = home.connect();
    stream.send(r#"{"v":1,"request":"watch"}"#);
    let mut wire = stream.read_until("live");

    let from = format!("--from unix:{}", home.path("socket").display());
    let mut printed = script(&lab, &reader.ibwatch, &from);
    wire.extend(stream.read_until("port_up"));

    // Two more die, so that the reader and a bare request each have one to forget.
    let [live, first, second] = ["host6", "host3", "host9"].map(|node| lab.guid_text(node));
    for node in ["host3", "host9"] {
        lab.unlink(node);
        stream.expect("port_down");
    }
    for arguments in [
        format!("reachable {live} {first} -t 60000 {from}"),
        format!("forget {first} --socket {}", home.path("socket").display()),
    ] {
        printed.extend(run_reader(&reader.ibwatch, &arguments));
    }

    // Each on a connection of its own, since some end it.
    for (request, last) in [
        (json!({"v": 1, "request": "watch", "after": 0}), "live"),
        (
            json!({"v": 1, "request": "watch", "after": 1, "journal": "other"}),
            "missed",
        ),
        (
            json!({"v": 1, "request": "reachable", "targets": [live, second], "pkey": "0xffff", "timeout_ms": 60000}),
            "reachable",
        ),
        (
            json!({"v": 1, "request": "forget", "targets": [second]}),
            "forgotten",
        ),
        (json!({"v": 1, "request": "reachable"}), "error"),
        (json!({"v": 0, "request": "watch"}), "error"),
    ] {
        let mut connection = home.connect();
        connection.send(&request);
        let replies = connection.read_until(last).into_iter();
        let replies = replies.filter(|line| line["reply"].is_string() || is_port_change(line));
        wire.extend(replies.map(|reply| json!({"request": request, "answer": reply})));
    }
    daemon.stop();
    Transcript {
        wire,
        reader: printed,
    }
}

/// The DPU agent's stream.
pub fn dpu(server: &Executables, reader: &Executables) -> Transcript {
    let lab = Lab::start(Topology::small());
    let mut agent = Agent::spawn(&mut lab.command("host1", &server.agent)).synced();
    let mut stream = TcpStream::connect(agent.address).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream
        .write_all(&first_dpu_request(&reader.ibwatch))
        .unwrap();

    let printed = script(
        &lab,
        &reader.ibwatch,
        &format!("--from dpu:{}", agent.address),
    );
    assert!(agent.process.terminate().success());
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    let frames = bytes
        .split(|&byte| byte == 0)
        .filter(|frame| !frame.is_empty());
    Transcript {
        wire: frames
            .map(|frame| format!("00{}00", HEXLOWER.encode(frame)).into())
            .collect(),
        reader: printed,
    }
}

/// A daemon that publishes to NATS.
pub fn nats(server: &Executables, reader: &Executables) -> Transcript {
    let (lab, home, nats) = (
        Lab::start(Topology::small()),
        Home::default(),
        Server::start(""),
    );
    let arguments = format!("--nats {} --subnet lab", nats.url());
    let daemon = Daemon::synced(home.daemon(lab.command("host1", &server.ibwatch), &arguments));
    let printed = script(&lab, &reader.ibwatch, &format!("--from {}", nats.url()));
    // The script can be over before the first pulse that follows `synced`.
    let mut messages = Vec::new();
    eventually("a pulse says that the watcher is synced", || {
        messages = Client::connect(&nats).stored("lab");
        let mut bodies = messages.iter().map(|(_, body)| body);
        bodies.any(|body| body["pulse"]["synced"] == true)
    });
    daemon.stop();
    // A watcher is named after its host, which is no part of the protocol.
    let wire = messages.into_iter().map(|(subject, body)| {
        let (stem, _watcher) = subject
            .rsplit_once('.')
            .expect("a subject has several parts");
        json!({"subject": format!("{stem}.watcher1"), "body": body})
    });
    Transcript {
        wire: wire.collect(),
        reader: printed,
    }
}

fn script(lab: &Lab, reader: &Path, from: &str) -> Vec<Value> {
    let mut watch = start_reader(reader, &format!("watch --snapshot {from}"));
    watch.expect_event("synced");
    lab.unlink(VICTIM);
    watch.expect_event("port_down");

    let (dead, live) = (lab.guid_text(VICTIM), lab.guid_text("host6"));
    let mut printed = Vec::new();
    for arguments in [
        "nodes",
        &format!("wait {dead} --down"),
        &format!("wait {live} --up"),
    ] {
        printed.extend(run_reader(reader, &format!("{arguments} -t 60000 {from}")));
    }
    lab.relink(VICTIM);
    watch.expect_event("port_up");
    assert!(watch.terminate().success());
    [watch.events(), printed].concat()
}

/// Whether a line is `port_down` or `port_up`.
pub fn is_port_change(line: &Value) -> bool {
    line["event"] == "port_down" || line["event"] == "port_up"
}

/// Starts `ibwatch --json`, with more arguments that name a source or a journal.
pub fn start_reader(ibwatch: &Path, arguments: &str) -> Process {
    let mut command = Command::new(ibwatch);
    command.env("IBWATCH_SYSCONFDIR", "");
    Process::spawn(command.args(arguments.split_whitespace()).arg("--json"))
}

/// Runs that to its end, and returns what it printed and then its exit status.
pub fn run_reader(ibwatch: &Path, arguments: &str) -> Vec<Value> {
    let mut process = start_reader(ibwatch, arguments);
    let status = process.wait().code();
    let end = json!({"command": arguments.split(' ').next(), "status": status});
    [process.events(), vec![end]].concat()
}

/// Starts a reader of a DPU agent that the caller plays, and returns its connection and request.
pub fn accept_dpu_reader(ibwatch: &Path) -> (Process, TcpStream, Vec<u8>) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = listener.local_addr().unwrap();
    let reader = start_reader(ibwatch, &format!("watch --from dpu:{address}"));
    listener.set_nonblocking(true).unwrap();
    let mut stream = accept(|| listener.accept());
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    // A frame lies between two zero bytes.
    let mut request = Vec::new();
    while request.len() < 2 || request.last() != Some(&0) {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        request.extend(byte);
    }
    (reader, stream, request)
}

/// Waits for a connection to a listener that does not block.
pub fn accept<S, A>(mut try_accept: impl FnMut() -> std::io::Result<(S, A)>) -> S {
    let mut accepted = None;
    eventually("the reader connects", || {
        accepted = try_accept().ok();
        accepted.is_some()
    });
    accepted.expect("it has connected").0
}

fn first_dpu_request(ibwatch: &Path) -> Vec<u8> {
    accept_dpu_reader(ibwatch).2
}
