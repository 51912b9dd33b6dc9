//! Early warning on the real OpenSM.

use std::collections::HashMap;
use std::thread;
use std::time::Duration;

use ibwatch_e2e::dpu::{self, Agent};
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

/// A warning races with the SM's sweep, which on a simulated fabric can end first. This OpenSM
/// forwards trap 128, but sweeps only when the test asks.
fn lab_that_waits(topology: Topology) -> Lab {
    let options = Options {
        opensm_conf: "sweep_on_trap FALSE\nsweep_interval 0".into(),
        ..Options::default()
    };
    Lab::start_with(topology, options)
}

const PROBE: &str = "--probe --reconcile 1s";

/// Waits until a watcher with [`PROBE`] has read every counter of [`Topology::small`].
fn await_baselines(lab: &Lab, watch: &mut Process) {
    // A counter that is full or reset is always reported, and the second needs a second pass.
    let port = lab.topology().node("host0").cables[0].peer_port;
    for value in [255, 0] {
        lab.set_counter("leaf0", port, "PortCounters.LinkDownedCounter", value);
        watch.expect_event("cable_bounced");
    }
}

#[test]
fn the_counters_name_a_hosts_cable_and_an_uplink() {
    let lab = lab_that_waits(Topology::small());
    let machine = lab.machine("host1");
    let mut watch = watch(&machine, PROBE);
    pull_a_host_and_an_uplink(&lab, &mut watch);
    finish(&mut watch, &machine);
}

#[test]
fn the_dpu_agent_gives_the_same_warnings() {
    let lab = lab_that_waits(Topology::small());
    let mut command = Agent::command(&lab.machine("host1"));
    let agent = Agent::spawn(command.args(PROBE.split(' ')).arg("--probe-floor=5ms")).synced();
    let mut watch = dpu::watch(agent.address);
    pull_a_host_and_an_uplink(&lab, &mut watch);
}

fn pull_a_host_and_an_uplink(lab: &Lab, watch: &mut Process) {
    await_baselines(lab, watch);
    lab.unlink("host5");
    let suspect = watch.expect_event("port_suspect");
    assert_eq!(suspect["guid"], lab.guid_text("host5"));
    assert_eq!(suspect["switch_guid"], lab.guid_text("leaf1"));

    // A rise counts only within 250 ms of its trap, which an overloaded host can exceed.
    let suspected = ["leaf2", "leaf3"].into_iter().find_map(|leaf| {
        lab.unlink_port(leaf, lab.topology().uplinks(leaf).next().unwrap().port);
        let is_it = |event: &Value| event["event"] == "cable_suspect" && event["peer_name"] == leaf;
        watch.within(Duration::from_secs(5), is_it)
    });
    let suspect = suspected.expect("no uplink was suspected");
    assert_eq!(suspect["switch_name"], "spine0");
    assert_eq!(suspect["evidence"], "counter");

    lab.sweep();
    watch.expect(|event| {
        event["event"] == "cable_down" && event["peer_guid"] == suspect["peer_guid"]
    });
    assert_eq!(watch.events_named("port_suspect").len(), 1);
}

#[test]
fn a_dead_leaf_is_suspected_with_its_hosts() {
    let lab = lab_that_waits(Topology::small());
    let machine = lab.machine("host1");
    let mut watch = watch(&machine, PROBE);
    await_baselines(&lab, &mut watch);
    // The watcher gives up on a switch after 250 ms, which an overloaded host can exceed.
    let leaf = (1..=3).find(|leaf| {
        let name = format!("leaf{leaf}");
        let guid = lab.guid_text(&name);
        lab.unlink(&name);
        let is_it = |event: &Value| event["event"] == "port_suspect" && event["guid"] == guid;
        watch.within(Duration::from_secs(5), is_it).is_some()
    });
    let first_host = 4 * leaf.expect("no leaf was suspected");
    for host in first_host..first_host + 4 {
        let guid = lab.guid_text(&format!("host{host}"));
        eventually(&format!("host{host} is suspected"), || {
            let suspects = watch.events_named("port_suspect");
            let is_it = |event: &Value| event["guid"] == guid && event["evidence"] == "counter";
            suspects.iter().any(is_it)
        });
    }
    finish(&mut watch, &machine);
}

#[test]
fn with_stuck_counters_every_pulled_cable_is_suspected_for_its_silence() {
    let lab = lab_that_waits(Topology::eight_rails(4));
    lab.set_counters_stuck(true);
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
        assert_eq!(suspect["evidence"], "silence");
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
fn with_stuck_counters_twenty_pulled_uplinks_on_our_own_paths_too_give_no_suspect() {
    // Large enough that a sweep leaves time for a false warning.
    let lab = Lab::start(topology_or(Topology::eight_rails(48)));
    lab.set_counters_stuck(true);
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
#[ignore = "slow: 160 sweeps"]
fn twenty_unpaced_pulls_of_uplinks_suspect_no_live_port() {
    for topology in [Topology::small(), Topology::eight_rails(16)] {
        let lab = Lab::start(topology);
        let leaves = Leaves::of(&lab);
        let (_, far_adapter) = leaves.one_adapter_each().last().unwrap();
        let machines = [lab.machine("host1"), lab.machine(&far_adapter.peer)];
        let mut watches = machines.each_ref().map(|machine| watch(machine, "--probe"));
        let uplinks: Vec<_> = (0..leaves.count())
            .flat_map(|nth| leaves.uplinks(nth))
            .collect();

        // First with each change routed before the next, and then with no wait at all. OpenSM
        // soon ignores the switches' traps, so it is told to sweep.
        for waits in [true, false] {
            for (leaf, cable) in uplinks.iter().cycle().take(20) {
                for change in [Lab::unlink_port, Lab::relink_port] {
                    change(&lab, leaf, cable.port);
                    if waits {
                        lab.sweep();
                    }
                }
            }
        }
        lab.sweep();
        for watch in &mut watches {
            watch.terminate();
            let suspects = watch.events_named("port_suspect");
            assert!(suspects.is_empty(), "{suspects:?}");
        }
        let warns = |watch: &Process| !watch.events_named("cable_suspect").is_empty();
        assert!(watches.iter().any(warns));
    }
}

#[test]
fn our_own_lossy_cable_is_named_and_makes_no_suspects() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, "--heartbeat 200ms host[2-15]");
    lab.set_error_rate("host1", 30);
    watch.expect_stderr("our own link is losing packets");
    lab.set_error_rate("host1", 0);
    watch.terminate();
    assert_eq!(watch.events_named("port_suspect"), [Value::Null; 0]);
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
