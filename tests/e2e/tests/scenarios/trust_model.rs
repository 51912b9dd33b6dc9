//! NVIDIA's enhanced trust model and its quota, as the lab's MAD layer imposes them on OpenSM.

use ibwatch_e2e::daemon::Home;
use ibwatch_e2e::{ibwatch, start_watch, watch};
use ibwatch_lab::{Loss, OverQuota, Process, eventually};

use crate::support::*;

#[test]
fn listed_ports_are_judged_and_forbidden_requests_stop() {
    let (lab, machine) = restricted_lab(true, None);
    lab.unlink("host9");
    lab.sweep();
    let [host5, host9] = ["host5", "host9"].map(|host| lab.guid_text(host));
    let mut watch = start_watch(&machine, &format!("--reconcile 1s {host5} {host9}"));
    expect_with(&mut watch, "port_down", "guid", &host9);
    watch.expect_stderr("enhanced trust model");
    kill(&lab, &mut watch, "host5");

    let forbidden = lab.tool_counts("host0").lost;
    assert!(forbidden > 0);
    lab.relink("host9");
    expect_with(&mut watch, "port_up", "guid", &host9);
    // This death is found only by asking.
    machine.lose(Loss::reports_of(65));
    let death = kill(&lab, &mut watch, "host9");
    assert_eq!(death["source"], "reconcile");
    finish(&mut watch, &machine);
    assert_eq!(lab.tool_counts("host0").lost, forbidden);
    assert_eq!(watch.events_named("port_down").len(), 3);
    assert_eq!(lab.subscriptions("host1"), []);
}

#[test]
fn wait_works_by_guid_and_nodes_says_what_it_needs() {
    let (lab, machine) = restricted_lab(true, None);
    let host5 = lab.guid_text("host5");
    let start = |arguments: &str| {
        Process::spawn(&mut ibwatch(
            &machine,
            &format!("{arguments} {LONG_TIMEOUT}"),
        ))
    };
    let mut nodes = start("nodes");
    let mut until_down = start(&format!("wait {host5} --down"));
    run(&machine, &format!("wait {host5} --up {LONG_TIMEOUT}"), 0);
    assert_eq!(nodes.wait().code(), Some(3));
    assert!(nodes.stderr().contains("trust model"), "{}", nodes.stderr());

    assert!(until_down.is_running());
    lab.unlink("host5");
    assert_eq!(until_down.wait().code(), Some(0));
}

#[test]
fn a_daemons_hook_runs() {
    let (lab, machine) = restricted_lab(true, None);
    let home = Home::configured(
        "[[hook]]\nname = 'recorder'\nhold = '1s'\ncommand = ['sh', '-c', 'cat >> fired']",
    );
    let daemon = home.start_on(&machine);
    lab.unlink("host5");
    eventually("the hook has run", || {
        home.read("fired").contains(&lab.guid_text("host5"))
    });
    daemon.stop();
}

#[test]
fn the_key_lifts_the_limits() {
    let (lab, machine) = restricted_lab(true, Some((2, OverQuota::Dropped)));
    let mut watch = watch(&machine, "--smkey 1");
    assert_eq!(kill(&lab, &mut watch, "host5")["name"], "host5 mlx5_0");
    finish(&mut watch, &machine);
    assert_eq!(lab.tool_counts("host0").lost, 0);
}

fn exceed_the_quota(enhanced_trust_model: bool, over_quota: OverQuota) {
    let (lab, machine) = restricted_lab(enhanced_trust_model, Some((4, over_quota)));
    let mut watch = watch(&machine, "");
    let refusals = watch.events_named("subscription_refused");
    let refused = refusals.iter().map(|refusal| refusal["trap"].as_u64());
    let mut traps: Vec<_> = refused.map(|trap| trap.unwrap() as u16).collect();
    assert_eq!(traps.len(), 3);
    traps.extend(records(&lab, "host1"));
    traps.sort_unstable();
    assert_eq!(traps, STANDARD_TRAPS);

    kill(&lab, &mut watch, "host5");
    finish(&mut watch, &machine);
    assert_eq!(lab.subscriptions("host1"), []);
}

#[test]
fn subscriptions_that_are_dropped_over_the_quota_count_as_refused() {
    exceed_the_quota(false, OverQuota::Dropped);
}

#[test]
fn subscriptions_for_which_there_are_no_resources_count_as_refused() {
    exceed_the_quota(false, OverQuota::NoResources);
}

#[test]
fn the_quota_and_the_trust_model_are_found_together() {
    exceed_the_quota(true, OverQuota::Dropped);
}
