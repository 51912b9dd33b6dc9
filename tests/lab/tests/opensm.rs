//! Each feature of the lab, against the real OpenSM.

use std::collections::HashSet;

use ibwatch_lab::mad::{self, attribute, method};
use ibwatch_lab::{
    Lab, Loss, Notice, Options, Pace, PortState, Process, Signal, Subscription, Topology, Value,
    artifacts, eventually,
};

fn subscriber(lab: &Lab, node: &str) -> Process {
    let mut echo = Process::spawn(&mut lab.command(node, artifacts::echo()));
    echo.expect_event("subscribed");
    echo
}

fn expect_trap(echo: &mut Process, trap: u16) -> Value {
    echo.expect(|event| event["trap"] == trap)
}

fn without_retransmission(topology: Topology) -> Lab {
    Lab::start_with(
        topology,
        Options {
            retransmit_reports: false,
            ..Options::default()
        },
    )
}

#[test]
fn the_echo_client_gets_a_death_and_a_return_and_leaves_no_record() {
    let lab = Lab::start(Topology::small());
    let mut echo = subscriber(&lab, "host1");
    let qpn = lab.machine("host1").last_qpn();
    assert_eq!(
        lab.subscriptions("host1"),
        [Subscription {
            is_generic: true,
            trap: 0xffff,
            qpn
        }]
    );

    lab.unlink("host5");
    expect_trap(&mut echo, 128);
    assert_eq!(expect_trap(&mut echo, 65)["guid"], lab.guid_text("host5"));
    assert!(!lab.client("host2").knows(lab.guid("host5")));
    lab.relink("host5");
    echo.expect(|event| event["trap"] == 64 && event["guid"] == lab.guid_text("host5"));
    assert!(lab.client("host2").knows(lab.guid("host5")));

    assert!(echo.terminate().success());
    assert_eq!(lab.subscriptions("host1"), []);
    assert_eq!(lab.machine("host1").refusals(), [""; 0]);
}

#[test]
fn srp_daemon_answers_a_real_report() {
    let lab = Lab::start(Topology::small());
    lab.unlink("host9");
    lab.sweep();
    let (mut daemon, machine) = lab.srp_daemon("host1");
    eventually("srp_daemon has subscribed", || {
        lab.subscriptions("host1").len() == 2
    });
    let notice = Notice::about(64, lab.gid("host2"));
    eventually("it listens", || {
        lab.inject("host1", machine.last_qpn(), [notice], Pace::OneAtATime)[0].is_some()
    });

    let before = machine.counts();
    lab.relink("host9");
    eventually("it has answered", || {
        machine.counts().answered > before.answered
    });
    assert!(machine.counts().received > before.received);
    assert!(daemon.terminate().success());
    assert_eq!(machine.refusals(), [""; 0]);
}

#[test]
fn groups_capabilities_and_device_traps_are_reported() {
    let lab = Lab::start(Topology::small());
    let mut echo = subscriber(&lab, "host1");
    let client = lab.client("host6");
    client.join("ff12:abcd:ffff::1234");
    expect_trap(&mut echo, 66);
    client.leave("ff12:abcd:ffff::1234");
    expect_trap(&mut echo, 67);
    client.toggle_is_sm();
    expect_trap(&mut echo, 144);
    client.send_trap(Notice::generic(4, 1, 145, &[]));
    expect_trap(&mut echo, 145);
    lab.unlink_port("leaf3", 1);
    assert_eq!(expect_trap(&mut echo, 65)["guid"], lab.guid_text("host12"));
}

#[test]
fn a_whole_table_arrives_with_any_description() {
    let hostile = b"\"$(reboot)\"\n\x1b[2J\xff";
    let mut topology = Topology::eight_rails(20);
    topology.describe("gpu003-1", hostile);
    let lab = Lab::start(topology);
    let records = lab.client("host1").table(attribute::NODE_RECORD, 0, &[]);
    assert_eq!(records.len(), lab.topology().nodes().len());
    let description = |node| {
        let record = records
            .iter()
            .find(|record| mad::be64(record, 24) == lab.guid(node))
            .unwrap();
        assert_eq!(mad::be16(record, 0), lab.lid(node));
        record[44..108].split(|byte| *byte == 0).next().unwrap()
    };
    assert_eq!(description("gpu017-2"), b"gpu017 mlx5_2");
    assert_eq!(description("rail2-leaf1"), b"rail2-leaf1");
    assert_eq!(description("gpu003-1"), hostile);
}

#[test]
fn a_real_burst_of_2500_arrives_whole() {
    let lab = without_retransmission(Topology::behind_one_link(2500));
    let mut echo = subscriber(&lab, "host1");
    lab.unlink_port("near", 1);
    let dead: HashSet<_> = (0..2500)
        .map(|_| expect_trap(&mut echo, 65)["guid"].to_string())
        .collect();
    assert_eq!(dead.len(), 2500);
    assert!(echo.terminate().success());
}

#[test]
fn an_unanswered_report_is_sent_four_times_and_then_given_up() {
    let lab = Lab::start(Topology::small());
    let echo = subscriber(&lab, "host1");
    lab.machine("host1")
        .lose(Loss::sent().method(method::REPORT_RESP));
    lab.client("host2").join("ff12:abcd:ffff::1");
    eventually("OpenSM gives up", || {
        lab.sm_log("host0").contains("IB_TIMEOUT")
    });
    eventually("all copies are printed", || {
        echo.events_named("report").len() == 4
    });
}

#[test]
fn injected_reports_are_timed_and_a_lost_one_has_no_time() {
    let lab = Lab::start(Topology::small());
    let _echo = subscriber(&lab, "host1");
    let machine = lab.machine("host1");
    for pace in [Pace::OneAtATime, Pace::PerSecond(20_000), Pace::BackToBack] {
        let times = lab.inject(
            "host1",
            machine.last_qpn(),
            (0..1000).map(|gid| Notice::about(65, gid)),
            pace,
        );
        assert_eq!(times.iter().flatten().count(), 1000, "{pace:?}");
    }
    machine.lose(Loss::reports_of(65).after(1).times(1));
    let times = lab.inject(
        "host1",
        machine.last_qpn(),
        [Notice::about(65, 1); 3],
        Pace::BackToBack,
    );
    assert_eq!(
        times.iter().map(Option::is_some).collect::<Vec<_>>(),
        [true, false, true]
    );
}

#[test]
fn a_restart_drops_subscriptions() {
    let lab = Lab::start(Topology::small());
    let _echo = subscriber(&lab, "host1");
    lab.restart_sm();
    assert_eq!(lab.subscriptions("host1"), []);
}

#[test]
fn a_standby_takes_over_and_hands_back() {
    let lab = Lab::start(Topology::small());
    let machine = lab.machine("host1");
    let sm_lid = || machine.config().devices[0].ports[0].sm_lid;
    lab.start_sm_at("host4", 0);
    assert_eq!(lab.master(), "host0");

    lab.kill_sm();
    lab.wait_for_master("host4");
    assert_eq!(sm_lid(), u32::from(lab.lid("host4")));
    lab.start_sm_at("host0", 5);
    lab.wait_for_master("host0");
    assert_eq!(sm_lid(), u32::from(lab.lid("host0")));
}

#[test]
fn a_standby_takes_over_from_a_master_that_died_with_a_poll_unanswered() {
    let lab = Lab::start(Topology::small());
    lab.start_sm_at("host4", 0);
    lab.signal_sm("host0", Signal::STOP);
    eventually("a poll times out", || {
        lab.sm_log("host4").contains("IB_TIMEOUT")
    });
    lab.kill_sm_at("host0");
    lab.wait_for_master("host4");
}

#[test]
fn ports_follow_cables_and_partitions() {
    let lab = Lab::start(Topology::small());
    let machine = lab.machine("host1");
    let port = || machine.config().devices[0].ports[0].clone();
    lab.set_partitions(&format!(
        "Default=0x7fff : ALL=limited, SELF=full;\nblue=0x12 : {}=full;",
        lab.guid_text("host1")
    ));
    assert_eq!(port().pkeys[..3], [0x7fff, 0x8012, 0]);

    lab.unlink("host1");
    assert_eq!(port().state, PortState::Down);
    lab.relink("host1");
    eventually("the port is active", || port().state == PortState::Active);
}

#[test]
fn killed_programs_give_their_slots_back() {
    let lab = Lab::start(Topology::small());
    for _ in 0..12 {
        subscriber(&lab, "host1").kill();
    }
    let stranded: HashSet<_> = lab
        .subscriptions("host1")
        .iter()
        .map(|record| record.qpn)
        .collect();
    assert_eq!(stranded.len(), 12);
}

#[test]
fn a_dump_by_ibnetdiscover_is_counted_and_loads_again() {
    let lab = Lab::start(Topology::fat_tree(50));
    let mut discover = Process::spawn(&mut lab.tool("host1", "ibnetdiscover"));
    assert!(discover.wait().success());
    let counts = lab.tool_counts("host1");
    assert!(
        counts.sent > 100 && counts.received == counts.sent,
        "{counts:?}"
    );

    let dump = lab.folder().join("dump");
    std::fs::write(&dump, discover.stdout()).unwrap();
    let copy = Lab::start(Topology::load(dump));
    assert_eq!(copy.topology().nodes().len(), lab.topology().nodes().len());
    assert_eq!(copy.guid("host42 mlx5_0"), lab.guid("host42"));
}

#[test]
fn counters_can_be_set_and_nodes_made_mute() {
    let lab = Lab::start(Topology::small());
    let query = |node| {
        lab.tool("host1", "perfquery")
            .args([&lab.lid(node).to_string(), "1"])
            .output()
            .unwrap()
    };
    lab.set_counter("leaf2", 1, "PortCounters.LinkDownedCounter", 7);
    let counters = String::from_utf8(query("leaf2").stdout).unwrap();
    assert!(
        counters
            .lines()
            .any(|line| line.starts_with("LinkDowned") && line.ends_with(".7")),
        "{counters}"
    );

    assert!(query("host7").status.success());
    lab.set_error_rate("host7", 100);
    assert!(!query("host7").status.success());
}
