//! A simulated fabric, its cables, and the machines attached to it.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ibwatch_lab_wire::config::DEFAULT_PREFIX;
use tempfile::TempDir;

use crate::losses::Losses;
use crate::simulator::Simulator;
use crate::sm::{DEFAULT_PARTITIONS, Manager};
use crate::{Client, Device, Machine, Port, Quirks, Subscription, Topology, Wire, scratch_folder};

/// How often the machines' ports are compared with the simulator's.
const PORT_POLL: Duration = Duration::from_millis(25);

/// How a [`Lab`] starts.
#[derive(Clone, Debug)]
pub struct Options {
    /// Whether OpenSM is started at the first adapter. It is by default.
    pub start_sm: bool,
    /// Whether an unanswered Report is sent three more times, 200 ms apart, as the kernel does.
    /// It is by default; a benchmark that counts first answers turns it off.
    pub retransmit_reports: bool,
    /// More lines for `opensm.conf`.
    pub opensm_conf: String,
    /// The first `partitions.conf`. By default all ports are full members of the default partition.
    pub partitions: String,
    /// Limits of NVIDIA's subnet manager. [`Lab::tool_counts`] counts the requests that they stop
    /// as lost.
    pub quirks: Quirks,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            start_sm: true,
            retransmit_reports: true,
            opensm_conf: String::new(),
            partitions: DEFAULT_PARTITIONS.into(),
            quirks: Quirks::default(),
        }
    }
}

/// What the lab shares with the thread that keeps its machines' ports up to date.
#[derive(Debug)]
struct Fabric {
    simulator: Simulator,
    machines: Mutex<Vec<Machine>>,
}

impl Fabric {
    fn refresh_ports(&self) -> io::Result<()> {
        self.simulator.reap()?;
        lock(&self.machines)
            .iter()
            .try_for_each(|machine| machine.refresh(&self.simulator))
    }
}

/// ibsim with a fabric, and Debian's OpenSM managing it.
///
/// Nodes are named as in the [`Topology`]. ibsim has room for ten clients: each OpenSM, QP, tool
/// and [`Client`] takes one, srp_daemon takes two, and the lab needs one for itself.
#[derive(Debug)]
pub struct Lab {
    pub(crate) options: Options,
    topology: Topology,
    managers: Mutex<Vec<Manager>>,
    monitor: Option<(Sender<()>, JoinHandle<()>)>,
    fabric: Arc<Fabric>,
    default_machines: Mutex<HashMap<String, Machine>>,
    pub(crate) losses: Mutex<Losses>,
    folder: TempDir,
}

impl Lab {
    /// Starts the simulator and OpenSM, and waits until the subnet is up.
    pub fn start(topology: Topology) -> Self {
        Self::start_with(topology, Options::default())
    }

    /// Like [`start`](Self::start), with options.
    pub fn start_with(topology: Topology, options: Options) -> Self {
        let folder = scratch_folder();
        let fabric = Arc::new(Fabric {
            simulator: Simulator::start(&topology, folder.path()),
            machines: Mutex::default(),
        });
        let (stop, stopped) = mpsc::channel();
        let monitored = fabric.clone();
        let monitor = thread::spawn(move || {
            while stopped.recv_timeout(PORT_POLL) == Err(RecvTimeoutError::Timeout) {
                monitored
                    .refresh_ports()
                    .expect("the lab cannot read its ports from ibsim");
            }
        });
        let lab = Self {
            options,
            topology,
            managers: Mutex::default(),
            monitor: Some((stop, monitor)),
            fabric,
            default_machines: Mutex::default(),
            losses: Mutex::default(),
            folder,
        };
        lab.write_partitions(&lab.options.partitions);
        if lab.options.start_sm {
            lab.start_sm();
        }
        lab
    }

    /// The fabric.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// A private folder, which is deleted with the lab.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The GUID of an adapter's first port, or of a switch.
    pub fn guid(&self, node: &str) -> u64 {
        u64::from_str_radix(&self.port_words(node)[0], 16)
            .expect("a port's line begins with its GUID")
    }

    /// The [GUID](Self::guid) as `0x` and 16 digits.
    pub fn guid_text(&self, node: &str) -> String {
        format!("{:#018x}", self.guid(node))
    }

    /// That port's GID.
    pub fn gid(&self, node: &str) -> u128 {
        u128::from(DEFAULT_PREFIX) << 64 | u128::from(self.guid(node))
    }

    /// That port's LID, which it keeps while unlinked; 0 if it never had one.
    pub fn lid(&self, node: &str) -> u16 {
        self.port_number(node, "lid")
    }

    /// A command for a program that finds one adapter, `mlx5_0`, attached at this node.
    pub fn command(&self, node: &str, program: impl AsRef<OsStr>) -> Command {
        self.machine(node).command(program)
    }

    /// The machine on which [`command`](Self::command) runs programs at this node.
    pub fn machine(&self, node: &str) -> Machine {
        let new = || self.machine_with([Device::new("mlx5_0", [self.port(node)])]);
        lock(&self.default_machines)
            .entry(self.name(node).into())
            .or_insert_with(new)
            .clone()
    }

    /// A new machine with any devices. Those of its ports that come from [`port`](Self::port)
    /// follow the simulator's state, LIDs and P_Keys, at most 25 ms behind.
    pub fn machine_with(&self, devices: impl IntoIterator<Item = Device>) -> Machine {
        let machine = Machine::new(devices);
        lock(&self.fabric.machines).push(machine.clone());
        self.refresh_ports();
        machine
    }

    /// A port for [`machine_with`](Self::machine_with), attached at this node.
    pub fn port(&self, node: &str) -> Port {
        let wire = Wire::Ibsim {
            socket: self.simulator().socket.clone(),
            node: self.name(node).into(),
        };
        Port::new(wire, self.guid(node))
    }

    /// A client that speaks to the SA from this node.
    pub fn client(&self, node: &str) -> Client<'_> {
        Client::attach(self, node)
    }

    /// The subscriptions that the master holds for a node's port.
    pub fn subscriptions(&self, node: &str) -> Vec<Subscription> {
        self.client(&self.master()).subscriptions(self.gid(node))
    }

    /// Pulls all of a node's cables, and counts that as [`pull`](Self::pull) does.
    ///
    /// After ten link changes on one switch, each within 5 s of the last, OpenSM ignores that
    /// switch until its next periodic sweep, up to 10 s later. Spread a test's changes over
    /// several switches, or follow them with a [`sweep`](Self::sweep).
    pub fn unlink(&self, node: &str) {
        self.pull(node, None);
        self.refresh_ports();
    }

    /// Puts a node's cables back. If no sweep ran while it was unlinked, no trap 64 or 65 is sent.
    pub fn relink(&self, node: &str) {
        self.note_return(node, None);
        self.act(&format!("ReLink \"{}\"", self.name(node)));
    }

    /// Pulls the cable in one port.
    pub fn unlink_port(&self, node: &str, port: u8) {
        self.pull(node, Some(port));
        self.refresh_ports();
    }

    /// Puts the cable in one port back.
    pub fn relink_port(&self, node: &str, port: u8) {
        self.note_return(node, Some(port));
        self.act(&format!("ReLink \"{}\"[{port}]", self.name(node)));
    }

    /// Makes a node ignore this share of management queries, with its link up. 100 makes it mute.
    pub fn set_error_rate(&self, node: &str, percent: u8) {
        self.act(&format!("Error \"{}\" {percent}", self.name(node)));
    }

    /// Sets a performance counter, such as `PortCounters.LinkDownedCounter`.
    pub fn set_counter(&self, node: &str, port: u8, counter: &str, value: u64) {
        self.note_counter(node, port, counter, value);
        self.act(&format!(
            "PerformanceSet \"{}\"[{port}] {counter}={value}",
            self.name(node)
        ));
    }

    /// Enters any line on ibsim's console, and returns the answer.
    pub fn console(&self, line: &str) -> String {
        self.simulator()
            .console(line)
            .unwrap_or_else(|error| panic!("ibsim did not answer `{line}`: {error}"))
    }

    pub(crate) fn name(&self, node: &str) -> &str {
        &self.topology.node(node).name
    }

    pub(crate) fn first_adapter(&self) -> &str {
        &self
            .topology
            .adapters()
            .next()
            .expect("the fabric has an adapter")
            .name
    }

    pub(crate) fn simulator(&self) -> &Simulator {
        &self.fabric.simulator
    }

    pub(crate) fn managers(&self) -> MutexGuard<'_, Vec<Manager>> {
        lock(&self.managers)
    }

    pub(crate) fn refresh_ports(&self) {
        self.fabric
            .refresh_ports()
            .expect("the lab cannot read its ports from ibsim");
    }

    /// The number that follows `label` in ibsim's description of a node's first port.
    pub(crate) fn port_number(&self, node: &str, label: &str) -> u16 {
        let mut words = self
            .port_words(node)
            .into_iter()
            .skip_while(|word| word != label);
        words
            .nth(1)
            .and_then(|word| word.parse().ok())
            .expect("a port's line has its LIDs")
    }

    fn port_words(&self, node: &str) -> Vec<String> {
        let dump = self.console(&format!("Dump \"{}\"", self.name(node)));
        let line = dump
            .lines()
            .find(|line| line.contains("\t["))
            .expect("a node has a port");
        line.split_whitespace().map(String::from).collect()
    }

    fn act(&self, line: &str) {
        self.enter(line);
        self.refresh_ports();
    }

    /// Enters a line that ibsim must accept.
    pub(crate) fn enter(&self, line: &str) {
        let answer = self.console(line);
        assert!(!answer.starts_with('#'), "ibsim refused `{line}`: {answer}");
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let (stop, monitor) = self.monitor.take().expect("a lab is dropped once");
        drop(stop);
        let monitored = monitor.join();
        if thread::panicking() {
            self.managers().iter().for_each(Manager::show_log);
        } else {
            monitored.expect("the thread that reads the lab's ports has failed");
        }
    }
}

/// Locks even after a panic, so that a failing test can still clean up.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
