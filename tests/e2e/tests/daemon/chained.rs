//! A daemon that takes its events from another daemon.

use ibwatch_e2e::daemon::{Daemon, Home, Upstream};
use ibwatch_e2e::without_rdma;
use ibwatch_lab::{Value, eventually};

use crate::column;

fn from(first: &Home) -> String {
    format!("--from unix:{}", first.path("socket").display())
}

fn cable() -> String {
    let [switch, peer] = [1, 2].map(Upstream::guid);
    format!(r#""switch_guid":"{switch}","switch_port":1,"peer_guid":"{peer}","peer_port":1"#)
}

fn cable_incident(state: &str) -> String {
    let (guids, cable) = ([1, 2].map(Upstream::guid), cable());
    let head = format!(r#""event":"incident","id":1,"kind":"cable","state":"{state}""#);
    format!(r#"{head},"summary":"s","guids":{guids:?},{cable}"#)
}

fn incident_states(home: &Home) -> Vec<String> {
    let rows = home.run("incidents --json --state-dir state", 0).events();
    column(&rows, "state")
}

#[test]
fn it_gets_what_happened_while_it_was_stopped() {
    let (first, second) = (Home::default(), Home::default());
    let (mut upstream, _first) = Upstream::start(&first, 3);
    let daemon = second.start(&from(&first));
    upstream.emit([format!(r#""event":"cable_down",{}"#, cable())]);
    upstream.emit([cable_incident("open")]);
    eventually("it is open", || incident_states(&second) == ["open"]);
    daemon.stop();

    // No comparison of states could find these two.
    upstream.change("port_down", [3]);
    upstream.change("port_up", [3]);
    upstream.emit([format!(r#""event":"cable_up",{}"#, cable())]);
    upstream.emit([cable_incident("closed")]);
    eventually("it is closed", || incident_states(&first) == ["closed"]);

    let _second = second.start(&from(&first));
    eventually("it is closed", || incident_states(&second) == ["closed"]);
    let log = second.log("--event port_down,port_up,cable_down,cable_up");
    let expected = ["cable_down", "port_down", "port_up", "cable_up"];
    assert_eq!(column(&log, "event"), expected);
}

#[test]
fn only_the_full_state_has_cables_and_open_incidents() {
    let home = Home::default();
    let (mut upstream, _daemon) = Upstream::start(&home, 2);
    let mut live = home.connect().live();
    upstream.emit([format!(
        r#""event":"cable_state",{},"state":"down""#,
        cable()
    )]);
    upstream.emit([cable_incident("open")]);
    assert_eq!(live.expect("cable_state")["state"], "down");
    live.expect("incident");

    let state = |fields: &str| {
        let mut client = home.connect();
        client.send(format!(r#"{{"v":1,"request":"watch"{fields}}}"#));
        let full = client.expect("state")["full"].clone();
        let mut lines = client.read_until("live");
        lines.pop();
        (full, column(&lines, "event").join(" "))
    };
    let ports = "subscribed port_state port_state";
    assert_eq!(state(""), (Value::Null, format!("{ports} synced")));
    let everything = format!("{ports} cable_state synced incident");
    assert_eq!(state(r#","full":true"#), (true.into(), everything));
}

#[test]
fn it_waits_for_its_source_and_then_learns_that_the_fabric_is_simulated() {
    let (first, second) = (Home::default(), Home::default());
    let start = || Daemon::listening(second.daemon(without_rdma(""), &from(&first)));
    start().stop();
    let mut daemon = start();
    assert_eq!(daemon.metric("synced"), Some(0.0));

    let _first = first.start("--sim quiet");
    daemon.process.expect_stderr("is synced");
    assert_eq!(second.connect().expect("hello")["simulated"], true);
    assert_eq!(second.states(), first.states());
    assert_eq!(second.log("--event synced")[0]["simulated"], true);
}

#[test]
fn a_late_source_of_the_other_kind_of_fabric_is_refused() {
    let (first, second) = (Home::default(), Home::default());
    Upstream::start(&second, 2).1.stop();
    let mut daemon = Daemon::listening(second.daemon(without_rdma(""), &from(&first)));
    let _first = first.start("--sim quiet");
    assert_eq!(daemon.process.wait().code(), Some(2));
    assert!(daemon.process.stderr().contains("journal of a real fabric"));
    assert_eq!(second.log("--event port_state").len(), 2);
}
