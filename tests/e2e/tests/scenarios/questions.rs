//! `nodes`, `reachable` and `wait`, whose exit statuses scripts rely on.

use std::collections::BTreeSet;

use ibwatch_e2e::ibwatch;
use ibwatch_lab::mad::{attribute, method};
use ibwatch_lab::{Lab, Loss, Process, Topology, eventually};

use crate::support::*;

#[test]
fn nodes_lists_every_port_by_name_even_when_segments_are_lost() {
    let lab = Lab::start(Topology::eight_rails(20));
    let machine = lab.machine("host1");
    let segments = Loss::received().method(method::GET_TABLE_RESP);
    machine.lose(
        segments
            .attribute(attribute::NODE_RECORD)
            .after(40)
            .times(3),
    );
    let rows = run(&machine, &format!("nodes --json {LONG_TIMEOUT}"), 0).events();
    assert_eq!(machine.counts().lost, 3);

    let nodes = lab.topology().nodes();
    assert_eq!(rows.len(), nodes.len());
    for node in nodes {
        let named = rows.iter().find(|row| row["name"] == node.description);
        let row = named.unwrap_or_else(|| panic!("{} is missing", node.name));
        assert_eq!(row["guid"], lab.guid_text(&node.name));
        assert_eq!(row["type"], if node.is_switch { "switch" } else { "ca" });
        assert_eq!(row["state"], "up");
    }
    let lids: BTreeSet<_> = rows.iter().map(|row| row["lid"].as_u64()).collect();
    assert_eq!(lids.len(), nodes.len());
}

#[test]
fn reachable_exits_0_1_and_3_for_a_live_port_a_dead_one_and_a_stopped_sm() {
    let (lab, machine) = small_lab();
    let ask = |host, timeout, status| {
        let guid = lab.guid_text(host);
        let answer = run(
            &machine,
            &format!("reachable --json {guid} {timeout}"),
            status,
        );
        let [row] = &answer.events()[..] else {
            panic!("one target has one row");
        };
        assert_eq!(row["target"], guid);
        row["state"].clone()
    };
    lab.unlink("host5");
    lab.sweep();
    assert_eq!(ask("host9", LONG_TIMEOUT, 0), "reachable");
    assert_eq!(ask("host5", LONG_TIMEOUT, 1), "unreachable");
    lab.kill_sm();
    assert_eq!(ask("host9", "--timeout 500", 3), "unknown");
}

#[test]
fn nodes_exits_3_and_lists_nothing_when_the_sm_is_stopped() {
    let (lab, machine) = small_lab();
    lab.kill_sm();
    let nodes = run(&machine, "nodes --timeout 500", 3);
    assert_eq!(nodes.stdout(), "");
    assert!(nodes.stderr().contains("hint: "));
}

#[test]
fn wait_ends_when_the_port_dies_and_when_it_returns() {
    let (lab, machine) = small_lab();
    let guid = lab.guid_text("host5");
    for (state, act) in [("down", Lab::unlink as fn(&Lab, &str)), ("up", Lab::relink)] {
        let mut wait = Process::spawn(&mut ibwatch(&machine, &format!("wait {guid} --{state}")));
        eventually("it has subscribed", || !records(&lab, "host1").is_empty());
        assert!(wait.is_running());
        act(&lab, "host5");
        assert_eq!(wait.wait().code(), Some(0));
        assert_eq!(wait.stdout(), format!("{guid}: {state}\n"));
    }
}

#[test]
fn wait_that_times_out_exits_1() {
    let (_lab, machine) = small_lab();
    let wait = run(&machine, "wait host5 --down --for 8s", 1);
    assert_eq!(wait.stdout(), "host5: up\n");
}

#[test]
fn wait_that_times_out_with_our_own_cable_pulled_exits_3() {
    let (lab, machine) = small_lab();
    let mut wait = Process::spawn(&mut ibwatch(&machine, "wait host5 --down --for 8s"));
    eventually("it has subscribed", || !records(&lab, "host1").is_empty());
    lab.unlink("host1");
    assert_eq!(wait.wait().code(), Some(3));
    assert_eq!(wait.stdout(), "host5: unknown\n");
}
