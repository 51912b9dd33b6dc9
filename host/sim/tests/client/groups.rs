//! Multicast groups.

use ibwatch_sim::Action;
use sa_core::id::Gid;
use sa_core::wire::{Attribute, Dialect};

use crate::rig::{NOTHING, Rig, in_both, seconds};
use crate::tap::about;

fn mgid(text: &str) -> Gid {
    text.parse().unwrap()
}

#[test]
fn a_group_comes_and_goes_whether_its_member_leaves_or_dies() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        let group = mgid("ff12:4001:ffff::c:2238");
        rig.apply(Action::CreateGroup(group));
        rig.apply(Action::DeleteGroup(group));
        rig.apply(Action::CreateGroupOf(group, rig.guid("gpu003")));
        rig.kill("gpu003");
        let (created, deleted) = (format!("created {group}"), format!("deleted {group}"));
        assert_eq!(
            rig.after(1.0),
            [&created, &deleted, &created, "down gpu003", &deleted]
        );
    });
}

#[test]
fn only_listed_groups_are_reported() {
    in_both(|dialect| {
        let mut rig = Rig::new(dialect, |_| {})
            .listing(&[], &[mgid("ff12::2")])
            .settled();
        rig.apply(Action::CreateGroup(mgid("ff12::1")));
        rig.apply(Action::CreateGroup(mgid("ff12::2")));
        rig.kill("gpu003");
        assert_eq!(rig.after(1.0), ["created ff12::2"]);
    });
}

#[test]
fn listed_groups_are_checked_after_a_gap() {
    in_both(|dialect| {
        let groups = ["ff12::1", "ff12::2", "ff12::3"].map(mgid);
        let rig = Rig::new(dialect, |_| {});
        rig.apply(Action::CreateGroup(groups[0]));
        rig.apply(Action::CreateGroup(groups[2]));
        let mut rig = rig.listing(&[], &groups);
        assert_eq!(rig.after(10.0), ["subscribed", "synced"]);
        rig.apply(Action::RestartSm(seconds(1.0)));
        rig.apply(Action::DeleteGroup(groups[0]));
        rig.apply(Action::CreateGroup(groups[1]));
        let summary = [
            "gap",
            "subscribed",
            "deleted ff12::1 (asked)",
            "created ff12::2 (asked)",
            "synced",
        ];
        assert_eq!(rig.after(10.0), summary);
    });
}

#[test]
fn an_mgid_that_reads_both_ways_is_settled_by_asking() {
    in_both(|dialect| {
        // Each is the other reversed, and both are valid.
        for text in ["ff12::15ff", "ff15::12ff"] {
            let mut rig = Rig::synced(dialect);
            rig.apply(Action::CreateGroup(mgid(text)));
            assert_eq!(rig.after(0.1), [format!("created {text}")]);
            rig.apply(Action::DeleteGroup(mgid(text)));
            assert_eq!(rig.after(0.1), [format!("deleted {text}")]);
        }
    });
}

#[test]
fn an_mgid_that_reads_both_ways_is_reported_right_when_the_other_reading_exists_too() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        let both = ["ff12::15ff", "ff15::12ff"];
        for text in both {
            rig.apply(Action::CreateGroup(mgid(text)));
            assert_eq!(rig.after(0.1), [format!("created {text}")]);
        }
        for text in both {
            rig.apply(Action::DeleteGroup(mgid(text)));
            assert_eq!(rig.after(0.1), [format!("deleted {text}")]);
        }
    });
}

#[test]
fn ambiguous_notices_that_the_sa_will_not_settle_are_all_reported_in_order_even_past_the_queues_size()
 {
    let mut rig = Rig::synced(Dialect::OmniPath);
    rig.tap.lose_sent(about(Attribute::MC_MEMBER_RECORD));
    let groups: Vec<_> = (1..=20).map(|n| mgid(&format!("ff12::{n}:15ff"))).collect();
    groups
        .iter()
        .for_each(|&group| rig.apply(Action::CreateGroup(group)));
    let expected: Vec<_> = groups
        .iter()
        .map(|group| format!("created {group}"))
        .collect();
    assert_eq!(rig.after(2.1), expected);
    assert_eq!(rig.after(60.0), NOTHING);
}
