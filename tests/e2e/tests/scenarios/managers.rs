//! A host, an uplink and a spine fail under each setting that sites give OpenSM.

use std::thread;

use ibwatch_e2e::watch;
use ibwatch_lab::{Lab, Machine, Process};

use crate::support::*;

struct Setting {
    name: &'static str,
    opensm_conf: &'static str,
    /// Shows that the setting is in force, and returns a watcher with `--probe`.
    start: fn(&Lab, &Machine) -> Process,
}

const SETTINGS: [Setting; 7] = [
    Setting {
        name: "LMC",
        opensm_conf: "lmc 2",
        start: |lab, machine| {
            assert!((0..16).all(|host| lab.lid(&format!("host{host}")) % 4 == 0 || host == 0));
            watch(machine, "--probe")
        },
    },
    Setting {
        name: "limited hosts",
        opensm_conf: "",
        start: |lab, machine| {
            lab.set_partitions(&limited_hosts(lab, &["host5", "host9"]));
            watch(machine, "--probe")
        },
    },
    Setting {
        name: "keys",
        opensm_conf: "sa_key 0x1122\nsm_key 0x3344\nm_key 0x5566",
        start: |_, machine| {
            let watch = watch(machine, "--probe --smkey 0x1122 --trap 64,65,128,256");
            assert!(watch.events_named("subscription_refused").is_empty());
            watch
        },
    },
    Setting {
        name: "a restored SA database",
        opensm_conf: "sa_db_dump TRUE\nsa_db_file opensm-sa.dump",
        start: |lab, machine| {
            watch(machine, "").kill();
            let watch = watch(machine, "--probe");
            // The database is saved after a sweep.
            lab.sweep();
            lab.restart_sm();
            assert_eq!(records(lab, "host1").len(), 2 * STANDARD_TRAPS.len());
            watch
        },
    },
    Setting {
        name: "a moved prefix",
        opensm_conf: "",
        start: |lab, machine| {
            let mut watch = watch(machine, "--probe");
            lab.restart_sm_with("subnet_prefix 0xfec0000000000000");
            expect_with(&mut watch, "local_port", "change", "gid");
            watch.expect_event("synced");
            watch
        },
    },
    Setting {
        name: "up/down routing",
        opensm_conf: "routing_engine updn",
        start: |lab, machine| routed_by("updn", lab, machine),
    },
    Setting {
        name: "fat-tree routing",
        opensm_conf: "routing_engine ftree",
        start: |lab, machine| routed_by("ftree", lab, machine),
    },
];

fn routed_by(engine: &str, lab: &Lab, machine: &Machine) -> Process {
    let log = lab.sm_log("host0");
    assert!(
        log.contains(&format!("{engine} tables configured")),
        "{log}"
    );
    watch(machine, "--probe")
}

fn break_the_fabric(setting: &Setting) {
    let lab = lab_with(setting.opensm_conf);
    let machine = lab.machine("host1");
    let mut watch = (setting.start)(&lab, &machine);

    lab.unlink("host5");
    expect_failures(&watch, &["host5"], &["host5-leaf1"]);

    let uplink = lab.topology().uplinks("leaf2").next().unwrap();
    lab.unlink_port("leaf2", uplink.port);
    expect_failures(&watch, &["host5"], &["host5-leaf1", "leaf2-spine0"]);

    lab.unlink("spine0");
    let cables = [
        "host5-leaf1",
        "leaf0-spine0",
        "leaf1-spine0",
        "leaf2-spine0",
        "leaf3-spine0",
    ];
    expect_failures(&watch, &["host5", "spine0"], &cables);

    // A false event would have come before this one.
    lab.relink("host5");
    expect_with(&mut watch, "cable_up", "peer_name", "host5 mlx5_0");
    finish(&mut watch, &machine);
    expect_failures(&watch, &["host5", "spine0"], &cables);
    assert_eq!(watch.events_named("port_up").len(), 1);
    assert!(watch.events_named("port_unknown").is_empty());
}

#[test]
#[ignore = "slow: seven fabrics, each with three failures"]
fn a_host_an_uplink_and_a_spine_are_reported_under_every_setting() {
    // They run side by side, since each mostly waits.
    let failed: Vec<_> = thread::scope(|scope| {
        let runs = SETTINGS.each_ref().map(|setting| {
            let named = thread::Builder::new().name(setting.name.into());
            let run = named.spawn_scoped(scope, || break_the_fabric(setting));
            (setting.name, run.unwrap())
        });
        let failures = runs.into_iter();
        failures
            .filter_map(|(name, run)| run.join().is_err().then_some(name))
            .collect()
    });
    assert_eq!(failed, NONE);
}
