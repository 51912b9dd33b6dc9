//! What counts against a cable.

use std::time::SystemTime;

use ibwatch_client::Kind;
use ibwatch_client::event::Cable;
use ibwatch_insight::Survey;
use serde_json::json;

use crate::Rig;

fn bounce(rig: &mut Rig, cable: &Cable, count: u8, at_least: bool, counter: u8) {
    let mut kind =
        json!({"event": "cable_bounced", "count": count, "at_least": at_least, "counter": counter});
    let fields = json!(cable).as_object().unwrap().clone();
    kind.as_object_mut().unwrap().extend(fields);
    rig.apply_json(kind);
}

#[test]
fn a_failure_seen_as_port_down_cable_down_and_counter_counts_once() {
    let mut rig = Rig::new(4, 2);
    let (port, cable) = ([rig.guid("gpu1 mlx5_0")], rig.cable("leaf0", "gpu1 mlx5_0"));
    for counter in 1..=2 {
        rig.kill(&port);
        bounce(&mut rig, &cable, 1, false, counter);
        rig.advance(2000);
        rig.revive(&port);
        rig.advance(100_000);
    }
    let trunk = rig.cable("leaf1", "spine0");
    rig.apply(Kind::CableDown(trunk.clone()));
    bounce(&mut rig, &trunk, 3, false, 3);
    assert_eq!(
        rig.ranking(),
        ["3 leaf1 spine0 {}", "2 leaf0 gpu1 mlx5_0 {}"]
    );
}

#[test]
fn a_reboot_or_a_dead_switch_does_not_count_against_a_cable() {
    let mut rig = Rig::new(4, 2);
    let lone = rig.attach("login1 HCA-1", rig.guid("leaf0"), 9);
    let host = vec![rig.guid("gpu1 mlx5_0"), rig.guid("gpu1 mlx5_1")];
    for (dead, millis, peer) in [
        (host, 3000, "gpu1 mlx5_0"),
        (vec![lone], 90_000, "login1 HCA-1"),
        (rig.with_ports("leaf0"), 3000, "spine0"),
    ] {
        rig.kill(&dead);
        rig.advance(millis);
        rig.revive(&dead);
        let cable = rig.cable("leaf0", peer);
        bounce(&mut rig, &cable, 3, false, 3);
        rig.advance(100_000);
    }
    assert_eq!(rig.ranking(), [""; 0]);
    rig.kill(&[lone]);
    rig.advance(2000);
    rig.revive(&[lone]);
    assert_eq!(rig.ranking(), ["1 leaf0 login1 HCA-1 {}"]);
}

#[test]
fn a_stuck_or_reset_counter_and_a_gap_give_lower_bounds() {
    let mut rig = Rig::new(1, 2);
    let (stuck, reset) = (rig.cable("leaf0", "spine0"), rig.cable("leaf1", "spine0"));
    bounce(&mut rig, &stuck, 0, true, 255);
    bounce(&mut rig, &reset, 2, true, 2);
    assert_eq!(
        rig.ranking(),
        [
            "2 leaf1 spine0 {CounterReset}",
            "0 leaf0 spine0 {CounterStuck}"
        ]
    );
    rig.gap();
    assert_eq!(rig.ranking()[0], "2 leaf1 spine0 {CounterReset, Gap}");
}

#[test]
fn flapping_is_reported_once_each_time_that_the_threshold_is_crossed() {
    let mut rig = Rig::new(1, 2);
    let cable = rig.cable("leaf0", "spine0");
    for _ in 0..2 {
        for (count, reported) in [(4, 0), (1, 1), (9, 0)] {
            bounce(&mut rig, &cable, count, false, 9);
            assert_eq!(rig.reported(), vec!["flapping"; reported]);
        }
        rig.advance(3_600_000);
    }
}

#[test]
fn a_cable_that_keeps_bouncing_is_reported_as_flapping_once() {
    for (rails, millis) in [(1, 3000), (2, 3000), (2, 1500), (2, 20_000), (2, 45_000)] {
        let mut rig = Rig::new(4, rails);
        let port = [rig.guid("gpu1 mlx5_0")];
        for _ in 0..7 {
            rig.kill(&port);
            rig.advance(millis);
            rig.revive(&port);
            rig.advance(millis);
        }
        let lines = rig.reported();
        let flapping = lines.iter().filter(|line| *line == "flapping");
        assert_eq!(flapping.count(), 1, "{rails} rails, {millis} ms");
        assert_eq!(rig.ranking(), ["7 leaf0 gpu1 mlx5_0 {}"]);
    }
}

#[test]
fn a_failure_that_a_switchs_death_may_yet_explain_does_not_cross_the_threshold() {
    for (switch_dies, count) in [(true, 4), (false, 5)] {
        let mut rig = Rig::new(1, 2);
        let cable = rig.cable("leaf0", "spine0");
        for _ in 0..4 {
            rig.apply(Kind::CableDown(cable.clone()));
            rig.apply(Kind::CableUp(cable.clone()));
            rig.advance(60_000);
        }
        rig.apply(Kind::CableDown(cable));
        let until = Some(rig.time());
        rig.advance(20_000);
        if switch_dies {
            rig.kill(&[rig.guid("spine0")]);
        }
        assert_eq!(rig.reported().contains(&"flapping".into()), !switch_dies);
        let (survey, since) = (Survey::of(&rig.roster), SystemTime::UNIX_EPOCH);
        let flaps = rig.flaps.rank_until(&survey, since, until, rig.time());
        assert_eq!(Vec::from_iter(flaps.iter().map(|flap| flap.count)), [count]);
    }
}
