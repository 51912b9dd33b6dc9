//! The journal, and `ibwatch log`.

use std::fs;

use ibwatch_e2e::daemon::disk::{NO_ROOM, limited_to, set_limit};
use ibwatch_e2e::daemon::{Home, Upstream};
use ibwatch_e2e::without_rdma;
use ibwatch_lab::{Process, eventually};
use serde_json::json;

use crate::{column, seq};

const JOURNAL: &str = "state/journal.db";

/// A home with a copy of a released journal, changed by `edit`.
fn released(version: u32, edit: impl FnOnce(&mut Vec<u8>)) -> Home {
    let home = crate::migration::with_fixture(version);
    let mut bytes = fs::read(home.path(JOURNAL)).unwrap();
    edit(&mut bytes);
    fs::write(home.path(JOURNAL), bytes).unwrap();
    home
}

/// The daemon's error message when it refuses to start.
#[track_caller]
fn refusal(home: &Home, arguments: &str, status: i32) -> String {
    Process::run(&mut home.daemon(without_rdma(""), arguments), status).stderr()
}

#[test]
fn the_journal_of_version_1_is_read_and_continued() {
    let home = released(1, |_| {});
    let deaths = column(&home.log("--event port_down"), "name");
    assert_eq!(deaths, ["gpu003 mlx5_0", "gpu003 mlx5_1", "gpu006 mlx5_1"]);
    let last = seq(home.log("").last().unwrap());
    let _daemon = home.start("--sim quiet");
    let returned = home.log("gpu006 --event port_up");
    assert_eq!(column(&returned, "name"), ["gpu006 mlx5_1"]);
    assert!(seq(&returned[0]) > last);
}

#[test]
fn a_newer_damaged_or_foreign_database_is_refused_by_name_and_left_as_it_is() {
    type Edit = fn(&mut Vec<u8>);
    let cases: [(Edit, &str); 5] = [
        (|bytes| bytes[63] = 99, "has schema version 99"),
        (|bytes| bytes[68] = 0, "another program's database"),
        (|bytes| bytes.truncate(20_000), "is damaged"),
        (|bytes| bytes[12_288..40_960].fill(0x55), "is damaged"),
        (|bytes| *bytes = b"my notes\n".repeat(100), "is damaged"),
    ];
    for (edit, words) in cases {
        let home = released(1, edit);
        let before = fs::read(home.path(JOURNAL)).unwrap();
        for message in [
            refusal(&home, "--sim quiet", 2),
            home.run("log --state-dir state", 2).stderr(),
        ] {
            assert!(
                message.contains(JOURNAL) && message.contains(words),
                "{message}"
            );
        }
        assert!(fs::read(home.path(JOURNAL)).unwrap() == before, "{words}");
    }
}

#[test]
fn a_second_daemon_or_another_kind_of_fabric_is_refused() {
    let home = Home::default();
    let (_upstream, daemon) = Upstream::start(&home, 1);
    assert!(
        refusal(&home, "--sim quiet --socket other", 3).contains("another daemon is using state")
    );
    assert!(
        refusal(&home, "--sim quiet --state-dir other", 3)
            .contains("another daemon is using socket")
    );
    assert_eq!(home.states().len(), 1);
    daemon.stop();
    assert!(refusal(&home, "--sim quiet", 2).contains("the journal of a real fabric"));
}

#[test]
fn on_a_full_disk_events_are_served_marked_and_their_numbers_are_not_used_again() {
    let home = Home::default();
    let (mut upstream, mut daemon) = Upstream::start_with(&home, limited_to(None), 3);
    let mut client = home.connect().live();

    set_limit(&daemon, Some(NO_ROOM));
    upstream.change("port_down", [1]);
    assert_eq!(client.expect("port_down")["stored"], false);
    assert_eq!(daemon.metric("journal_writable"), Some(0.0));
    assert_eq!(daemon.port_up(&Upstream::guid(1)), Some(0.0));
    set_limit(&daemon, None);
    assert_eq!(client.expect("not_stored")["count"], 1);
    upstream.change("port_down", [2]);
    assert_eq!(client.expect("port_down").get("stored"), None);
    assert_eq!(
        column(&home.log(""), "event"),
        ["subscribed", "synced", "not_stored", "port_down"]
    );

    set_limit(&daemon, Some(NO_ROOM));
    upstream.change("port_down", [3]);
    let unstored = client.expect("port_down");
    daemon.process.kill();
    let _running = Upstream::start(&home, 3);
    let gap = home.log("--event gap").pop().unwrap();
    assert!(gap["cause"] == "daemon_crashed" && seq(&gap) > seq(&unstored));
    // The roster was saved when the disk had room again.
    assert_eq!(
        column(&home.log("--event port_up"), "guid"),
        [1, 2].map(Upstream::guid)
    );
}

#[test]
fn the_oldest_events_are_deleted_when_the_journal_is_too_large() {
    let home = Home::configured("[journal]\nmax_size = '1MB'");
    let (mut upstream, daemon) = Upstream::start(&home, 500);
    let mut client = home.connect().live();
    for kind in ["port_down", "port_up"].repeat(10) {
        upstream.change(kind, 1..=500);
        (0..500).for_each(|_| _ = client.text());
    }
    daemon.stop();
    let (_upstream, daemon) = Upstream::start(&home, 500);
    let mut late = home.connect();
    late.send(json!({"v": 1, "request": "watch", "after": 1}));
    assert!(late.expect("missed")["count"].as_u64() > Some(5000));
    assert_eq!(home.states().len(), 500);
    daemon.stop();
    assert!(fs::metadata(home.path(JOURNAL)).unwrap().len() <= 1_100_000);
    let log = home.run("log --state-dir state --json node500", 0);
    assert!(log.stderr().contains("no longer holds") && !log.events_named("port_up").is_empty());
}

#[test]
fn events_are_deleted_when_they_are_too_old() {
    let home = Home::configured("[journal]\nmax_age = '1s'");
    let (mut upstream, _daemon) = Upstream::start(&home, 2);
    upstream.change("port_down", [1]);
    upstream.time = "2999-01-01T00:00:00Z".into();
    upstream.change("port_down", [2]);
    eventually("only the newer event is left", || {
        column(&home.log(""), "guid") == [Upstream::guid(2)]
    });
}

#[test]
fn log_selects_by_time_target_and_kind_and_shows_gaps() {
    let home = Home::configured("[journal]\nmax_age = '3650d'");
    let (mut upstream, mut daemon) = Upstream::start(&home, 3);
    let mut follow = Process::spawn(&mut home.command("log --state-dir state --json --follow"));
    follow.expect_event("synced");
    let mut at = |hour: u8, fields: &str| {
        upstream.time = format!("2999-01-01T{hour:02}:00:00Z");
        upstream.emit([fields]);
    };
    at(
        1,
        r#""event":"port_down","source":"report","gid":"fe80::1","guid":"0x1","lid":1,"name":"old HCA-1""#,
    );
    at(
        2,
        r#""event":"system_image_changed","trap":145,"lid":2,"system_image_guid":"0x9""#,
    );
    at(
        3,
        r#""event":"group_created","source":"report","mgid":"ff12::2""#,
    );
    at(4, r#""event":"gap","cause":"sa_silent""#);
    at(
        6,
        r#""event":"new_kind","guids":["0x3"],"detail":{"depth":[1,2]}"#,
    );
    // An event of an unknown kind is stored and served with all its fields.
    assert_eq!(
        follow.expect_event("new_kind")["detail"],
        json!({"depth": [1, 2]})
    );
    daemon.process.kill();

    let kinds = |arguments| column(&home.log(arguments), "event");
    assert_eq!(
        kinds("--since 2999-01-01T02:00Z --until 2999-01-01T03:00Z"),
        ["system_image_changed", "group_created"]
    );
    assert_eq!(kinds("--since 2999-01-01T05:00Z"), ["gap", "new_kind"]);
    assert_eq!(
        kinds("--since yesterday OLD"),
        ["synced", "port_down", "gap"]
    );
    assert_eq!(kinds("node2"), ["synced", "system_image_changed", "gap"]);
    assert_eq!(
        kinds("ff12::2 lid:3"),
        ["synced", "group_created", "gap", "new_kind"]
    );
    let deaths = home.run("log --state-dir state --json --event port_down", 0);
    assert_eq!(column(&deaths.events(), "event"), ["port_down"]);
    assert!(
        deaths.stderr().contains("sa_silent") && deaths.stderr().contains("no daemon is running")
    );
    assert!(
        home.run("log --state-dir state nobody", 0)
            .stderr()
            .contains("no port in the journal matches")
    );
    assert!(
        home.run("log --state-dir state --event port_dwon", 2)
            .stderr()
            .contains("port_down")
    );
    assert!(
        home.run("log --state-dir nowhere", 2)
            .stderr()
            .contains("there is no journal")
    );
}
