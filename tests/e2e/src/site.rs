//! A cluster of 8-rail servers under the real OpenSM, with a daemon that jobs can read.

use std::process::Command;
use std::thread;
use std::time::Duration;

use ibwatch_lab::{Lab, Machine, Process, Topology};

use crate::daemon::{Daemon, Home};

/// The servers are `gpu000` and so on. OpenSM runs on `host0`, and the daemon on `host1`.
#[derive(Debug)]
pub struct JobSite {
    daemon: Option<Daemon>,
    /// The daemon's socket and state, and room for a job's files.
    pub home: Home,
    machine: Machine,
    /// The fabric.
    pub lab: Lab,
}

impl JobSite {
    /// Starts the fabric and the daemon, and waits until that has synced.
    pub fn start(servers: usize) -> Self {
        let lab = Lab::start(Topology::eight_rails(servers));
        let (machine, home) = (lab.machine("host1"), Home::default());
        let daemon = Some(home.start_on(&machine));
        Self {
            daemon,
            home,
            machine,
            lab,
        }
    }

    /// `ibwatch run` on the daemon's socket, with these options. Add the command to it.
    pub fn run(&self, options: &str) -> Command {
        self.home.command(&format!(
            "run --from unix:socket --timeout 60000 {options} --"
        ))
    }

    /// Pulls every cable of a server.
    pub fn unlink_server(&self, server: &str) {
        (0..8).for_each(|rail| self.lab.unlink(&format!("{server}-{rail}")));
    }

    /// Puts them back, and waits until the daemon knows.
    pub fn relink_server(&self, server: &str) {
        for rail in 0..8 {
            self.lab.relink(&format!("{server}-{rail}"));
        }
        (0..8).for_each(|rail| self.await_state(&format!("{server}-{rail}"), "up"));
    }

    /// Waits until the daemon has a node as `up` or `down`.
    pub fn await_state(&self, node: &str, state: &str) {
        let guid = self.lab.guid_text(node);
        let wait = format!("wait {guid} --{state} --for 50s --from unix:socket --timeout 50000");
        Process::run(&mut self.home.command(&wait), 0);
    }

    /// All that must not end a job of `peer`: a flap of 5 s on one of its rails, the death of
    /// `bystander`, a restart of the daemon, and a failover of the SM. Each is over on return.
    pub fn disturb(&mut self, peer: &str, bystander: &str) {
        let rail = format!("{peer}-3");
        self.lab.unlink(&rail);
        self.await_state(&rail, "down");
        thread::sleep(Duration::from_secs(5));
        self.lab.relink(&rail);
        self.await_state(&rail, "up");

        self.unlink_server(bystander);
        self.await_state(&format!("{bystander}-7"), "down");

        self.daemon.take().expect("it runs").stop();
        self.daemon = Some(self.home.start_on(&self.machine));

        let mut watch = self.home.watch("");
        self.lab.start_sm_at("host2", 0);
        self.lab.kill_sm_at("host0");
        self.lab.wait_for_master("host2");
        watch.expect_event("gap");
        watch.expect_event("synced");
    }
}
