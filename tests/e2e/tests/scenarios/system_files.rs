//! The files of infiniband-diags in their default places, under a folder that stands for `/etc`.

use std::fs;
use std::process::Command;

use ibwatch_e2e::daemon::Home;
use ibwatch_e2e::{WiredSim, without_rdma};
use ibwatch_lab::{Machine, Process, artifacts};
use ibwatch_sim::Config;

const MAP: &str = "rdma/ib-node-name-map";
const CONF: &str = "infiniband-diags/ibdiag.conf";

fn write(etc: &Home, name: &str, text: &str) {
    let path = etc.path(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

fn nodes(machine: &Machine, etc: &Home) -> Command {
    let mut command = machine.command(artifacts::ibwatch());
    command.args(["nodes", "--json", "--timeout", "50000"]);
    command.env("IBWATCH_SYSCONFDIR", etc.path(""));
    command
}

#[test]
fn the_systems_name_map_is_used_unless_another_is_named() {
    let (sim, etc) = (WiredSim::start(&Config::default()), Home::default());
    let guid = sim.fabric.port_named("gpu003").unwrap().guid;
    write(&etc, MAP, &format!("0x1\n{} \"renamed\"\n", guid.0));
    write(&etc, CONF, "verbose\ntimeout=50ms\nsa_key=?\n");

    let found = Process::run(nodes(&sim.machine, &etc).arg("renamed"), 0);
    assert_eq!(found.events()[0]["guid"], guid.to_string());
    for (file, line) in [(MAP, 1), (CONF, 1), (CONF, 2), (CONF, 3)] {
        assert!(found.stderr().contains(&format!("{file}, line {line}: ")));
    }
    let other = ["renamed", "--node-name-map", "/dev/null"];
    Process::run(nodes(&sim.machine, &etc).args(other), 1);
}

#[test]
fn a_system_file_that_is_not_text_stops_nothing() {
    let (sim, etc) = (WiredSim::start(&Config::default()), Home::default());
    write(&etc, CONF, "CA=absent\nab\0c\n");
    fs::create_dir_all(etc.path(MAP)).unwrap();
    let stderr = Process::run(&mut nodes(&sim.machine, &etc), 0).stderr();
    assert!(stderr.contains(CONF) && stderr.contains(MAP), "{stderr}");
}

#[test]
fn the_systems_name_map_neither_hides_the_daemon_nor_renames_its_ports() {
    let (home, no_device) = (Home::default(), Machine::new([]));
    let _daemon = home.start("--sim quiet");
    let direct = Process::run(&mut without_rdma("nodes --json --sim quiet -t 50000"), 0).events();
    write(
        &home,
        MAP,
        &format!("{} renamed", direct[0]["guid"].as_str().unwrap()),
    );
    for from in [&[][..], &["--from", "unix:"]] {
        let mut command = nodes(&no_device, &home);
        command
            .env("IBWATCH_SOCKET", home.path("socket"))
            .args(from);
        assert_eq!(
            Process::run(&mut command, 0).events()[0]["name"],
            direct[0]["name"]
        );
    }
}
