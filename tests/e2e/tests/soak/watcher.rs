//! A daemon with a journal, a socket, metrics, a hook and a NATS stream.

use std::process::Command;

use ibwatch_e2e::daemon::{Daemon, Home};
use ibwatch_lab::{Machine, Process, artifacts};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

/// The hook writes to another disk than the journal, so it lifts the daemon's limit.
const CONFIGURATION: &str = r#"
[[hook]]
name = "recorder"
command = ["sh", "-c", "ulimit -S -f unlimited; cat >> fired"]
events = ["port_down", "port_up"]
hold = "500ms"
breaker_ports = 0
breaker_percent = 0
"#;

/// Less than any write to the journal reaches, and more than a hook's input, a file in memory.
const FULL_AT: u64 = 4096;

pub(crate) struct Watcher {
    pub(crate) daemon: Daemon,
    /// A client of its socket, which outlives each daemon.
    pub(crate) client: Process,
    pub(crate) home: Home,
    machine: Machine,
    url: String,
    is_disk_full: bool,
}

impl Watcher {
    pub(crate) fn start(machine: Machine, url: String) -> Self {
        let home = Home::configured(CONFIGURATION);
        Self {
            daemon: Daemon::synced(command(&home, &machine, &url)),
            client: home.watch(""),
            home,
            machine,
            url,
            is_disk_full: false,
        }
    }

    /// Starts the daemon again, once its process has ended. A full disk is full again as soon as
    /// it has opened its journal.
    pub(crate) fn restart(&mut self) {
        self.daemon = Daemon::listening(command(&self.home, &self.machine, &self.url));
        self.set_disk_full(self.is_disk_full);
    }

    /// A limit on the size of files refuses writes as a full disk does, and needs no privilege.
    pub(crate) fn set_disk_full(&mut self, is_full: bool) {
        self.is_disk_full = is_full;
        if self.daemon.process.is_running() {
            let limit = Rlimit {
                current: is_full.then_some(FULL_AT),
                maximum: None,
            };
            let pid = Pid::from_raw(self.daemon.process.id() as i32);
            prlimit(pid, Resource::Fsize, limit).expect("cannot limit the daemon's files");
        }
    }
}

fn command(home: &Home, machine: &Machine, url: &str) -> Command {
    let mut shell = machine.command("sh");
    shell.args(["-c", r#"trap '' XFSZ; exec "$0" "$@""#]);
    shell.arg(artifacts::ibwatch());
    home.daemon(shell, &format!("--nats {url} --subnet lab"))
}
