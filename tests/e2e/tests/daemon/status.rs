//! What the daemon says is wrong now: the request `status`, and `incidents --open`.

use std::time::Duration;

use ibwatch_client::socket::status;
use ibwatch_e2e::daemon::{Daemon, Home, Upstream};
use ibwatch_lab::{TIMEOUT, Value, eventually};

use crate::column;

fn ask(home: &Home, targets: &str) -> Value {
    let mut client = home.connect();
    client.send(format!(
        r#"{{"v":1,"request":"status","targets":[{targets}]}}"#
    ));
    client.expect("status")["report"].clone()
}

#[test]
fn the_report_is_about_the_targets_and_is_unknown_in_a_gap() {
    let home = Home::default();
    let (mut upstream, _daemon) = Upstream::start(&home, 3);
    assert_eq!(ask(&home, "")["state"], "healthy");
    upstream.change("port_down", [2]);
    eventually("it is a problem", || ask(&home, "")["state"] == "problem");
    assert_eq!(ask(&home, r#""node1""#)["state"], "healthy");
    assert_eq!(ask(&home, r#""node2""#)["problems"][0]["hosts"][0], "node2");

    upstream.emit([r#""event":"gap","cause":"sa_silent""#]);
    eventually("it is blind", || ask(&home, "")["state"] == "unknown");
    assert_eq!(ask(&home, "")["ports"]["unknown"], 3);
}

#[test]
fn a_request_for_whole_hosts_has_the_rails_that_its_guids_leave_out() {
    let home = Home::default();
    let (mut upstream, _daemon) = Upstream::start(&home, 2);
    upstream.emit([
        r#""event":"port_state","gid":"fe80::99","guid":"0x99","name":"node2 HCA-2","type":"ca","state":"down""#,
    ]);
    eventually("it is a problem", || ask(&home, "")["state"] == "problem");
    let (path, live) = (home.path("socket"), [Upstream::guid(2).parse().unwrap()]);
    let states = [false, true].map(|whole_hosts| {
        let answer = status::<Value>(&path, &live, whole_hosts, TIMEOUT).unwrap();
        answer.unwrap().report["state"].clone()
    });
    assert_eq!(states, ["healthy", "problem"]);
}

#[test]
fn a_long_report_comes_in_several_replies_which_the_client_joins() {
    const PROBLEMS: usize = 25;
    let home = Home::default();
    let (mut upstream, daemon) = Upstream::start(&home, 1);
    let (summary, since) = ("x".repeat(50_000), upstream.time.clone());
    upstream.emit((0..PROBLEMS).map(|key| {
        format!(
            r#""event":"problem_state","open":true,"kind":"errors","key":"{key}","summary":"{summary}","since":"{since}","guids":[],"hosts":[]"#
        )
    }));
    eventually("it has them all", || {
        daemon.metric(r#"problems{kind="errors"}"#) == Some(PROBLEMS as f64)
    });
    let mut client = home.connect();
    client.send(r#"{"v":1,"request":"status"}"#);
    assert_eq!(client.expect("status")["more"], true);

    let answer = status::<Value>(&home.path("socket"), &[], false, TIMEOUT).unwrap();
    let report = answer.unwrap().report;
    let mut keys = column(report["problems"].as_array().unwrap(), "key");
    keys.sort();
    keys.dedup();
    assert_eq!(keys.len(), PROBLEMS);
}

#[test]
fn the_client_tells_an_older_daemon_from_one_that_is_absent() {
    let home = Home::default();
    let path = home.path("older");
    assert!(status::<Value>(&path, &[], false, Duration::from_secs(1)).is_err());
    let listener = std::os::unix::net::UnixListener::bind(&path).unwrap();
    let older = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let replies = concat!(
            r#"{"reply":"hello","v":1,"version":"0.1.0","journal":"j","simulated":false}"#,
            "\n",
            r#"{"reply":"error","code":"bad_request","message":"unknown variant `status`"}"#,
            "\n",
        );
        std::io::Write::write_all(&mut stream, replies.as_bytes()).unwrap();
        stream
    });
    assert!(
        status::<Value>(&path, &[], false, TIMEOUT)
            .unwrap()
            .is_none()
    );
    drop(older.join());
}

#[test]
fn open_incidents_are_marked_as_the_last_known_while_the_daemon_is_blind() {
    let home = Home::default();
    let sources = ["--state-dir state", "--from unix:socket"];
    let open = |source, status| home.run(&format!("incidents --open {source}"), status);
    let waiting = Daemon::listening(home.daemon(home.command(""), "--from unix:upstream"));
    for source in sources {
        assert!(open(source, 3).stderr().contains("not yet synced"));
    }
    waiting.stop();

    let (mut upstream, _daemon) = Upstream::start(&home, 3);
    let mut client = home.connect().live();
    upstream.incidents("open", [(1, 2)]);
    upstream.emit([r#""event":"gap","cause":"sa_silent""#]);
    client.expect("gap");
    for source in sources {
        let blind = open(source, 3);
        assert!(blind.stdout().contains("host node2 down"));
        assert!(blind.stderr().contains("blind now") && blind.stderr().contains("sa_silent"));
        home.run(&format!("incidents {source}"), 0);
    }
    upstream.emit([r#""event":"synced","ports":0,"changes":0,"blind_seconds":1.0"#]);
    client.expect("synced");
    for source in sources {
        assert!(!open(source, 0).stderr().contains("blind"));
    }
}
