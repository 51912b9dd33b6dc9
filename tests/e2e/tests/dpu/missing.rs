//! What a reader makes of ports and cables that the agent lacks, on real OpenSM.

use ibwatch_client::{Guid, Options, Reachability, Target, Watcher};
use ibwatch_e2e::dpu::{Agent, read, watch};
use ibwatch_e2e::set_alias;
use ibwatch_lab::{Lab, Process, TIMEOUT, Topology};

use crate::proxy::Proxy;

/// Stops an agent that has a reader, runs `meanwhile`, and starts another in its place.
/// Returns the reader once it has synced again, and the new agent.
fn restart(lab: &Lab, meanwhile: impl FnOnce()) -> (Process, Agent, Proxy) {
    let machine = lab.machine("host1");
    let mut first = Agent::start(&machine);
    let proxy = Proxy::to(first.address);
    let mut watch = watch(proxy.address);
    proxy.stay_cut(true);
    assert!(first.process.terminate().success());
    assert_eq!(watch.expect_event("gap")["cause"], "agent_lost");
    meanwhile();
    let second = Agent::start(&machine);
    proxy.redirect(second.address);
    proxy.stay_cut(false);
    watch.expect_event("synced");
    (watch, second, proxy)
}

#[test]
fn a_death_and_a_pulled_uplink_during_a_restart_are_reported() {
    let lab = Lab::start(Topology::small());
    let (watch, _agent, _proxy) = restart(&lab, || {
        lab.unlink("host5");
        lab.unlink_port("leaf2", 5);
        lab.sweep();
    });
    let deaths = watch.events_named("port_down");
    assert!(
        deaths
            .iter()
            .map(|death| &death["guid"])
            .eq([&lab.guid_text("host5")]),
        "{deaths:?}"
    );
    let cables = watch.events_named("cable_down");
    let ends_at = |node| {
        let guid = lab.guid_text(node);
        cables
            .iter()
            .any(|cable| cable["switch_guid"] == guid || cable["peer_guid"] == guid)
    };
    assert!(
        cables.len() == 2 && ["host5", "leaf2", "spine0"].map(ends_at) == [true; 3],
        "{cables:?}"
    );
}

#[test]
fn a_first_table_that_is_cut_short_makes_no_live_port_or_cable_down() {
    let lab = Lab::start(Topology::small());
    let (watch, agent, _proxy) = restart(&lab, || lab.cut_next_node_table());
    assert!(agent.process.stderr().contains("synced: 11 ports are up"));
    assert_eq!(watch.events_named("synced")[1]["ports"], 22);
    for change in ["port_down", "port_unknown", "cable_down"] {
        assert_eq!(watch.events_named(change), [""; 0]);
    }
}

#[test]
fn a_listed_alias_is_up_until_it_goes() {
    const ALIAS: u64 = 0x0014_0500_0000_00a1;
    let lab = Lab::start(Topology::small());
    set_alias(&lab, "host5", ALIAS);
    let agent = Agent::start(&lab.machine("host1"));
    assert!(
        read(agent.address, &format!("wait {ALIAS:#018x} --up"))
            .wait()
            .success()
    );
    let mut watch = read(agent.address, &format!("watch --json {ALIAS:#018x}"));
    assert_eq!(watch.expect_event("synced")["ports"], 1);
    assert_eq!(watch.events_named("port_down").len(), 0);

    set_alias(&lab, "host5", 0);
    assert_eq!(
        watch.expect_event("port_down")["guid"],
        format!("{ALIAS:#018x}")
    );
}

#[test]
fn the_library_asks_for_paths_through_the_agent() {
    let lab = Lab::start(Topology::small());
    lab.unlink("host5");
    lab.sweep();
    let agent = Agent::start(&lab.machine("host1"));
    let watcher = Watcher::open_dpu(agent.address.into(), Options::default()).unwrap();
    // More than a reader may have open.
    let targets: Vec<_> = (0..16)
        .map(|nth| Target::Guid(Guid(lab.guid(&format!("host{nth}")))))
        .collect();
    let mut expected = [Reachability::Reachable; 16];
    expected[5] = Reachability::Unreachable;
    assert_eq!(
        watcher.reachable_all(&targets, None, TIMEOUT).unwrap(),
        expected
    );
    assert_eq!(
        watcher.reachable(&targets[5], None, TIMEOUT).unwrap(),
        expected[5]
    );
}
