//! What each of ibwatch's outputs says, against the fabric.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use ibwatch_e2e::{text, without_rdma};
use ibwatch_lab::{Process, Value, poll_until};
use rusqlite::{Connection, OpenFlags};

use crate::fabric::{Fabric, States, WATCHERS};
use crate::site::Site;
use crate::watcher::Watcher;

/// Longer than the lab's usual limit, since a NATS election and an audit of the SA may both be due.
const TIMEOUT: Duration = Duration::from_secs(120);

/// Waits until there is no disagreement.
fn expect_none(what: &str, mut disagreements: impl FnMut() -> Vec<String>) {
    let (mut last, start) = (Vec::new(), Instant::now());
    let agrees = poll_until(TIMEOUT, || {
        // Each look starts several programs.
        thread::sleep(Duration::from_millis(if last.is_empty() { 0 } else { 500 }));
        last = disagreements();
        last.is_empty()
    });
    assert!(agrees, "they disagree on {what}:\n{}", last.join("\n"));
    println!("after {:.1?}, all agree on {what}", start.elapsed());
}

/// Waits until every output has each port as the fabric has it.
pub(crate) fn expect_ports(site: &mut Site) {
    // OpenSM ignores for a while a switch whose links have changed often.
    site.lab.sweep();
    let (fabric, truth) = (&site.fabric, site.fabric.states());
    let down = truth.values().filter(|state| *state == "down").count();
    expect_none(&format!("{} ports, with {down} down", truth.len()), || {
        let mut outputs = vec![
            (
                "the NATS reader".into(),
                replay_stream(fabric, &site.reader),
            ),
            ("nodes from NATS".into(), nodes(fabric, &site.nats.url())),
        ];
        for (host, watcher) in WATCHERS.iter().zip(&site.watchers) {
            let own = outputs_of(watcher, fabric).into_iter();
            outputs.extend(own.map(|(name, states)| (format!("{name} on {host}"), states)));
        }
        let wrong = outputs
            .iter()
            .filter_map(|(name, states): &(String, States)| {
                let differs = |(node, state): &(_, _)| states.get(*node) != Some(*state);
                let said = |(node, _)| (node, states.get(node));
                let wrong = Vec::from_iter(truth.iter().filter(differs).map(said));
                (!wrong.is_empty()).then(|| format!("{name}: {wrong:?}"))
            });
        wrong.collect()
    });
}

fn outputs_of(watcher: &Watcher, fabric: &Fabric) -> [(&'static str, States); 6] {
    let socket = format!("unix:{}", watcher.home.path("socket").display());
    let fired = watcher.home.read("fired");
    let fired = Vec::from_iter(fired.lines().filter_map(|line| line.parse().ok()));
    [
        (
            "the socket's client",
            replay_stream(fabric, &watcher.client),
        ),
        ("nodes from the socket", nodes(fabric, &socket)),
        ("the journal's roster", saved_roster(watcher, fabric)),
        ("the journal's events", replay_log(watcher, fabric)),
        ("the metrics", metrics(watcher, fabric)),
        ("the hook's record", replay(fabric, &fired)),
    ]
}

/// The state that each port's last event gives. All were up at first.
fn replay(fabric: &Fabric, events: &[Value]) -> States {
    let mut states = States::from_iter(fabric.guids().map(|guid| (fabric.name(guid), "up".into())));
    for event in events {
        let state = match text(&event["event"]).strip_prefix("port_") {
            Some("state") => text(&event["state"]),
            Some(state @ ("up" | "down" | "unknown")) => state,
            _ => continue,
        };
        states.insert(fabric.name(text(&event["guid"])), state.into());
    }
    states
}

/// A reader that is in a gap says nothing of any port.
fn replay_stream(fabric: &Fabric, reader: &Process) -> States {
    let events = reader.events();
    match last_index(&events, |line| line["event"] == "synced")
        > last_index(&events, |line| line["event"] == "gap")
    {
        true => replay(fabric, &events),
        false => States::new(),
    }
}

/// The log may lack a port's last change only where it says that events were not stored.
fn replay_log(watcher: &Watcher, fabric: &Fabric) -> States {
    let (events, truth) = (watcher.home.log(""), fabric.states());
    let hole = last_index(&events, |line| line["event"] == "not_stored");
    let mut states = replay(fabric, &events);
    for guid in fabric.guids() {
        let is_change =
            |line: &Value| line["guid"] == guid && text(&line["event"]).starts_with("port_");
        if last_index(&events, is_change) < hole {
            let name = fabric.name(guid);
            states.insert(name.clone(), truth[&name].clone());
        }
    }
    states
}

fn last_index(events: &[Value], is_wanted: impl Fn(&Value) -> bool) -> Option<usize> {
    events.iter().rposition(is_wanted)
}

fn from_rows(fabric: &Fabric, rows: &[Value]) -> States {
    let state = |row: &Value| (fabric.name(text(&row["guid"])), text(&row["state"]).into());
    rows.iter().map(state).collect()
}

/// It has no rows if it fails.
fn nodes(fabric: &Fabric, from: &str) -> States {
    let mut nodes = Process::spawn(&mut without_rdma(&format!("nodes --json --from {from}")));
    nodes.wait();
    from_rows(fabric, &nodes.events())
}

fn saved_roster(watcher: &Watcher, fabric: &Fabric) -> States {
    let path = watcher.home.path("state/journal.db");
    let journal = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap();
    let mut query = journal.prepare("SELECT json FROM ports").unwrap();
    let rows = query.query_map([], |row| row.get::<_, String>(0)).unwrap();
    let rows = Vec::from_iter(rows.map(|json| json.unwrap().parse().unwrap()));
    from_rows(fabric, &rows)
}

fn metrics(watcher: &Watcher, fabric: &Fabric) -> States {
    let page = watcher.daemon.scrape();
    let has = |line: &str| page.contains(&format!("\nibwatch_{line}\n"));
    let is_well = ["synced 1", "journal_writable 1", "nats_publishing 1"]
        .into_iter()
        .all(has);
    let state = |guid| {
        let is = |series, value| has(&format!("{series}{{guid=\"{guid}\"}} {value}"));
        match is_well && !is("port_unknown", 1) {
            true if is("port_up", 1) => "up",
            true if is("port_up", 0) => "down",
            _ => "unknown",
        }
    };
    let states = fabric
        .guids()
        .map(|guid| (fabric.name(guid), state(guid).into()));
    states.collect()
}

/// Waits until every output has closed every incident.
pub(crate) fn expect_no_open_incident(site: &mut Site) {
    expect_none("the end of every incident", || {
        let mut open = open_incidents("the NATS reader", &site.reader);
        for (host, watcher) in WATCHERS.iter().zip(&site.watchers) {
            open.extend(open_incidents(
                &format!("the socket's client on {host}"),
                &watcher.client,
            ));
            let arguments = "incidents --open --json --state-dir state";
            let mut incidents = Process::spawn(&mut watcher.home.command(arguments));
            if !incidents.wait().success() {
                open.push(format!("the journal on {host}: {}", incidents.stderr()));
            }
            let rows = incidents.events();
            open.extend(
                rows.iter()
                    .map(|row| format!("the journal on {host}: {row}")),
            );
            let page = watcher.daemon.scrape();
            let gauges = page
                .lines()
                .filter(|line| line.starts_with("ibwatch_incidents_open"));
            let raised = gauges.filter(|line| !line.ends_with(" 0"));
            open.extend(raised.map(|line| format!("the metrics on {host}: {line}")));
        }
        open
    });
}

fn open_incidents(name: &str, reader: &Process) -> Vec<String> {
    let events = reader.events_named("incident");
    let last = BTreeMap::from_iter(events.iter().map(|event| (event["id"].to_string(), event)));
    let open = last.values().filter(|event| event["state"] != "closed");
    open.map(|event| format!("{name}: {event}")).collect()
}

/// No port that never went down was called down, and no incident's id was used again.
pub(crate) fn assert_sound_history(site: &Site) {
    let watchers = site.watchers.iter();
    let own = watchers.flat_map(|one| [one.client.events(), one.home.log("")]);
    for events in own.chain([site.reader.events()]) {
        let (mut deaths, mut closed) = (0, BTreeSet::new());
        for event in &events {
            if event["event"] == "port_down" {
                assert!(site.fabric.has_been_down(text(&event["guid"])), "{event}");
                deaths += 1;
            } else if event["event"] == "incident" && event["state"] == "closed" {
                closed.insert(event["id"].to_string());
            } else if event["event"] == "incident" {
                assert!(!closed.contains(&event["id"].to_string()), "{event}");
            }
        }
        assert!(deaths > 0, "the run has shown nothing");
    }
}
