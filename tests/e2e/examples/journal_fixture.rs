//! Writes a journal of the present schema, with something in every table, to the given path:
//! `cargo run -p ibwatch-e2e --example journal_fixture tests/e2e/fixtures/journal-vN.db`.

use std::{env, fs};

use ibwatch_e2e::daemon::{Home, Upstream};

fn main() {
    let path = env::args().nth(1).expect("give the fixture's path");
    let home = Home::default();
    let (mut upstream, daemon) = Upstream::start(&home, 4);
    let mut client = home.connect().live();
    upstream.change("port_down", [2, 3]);
    upstream.incidents("open", [(1, 2), (2, 3)]);
    upstream.change("port_up", [2]);
    upstream.incidents("closed", [(1, 2)]);
    let cable = r#""switch_guid":"0x1","switch_port":5,"peer_guid":"0x4","peer_port":1"#;
    let problem = r#""kind":"degraded","summary":"narrow","since":"2026-01-01T00:00:00Z","guids":[],"hosts":[],"key":"k""#;
    upstream.emit([
        format!(r#""event":"cable_state",{cable},"state":"up","rate":"1xHDR","best_rate":"4xHDR""#),
        format!(r#""event":"problem_state",{cable},{problem},"open":true"#),
        r#""event":"muted","target":"node1","until":"2200-01-01T00:00:00Z""#.into(),
        format!(r#""event":"cable_bounced",{cable},"count":1,"at_least":true,"counter":255"#),
    ]);
    client.expect("cable_bounced");
    daemon.stop();
    fs::copy(home.path("state/journal.db"), path).expect("cannot write the fixture");
}
