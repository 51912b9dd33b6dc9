//! A scripted daemon, from which the real one takes whatever events a test needs, at any rate.

use std::fmt::Write;
use std::os::unix::net::UnixListener;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ibwatch_lab::succeed;

use super::{Connection, Daemon, Home};

/// The far end of a daemon's `--from`. Its ports are numbered from 1, and named `nodeN HCA-1`.
#[derive(Debug)]
pub struct Upstream {
    connection: Arc<Mutex<Connection>>,
    seq: u64,
    /// The time of the events from now on.
    pub time: String,
    /// Their device, at first `up0`.
    pub device: String,
}

impl Upstream {
    /// Starts a daemon on a synced fabric of `ports` ports, which are all up.
    pub fn start(home: &Home, ports: u32) -> (Self, Daemon) {
        Self::start_with(home, crate::without_rdma(""), ports)
    }

    /// The same, with `ibwatch` as [`Home::daemon`] takes it.
    pub fn start_with(home: &Home, ibwatch: Command, ports: u32) -> (Self, Daemon) {
        Self::start_command(home, home.daemon(ibwatch, "--from unix:upstream"), &[ports])
    }

    /// The same, with a command from [`Home::daemon`] that has `--from unix:upstream`, and the
    /// number of ports on each subnet. Their devices are `up0`, `up1` and so on.
    pub fn start_command(home: &Home, command: Command, subnets: &[u32]) -> (Self, Daemon) {
        let subnets = subnets.to_vec();
        let _ = std::fs::remove_file(home.path("upstream"));
        let listener = UnixListener::bind(home.path("upstream")).expect("cannot listen");
        let script = thread::spawn(move || {
            let mut connection = Connection::new(listener.accept().expect("cannot accept").0);
            connection
                .send(r#"{"reply":"hello","v":1,"version":"9","journal":"j","simulated":false}"#);
            connection.read().expect("the daemon asks for the stream");
            connection.send(r#"{"reply":"state","seq":0}"#);
            let connection = Arc::new(Mutex::new(connection));
            let mut upstream = Self {
                connection,
                seq: 0,
                time: now(),
                device: "up0".into(),
            };
            let row = |n| {
                format!(
                    r#""event":"port_state",{},"type":"ca","state":"up""#,
                    port(n)
                )
            };
            let mut numbers = 1..;
            for (subnet, ports) in subnets.into_iter().enumerate() {
                upstream.device = format!("up{subnet}");
                upstream.emit([r#""event":"subscribed","sm_lid":1,"traps":[65535]"#]);
                upstream.emit(numbers.by_ref().take(ports as usize).map(row));
                upstream.emit([r#""event":"synced","ports":0,"changes":0,"blind_seconds":0.0"#]);
            }
            upstream.device = "up0".into();
            upstream.send(r#"{"reply":"live","seq":0}"#);
            upstream.keep_alive();
            upstream
        });
        let daemon = Daemon::synced(command);
        (script.join().expect("the script failed"), daemon)
    }

    /// Sends events, each given as its own fields.
    pub fn emit(&mut self, events: impl IntoIterator<Item = impl std::fmt::Display>) {
        let mut text = String::new();
        for fields in events {
            self.seq += 1;
            let (seq, time, device) = (self.seq, &self.time, &self.device);
            let _ = writeln!(
                text,
                r#"{{"v":1,"seq":{seq},"time":"{time}","device":"{device}","port":1,{fields}}}"#
            );
        }
        self.send(text.trim_end());
    }

    fn send(&self, text: &str) {
        self.connection.lock().expect("no sender panics").send(text);
    }

    /// Sends a keep-alive each second, so that the daemon does not take a slow test for a hung source.
    fn keep_alive(&self) {
        let connection = Arc::downgrade(&self.connection);
        thread::spawn(move || {
            while let Some(connection) = connection.upgrade() {
                connection
                    .lock()
                    .expect("no sender panics")
                    .send(r#"{"reply":"alive","seq":0}"#);
                drop(connection);
                thread::sleep(Duration::from_secs(1));
            }
        });
    }

    /// Sends `port_up` or `port_down` for some ports.
    pub fn change(&mut self, kind: &str, ports: impl IntoIterator<Item = u32>) {
        let change = |n| format!(r#""event":"{kind}","source":"report",{}"#, port(n));
        self.emit(ports.into_iter().map(change));
    }

    /// Sends a host's `incident` in this state, for each pair of an id and the host's port.
    pub fn incidents(&mut self, state: &str, incidents: impl IntoIterator<Item = (u32, u32)>) {
        self.emit(incidents.into_iter().map(|(id, port)| {
            let guid = Self::guid(port);
            format!(
                r#""event":"incident","id":{id},"kind":"host","state":"{state}","summary":"host node{port} down","hosts":["node{port}"],"guids":["{guid}"]"#
            )
        }));
    }

    /// The GUID of a port.
    pub fn guid(port: u32) -> String {
        format!("{port:#018x}")
    }
}

fn port(n: u32) -> String {
    let (guid, name) = (Upstream::guid(n), format!("node{n} HCA-1"));
    let gid = format!("fe80::{:x}:{:x}", n >> 16, n & 0xffff);
    format!(r#""gid":"{gid}","guid":"{guid}","lid":{n},"name":"{name}""#)
}

fn now() -> String {
    succeed(Command::new("date").args(["-u", "+%FT%TZ"]))
        .trim()
        .into()
}
