//! Debian's nats-server on loopback, and `ibwatch` on either side of it.

mod client;
mod server;

use std::path::PathBuf;
use std::process::Command;

use crate::ibwatch;
use ibwatch_lab::{Machine, Process, artifacts};
use tempfile::TempDir;

pub use self::client::Client;
pub use self::server::Server;

/// `ibwatch` on a host with no RDMA device, with arguments that are separated by spaces.
pub fn elsewhere(arguments: &str) -> Command {
    let mut command = Command::new(artifacts::ibwatch());
    command.args(arguments.split_whitespace());
    command
}

/// Starts `ibwatch watch --json --from` with a URL and any more arguments.
pub fn start_reader(from: &str) -> Process {
    Process::spawn(&mut elsewhere(&format!("watch --json --from {from}")))
}

/// Starts a reader, and waits until it has synced.
pub fn reader(from: &str) -> Process {
    let mut reader = start_reader(from);
    reader.expect_event("synced");
    reader
}

/// `ibwatch daemon`, with a folder of its own and nothing of this host's.
#[derive(Debug)]
pub struct Daemon {
    /// Its process.
    pub process: Process,
    command: Command,
    folder: TempDir,
}

impl Daemon {
    /// Starts one on a lab's machine that publishes the subnet `lab`.
    pub fn watching(machine: &Machine, url: &str) -> Self {
        Self::start(ibwatch(
            machine,
            &format!("daemon --nats {url} --subnet lab"),
        ))
    }

    /// Starts a command that runs `ibwatch daemon`.
    pub fn start(mut command: Command) -> Self {
        let folder = tempfile::tempdir_in("/tmp").expect("cannot make a folder");
        if !command.get_args().any(|argument| argument == "--config") {
            command.args(["--config", "/dev/null"]);
        }
        command.arg("--state-dir").arg(folder.path());
        command.arg("--socket").arg(folder.path().join("socket"));
        Self {
            process: Process::spawn(&mut command),
            command,
            folder,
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
        self.folder.path().join("socket")
    }
}
