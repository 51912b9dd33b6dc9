//! What counts as sound, and mutes.

use ibwatch_e2e::slurm::Node;
use ibwatch_lab::{Signal, succeed};

use crate::site::{QUICK, Site, fabric};

#[test]
#[ignore = "slow: it runs Slurm"]
fn a_node_whose_link_returns_at_1x_stays_drained() {
    let site = Site::start(4);
    let keeper = site.keeper(QUICK);
    site.pull(&["n1-0"]);
    site.expect_drained("n1", "leaf0 port 1");

    // The SM must first see the link when it is narrow, so both ends are reached by directed routes.
    let master = site.lab.master();
    site.lab.signal_sm(&master, Signal::STOP);
    site.lab.relink("n1-0");
    for route in ["0,1,2", "0,1,2,1"] {
        let mut narrow = site.lab.tool("admin-0", "ibportstate");
        succeed(narrow.args(["--Direct", route, "1", "width", "1"]));
    }
    site.lab.signal_sm(&master, Signal::CONT);
    site.lab.sweep();
    let reason = site.expect_drained("n1", "1x");
    assert!(reason.contains("leaf0 port 1"), "{reason}");
    site.await_round();
    assert_eq!(site.calls("RESUME"), [""; 0], "{}", keeper.stdout());

    site.lab.set_width("leaf0", 1, 4);
    site.expect_in_service("n1");
}

#[test]
#[ignore = "slow: it runs Slurm"]
fn a_node_returns_when_its_adapter_has_been_replaced() {
    let mut fabric = fabric(&["n1", "n2"]);
    fabric.add_adapter("spare", "n1 mlx5_0");
    let site = Site::with(fabric, &["n1", "n2"].map(Node::named));
    let _keeper = site.keeper(QUICK);
    site.pull(&["n1-0"]);
    site.expect_drained("n1", "leaf0 port 1");

    site.lab.console(r#"Link "spare"[1] "leaf0"[1]"#);
    site.expect_in_service("n1");
}

#[test]
#[ignore = "slow: it runs Slurm"]
fn a_muted_host_is_neither_drained_nor_resumed() {
    let site = Site::start(3);
    let _keeper = site.keeper(QUICK);
    site.pull(&["n1-0"]);
    site.expect_drained("n1", "leaf0 port 1");

    site.home.run("mute n1 n2 --for 1h --from unix:socket", 0);
    site.plug(&["n1-0"]);
    site.pull(&["n2-0", "n2-1"]);
    site.pull(&["n3-1"]);
    site.expect_drained("n3", "leaf1 port 3");
    site.await_round();
    assert!(!site.is_in_service("n1") && site.is_in_service("n2"));

    site.home.run("unmute n1 n2 --from unix:socket", 0);
    site.expect_in_service("n1");
    site.expect_drained("n2", "port 2");
}
