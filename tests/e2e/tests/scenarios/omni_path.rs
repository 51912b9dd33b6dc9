//! Omni-Path through the real verbs code. The SA is the simulator's model of opa-fm.

use ibwatch_e2e::{WiredSim, watch};
use ibwatch_sim::{Action, Config};
use sa_core::wire::Dialect;

use crate::support::*;

fn omni_path(extended_lids: bool) -> WiredSim {
    let mut config = Config::default();
    config.dialect = Dialect::OmniPath;
    config.extended_lids = extended_lids;
    // Enough for a table of several segments of 2,048 bytes.
    config.hosts = 100;
    WiredSim::start(&config)
}

fn a_death_and_a_return(extended_lids: bool) {
    let sim = omni_path(extended_lids);
    let (fabric, machine) = (&sim.fabric, &sim.machine);
    let victim = fabric.port_named("gpu003").unwrap();
    assert_eq!(victim.lid.0 > 0xffff, extended_lids);
    let mut watch = watch(machine, "");
    let start = watch.events();
    assert_eq!(start[0]["device"], "hfi1_0");
    assert_eq!(start[0]["sm_lid"], fabric.manager().lid.0);
    assert_eq!(start[1]["ports"], fabric.ports().len());

    fabric.apply(Action::Kill(victim.guid)).unwrap();
    assert_eq!(watch.expect_event("port_down")["lid"], victim.lid.0);
    let by_guid = format!("reachable {} {LONG_TIMEOUT}", victim.guid);
    run(machine, &by_guid, 1);
    fabric.apply(Action::Revive(victim.guid)).unwrap();
    watch.expect_event("port_up");
    let by_lid = format!("reachable lid:{} {LONG_TIMEOUT}", victim.lid);
    run(machine, &by_lid, 0);

    finish(&mut watch, machine);
    assert_eq!(
        changes(&watch),
        ["port_down gpu003 report", "port_up gpu003 report"]
    );
    assert_eq!(fabric.subscriptions(), []);
    let counters = fabric.counters();
    assert_eq!(counters.reports_acknowledged, counters.reports);
}

#[test]
fn a_death_and_a_return_are_reported() {
    a_death_and_a_return(false);
}

#[test]
fn a_death_and_a_return_are_reported_with_extended_lids() {
    a_death_and_a_return(true);
}

#[test]
fn a_death_during_a_restart_is_found_with_extended_lids() {
    let sim = omni_path(true);
    let mut watch = watch(&sim.machine, "");
    let victim = sim.fabric.port_named("gpu003").unwrap();
    for action in [Action::StopSm, Action::Kill(victim.guid), Action::StartSm] {
        sim.fabric.apply(action).unwrap();
    }
    expect_recovery(&mut watch);
    finish(&mut watch, &sim.machine);
    assert_eq!(changes(&watch), ["port_down gpu003 reconcile"]);
}
