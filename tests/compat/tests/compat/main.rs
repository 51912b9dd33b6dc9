//! Today's code against each release: `cargo xtask compat`.

mod c;
mod command_line;
mod protocols;
mod rust;
mod sensitivity;

use std::net::Ipv6Addr;
use std::path::Path;

use ibwatch_compat::release::{RELEASES, digest};
use ibwatch_lab::{Lab, Process, Topology};

#[test]
fn the_frozen_files_are_as_they_were_recorded() {
    for release in &RELEASES {
        assert_eq!(
            digest(&release.frozen()),
            release.digest,
            "{} was edited; restore it, and change the product until the checks pass",
            release.frozen().display()
        );
    }
}

/// Runs a build of the example `drop_dead_peers`, in Rust or in C, against OpenSM.
fn assert_drops_its_dead_peer(example: &Path) {
    let lab = Lab::start(Topology::small());
    let peer = Ipv6Addr::from(lab.gid("host5")).to_string();
    let mut example = Process::spawn(lab.command("host1", example).arg(&peer));
    example.expect_line("watching: 1 up");
    lab.unlink("host5");
    example.expect_line(&format!("dropping {peer}"));
    assert!(example.wait().success());
    assert_eq!(lab.subscriptions("host1"), []);
}
