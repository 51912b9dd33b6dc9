//! Starts DPU agents, and readers of them, for tests.

use std::net::SocketAddr;
use std::process::Command;

use ibwatch_lab::{Machine, Process, artifacts};

use crate::{reader, without_rdma};

/// A running `ibwatch-dpu`.
#[derive(Debug)]
pub struct Agent {
    /// The program.
    pub process: Process,
    /// Where it listens.
    pub address: SocketAddr,
}

impl Agent {
    /// Starts this machine's build on a free port of loopback, and waits until it has synced.
    pub fn start(machine: &Machine) -> Self {
        Self::spawn(&mut Self::command(machine)).synced()
    }

    /// The command for this machine's build.
    pub fn command(machine: &Machine) -> Command {
        machine.command(artifacts::executable("ibwatch-dpu", "ibwatch-dpu"))
    }

    /// Runs any build on a free port of loopback, and waits until it listens.
    pub fn spawn(command: &mut Command) -> Self {
        let mut process = Process::spawn(command.arg("--listen=127.0.0.1:0"));
        let line = process.expect_stderr("listening on ");
        let address = line
            .rsplit(' ')
            .next()
            .and_then(|address| address.parse().ok());
        let address = address.expect("the line ends with an address");
        Self { process, address }
    }

    /// Waits until it has synced.
    #[must_use]
    pub fn synced(mut self) -> Self {
        self.process.expect_stderr("synced");
        self
    }
}

/// Starts `ibwatch ARGUMENTS --from dpu:ADDRESS`, where there is no RDMA device.
pub fn read(address: SocketAddr, arguments: &str) -> Process {
    Process::spawn(&mut without_rdma(&format!(
        "{arguments} --from=dpu:{address}"
    )))
}

/// Starts `ibwatch watch --json` on an agent, and waits until it has caught up.
pub fn watch(address: SocketAddr) -> Process {
    reader(&format!("dpu:{address}"))
}
