//! Debian's nats-server on loopback, and `ibwatch` on either side of it.

mod client;
mod cluster;
mod server;

use std::path::PathBuf;
use std::process::Command;

use ibwatch_lab::{Machine, Process, artifacts};

pub use self::client::Client;
pub use self::cluster::Cluster;
pub use self::server::Server;
use crate::daemon::Home;
use crate::without_rdma;

/// An `ibwatch daemon` that publishes to NATS or reads from it.
///
/// Starting one waits for nothing, since it may never sync.
#[derive(Debug)]
pub struct Daemon {
    /// Its process.
    pub process: Process,
    command: Command,
    home: Home,
}

impl Daemon {
    /// Starts one on a lab's machine that publishes the subnet `lab`.
    pub fn watching(machine: &Machine, url: &str) -> Self {
        Self::spawn(
            machine.command(artifacts::ibwatch()),
            &format!("--nats {url} --subnet lab"),
        )
    }

    /// Starts one with its source in `arguments`.
    pub fn start(arguments: &str) -> Self {
        Self::spawn(without_rdma(""), arguments)
    }

    fn spawn(ibwatch: Command, arguments: &str) -> Self {
        let home = Home::default();
        let mut command = home.daemon(ibwatch, arguments);
        Self {
            process: Process::spawn(&mut command),
            command,
            home,
        }
    }

    /// Starts it again, on the same journal.
    pub fn restart(&mut self) {
        self.process = Process::spawn(&mut self.command);
    }

    /// Waits until it publishes, and gives its name as a watcher.
    pub fn await_publishing(&mut self) -> String {
        let line = self.process.expect_stderr("publishing the subnet");
        line.rsplit(' ').next().unwrap_or_default().into()
    }

    /// Its socket.
    pub fn socket(&self) -> PathBuf {
        self.home.path("socket")
    }
}
