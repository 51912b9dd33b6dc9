//! The same answer from every source, and an honest one from a source that is lost.

use std::os::unix::net::UnixListener;
use std::process::Command;
use std::thread;

use ibwatch_e2e::daemon::{Connection, Home, Upstream};
use ibwatch_e2e::dpu::Agent;
use ibwatch_e2e::nats::Server;
use ibwatch_e2e::without_rdma;
use ibwatch_lab::{Value, eventually, succeed};
use serde_json::json;

use crate::site::{PATIENT, Site, await_problems, kinds, report, rows, servers};

/// Only a source with a history knows when a problem began.
fn timeless(mut report: Value) -> Value {
    for problem in report["problems"].as_array_mut().unwrap() {
        problem["since"].take();
    }
    report
}

#[test]
fn a_port_a_daemon_a_dpu_and_nats_give_the_same_answer() {
    let site = Site::on(servers(6));
    let (leaf, port) = site.switch_port("gpu004-1");
    site.lab.set_width(leaf, port, 1);
    site.lab.unlink("gpu002-5");
    site.lab.sweep();
    let server = Server::start("");
    let mut daemon = site.daemon(&format!("--nats {} --subnet lab", server.url()));
    let agent = Agent::start(&site.lab.machine("host2"));
    let socket = site.home.path("socket");

    let status = timeless(report(&mut site.direct("status --json")));
    assert_eq!(kinds(&status), ["rail_missing", "degraded"]);
    let links = rows(&mut site.direct("links --json"));
    for source in [
        format!("unix:{}", socket.display()),
        format!("dpu:{}", agent.address),
        server.url(),
    ] {
        let command =
            |arguments| without_rdma(&format!("{arguments} --json --from {source} {PATIENT}"));
        await_problems(&mut command("status"), &["rail_missing", "degraded"]);
        assert_eq!(timeless(report(&mut command("status"))), status, "{source}");
        assert_eq!(rows(&mut command("links")), links, "{source}");
    }

    // A socket on which nobody listens leaves the port to ask.
    daemon.process.kill();
    let mut fallback = site.direct("status --json");
    assert_eq!(
        timeless(report(fallback.env("IBWATCH_SOCKET", &socket))),
        status
    );
    let lost = report(&mut site.relayed("status --json"));
    assert_eq!(
        [&lost["state"], &lost["synced"]],
        [&json!("unknown"), &json!(false)]
    );
}

#[test]
fn a_daemon_that_does_not_know_the_request_is_judged_from_its_stream() {
    let home = Home::default();
    let listener = UnixListener::bind(home.path("socket")).unwrap();
    let released = thread::spawn(move || {
        let accept = |request: &str| {
            let mut connection = Connection::new(listener.accept().unwrap().0);
            connection.send(
                r#"{"reply":"hello","v":1,"version":"0.1.0","journal":"j","simulated":false}"#,
            );
            assert_eq!(connection.read().unwrap()["request"], request);
            connection
        };
        accept("status")
            .send(r#"{"reply":"error","code":"bad_request","message":"unknown variant"}"#);
        let mut stream = accept("watch");
        stream.send(r#"{"reply":"state","seq":0}"#);
        let port = |n, state| {
            format!(
                r#""event":"port_state","gid":"fe80::{n}","guid":"0x{n}","lid":{n},"name":"node{n} HCA-1","type":"ca","state":"{state}""#
            )
        };
        let synced = r#""event":"synced","ports":1,"changes":0,"blind_seconds":0.0"#.into();
        for fields in [port(1, "up"), port(2, "down"), synced] {
            stream.send(format!(r#"{{"v":1,"seq":0,"time":"2026-01-01T00:00:00Z","device":"mlx5_0","port":1,{fields}}}"#));
        }
        stream.send(r#"{"reply":"live","seq":0}"#);
        stream
    });
    let report = report(&mut home.command(&format!("status --json --from unix:socket {PATIENT}")));
    assert_eq!(
        (kinds(&report), &report["ports"]["up"]),
        (vec!["host_down".into()], &json!(1))
    );
    released.join().unwrap();
}

#[test]
fn only_a_gap_that_can_hide_a_flap_makes_its_count_a_lower_bound() {
    let home = Home::default();
    let (mut upstream, _daemon) = Upstream::start(&home, 2);
    let [switch, peer] = [1, 2].map(Upstream::guid);
    let cable =
        format!(r#""switch_guid":"{switch}","switch_port":1,"peer_guid":"{peer}","peer_port":1"#);
    // A gap ends when the daemon reads its end, so only its beginning can be given.
    let mut doubts_after_gap_from = |start: &str| {
        let time = succeed(Command::new("date").args(["-u", "-d", start, "+%FT%T.%6NZ"]));
        upstream.time = time.trim().into();
        upstream.emit([r#""event":"gap","cause":"daemon_stopped""#]);
        upstream.emit([r#""event":"synced","ports":2,"changes":0,"blind_seconds":0.0"#]);
        upstream
            .emit(["cable_down", "cable_up"].map(|kind| format!(r#""event":"{kind}",{cable}"#)));
        let period = format!("--since {}", upstream.time);
        eventually("the failure is stored", || {
            let events = home.log(&format!("{period} --event cable_up"));
            events.iter().any(|event| event["time"] == *upstream.time)
        });
        let flaps = home.run(&format!("flaps --json --state-dir state {period}"), 0);
        flaps.events()[0]["doubts"].clone()
    };
    eventually("a gap has been short, and left the count exact", || {
        doubts_after_gap_from("now") == json!([])
    });
    assert_eq!(doubts_after_gap_from("10 seconds ago"), json!(["gap"]));
}
