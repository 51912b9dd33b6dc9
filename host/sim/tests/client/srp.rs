//! Finding SRP targets.

use ibwatch_sim::Action;
use sa_core::event::Capabilities;
use sa_core::filter::{Filter, Interest};
use sa_core::wire::{Attribute, Dialect, Method};

use crate::rig::{NOTHING, Rig, in_both, seconds};

const TARGETS: Filter<'_> = Filter::new(Interest::SRP_TARGETS, &[], &[]);

fn targets_after(rig: &mut Rig, count: f64) -> Vec<String> {
    let mut summary = rig.after(count);
    summary.retain(|line| line.starts_with("target"));
    summary
}

#[test]
fn a_target_at_the_start_one_that_boots_and_one_that_starts_serving_are_each_reported_once() {
    in_both(|dialect| {
        let mut rig = Rig::scenario(dialect, "srp").watching(&TARGETS);
        let expected = [1, 2, 3].map(|n| format!("target store0{n} [0xffff]"));
        assert_eq!(targets_after(&mut rig, 3.0), expected);
        rig.kill("gpu003");
        rig.wait(1.0);
        rig.revive("gpu003");
        assert_eq!(targets_after(&mut rig, 900.0), NOTHING);
    });
}

#[test]
fn a_target_is_reported_with_the_partitions_that_we_share() {
    in_both(|dialect| {
        let rig = Rig::new(dialect, |config| config.storage = 1);
        rig.set_partitions("gpu001", &[0x7fff, 0x8001, 0x0002, 0x8003]);
        rig.set_partitions("store01", &[0x7fff, 0x8002, 0x0001]);
        assert_eq!(
            targets_after(&mut rig.watching(&TARGETS), 1.0),
            ["target store01 [0x8001, 0x0002]"]
        );
    });
}

#[test]
fn a_target_that_returns_or_appears_during_a_gap_is_found_and_the_others_are_not_repeated() {
    in_both(|dialect| {
        let mut rig = Rig::new(dialect, |config| config.storage = 2)
            .watching(&TARGETS)
            .settled();
        rig.kill("store01");
        rig.wait(1.0);
        rig.revive("store01");
        assert_eq!(targets_after(&mut rig, 2.0), ["target store01 [0xffff]"]);
        rig.apply(Action::RestartSm(seconds(1.0)));
        rig.apply(Action::SetCapabilities(
            rig.guid("gpu003"),
            Capabilities::DEVICE_MANAGEMENT,
        ));
        assert_eq!(targets_after(&mut rig, 10.0), ["target gpu003 [0xffff]"]);
    });
}

#[test]
fn a_target_that_stopped_serving_unnoticed_is_reported_again_when_it_starts() {
    in_both(|dialect| {
        let mut rig = Rig::new(dialect, |config| config.storage = 1)
            .watching(&TARGETS)
            .settled();
        let store = rig.guid("store01");
        rig.apply(Action::RestartSm(seconds(1.0)));
        rig.apply(Action::SetCapabilities(
            store,
            Capabilities::CLIENT_REREGISTRATION,
        ));
        assert_eq!(targets_after(&mut rig, 10.0), NOTHING);
        rig.apply(Action::SetCapabilities(
            store,
            Capabilities::DEVICE_MANAGEMENT,
        ));
        assert_eq!(targets_after(&mut rig, 1.0), ["target store01 [0xffff]"]);
    });
}

#[test]
fn a_target_with_an_extended_lid_is_found_when_it_announces_itself() {
    let rig = Rig::new(Dialect::OmniPath, |config| config.extended_lids = true);
    let mut rig = rig.watching(&TARGETS).settled();
    rig.apply(Action::SetCapabilities(
        rig.guid("gpu003"),
        Capabilities::DEVICE_MANAGEMENT,
    ));
    assert_eq!(targets_after(&mut rig, 900.0), ["target gpu003 [0xffff]"]);
}

#[test]
fn a_thousand_arrivals_cost_a_few_scans() {
    in_both(|dialect| {
        let mut rig = Rig::scenario(dialect, "storm").watching(&TARGETS);
        // Its second rail, which is the one that dies and returns.
        let target = rig
            .fabric
            .ports()
            .into_iter()
            .rfind(|port| port.name.bytes().starts_with(b"gpu777"));
        rig.apply(Action::SetCapabilities(
            target.unwrap().guid,
            Capabilities::DEVICE_MANAGEMENT,
        ));
        assert_eq!(targets_after(&mut rig, 20.0), ["target gpu777 [0xffff]"; 2]);
        assert!(
            rig.tap
                .requests(Method::GET_TABLE, Attribute::PORT_INFO_RECORD)
                .len()
                <= 4
        );
        assert!(rig.client.stats().requests < 2112 / 5);
    });
}
