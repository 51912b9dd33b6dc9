//! The subscribers that are compared, each ready for Reports on a machine of its own.

use std::process::Command;
use std::time::Duration;

use ibwatch_e2e::watch;
use ibwatch_lab::{Lab, Machine, Notice, Pace, Process, artifacts, eventually};

use crate::bench::{client_node, machine};
use crate::measure::time_to_event;

/// The GID of a port that no fabric has, to which a number can be added.
pub(crate) const UNKNOWN_GID: u128 = 0xfe80 << 112 | 0x0bad_0000_0000;

/// `ibwatch-lite watch --json`.
pub(crate) fn lite_watch(machine: &Machine) -> Command {
    let mut command = machine.command(artifacts::executable("ibwatch-lite", "ibwatch-lite"));
    command.args(["watch", "--json"]);
    command
}

pub(crate) struct Contender<'a> {
    pub(crate) process: Process,
    pub(crate) machine: Machine,
    deaths: Deaths<'a>,
}

impl<'a> Contender<'a> {
    /// `ibwatch watch --json`, synced.
    pub(crate) fn ibwatch(lab: &'a Lab) -> Self {
        let machine = machine(lab);
        Self::new(lab, watch(&machine, ""), machine)
    }

    /// The same from `ibwatch-lite`.
    pub(crate) fn lite(lab: &'a Lab) -> Self {
        let machine = machine(lab);
        let (_, process) = time_to_event(&mut lite_watch(&machine), "synced");
        Self::new(lab, process, machine)
    }

    /// The client that does nothing but answer.
    pub(crate) fn echo(lab: &'a Lab) -> Self {
        let machine = machine(lab);
        let mut process = Process::spawn(machine.command(artifacts::echo()).arg("--quiet"));
        process.expect_event("subscribed");
        Self::new(lab, process, machine)
    }

    /// Debian's srp_daemon, which begins to listen a second after it has subscribed.
    pub(crate) fn srp_daemon(lab: &'a Lab) -> Self {
        let (process, machine) = lab.srp_daemon(client_node(lab));
        eventually("srp_daemon subscribes", || machine.counts().received >= 2);
        let mut daemon = Self::new(lab, process, machine);
        eventually("srp_daemon answers", || {
            daemon.report_deaths(1, Pace::OneAtATime)[0].is_some()
        });
        daemon
    }

    fn new(lab: &'a Lab, process: Process, machine: Machine) -> Self {
        Self {
            deaths: Deaths::new(lab, &machine),
            process,
            machine,
        }
    }

    /// Injects Reports of trap 65, each about another port, and gives the times of their answers.
    ///
    /// Each is a change that ibwatch must record and print, while srp_daemon only answers it.
    pub(crate) fn report_deaths(&mut self, count: usize, pace: Pace) -> Vec<Option<Duration>> {
        self.deaths.report(count, pace, || {})
    }
}

/// Injects Reports of trap 65 to one machine, each about another port that no fabric has.
pub(crate) struct Deaths<'a> {
    lab: &'a Lab,
    machine: Machine,
    next_gid: u128,
}

impl<'a> Deaths<'a> {
    pub(crate) fn new(lab: &'a Lab, machine: &Machine) -> Self {
        Self {
            lab,
            machine: machine.clone(),
            next_gid: UNKNOWN_GID,
        }
    }

    /// Returns the times of the answers. The last call of `sending` is just before the first Report.
    pub(crate) fn report(
        &mut self,
        count: usize,
        pace: Pace,
        mut sending: impl FnMut(),
    ) -> Vec<Option<Duration>> {
        let gids = (self.next_gid..).take(count);
        self.next_gid += count as u128;
        let notices = gids
            .map(|gid| Notice::about(65, gid))
            .inspect(|_| sending());
        self.lab.inject(
            client_node(self.lab),
            self.machine.last_qpn(),
            notices,
            pace,
        )
    }
}
