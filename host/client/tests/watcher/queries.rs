//! Questions that need no registration, and the options that shape their answers.

use std::sync::mpsc;

use ibwatch_client::Reachability::{Reachable, Unknown, Unreachable};
use ibwatch_client::sa_core::event::Stall;
use ibwatch_client::{DiagnosticKind, Error, NodeType, Pkey, SmKey};

use super::*;

in_both_dialects! {
    fn nodes_lists_the_present_fabric_without_subscribing(dialect) {
        let rig = Rig::new(dialect);
        let nodes = rig.watcher.nodes(TIMEOUT).unwrap();
        assert_eq!(nodes.len(), rig.fabric.ports().len());
        let leaf = nodes.iter().find(|node| target("leaf01").matches(&node.peer)).unwrap();
        assert_eq!((&leaf.node_type, leaf.state), (&Some(NodeType::Switch), State::Up));

        rig.kill("gpu003");
        assert_eq!(rig.watcher.nodes(TIMEOUT).unwrap().len(), nodes.len() - 1);
        assert_eq!(rig.fabric.counters().subscribes, 0);
        assert_eq!(rig.watcher.wait(Some(Duration::ZERO)).unwrap(), None);
    }

    fn reachability_has_three_values_for_every_form_of_target(dialect) {
        let rig = Rig::new(dialect);
        let (live, dead) = (rig.port("gpu002"), rig.kill("gpu003"));
        let targets = [
            Target::Gid(live.gid),
            Target::Guid(dead.guid),
            Target::Lid(live.lid),
            target("gpu002"),
            target("nobody"),
        ];
        // More than the core takes at once.
        let targets: Vec<_> = targets.into_iter().cycle().take(50).collect();
        assert_eq!(
            rig.watcher.reachable_all(&targets, None, TIMEOUT).unwrap(),
            [Reachable, Unreachable, Reachable, Reachable, Unknown].repeat(10)
        );

        rig.apply(Action::PauseSm);
        let brief = Duration::from_millis(50);
        assert_eq!(rig.watcher.reachable_all(&targets, None, brief).unwrap(), [Unknown; 50]);
        let group = rig.watcher.reachable(&target("ff12::1"), None, brief);
        assert!(matches!(group, Err(Error::BadGid { .. })));
    }

    fn reachability_differs_by_partition(dialect) {
        let fabric = fabric(dialect, |_| {});
        for (name, keys) in [("gpu001", [0xffff, 0x8001, 0x8002]), ("gpu002", [0xffff, 0x8001, 0])] {
            let port = fabric.port_named(name).unwrap().guid;
            fabric.apply(Action::SetPartitions(port, keys.map(Pkey).into())).unwrap();
        }
        let rig = Rig::on(fabric, |_| {});
        let peer = Target::Guid(rig.port("gpu002").guid);
        let within = |pkey| rig.watcher.reachable(&peer, Some(Pkey(pkey)), TIMEOUT).unwrap();
        eventually("the partitions hold", || [0x8001, 0x8002].map(within) == [Reachable, Unreachable]);
    }

    fn a_silent_sa_is_told_once_and_explains_a_timeout(dialect) {
        let rig = Rig::new(dialect);
        rig.apply(Action::PauseSm);
        rig.watcher.register(Interest::all_ports()).unwrap();
        let stall = rig.diagnostic();
        assert!(matches!(stall.kind, DiagnosticKind::Stalled(Stall::SaSilent { .. })));
        let error = rig.watcher.nodes(Duration::ZERO).unwrap_err();
        assert!(error.to_string().starts_with("sim0 port 1: the SA at LID"), "{error}");
        assert!(error.remedy().unwrap().contains("sminfo"));

        rig.apply(Action::ResumeSm);
        assert_eq!(rig.next().into_event().unwrap().kind.name(), "subscribed");
        rig.settle();
        assert_eq!(rig.watcher.status().unwrap().ports[0].stall, None);
    }

    fn the_callers_names_replace_descriptions_and_are_escaped(dialect) {
        let fabric = fabric(dialect, |_| {});
        let node = fabric.port_named("leaf01").unwrap().guid;
        let rig = Rig::on(fabric, |options| options.names = [(node, "rack7 \x1b".into())].into());
        let rig = rig.watching(Interest::everything());
        assert_eq!(rig.state("rack7"), State::Up);
        rig.kill("gpu003");
        let Kind::LinkChanged { name, .. } = rig.expect("link_changed").kind else { unreachable!() };
        assert_eq!(name.unwrap(), r"rack7 \x1b");
    }

    fn the_tap_sees_both_directions_to_the_end_and_never_the_key(dialect) {
        const KEY: u64 = 0x1122_3344_5566_7788;
        let (tap, packets) = mpsc::sync_channel(1000);
        let rig = Rig::on(fabric(dialect, |config| config.sm_key = KEY), |options| {
            (options.tap, options.sm_key) = (Some(tap), SmKey::new(KEY));
        });
        let rig = rig.watching(Interest::trap(256));
        assert_eq!(rig.subscribed(), [256]);
        rig.watcher.close();

        let packets: Vec<_> = packets.iter().collect();
        let sets = packets.iter().filter(|packet| packet.sent && packet.mad[3] == 0x02);
        assert!(sets.count() >= 2, "one to subscribe and one to leave");
        assert!(!packets.last().unwrap().sent);
        for packet in packets {
            assert_eq!((packet.local.lid, packet.remote.qpn), (rig.port("gpu001").lid, 1));
            assert!(!packet.mad.windows(8).any(|bytes| bytes == KEY.to_be_bytes()));
        }
    }

    fn a_tap_that_nobody_reads_holds_nothing_up(dialect) {
        let (tap, _unread) = mpsc::sync_channel(1);
        let rig = Rig::on(fabric(dialect, |_| {}), |options| options.tap = Some(tap));
        let status = rig.watching(Interest::everything()).watcher.status().unwrap();
        assert!(status.synced && status.tap_dropped > 0);
    }
}

#[test]
fn opening_what_does_not_exist_says_what_does() {
    let error = Watcher::open_scenario("nonesuch", Options::default()).unwrap_err();
    assert!(error.is_usage() && error.to_string().contains("quiet"));

    let mut options = Options::default();
    options.device = Some("mlx5_0".into());
    let error = Watcher::open_scenario("quiet", options).unwrap_err();
    assert!(matches!(error, Error::NoUsablePort(_)));
    assert!(error.remedy().unwrap().contains("sim0"));
}
