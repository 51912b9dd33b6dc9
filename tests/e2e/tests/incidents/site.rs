//! A fabric with a daemon on it, and the parts of it that a test may break.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use ibwatch_e2e::ibwatch;
use ibwatch_lab::{Lab, Process, Topology, Value, artifacts};

pub(crate) struct Site {
    pub(crate) lab: Lab,
    /// The SM's adapter, on which the daemon runs too.
    daemon_node: String,
}

impl Site {
    pub(crate) fn start() -> Self {
        Self::on(
            std::env::var_os("IBWATCH_TOPOLOGY")
                .map_or_else(|| Topology::eight_rails(4), Topology::load),
        )
    }

    pub(crate) fn on(topology: Topology) -> Self {
        let daemon_node = topology.adapters().next().unwrap().name.clone();
        Self {
            lab: Lab::start(topology),
            daemon_node,
        }
    }

    pub(crate) fn socket(&self) -> PathBuf {
        self.lab.folder().join("ibwatch.sock")
    }

    /// Starts a daemon, and a client of it that has synced.
    pub(crate) fn daemon(&self, arguments: &str) -> (Process, Process) {
        let mut command = ibwatch(
            &self.lab.machine(&self.daemon_node),
            &format!("daemon --config /dev/null {arguments}"),
        );
        command.arg("--socket").arg(self.socket());
        let mut daemon = Process::spawn(
            command
                .arg("--state-dir")
                .arg(self.lab.folder().join("state")),
        );
        daemon.expect_stderr("is synced");
        let from = format!("--from=unix:{}", self.socket().display());
        let mut client =
            Process::spawn(Command::new(artifacts::ibwatch()).args(["watch", "--json", &from]));
        client.expect_event("synced");
        (daemon, client)
    }

    /// The rows of a command that reads the journal.
    pub(crate) fn history(&self, arguments: &str) -> Vec<Value> {
        let mut command = Command::new(artifacts::ibwatch());
        command
            .args(arguments.split(' '))
            .args(["--json", "--state-dir"]);
        let mut process = Process::spawn(command.arg(self.lab.folder().join("state")));
        assert!(process.wait().success());
        process.events()
    }

    /// The switches with adapters and several uplinks, but for the daemon's own.
    pub(crate) fn leaves(&self) -> Vec<String> {
        let fabric = self.lab.topology();
        let ours = &fabric.node(&self.daemon_node).cables[0].peer;
        let switches = fabric
            .nodes()
            .iter()
            .filter(|node| node.is_switch && node.name != *ours);
        let leaves = switches.filter(|node| {
            let uplinks = node
                .cables
                .iter()
                .filter(|cable| fabric.node(&cable.peer).is_switch)
                .count();
            uplinks > 1 && node.cables.len() > uplinks + 3
        });
        leaves.map(|node| node.name.clone()).collect()
    }

    /// A leaf's cables to other switches: its port, the other switch, and that one's port.
    pub(crate) fn uplinks(&self, leaf: &str) -> Vec<(u8, String, u8)> {
        let fabric = self.lab.topology();
        let uplinks = fabric
            .node(leaf)
            .cables
            .iter()
            .filter(|cable| fabric.node(&cable.peer).is_switch);
        uplinks
            .map(|cable| (cable.port, cable.peer.clone(), cable.peer_port))
            .collect()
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
    pub(crate) fn is_cable(
        &self,
        row: &Value,
        leaf: &str,
        (port, spine, spine_port): &(u8, String, u8),
    ) -> bool {
        let reported = ["switch", "peer"].map(|end| {
            (
                row[format!("{end}_guid")].clone(),
                row[format!("{end}_port")].clone(),
            )
        });
        let ends = [(leaf, port), (spine, spine_port)];
        ends.iter().all(|(node, port)| {
            reported.contains(&(self.lab.guid_text(node).into(), (**port).into()))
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
