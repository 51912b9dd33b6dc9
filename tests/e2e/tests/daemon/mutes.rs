//! `mute` and `unmute`: their events, and what they keep from hooks, `status` and the metrics.

use ibwatch_e2e::daemon::{Daemon, Home, Upstream};
use ibwatch_lab::{Value, eventually};

use crate::metrics::check_with_promtool;
use crate::{RECORDER, column, fired};

const SOCKET: &str = "--from unix:socket";
const FOLDER: &str = "--state-dir state";

fn listed(home: &Home, source: &str) -> Vec<String> {
    let mutes = home.run(&format!("mute --json {source}"), 0).events();
    column(&mutes, "target")
}

fn is_tripped(daemon: &Daemon) -> bool {
    daemon.metric(r#"hook_breaker_tripped{hook="recorder"}"#) != Some(0.0)
}

#[test]
fn muted_hosts_run_no_hook_and_trip_no_breaker_and_the_hook_runs_for_those_that_stay_down() {
    let home = Home::configured(&format!("{RECORDER}hold = 0\nbreaker_ports = 8"));
    let (mut upstream, daemon) = Upstream::start(&home, 20);
    let mut client = home.connect().live();
    let mute = format!("mute node[1-16] --for 1h --reason power {SOCKET}");
    assert!(home.run(&mute, 0).stdout().contains("muted node16 until"));
    assert_eq!(client.expect("muted")["reason"], "power");

    upstream.change("port_down", 1..=17);
    eventually("the hook has run", || !fired(&home).is_empty());
    assert_eq!(column(&fired(&home), "guid"), [Upstream::guid(17)]);
    assert!(!is_tripped(&daemon));
    let deaths = home.log("--event port_down");
    let flags: Vec<_> = deaths.iter().map(|event| event["muted"].clone()).collect();
    assert_eq!(flags[..16], vec![Value::Bool(true); 16]);
    assert_eq!(flags[16], Value::Null);

    let page = daemon.scrape();
    check_with_promtool(&page);
    let count = |name: &str| page.lines().filter(|line| line.starts_with(name)).count();
    assert_eq!(count("ibwatch_port_muted{"), 16);
    assert_eq!(count("ibwatch_host_muted{"), 16);
    assert_eq!(count("ibwatch_problem_muted{"), 16);
    assert_eq!(count("ibwatch_problem_start_time_seconds{"), 1);
    assert_eq!(daemon.metric("mutes"), Some(16.0));

    upstream.change("port_up", 1..=4);
    eventually("four are back", || {
        daemon.port_up(&Upstream::guid(4)) == Some(1.0)
    });
    home.run(&format!("unmute NODE[1-16] {FOLDER}"), 0);
    eventually("the hook has got the others", || fired(&home).len() >= 13);
    let mut guids = column(&fired(&home), "guid");
    guids.sort();
    assert_eq!(guids, (5..=17).map(Upstream::guid).collect::<Vec<_>>());
    assert!(!is_tripped(&daemon) && listed(&home, SOCKET).is_empty());
}

#[test]
fn a_mute_survives_a_crash_and_expires_whether_or_not_a_daemon_runs() {
    let home = Home::default();
    let mut daemon = home.start("--sim quiet");
    home.run(&format!("mute gpu001 --for 1d {FOLDER}"), 0);
    home.run(&format!("mute gpu002 --for 1s {FOLDER}"), 0);
    let ended = || column(&home.log("--event unmuted"), "target");
    eventually("the short one has expired", || !ended().is_empty());
    daemon.process.kill();

    home.run(&format!("mute gpu003 --for 1s {FOLDER}"), 0);
    eventually("it is no longer listed", || {
        listed(&home, FOLDER) == ["gpu001"]
    });
    let _daemon = home.start("--sim quiet");
    assert_eq!(ended(), ["gpu002", "gpu003"]);
    assert_eq!(listed(&home, SOCKET), ["gpu001"]);
    let table = home.run(&format!("mute {SOCKET}"), 0).stdout();
    assert!(table.contains("TARGET") && table.contains("gpu001"));
}

#[test]
fn a_mistake_changes_nothing_and_is_named() {
    let home = Home::default();
    let _running = Upstream::start(&home, 2);
    let too_many = "mute node[1-16384] a[1-16384] b[1-16384] c[1-16384] --for 1h";
    let long_reason = format!("mute node1 --for 1h --reason {}", "x".repeat(257));
    for (command, words) in [
        ("mute node1", "needs --for"),
        ("mute --for 1h", "no target"),
        ("mute node1 --for 0", "from 1s to 365d"),
        ("mute node1 --for 366d", "from 1s to 365d"),
        ("mute node1 --for soon", "a duration is"),
        ("mute nobody --for 1h", "no known port matches 'nobody'"),
        ("mute ff12:401b:ffff::1 --for 1h", "multicast group"),
        (too_many, "at most 65535"),
        (&long_reason, "at most 256 bytes"),
        ("unmute node1", "no mute has the target 'node1'"),
        ("unmute", "no target"),
    ] {
        let message = home.run(&format!("{command} {SOCKET}"), 2).stderr();
        assert!(message.contains(words), "{command}: {message}");
    }
    assert!(listed(&home, SOCKET).is_empty());
}

#[test]
fn a_list_longer_than_a_request_is_muted_as_one_with_a_warning_for_unknown_hosts() {
    let home = Home::default();
    let _running = Upstream::start(&home, 2);
    let muted = home.run(&format!("mute node[1-1100] --for 1h --json {SOCKET}"), 0);
    assert_eq!(muted.events().len(), 1100);
    assert!(muted.stderr().contains("'node3', "), "{}", muted.stderr());
    // A target has one mute, however it is written.
    home.run(&format!("mute NODE1 --for 2h {SOCKET}"), 0);
    assert_eq!(listed(&home, SOCKET).len(), 1100);
    let unmuted = home.run(&format!("unmute node[2-1101] {SOCKET}"), 0);
    assert!(unmuted.stderr().contains("'node1101'"));
    assert_eq!(listed(&home, SOCKET), ["node1"]);
}

#[test]
fn a_death_that_waits_for_a_retry_is_withdrawn_by_a_mute() {
    let home = Home::configured(
        "[[hook]]\nname = 'a'\nhold = 0\nretries = 1000\nevents = ['port_down', 'muted']\n\
         command = ['sh', '-c', 'read -r e; echo \"$e\" >> fired; echo \"$e\" | grep -qv HCA-1 || test -e works']",
    );
    let (mut upstream, _daemon) = Upstream::start(&home, 2);
    let kinds = || column(&fired(&home), "event");
    upstream.change("port_down", [1]);
    eventually("a run has begun", || !kinds().is_empty());
    home.run(&format!("mute node1 --for 1h {SOCKET}"), 0);
    eventually("it has got the mute", || kinds().contains(&"muted".into()));
    std::fs::write(home.path("works"), "").unwrap();
    // A retry that was still waiting would come with its own source.
    home.run(&format!("unmute node1 {SOCKET}"), 0);
    eventually("it gets the death", || kinds().last().unwrap() != "muted");
    assert_eq!(fired(&home).pop().unwrap()["source"], "reconcile");
}

#[test]
fn an_incident_that_outlasts_its_mute_is_given_when_that_ends() {
    let home = Home::configured(&format!("{RECORDER}events = ['incident']"));
    let (mut upstream, _daemon) = Upstream::start(&home, 3);
    let summaries = || column(&fired(&home), "summary");
    home.run(&format!("mute node1 node2 --for 1h {SOCKET}"), 0);
    upstream.incidents("open", [(1, 1), (2, 2)]);
    upstream.incidents("closed", [(1, 1)]);
    upstream.incidents("open", [(3, 3)]);
    eventually("the hook has run", || !summaries().is_empty());
    assert_eq!(summaries(), ["host node3 down"]);
    home.run(&format!("unmute node1 node2 {SOCKET}"), 0);
    eventually("it has run again", || summaries().len() > 1);
    assert_eq!(summaries(), ["host node3 down", "host node2 down"]);
}

#[test]
fn a_hook_gets_the_repair_of_a_cable_when_the_mute_ends() {
    let events = "events = ['cable_degraded', 'cable_restored']";
    let home = Home::configured(&format!(
        "[[hook]]\nname = 'a'\ncommand = ['sh', '-c', 'cat >> fired']\n{events}"
    ));
    let (mut upstream, _daemon) = Upstream::start(&home, 2);
    let (switch, peer) = (Upstream::guid(1), Upstream::guid(2));
    let change = |kind, width| {
        format!(
            r#""event":"{kind}","switch_guid":"{switch}","switch_port":1,"peer_guid":"{peer}","peer_port":1,"width":"{width}","speed":"HDR","expected_width":"4x","expected_speed":"HDR","basis":"past""#
        )
    };
    upstream.emit([change("cable_degraded", "1x")]);
    eventually("the hook has run", || !fired(&home).is_empty());
    home.run(&format!("mute node2 --for 1h {SOCKET}"), 0);
    let mut client = home.connect().live();
    upstream.emit([
        change("cable_degraded", "2x"),
        change("cable_restored", "4x"),
    ]);
    assert_eq!(client.expect("cable_restored")["muted"], true);
    home.run(&format!("unmute node2 {SOCKET}"), 0);
    eventually("the hook has run again", || fired(&home).len() > 1);
    assert_eq!(
        column(&fired(&home), "event"),
        ["cable_degraded", "cable_restored"]
    );
}
