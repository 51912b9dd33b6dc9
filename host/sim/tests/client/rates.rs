//! Learning the rates of the cables, and following their changes.

use ibwatch_sim::{Action, Faults};
use sa_core::driver::Pump;
use sa_core::event::{Cable, EventKind};
use sa_core::filter::{Filter, Interest};
use sa_core::memory::{Memory, Tables};
use sa_core::rate::{Rate, Speed, Width};
use sa_core::traps::Traps;
use sa_core::wire::{Attribute, Dialect};
use sa_core::{Client, Probing};

use crate::rig::{Heap, Limited, NOTHING, Reader, Rig, in_both, seconds, traps};
use crate::tap::{Tap, about, is_report};
use crate::topology::{CABLES, name, two_rails};

pub(crate) const RATES: Filter<'_> = Filter::new(CABLES.interest.union(Interest::RATES), &[], &[]);
const IB: Dialect = Dialect::InfiniBand;
/// The cables of [`two_rails`].
const CABLE_COUNT: usize = 24;

fn rate(text: &str) -> Rate {
    text.parse().unwrap()
}

fn watching(rig: Rig) -> Rig {
    let mut rig = rig.watching(&RATES);
    rig.call(|client, now| client.set_traps(now, &traps(&[64, 65, 128, 144])));
    rig
}

fn synced(dialect: Dialect) -> Rig {
    watching(two_rails(dialect)).settled()
}

fn set_rate(rig: &Rig, node: &str, port: u8, text: &str) {
    rig.apply(Action::SetRate(rig.guid(node), port, rate(text)));
}

/// The rates, changes of cables and `synced` of the next `count` seconds.
fn events(rig: &mut Rig, count: f64) -> Vec<String> {
    rig.wait(count);
    let events = rig.take();
    let far = |cable: Cable| name(rig, cable.peer);
    let words = events.iter().filter_map(|event| match event.kind {
        EventKind::CableRate {
            cable,
            active,
            enabled,
        } => Some(format!("{} {active} of {}", far(cable), enabled?)),
        EventKind::CableUp(cable) => Some(format!("{} up", far(cable))),
        EventKind::CableDown(cable) => Some(format!("{} down", far(cable))),
        EventKind::Synced { .. } => Some("synced".into()),
        _ => None,
    });
    words.collect()
}

/// How many tables of PortInfoRecords have been asked for: of all ports, and of one node's.
fn tables(rig: &Rig) -> (usize, usize) {
    let requests = rig.tap.sent.iter().filter(|sent| sent.is_request());
    let headers = requests.map(|sent| sent.header);
    let (all, one): (Vec<_>, Vec<_>) = headers
        .filter(about(Attribute::PORT_INFO_RECORD))
        .partition(|header| header.component_mask.get() == 0);
    (all.len(), one.len())
}

#[test]
fn one_table_gives_every_rate_after_its_row_and_before_synced() {
    for (dialect, usual) in [(IB, "4xHDR"), (Dialect::OmniPath, "4xEDR")] {
        let mut rig = watching(two_rails(dialect));
        rig.wait(2.0);
        let (mut rows, mut rated) = (Vec::new(), Vec::new());
        for event in rig.take() {
            match event.kind {
                EventKind::CableRow(cable, true) => rows.push(cable),
                EventKind::CableRate {
                    cable,
                    active,
                    enabled,
                } => {
                    assert!(rows.contains(&cable) && !rated.contains(&cable));
                    assert_eq!((active, enabled), (rate(usual), Some(rate(usual))));
                    rated.push(cable);
                }
                EventKind::Synced { .. } => break,
                _ => {}
            }
        }
        assert!(rig.client.is_synced());
        assert_eq!((rated.len(), tables(&rig)), (CABLE_COUNT, (1, 0)));
    }
}

#[test]
fn every_width_and_speed_is_read() {
    let mut rig = synced(IB);
    let (leaf, host) = (rig.guid("leaf01"), rig.guid("gpu003 mlx5_0"));
    rig.apply(Action::SetEnabledRate(leaf, 3, rate("12xXDR")));
    for width in [Width::X1, Width::X2, Width::X4, Width::X8, Width::X12] {
        for speed in Speed::known() {
            let rate = Rate::new(width, speed);
            rig.apply(Action::SetEnabledRate(host, 1, rate));
            let expected = format!("gpu003 mlx5_0[1] {rate} of {rate}");
            assert_eq!(events(&mut rig, 6.0), [expected]);
        }
    }
}

#[test]
fn a_narrowed_cable_is_known_within_a_second_of_even_a_slow_sweep() {
    // The simulated sweep takes 20 ms, and 0.3 ms for each port.
    for (hosts, sweep) in [(8, 0.02), (6000, 1.88)] {
        let mut rig = watching(Rig::new(IB, |config| config.hosts = hosts)).settled();
        set_rate(&rig, "leaf01", 3, "1xHDR");
        set_rate(&rig, "spine01", 1, "4xEDR");
        assert_eq!(events(&mut rig, sweep), NOTHING);
        let mut found = events(&mut rig, 0.8);
        found.sort();
        let narrowed = [
            "gpu003 mlx5_0[1] 1xHDR of 4xHDR",
            "spine01[1] 4xEDR of 4xHDR",
        ];
        assert_eq!(found, narrowed);
        assert_eq!(events(&mut rig, 60.0), NOTHING);
        assert_eq!(tables(&rig).0, 0);
    }
}

#[test]
fn a_cable_is_reported_after_each_return_and_never_with_its_old_rate() {
    in_both(|dialect| {
        let mut rig = synced(dialect);
        let leaf = rig.guid("leaf01");
        for text in ["4xEDR", "4xEDR", "1xEDR", "4xEDR"] {
            rig.apply(Action::Unplug(leaf, 9));
            assert_eq!(events(&mut rig, 6.0), ["spine01[1] down"]);
            set_rate(&rig, "leaf01", 9, text);
            rig.apply(Action::Plug(leaf, 9));
            let found = events(&mut rig, 6.0);
            assert_eq!((found.len(), &*found[0]), (2, "spine01[1] up"));
            assert!(found[1].starts_with(&format!("spine01[1] {text} of")));
        }
    });
}

#[test]
fn the_cables_of_a_switch_that_returns_are_read_again() {
    let mut rig = synced(IB);
    rig.kill("leaf02");
    rig.wait(40.0);
    set_rate(&rig, "leaf02", 5, "2xHDR");
    rig.take();
    rig.revive("leaf02");
    let found = events(&mut rig, 2.0);
    let of = |host: &str| Vec::from_iter(found.iter().filter(|line| line.starts_with(host)));
    assert_eq!(of("gpu005"), ["gpu005 mlx5_1[1] 2xHDR of 4xHDR"]);
    assert_eq!(of("gpu006"), ["gpu006 mlx5_1[1] 4xHDR of 4xHDR"]);
}

#[test]
fn a_sweep_whose_trap_was_lost_has_the_table_read_again() {
    let mut rig = synced(IB);
    rig.wait(30.0);
    rig.tap.lose_received(is_report);
    set_rate(&rig, "leaf01", 3, "1xHDR");
    assert_eq!(events(&mut rig, 15.0), ["gpu003 mlx5_0[1] 1xHDR of 4xHDR"]);
    assert_eq!(tables(&rig), (1, 0));
}

#[test]
fn a_lost_trap_is_made_up_for_though_another_explains_the_sweep() {
    let mut rig = synced(IB);
    rig.wait(30.0);
    set_rate(&rig, "leaf02", 3, "2xHDR");
    assert_eq!(events(&mut rig, 1.0).len(), 1);
    rig.tap.lose_received(is_report);
    set_rate(&rig, "leaf01", 3, "1xHDR");
    assert_eq!(events(&mut rig, 320.0), ["gpu003 mlx5_0[1] 1xHDR of 4xHDR"]);
}

#[test]
fn a_change_during_a_gap_is_reported_before_synced() {
    let mut rig = synced(IB);
    rig.apply(Action::StopSm);
    rig.wait(20.0);
    set_rate(&rig, "leaf01", 3, "4xSDR");
    rig.apply(Action::StartSm);
    let found = events(&mut rig, 20.0);
    assert_eq!(found, ["gpu003 mlx5_0[1] 4xSDR of 4xHDR", "synced"]);
}

#[test]
fn an_idle_fabric_is_not_asked_for_rates() {
    let mut rig = synced(IB);
    assert_eq!(events(&mut rig, 1000.0), NOTHING);
    assert_eq!(tables(&rig), (0, 0));
}

#[test]
fn rates_are_read_only_while_they_are_wanted() {
    let mut rig = two_rails(IB).watching(&CABLES).settled();
    for _ in 0..2 {
        set_rate(&rig, "leaf01", 3, "1xHDR");
        assert_eq!(events(&mut rig, 20.0), NOTHING);
        assert_eq!(tables(&rig), (0, 0));
        rig.call(|client, now| client.set_filter(now, &RATES))
            .unwrap();
        let found = events(&mut rig, 1.0);
        assert_eq!(
            (found.len(), &*found[CABLE_COUNT]),
            (CABLE_COUNT + 1, "synced")
        );
        rig.call(|client, now| client.set_filter(now, &CABLES))
            .unwrap();
        rig.tap.sent.clear();
    }
}

#[test]
fn an_sa_that_withholds_the_table_does_not_hold_up_synced() {
    let mut rig = watching(two_rails(IB));
    rig.tap.lose_sent(about(Attribute::PORT_INFO_RECORD));
    assert_eq!(events(&mut rig, 10.0), ["synced"]);
    assert_eq!(events(&mut rig, 100.0), NOTHING);
    rig.tap.lose_nothing();
    assert_eq!(events(&mut rig, 300.0).len(), CABLE_COUNT);
}

#[test]
fn tables_that_are_cut_short_leave_no_cable_without_a_rate() {
    for seed in 0..8 {
        let rig = Rig::new(IB, |config| (config.seed, config.hosts) = (seed, 100));
        let mut rig = rig.watching(&CABLES).settled();
        rig.set_faults(|faults| faults.cut_table = 1.0);
        rig.call(|client, now| client.set_filter(now, &RATES))
            .unwrap();
        let mut found = events(&mut rig, 0.002);
        rig.apply(Action::SetFaults(Faults::default()));
        found.extend(events(&mut rig, 30.0));
        found.retain(|line| line.contains(" 4xHDR of "));
        assert_eq!(found.len(), 100 + 2 + 5 * 2, "seed {seed}");
    }
}

#[test]
fn a_reader_that_falls_behind_loses_no_rate() {
    let mut rig = synced(IB);
    rig.reader.is_blocked = true;
    set_rate(&rig, "leaf01", 3, "1xHDR");
    for n in 0..400u16 {
        let group = format!("ff12::{n:x}").parse().unwrap();
        rig.apply(Action::CreateGroup(group));
        rig.apply(Action::Trap(
            rig.guid("gpu002"),
            144,
            n.to_be_bytes().into(),
        ));
        rig.wait(0.1);
    }
    set_rate(&rig, "leaf02", 4, "2xHDR");
    rig.wait(60.0);
    rig.reader.is_blocked = false;
    let mut found = events(&mut rig, 10.0);
    found.retain(|line| line != "synced");
    assert_eq!(
        found,
        [
            "gpu003 mlx5_0[1] 1xHDR of 4xHDR",
            "gpu004 mlx5_1[1] 2xHDR of 4xHDR"
        ]
    );
}

#[test]
fn tables_with_too_little_room_still_sync() {
    let mut rig = two_rails(IB);
    let tables = Tables::default()
        .extended()
        .with_rates(Limited::to(5), Limited::to(0));
    rig.add_extended(0, sa_core::Config::default(), tables, &RATES);
    rig.wait(2.0);
    let is_rate = |kind: &EventKind| matches!(kind, EventKind::CableRate { .. });
    assert_eq!(rig.take().iter().filter(|e| is_rate(&e.kind)).count(), 5);
    assert!(rig.client.is_synced());
}

#[test]
fn tables_that_are_not_extended_act_as_ones_with_no_room_for_rates_or_counters() {
    /// What a client that is asked for both emits and sends in 5 s.
    fn trace(tables: Tables<Heap, impl Memory>) -> String {
        let Rig {
            fabric, mut now, ..
        } = two_rails(IB);
        let mut client = Client::new(sa_core::Config::default(), tables);
        let mut probing = Probing::default();
        probing.counters = Some(seconds(1.0));
        client.set_traps(now, &Traps::standard());
        client.set_filter(now, &RATES).unwrap();
        client.set_probing(now, probing);
        let mut tap = Tap::new(fabric.attach(fabric.local_ports()[0].guid).unwrap());
        let (mut pump, mut reader) = (Pump::new(), Reader::default());
        for _ in 0..5000 {
            now = now + seconds(0.001);
            fabric.advance(now);
            tap.now = now;
            pump.run(now, &mut client, &mut tap, &mut reader).unwrap();
        }
        assert!(client.is_synced());
        format!("{:?} {:?}", reader.events, tap.sent)
    }

    let no_room = Tables::default()
        .extended()
        .with_rates(Limited::to(0), Limited::to(0))
        .with_counters(Limited::to(0), Limited::to(0));
    let plain = trace(Tables::default());
    assert_eq!(plain, trace(no_room));
    assert_ne!(plain, trace(Tables::default().extended()));
}

#[test]
fn after_any_changes_and_faults_every_cable_has_its_true_rate() {
    for seed in 0..24 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut rig = watching(Rig::new(IB, |config| {
            (config.seed, config.rails) = (seed, 2)
        }));
        let leaf = rig.guid("leaf02");
        let mut truth = [rate("4xHDR"); 10];
        for _ in 0..30 {
            let port = random.u8(1..=10);
            match random.u8(..10) {
                0..4 => {
                    let new = rate(["1xHDR", "4xQDR", "4xHDR"][random.usize(..3)]);
                    rig.apply(Action::SetRate(leaf, port, new));
                    truth[usize::from(port) - 1] = new;
                }
                4 => rig.apply(Action::Unplug(leaf, port)),
                5 => rig.apply(Action::Plug(leaf, port)),
                6 if random.bool() => rig.apply(Action::Kill(leaf)),
                6 => rig.apply(Action::Revive(leaf)),
                7 => rig.apply(Action::RestartSm(seconds(random.f64()))),
                8 => rig.reader.is_blocked ^= true,
                _ => rig.set_faults(|faults| {
                    (faults.loss, faults.cut_table) = (random.f64() / 4.0, random.f64() / 2.0);
                }),
            }
            rig.wait([0.0, 0.1, 1.0, 7.0][random.usize(..4)]);
        }
        rig.reader.is_blocked = false;
        rig.apply(Action::SetFaults(Faults::default()));
        rig.apply(Action::Revive(leaf));
        (1..=10).for_each(|port| rig.apply(Action::Plug(leaf, port)));
        rig.wait(330.0);

        let mut known = [None; 10];
        for event in rig.take() {
            let (cable, rate) = match event.kind {
                EventKind::CableRate { cable, active, .. } => (cable, Some(active)),
                EventKind::CableUp(cable) | EventKind::CableDown(cable) => (cable, None),
                _ => continue,
            };
            if cable.switch.guid == leaf {
                known[usize::from(cable.switch.port) - 1] = rate;
            }
        }
        assert_eq!(known, truth.map(Some), "seed {seed}");
    }
}
