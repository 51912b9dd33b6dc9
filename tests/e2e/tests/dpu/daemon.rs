//! A daemon on the host, with an agent for its source.

use std::time::SystemTime;

use ibwatch_e2e::daemon::Home;
use ibwatch_e2e::text;
use ibwatch_lab::Value;
use sa_core::event::EventKind::{self, PortDown, PortUp};

use crate::scripted::{ScriptedAgent, port};

fn changes(home: &Home) -> Vec<String> {
    let events = home.log("--event port_up,port_down");
    let brief = |event: &Value| format!("{} {}", text(&event["event"]), text(&event["name"]));
    events.iter().map(brief).collect()
}

#[test]
fn after_a_reboot_of_the_host_the_journal_gains_only_what_it_missed() {
    let (agent, home) = (ScriptedAgent::start(&[2, 3]), Home::default());
    let start = || home.start(&format!("--from dpu:{}", agent.address));
    // The events need current times, since the journal deletes old ones.
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap();
    let record = |kind: EventKind| agent.script().0.record(now, &kind.into());
    record(PortDown(port(2)));
    record(PortUp(port(2)));
    start().process.kill();
    assert_eq!(changes(&home), ["port_down node2", "port_up node2"]);

    record(PortDown(port(3)));
    record(PortUp(port(3)));
    start().stop();
    assert_eq!(changes(&home)[2..], ["port_down node3", "port_up node3"]);

    // A bookmark from one run of the agent is not valid in the next.
    agent.script().boot(2, "mlx5_0", &[2, 3]);
    record(PortDown(port(2)));
    start().stop();
    assert_eq!(changes(&home)[4..], ["port_down node2"]);
}
