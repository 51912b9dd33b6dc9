//! nats-server, unpacked and never installed.

use std::fs;
use std::net::Ipv4Addr;

use ibwatch_lab::{Process, unpack};
use tempfile::TempDir;

/// A server with JetStream, on a port of loopback that it has picked.
#[derive(Debug)]
pub struct Server {
    /// Its process.
    pub process: Process,
    /// Its port.
    pub port: u16,
    pub(super) host: Ipv4Addr,
    folder: TempDir,
}

impl Server {
    /// Starts one, with more lines for its configuration.
    pub fn start(configuration: &str) -> Self {
        Self::start_at(Ipv4Addr::LOCALHOST, configuration)
    }

    pub(super) fn start_at(host: Ipv4Addr, configuration: &str) -> Self {
        let folder = tempfile::tempdir().expect("cannot make a folder");
        let store = folder.path().join("store");
        let text = format!("jetstream {{ store_dir: {store:?} }}\n{configuration}\n");
        fs::write(folder.path().join("conf"), text).expect("cannot write the configuration");
        let (process, port) = Self::launch(&folder, host, -1);
        Self {
            process,
            port,
            host,
            folder,
        }
    }

    /// Starts it again on the same port, once its process has ended.
    pub fn restart(&mut self) {
        (self.process, _) = Self::launch(&self.folder, self.host, self.port.into());
    }

    /// Deletes all that it has stored, once its process has ended.
    pub fn wipe(&self) {
        fs::remove_dir_all(self.folder.path().join("store")).expect("cannot delete the store");
    }

    /// Its URL.
    pub fn url(&self) -> String {
        format!("nats://{}:{}", self.host, self.port)
    }

    fn launch(folder: &TempDir, host: Ipv4Addr, port: i32) -> (Process, u16) {
        let mut command = unpack(&["nats-server"]).command("nats-server");
        command.arg("--config").arg(folder.path().join("conf"));
        command.args(["--addr", &host.to_string(), "--port", &port.to_string()]);
        let mut process = Process::spawn(&mut command);
        let line = process.expect_stderr("Listening for client connections on");
        let port = line.rsplit(':').next().and_then(|port| port.parse().ok());
        process.expect_stderr("Server is ready");
        (process, port.expect("the line ends with the port"))
    }
}
