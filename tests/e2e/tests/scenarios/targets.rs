//! Watching a few ports and groups.

use std::net::Ipv6Addr;

use ibwatch_e2e::{start_watch, watch};
use ibwatch_lab::mad::{attribute, method};
use ibwatch_lab::{Lab, Loss, Topology, eventually};

use crate::support::*;

#[test]
fn listed_ports_are_asked_for_without_a_table_even_after_a_gap() {
    let (lab, machine) = small_lab();
    let tables = Loss::sent().method(method::GET_TABLE);
    machine.lose(tables.attribute(attribute::NODE_RECORD));
    let gid = Ipv6Addr::from(lab.gid("host9"));
    let mut watch = watch(&machine, &format!("{} {gid}", lab.guid_text("host5")));
    assert_eq!(watch.events_named("synced")[0]["ports"], 2);

    lab.unlink("host13");
    lab.sweep();
    kill(&lab, &mut watch, "host5");
    lab.kill_sm();
    lab.unlink("host9");
    lab.start_sm();
    expect_recovery(&mut watch);
    assert_eq!(
        changes(&watch),
        ["port_down host5 report", "port_down host9 reconcile"]
    );
    assert_eq!(machine.counts().lost, 0);

    // The same rule does catch a command that needs the table.
    let _all = start_watch(&machine, "");
    eventually("a table is asked for", || machine.counts().lost > 0);
}

#[test]
fn a_listed_port_that_is_already_dead_is_reported() {
    let (lab, machine) = small_lab();
    lab.unlink("host5");
    lab.sweep();
    let mut watch = start_watch(&machine, &lab.guid_text("host5"));
    let down = watch.expect_event("port_down");
    assert_eq!(down["guid"], lab.guid_text("host5"));
    assert_eq!(down["source"], "reconcile");
    assert_eq!(watch.expect_event("synced")["ports"], 0);
    lab.relink("host5");
    expect_with(&mut watch, "port_up", "name", "host5 mlx5_0");
}

#[test]
fn names_and_lids_select_ports_and_a_name_does_not_match_as_a_prefix() {
    let lab = Lab::start(Topology::small());
    let targets = format!("HOST1,lid:{}", lab.lid("host9"));
    let mut watch = watch(&lab.machine("host2"), &targets);
    lab.unlink("host13");
    lab.sweep();
    kill(&lab, &mut watch, "host9");
    kill(&lab, &mut watch, "host1");
    assert_eq!(
        changes(&watch),
        ["port_down host9 report", "port_down host1 report"]
    );
}

#[test]
fn only_a_listed_group_is_reported_and_it_is_checked_after_a_gap() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, GROUP);
    let client = lab.client("host6");
    client.join("ff12:abcd:ffff::99");
    client.join(GROUP);
    assert_eq!(watch.expect_event("group_created")["mgid"], GROUP);

    // A new OpenSM knows of no group.
    lab.restart_sm();
    let deleted = watch.expect_event("group_deleted");
    assert_eq!(deleted["mgid"], GROUP);
    assert_eq!(deleted["source"], "reconcile");
}
