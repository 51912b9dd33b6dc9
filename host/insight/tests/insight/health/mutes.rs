//! Mutes.

use ibwatch_client::event::Mute;
use ibwatch_insight::is_muted;

use super::*;

impl Rig {
    fn mute(&mut self, target: &str) {
        let until = self.time() + Duration::from_secs(3600);
        self.apply(Kind::Muted(Mute::new(target.into(), until)));
    }

    /// How many problems count, and how many are muted.
    fn counts(&self, targets: &str) -> (usize, usize) {
        let report = self.report(targets);
        (report.problems.len(), report.muted.len())
    }
}

#[test]
fn a_muted_host_mutes_its_cables_until_the_mute_expires_but_not_a_dead_switch() {
    let mut rig = Rig::sound(4, 3);
    rig.mute("gpu1");
    rig.set_rate(&rig.cable("leaf0", "gpu1 mlx5_0"), "1xHDR");
    rig.kill(&[rig.guid("gpu1 mlx5_1")]);
    rig.run(MINUTE);
    assert_eq!(
        (rig.counts(""), rig.verdict("")),
        ((0, 2), Verdict::Healthy)
    );
    let host = rig.host("gpu1");
    assert!(host.is_muted && !host.is_sound && host.problems.is_empty());
    rig.kill(&rig.with_ports("leaf2"));
    assert_eq!(rig.counts(""), (1, 2));
    rig.run(60 * MINUTE);
    assert_eq!(rig.counts(""), (3, 0));
}

#[test]
fn a_muted_switch_mutes_what_it_cuts_off_and_nothing_else_of_its_hosts() {
    let mut rig = Rig::sound(4, 2);
    rig.mute("leaf1");
    let is_muted = |rig: &Rig, kind: &Kind| is_muted(&rig.roster, kind, rig.time());
    let leaf = rig.with_ports("leaf1");
    assert!(rig.deaths(&leaf).iter().all(|kind| is_muted(&rig, kind)));
    for other in ["gpu1 mlx5_0", "leaf0"] {
        let deaths = rig.deaths(&[rig.guid(other)]);
        assert!(!deaths.iter().any(|kind| is_muted(&rig, kind)), "{other}");
    }
    rig.kill(&leaf);
    rig.run(MINUTE);
    let incident = rig.roster.incidents().next().unwrap().clone();
    assert!(is_muted(&rig, &Kind::Incident(incident.into())));
    assert_eq!((rig.counts(""), rig.host("gpu1").is_muted), ((0, 1), true));
    rig.kill(&[rig.guid("gpu1 mlx5_0")]);
    assert_eq!((rig.counts(""), rig.host("gpu1").is_muted), ((1, 1), false));
}

#[test]
fn hosts_that_lack_the_same_rail_are_muted_one_by_one() {
    let mut rig = Rig::unjudged(6, 4);
    rig.remove(&["gpu1 mlx5_2", "gpu2 mlx5_2"].map(|it| rig.guid(it)));
    rig.start(Expectations::default());
    rig.mute("gpu1");
    let counts = ["", "gpu1", "gpu2"].map(|targets| rig.counts(targets));
    assert_eq!(counts, [(1, 0), (0, 1), (1, 0)]);
    rig.mute("gpu2");
    assert_eq!(rig.counts(""), (0, 1));
}

#[test]
fn what_is_reached_only_through_muted_switches_is_muted_before_they_are_reported_down() {
    let mut rig = Rig::sound(2, 2);
    let mut manager = rig.peers[rig.guid("gpu0 mlx5_0").0 as usize - 1].clone();
    manager.lid = Some(ibwatch_client::Lid(1));
    rig.apply(Kind::PortState(ibwatch_client::Node::new(
        manager,
        State::Up,
    )));
    rig.apply_json(serde_json::json!({"event": "subscribed", "sm_lid": 1, "traps": [65]}));
    let muted = |rig: &Rig| {
        ["gpu1 mlx5_0", "gpu1 mlx5_1"].map(|name| {
            let deaths = rig.deaths(&[rig.guid(name)]);
            deaths
                .iter()
                .all(|it| is_muted(&rig.roster, it, rig.time()))
        })
    };
    rig.mute("spine0");
    assert_eq!(muted(&rig), [false, false]);
    rig.mute("spine1");
    assert_eq!(muted(&rig), [false, true]);

    // A death of its own still counts.
    rig.kill(&[rig.guid("gpu1 mlx5_1")]);
    rig.run(MINUTE);
    let incident = Kind::Incident(rig.roster.incidents().next().unwrap().clone().into());
    assert!(!is_muted(&rig.roster, &incident, rig.time()));
    assert_eq!(rig.counts(""), (1, 0));
}

#[test]
fn a_cables_problems_stay_open_while_it_is_down_and_can_be_muted() {
    let mut rig = Rig::sound(4, 2);
    let open = |rig: &Rig| {
        let health = rig.health();
        let open = health.open_problems().into_iter();
        Vec::from_iter(open.map(|it| format!("{} {}", it.problem.kind, it.is_muted)))
    };
    let port = [rig.guid("gpu1 mlx5_0")];
    for _ in 0..5 {
        rig.kill(&port);
        rig.run(5000);
        rig.revive(&port);
        rig.set_rate(&rig.cable("leaf0", "gpu1 mlx5_0"), "1xHDR");
        rig.run(MINUTE);
    }
    assert_eq!(open(&rig), ["degraded false", "flapping false"]);
    rig.kill(&port);
    rig.run(2 * MINUTE);
    assert_eq!(rig.counts(""), (1, 0));
    assert_eq!(
        open(&rig),
        ["rail_down false", "degraded false", "flapping false"]
    );
    rig.mute("gpu1");
    assert_eq!(
        open(&rig),
        ["rail_down true", "degraded true", "flapping true"]
    );
}
