//! `status --local`, as a prolog or a health check runs it.

use ibwatch_e2e::{ibwatch, text};
use ibwatch_lab::{Device, Machine, Process};

use crate::site::{PATIENT, Site, await_problems, kinds, output, report, servers};

/// The machine that has all eight adapters of a server.
fn server(site: &Site, name: &str) -> Machine {
    let adapter = |rail| {
        Device::new(
            &format!("mlx5_{rail}"),
            [site.lab.port(&format!("{name}-{rail}"))],
        )
    };
    site.lab.machine_with((0..8).map(adapter))
}

#[test]
fn a_host_is_found_by_its_ports_and_knows_when_it_has_no_link() {
    let site = Site::on(servers(4));
    let _daemon = site.daemon("");
    let [sound, sick] = ["gpu000", "gpu001"].map(|name| server(&site, name));
    // The lab has room for few queue pairs, so a direct reading uses one adapter.
    let direct = |machine, more| {
        ibwatch(
            machine,
            &format!("status --local --ca mlx5_0 {PATIENT} {more}"),
        )
    };
    // With no --from, the daemon is used because it answers.
    let relayed = |machine, more| {
        let mut command = ibwatch(machine, &format!("status --local {PATIENT} {more}"));
        command.env("IBWATCH_SOCKET", site.home.path("socket"));
        command
    };

    site.lab.unlink("gpu001-6");
    let found = await_problems(&mut relayed(&sick, "--json"), &["rail_down"]);
    assert!(text(&found[0]["summary"]).contains("rail6-leaf0 port 6"));
    assert_eq!(sick.counts().qps, 0);
    assert_eq!(
        kinds(&report(&mut direct(&sick, "--json"))),
        ["rail_missing"]
    );
    for status in [direct(&sound, "--brief"), relayed(&sound, "--brief")] {
        assert_eq!(output(status, 0), "healthy: 8 ports up\n");
    }

    for rail in [0, 1, 2, 3, 4, 5, 7] {
        site.lab.unlink(&format!("gpu001-{rail}"));
    }
    let alone = report(&mut direct(&sick, "--json"));
    assert_eq!(
        (kinds(&alone), &alone["synced"]),
        (vec!["host_down".into()], &false.into())
    );
    let line = output(direct(&sick, "--brief"), 1);
    assert!(
        line.starts_with("problem: this host has no link on mlx5_0/1, ") && line.len() == 81,
        "{line}"
    );
    site.lab.sweep();
    await_problems(&mut relayed(&sick, "--json"), &["host_down"]);
}

#[test]
fn a_host_that_cannot_see_its_ports_is_found_by_its_name() {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let mut fabric = servers(1);
    // A target matches a whole description, whatever this machine is called.
    fabric.describe("host3", name.trim());
    let site = Site::on(fabric);
    let _daemon = site.daemon("");
    let socket = site.home.path("socket");
    let mut status = ibwatch(
        &Machine::new([]),
        &format!(
            "status --local --json --from unix:{} {PATIENT}",
            socket.display()
        ),
    );
    assert_eq!(Process::run(&mut status, 0).events()[0]["ports"]["up"], 1);

    site.lab.unlink("host3");
    ibwatch_lab::eventually("it has a problem", || {
        report(&mut status)["state"] == "problem"
    });
}
