//! A daemon with a journal, a socket, metrics, a hook and a NATS stream.

use std::fs;
use std::process::Command;

use ibwatch_e2e::daemon::disk::{FULL, limited_in, set_limit};
use ibwatch_e2e::daemon::{Daemon, Home};
use ibwatch_lab::{Machine, Process};

/// The hook writes to another disk than the journal, so it lifts the daemon's limit.
const CONFIGURATION: &str = r#"
[[hook]]
name = "recorder"
command = ["sh", "-c", "ulimit -S -f unlimited; [ ! -s failing ] && cat >> fired"]
events = ["port_down", "port_up"]
hold = "500ms"
retries = 20
breaker_ports = 0
breaker_percent = 0
"#;

pub(crate) struct Watcher {
    pub(crate) daemon: Daemon,
    /// A client of its socket, which outlives each daemon.
    pub(crate) client: Process,
    pub(crate) home: Home,
    machine: Machine,
    url: String,
    /// On the size of its files.
    limit: Option<u64>,
}

impl Watcher {
    pub(crate) fn start(machine: Machine, url: String) -> Self {
        let home = Home::configured(CONFIGURATION);
        Self {
            daemon: Daemon::synced(command(&home, &machine, &url, None)),
            client: home.watch(""),
            home,
            machine,
            url,
            limit: None,
        }
    }

    /// Starts the daemon again, once its process has ended. A full disk is still full.
    pub(crate) fn restart(&mut self) {
        let command = command(&self.home, &self.machine, &self.url, self.limit);
        self.daemon = Daemon::listening(command);
    }

    pub(crate) fn set_hook_failing(&self, is_failing: bool) {
        let text = if is_failing { "yes" } else { "" };
        fs::write(self.home.path("failing"), text).expect("cannot write in the daemon's folder");
    }

    pub(crate) fn set_disk_full(&mut self, is_full: bool) {
        self.limit = is_full.then_some(FULL);
        if self.daemon.process.is_running() {
            set_limit(&self.daemon, self.limit);
        }
    }
}

fn command(home: &Home, machine: &Machine, url: &str, limit: Option<u64>) -> Command {
    let ibwatch = limited_in(machine.command("sh"), limit);
    home.daemon(ibwatch, &format!("--nats {url} --subnet lab"))
}
