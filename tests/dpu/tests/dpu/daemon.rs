//! A daemon on the host, with an agent for its source.

use ibwatch_daemon_tests::{Home, text};
use ibwatch_lab::Value;
use sa_core::event::EventKind::{PortDown, PortUp};

use crate::scripted::{Scripted, port};

fn changes(home: &Home) -> Vec<String> {
    let events = home.log("--event port_up,port_down");
    let brief = |event: &Value| format!("{} {}", text(&event["event"]), text(&event["name"]));
    events.iter().map(brief).collect()
}

#[test]
fn after_the_hosts_reboot_the_journal_gains_only_what_it_missed() {
    let (agent, home) = (Scripted::start(&[2, 3]), Home::default());
    let start = || home.start(&format!("--from dpu:{}", agent.address));
    agent.script().tell(PortDown(port(2)));
    agent.script().tell(PortUp(port(2)));
    start().process.kill();
    assert_eq!(changes(&home), ["port_down node2", "port_up node2"]);

    agent.script().tell(PortDown(port(3)));
    agent.script().tell(PortUp(port(3)));
    start().stop();
    assert_eq!(changes(&home)[2..], ["port_down node3", "port_up node3"]);

    // The place in one run of the agent says nothing of the next.
    agent.script().boot(2, "mlx5_0", &[2, 3]);
    agent.script().tell(PortDown(port(2)));
    start().stop();
    assert_eq!(changes(&home)[4..], ["port_down node2"]);
}
