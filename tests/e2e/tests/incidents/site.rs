//! A fabric with a daemon on it, and the parts of it that a test may break.

use std::collections::BTreeSet;
use std::process::Command;

use ibwatch_e2e::daemon::{Daemon, Home};
use ibwatch_e2e::topology_or;
use ibwatch_lab::{Cable, Lab, Process, Topology, Value, artifacts};

pub(crate) struct Site {
    pub(crate) lab: Lab,
    pub(crate) home: Home,
    /// The SM's adapter, on which the daemon runs too.
    daemon_node: String,
}

impl Site {
    pub(crate) fn start() -> Self {
        Self::on(topology_or(Topology::eight_rails(4)))
    }

    pub(crate) fn on(topology: Topology) -> Self {
        let daemon_node = topology.adapters().next().unwrap().name.clone();
        Self {
            lab: Lab::start(topology),
            home: Home::default(),
            daemon_node,
        }
    }

    /// Starts a daemon, and a client of it that has synced.
    pub(crate) fn daemon(&self, arguments: &str) -> (Process, Process) {
        (self.start_daemon(arguments).process, self.home.watch(""))
    }

    /// Starts a daemon, and waits until it has synced.
    pub(crate) fn start_daemon(&self, arguments: &str) -> Daemon {
        Daemon::synced(self.daemon_command(arguments))
    }

    pub(crate) fn daemon_command(&self, arguments: &str) -> Command {
        let ibwatch = self.lab.command(&self.daemon_node, artifacts::ibwatch());
        self.home.daemon(ibwatch, arguments)
    }

    /// The rows of a command that reads the journal.
    pub(crate) fn history(&self, arguments: &str) -> Vec<Value> {
        let arguments = format!("{arguments} --json --state-dir state");
        self.home.run(&arguments, 0).events()
    }

    /// The switches with adapters and several uplinks, except the daemon's own.
    pub(crate) fn leaves(&self) -> Vec<String> {
        let fabric = self.lab.topology();
        let ours = &fabric.node(&self.daemon_node).cables[0].peer;
        let switches = fabric
            .nodes()
            .iter()
            .filter(|node| node.is_switch && node.name != *ours);
        let leaves = switches.filter(|node| {
            let uplinks = fabric.uplinks(&node.name).count();
            uplinks > 1 && node.cables.len() > uplinks + 3
        });
        leaves.map(|node| node.name.clone()).collect()
    }

    /// A leaf's cables to other switches.
    pub(crate) fn uplinks(&self, leaf: &str) -> Vec<&Cable> {
        self.lab.topology().uplinks(leaf).collect()
    }

    /// The name and the adapters of the `nth` host on a leaf.
    pub(crate) fn host(&self, leaf: &str, nth: usize) -> (String, Vec<String>) {
        let fabric = self.lab.topology();
        let host_of = |description: &str| description.split(' ').next().unwrap().to_owned();
        let peers = fabric
            .node(leaf)
            .cables
            .iter()
            .map(|cable| fabric.node(&cable.peer));
        // A host may have several ports on one leaf.
        let hosts: BTreeSet<_> = peers
            .filter(|node| !node.is_switch)
            .map(|node| host_of(&node.description))
            .collect();
        let host = hosts.into_iter().nth(nth).unwrap();
        let adapters = fabric
            .adapters()
            .filter(|node| host_of(&node.description) == host);
        let adapters = adapters.map(|node| node.name.clone()).collect();
        (host, adapters)
    }

    /// Whether a row or an event names this cable at both ends.
    pub(crate) fn is_cable(&self, row: &Value, leaf: &str, cable: &Cable) -> bool {
        let reported = ["switch", "peer"].map(|end| {
            (
                row[format!("{end}_guid")].clone(),
                row[format!("{end}_port")].clone(),
            )
        });
        let ends = [(leaf, cable.port), (&cable.peer, cable.peer_port)];
        ends.iter().all(|(node, port)| {
            reported.contains(&(self.lab.guid_text(node).into(), (*port).into()))
        })
    }
}

/// Waits for the next incident, which must be of this kind and state.
#[track_caller]
pub(crate) fn expect_incident(client: &mut Process, kind: &str, state: &str) -> Value {
    let incident = client.expect_event("incident");
    assert_eq!(
        [&incident["kind"], &incident["state"]],
        [kind, state],
        "{incident}"
    );
    println!("{}", incident["summary"]);
    incident
}
