//! Early warning on the real OpenSM. `IBWATCH_TOPOLOGY=FILE` replaces the generated fabric.

use std::collections::HashMap;
use std::time::Duration;
use std::{env, thread};

use ibwatch_e2e::{Leaves, watch};
use ibwatch_lab::{Lab, Topology};

use crate::support::*;

/// Large enough that a sweep leaves time for a warning, right or wrong.
fn large_lab() -> Lab {
    let file = env::var_os("IBWATCH_TOPOLOGY");
    Lab::start(file.map_or_else(|| Topology::eight_rails(48), Topology::load))
}

#[test]
fn a_pulled_cable_is_suspected_with_its_switch_port_and_then_confirmed() {
    let lab = large_lab();
    let machine = lab.machine(&lab.topology().adapters().nth(1).unwrap().name);
    let mut watch = watch(&machine, "--probe");
    // On a crowded host the SM can win the race, but not every time.
    let was_warned = Leaves::of(&lab).one_adapter_each().any(|(leaf, cable)| {
        lab.unlink_port(leaf, cable.port);
        let down = watch.expect_event("port_down");
        watch.events_named("port_suspect").iter().any(|suspect| {
            assert_eq!(suspect["guid"], down["guid"]);
            assert_eq!(suspect["switch_guid"], lab.guid_text(leaf));
            assert_eq!(suspect["switch_port"], cable.port);
            suspect["seq"].as_u64() < down["seq"].as_u64()
        })
    });
    assert!(was_warned);
    finish(&mut watch, &machine);
    assert!(watch.events_named("port_cleared").is_empty());
}

#[test]
#[ignore = "slow: forty sweeps"]
fn twenty_pulled_uplinks_on_our_own_paths_too_give_no_suspect() {
    let lab = large_lab();
    let leaves = Leaves::of(&lab);
    let (_, far_adapter) = leaves
        .one_adapter_each()
        .find(|(_, cable)| cable.peer_port == 1)
        .unwrap();
    // One seat beside the SM on leaf 0, and one on another leaf.
    let beside_sm = &lab.topology().adapters().nth(1).unwrap().name;
    let machines = [lab.machine(beside_sm), lab.machine(&far_adapter.peer)];
    let first_four = |nth| leaves.uplinks(nth).take(4);
    let uplinks: Vec<_> = (0..leaves.count()).flat_map(first_four).take(20).collect();
    assert_eq!(uplinks.len(), 20);

    let mut pulls = HashMap::<_, u32>::new();
    for (leaf, cable) in uplinks {
        // OpenSM ignores a switch from its tenth trap until it has been quiet for 10 s.
        let ends = [leaf, &cable.peer];
        if ends.iter().any(|end| pulls.get(end) == Some(&4)) {
            thread::sleep(Duration::from_secs(11));
            pulls.clear();
        }
        ends.iter()
            .for_each(|end| *pulls.entry(*end).or_default() += 1);

        // New watchers each time, since old ones would still be wary after the last pull.
        let mut watches = machines.each_ref().map(|machine| watch(machine, "--probe"));
        lab.unlink_port(leaf, cable.port);
        lab.sweep();
        for (watch, machine) in watches.iter_mut().zip(&machines) {
            finish(watch, machine);
            let suspects = watch.events_named("port_suspect");
            assert!(
                suspects.is_empty(),
                "{leaf} port {}: {suspects:?}",
                cable.port
            );
        }
        lab.relink_port(leaf, cable.port);
        lab.sweep();
    }
}

#[test]
fn the_heartbeat_catches_a_mute_adapter_that_the_sm_misses() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, "--heartbeat 200ms host5 host9");
    lab.set_error_rate("host9", 100);
    assert_eq!(
        watch.expect_event("port_suspect")["guid"],
        lab.guid_text("host9")
    );
    lab.set_error_rate("host9", 0);
    assert_eq!(watch.expect_event("port_cleared")["cause"], "answered");
    finish(&mut watch, &machine);
    assert_eq!(changes(&watch), NONE);
    assert_eq!(watch.events_named("port_suspect").len(), 1);
}
