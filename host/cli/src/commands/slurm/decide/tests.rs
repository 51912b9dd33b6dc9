use std::time::SystemTime;

use super::super::reason::Cause;
use super::*;

const HOOK: &str = "ibwatch: InfiniBand port down";
const OURS: &str = "ibwatch: leaf1 port 3 (auto-resume)";
const NO_LIMIT: Breaker = Breaker::Nodes(0);

fn fault(is_dead: bool, is_due: bool) -> Condition {
    Condition::Faulty(Fault {
        cause: Cause::new("leaf1 port 3"),
        dead_since: is_dead.then_some(SystemTime::UNIX_EPOCH),
        is_due,
        ends_jobs: is_dead && is_due,
    })
}

fn lame() -> Condition {
    fault(false, true)
}

fn dead() -> Condition {
    fault(true, true)
}

/// The nodes `n0`, `n1`... with a state and a reason, and their hosts.
fn cluster(rows: &[(&str, &str, Condition)]) -> (Vec<Node>, Vec<Host>) {
    let pair = |(at, (state, reason, condition)): (usize, &(&str, &str, Condition))| {
        let node = Node::parse(&format!("NodeName=n{at} State={state} Reason={reason}"));
        let (names, condition) = (vec![format!("n{at}")], condition.clone());
        (node.unwrap(), Host { names, condition })
    };
    rows.iter().enumerate().map(pair).unzip()
}

fn actions(rows: &[(&str, &str, Condition)], breaker: Breaker) -> String {
    let (nodes, hosts) = cluster(rows);
    let decision = decide(&nodes, &hosts, breaker);
    let lists = [
        ("drain", decision.drain.into_values().flatten().collect()),
        ("resume", decision.resume),
        ("jobs", decision.dead.iter().map(|dead| dead.0).collect()),
        ("spare", decision.spared),
        ("warn", decision.foreign),
    ];
    let lists = lists.iter().filter(|(_, names)| !names.is_empty());
    Vec::from_iter(lists.map(|(verb, names)| format!("{verb} {}", names.join(",")))).join("; ")
}

#[test]
fn a_faulty_node_is_drained_unless_another_has_a_say() {
    for (state, reason, expected) in [
        ("IDLE", "", "drain n0"),
        ("ALLOCATED+REBOOT_REQUESTED", "", "drain n0"),
        ("MIXED+NOT_RESPONDING", "", "drain n0"),
        ("IDLE", OURS, "drain n0"),
        ("IDLE+DRAIN", OURS, ""),
        ("DOWN+DRAIN", &format!("{OURS} : Not responding"), ""),
        (
            "IDLE+DRAIN",
            "ibwatch: an earlier cause (auto-resume)",
            "drain n0",
        ),
        ("IDLE+DRAIN", &format!("{HOOK} : Low RealMemory"), ""),
        ("IDLE+DRAIN", "bad GPU", ""),
        ("IDLE+DRAIN", "", ""),
        ("DOWN", "Not responding", ""),
        ("DOWN", HOOK, ""),
        ("ALLOCATED+REBOOT_REQUESTED", "new kernel", "warn n0"),
        // Slurm would never power it up again.
        ("IDLE+POWERED_DOWN", "", ""),
        ("ALLOCATED+POWERING_UP", "", ""),
        (
            "DOWN+DRAIN+REBOOT_ISSUED",
            &format!("{HOOK} : reboot issued"),
            "",
        ),
    ] {
        let found = actions(&[(state, reason, lame())], NO_LIMIT);
        assert_eq!(found, expected, "{state} {reason}");
    }
}

#[test]
fn a_sound_node_is_resumed_only_from_our_drain_and_never_before_its_reboot() {
    let rebooted = format!("{OURS} : reboot issued");
    for (state, reason, is_resumed, is_waiting) in [
        ("IDLE+DRAIN", OURS, true, false),
        ("ALLOCATED+DRAIN", HOOK, true, false),
        ("IDLE+DRAIN", &rebooted, true, false),
        (
            "DOWN+DRAIN",
            &format!("{HOOK} : Not responding"),
            true,
            false,
        ),
        ("IDLE+DRAIN+REBOOT_REQUESTED", OURS, false, true),
        ("DOWN+DRAIN+REBOOT_ISSUED", &rebooted, false, true),
        ("IDLE+DRAIN+POWER_DOWN", OURS, false, true),
        ("DOWN+DRAIN+NOT_RESPONDING", OURS, false, true),
        ("DOWN*+DRAIN", OURS, false, true),
        (
            "IDLE+DRAIN",
            &format!("{rebooted} : Low RealMemory"),
            false,
            false,
        ),
        ("IDLE+DRAIN", "bad GPU", false, false),
        ("DOWN", OURS, false, false),
        ("IDLE", "", false, false),
    ] {
        let (nodes, hosts) = cluster(&[(state, reason, Condition::Sound)]);
        let decision = decide(&nodes, &hosts, NO_LIMIT);
        let found = (decision.resume == ["n0"], decision.waiting == ["n0"]);
        assert_eq!(found, (is_resumed, is_waiting), "{state} {reason}");
        assert!(decision.drain.is_empty());
    }
}

#[test]
fn nothing_is_done_for_a_host_that_is_undecided_or_in_its_hold_time() {
    for condition in [
        Condition::Undecided,
        fault(false, false),
        fault(true, false),
    ] {
        let rows = [
            ("IDLE", "", condition.clone()),
            ("IDLE+DRAIN", HOOK, condition),
        ];
        assert_eq!(actions(&rows, NO_LIMIT), "");
    }
}

#[test]
fn jobs_are_handled_only_on_dead_nodes_that_get_no_new_ones() {
    let rows = [
        ("ALLOCATED", "", dead()),
        ("ALLOCATED", "", lame()),
        ("ALLOCATED+DRAIN", "bad GPU", dead()),
        ("ALLOCATED+REBOOT_REQUESTED", "new kernel", dead()),
        ("ALLOCATED+POWERING_UP", "", dead()),
    ];
    assert_eq!(actions(&rows, NO_LIMIT), "drain n0,n1; jobs n0,n2; warn n3");
}

#[test]
fn nodes_with_one_cause_share_one_drain() {
    let (nodes, hosts) = cluster(&[("IDLE", "", lame()), ("MIXED", "", lame())]);
    let drain = decide(&nodes, &hosts, NO_LIMIT).drain;
    assert_eq!(drain, BTreeMap::from([(OURS.into(), vec!["n0", "n1"])]));
}

#[test]
fn the_breaker_counts_the_nodes_that_we_have_drained_or_are_about_to() {
    let with = |state, reason, condition| {
        let rows = [
            ("IDLE", "", lame()),
            ("IDLE", "", lame()),
            (state, reason, condition),
        ];
        actions(&rows, Breaker::Nodes(2))
    };
    assert_eq!(with("IDLE", "", lame()), "spare n0,n1,n2");
    assert_eq!(with("IDLE", "", fault(false, false)), "spare n0,n1");
    assert_eq!(with("IDLE+DRAIN", OURS, lame()), "spare n0,n1");
    assert_eq!(with("IDLE+DRAIN", "bad GPU", lame()), "drain n0,n1");
    assert_eq!(with("IDLE+POWERED_DOWN", "", dead()), "drain n0,n1");
    assert_eq!(
        with("IDLE+DRAIN", OURS, Condition::Sound),
        "drain n0,n1; resume n2"
    );
    assert_eq!(with("IDLE", "", dead()), "drain n2; jobs n2; spare n0,n1");
}

#[test]
fn a_tripped_breaker_spares_jobs_and_still_resumes() {
    let rows = [
        ("ALLOCATED", "", dead()),
        ("ALLOCATED+DRAIN", OURS, dead()),
        ("IDLE+DRAIN", OURS, Condition::Sound),
    ];
    assert_eq!(actions(&rows, Breaker::Nodes(1)), "resume n2; spare n0");
}

#[test]
fn what_matches_nothing_is_named() {
    let (nodes, mut hosts) = cluster(&[
        ("IDLE", "", lame()),
        ("IDLE", "", Condition::Sound),
        ("FUTURE", "", Condition::Sound),
    ]);
    hosts
        .iter_mut()
        .for_each(|host| host.names[0].insert(0, 'x'));
    let decision = decide(&nodes, &hosts, NO_LIMIT);
    assert_eq!(decision.unmatched_nodes, ["n0", "n1"]);
    assert_eq!(decision.unmatched_hosts, ["xn0"]);
}
