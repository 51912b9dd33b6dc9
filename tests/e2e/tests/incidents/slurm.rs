//! The Slurm hook, against a `scontrol` that only records its arguments.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use ibwatch_lab::{Process, Topology, Value, artifacts, succeed};
use serde_json::json;

use crate::site::{Site, expect_incident};

const OURS: &str = "ibwatch: InfiniBand port down";
const SCONTROL: &str = "#!/bin/sh\ncd \"${0%/*}\"\nif [ \"$1\" = update ]; then echo \"$@\" >>updates; else cat slurm-nodes; fi\n";

/// Runs the hook on the events of one kind, and returns the updates that it asked `scontrol` for.
fn run_hook(
    site: &Site,
    client: &Process,
    kind: &str,
    nodes: &[(&str, &str)],
    options: &[&str],
) -> String {
    run_hook_on(site, &client.events_named(kind), nodes, options)
}

fn run_hook_on(site: &Site, events: &[Value], nodes: &[(&str, &str)], options: &[&str]) -> String {
    let file = |name| site.lab.folder().join(name);
    let node = |(name, reason): &(&str, &str)| match *reason {
        "" => format!("NodeName={name} Arch=x86_64 State=IDLE ThreadsPerCore=1\n"),
        _ => format!(
            "NodeName={name} Arch=x86_64 State=IDLE+DRAIN Reason={reason} [root@2026-01-01T00:00:00] Comment=(null)\n"
        ),
    };
    let events = events.iter().map(|event| format!("{event}\n"));
    fs::write(file("slurm-events"), events.collect::<String>()).unwrap();
    fs::write(
        file("slurm-nodes"),
        nodes.iter().map(node).collect::<String>(),
    )
    .unwrap();
    fs::write(file("updates"), "").unwrap();
    fs::write(file("scontrol"), SCONTROL).unwrap();
    fs::set_permissions(file("scontrol"), fs::Permissions::from_mode(0o755)).unwrap();

    let mut hook = Command::new(artifacts::workspace().join("host/cli/packaging/slurm-hook"));
    hook.args(options).arg("--scontrol").arg(file("scontrol"));
    hook.arg("--ibwatch")
        .arg(artifacts::ibwatch())
        .arg("--socket")
        .arg(site.home.path("socket"));
    succeed(hook.stdin(fs::File::open(file("slurm-events")).unwrap()));
    fs::read_to_string(file("updates")).unwrap()
}

#[test]
fn it_drains_in_one_batch_and_resumes_only_what_it_drained() {
    let site = Site::start();
    let leaf = &site.leaves()[0];
    let mut hosts = [0, 1, 2].map(|nth| site.host(leaf, nth));
    hosts.sort();
    let [a, b, by_hand] = hosts.each_ref().map(|(name, _)| name.as_str());
    let (_daemon, mut client) = site.daemon("");

    site.lab.unlink(leaf);
    expect_incident(&mut client, "switch", "open");
    let nodes = [(a, ""), (b, ""), (by_hand, "bad GPU")];
    let drain = format!("update NodeName={a},{b} State=DRAIN Reason={OURS}\n");
    assert_eq!(run_hook(&site, &client, "port_down", &nodes, &[]), "");
    assert_eq!(
        run_hook(&site, &client, "port_down", &nodes, &["--apply"]),
        drain
    );
    let on_all_rails = run_hook(
        &site,
        &client,
        "port_down",
        &nodes,
        &["--apply", "--rails=all"],
    );
    let fabric = site.lab.topology();
    let is_elsewhere = |rail: &String| {
        fabric
            .node(rail)
            .cables
            .iter()
            .any(|cable| cable.peer != *leaf)
    };
    assert_eq!(
        on_all_rails.is_empty(),
        hosts[..2]
            .iter()
            .all(|(_, rails)| rails.iter().any(is_elsewhere))
    );

    site.lab.relink(leaf);
    expect_incident(&mut client, "switch", "closed");
    let nodes = [
        (a, OURS),
        (b, "taken over by a person"),
        (by_hand, "bad GPU"),
    ];
    assert_eq!(
        run_hook(&site, &client, "port_up", &nodes, &["--apply"]),
        format!("update NodeName={a} State=RESUME\n")
    );
}

#[test]
fn forgetting_a_replaced_adapter_resumes_its_node() {
    let site = Site::on(Topology::eight_rails(4));
    let (host, adapters) = site.host(&site.leaves()[0], 1);
    let (_daemon, mut client) = site.daemon("");
    site.lab.unlink(&adapters[0]);
    client.expect_event("port_down");
    site.home.run(&format!("forget {host} --socket socket"), 0);
    client.expect_event("port_forgotten");
    assert_eq!(
        run_hook(
            &site,
            &client,
            "port_forgotten",
            &[(&host, OURS)],
            &["--apply"]
        ),
        format!("update NodeName={host} State=RESUME\n")
    );
}

#[test]
fn without_host_names_it_takes_a_forgotten_ports_host_from_its_own_names() {
    let mut fabric = Topology::fat_tree(8);
    fabric.describe("host2", "Alpha1.example.org HCA-1");
    fabric.describe("host3", "localhost HCA-1");
    let site = Site::on(fabric);
    let _running = site.daemon("");
    let nodes = [("alpha1", OURS), ("localhost", OURS)];
    let resume = "update NodeName=alpha1 State=RESUME\n";
    // As an older daemon gives it, for a port that `nodes` no longer lists.
    for (mut event, updates) in [
        (json!({"name": "alpha1 HCA-2"}), resume),
        (json!({"name": "ALPHA1.example.org HCA-2"}), resume),
        (
            json!({"name": "rack 7", "description": "alpha1 HCA-2"}),
            resume,
        ),
        (json!({"name": "localhost HCA-2"}), ""),
        (json!({"name": "alpha10 HCA-2"}), ""),
        (json!({"name": "alpha1 HCA-2", "host_names": ["beta1"]}), ""),
        (json!({}), ""),
    ] {
        (event["event"], event["guid"]) = ("port_forgotten".into(), "0x00000000000000ff".into());
        let events = [event];
        let found = run_hook_on(&site, &events, &nodes, &["--apply"]);
        assert_eq!(found, updates, "{events:?}");
    }
}

#[test]
fn it_takes_hosts_from_ibwatch_and_never_guesses_between_domains() {
    let mut fabric = Topology::fat_tree(8);
    let descriptions = [
        "alpha1.example.org HCA-1",
        "alpha1.mlx5_1",
        "a@Beta1",
        "b@Beta1",
        "a.site1.org HCA-1",
        "a.site2.org HCA-1",
    ];
    for (number, description) in (1..).zip(descriptions) {
        fabric.describe(&format!("host{number}"), description);
    }
    let site = Site::on(fabric);
    let (_daemon, mut client) = site.daemon("--name-pattern (?<rail>.)@(?<host>.+)");
    for adapter in ["host1", "host3", "host6"] {
        site.lab.unlink(adapter);
        client.expect_event("port_down");
    }
    let nodes = [("alpha1", ""), ("beta1", ""), ("a", "")];
    let updates = |rails| run_hook(&site, &client, "port_down", &nodes, &["--apply", rails]);
    assert_eq!(
        updates("--rails=any"),
        format!("update NodeName=alpha1,beta1 State=DRAIN Reason={OURS}\n")
    );
    assert_eq!(updates("--rails=all"), "");
}
