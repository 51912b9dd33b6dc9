//! A fabric with a daemon, and a Slurm cluster whose nodes are its hosts.

use std::fs;
use std::process::Command;

use ibwatch_e2e::daemon::{Daemon, Home};
use ibwatch_e2e::slurm::{Cluster, Node};
use ibwatch_lab::{Lab, Process, Topology, eventually, succeed};

/// The options with which it acts at once, and on any number of nodes.
pub(crate) const QUICK: &str = "--apply --hold 0 --every 1s --breaker 0";

/// Records each call of `scontrol`. It fails one update if the file `fail` exists, and hangs if
/// `hang` does.
const WRAPPER: &str = r#"#!/bin/sh
cd "${0%/*}/.."
echo "$*" >>calls
if [ "$1" = update ] && rm fail 2>/dev/null; then echo "out of order" >&2; exit 1; fi
if [ -e hang ]; then echo $$ >>hung; sleep 600; fi
exec real-scontrol "$@"
"#;

pub(crate) struct Site {
    pub(crate) slurm: Cluster,
    pub(crate) daemon: Daemon,
    pub(crate) home: Home,
    pub(crate) lab: Lab,
}

/// Hosts with two rails. The adapter `n3-1`, described as the third of `hosts` with `mlx5_1`, is
/// in port 3 of `leaf1`. The SM and the daemon are on `admin`, whose rails are on `core`.
pub(crate) fn fabric(hosts: &[&str]) -> Topology {
    let mut fabric = Topology::default();
    fabric.add_switch("core");
    for rail in 0..2 {
        let (admin, leaf) = (format!("admin-{rail}"), format!("leaf{rail}"));
        fabric.add_adapter(&admin, &format!("admin mlx5_{rail}"));
        fabric.connect(&admin, "core").add_switch(&leaf);
        for (number, host) in (1..).zip(hosts) {
            let adapter = format!("n{number}-{rail}");
            fabric.add_adapter(&adapter, &format!("{host} mlx5_{rail}"));
            fabric.connect(&adapter, &leaf);
        }
        fabric.connect(&leaf, "core");
    }
    fabric
}

impl Site {
    /// The nodes and hosts `n1`, `n2` and so on.
    pub(crate) fn start(count: usize) -> Self {
        let names: Vec<_> = (1..=count).map(|number| format!("n{number}")).collect();
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let nodes: Vec<_> = names.iter().copied().map(Node::named).collect();
        Self::with(fabric(&names), &nodes)
    }

    pub(crate) fn with(fabric: Topology, nodes: &[Node<'_>]) -> Self {
        let (lab, home, slurm) = (Lab::start(fabric), Home::default(), Cluster::start(nodes));
        // A file that this process has written may still be open in another test's child.
        let install = r#"printf %s "$1" >scontrol; chmod +x scontrol; ln -s "$2" real-scontrol"#;
        let mut shell = Command::new("sh");
        shell.current_dir(slurm.path("bin"));
        succeed(
            shell
                .args(["-ec", install, "sh", WRAPPER])
                .arg(slurm.program("scontrol")),
        );
        Self {
            daemon: home.start_on(&lab.machine("admin-0")),
            slurm,
            home,
            lab,
        }
    }

    /// Starts `ibwatch slurm` on the daemon's socket.
    pub(crate) fn spawn(&self, options: &str) -> Process {
        let mut command = self
            .home
            .command(&format!("slurm --from unix:socket {options}"));
        Process::spawn(self.slurm.attach(&mut command))
    }

    /// Starts it, and waits until it has asked the controller.
    pub(crate) fn keeper(&self, options: &str) -> Process {
        let before = self.calls("show nodes").len();
        let process = self.spawn(options);
        eventually("it asks for the nodes", || {
            self.calls("show nodes").len() > before
        });
        process
    }

    /// The arguments of each call of `scontrol` that has `text` in them, other than the test's own.
    pub(crate) fn calls(&self, text: &str) -> Vec<String> {
        let calls = fs::read_to_string(self.slurm.path("calls")).unwrap_or_default();
        let calls = calls.lines().filter(|call| call.contains(text));
        calls.map(String::from).collect()
    }

    /// Waits until a whole round has begun and ended, under `--every 1s`. One of two rounds in a
    /// row may give way to a change.
    pub(crate) fn await_round(&self) {
        let before = self.calls("show nodes").len();
        eventually("a round has passed", || {
            self.calls("show nodes").len() >= before + 3
        });
    }

    /// Pulls these cables, and waits until the daemon knows.
    pub(crate) fn pull(&self, adapters: &[&str]) {
        adapters.iter().for_each(|adapter| self.lab.unlink(adapter));
        self.await_ports(adapters, 0.0);
    }

    /// Puts them back, and waits until the daemon knows.
    pub(crate) fn plug(&self, adapters: &[&str]) {
        adapters.iter().for_each(|adapter| self.lab.relink(adapter));
        self.await_ports(adapters, 1.0);
    }

    pub(crate) fn await_ports(&self, adapters: &[&str], value: f64) {
        let has_value = |it: &&str| self.daemon.port_up(&self.lab.guid_text(it)) == Some(value);
        eventually("the daemon knows", || adapters.iter().all(has_value));
    }

    /// What an administrator does.
    pub(crate) fn update(&self, node: &str, settings: &[&str]) {
        let node = format!("NodeName={node}");
        self.slurm
            .run("scontrol", &[&["update", &node], settings].concat());
    }

    pub(crate) fn drain(&self, node: &str, reason: &str) {
        self.update(node, &["State=DRAIN", &format!("Reason={reason}")]);
    }

    /// Waits until a node is drained, with `text` in its reason, and returns the reason.
    #[track_caller]
    pub(crate) fn expect_drained(&self, node: &str, text: &str) -> String {
        self.slurm.expect_node(node, "idle+drain", text)
    }

    /// Waits until a node is in service. A node that was resumed may not have responded yet.
    #[track_caller]
    pub(crate) fn expect_in_service(&self, node: &str) {
        eventually(&format!("{node} is in service"), || {
            self.is_in_service(node)
        });
    }

    pub(crate) fn is_in_service(&self, node: &str) -> bool {
        let (state, reason) = self.slurm.node(node);
        state.starts_with("idle") && !state.contains("drain") && reason == "none"
    }
}

/// Nodes whose names differ from their hosts', one that has no host, and a host that is no node.
pub(crate) fn differently_named() -> (Site, [&'static str; 5]) {
    let hosts = [
        "ip-10-1-2-3",
        "alpha2",
        "alpha3.example.org",
        "alpha4",
        "alpha5",
        "storage1",
    ];
    let nodes = [
        Node::named("ethernet1"),
        Node {
            name: "batch-1",
            host_name: "ip-10-1-2-3",
            address: "batch-1",
        },
        Node::named("ALPHA2"),
        Node::named("alpha3"),
        Node::named("alpha4.example.org"),
        Node {
            address: "alpha5",
            ..Node::named("batch-5")
        },
    ];
    let matched = [1, 2, 3, 4, 5].map(|at| nodes[at].name);
    (Site::with(fabric(&hosts), &nodes), matched)
}
