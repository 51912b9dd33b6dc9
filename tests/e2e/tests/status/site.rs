//! A fabric, and the commands that read it from a port or through a daemon.

use std::process::Command;

use ibwatch_e2e::daemon::{Daemon, Home};
use ibwatch_e2e::{column, ibwatch, text};
use ibwatch_lab::{Lab, Machine, PortId, Process, Topology, Value, eventually};

/// Long enough for any reading on an overloaded machine.
pub(crate) const PATIENT: &str = "--timeout 60000";

pub(crate) struct Site {
    pub(crate) lab: Lab,
    pub(crate) home: Home,
}

/// GPU servers with eight rails at 4x HDR.
pub(crate) fn servers(count: usize) -> Topology {
    Topology::eight_rails(count).with_rate("4xHDR")
}

impl Site {
    pub(crate) fn on(topology: Topology) -> Self {
        Self {
            lab: Lab::start(topology),
            home: Home::default(),
        }
    }

    /// The node at which commands run, which is not the SM's.
    pub(crate) fn node(&self) -> &str {
        &self.lab.topology().adapters().nth(1).unwrap().name
    }

    pub(crate) fn machine(&self) -> Machine {
        self.lab.machine(self.node())
    }

    /// Starts a daemon, and waits until it has synced.
    pub(crate) fn daemon(&self, arguments: &str) -> Daemon {
        Daemon::synced(self.home.daemon(ibwatch(&self.machine(), ""), arguments))
    }

    /// A command that asks the SA itself.
    pub(crate) fn direct(&self, arguments: &str) -> Command {
        ibwatch(&self.machine(), &format!("{arguments} {PATIENT}"))
    }

    /// A command that reads the daemon, on a host without RDMA.
    pub(crate) fn relayed(&self, arguments: &str) -> Command {
        self.home
            .command(&format!("{arguments} --from unix:socket {PATIENT}"))
    }

    /// The command in both ways.
    pub(crate) fn both(&self, arguments: &str) -> [Command; 2] {
        [self.direct(arguments), self.relayed(arguments)]
    }

    /// The switch and the port into which an adapter is plugged.
    pub(crate) fn switch_port(&self, adapter: &str) -> (&str, u8) {
        let cable = &self.lab.topology().node(adapter).cables[0];
        (&cable.peer, cable.peer_port)
    }
}

/// Runs `status --json`, and checks that its exit status is that of its state.
#[track_caller]
pub(crate) fn report(command: &mut Command) -> Value {
    let mut process = Process::spawn(command);
    let code = process.wait().code();
    let [report] = <[Value; 1]>::try_from(process.events()).expect("it prints one object");
    let expected = match text(&report["state"]) {
        "healthy" => 0,
        "problem" => 1,
        _ => 3,
    };
    assert_eq!(code, Some(expected), "{report}");
    report
}

/// Repeats `status --json` until it is sure that the problems are of these kinds, and gives them.
#[track_caller]
pub(crate) fn await_problems(command: &mut Command, expected: &[&str]) -> Vec<Value> {
    let mut last = Value::Null;
    eventually(&format!("the problems are {expected:?}"), || {
        let next = report(command);
        if last.is_null() || kinds(&next) != kinds(&last) {
            println!("{next}");
        }
        last = next;
        last["state"] != "unknown" && kinds(&last) == expected
    });
    problems(&last).into()
}

pub(crate) fn problems(report: &Value) -> &[Value] {
    report["problems"].as_array().unwrap()
}

pub(crate) fn kinds(report: &Value) -> Vec<String> {
    column(problems(report), "kind")
}

/// The output of a command that must end with this status.
#[track_caller]
pub(crate) fn output(mut command: Command, status: i32) -> String {
    Process::run(&mut command, status).stdout()
}

/// The rows of a command that must succeed.
#[track_caller]
pub(crate) fn rows(command: &mut Command) -> Vec<Value> {
    Process::run(command, 0).events()
}

/// The ends of the cable in a row or an event, the switch's first.
pub(crate) fn ends(row: &Value) -> [PortId; 2] {
    ["switch", "peer"].map(|end| {
        let guid = text(&row[format!("{end}_guid")]).trim_start_matches("0x");
        let port = row[format!("{end}_port")].as_u64().unwrap();
        (u64::from_str_radix(guid, 16).unwrap(), port as u8)
    })
}

/// The rate in a row or an event, as in `4xHDR`.
pub(crate) fn rate(row: &Value) -> String {
    [text(&row["width"]), text(&row["speed"])].concat()
}
