//! Suspecting a port for its silence before the SM has swept, and never wrongly.

use ibwatch_sim::Action;
use sa_core::Probing;
use sa_core::event::{Event, EventKind, Evidence};
use sa_core::filter::{Filter, Interest};
use sa_core::id::{Description, Guid};
use sa_core::limits::{OMNI_PATH_PROBE_FLOOR, PROBE_BURST, PROBE_FLOOR, PROBES_PER_SECOND};
use sa_core::wire::{Dialect, Method, NodeType, performance};

use crate::rig::{NOTHING, Rig, in_both, seconds};
use crate::tap::Sent;
use crate::topology::{CABLES, name, two_rails};

/// With the same floor in both dialects.
pub(crate) fn probing(mut rig: Rig, filter: &Filter<'_>, choose: impl FnOnce(&mut Probing)) -> Rig {
    let mut probing = Probing::default();
    probing.early_warning = true;
    probing.set_floor(PROBE_FLOOR);
    choose(&mut probing);
    rig = rig.watching(filter);
    rig.call(|client, now| client.set_probing(now, probing));
    rig.settled()
}

pub(crate) fn with_early_warning(dialect: Dialect) -> Rig {
    probing(two_rails(dialect), &CABLES, |_| {})
}

/// The adapter on this port of `leaf02`, which is neither our switch nor the SM's.
pub(crate) fn peer(rig: &Rig, switch_port: u8) -> Guid {
    let prefix = format!("gpu00{switch_port} ");
    let mut ports = rig.fabric.ports().into_iter();
    ports
        .rfind(|port| port.name.bytes().starts_with(prefix.as_bytes()))
        .unwrap()
        .guid
}

/// Pulls a cable whose counter stays at zero.
fn pull(rig: &Rig, switch_port: u8) {
    rig.apply(Action::Unplug(rig.guid("leaf02"), switch_port));
    rig.apply(Action::SetLinkDowned(rig.guid("leaf02"), switch_port, 0));
}

/// Makes a switch report a change of link, though there is none.
pub(crate) fn trap(rig: &Rig, switch: &str) {
    let switch = rig.fabric.port_named(switch).unwrap();
    let lid = switch.lid.0.to_be_bytes();
    let is_omni_path = rig.fabric.dialect() == Dialect::OmniPath;
    let details = if is_omni_path { &lid[..] } else { &lid[2..] };
    rig.apply(Action::Trap(switch.guid, 128, details.to_vec()));
}

/// The events of ports in the next `count` seconds. A suspect that a counter gave is `lost`.
pub(crate) fn warnings(rig: &mut Rig, count: f64) -> Vec<String> {
    rig.wait(count);
    let events = rig.take();
    let summarise = events.iter().filter_map(|event| match &event.kind {
        EventKind::PortSuspect { switch, .. } => Some(match event.evidence.unwrap() {
            Evidence::Counter => format!("lost {}", name(rig, *switch)),
            _ => format!("suspect {}", name(rig, *switch)),
        }),
        EventKind::PortCleared { cause, .. } => Some(format!("cleared ({cause:?})")),
        EventKind::PortDown(_) => Some("down".into()),
        _ => None,
    });
    summarise.collect()
}

pub(crate) fn probes(rig: &Rig) -> Vec<Sent> {
    rig.tap
        .sent
        .iter()
        .copied()
        .filter(|sent| sent.header.class == performance::CLASS)
        .collect()
}

#[test]
fn a_pulled_cable_is_suspected_after_the_floor_and_then_confirmed() {
    in_both(|dialect| {
        let mut rig = with_early_warning(dialect);
        pull(&rig, 3);
        assert_eq!(warnings(&mut rig, 3.0 * PROBE_FLOOR.as_secs_f64()), NOTHING);
        assert_eq!(warnings(&mut rig, 0.002), ["suspect leaf02[3]"]);
        assert_eq!(
            rig.state(peer(&rig, 3)),
            Some(sa_core::event::State::Up),
            "a suspect is not a death"
        );
        assert_eq!(warnings(&mut rig, 60.0), ["down"]);
        assert!(
            probes(&rig)
                .iter()
                .all(|sent| sent.header.method() == Method::GET)
        );
    });
}

#[test]
fn a_port_that_is_back_before_the_sweep_is_cleared() {
    in_both(|dialect| {
        let mut rig = with_early_warning(dialect);
        pull(&rig, 3);
        assert_eq!(warnings(&mut rig, 0.01), ["suspect leaf02[3]"]);
        rig.apply(Action::Plug(rig.guid("leaf02"), 3));
        assert_eq!(warnings(&mut rig, 60.0), ["cleared (Answered)"]);
    });
}

#[test]
fn an_aggregation_node_is_never_probed() {
    let probes_after_pull = |name: &[u8]| {
        let rig = two_rails(Dialect::InfiniBand);
        let node = peer(&rig, 4);
        rig.apply(Action::Rename(node, Description::new(name)));
        rig.apply(Action::SetMute(node, true));
        let mut rig = probing(rig, &CABLES, |_| {});
        pull(&rig, 3);
        let warnings = warnings(&mut rig, 60.0);
        let lid = rig
            .fabric
            .ports()
            .into_iter()
            .find(|port| port.guid == node);
        let lid = lid.unwrap().lid;
        let was_probed = probes(&rig).iter().any(|sent| sent.to.lid == lid);
        (was_probed, warnings)
    };
    assert!(probes_after_pull(b"store1 HCA-1").0);
    assert_eq!(
        probes_after_pull(b"Mellanox Technologies Aggregation Node"),
        (false, vec!["suspect leaf02[3]".into(), "down".into()])
    );
}

#[test]
fn slow_answers_stretch_the_wait() {
    let mut rig = with_early_warning(Dialect::InfiniBand);
    rig.set_faults(|faults| (faults.reorder, faults.reorder_delay) = (1.0, seconds(0.01)));
    for switch_port in [3, 4, 5, 6] {
        trap(&rig, "leaf02");
        assert_eq!(warnings(&mut rig, 6.0), NOTHING, "round {switch_port}");
    }
    assert!(!probes(&rig).is_empty());
}

#[test]
fn a_broken_route_makes_no_suspects() {
    in_both(|dialect| {
        let uplinks = [("leaf01", 9), ("leaf02", 9), ("leaf02", 10), ("leaf03", 3)];
        for (switch, switch_port) in uplinks {
            let mut rig = with_early_warning(dialect);
            rig.apply(Action::Unplug(rig.guid(switch), switch_port));
            assert_eq!(warnings(&mut rig, 60.0), NOTHING, "{switch}[{switch_port}]");
        }
        // Here only the leaves trap.
        let mut rig = with_early_warning(dialect);
        rig.kill("spine01");
        let mut warnings = warnings(&mut rig, 60.0);
        warnings.retain(|warning| !warning.starts_with("lost leaf"));
        assert_eq!(warnings, ["down"]);
    });
}

#[test]
fn our_own_link_and_a_fabric_that_never_answers_make_no_suspects() {
    in_both(|dialect| {
        let mut rig = with_early_warning(dialect);
        rig.apply(Action::Unplug(rig.guid("leaf01"), 1));
        assert_eq!(warnings(&mut rig, 60.0), NOTHING);

        let mut rig = with_early_warning(dialect);
        rig.fabric
            .ports()
            .iter()
            .for_each(|port| rig.apply(Action::SetMute(port.guid, true)));
        pull(&rig, 3);
        assert_eq!(warnings(&mut rig, 60.0), ["down"]);
    });
}

#[test]
fn adapters_that_never_answer_make_no_suspects_though_their_switch_does() {
    let mut rig = with_early_warning(Dialect::InfiniBand);
    (1..=8).for_each(|switch_port| rig.apply(Action::SetMute(peer(&rig, switch_port), true)));
    pull(&rig, 3);
    assert_eq!(warnings(&mut rig, 60.0), ["down"]);
}

#[test]
fn one_adapter_that_never_answers_is_suspected_only_once() {
    let mut rig = with_early_warning(Dialect::InfiniBand);
    rig.apply(Action::SetMute(peer(&rig, 8), true));
    pull(&rig, 3);
    assert_eq!(
        warnings(&mut rig, 60.0),
        ["down", "suspect leaf02[8]", "cleared (Expired)"]
    );
    pull(&rig, 4);
    assert_eq!(warnings(&mut rig, 60.0), ["suspect leaf02[4]", "down"]);
}

#[test]
fn nothing_is_asked_unless_enabled_nor_from_a_limited_member() {
    in_both(|dialect| {
        let limited = two_rails(dialect);
        limited.set_partitions("gpu001", &[0x7fff]);
        for mut rig in [
            two_rails(dialect).watching(&CABLES).settled(),
            probing(limited, &CABLES, |_| {}),
        ] {
            pull(&rig, 3);
            assert_eq!(warnings(&mut rig, 60.0), ["down"]);
            assert_eq!(rig.fabric.counters().probes, 0);
        }
    });
}

#[test]
fn with_a_list_only_its_end_ports_are_asked() {
    in_both(|dialect| {
        let rig = two_rails(dialect);
        let listed = [peer(&rig, 3)];
        let mut rig = probing(
            rig,
            &Filter::new(Interest::TOPOLOGY, &listed, &[]),
            |probing| probing.only_listed = true,
        );
        pull(&rig, 3);
        pull(&rig, 4);
        assert_eq!(
            warnings(&mut rig, 60.0),
            ["suspect leaf02[3]", "down", "down"]
        );
        for port in rig
            .fabric
            .ports()
            .iter()
            .filter(|port| port.node_type != NodeType::SWITCH)
        {
            assert_eq!(
                probes(&rig).iter().any(|sent| sent.to.lid == port.lid),
                listed.contains(&port.guid)
            );
        }
    });
}

#[test]
fn the_heartbeat_catches_an_adapter_that_has_gone_mute_with_its_link_up() {
    in_both(|dialect| {
        let rig = two_rails(dialect);
        let listed = [peer(&rig, 5)];
        let heartbeat = |probing: &mut Probing| {
            (probing.early_warning, probing.heartbeat) = (false, Some(seconds(1.0)))
        };
        let mut rig = probing(
            rig,
            &Filter::new(Interest::TOPOLOGY, &listed, &[]),
            heartbeat,
        );
        assert_eq!(warnings(&mut rig, 10.0), NOTHING);
        assert_eq!(
            probes(&rig).len(),
            20,
            "the port and a witness, each second"
        );
        rig.apply(Action::SetMute(listed[0], true));
        assert_eq!(warnings(&mut rig, 1.1), ["suspect leaf02[5]"]);
        rig.apply(Action::SetMute(listed[0], false));
        assert_eq!(warnings(&mut rig, 1.0), ["cleared (Answered)"]);
    });
}

#[test]
#[ignore = "slow: it simulates hundreds of switches"]
fn the_budget_holds_when_hundreds_of_switches_trap_at_once() {
    let fabric = Rig::new(Dialect::InfiniBand, |config| {
        (config.hosts, config.rails) = (420, 16)
    });
    let mut rig = probing(fabric, &CABLES, |_| {});
    let ports = rig.fabric.ports();
    let leaves = ports
        .iter()
        .filter(|port| port.name.bytes().starts_with(b"leaf"));
    assert!(leaves.clone().count() > 200);
    // Spread out, so that they do not simply count as one rerouting.
    for leaf in leaves {
        rig.apply(Action::Unplug(leaf.guid, 2));
        rig.wait(0.001);
    }
    rig.wait(2.0);
    let sent = probes(&rig);
    assert!(sent.len() > PROBE_BURST as usize);
    for (earlier, later) in sent.iter().zip(&sent[2 * PROBE_BURST as usize..]) {
        assert!(later.at - earlier.at >= seconds(1.0) * PROBE_BURST / PROBES_PER_SECOND);
    }
}

#[test]
fn a_bounce_between_sweeps_is_counted_once_from_the_switches_counters() {
    let mut rig = with_early_warning(Dialect::InfiniBand);
    let (leaf, bounces) = (rig.guid("leaf02"), |rig: &mut Rig| -> Vec<(u8, u8, bool)> {
        rig.wait(301.0);
        let bounce = |event: Event| match event.kind {
            EventKind::CableBounced {
                cable,
                count,
                at_least,
                ..
            } => Some((cable.switch.port, count, at_least)),
            _ => None,
        };
        rig.take().into_iter().filter_map(bounce).collect()
    });
    rig.apply(Action::Unplug(leaf, 9));
    rig.apply(Action::Plug(leaf, 9));
    assert_eq!(bounces(&mut rig), [(9, 1, false)], "both ends count it");
    rig.apply(Action::SetLinkDowned(leaf, 4, 255));
    assert_eq!(bounces(&mut rig), [(4, 255, true)]);
    rig.apply(Action::SetLinkDowned(leaf, 4, 2));
    assert_eq!(bounces(&mut rig), [(4, 2, true)]);
}

#[test]
fn frequent_tables_do_not_keep_the_last_counters_from_being_read() {
    let mut rig = Rig::new(Dialect::InfiniBand, |config| config.hosts = 700);
    let (mut config, mut probing) = (sa_core::Config::default(), Probing::default());
    (config.reconcile_every, probing.early_warning) = (seconds(1.0), true);
    rig.add(0, config, Default::default(), &CABLES);
    rig.call(|client, now| client.set_probing(now, probing));
    rig.wait(4.0);
    rig.apply(Action::SetLinkDowned(rig.guid("spine02"), 1, 7));
    rig.wait(4.0);
    let is_reported =
        |event: &Event| matches!(event.kind, EventKind::CableBounced { count: 7, .. });
    assert!(rig.take().iter().any(is_reported));
}

#[test]
fn a_mute_switch_does_not_hide_a_silent_port() {
    let mut rig = with_early_warning(Dialect::InfiniBand);
    rig.apply(Action::SetMute(rig.guid("leaf02"), true));
    pull(&rig, 3);
    assert_eq!(warnings(&mut rig, 0.02), ["suspect leaf02[3]"]);
}

#[test]
fn the_floor_is_higher_on_omni_path_and_can_be_set() {
    let chosen = seconds(0.02);
    for (dialect, floor, is_set) in [
        (Dialect::OmniPath, OMNI_PATH_PROBE_FLOOR, false),
        (Dialect::OmniPath, chosen, true),
        (Dialect::InfiniBand, chosen, true),
    ] {
        let mut rig = probing(two_rails(dialect), &CABLES, |probing| {
            probing.omni_path_floor = Probing::default().omni_path_floor;
            if is_set {
                probing.set_floor(floor);
            }
        });
        rig.apply(Action::SetMute(peer(&rig, 3), true));
        trap(&rig, "leaf02");
        assert_eq!(warnings(&mut rig, 3.0 * floor.as_secs_f64()), NOTHING);
        assert_eq!(warnings(&mut rig, 0.002), ["suspect leaf02[3]"]);
    }
}

#[test]
fn the_waits_follow_the_round_trips_of_earlier_rounds() {
    let mut rig = with_early_warning(Dialect::InfiniBand);
    rig.set_faults(|faults| faults.delay = seconds(0.01));
    trap(&rig, "leaf02");
    assert_eq!(warnings(&mut rig, 2.0), NOTHING);
    rig.set_faults(|_| {});
    rig.apply(Action::SetMute(peer(&rig, 3), true));
    trap(&rig, "leaf02");
    assert_eq!(warnings(&mut rig, 0.06), NOTHING, "three waits of 20 ms");
    assert_eq!(warnings(&mut rig, 0.01), ["suspect leaf02[3]"]);
}

#[test]
fn our_own_lossy_link_is_noticed_and_makes_no_suspects() {
    for seed in [0, 1, 3, 7] {
        // 30% of the round trips fail, or 30% of the packets in each direction.
        for loss in [0.16, 0.3] {
            let rig = Rig::new(Dialect::InfiniBand, |config| {
                (config.rails, config.seed) = (2, seed)
            });
            let listed: Vec<_> = (1..=1 + seed as u8 % 8)
                .map(|port| peer(&rig, port))
                .collect();
            let filter = Filter::new(Interest::TOPOLOGY, &listed, &[]);
            let mut rig = probing(rig, &filter, |probing| {
                probing.heartbeat = Some(seconds(0.2))
            });
            assert!(!rig.client.is_link_lossy());
            rig.set_faults(|faults| faults.loss = loss);
            assert_eq!(warnings(&mut rig, 20.0), NOTHING, "seed {seed}");
            assert!(rig.client.is_link_lossy(), "seed {seed}");

            rig.set_faults(|_| {});
            rig.wait(40.0);
            assert!(!rig.client.is_link_lossy(), "seed {seed}");
            rig.apply(Action::SetMute(listed[0], true));
            assert_eq!(warnings(&mut rig, 1.0), ["suspect leaf02[1]"]);
        }
    }
}

#[test]
fn a_lossy_link_that_stops_giving_any_answer_stays_lossy() {
    let rig = two_rails(Dialect::InfiniBand);
    let listed = [peer(&rig, 1)];
    let filter = Filter::new(Interest::TOPOLOGY, &listed, &[]);
    let mut rig = probing(rig, &filter, |probing| {
        probing.heartbeat = Some(seconds(0.2))
    });
    rig.set_faults(|faults| faults.loss = 0.3);
    rig.wait(20.0);
    assert!(rig.client.is_link_lossy());
    rig.set_faults(|_| {});
    for is_mute in [true, false] {
        rig.apply(Action::SetMute(rig.guid("leaf01"), is_mute));
        rig.wait(40.0);
        assert_eq!(rig.client.is_link_lossy(), is_mute);
    }
}

#[test]
fn a_slow_answer_of_long_ago_delays_no_warning() {
    let mut rig = with_early_warning(Dialect::InfiniBand);
    rig.set_faults(|faults| faults.delay = seconds(0.02));
    trap(&rig, "leaf02");
    assert_eq!(warnings(&mut rig, 2.0), NOTHING);
    rig.set_faults(|_| {});
    rig.wait(600.0);
    pull(&rig, 3);
    assert_eq!(warnings(&mut rig, 0.008), ["suspect leaf02[3]"]);
}
