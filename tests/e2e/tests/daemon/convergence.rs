//! A hook's last event about a port is its settled state, whatever happens to the hook or the
//! daemon. `host/daemon/src/hooks/tests` has the same as a seeded property.

use std::fs;

use ibwatch_e2e::daemon::disk::{limited_to, set_limit};
use ibwatch_e2e::daemon::{Daemon, Home, Upstream};
use ibwatch_e2e::{text, without_rdma};
use ibwatch_lab::eventually;

use crate::{column, fired};

const SYNCED: &str = r#""event":"synced","ports":0,"changes":0,"blind_seconds":0.0"#;

/// Waits until the test makes `go`, or has ended.
const WAIT: &str = "until [ -e go ] || [ ! -e fired ]; do sleep 0.05; done";

/// A hook for both kinds of change. `script` runs after it has recorded its events.
fn hook(script: &str, keys: &str) -> String {
    format!(
        "[[hook]]\nname = 'test'\nevents = ['port_down', 'port_up']\ntimeout = '5m'\n\
         command = ['sh', '-c', 'echo $$ >> pids; cat >> fired; {script}']\n{keys}"
    )
}

/// The kinds of the events that the hook has got about one port.
fn got(home: &Home, port: u32) -> Vec<String> {
    let events = fired(home).into_iter();
    let events = events.filter(|event| event["guid"] == Upstream::guid(port));
    events.map(|event| text(&event["event"]).into()).collect()
}

#[track_caller]
fn expect_last(home: &Home, port: u32, kind: &str) {
    eventually(&format!("the last event of port {port} is {kind}"), || {
        got(home, port).last().is_some_and(|last| last == kind)
    });
}

#[test]
fn a_port_that_returns_during_the_run_for_its_death_is_given_by_the_next_daemon() {
    let ends: [fn(Daemon); 2] = [Daemon::stop, |mut daemon| daemon.process.kill()];
    for end in ends {
        let home = Home::configured(&hook(WAIT, "hold = '1s'"));
        let (mut upstream, daemon) = Upstream::start(&home, 2);
        let mut client = home.connect().live();
        upstream.change("port_down", [1]);
        expect_last(&home, 1, "port_down");
        upstream.change("port_up", [1]);
        client.expect("port_up");
        end(daemon);

        let _running = Upstream::start(&home, 2);
        let first_run = home.read("pids").lines().next().unwrap().to_owned();
        eventually("the run for the death has ended", || {
            let command = fs::read(format!("/proc/{first_run}/cmdline"));
            command.unwrap_or_default().is_empty()
        });
        expect_last(&home, 1, "port_up");
        assert_eq!(column(&fired(&home), "event"), ["port_down", "port_up"]);
    }
}

#[test]
fn a_failed_run_is_tried_again_only_if_so_configured() {
    let fails_twice = "[ $(wc -l < fired) -gt 2 ]";
    let once = "[[hook]]\nname = 'once'\nhold = 0\ncommand = ['sh', '-c', 'echo no luck; false']";
    let home = Home::configured(&hook(
        fails_twice,
        &format!("hold = 0\nretries = 5\n{once}"),
    ));
    let (mut upstream, daemon) = Upstream::start(&home, 1);
    upstream.change("port_down", [1]);
    let runs = |hook, outcome| {
        daemon.metric(&format!(
            r#"hook_runs_total{{hook="{hook}",outcome="{outcome}"}}"#
        ))
    };
    eventually("a run has succeeded, and all is logged", || {
        let log = daemon.process.stderr();
        let lines = [
            "again in 1s",
            "again in 2s",
            "hook once: no luck",
            "not tried again",
        ];
        runs("test", "succeeded") == Some(1.0) && lines.iter().all(|line| log.contains(line))
    });
    assert_eq!(got(&home, 1), ["port_down"; 3]);
    assert_eq!(
        [runs("test", "failed"), runs("once", "failed")],
        [Some(2.0), Some(1.0)]
    );
}

#[test]
fn a_restart_on_a_full_disk_loses_no_port_up() {
    // The limit leaves room for a run's input and for what the hook records.
    const LIMIT: Option<u64> = Some(4096);
    // A hook whose own file is lost as well gets the state of every port.
    for (is_lost, others) in [(false, Vec::new()), (true, vec!["port_up"])] {
        let home = Home::configured(&hook("", "hold = 0"));
        let (mut upstream, mut daemon) = Upstream::start_with(&home, limited_to(None), 2);
        let file = home.path("state/test.hook");
        eventually("the hook has a file", || file.exists());
        set_limit(&daemon, LIMIT);
        upstream.change("port_down", [1]);
        expect_last(&home, 1, "port_down");
        assert_eq!(fired(&home)[0]["stored"], false);
        daemon.process.kill();

        // The port has returned, and the next daemon has no trace of its death.
        fs::write(home.path("state/spill"), "").unwrap();
        if is_lost {
            fs::write(file, "").unwrap();
        }
        let (mut upstream, _daemon) = Upstream::start_with(&home, limited_to(LIMIT), 3);
        expect_last(&home, 1, "port_up");
        upstream.change("port_down", [3]);
        expect_last(&home, 3, "port_down");
        assert_eq!(got(&home, 1), ["port_down", "port_up"]);
        assert_eq!(got(&home, 2), others);
    }
}

#[test]
fn a_queued_change_waits_for_its_own_subnet_while_another_is_synced() {
    let home = Home::configured(&hook(WAIT, "hold = 0"));
    let command = home.daemon(without_rdma(""), "--from unix:upstream");
    let (mut upstream, daemon) = Upstream::start_command(&home, command, &[2, 1]);
    eventually("both subnets are synced", || {
        daemon.metric(r#"ports{state="up"}"#) == Some(3.0)
    });
    upstream.change("port_down", [1, 2]);
    expect_last(&home, 1, "port_down");
    upstream.emit([r#""event":"gap","cause":"sa_silent""#]);
    upstream.device = "up1".into();
    upstream.change("port_down", [3]);
    eventually("the daemon has both", || {
        daemon.port_up(&Upstream::guid(3)) == Some(0.0)
    });
    fs::write(home.path("go"), "").unwrap();
    // It was queued behind the death of port 2.
    expect_last(&home, 3, "port_down");
    assert!(got(&home, 2).is_empty());

    upstream.device = "up0".into();
    upstream.emit([SYNCED]);
    expect_last(&home, 2, "port_down");
}

#[test]
fn a_return_during_a_dry_run_is_given_once_that_has_ended() {
    let home = Home::configured(&hook("true", "hold = 0"));
    let configure = |keys| fs::write(home.path("ibwatch.toml"), hook("true", keys)).unwrap();
    let (mut upstream, daemon) = Upstream::start(&home, 2);
    upstream.change("port_down", [1]);
    expect_last(&home, 1, "port_down");
    daemon.stop();

    // A new source has every port up.
    configure("hold = 0\ndry_run = true");
    let (_upstream, daemon) = Upstream::start(&home, 2);
    // The line may come before the one that the start has waited for.
    eventually("the dry run is logged", || {
        daemon.process.stderr().contains("port_up")
    });
    daemon.stop();
    assert_eq!(got(&home, 1), ["port_down"]);

    configure("hold = 0");
    let _running = Upstream::start(&home, 2);
    expect_last(&home, 1, "port_up");
}
