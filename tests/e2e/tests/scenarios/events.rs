//! What `watch` prints for each thing that OpenSM reports.

use std::fs;
use std::net::Ipv6Addr;

use ibwatch_e2e::{ibwatch, start_watch, watch};
use ibwatch_lab::mad::method;
use ibwatch_lab::{Lab, Loss, Notice, Options, Process, Topology, Value, eventually};

use crate::support::*;

const KEY: &str = "0x5ec2e75ec2e7";

#[test]
fn a_pulled_cable_and_its_return_are_reported_with_every_field() {
    let (lab, machine) = small_lab();
    let mut watch = start_watch(&machine, "");
    let subscribed = watch.expect_event("subscribed");
    assert_eq!(subscribed["traps"], Value::from(STANDARD_TRAPS));
    assert_eq!(subscribed["sm_lid"], lab.lid("host0"));
    let ports = lab.topology().nodes().len();
    assert_eq!(watch.expect_event("synced")["ports"], ports);
    assert_eq!(records(&lab, "host1"), STANDARD_TRAPS);

    lab.unlink("host5");
    let link = watch.expect_event("link_changed");
    assert_eq!(link["name"], "leaf1");
    assert_eq!(link["guid"], lab.guid_text("leaf1"));
    assert_eq!(link["lid"], lab.lid("leaf1"));
    let down = watch.expect_event("port_down");
    lab.relink("host5");
    let up = watch.expect_event("port_up");
    for (event, trap) in [(down, 65), (up, 64)] {
        assert_eq!((&event["v"], &event["port"]), (&1.into(), &1.into()));
        assert_eq!(event["device"], "mlx5_0");
        assert_eq!(event["trap"], trap);
        assert_eq!(event["gid"], Ipv6Addr::from(lab.gid("host5")).to_string());
        assert_eq!(event["guid"], lab.guid_text("host5"));
        assert_eq!(event["lid"], lab.lid("host5"));
        assert_eq!(event["name"], "host5 mlx5_0");
    }

    finish(&mut watch, &machine);
    assert_eq!(
        changes(&watch),
        ["port_down host5 report", "port_up host5 report"]
    );
    assert_eq!(watch.stderr(), "");
    assert_eq!(lab.subscriptions("host1"), []);
}

#[test]
fn groups_capabilities_and_system_images_are_reported() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, "");
    let client = lab.client("host6");
    client.join(GROUP);
    expect_with(&mut watch, "group_created", "mgid", GROUP);
    client.leave(GROUP);
    expect_with(&mut watch, "group_deleted", "mgid", GROUP);

    client.toggle_is_sm();
    let changed = watch.expect_event("capabilities_changed");
    assert_eq!(changed["lid"], lab.lid("host6"));
    assert!(changed["capabilities"].to_string().contains("IsSM"));

    let mut details = [0; 14];
    details[2..4].copy_from_slice(&lab.lid("host6").to_be_bytes());
    details[13] = 0x77;
    client.send_trap(Notice::generic(4, 1, 145, &details));
    let moved = watch.expect_event("system_image_changed");
    assert_eq!(moved["system_image_guid"], "0x0000000000000077");
    finish(&mut watch, &machine);
}

#[test]
fn text_has_the_same_facts_and_no_colour_in_a_pipe() {
    let (lab, machine) = small_lab();
    let mut watch = Process::spawn(&mut ibwatch(&machine, "watch"));
    watch.expect_line("synced");
    lab.unlink("host5");
    let line = watch.expect_line("host5 mlx5_0");
    assert!(line.contains("down") && line.contains(&lab.guid_text("host5")));
    assert!(!watch.stdout().contains('\x1b'));
}

#[test]
fn a_port_that_is_new_comes_with_its_name() {
    let (lab, machine) = small_lab();
    lab.unlink("host9");
    lab.sweep();
    let mut watch = watch(&machine, "");
    lab.relink("host9");
    assert_eq!(watch.expect_event("port_up")["lid"], lab.lid("host9"));
    assert_eq!(changes(&watch), ["port_up host9 report"]);
}

#[test]
fn a_snapshot_comes_first_and_its_rows_are_not_changes() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, "--snapshot");
    kill(&lab, &mut watch, "host5");
    let rows = watch.events_named("port_state");
    assert_eq!(rows.len(), lab.topology().nodes().len());
    assert!(rows.iter().all(|row| row["state"] == "up"));
    assert_eq!(changes(&watch), ["port_down host5 report"]);
}

#[test]
fn a_retransmitted_report_is_answered_again_and_printed_once() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, "");
    machine.lose(Loss::sent().method(method::REPORT_RESP).times(1));
    let client = lab.client("host6");
    client.join(GROUP);
    eventually("the copy is answered", || machine.counts().answered > 0);
    client.leave(GROUP);
    watch.expect_event("group_deleted");
    assert_eq!(machine.counts().lost, 1);
    assert_eq!(watch.events_named("group_created").len(), 1);
}

#[test]
fn a_death_whose_report_is_lost_is_found_by_reconciling() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, "--reconcile 2s");
    machine.lose(Loss::reports_of(65));
    kill(&lab, &mut watch, "host5");
    assert_eq!(changes(&watch), ["port_down host5 reconcile"]);
}

#[test]
fn a_real_burst_is_answered_and_printed_whole() {
    const PORTS: usize = 300;
    let lab = Lab::start(Topology::behind_one_link(PORTS));
    let machine = lab.machine("host1");
    let mut watch = watch(&machine, "--trap 64,65");
    lab.unlink_port("near", 1);
    for _ in 0..PORTS {
        assert_eq!(watch.expect_event("port_down")["source"], "report");
    }
    assert!(machine.counts().answered >= PORTS as u64);
    assert_eq!(machine.counts().overrun, 0);
    finish(&mut watch, &machine);
    assert_eq!(changes(&watch).len(), PORTS);
}

#[test]
fn vendor_notices_come_on_request_and_all_traps_take_one_record() {
    let (lab, machine) = small_lab();
    let mut watch = watch(&machine, "--trap all --vendor");
    assert_eq!(records(&lab, "host1"), [0xffff, 0xffff]);
    lab.client("host6")
        .send_trap(Notice::vendor(0x0002c9, 7, &[0xab, 0xcd]));
    let notice = watch.expect_event("notice");
    assert_eq!(notice["generic"], false);
    assert_eq!(notice["vendor_id"], 0x0002c9);
    assert!(text(&notice["data"]).contains("abcd"));
    finish(&mut watch, &machine);
    assert_eq!(lab.subscriptions("host1"), []);
}

fn bad_pkey(lab: &Lab) -> Notice {
    let mut details = [0; 10];
    details[2..4].copy_from_slice(&lab.lid("host6").to_be_bytes());
    details[4..6].copy_from_slice(&lab.lid("host7").to_be_bytes());
    details[8..].copy_from_slice(&[0x80, 0x12]);
    Notice::generic(2, 1, 257, &details)
}

#[test]
fn without_a_key_security_traps_are_refused_and_the_others_go_on() {
    let (lab, machine) = small_lab();
    let mut watch = start_watch(&machine, "--trap 65,257");
    let refusal = watch.expect_event("subscription_refused");
    assert_eq!(refusal["trap"], 257);
    assert_eq!(watch.expect_event("subscribed")["traps"], Value::from([65]));
    watch.expect_event("synced");
    kill(&lab, &mut watch, "host5");
    finish(&mut watch, &machine);
    assert_eq!(lab.subscriptions("host1"), []);
}

#[test]
fn with_the_key_security_traps_arrive_and_the_key_is_never_shown() {
    let options = Options {
        opensm_conf: format!("sa_key {KEY}"),
        ..Options::default()
    };
    let lab = Lab::start_with(Topology::small(), options);
    let machine = lab.machine("host1");
    let file = lab.folder().join("key");
    fs::write(&file, format!("{KEY}\n")).unwrap();

    for key in [
        format!("--smkey {KEY}"),
        format!("--smkey-file {}", file.display()),
    ] {
        let mut watch = watch(&machine, &format!("--trap 256,257,258,259 {key}"));
        assert_eq!(
            watch.events()[0]["traps"],
            Value::from([256, 257, 258, 259])
        );
        lab.client("host6").send_trap(bad_pkey(&lab));
        let violation = watch.expect_event("bad_pkey");
        assert_eq!(violation["lid2"], lab.lid("host7"));
        assert_eq!(violation["key"], "0x8012");
        finish(&mut watch, &machine);
        assert!(!(watch.stdout() + &watch.stderr()).contains(&KEY[2..]));
    }
}

#[test]
fn control_characters_in_a_description_are_escaped() {
    let mut topology = Topology::small();
    topology.describe("host5", b"evil\"\n\x1b[2J\xc2\x9b\xff\\");
    let lab = Lab::start(topology);
    let machine = lab.machine("host1");
    let table = run(&machine, &format!("nodes {LONG_TIMEOUT}"), 0);
    let mut plain = Process::spawn(&mut ibwatch(&machine, "watch"));
    plain.expect_line("synced");
    let mut json = watch(&machine, "");

    let down = kill(&lab, &mut json, "host5");
    assert!(text(&down["name"]).starts_with("evil\""));
    assert!(plain.expect_line("evil").contains("[2J"));
    for output in [table.stdout(), plain.stdout(), json.stdout()] {
        let line = output.lines().find(|line| line.contains("evil")).unwrap();
        assert!(line.contains("[2J") && !line.contains(char::is_control));
    }
}
