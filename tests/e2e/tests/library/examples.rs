//! The two example programs, against the real OpenSM.

use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

use ibwatch_lab::{Device, Lab, Process, Topology, artifacts};

use crate::c;

fn rust_example() -> PathBuf {
    artifacts::example("ibwatch-client", "drop_dead_peers")
}

fn gid(lab: &Lab, node: &str) -> String {
    Ipv6Addr::from(lab.gid(node)).to_string()
}

fn dropped(example: &Process) -> Vec<String> {
    let stdout = example.stdout();
    let peers = stdout
        .lines()
        .filter_map(|line| line.strip_prefix("dropping "));
    peers.map(String::from).collect()
}

fn drops_its_peer_and_no_other_and_leaves_no_subscription(program: &Path) {
    let lab = Lab::start(Topology::small());
    let start = |peer| {
        let mut example = Process::spawn(lab.command("host1", program).arg(gid(&lab, peer)));
        example.expect_line("watching: 1 up");
        assert_eq!(lab.subscriptions("host1").len(), 2);
        example
    };

    let mut example = start("host5");
    lab.unlink("host4");
    ibwatch_lab::eventually("the SM has lost host4", || {
        !lab.client("host2").knows(lab.guid("host4"))
    });
    lab.unlink("host5");
    assert!(example.wait().success());
    assert_eq!(dropped(&example), [gid(&lab, "host5")]);
    assert_eq!(lab.subscriptions("host1"), []);

    assert!(start("host3").terminate().success());
    assert_eq!(lab.subscriptions("host1"), []);
}

#[test]
fn the_rust_example_drops_its_peer_and_no_other_and_leaves_no_subscription() {
    drops_its_peer_and_no_other_and_leaves_no_subscription(&rust_example());
}

#[test]
fn the_c_example_drops_its_peer_and_no_other_and_leaves_no_subscription() {
    let program = c::program("host/capi/examples/drop_dead_peers.c", "drop_dead_peers");
    drops_its_peer_and_no_other_and_leaves_no_subscription(&program);
}

#[test]
fn a_device_added_later_takes_over_from_one_that_was_removed() {
    let lab = Lab::start(Topology::small());
    let machine = lab.machine_with([Device::new("mlx5_0", [lab.port("host1")])]);
    let mut example = Process::spawn(machine.command(rust_example()).arg(gid(&lab, "host5")));
    example.expect_line("watching: 1 up");

    machine.remove_device("mlx5_0");
    example.expect_line("blind: device_lost");
    lab.unlink("host5");
    machine.add_device(Device::new("mlx5_1", [lab.port("host2")]));

    assert!(example.wait().success());
    assert_eq!(dropped(&example), [gid(&lab, "host5")]);
    assert_eq!(example.stderr().lines().count(), 1, "{}", example.stderr());
    assert_eq!(lab.subscriptions("host2"), []);
}
