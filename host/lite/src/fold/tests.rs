use serde_json::{Value, json};

use super::*;

fn event(mut fields: Value) -> Event {
    let envelope =
        json!({"v": 1, "seq": 1, "time": "2026-12-25T03:12:09Z", "device": "mlx5_0", "port": 1});
    fields
        .as_object_mut()
        .unwrap()
        .extend(envelope.as_object().unwrap().clone());
    serde_json::from_value(fields).unwrap()
}

fn guid(number: u32) -> String {
    format!("{number:#x}")
}

/// An event of the cable of a host, which is on the port of its number on switch 1000.
fn on_cable(host: u32, mut fields: Value) -> Event {
    let cable = json!({"switch_guid": guid(1000), "switch_port": host, "peer_guid": guid(host), "peer_port": 1,
        "peer_name": format!("gpu{host:03} mlx5_0")});
    let cable = cable.as_object().unwrap().clone();
    fields.as_object_mut().unwrap().extend(cable);
    event(fields)
}

fn cable_down(host: u32) -> Event {
    on_cable(host, json!({"event": "cable_down"}))
}

fn port_down(host: u32) -> Event {
    let name = format!("gpu{host:03} mlx5_0");
    event(
        json!({"event": "port_down", "gid": "fe80::1", "guid": guid(host), "name": name, "source": "report"}),
    )
}

fn link_changed() -> Event {
    event(json!({"event": "link_changed", "trap": 128, "lid": 7}))
}

fn incident(kind: &str, summary: &str, host: &str, ports: impl IntoIterator<Item = u32>) -> Event {
    let guids: Vec<_> = ports.into_iter().map(guid).collect();
    event(
        json!({"event": "incident", "id": 1, "kind": kind, "state": "open", "summary": summary, "guids": guids, "hosts": [host]}),
    )
}

/// What is printed at once, and what follows when the burst is over.
fn folded(has_incidents: bool, events: impl IntoIterator<Item = Event>) -> [Vec<String>; 2] {
    let (mut fold, now) = (Fold::new(has_incidents), Instant::now());
    let at_once: Vec<_> = events
        .into_iter()
        .flat_map(|event| fold.push(now, &event))
        .collect();
    assert!(fold.take_due(now).is_empty());
    let later = fold.take_due(fold.due_at().unwrap());
    assert_eq!(fold.due_at(), None);
    let text = |line: EventLine| format!("{} {}", line.name, line.facts);
    [at_once, later].map(|lines| lines.into_iter().map(text).collect())
}

#[test]
fn a_dead_leaf_is_its_first_death_and_its_incident() {
    let leaf = incident("switch", "switch leaf05 down", "gpu001", 1..=36);
    let events = [link_changed()].into_iter().chain((1..=36).map(port_down));
    assert_eq!(
        folded(true, events.chain([leaf])),
        [
            ["port_down gpu001 mlx5_0"],
            ["incident #1 open: switch leaf05 down (+36 events)"]
        ]
    );
}

#[test]
fn hosts_that_go_down_together_share_a_line() {
    let down = |host| {
        incident(
            "host",
            &format!("host gpu{host:03} down: 8 of 8 rails"),
            &format!("gpu{host:03}"),
            [host],
        )
    };
    let other = incident("host", "host login1 down: 1 of 1 rail", "login1", [99]);
    let [_, later] = folded(
        true,
        (1..=20).map(down).chain([other]).chain((21..=30).map(down)),
    );
    assert_eq!(
        later,
        [
            "incident 30 open: hosts gpu[001-030] down: 8 of 8 rails",
            "incident #1 open: host login1 down: 1 of 1 rail"
        ]
    );
}

#[test]
fn without_an_incident_the_rest_is_counted_and_its_hosts_are_named() {
    let [at_once, later] = folded(false, (1..=30).map(port_down));
    assert_eq!(at_once.len(), 5);
    assert_eq!(
        later,
        ["also 25 port_down (gpu[006-030]); --verbose shows all"]
    );
}

#[test]
fn a_lone_event_is_shown_whole_and_a_gap_is_never_held() {
    let gaps = std::iter::repeat_n(event(json!({"event": "gap", "cause": "sa_silent"})), 9);
    let [at_once, later] = folded(true, [link_changed()].into_iter().chain(gaps));
    assert_eq!(at_once.len(), 9);
    assert_eq!(later, ["link_changed switch lid 7 (trap 128)"]);
}

#[test]
fn a_fabric_that_is_never_quiet_still_gets_summaries() {
    let (mut fold, start) = (Fold::new(true), Instant::now());
    let lines =
        (0..=25).flat_map(|second| fold.push(start + Duration::from_secs(second), &link_changed()));
    let summaries: Vec<_> = lines.map(|line| line.facts).collect();
    assert_eq!(summaries, ["12 link_changed; --verbose shows all"; 2]);
}

#[test]
fn an_incident_counts_only_its_own_events() {
    let incidents = [
        incident("switch", "switch leaf05 down", "gpu001", 1..=3),
        incident("host", "host gpu004 down", "gpu004", [4]),
    ];
    let events = [1, 2, 9, 3, 4].map(port_down).into_iter();
    let [_, later] = folded(true, events.chain([cable_down(2)]).chain(incidents));
    assert_eq!(
        later,
        [
            "port_down gpu009 mlx5_0",
            "incident #1 open: switch leaf05 down (+3 events)",
            "incident #1 open: host gpu004 down (+1 event)"
        ]
    );
}

#[test]
fn a_cables_incident_leaves_the_other_cables_of_its_switch_and_their_hosts_are_named() {
    let incident = json!({"event": "incident", "id": 1, "kind": "cable", "state": "open",
        "summary": "cable down", "guids": [guid(1000), guid(1)]});
    let [_, later] = folded(true, (1..=3).map(cable_down).chain([on_cable(1, incident)]));
    assert_eq!(
        later,
        [
            "also 2 cable_down (gpu[002-003]); --verbose shows all",
            "incident #1 open: cable down (+1 event)"
        ]
    );
}
