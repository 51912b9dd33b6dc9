//! One incident for each cause.

use ibwatch_lab::{Topology, eventually};

use crate::site::{Site, expect_incident};

#[test]
fn a_leaf_a_host_and_a_spine_cable_are_one_incident_each() {
    let site = Site::start();
    let (lab, leaves) = (&site.lab, site.leaves());
    let (_daemon, mut client) = site.daemon("");

    lab.unlink(&leaves[0]);
    let opened = expect_incident(&mut client, "switch", "open");
    assert_eq!(opened["guids"][0], lab.guid_text(&leaves[0]));
    assert_eq!(
        opened["guids"].as_array().unwrap().len(),
        client.events_named("port_down").len()
    );
    lab.relink(&leaves[0]);
    assert_eq!(
        expect_incident(&mut client, "switch", "closed")["id"],
        opened["id"]
    );

    let (host, adapters) = site.host(&leaves[1], 0);
    adapters.iter().for_each(|adapter| lab.unlink(adapter));
    assert_eq!(
        expect_incident(&mut client, "host", "open")["hosts"][0],
        host
    );

    let uplink = site.uplinks(&leaves[2])[0];
    lab.unlink_port(&leaves[2], uplink.port);
    assert!(site.is_cable(
        &expect_incident(&mut client, "cable", "open"),
        &leaves[2],
        uplink
    ));

    assert_eq!(site.history("incidents").len(), 3);
    assert_eq!(site.history("incidents --open").len(), 2);
    assert_eq!(site.history(&format!("incidents --open {host}")).len(), 1);
    let flaps = site.history("flaps --since 7d");
    assert!(
        flaps.len() == 1 && site.is_cable(&flaps[0], &leaves[2], uplink),
        "{flaps:?}"
    );
}

#[test]
fn a_leaf_that_dies_while_no_daemon_runs_is_one_incident_that_survives_a_crash() {
    let site = Site::start();
    let leaf = &site.leaves()[0];
    assert!(site.daemon("").0.terminate().success());
    site.lab.unlink(leaf);
    site.lab.sweep();
    let (mut daemon, _) = site.daemon("");
    // The incident follows `synced` by a second, which may be before any client has connected.
    eventually("the incident is stored", || {
        !site.history("incidents --open").is_empty()
    });
    let opened = site.history("incidents --open").remove(0);
    assert_eq!(opened["kind"], "switch");
    assert!(opened["guids"].as_array().unwrap().len() > 3);
    daemon.kill();

    let (_daemon, mut client) = site.daemon("");
    site.lab.relink(leaf);
    assert_eq!(
        expect_incident(&mut client, "switch", "closed")["id"],
        opened["id"]
    );
    assert_eq!(site.history("incidents").len(), 1);
}

#[test]
fn hundreds_of_adapters_with_one_factory_name_never_merge() {
    let mut fabric = Topology::fat_tree(300);
    for host in 0..300 {
        fabric.describe(
            &format!("host{host}"),
            "MT4123 ConnectX6 Mellanox Technologies",
        );
    }
    let site = Site::on(fabric);
    let (_daemon, mut client) = site.daemon("");
    let pulled = ["host25", "host45", "host46"];
    pulled.iter().for_each(|host| site.lab.unlink(host));
    let reported = pulled.map(|_| expect_incident(&mut client, "ports", "open"));
    for host in pulled {
        let has_only_host = |incident: &ibwatch_lab::Value| {
            incident["guids"] == ibwatch_lab::Value::from([site.lab.guid_text(host)])
        };
        assert!(reported.iter().any(has_only_host));
    }
}
