//! Our port's partitions, and the ports that they hide.

use ibwatch_sim::Action;
use sa_core::Destination;
use sa_core::Reachability::{Reachable, Unreachable};
use sa_core::event::{EventKind, Stall, State};
use sa_core::filter::Filter;

use crate::rig::{NOTHING, Rig, in_both};

fn records(rig: &Rig) -> Vec<(u16, u16)> {
    let partitions = rig.client.local_port().partitions.as_slice();
    partitions
        .iter()
        .map(|record| (record.index, record.pkey.0))
        .collect()
}

#[test]
fn a_port_that_is_down_at_the_start_gains_one_record_per_pkey_and_no_more_after_three_bounces() {
    in_both(|dialect| {
        let mut rig = Rig::scenario(dialect, "down").watching(&Filter::EVERYTHING);
        rig.set_partitions("gpu001", &[]);
        rig.wait(2.0);
        assert!(
            rig.take()
                .iter()
                .any(|event| event.kind == EventKind::Stalled(Stall::PortDown))
        );
        assert!(records(&rig).is_empty() && rig.tap.sent.is_empty());

        rig.set_partitions("gpu001", &[0x8001, 0, 0x7fff, 0x0002, 0xffff]);
        assert_eq!(rig.after(5.0), ["subscribed", "synced"]);
        let own = rig.guid("gpu001");
        for _ in 0..3 {
            assert_eq!(records(&rig), [(0, 0x8001), (4, 0xffff), (3, 0x0002)]);
            rig.apply(Action::Unplug(own, 1));
            rig.wait(1.0);
            rig.apply(Action::Plug(own, 1));
            assert_eq!(rig.after(6.0), ["gap", "subscribed", "synced"]);
        }
        assert_eq!((records(&rig).len(), rig.held().len()), (3, 7));
    });
}

#[test]
fn a_peer_moved_out_of_a_limited_members_sight_is_unknown_and_one_that_dies_is_down() {
    in_both(|dialect| {
        let mut rig = Rig::scenario(dialect, "limited").watching(&Filter::EVERYTHING);
        let summary = [
            "subscribed",
            "synced",
            "down gpu003",
            "unknown gpu002 (Partition)",
        ];
        assert_eq!(rig.after(900.0), summary);
        assert_eq!(rig.state(rig.guid("gpu007")), None);
        rig.set_partitions("gpu002", &[0x7fff, 0x8001]);
        assert_eq!(rig.after(300.0), ["up gpu002 (asked)"]);
    });
}

#[test]
fn becoming_a_limited_member_makes_hidden_peers_unknown_and_becoming_full_judges_them() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        rig.set_partitions("gpu002", &[0x7fff]);
        assert_eq!(rig.after(300.0), NOTHING);
        rig.set_partitions("gpu001", &[0x7fff]);
        assert_eq!(
            rig.after(5.0),
            ["gap", "subscribed", "unknown gpu002 (Partition)", "synced"]
        );
        rig.tap.lose_received(crate::tap::is_report);
        rig.kill("gpu002");
        rig.wait(5.0);
        rig.set_partitions("gpu001", &[0xffff]);
        assert_eq!(
            rig.after(5.0),
            ["gap", "subscribed", "down gpu002 (asked)", "synced"]
        );
    });
}

#[test]
fn a_demotion_that_raises_no_event_still_kills_nobody() {
    in_both(|dialect| {
        let rig = Rig::new(dialect, |_| {});
        let peer = rig.guid("gpu002");
        rig.set_partitions("gpu002", &[0x7fff]);
        let mut rig = rig.listing(&[peer], &[]).settled();
        rig.tap.hides_signals = true;
        // The rename makes the client ask for the peer while it still takes itself for a full member.
        rig.apply(Action::Rename(
            peer,
            sa_core::id::Description::new(b"gpu002 new"),
        ));
        rig.set_partitions("gpu001", &[0x7fff]);
        assert_eq!(
            rig.after(5.0),
            ["gap", "subscribed", "unknown gpu002 (Partition)", "synced"]
        );
        assert_eq!(rig.state(peer), Some(State::Unknown));
    });
}

#[test]
fn a_port_outside_the_default_partition_says_so_and_recovers() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        rig.set_partitions("gpu001", &[0x8001]);
        rig.wait(60.0);
        let last = rig.take().pop().unwrap();
        assert_eq!(last.kind, EventKind::Stalled(Stall::NoDefaultPartition));
        rig.set_partitions("gpu001", &[0x8001, 0xffff]);
        assert_eq!(rig.after(5.0), ["subscribed", "synced"]);
    });
}

#[test]
fn reachability_differs_by_partition_whichever_membership_is_written() {
    in_both(|dialect| {
        let mut rig = Rig::scenario(dialect, "limited")
            .watching(&Filter::EVERYTHING)
            .settled();
        let keys = [
            None,
            Some(0xffff),
            Some(0x8001),
            Some(0x0001),
            Some(0x8002),
            Some(0x8003),
        ];
        let expected = [
            (
                "gpu004",
                [
                    Reachable,
                    Unreachable,
                    Reachable,
                    Reachable,
                    Reachable,
                    Unreachable,
                ],
            ),
            (
                "gpu005",
                [
                    Reachable,
                    Unreachable,
                    Unreachable,
                    Unreachable,
                    Reachable,
                    Unreachable,
                ],
            ),
            ("gpu007", [Unreachable; 6]),
        ];
        for (name, answers) in expected {
            let to = Destination::Guid(rig.guid(name));
            assert_eq!(keys.map(|pkey| rig.reachable(to, pkey)), answers, "{name}");
        }
    });
}

/// A limit that cannot be lifted: the SA's answers are those for a dead port, byte for byte.
#[test]
fn a_peer_that_shares_no_partition_with_a_full_member_looks_dead() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        rig.set_partitions("gpu002", &[0x8001]);
        assert_eq!(rig.after(300.0), ["down gpu002 (asked)"]);
        rig.set_partitions("gpu001", &[0xffff, 0x8001]);
        let recovery = ["gap", "subscribed", "up gpu002 (asked)", "synced"];
        assert_eq!(rig.after(5.0), recovery);
    });
}
