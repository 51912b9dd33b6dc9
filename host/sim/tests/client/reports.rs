//! Taking Reports: checks, acknowledgements, duplicates and details.

use ibwatch_sim::Action;
use sa_core::event::{Capabilities, EventKind, LocalChanges, State};
use sa_core::filter::Filter;
use sa_core::id::{Description, Lid};
use sa_core::port::Address;
use sa_core::traps::{Topic, Traps};
use sa_core::wire::{Dialect, MadBuf, Method};

use crate::rig::{NOTHING, Rig, in_both, seconds};
use crate::tap::is_report;

/// Kills a port and keeps the Report of that from the client.
fn intercepted_death(rig: &mut Rig, name: &str) -> (Address, Vec<u8>) {
    rig.tap.lose_received(is_report);
    rig.kill(name);
    // Long enough for trap 128 and its repeats to be over, but not those of trap 65.
    rig.wait(1.0);
    rig.tap.lose_nothing();
    rig.tap.last_report.take().unwrap()
}

#[test]
fn a_death_and_a_return_are_reported_with_name_and_lid_after_the_switchs_hint() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        let victim = rig.fabric.port_named("gpu003").unwrap();
        rig.kill("gpu003");
        rig.wait(1.0);
        let kinds: Vec<_> = rig.take().into_iter().map(|event| event.kind).collect();
        let [
            EventKind::LinkChanged {
                switch: Some(switch),
                ..
            },
            EventKind::PortDown(port),
        ] = kinds[..]
        else {
            panic!("{kinds:?}");
        };
        assert_eq!(switch.name, Some(Description::new(b"leaf01")));
        assert_eq!(
            (port.gid, port.lid, port.name),
            (victim.gid, Some(victim.lid), Some(victim.name))
        );
        rig.revive("gpu003");
        assert_eq!(rig.after(30.0), ["up gpu003"]);
        let counters = rig.fabric.counters();
        assert_eq!(
            (counters.reports_acknowledged, counters.reports_repeated),
            (4, 0)
        );
    });
}

#[test]
fn a_report_is_acknowledged_before_anything_else_is_sent() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        let (from, report) = intercepted_death(&mut rig, "gpu003");
        let first = rig.call(|client, now| {
            client.set_traps(now, &Traps::from_topics([Topic::AllTraps]).unwrap());
            client.handle_datagram(now, &from, &report).unwrap();
            let mut mad = MadBuf::new();
            client.poll_transmit(now, &mut mad).unwrap();
            mad
        });
        assert_eq!((first[3], &first[8..24]), (0x86, &report[8..24]));
    });
}

#[test]
fn a_report_from_a_stranger_or_of_the_wrong_shape_is_no_event() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        let (sa, report) = intercepted_death(&mut rig, "gpu003");
        let with = |at: usize, byte: u8| {
            let mut changed = report.clone();
            changed[at] = byte;
            changed
        };
        let other_dialect = [&[report[0] ^ 0x81, 3, report[2] ^ 0x82], &report[3..]].concat();
        let forgeries = [
            (Address { lid: Lid(9), ..sa }, report.clone()),
            (Address { qpn: 2, ..sa }, report.clone()),
            (sa, with(0, 7)),
            (sa, with(1, 4)),
            (sa, with(2, 7)),
            (sa, with(3, Method::TRAP.0)),
            (sa, with(17, 3)),
            (sa, other_dialect),
            (sa, report[..80].to_vec()),
            (sa, Vec::new()),
        ];
        for (from, mad) in &forgeries {
            rig.tap.forge(*from, mad);
        }
        // A vendor's notice whose device ID happens to be 65.
        rig.tap.forge(sa, &with(56, report[56] & 0x7f));
        assert_eq!(rig.after(0.1), NOTHING);
        assert_eq!(rig.client.stats().ignored, forgeries.len() as u64);
        rig.tap.forge(sa, &report);
        assert_eq!(rig.after(0.1), ["down gpu003"]);
    });
}

#[test]
fn a_lost_acknowledgement_brings_another_but_no_second_event() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        rig.tap
            .lose_sent(|header| header.method() == Method::REPORT_RESP);
        rig.apply(Action::CreateGroup("ff12::1".parse().unwrap()));
        assert_eq!(rig.after(2.0), ["created ff12::1"]);
        let repeats = rig.fabric.counters().reports_repeated;
        let acks = rig
            .tap
            .sent
            .iter()
            .filter(|sent| sent.header.method() == Method::REPORT_RESP);
        assert!(repeats >= 2);
        assert_eq!(
            (acks.count() as u64, rig.client.stats().duplicates),
            (1 + repeats, repeats)
        );
    });
}

#[test]
fn duplicates_are_suppressed_through_a_burst_of_ten_thousand() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        rig.tap.lose_received(is_report);
        rig.apply(Action::CreateGroup("ff12::1".parse().unwrap()));
        rig.wait(1.0);
        // The same notice under 10,000 TIDs, which differ in nothing else; then all again.
        let (sa, mut report) = rig.tap.last_report.take().unwrap();
        for tid in (0..10_000_u64).chain(0..10_000) {
            report[8..16].copy_from_slice(&tid.to_be_bytes());
            rig.tap.forge(sa, &report);
        }
        assert_eq!(rig.after(1.0), vec!["created ff12::1"; 10_000]);
        let stats = rig.client.stats();
        assert_eq!(
            (stats.reports, stats.duplicates, stats.lost),
            (20_000, 10_000, 0)
        );
    });
}

#[test]
fn a_restarted_sm_that_repeats_a_tid_is_still_received() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        let mgid = "ff12::1".parse().unwrap();
        rig.apply(Action::CreateGroup(mgid));
        assert_eq!(rig.after(0.1), ["created ff12::1"]);
        let first = rig.tap.last_report.take().unwrap().1;
        rig.apply(Action::RestartSm(seconds(0.0)));
        rig.apply(Action::DeleteGroup(mgid));
        assert_eq!(rig.after(3.0), ["gap", "subscribed", "synced"]);
        rig.apply(Action::CreateGroup(mgid));
        assert_eq!(rig.after(0.1), ["created ff12::1"]);
        assert_eq!(rig.tap.last_report.take().unwrap().1[8..16], first[8..16]);
    });
}

#[test]
fn a_late_report_of_a_death_is_corrected_by_asking() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        let (sa, death) = intercepted_death(&mut rig, "gpu003");
        rig.revive("gpu003");
        assert_eq!(rig.after(0.2), NOTHING, "it was never known to be down");
        rig.tap.forge(sa, &death);
        assert_eq!(rig.after(0.1), ["down gpu003", "up gpu003 (asked)"]);
        assert_eq!(rig.state(rig.guid("gpu003")), Some(State::Up));
    });
}

#[test]
fn a_change_of_capabilities_or_name_arrives_from_adapters_and_switches_alike() {
    in_both(|dialect| {
        for name in ["gpu003", "leaf01"] {
            let mut rig = Rig::synced(dialect);
            let node = rig.fabric.port_named(name).unwrap();
            let new_name = Description::new(b"renamed");
            rig.apply(Action::SetCapabilities(node.guid, Capabilities::IS_SM));
            rig.apply(Action::Rename(node.guid, new_name));
            rig.wait(1.0);
            let changed = |changes| EventKind::CapabilitiesChanged {
                lid: node.lid,
                capabilities: Capabilities::IS_SM,
                more_capabilities: 0,
                changes,
            };
            let (port, _) = rig.client.port(node.guid).unwrap();
            let expected = [
                changed(LocalChanges::empty()),
                changed(LocalChanges::NODE_DESCRIPTION),
                EventKind::PortRow(port, State::Up),
            ];
            assert!(rig.take().iter().map(|event| &event.kind).eq(&expected));
            assert_eq!(port.name, Some(new_name));
        }
    });
}

#[test]
fn unknown_traps_and_vendors_notices_are_kept() {
    in_both(|dialect| {
        let mut rig = Rig::new(dialect, |_| {}).watching(&Filter::EVERYTHING);
        let everything = Traps::from_topics([Topic::AllTraps, Topic::Vendor]).unwrap();
        rig.call(|client, now| client.set_traps(now, &everything));
        let mut rig = rig.settled();
        let issuer = rig.guid("gpu003");
        rig.apply(Action::Trap(issuer, 4711, vec![1, 2, 3]));
        rig.apply(Action::VendorNotice(issuer, vec![4, 5, 6]));
        rig.wait(1.0);
        let events = rig.take();
        assert!(events.iter().all(|event| event.kind == EventKind::Notice));
        let notices = events.iter().map(|event| event.notice.unwrap());
        let heard: Vec<_> = notices
            .map(|notice| (notice.trap(), notice.details()[..3].to_vec()))
            .collect();
        assert_eq!(heard, [(Some(4711), vec![1, 2, 3]), (None, vec![4, 5, 6])]);
    });
}

#[test]
fn opensms_uninitialised_bytes_never_reach_the_caller() {
    let notices = [1, 2].map(|seed| {
        let rig = Rig::new(Dialect::InfiniBand, |config| config.seed = seed);
        let mut rig = rig.watching(&Filter::EVERYTHING).settled();
        rig.kill("gpu003");
        rig.wait(1.0);
        (
            rig.tap.last_report.take().unwrap().1,
            rig.take().pop().unwrap(),
        )
    });
    assert_ne!(notices[0].0, notices[1].0);
    assert_eq!(notices[0].1, notices[1].1);
}

#[test]
fn extended_lids_and_ports_that_need_a_grh_work_from_start_to_exit() {
    in_both(|dialect| {
        let rig = Rig::new(dialect, |config| {
            (config.extended_lids, config.grh_required) = (true, true)
        });
        let mut rig = rig.watching(&Filter::EVERYTHING).settled();
        let victim = rig.fabric.port_named("gpu003").unwrap();
        assert_eq!(victim.lid.is_extended(), dialect == Dialect::OmniPath);
        let by_lid = sa_core::Destination::Lid(victim.lid);
        assert_eq!(
            rig.reachable(by_lid, None),
            sa_core::Reachability::Reachable
        );
        rig.kill("gpu003");
        assert_eq!(rig.after(30.0), ["down gpu003"]);
        assert_eq!(
            rig.client.port(victim.guid).unwrap().0.lid,
            Some(victim.lid)
        );
        rig.call(|client, now| client.shut_down(now));
        rig.wait(0.1);
        assert_eq!(
            (rig.held(), rig.fabric.counters().reports_repeated),
            (vec![], 0)
        );
    });
}

#[test]
fn a_late_report_of_our_own_death_is_not_believed() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        let [victim, ours] = ["gpu003", "gpu001"].map(|name| rig.guid(name).0.to_be_bytes());
        let (from, mut report) = intercepted_death(&mut rig, "gpu003");
        let at = report.windows(8).position(|guid| guid == victim).unwrap();
        report[at..at + 8].copy_from_slice(&ours);
        rig.tap.forge(from, &report);
        assert_eq!(rig.after(1.0), NOTHING);
        assert_eq!(rig.client.stats().repeats, 1);
    });
}
