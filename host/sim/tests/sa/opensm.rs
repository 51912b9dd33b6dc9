use std::time::Duration;

use ibwatch_sim::Action;
use sa_core::id::Pkey;
use sa_core::wire::Dialect::InfiniBand;
use sa_core::wire::Status;

use crate::{RawClient, header};

const TRAP_65: &str = "ffff 0000 0000 01 01 ffff 0041 00000013 00 ffffff";
const OK: Option<Status> = Some(Status::OK);
const INVALID: Option<Status> = Some(Status::INVALID_REQUEST);

#[test]
fn an_unanswered_report_is_sent_four_times_with_uninitialised_bytes_around_the_gid() {
    let mut raw = RawClient::new(InfiniBand);
    assert_eq!(raw.inform(TRAP_65), OK);
    let victim = raw.port("gpu003");
    raw.apply(Action::Kill(victim.guid));
    let reports = raw.wait(5000);
    assert_eq!(reports, vec![reports[0].clone(); 4]);
    assert_eq!(reports[0][12..16], [0x02, 0xda, 0xb0, 0x01]);
    assert_eq!(reports[0][56..62], [0x83, 0, 0, 4, 0, 65]);
    assert_eq!(reports[0][72..88], victim.gid.0);
    assert_ne!(reports[0][88..120], [0; 32]);
}

#[test]
fn an_identical_set_adds_nothing_and_any_difference_adds_an_entry() {
    let mut raw = RawClient::new(InfiniBand);
    raw.inform(TRAP_65);
    raw.inform(TRAP_65);
    assert_eq!(raw.fabric.subscriptions().len(), 1);
    raw.inform(&TRAP_65.replace("00000013", "00000012"));
    assert_eq!(raw.fabric.subscriptions().len(), 2);
}

#[test]
fn unsubscribing_needs_the_qpn_and_works_once() {
    let mut raw = RawClient::new(InfiniBand);
    raw.inform(TRAP_65);
    let undo = |qpn: u32| format!("ffff 0000 0000 01 00 ffff 0041 {qpn:06x}13 00 ffffff");
    let qpn = raw.fabric.subscriptions()[0].qpn;
    assert_eq!(raw.inform(&undo(0)), INVALID);
    assert_eq!(raw.inform(&undo(qpn)), OK);
    assert_eq!(raw.inform(&undo(qpn)), INVALID);
}

#[test]
fn a_lid_range_matches_the_issuer_not_the_subject() {
    for (name, reports) in [("gpu003", 0), ("sm01", 1)] {
        let mut raw = RawClient::new(InfiniBand);
        let lid = raw.port(name).lid.0;
        let range = format!("{lid:04x} {lid:04x}");
        assert_eq!(raw.inform(&TRAP_65.replacen("ffff 0000", &range, 1)), OK);
        raw.apply(Action::Kill(raw.port("gpu003").guid));
        raw.wait(100);
        assert_eq!(raw.fabric.counters().reports, reports);
    }
}

#[test]
fn security_traps_need_the_key_and_a_wrong_key_gets_no_answer() {
    for (key, status) in [(0, INVALID), (1, OK), (2, None)] {
        let mut raw = RawClient::new(InfiniBand);
        raw.key = key;
        assert_eq!(raw.inform(&TRAP_65.replace("0041", "0100")), status);
    }
}

#[test]
fn a_restart_shows_as_the_kernels_status_then_silence_then_a_repeated_tid() {
    let mut raw = RawClient::new(InfiniBand);
    let first_tid = |raw: &mut RawClient, victim| {
        assert_eq!(raw.inform(TRAP_65), OK);
        raw.apply(Action::Kill(raw.port(victim).guid));
        header(&raw.wait(100)[0]).tid
    };
    let before = first_tid(&mut raw, "gpu002");
    raw.apply(Action::RestartSm(Duration::from_secs(1)));
    assert_eq!(raw.inform(TRAP_65), Some(Status::UNSUPPORTED));
    raw.wait(1000);
    assert_eq!(raw.inform(TRAP_65), None);
    raw.wait(1000);
    assert_eq!(raw.fabric.subscriptions(), []);
    assert_eq!(first_tid(&mut raw, "gpu003"), before);
}

#[test]
fn a_death_during_an_outage_is_never_reported_even_to_restored_subscriptions() {
    let mut raw = RawClient::new(InfiniBand);
    raw.inform(TRAP_65);
    raw.apply(Action::RestartSmWithDatabase(Duration::from_secs(1)));
    raw.apply(Action::Kill(raw.port("gpu003").guid));
    assert!(raw.wait(30_000).is_empty());
    assert!(!raw.port("gpu003").up);
    assert_eq!(raw.fabric.subscriptions().len(), 1);
}

#[test]
fn a_former_masters_subscriptions_are_active_again_when_it_is_master_again() {
    let mut raw = RawClient::new(InfiniBand);
    raw.inform(TRAP_65);
    for held in [0, 1] {
        raw.apply(Action::HandOver);
        raw.wait(1000);
        assert_eq!(raw.fabric.subscriptions().len(), held);
    }
}

#[test]
fn two_limited_members_get_no_reports_about_each_other() {
    let mut raw = RawClient::new(InfiniBand);
    for name in ["gpu001", "gpu002"] {
        raw.apply(Action::SetPartitions(
            raw.port(name).guid,
            vec![Pkey(0x7fff)],
        ));
    }
    raw.inform(TRAP_65);
    for (victim, reports) in [("gpu002", 0), ("gpu003", 1)] {
        raw.apply(Action::Kill(raw.port(victim).guid));
        raw.wait(100);
        assert_eq!(raw.fabric.counters().reports, reports);
    }
}

#[test]
fn a_flapping_switch_is_muted_and_the_next_death_waits_for_the_periodic_sweep() {
    let mut raw = RawClient::new(InfiniBand);
    raw.inform(&TRAP_65.replace("0041", "0080"));
    let flapper = raw.port("gpu002").guid;
    for _ in 0..5 {
        raw.apply(Action::Unplug(flapper, 1));
        raw.apply(Action::Plug(flapper, 1));
        raw.wait(100);
    }
    assert_eq!(raw.port("gpu002").deaths, 0, "no sweep saw it down");
    raw.apply(Action::Kill(raw.port("gpu003").guid));
    raw.wait(9000);
    assert_eq!(raw.fabric.counters().reports, 10);
    assert!(raw.port("gpu003").up);
    raw.wait(1000);
    assert!(!raw.port("gpu003").up);
}
