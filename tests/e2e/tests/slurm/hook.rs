//! `slurm-hook` on the real Slurm. The target `incidents` has its other tests.

use std::fs::{self, File};
use std::process::Command;

use ibwatch_lab::{Process, artifacts, eventually};

use crate::site::{Site, differently_named};

/// Runs the hook for a change of these adapters, and returns its standard error.
fn run_hook(site: &Site, event: &str, adapters: &[&str]) -> String {
    let line = |adapter: &&str| {
        let event = serde_json::json!({"event": event, "guid": site.lab.guid_text(adapter)});
        format!("{event}\n")
    };
    let events = site.home.path("events");
    fs::write(&events, adapters.iter().map(line).collect::<String>()).unwrap();
    let mut hook = Command::new(artifacts::workspace().join("host/cli/packaging/slurm-hook"));
    hook.arg("--apply")
        .arg("--ibwatch")
        .arg(artifacts::ibwatch());
    hook.arg("--socket").arg(site.home.path("socket"));
    Process::run(
        site.slurm
            .attach(&mut hook)
            .stdin(File::open(events).unwrap()),
        0,
    )
    .stderr()
}

#[test]
#[ignore = "slow: it runs Slurm"]
fn it_matches_by_any_name_and_resumes_after_a_reboot() {
    let (mut site, matched) = differently_named();
    let adapters = ["n1-0", "n2-1", "n3-0", "n4-1", "n5-0", "n6-1"];
    site.pull(&adapters);
    let log = run_hook(&site, "port_down", &adapters);
    assert!(
        log.contains("no Slurm node has port") && log.contains("storage1"),
        "{log}"
    );
    let [reason, ..] = matched.map(|node| site.expect_drained(node, "ibwatch"));

    let [rebooted, rebooting, faulty, silent, plain] = matched;
    site.drain(faulty, &format!("{reason} : Low RealMemory"));
    site.drain(silent, &format!("{reason} : Not responding"));
    for node in [rebooted, rebooting] {
        site.slurm.run("scontrol", &["reboot", node]);
        eventually("the reboot is issued", || {
            site.slurm.node(node).0.contains("reboot_issued")
        });
    }
    site.slurm.reboot(rebooted);
    site.expect_drained(rebooted, " : reboot issued");

    site.plug(&adapters);
    run_hook(&site, "port_up", &adapters);
    let is_resumed = [rebooted, rebooting, faulty, silent, plain].map(|it| site.is_in_service(it));
    assert_eq!(is_resumed, [true, false, false, true, true]);
}
