//! Degraded cables.

use super::*;

const DEGRADED: &str = "cable_degraded gpu1 mlx5_0: 1xHDR of 4xHDR, past";

#[test]
fn a_cable_that_narrows_is_reported_once_and_never_becomes_its_own_baseline() {
    let mut rig = Rig::sound(4, 2);
    let cable = rig.cable("leaf0", "gpu1 mlx5_0");
    // Other changes do not delay it.
    rig.kill(&[rig.guid("gpu3 mlx5_1")]);
    rig.set_rate(&cable, "1xHDR");
    assert_eq!(rig.run(200), [DEGRADED]);
    let before = rig.report("gpu1");
    let line = "degraded: cable degraded: leaf0 port 2 to gpu1 mlx5_0: 1xHDR, but it has had 4xHDR";
    assert_eq!(summaries(&before), [line]);

    rig.set_rate(&cable, "1xHDR");
    assert_eq!(rig.run(MINUTE), [""; 0]);
    assert_eq!(rig.start(Expectations::default()), [""; 0]);
    assert_eq!(rig.report("gpu1"), before);
    rig.set_rate(&cable, "4xEDR");
    assert_eq!(
        rig.run(200),
        ["cable_degraded gpu1 mlx5_0: 4xEDR of 4xHDR, past"]
    );
    rig.set_rate(&cable, "4xHDR");
    assert_eq!(
        rig.run(200),
        ["cable_restored gpu1 mlx5_0: 4xHDR of 4xHDR, past"]
    );
    assert!(rig.host("gpu1").is_sound);
}

#[test]
fn a_host_whose_link_returns_narrow_is_at_no_moment_sound() {
    for read_after in [10, 5000] {
        let mut rig = Rig::sound(4, 2);
        let cable = rig.cable("leaf0", "gpu1 mlx5_0");
        let is_sound =
            |rig: &Rig| rig.host("gpu1").is_sound || rig.verdict("gpu1") == Verdict::Healthy;
        rig.kill(&[cable.peer_guid]);
        rig.run(MINUTE);
        rig.revive(&[cable.peer_guid]);
        assert!(!is_sound(&rig));
        rig.run(read_after);
        assert!(!is_sound(&rig));
        rig.set_rate(&cable, "1xHDR");
        assert!(!is_sound(&rig));
        assert_eq!(rig.run(MINUTE), [DEGRADED]);
        assert!(!is_sound(&rig));

        // While it is down again, that is its one problem, and its return closes nothing.
        rig.kill(&[cable.peer_guid]);
        assert_eq!(rig.run(MINUTE), [""; 0]);
        assert!(matches!(&rig.problems()[..], [only] if only.starts_with("rail_down")));
        rig.revive(&[cable.peer_guid]);
        assert_eq!(rig.run(MINUTE), [""; 0]);
        assert!(matches!(&rig.problems()[..], [only] if only.starts_with("degraded")));
    }
}

#[test]
fn a_source_without_rates_leaves_hosts_sound() {
    let mut rig = Rig::new(4, 2);
    rig.start(Expectations::default());
    let rail = [rig.guid("gpu1 mlx5_0")];
    rig.kill(&rail);
    rig.run(MINUTE);
    rig.revive(&rail);
    rig.run(2000);
    assert!(rig.health().hosts().all(|host| host.is_sound));
}

#[test]
fn a_cable_below_what_its_ends_enable_is_found_at_first_sight() {
    let mut rig = Rig::new(1, 1);
    let rates = Rates::new(rate("2xHDR"), Some(rate("4xHDR")));
    let row = Kind::cable_row(rig.cable("leaf0", "gpu0 mlx5_0"), State::Up, rates);
    rig.apply(row);
    let events = rig.start(Expectations::default());
    assert_eq!(
        events,
        ["cable_degraded gpu0 mlx5_0: 2xHDR of 4xHDR, enabled"]
    );
}

/// Eight rails, with older adapters, split cables and lone hosts beside them, and no rate read.
fn mixed_fabric() -> (Rig, Vec<(Cable, &'static str)>) {
    let mut rig = Rig::new(12, 8);
    let is_old = |cable: &Cable| {
        let name = rig.peers[cable.peer_guid.0 as usize - 1].name.as_ref();
        name.unwrap().starts_with("gpu3 ")
    };
    let rate = |cable: &Cable| (cable.clone(), if is_old(cable) { "4xEDR" } else { "4xHDR" });
    let mut rates: Vec<_> = rig.cables.iter().map(rate).collect();
    let leaf = rig.guid("leaf0");
    let others = [
        ("login1 mlx5_0", "4xHDR"),
        ("ufm HCA-1", "4xFDR"),
        ("oss1 HCA-1", "4xEDR"),
        ("oss2 HCA-1", "4xEDR"),
        ("cpu1 mlx5_0", "2xHDR"),
        ("cpu2 mlx5_0", "2xHDR"),
        ("cpu3 mlx5_0", "4xEDR"),
    ];
    let more: Vec<_> = (4..13).map(|it| format!("cpu{it} mlx5_0")).collect();
    let more = more.iter().map(|name| (name.as_str(), "4xHDR"));
    for (port, (name, rate)) in (13..).zip(others.into_iter().chain(more)) {
        rig.attach(name, leaf, port);
        rates.push((rig.cables.last().unwrap().clone(), rate));
    }
    (rig, rates)
}

#[test]
fn of_mixed_rates_exactly_the_cables_that_are_narrowed_at_random_are_found() {
    for seed in 0..40 {
        let (mut rig, mut rates) = mixed_fabric();
        fastrand::Rng::with_seed(seed).shuffle(&mut rates);
        let count = if seed == 0 { 0 } else { 10 };
        for (at, (cable, rate)) in rates.iter().enumerate() {
            let narrowed = format!("1{}", &rate[1..]);
            rig.set_rate(cable, if at < count { &narrowed } else { rate });
        }
        let mut narrowed: Vec<_> = rates[..count].iter().map(|it| it.0.ends()).collect();
        let report = Health::judge(&rig.roster, &Expectations::default(), rig.time()).report(&[]);
        let found = report.problems.iter();
        let mut found: Vec<_> = found.map(|it| it.cable.as_ref().unwrap().ends()).collect();
        narrowed.sort();
        found.sort();
        assert_eq!(found, narrowed, "seed {seed}");
        assert_eq!(rig.start(Expectations::default()).len(), count);
    }
}

#[test]
fn a_slow_rail_among_its_hosts_fast_ones_is_found_and_keeps_its_expectation() {
    let mut rig = Rig::new(4, 4);
    rig.set_rate(&rig.cable("leaf0", "gpu1 mlx5_0"), "4xEDR");
    rig.read_rates();
    let events = rig.start(Expectations::default());
    assert_eq!(
        events,
        ["cable_degraded gpu1 mlx5_0: 4xEDR of 4xHDR, similar"]
    );
    rig.kill(&["gpu0 mlx5_0", "gpu2 mlx5_0", "gpu3 mlx5_0"].map(|it| rig.guid(it)));
    assert_eq!(rig.run(MINUTE), [""; 0]);
    assert_eq!(rig.start(Expectations::default()), [""; 0]);
    assert_eq!(rig.verdict("gpu1"), Verdict::Problem);
}

#[test]
fn a_configured_rate_overrides_what_is_inferred_in_both_directions() {
    let mut rig = Rig::sound(2, 1);
    rig.set_rate(&rig.cable("leaf0", "gpu1 mlx5_0"), "1xHDR");
    assert_eq!(rig.run(200), [DEGRADED]);
    let expectations = Expectations {
        rate: vec![
            (targets("gpu1"), rate("1xHDR")),
            (Vec::new(), rate("4xNDR")),
        ],
        ..Expectations::default()
    };
    let events = [
        "cable_degraded gpu0 mlx5_0: 4xHDR of 4xNDR, configured",
        "cable_restored gpu1 mlx5_0: 1xHDR of 1xHDR, past",
    ];
    assert_eq!(rig.start(expectations), events);
    rig.run(MINUTE);
    assert!(rig.host("gpu1").is_sound);
    // A reader that expects nothing keeps the daemon's word, and a daemon drops its own.
    let judged = Health::judge(&rig.roster, &Expectations::default(), rig.time());
    assert_eq!(judged.report(&targets("gpu0")).state, Verdict::Problem);
    rig.start(Expectations::default());
    assert_eq!(rig.verdict("gpu0"), Verdict::Healthy);
}

#[test]
fn a_reader_overrides_only_the_rates_that_it_expects() {
    let mut rig = Rig::unjudged(8, 2);
    for host in ["gpu1 mlx5_0", "gpu2 mlx5_0"] {
        rig.set_rate(&rig.cable("leaf0", host), "1xHDR");
    }
    rig.start(expecting_rate("gpu1", "1xHDR"));
    assert_eq!(rig.refined(&expecting_rails("", 2)), rig.report(""));
    let count = |own| rig.refined(&own).problems.len();
    assert_eq!(count(expecting_rails("", 2)), 1);
    assert_eq!(count(expecting_rate("gpu2", "1xHDR")), 0);
    assert_eq!(count(expecting_rate("", "4xHDR")), 2);
}

#[test]
fn a_rate_from_before_a_death_is_not_trusted_although_the_cable_was_never_down() {
    let mut rig = Rig::sound(4, 2);
    let (leaf, cable) = (rig.with_ports("leaf0"), rig.cable("leaf0", "gpu1 mlx5_0"));
    rig.kill(&leaf);
    rig.run(MINUTE);
    rig.revive(&leaf);
    rig.run(5000);
    assert_eq!(rig.verdict(""), Verdict::Unknown);
    assert!(!rig.host("gpu1").is_sound);
    rig.set_rate(&cable, "1xHDR");
    rig.read_rates();
    assert!(!rig.host("gpu1").is_sound);
    assert_eq!(rig.run(200), [DEGRADED]);
    assert!(rig.host("gpu2").is_sound);

    let peer = rig.peers[rig.guid("gpu2 mlx5_0").0 as usize - 1].clone();
    let change = ibwatch_client::event::PortChange::new(peer, Some(65));
    rig.apply(Kind::PortDown(change.clone()));
    rig.apply(Kind::PortUp(change));
    rig.run(5000);
    assert!(!rig.host("gpu2").is_sound && rig.host("gpu3").is_sound);
    rig.read_rates();
    assert!(rig.host("gpu2").is_sound);
}

#[test]
fn an_expected_rate_that_has_not_been_read_is_unknown() {
    let mut rig = Rig::new(4, 2);
    let own = expecting_rate("", "4xHDR");
    let health = Health::judge(&rig.roster, &own, rig.time());
    let report = health.report(&[]);
    assert_eq!((report.state, report.unread_cables), (Verdict::Unknown, 8));
    assert!(health.hosts().all(|host| !host.is_sound));
    rig.read_rates();
    rig.start(Expectations::default());
    assert_eq!(rig.refined(&own).state, Verdict::Healthy);

    rig.attach("login1 mlx5_0", rig.guid("leaf0"), 20);
    assert_eq!(rig.refined(&own).state, Verdict::Unknown);
    let report = rig.report("");
    assert_eq!((report.state, report.unread_cables), (Verdict::Healthy, 1));
    assert_eq!(rig.verdict("login1"), Verdict::Unknown);
}

#[test]
fn a_degraded_cable_keeps_its_expectation_with_a_new_adapter_or_on_another_port() {
    let narrow = ["cable_degraded gpu1 mlx5_0: 4xEDR of 4xHDR, past"];
    for (is_moved, new_rate, events) in [
        (false, "4xEDR", &narrow[..]),
        (true, "4xEDR", &narrow),
        (false, "4xHDR", &[]),
    ] {
        let mut rig = Rig::sound(2, 1);
        let cable = rig.cable("leaf0", "gpu1 mlx5_0");
        rig.set_rate(&cable, "4xEDR");
        assert_eq!(rig.run(200), narrow);
        if is_moved {
            rig.apply(Kind::CableDown(cable.clone()));
            rig.connect((cable.switch_guid, 9), (cable.peer_guid, 1));
        } else {
            rig.kill(&[cable.peer_guid]);
            rig.run(MINUTE);
            rig.attach("gpu1 mlx5_0", cable.switch_guid, 2);
            rig.remove(&[cable.peer_guid]);
        }
        assert_eq!(rig.run(MINUTE), [""; 0]);
        rig.set_rate(&rig.cables.last().unwrap().clone(), new_rate);
        assert!(!rig.host("gpu1").is_sound);
        assert_eq!(rig.run(MINUTE), events);
        assert_eq!(rig.problems().len(), events.len());
    }
}

#[test]
fn a_replaced_adapter_is_not_sound_until_its_rate_has_been_judged() {
    let mut rig = Rig::sound(4, 2);
    rig.kill(&[rig.guid("gpu1 mlx5_0")]);
    rig.run(MINUTE);
    rig.attach("gpu1 mlx5_0", rig.guid("leaf0"), 2);
    rig.run(MINUTE);
    assert_eq!(rig.verdict("gpu1"), Verdict::Unknown);
    rig.read_rates();
    assert!(!rig.host("gpu1").is_sound);
    rig.run(200);
    assert!(rig.host("gpu1").is_sound);
}
