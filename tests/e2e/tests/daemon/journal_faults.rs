//! The journal after a full disk, a power cut, a wrong clock and a backup.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use ibwatch_e2e::daemon::disk::{FULL, NO_ROOM, limited_to, set_limit};
use ibwatch_e2e::daemon::{Home, Upstream};
use ibwatch_lab::{Process, Value, artifacts, eventually};
use rustix::process::geteuid;
use tempfile::TempDir;

use crate::{column, seq};

/// Each incident's id and state.
fn incidents(home: &Home, arguments: &str) -> Vec<String> {
    let rows = home
        .run(&format!("incidents --json {arguments}"), 0)
        .events();
    let row = |row: &Value| format!("{} {}", row["id"], row["state"].as_str().unwrap());
    rows.iter().map(row).collect()
}

/// Checks what every reader says of the journal's being behind.
#[track_caller]
fn assert_behind(home: &Home, sources: &[&str], expected: Option<&str>) {
    for source in sources {
        for command in ["log", "incidents --open", "flaps --since 1h"] {
            let stderr = home.run(&format!("{command} {source}"), 0).stderr();
            let note = stderr.lines().find(|line| line.contains("is behind"));
            let is_right = match expected {
                Some(words) => note.is_some_and(|note| note.contains(words)),
                None => note.is_none(),
            };
            assert!(is_right, "{command} {source}: {stderr}");
        }
    }
}

const FOLDER: &str = "--state-dir state";
const SOCKET: &str = "--from unix:socket";

#[test]
fn an_incident_that_closes_on_a_full_disk_is_closed() {
    let home = Home::default();
    let (mut upstream, daemon) = Upstream::start_with(&home, limited_to(None), 2);
    let mut client = home.connect().live();
    upstream.incidents("open", [(1, 1)]);
    client.expect("incident");
    set_limit(&daemon, Some(NO_ROOM));
    upstream.incidents("closed", [(1, 1)]);
    let closing = client.expect("incident");
    upstream.incidents("open", [(2, 2)]);
    client.expect("incident");
    assert_behind(&home, &[FOLDER, SOCKET], Some("2 events"));
    assert_eq!(incidents(&home, SOCKET), ["1 closed", "2 open"]);
    assert_eq!(incidents(&home, &format!("--open {SOCKET}")), ["2 open"]);

    set_limit(&daemon, None);
    assert_eq!(client.expect("not_stored")["count"], 2);
    assert_behind(&home, &[FOLDER, SOCKET], None);
    assert_eq!(incidents(&home, &format!("--open {FOLDER}")), ["2 open"]);
    let rows = home.run("incidents --json --state-dir state", 0).events();
    assert_eq!(rows[0]["closed"], closing["time"]);
}

#[test]
fn a_restart_on_a_full_disk_contradicts_nothing_that_was_seen() {
    for (limit, is_killed) in [(FULL, false), (FULL, true), (NO_ROOM, false)] {
        let home = Home::default();
        let (mut upstream, mut daemon) = Upstream::start_with(&home, limited_to(None), 2);
        let mut client = home.connect().live();
        set_limit(&daemon, Some(limit));
        upstream.change("port_down", [1]);
        upstream.incidents("open", [(1, 1)]);
        let last_seen = seq(&client.expect("incident"));
        match is_killed {
            true => daemon.process.kill(),
            false => daemon.stop(),
        }
        // The daemon's own gap is refused too.
        let refused = 2 + u64::from(!is_killed);
        assert_behind(&home, &[FOLDER], Some(&format!("{refused} events")));

        let (mut upstream, daemon) = Upstream::start_with(&home, limited_to(Some(limit)), 2);
        let mut client = home.connect();
        client.send(format!(
            r#"{{"v":1,"request":"watch","after":{last_seen}}}"#
        ));
        let mut seen = client.read_until("state");
        client.read_until("live");
        if limit == FULL {
            // The port has returned meanwhile.
            let returns = seen.iter().filter(|line| line["event"] == "port_up");
            assert_eq!(returns.count(), 1, "{seen:?}");
        }
        upstream.incidents("open", [(1, 2)]);
        loop {
            seen.extend(client.read_until("incident"));
            if seen.last().unwrap()["hosts"][0] == "node2" {
                break;
            }
        }
        assert_eq!(seen.last().unwrap()["id"], 2);
        assert_behind(&home, &[FOLDER, SOCKET], Some("could not be stored"));

        set_limit(&daemon, None);
        seen.extend(client.read_until("not_stored"));
        let marker = seen.pop().unwrap();
        let events = seen.iter().filter(|line| line["stored"] == false);
        // A stream that resumes repeats the gap of the stop, if the spill file had it.
        let own = events.filter(|event| seq(event) > last_seen + refused - 2);
        assert_eq!(marker["count"], refused + own.count() as u64);
        let cause = if is_killed {
            "daemon_crashed"
        } else {
            "daemon_stopped"
        };
        assert_eq!(column(&home.log("--event gap"), "cause"), [cause]);
        assert_eq!(incidents(&home, &format!("--open {FOLDER}")), ["2 open"]);
        assert_behind(&home, &[FOLDER, SOCKET], None);
    }
}

#[test]
fn after_a_power_cut_no_number_or_id_is_used_again() {
    let home = Home::default();
    let (mut upstream, mut daemon) = Upstream::start(&home, 2);
    let mut client = home.connect().live();
    let log = home.path("state/journal.db-wal");
    let on_disk = fs::metadata(&log).unwrap().len();
    upstream.incidents("open", [(1, 1)]);
    let lost = client.expect("incident");
    daemon.process.kill();
    let file = fs::File::options().write(true).open(&log).unwrap();
    file.set_len(on_disk).unwrap();

    let (mut upstream, _daemon) = Upstream::start(&home, 2);
    let mut client = home.connect().live();
    upstream.incidents("open", [(1, 2)]);
    let next = client.expect("incident");
    assert!(next["id"] == 2 && seq(&next) > seq(&lost));
    assert_eq!(incidents(&home, FOLDER), ["2 open"]);
    let gaps = home.log("--event gap");
    assert_eq!(column(&gaps, "cause"), ["daemon_crashed"]);
}

#[test]
fn events_with_a_wrong_time_are_kept_and_found() {
    let home = Home::default();
    let (mut upstream, daemon) = Upstream::start(&home, 5000);
    let mut client = home.connect().live();
    let now = upstream.time.clone();
    for (time, ports) in [
        ("2999-01-01T00:00:00Z", 1..=1),
        ("1971-01-01T00:00:00Z", 2..=4999),
        (&now, 5000..=5000),
    ] {
        upstream.time = time.into();
        upstream.change("port_down", ports.clone());
        ports.for_each(|_| _ = client.expect("port_down"));
    }
    for source in [FOLDER, SOCKET] {
        let log = home.run(
            &format!("log --json --event port_down --since 1h {source}"),
            0,
        );
        assert_eq!(column(&log.events(), "guid"), [1, 5000].map(Upstream::guid));
    }
    daemon.stop();
    assert_eq!(home.log("--event port_down").len(), 5000);
}

#[test]
fn a_journal_whose_log_files_are_gone_is_read_without_permission_to_write() {
    let home = Home::default();
    home.start("--sim quiet").stop();
    let before = home.log("");
    // The sqlite3 shell does this when it is the last to close the journal.
    for name in ["state/journal.db-wal", "state/journal.db-shm"] {
        fs::remove_file(home.path(name)).unwrap();
    }
    let set_mode = |mode| fs::set_permissions(home.path("state"), Permissions::from_mode(mode));
    set_mode(0o550).unwrap();
    let mut reader = Command::new("setpriv");
    if geteuid().is_root() {
        reader.arg("--bounding-set=-dac_override");
    }
    reader.arg(artifacts::ibwatch());
    reader.args(["log", "--json", "--follow", "--state-dir"]);
    let mut log = Process::spawn(reader.arg(home.path("state")));
    log.expect_stderr("no daemon is running");
    eventually("the history is printed", || log.events() == before);

    set_mode(0o750).unwrap();
    let _daemon = home.start("--sim quiet");
    eventually("the next daemon's events are printed", || {
        log.events_named("synced").len() == 2
    });
}

#[test]
fn a_state_folder_in_memory_gets_a_warning() {
    let (home, memory) = (Home::default(), TempDir::new_in("/dev/shm").unwrap());
    std::os::unix::fs::symlink(memory.path(), home.path("state")).unwrap();
    let stderr = home.start("--sim quiet").process.stderr();
    let warning = "the state folder state is on tmpfs: a reboot loses the history";
    assert!(stderr.contains(warning), "{stderr}");
}

#[test]
fn a_running_daemon_that_has_stopped_writing_is_named() {
    let home = crate::migration::with_fixture(1);
    let db = rusqlite::Connection::open(home.path("state/journal.db")).unwrap();
    db.execute_batch("UPDATE notes SET json = '1000000' WHERE name = 'alive'")
        .unwrap();
    assert_behind(&home, &[FOLDER], None);
    let lock = fs::File::create(home.path("state/lock")).unwrap();
    rustix::fs::flock(&lock, rustix::fs::FlockOperation::LockExclusive).unwrap();
    assert_behind(&home, &[FOLDER], Some("its daemon has not written to it"));
}
