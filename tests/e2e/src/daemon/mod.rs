//! A daemon in a folder of its own, its clients, and a scripted source of events for it.

mod connection;
pub mod disk;
mod upstream;

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use ibwatch_lab::{Machine, Process, TIMEOUT, Value, artifacts};
use tempfile::TempDir;

pub use self::connection::Connection;
pub use self::upstream::Upstream;
use crate::{reader, text, without_rdma};

/// The state folder, socket and configuration of a daemon. They are kept when it restarts.
#[derive(Debug)]
pub struct Home(TempDir);

impl Default for Home {
    fn default() -> Self {
        Self::configured("")
    }
}

impl Home {
    /// A home whose daemons read this configuration.
    pub fn configured(toml: &str) -> Self {
        // Short enough for the path of a socket.
        let home = Self(TempDir::with_prefix_in("ibwatch-", "/tmp").expect("cannot make a folder"));
        fs::write(home.path("ibwatch.toml"), toml).expect("cannot write the configuration");
        home
    }

    /// A file in it. The daemon's are `socket`, and `state/journal.db`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The content of a file in it, or an empty string.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Adds the daemon's arguments, and then `arguments`, to a command that runs `ibwatch`.
    pub fn daemon(&self, mut ibwatch: Command, arguments: &str) -> Command {
        let fixed = "daemon --config ibwatch.toml --state-dir state --socket socket \
                     --metrics-listen 127.0.0.1:0 --ibdiag-conf /dev/null";
        ibwatch
            .current_dir(self.0.path())
            .env_remove("NOTIFY_SOCKET");
        ibwatch.args(fixed.split_whitespace().chain(arguments.split_whitespace()));
        ibwatch
    }

    /// Starts the daemon on a machine, and waits until it has synced.
    pub fn start_on(&self, machine: &Machine) -> Daemon {
        Daemon::synced(self.daemon(machine.command(artifacts::ibwatch()), ""))
    }

    /// Starts the daemon with a source in `arguments`, and waits until it has synced.
    pub fn start(&self, arguments: &str) -> Daemon {
        Daemon::synced(self.daemon(without_rdma(""), arguments))
    }

    /// `ibwatch` with these arguments, on a host without RDMA, run from this folder.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = without_rdma(arguments);
        command.current_dir(self.0.path());
        command
    }

    /// Runs a [`command`](Self::command) to its end, and checks its exit status.
    #[track_caller]
    pub fn run(&self, arguments: &str, status: i32) -> Process {
        Process::run(&mut self.command(arguments), status)
    }

    /// Starts `watch --json` on the socket with more arguments, and waits until it has synced.
    pub fn watch(&self, arguments: &str) -> Process {
        reader(&format!(
            "unix:{} {arguments}",
            self.path("socket").display()
        ))
    }

    /// The output of `log --json` with more arguments.
    #[track_caller]
    pub fn log(&self, arguments: &str) -> Vec<Value> {
        self.run(&format!("log --json --state-dir state {arguments}"), 0)
            .events()
    }

    /// The state of each port, by GUID, as `nodes` gets it from the daemon.
    pub fn states(&self) -> BTreeMap<String, String> {
        let rows = self
            .run("nodes --json --from unix:socket --timeout 60000", 0)
            .events();
        rows.iter()
            .map(|row| (text(&row["guid"]).into(), text(&row["state"]).into()))
            .collect()
    }

    /// A raw connection to the socket.
    pub fn connect(&self) -> Connection {
        Connection::connect(&self.path("socket"))
    }
}

/// A running daemon.
#[derive(Debug)]
pub struct Daemon {
    /// Its process.
    pub process: Process,
    /// The address of its metrics.
    pub address: String,
}

impl Daemon {
    /// Starts a command from [`Home::daemon`], and waits until it listens.
    pub fn listening(mut command: Command) -> Self {
        let mut process = Process::spawn(&mut command);
        let line = process.expect_stderr("metrics are at");
        let address = line.split('/').nth(2).expect("the line has a URL").into();
        process.expect_stderr("listening on");
        Self { process, address }
    }

    /// Starts it, and waits until it has synced.
    pub fn synced(command: Command) -> Self {
        let mut daemon = Self::listening(command);
        daemon.process.expect_stderr("is synced");
        daemon
    }

    /// Stops it with SIGTERM, and checks that it exits with status 0.
    #[track_caller]
    pub fn stop(mut self) {
        assert_eq!(self.process.terminate().code(), Some(0));
    }

    /// The page of metrics.
    pub fn scrape(&self) -> String {
        get(&self.address, "/metrics").expect("the metrics are not served")
    }

    /// The value of a series, named as on the page but without `ibwatch_`.
    pub fn metric(&self, series: &str) -> Option<f64> {
        let prefix = format!("ibwatch_{series} ");
        self.scrape()
            .lines()
            .find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
    }

    /// `ibwatch_port_up` of one port.
    pub fn port_up(&self, guid: &str) -> Option<f64> {
        self.metric(&format!("port_up{{guid=\"{guid}\"}}"))
    }
}

/// The body of a successful HTTP GET.
pub fn get(address: &str, path: &str) -> Option<String> {
    let mut stream = TcpStream::connect(address).ok()?;
    stream.set_read_timeout(Some(TIMEOUT)).ok()?;
    stream
        .write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
        .ok()?;
    let mut response = String::new();
    stream.read_to_string(&mut response).ok()?;
    let (head, body) = response.split_once("\r\n\r\n")?;
    (head.split(' ').nth(1) == Some("200")).then(|| body.into())
}
