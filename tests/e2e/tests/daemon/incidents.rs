//! Incidents that come from another daemon.

use ibwatch_e2e::daemon::{Home, Upstream};
use ibwatch_lab::eventually;

/// The fields of an incident of the switch that is this port.
fn incident(id: u64, state: &str, port: u32) -> String {
    let guid = Upstream::guid(port);
    format!(
        r#""event":"incident","id":{id},"kind":"switch","state":"{state}","summary":"s","guids":["{guid}"]"#
    )
}

fn listed(home: &Home) -> Vec<String> {
    let rows = home.run("incidents --json --state-dir state", 0).events();
    let brief = |row: &ibwatch_lab::Value| format!("{} {}", row["id"], row["state"]);
    rows.iter().map(brief).collect()
}

#[test]
fn incidents_are_matched_by_their_cause_and_not_by_the_upstream_id() {
    let home = Home::default();
    let (mut upstream, daemon) = Upstream::start(&home, 3);
    upstream.change("port_down", [1, 2]);
    upstream.emit([
        incident(7, "open", 1),
        incident(7, "open", 2),
        incident(40, "closed", 1),
        incident(41, "closed", 3),
    ]);
    eventually("both are listed", || {
        listed(&home) == [r#"7 "closed""#, r#"8 "open""#]
    });
    assert_eq!(daemon.metric(r#"incidents_open{kind="switch"}"#), Some(1.0));
}

#[test]
fn an_incident_that_ended_while_the_daemon_was_stopped_is_closed() {
    let home = Home::default();
    let (mut upstream, daemon) = Upstream::start(&home, 3);
    upstream.change("port_down", [1]);
    upstream.emit([incident(1, "open", 1)]);
    eventually("it is listed", || listed(&home) == [r#"1 "open""#]);
    daemon.stop();

    let _restarted = Upstream::start(&home, 3);
    eventually("it is closed", || listed(&home) == [r#"1 "closed""#]);
}

#[test]
fn a_count_of_flaps_is_a_lower_bound_if_its_period_begins_in_a_gap() {
    let home = Home::default();
    let (mut upstream, _daemon) = Upstream::start(&home, 2);
    let [switch, peer] = [1, 2].map(Upstream::guid);
    let flaps = || home.run("flaps --json --state-dir state --since 2100-01-02", 0);
    upstream.time = "2100-01-03T00:00:00Z".into();
    upstream.emit([format!(
        r#""event":"cable_down","switch_guid":"{switch}","switch_port":1,"peer_guid":"{peer}","peer_port":1"#
    )]);
    eventually("it is stored", || !flaps().events().is_empty());
    assert_eq!(flaps().events()[0]["at_least"], false);
    assert_eq!(flaps().stderr(), "");

    upstream.time = "2100-01-01T00:00:00Z".into();
    upstream.emit([r#""event":"gap","cause":"sa_silent""#]);
    eventually("the count is marked as uncertain", || {
        flaps().events()[0]["doubts"][0] == "gap"
    });
    assert!(flaps().stderr().contains("may be missing"));
}
