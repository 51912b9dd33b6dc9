//! Early warning on the real OpenSM.

use std::collections::HashMap;
use std::thread;
use std::time::Duration;

use ibwatch_e2e::{Leaves, topology_or, watch};
use ibwatch_lab::{Lab, Notice, Options, Process, Topology, Value, eventually};

use crate::support::*;

/// Waits for the next `port_suspect`, and returns it with whether `leaf` had to repeat its trap.
///
/// The watcher gives up a round of probes after 500 ms, which an overloaded host can exceed.
fn expect_suspect(lab: &Lab, watch: &mut Process, leaf: &str) -> (Value, bool) {
    let (mut suspect, mut has_repeated) = (None, false);
    eventually(&format!("a port of {leaf} is suspected"), || {
        suspect = watch.within(Duration::from_secs(3), |event| {
            event["event"] == "port_suspect"
        });
        if suspect.is_none() {
            let link_change = Notice::generic(1, 2, 128, &lab.lid(leaf).to_be_bytes());
            lab.client(leaf).send_trap(link_change);
            has_repeated = true;
        }
        suspect.is_some()
    });
    (suspect.unwrap(), has_repeated)
}

#[test]
fn every_pulled_cable_is_suspected_with_its_switch_port_and_then_confirmed() {
    // A warning races with the SM's sweep, which on a simulated fabric can end first. This
    // OpenSM forwards trap 128, but sweeps only when the test asks.
    let options = Options {
        opensm_conf: "sweep_on_trap FALSE\nsweep_interval 0".into(),
        ..Options::default()
    };
    let lab = Lab::start_with(Topology::eight_rails(4), options);
    let machine = lab.machine("host1");
    let mut watch = watch(&machine, "--probe");
    let pulls: Vec<_> = Leaves::of(&lab).one_adapter_each().collect();
    assert_eq!(pulls.len(), 8);

    let mut repeats = 0;
    for (leaf, cable) in &pulls {
        lab.unlink_port(leaf, cable.port);
        let (suspect, has_repeated) = expect_suspect(&lab, &mut watch, leaf);
        repeats += usize::from(has_repeated);
        assert_eq!(suspect["guid"], lab.guid_text(&cable.peer));
        assert_eq!(suspect["switch_guid"], lab.guid_text(leaf));
        assert_eq!(suspect["switch_port"], cable.port);
        lab.sweep();
        assert_eq!(watch.expect_event("port_down")["guid"], suspect["guid"]);
    }
    finish(&mut watch, &machine);
    assert!(
        repeats < pulls.len() / 2,
        "{repeats} pulls needed a second trap"
    );
    assert_eq!(watch.events_named("port_suspect").len(), pulls.len());
    assert!(watch.events_named("port_cleared").is_empty());
}

#[test]
#[ignore = "slow: forty sweeps"]
fn twenty_pulled_uplinks_on_our_own_paths_too_give_no_suspect() {
    // Large enough that a sweep leaves time for a false warning.
    let lab = Lab::start(topology_or(Topology::eight_rails(48)));
    let leaves = Leaves::of(&lab);
    let (_, far_adapter) = leaves
        .one_adapter_each()
        .find(|(_, cable)| cable.peer_port == 1)
        .unwrap();
    // One watcher beside the SM on leaf 0, and one on another leaf.
    let beside_sm = &lab.topology().adapters().nth(1).unwrap().name;
    let machines = [lab.machine(beside_sm), lab.machine(&far_adapter.peer)];
    let first_four = |nth| leaves.uplinks(nth).take(4);
    let uplinks: Vec<_> = (0..leaves.count()).flat_map(first_four).take(20).collect();
    assert_eq!(uplinks.len(), 20);

    let mut pulls = HashMap::<_, u32>::new();
    for (leaf, cable) in uplinks {
        // OpenSM ignores a switch from its tenth trap until it has been quiet for 10 s. Nothing
        // shows when that timer has expired, so this must sleep.
        let ends = [leaf, &cable.peer];
        if ends.iter().any(|end| pulls.get(end) == Some(&4)) {
            thread::sleep(Duration::from_secs(11));
            pulls.clear();
        }
        ends.iter()
            .for_each(|end| *pulls.entry(*end).or_default() += 1);

        // New watchers each time, since old ones suspect nothing for 10 s after a pulled uplink.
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
