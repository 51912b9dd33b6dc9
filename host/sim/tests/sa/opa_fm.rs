use std::time::Duration;

use ibwatch_sim::Action;
use sa_core::id::Gid;
use sa_core::wire::Dialect::OmniPath;
use sa_core::wire::Status;

use crate::{RawClient, hex};

const ALL_TRAPS: &str = "ffffffff 00000000 01 01 ffff 0000 ffff 00000013 00ffffff";

fn subscribed(trap: &str) -> RawClient {
    let mut raw = RawClient::new(OmniPath);
    let info = ALL_TRAPS.replace("0000 ffff", &format!("0000 {trap}"));
    assert_eq!(raw.inform(&info), Some(Status::OK));
    raw
}

#[test]
fn a_report_has_120_bytes_and_type_4_and_is_sent_three_times() {
    let mut raw = subscribed("0041");
    let victim = raw.port("gpu003");
    raw.apply(Action::Kill(victim.guid));
    let reports = raw.wait(5000);
    assert_eq!(reports, vec![reports[0].clone(); 3]);
    assert_eq!(reports[0].len(), 120);
    assert_eq!(reports[0][56..62], [0x84, 0, 0, 4, 0, 65]);
    assert_eq!(reports[0][88..104], victim.gid.0);
}

#[test]
fn an_mgid_is_reversed_and_sent_as_the_issuer_gid_unless_a_death_ended_the_group() {
    let mut raw = subscribed("0043");
    let (mgid, member) = ("ff12::1".parse::<Gid>().unwrap(), raw.port("gpu003").guid);
    let reversed = hex("0100 0000 0000 0000 0000 0000 0000 12ff");
    raw.apply(Action::CreateGroup(mgid));
    raw.apply(Action::DeleteGroup(mgid));
    let left = raw.wait(1000).remove(0);
    assert_eq!(
        (&left[72..88], &left[88..104]),
        (&reversed[..], &[0; 16][..])
    );
    raw.apply(Action::CreateGroupOf(mgid, member));
    raw.apply(Action::Kill(member));
    assert_eq!(raw.wait(1000)[0][88..104], reversed);
}

#[test]
fn a_set_that_differs_only_in_is_generic_replaces_the_entry() {
    let mut raw = subscribed("ffff");
    raw.inform(&ALL_TRAPS.replace("01 01", "00 01"));
    assert_eq!(raw.fabric.subscriptions().len(), 1);
    let unknown = ALL_TRAPS.replace("01 01", "01 00");
    assert_eq!(raw.inform(&unknown), Some(Status::NO_RECORDS));
}

#[test]
fn one_unanswered_report_holds_back_the_next_notice() {
    let mut raw = subscribed("0041");
    raw.apply(Action::Kill(raw.port("gpu002").guid));
    raw.apply(Action::Kill(raw.port("gpu003").guid));
    raw.wait(700);
    assert_eq!(raw.fabric.counters().reports, 1);
    raw.wait(200);
    assert_eq!(raw.fabric.counters().reports, 2);
}

#[test]
fn subscriptions_survive_a_failover_but_not_the_subscribers_port() {
    let mut raw = subscribed("0041");
    raw.apply(Action::FailOver(Duration::ZERO));
    raw.wait(100);
    assert_eq!(raw.inform(ALL_TRAPS), Some(Status::BUSY));
    raw.wait(1000);
    assert_eq!(raw.fabric.subscriptions().len(), 1);
    raw.apply(Action::Unplug(raw.port("gpu001").guid, 1));
    raw.wait(1000);
    assert_eq!(raw.fabric.subscriptions(), []);
}
