//! Upgrading the journal's schema.

use std::fs;
use std::path::Path;

use ibwatch_e2e::daemon::disk::{FULL, limited_to, set_limit};
use ibwatch_e2e::daemon::{Daemon, Home, Upstream};
use ibwatch_e2e::without_rdma;
use ibwatch_lab::{Process, eventually};
use rusqlite::{Connection, OpenFlags};

use crate::column;

const JOURNAL: &str = "state/journal.db";
const DAY_US: i64 = 24 * 3600 * 1_000_000;

/// A home with a copy of the journal of a released version.
pub(crate) fn with_fixture(version: u32) -> Home {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures");
    let home = Home::default();
    fs::create_dir(home.path("state")).unwrap();
    let bytes = fs::read(fixtures.join(format!("journal-v{version}.db"))).unwrap();
    fs::write(home.path(JOURNAL), bytes).unwrap();
    home
}

fn read<T: rusqlite::types::FromSql>(home: &Home, sql: &str) -> T {
    let db = Connection::open_with_flags(home.path(JOURNAL), OpenFlags::SQLITE_OPEN_READ_ONLY);
    db.unwrap().query_row(sql, [], |row| row.get(0)).unwrap()
}

fn version(home: &Home) -> u32 {
    read(home, "PRAGMA user_version")
}

/// The released journal of version 1, and then events that are given by their own fields.
fn version_1_with(events: impl IntoIterator<Item = String>) -> Home {
    let home = with_fixture(1);
    let mut db = Connection::open(home.path(JOURNAL)).unwrap();
    let db = db.transaction().unwrap();
    let sql = r#"INSERT INTO events SELECT seq + 1, time + 1000000, ?1 ->> 'event', json_patch(
                     json_object('v', 1, 'seq', seq + 1, 'device', json ->> 'device', 'port', 1,
                         'time', strftime('%FT%TZ', time / 1000000 + 1, 'unixepoch')), ?1)
                 FROM events ORDER BY seq DESC LIMIT 1"#;
    for fields in events {
        let mut insert = db.prepare_cached(sql).unwrap();
        insert.execute([format!("{{{fields}}}")]).unwrap();
    }
    db.commit().unwrap();
    home
}

fn incident(id: u32, state: &str) -> String {
    let summary = "host gpu003 down ".repeat(3);
    format!(
        r#""event":"incident","id":{id},"kind":"host","state":"{state}","summary":"{summary}","guids":["0x1"]"#
    )
}

fn incidents(home: &Home, arguments: &str) -> String {
    home.run(&format!("incidents --json {arguments}"), 0)
        .stdout()
}

#[test]
fn every_answer_is_the_same_before_and_after_the_upgrade() {
    let cable = r#""switch_guid":"0x1","switch_port":5,"peer_guid":"0x3","peer_port":1"#;
    let home = version_1_with([
        incident(1, "open"),
        incident(2, "open"),
        incident(1, "closed"),
        format!(r#""event":"cable_bounced",{cable},"count":1,"at_least":true,"counter":255"#),
        // The end of the second incident is in this hole.
        r#""event":"not_stored","count":1,"since":"2026-01-01T00:00:00Z""#.into(),
    ]);
    let end: i64 = read(&home, "SELECT max(time) / 1000000 + 1 FROM events");
    let later = format!("--since @{}", end + 7200);
    let answers = || {
        [
            "incidents".into(),
            "incidents --open".into(),
            format!("flaps {later} --until @{}", end + 7201),
            format!("log --until @{end} --event port_down,incident"),
        ]
        .map(|command| {
            home.run(&format!("{command} --json --state-dir state"), 0)
                .events()
        })
    };
    let before = answers();
    assert_eq!(column(&before[0], "state"), ["closed", "closed"]);
    assert!(before[1].is_empty());
    assert_eq!(before[2][0]["doubts"][0], "counter_stuck");
    let open_gap = home.log(&later);
    assert_eq!(column(&open_gap, "cause"), ["daemon_stopped"]);
    assert_eq!(version(&home), 1);

    // Any writer upgrades it, and this one adds no event.
    home.run("forget --state-dir state nobody", 2);
    assert_eq!(version(&home), 2);
    assert_eq!(answers(), before);
    assert_eq!(home.log(&later), open_gap);
}

#[test]
fn the_upgrade_keeps_the_cables() {
    let home = with_fixture(1);
    let guids: String = read(
        &home,
        "SELECT group_concat(json ->> 'guid', ' 1 ') FROM (SELECT json FROM ports LIMIT 2)",
    );
    let db = Connection::open(home.path(JOURNAL)).unwrap();
    let sql = "REPLACE INTO notes VALUES ('cables', json_quote(?))";
    db.execute(sql, [format!("{guids} 1 down\n")]).unwrap();
    drop(db);
    home.run("forget --state-dir state nobody", 2);
    let lines: String = read(&home, "SELECT lines FROM cables");
    assert_eq!(lines, format!("{guids} 1 down - - -\n"));
}

#[test]
fn an_upgrade_that_is_killed_leaves_one_version_or_the_other() {
    let events = (1..=1000).flat_map(|id| [incident(id, "open"), incident(id, "closed")]);
    let home = version_1_with(events);
    let original = fs::read(home.path(JOURNAL)).unwrap();
    let expected = incidents(&home, "--state-dir state");
    assert_eq!(expected.lines().count(), 1000);
    let log = home.path("state/journal.db-wal");
    // While the rows are derived, while they are written, and afterwards.
    for written in [0, 1, 200_000] {
        fs::remove_dir_all(home.path("state")).unwrap();
        fs::create_dir(home.path("state")).unwrap();
        fs::write(home.path(JOURNAL), &original).unwrap();
        let mut daemon = Process::spawn(&mut home.daemon(without_rdma(""), "--sim quiet"));
        eventually("the upgrade has come so far", || {
            fs::metadata(&log).is_ok_and(|log| log.len() >= written)
        });
        daemon.kill();
        let has_table: bool = read(
            &home,
            "SELECT count(*) FROM sqlite_master WHERE name = 'spans'",
        );
        assert_eq!(version(&home), 1 + u32::from(has_table));
        let _daemon = home.start("--sim quiet");
        assert_eq!(version(&home), 2);
        assert!(incidents(&home, "--state-dir state") == expected);
    }
}

#[test]
fn on_a_full_disk_the_daemon_runs_and_upgrades_later() {
    // With the larger limit, the upgrade begins and its commit is cut short.
    for limit in [FULL, 33_000] {
        let events = (1..=50).flat_map(|id| [incident(id, "open"), incident(id, "closed")]);
        let home = version_1_with(events);
        let expected = incidents(&home, "--state-dir state");
        let daemon = Daemon::synced(home.daemon(limited_to(Some(limit)), "--sim quiet"));
        let mut client = home.connect().live();
        assert_eq!(daemon.metric("journal_writable"), Some(0.0));
        assert_eq!(incidents(&home, "--from unix:socket"), expected);
        assert_eq!(version(&home), 1);

        // A reader that stays connected does not delay the recovery.
        let mut log = Process::spawn(&mut home.command("log --follow --json --from unix:socket"));
        log.expect_stderr("is behind");
        set_limit(&daemon, None);
        log.expect_event("not_stored");
        client.expect("not_stored");
        assert_eq!(version(&home), 2);
        assert_eq!(incidents(&home, "--from unix:socket"), expected);
    }
}

#[test]
fn events_of_version_1_keep_the_age_that_they_had() {
    let home = with_fixture(1);
    let last: i64 = read(&home, "SELECT max(seq) FROM events");
    let db = Connection::open(home.path(JOURNAL)).unwrap();
    let sql = "UPDATE events SET time = time - iif(seq <= 5, 91, 89) * ?";
    db.execute(sql, [DAY_US]).unwrap();
    // However long ago the fixture was made, its daemon has only just stopped.
    db.execute_batch(
        "UPDATE events SET time = time + 1000000 * unixepoch()
             - (SELECT json FROM notes WHERE name = 'alive');
         UPDATE notes SET json = 1000000 * unixepoch() WHERE name = 'alive'",
    )
    .unwrap();
    drop(db);
    let daemon = home.start("--sim quiet");
    eventually("the oldest events are deleted", || {
        read::<i64>(&home, "SELECT min(seq) FROM events") > 5
    });
    daemon.stop();
    let kept: i64 = read(&home, "SELECT count(*) FROM events WHERE stored IS NULL");
    assert_eq!(kept, last - 5);
}

#[test]
fn the_journal_of_version_2_is_read_and_continued() {
    let home = with_fixture(2);
    let states = || {
        let rows = home.run("incidents --json --state-dir state", 0).events();
        column(&rows, "state")
    };
    assert_eq!(states(), ["closed", "open"]);
    let flaps = home.run("flaps --json --since 1s --state-dir state", 0);
    assert_eq!(flaps.events()[0]["doubts"][0], "counter_stuck");

    let _running = Upstream::start(&home, 4);
    eventually("the port has returned", || states() == ["closed"; 2]);
    let returns = home.log("--event port_up");
    assert_eq!(column(&returns, "guid"), [2, 3].map(Upstream::guid));
    // The source no longer has the mute and the problem that were saved.
    assert_eq!(column(&home.log("--event unmuted"), "target"), ["node1"]);
    assert_eq!(home.log("--event problem_state")[1]["open"], false);
}
