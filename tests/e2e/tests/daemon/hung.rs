//! A log that nobody reads, a systemd that does not read, and a disk that hangs.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use ibwatch_e2e::daemon::{Daemon, Home, Upstream};
use ibwatch_e2e::nats::Server;
use ibwatch_e2e::{reader, without_rdma};
use ibwatch_lab::{TIMEOUT, Value, artifacts, eventually, succeed};
use serde_json::json;

use crate::{RECORDER, column, fired};

/// `ibwatch`, whose disk hangs while `home` has a file named `hang`.
fn on_hanging_disk(home: &Home) -> Command {
    let source = artifacts::workspace().join("tests/e2e/tests/daemon/hanging_disk.c");
    let library = home.path("hanging_disk.so");
    let mut compiler = Command::new("cc");
    succeed(
        compiler
            .args(["-shared", "-fPIC", "-o"])
            .args([&library, &source]),
    );
    let mut ibwatch = without_rdma("");
    ibwatch.env("LD_PRELOAD", library);
    ibwatch
}

/// Starts a daemon on three ports that notifies the returned socket.
fn start_under_systemd(home: &Home, ibwatch: Command) -> (Upstream, Daemon, UnixDatagram) {
    let systemd = UnixDatagram::bind(home.path("notify")).unwrap();
    systemd.set_read_timeout(Some(TIMEOUT)).unwrap();
    let mut command = home.daemon(ibwatch, "--from unix:upstream");
    command.env("NOTIFY_SOCKET", home.path("notify"));
    let (upstream, daemon) = Upstream::start_command(home, command, &[3]);
    (upstream, daemon, systemd)
}

/// The notifications up to the first that starts with `wanted`.
fn read_until(systemd: &UnixDatagram, wanted: &str) -> Vec<String> {
    let mut messages: Vec<String> = Vec::new();
    while !messages.last().is_some_and(|last| last.starts_with(wanted)) {
        assert!(messages.len() < 120, "no {wanted} in {messages:?}");
        let mut buffer = [0; 1024];
        let length = ibwatch_lab::uninterrupted(|| systemd.recv(&mut buffer)).unwrap();
        messages.push(String::from_utf8_lossy(buffer[..length].trim_ascii()).into());
    }
    messages
}

#[test]
fn a_log_or_a_systemd_that_does_not_read_stops_no_client_no_hook_and_no_exit() {
    let home = Home::configured(
        "[[hook]]\nname = 'flood'\nhold = 0\ntimeout = '5m'\n\
         command = ['sh', '-c', 'yes $(printf %01023d 0) | head -c 2000000; cat >> fired']",
    );
    let (mut upstream, mut daemon, systemd) = start_under_systemd(&home, without_rdma(""));
    let filler = UnixDatagram::unbound().unwrap();
    filler.set_nonblocking(true).unwrap();
    let mut client = home.connect().live();
    let mut flood = |daemon: &Daemon, port: u32| {
        daemon.process.pause_stderr(true);
        upstream.change("port_down", [port]);
        assert_eq!(client.expect("port_down")["guid"], Upstream::guid(port));
        eventually("the hook has run", || fired(&home).len() == port as usize);
        // The pump logs both of these.
        upstream.emit([
            r#""event":"gap","cause":"sa_silent""#,
            r#""event":"synced","ports":0,"changes":0,"blind_seconds":0.0"#,
        ]);
        client.expect("synced");
    };

    while filler.send_to(b"FILLER=1", home.path("notify")).is_ok() {}
    flood(&daemon, 1);
    eventually("the log counts as stuck", || {
        daemon.metric(r#"stuck{part="log"}"#) == Some(1.0)
    });
    assert_eq!(daemon.metric("synced"), Some(1.0));
    assert!(daemon.metric("log_lines_dropped_total") > Some(0.0));
    daemon.process.pause_stderr(false);
    daemon.process.expect_stderr("lines dropped: ");

    drop(systemd);
    flood(&daemon, 2);
    daemon.stop();
}

#[test]
fn while_the_disk_hangs_events_are_served_marked_and_afterwards_they_are_stored() {
    let server = Server::start("");
    let nats = format!("[nats]\nurl = '{}'\nsubnet = 'lab'", server.url());
    let home = Home::configured(&format!("{RECORDER}hold = 0\n{nats}"));
    let (mut upstream, daemon, systemd) = start_under_systemd(&home, on_hanging_disk(&home));
    let mut clients = [home.watch(""), reader(&server.url())];
    let mut connected = home.connect().live();
    fs::write(home.path("hang"), "").unwrap();
    for port in 1..=2 {
        upstream.change("port_down", [port]);
        for client in &mut clients {
            let death = client.expect_event("port_down");
            assert_eq!(death["guid"], Upstream::guid(port));
        }
        eventually("the hook has run", || fired(&home).len() == port as usize);
    }
    assert!(fired(&home).iter().all(|death| death["stored"] == false));
    assert_eq!(daemon.metric("journal_writable"), Some(0.0));
    read_until(&systemd, "STATUS=stuck: journal");
    read_until(&systemd, "WATCHDOG=1");
    assert_eq!(daemon.metric(r#"stuck{part="journal"}"#), Some(1.0));
    for client in &mut clients {
        client.expect_stderr(": journal");
    }
    assert_eq!(connected.expect("stuck")["parts"], json!(["journal"]));

    fs::remove_file(home.path("hang")).unwrap();
    eventually("the journal is written again", || {
        daemon.metric("journal_writable") == Some(1.0)
    });
    assert_eq!(connected.expect("stuck")["parts"], json!([]));
    let deaths = home.log("--event port_down,not_stored");
    assert_eq!(column(&deaths, "guid"), [1, 2].map(Upstream::guid));
}

#[test]
#[ignore = "slow: the disk hangs for 20 s"]
fn a_daemon_that_is_stuck_says_so_on_every_surface_and_recovers() {
    let server = Server::start("");
    let home = Home::configured(&format!("[nats]\nurl = '{}'\nsubnet = 'lab'", server.url()));
    let (mut upstream, daemon, systemd) = start_under_systemd(&home, on_hanging_disk(&home));
    let mut clients = [
        home.watch("node1"),
        reader(&format!("{} node1", server.url())),
    ];
    let mut connected = home.connect().live();
    fs::write(home.path("hang"), "").unwrap();
    // More events than may wait for the disk, in rounds that fit in the source's queue.
    let is_end = |line: &Value| line["event"] == "last" || line["reply"] == "error";
    let is_refused = (0..100).any(|_| {
        upstream.emit(
            [r#""event":"filler""#; 500]
                .into_iter()
                .chain([r#""event":"last""#]),
        );
        let end = std::iter::from_fn(|| connected.read()).find(is_end);
        end.unwrap()["code"] == "unavailable"
    });
    assert!(is_refused);
    upstream.change("port_down", [1]);

    read_until(&systemd, "STATUS=stuck: events");
    assert_eq!(clients[0].expect_event("gap")["cause"], "daemon_lost");
    assert_eq!(clients[1].expect_event("gap")["cause"], "watchers_lost");
    let mut new = home.connect();
    new.send(r#"{"v":1,"request":"watch"}"#);
    let replies = new.read_until("error");
    assert_eq!(column(&replies, "reply"), ["hello", "error"]);
    assert_eq!(replies[1]["code"], "unavailable");
    home.run("wait node1 --up --from unix:socket --timeout 2000", 3);
    new = home.connect();
    new.send(r#"{"v":1,"request":"status"}"#);
    assert_eq!(new.expect("status")["report"]["state"], "unknown");
    let series = ["synced", r#"ports{state="up"}"#, r#"stuck{part="events"}"#];
    assert_eq!(
        series.map(|name| daemon.metric(name)),
        [0.0, 0.0, 1.0].map(Some)
    );

    fs::remove_file(home.path("hang")).unwrap();
    let meanwhile = read_until(&systemd, "WATCHDOG=1");
    let status = meanwhile
        .iter()
        .rfind(|message| message.starts_with("STATUS="));
    assert!(
        status.is_some_and(|status| !status.contains("events")),
        "{meanwhile:?}"
    );
    for client in &mut clients {
        assert_eq!(client.expect_event("port_down")["guid"], Upstream::guid(1));
    }
    eventually("it has caught up", || daemon.metric("synced") == Some(1.0));
    let states: Vec<_> = home.states().into_values().collect();
    assert_eq!(states, ["down", "up", "up"]);
}
