//! OpenSM restarts with another subnet prefix, under an agent and under a daemon.

use std::collections::BTreeMap;

use ibwatch_e2e::daemon::Home;
use ibwatch_e2e::dpu::{Agent, read, watch};
use ibwatch_e2e::text;
use ibwatch_lab::{Lab, Process, Topology};

/// Each port's GID and state, by GUID.
type Rows = BTreeMap<String, (String, String)>;

const NODES: &str = "nodes --json --timeout 60000";

fn rows(mut nodes: Process) -> Rows {
    assert!(nodes.wait().success(), "{}", nodes.stderr());
    let rows = nodes.events().into_iter().map(|row| {
        let [guid, gid, state] = ["guid", "gid", "state"].map(|key| text(&row[key]).to_owned());
        (guid, (gid, state))
    });
    rows.collect()
}

/// Kills a port and changes the prefix. Returns the rows that `nodes` must give from then on.
fn change_prefix(lab: &Lab, watch: &mut Process, nodes: impl Fn() -> Rows) -> Rows {
    lab.unlink("host5");
    watch.expect_event("port_down");
    let mut expected = nodes();
    assert_eq!(expected[&lab.guid_text("host5")].1, "down");
    for (gid, _) in expected.values_mut() {
        *gid = format!("fec0:{}", gid.strip_prefix("fe80:").unwrap());
    }
    lab.restart_sm_with("subnet_prefix 0xfec0000000000000");
    watch.expect(|event| event["event"] == "local_port" && event["change"] == "gid");
    watch.expect_event("synced");
    assert_eq!(watch.events_named("port_down").len(), 1);
    expected
}

#[test]
fn an_agent_gives_every_port_its_new_gid() {
    let lab = Lab::start(Topology::small());
    let agent = Agent::start(&lab.machine("host1"));
    let nodes = || rows(read(agent.address, NODES));
    let expected = change_prefix(&lab, &mut watch(agent.address), nodes);
    assert_eq!(nodes(), expected);
}

#[test]
fn a_daemon_gives_every_port_its_new_gid_also_after_a_change_while_it_was_stopped() {
    let (lab, home) = (Lab::start(Topology::small()), Home::default());
    let machine = lab.machine("host1");
    let daemon = home.start_on(&machine);
    let nodes = || rows(home.run(&format!("{NODES} --from unix:socket"), 0));
    let mut expected = change_prefix(&lab, &mut home.watch(""), nodes);
    assert_eq!(nodes(), expected);

    daemon.stop();
    lab.restart_sm();
    let _daemon = home.start_on(&machine);
    for (gid, _) in expected.values_mut() {
        *gid = gid.replacen("fec0:", "fe80:", 1);
    }
    assert_eq!(nodes(), expected);
}
