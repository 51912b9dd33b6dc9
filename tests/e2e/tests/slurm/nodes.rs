//! Draining and resuming.

use ibwatch_e2e::slurm::Node;
use ibwatch_lab::{Signal, eventually};

use crate::site::{QUICK, Site, differently_named, fabric};

const HOOK: &str = "ibwatch: InfiniBand port down";

#[test]
#[ignore = "slow: it runs Slurm"]
fn it_drains_whatever_it_missed_and_whoever_resumed_and_leaves_other_drains() {
    let site = Site::start(3);
    site.drain("n2", "bad GPU");
    site.pull(&["n2-1", "n3-1"]);

    let mut dry_run = site.keeper("--hold 0 --every 1s");
    dry_run.expect_line("would drain n3: ibwatch: ");
    site.await_round();
    assert!(dry_run.terminate().success());
    assert!(!dry_run.stdout().contains("drain n2"));
    assert_eq!(site.calls("update"), [""; 0]);

    let mut keeper = site.keeper(QUICK);
    site.expect_drained("n3", "leaf1 port 3");
    keeper.expect_line("drained n3: ibwatch: ");
    site.update("n3", &["State=RESUME"]);
    let is_drained = || site.slurm.node("n3").1.contains("leaf1 port 3");
    eventually("it is drained again", is_drained);

    site.plug(&["n2-1", "n3-1"]);
    site.expect_in_service("n3");
    site.await_round();
    assert_eq!(site.slurm.node("n2").1, "bad GPU");
    assert_eq!(site.calls("n1"), [""; 0]);
}

#[test]
#[ignore = "slow: it runs Slurm"]
fn it_resumes_after_a_reboot_but_neither_before_nor_after_a_real_fault() {
    let mut site = Site::start(4);
    site.drain("n2", &format!("{HOOK} : Not responding"));
    site.drain("n3", &format!("{HOOK} : Low RealMemory"));
    let mut keeper = site.keeper(QUICK);
    site.expect_in_service("n2");

    site.pull(&["n1-0"]);
    site.expect_drained("n1", "leaf0 port 1");
    site.slurm.run("scontrol", &["reboot", "n1"]);
    let is_issued = || site.slurm.node("n1").1.ends_with(" : reboot issued");
    eventually("the reboot is issued", is_issued);
    site.plug(&["n1-0"]);
    keeper.expect_stderr("n1 is sound, but");
    site.await_round();
    assert!(site.slurm.node("n1").0.contains("reboot_issued"));

    site.slurm.reboot("n1");
    site.expect_in_service("n1");
    site.expect_drained("n3", "Low RealMemory");
}

#[test]
#[ignore = "slow: it runs Slurm"]
fn a_dead_leaf_trips_the_breaker_and_a_dead_node_is_still_drained() {
    let site = Site::start(6);
    let mut keeper = site.keeper("--apply --hold 0 --every 1h");
    // However slowly the leaf's ports are reported, it then reads them as one batch.
    keeper.signal(Signal::STOP);
    site.lab.unlink("leaf1");
    site.await_ports(&["n1-1", "n2-1", "n3-1", "n4-1", "n5-1", "n6-1"], 0.0);
    keeper.signal(Signal::CONT);
    keeper.expect_stderr("more than 3 nodes have a problem; not draining n1,n2,n3,n4,n5,n6");
    site.pull(&["n4-0"]);
    site.expect_drained("n4", "leaf0 port 4");
    assert!(keeper.terminate().success());
    assert!(
        site.calls("update")
            .iter()
            .all(|call| call.contains("NodeName=n4 "))
    );

    // With no limit, the nodes that share the cause are drained in one call.
    let before = site.calls("").len();
    let mut keeper = site.keeper("--apply --hold 0 --every 1h --breaker 0");
    keeper.expect_line("drained n1,n2,n3,n5,n6: ibwatch: switch leaf1 down");
    assert_eq!(site.calls("n1").len(), 1, "{:?}", &site.calls("")[before..]);
    site.lab.relink("leaf1");
    site.expect_in_service("n6");
    site.expect_drained("n4", "leaf0 port 4");
}

#[test]
#[ignore = "slow: it runs Slurm"]
fn it_matches_by_name_host_name_and_address_and_names_the_rest() {
    let (site, matched) = differently_named();
    let mut keeper = site.keeper(QUICK);
    keeper.expect_stderr("no host of the fabric matches these Slurm nodes: ethernet1");
    site.pull(&["n1-0", "n2-1", "n3-0", "n4-1", "n5-0", "n6-1"]);
    for (port, node) in (1..).zip(matched) {
        site.expect_drained(node, &format!("port {port}"));
    }
    keeper.expect_stderr("these hosts have a problem, and match no Slurm node: storage1");
    site.await_round();
    assert_eq!(keeper.stderr().matches("ethernet1").count(), 1);
}

#[test]
#[ignore = "slow: it runs Slurm"]
fn a_hold_time_and_rails_all_spare_a_node_with_a_rail_left() {
    let site = Site::start(4);
    site.pull(&["n1-0", "n2-0", "n2-1"]);
    let mut keeper = site.keeper("--apply --hold 1h --every 1s");
    site.await_round();
    assert!(keeper.terminate().success());
    assert_eq!(site.calls("update"), [""; 0]);

    let mut keeper = site.keeper("--apply --hold 0 --every 1s --rails all");
    site.expect_drained("n2", "port 2");
    site.plug(&["n2-0"]);
    site.await_round();
    assert!(keeper.terminate().success());
    assert!(site.is_in_service("n1") && !site.is_in_service("n2"));

    // Only the end of the hold time can start this round.
    let _keeper = site.keeper("--apply --hold 2s --every 1h --breaker 0");
    site.pull(&["n3-0"]);
    site.expect_drained("n3", "leaf0 port 3");
}

#[test]
#[ignore = "slow: it runs Slurm"]
fn a_switchs_name_reaches_slurm_as_plain_text() {
    let mut fabric = fabric(&["n1", "n2"]);
    fabric.describe("leaf0", "x\" State=DOWN : y [a@b] Comment=$(z)\n");
    let site = Site::with(fabric, &["n1", "n2"].map(Node::named));
    let _keeper = site.keeper(QUICK);
    site.pull(&["n1-0"]);
    site.expect_drained("n1", "State?DOWN: y [a?b] Comment??(z)");
    site.plug(&["n1-0"]);
    site.expect_in_service("n1");
}
