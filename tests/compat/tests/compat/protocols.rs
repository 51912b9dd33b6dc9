//! The socket, the DPU's stream and NATS, with a release at one end and today's code at the other.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::Duration;

use data_encoding::HEXLOWER;
use ibwatch_compat::build::TODAY;
use ibwatch_compat::json::{self, assert_compatible};
use ibwatch_compat::release::{RELEASES, Release};
use ibwatch_compat::session::{self, Session, start_reader};
use ibwatch_e2e::nats::{Client, Server};
use ibwatch_lab::{Process, TIMEOUT, Value, eventually};
use serde_json::json;

fn recorded(release: &Release, protocol: &str, part: &str) -> Vec<Value> {
    json::lines(&release.read(&format!("{protocol}-{part}.jsonl")))
}

/// Leaves out the events that a live session may end too soon to see.
fn certain(mut lines: Vec<Value>) -> Vec<Value> {
    let late = ["link_changed", "cable_down", "cable_up", "incident"];
    lines.retain(|line| {
        line["reply"] != "alive" && !late.iter().any(|event| line["event"] == *event)
    });
    lines
}

/// Runs a released reader on today's server, and returns what that server sent.
fn serve_released_reader(release: &Release, protocol: &str, session: Session) -> Vec<Value> {
    let transcript = session(&TODAY.executables, release.executables());
    let expected = certain(recorded(release, protocol, "reader"));
    assert_compatible("the released reader", &expected, &transcript.reader);
    transcript.wire
}

fn read_released_server(protocol: &str, session: Session) {
    for release in &RELEASES {
        let transcript = session(release.executables(), &TODAY.executables);
        let expected = certain(recorded(release, protocol, "reader"));
        assert_compatible("today's reader", &expected, &transcript.reader);
    }
}

/// Plays a recorded server to a released reader and to today's, which must print the same.
fn replay(protocol: &str, play: fn(&Path, &[Value]) -> Vec<Value>) {
    for release in &RELEASES {
        let wire = recorded(release, protocol, "wire");
        let [old, new] =
            [release.executables(), &TODAY.executables].map(|reader| play(&reader.ibwatch, &wire));
        assert_compatible("today's reader", &old, &new);
    }
}

/// What a reader prints up to the port's return, which ends every transcript's script.
fn printed(mut reader: Process) -> Vec<Value> {
    let last = reader.expect_event("port_up");
    let mut events = reader.events();
    events.truncate(events.iter().position(|event| *event == last).unwrap() + 1);
    events
}

#[test]
fn todays_daemon_serves_a_released_reader_and_sends_the_recorded_lines() {
    for release in &RELEASES {
        let wire = serve_released_reader(release, "socket", session::socket);
        assert_compatible(
            "the socket",
            &certain(recorded(release, "socket", "wire")),
            &wire,
        );
    }
}

#[test]
fn todays_reader_reads_a_released_daemon() {
    read_released_server("socket", session::socket);
}

#[test]
fn todays_reader_reads_the_recorded_socket() {
    replay("socket", |ibwatch, wire| {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        let path = folder.path().join("socket");
        let listener = UnixListener::bind(&path).unwrap();
        listener.set_nonblocking(true).unwrap();
        let reader = start_reader(ibwatch, &format!("watch --from unix:{}", path.display()));
        let mut stream = session::accept(|| listener.accept());
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        for line in wire.iter().filter(|line| line["request"].is_null()) {
            // The recording has its fields sorted, but `reply` must come first.
            let mut fields = line.as_object().unwrap().clone();
            let reply = fields
                .remove("reply")
                .map(|reply| format!("\"reply\":{reply},"));
            let rest = Value::from(fields).to_string();
            writeln!(stream, "{{{}{}", reply.unwrap_or_default(), &rest[1..]).unwrap();
            if line["reply"] == "hello" {
                BufReader::new(&stream)
                    .read_line(&mut String::new())
                    .unwrap();
            }
        }
        printed(reader)
    });
}

#[test]
fn todays_agent_serves_a_released_reader() {
    for release in &RELEASES {
        serve_released_reader(release, "dpu", session::dpu);
    }
}

#[test]
fn todays_reader_reads_a_released_agent() {
    read_released_server("dpu", session::dpu);
}

#[test]
fn todays_reader_reads_the_recorded_dpu_stream() {
    replay("dpu", |ibwatch, wire| {
        let (reader, mut stream, _request) = session::accept_dpu_reader(ibwatch);
        for frame in wire {
            stream
                .write_all(&HEXLOWER.decode(json::text(frame).as_bytes()).unwrap())
                .unwrap();
        }
        printed(reader)
    });
}

/// The parts of NATS messages that do not depend on when a batch or a state was published.
fn nats_parts(messages: &[Value]) -> Vec<Value> {
    let bodies = || messages.iter().map(|message| &message["body"]);
    let listed = |field| bodies().flat_map(move |body| json::items(&body[field]));

    // A port's row comes in a state, or as an event if the state was published before it.
    let rows =
        listed("ports").chain(listed("events").filter(|event| event["event"] == "port_state"));
    let rows: BTreeMap<_, _> = rows.map(|row| (json::text(&row["guid"]), row)).collect();
    let rows = rows.into_values().map(|row| {
        let fields = ["gid", "guid", "lid", "name", "type"];
        fields
            .iter()
            .map(|field| row[field].clone())
            .collect::<Value>()
    });
    let changes = listed("events").filter(|event| session::is_port_change(event));
    let pulse = messages.iter().find(|message| {
        message["body"]["pulse"]["synced"] == true && message["body"]["events"] == json!([])
    });
    let state = messages
        .iter()
        .find(|message| message["body"]["part"] == 1)
        .map(|message| {
            let body = &message["body"];
            json!([
                message["subject"],
                body["parts"].is_u64(),
                body["seq"].is_u64(),
                body["synced"].is_boolean()
            ])
        });
    rows.chain(changes.chain(pulse).cloned())
        .chain(state)
        .collect()
}

#[test]
fn todays_publisher_serves_a_released_reader_and_sends_the_recorded_messages() {
    for release in &RELEASES {
        let wire = serve_released_reader(release, "nats", session::nats);
        assert_compatible(
            "NATS",
            &nats_parts(&recorded(release, "nats", "wire")),
            &nats_parts(&wire),
        );
    }
}

#[test]
fn todays_reader_reads_a_released_publisher() {
    read_released_server("nats", session::nats);
}

#[test]
fn todays_reader_reads_the_recorded_nats_messages() {
    replay("nats", |ibwatch, wire| {
        let server = Server::start("");
        let mut client = Client::connect(&server);
        let stream = json!({"name": "ibwatch-lab", "subjects": ["ibwatch.v1.lab.>"]});
        client.request(
            "$JS.API.STREAM.CREATE.ibwatch-lab",
            stream.to_string().as_bytes(),
        );
        let mut publish = |message: &Value| {
            let stored = client.request(
                json::text(&message["subject"]),
                message["body"].to_string().as_bytes(),
            );
            assert_eq!(stored["stream"], "ibwatch-lab", "{stored}");
        };
        let pulse = wire
            .iter()
            .position(|message| message["body"]["pulse"]["synced"] == true)
            .unwrap();
        wire[..pulse].iter().for_each(&mut publish);

        // A reader joins at a pulse, so repeat the first until it has.
        let mut reader = start_reader(ibwatch, &format!("watch --from {}", server.url()));
        eventually("the reader has synced", || {
            publish(&wire[pulse]);
            reader
                .within(Duration::from_millis(200), |event| {
                    event["event"] == "synced"
                })
                .is_some()
        });
        wire[pulse + 1..].iter().for_each(publish);
        printed(reader)
    });
}
