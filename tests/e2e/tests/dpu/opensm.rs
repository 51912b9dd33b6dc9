//! `ibwatch-dpu` on real OpenSM, read by `ibwatch --from`.

use std::collections::BTreeSet;

use ibwatch_e2e::daemon::Home;
use ibwatch_e2e::dpu::{Agent, read, watch};
use ibwatch_lab::{Device, Lab, Process, Signal, Topology, Value, artifacts};

use crate::proxy::{Fault, Proxy};

fn exit_status(agent: &Agent, arguments: &str) -> Option<i32> {
    read(agent.address, arguments).wait().code()
}

#[test]
fn the_agent_reconciles_as_often_as_it_is_asked_to() {
    let lab = Lab::start(Topology::small());
    let machine = lab.machine("host1");
    let _agent = Agent::spawn(Agent::command(&machine).arg("--reconcile=1s")).synced();
    // The start took one fetch. Audits alone would need minutes to receive four times as much.
    let at_start = machine.counts().received;
    ibwatch_lab::eventually("the agent has fetched again and again", || {
        machine.counts().received > 5 * at_start
    });
}

#[test]
fn a_daemon_behind_the_agent_finds_a_narrowed_cable_and_a_rise_of_errors() {
    let lab = Lab::start(Topology::small());
    let machine = lab.machine("host1");
    let agent = Agent::spawn(Agent::command(&machine).arg("--counters=1s")).synced();
    let home = Home::default();
    let _daemon = home.start(&format!("--from dpu:{}", agent.address));
    let mut client = home.connect().live();
    lab.set_width("host5", 1, 1);
    lab.sweep();
    let degraded = client.expect("cable_degraded");
    assert_eq!(degraded["peer_guid"], lab.guid_text("host5"));
    assert_eq!(
        [&degraded["width"], &degraded["expected_width"]],
        ["1x", "4x"]
    );

    // The first reading of an end is only its baseline, so the counter rises until it is reported.
    let mut total = 0;
    ibwatch_lab::eventually("the errors are reported", || {
        total += 25;
        lab.set_errors("host2", 1, "SymbolErrorCounter", total);
        !home.log("--event cable_errors").is_empty()
    });
    assert_eq!(
        client.expect("cable_errors")["peer_guid"],
        lab.guid_text("host2")
    );
}

#[test]
fn a_death_while_no_reader_is_connected_is_given_to_a_later_one() {
    let lab = Lab::start(Topology::small());
    let mut agent = Agent::start(&lab.machine("host1"));
    let mut direct = Process::spawn(
        lab.command("host2", artifacts::ibwatch())
            .args(["watch", "--json"]),
    );
    direct.expect_event("synced");
    lab.unlink("host5");
    direct.expect_event("port_down");
    lab.sweep();

    let mut later = read(agent.address, "watch --json");
    let death = later.expect_event("port_down");
    assert_eq!(
        (&death["guid"], &death["source"]),
        (&lab.guid_text("host5").into(), &"report".into())
    );
    lab.relink("host5");

    // Both have now got the same events, each from its own port.
    let history = |watch: &mut Process| {
        watch.expect_event("port_up");
        let mut events = watch.events();
        events.retain(|event| {
            ["port_down", "port_up", "subscribed"]
                .iter()
                .any(|kind| event["event"] == *kind)
        });
        for event in &mut events {
            (event["seq"], event["time"]) = (Value::Null, Value::Null);
        }
        events
    };
    assert_eq!(history(&mut later), history(&mut direct));

    assert_eq!(lab.subscriptions("host1").len(), 7);
    assert!(agent.process.terminate().success());
    assert_eq!(lab.subscriptions("host1"), []);
    assert_eq!(lab.machine("host1").refusals(), [""; 0]);
    assert_eq!(later.expect_event("gap")["cause"], "agent_lost");
}

#[test]
fn nodes_and_wait_use_the_current_state_and_not_past_events() {
    let lab = Lab::start(Topology::small());
    lab.unlink("host13");
    lab.sweep();
    let mut agent = Agent::start(&lab.machine("host1"));
    let mut watch = watch(agent.address);
    lab.unlink("host5");
    watch.expect_event("port_down");
    lab.relink("host5");
    watch.expect_event("port_up");
    lab.unlink("host9");
    watch.expect_event("port_down");

    let mut nodes = read(agent.address, "nodes --json --timeout 60000");
    assert!(nodes.wait().success());
    let rows = nodes.events();
    let state = |node| {
        rows.iter()
            .find(|row| row["guid"] == lab.guid_text(node))
            .map(|row| &row["state"])
    };
    assert_eq!(
        (state("host5"), state("host9")),
        (Some(&"up".into()), Some(&"down".into()))
    );
    assert_eq!(rows.len(), 21);

    let [returned, dead, never_seen] = ["host5", "host9", "host13"].map(|node| lab.guid_text(node));
    assert_eq!(
        exit_status(&agent, &format!("wait {dead},{never_seen} --down")),
        Some(0)
    );
    assert_eq!(
        exit_status(&agent, &format!("wait {returned} --up")),
        Some(0)
    );
    for (target, status) in [(&*returned, 0), ("host5", 0), (&dead, 1), ("nobody", 3)] {
        let question = format!("reachable {target} --timeout 60000");
        assert_eq!(exit_status(&agent, &question), Some(status), "{target}");
    }
    // On a busy machine the time may run out before the reader has caught up.
    let not_down = exit_status(&agent, &format!("wait {returned} --down --for 1s"));
    assert!(matches!(not_down, Some(1 | 3)), "{not_down:?}");

    agent.process.kill();
    assert_eq!(
        exit_status(&agent, &format!("wait {dead} --down --for 200ms")),
        Some(3)
    );
    assert_eq!(exit_status(&agent, "nodes --timeout 200"), Some(3));
    assert_eq!(
        exit_status(&agent, &format!("reachable {dead} --timeout 200")),
        Some(3)
    );
}

#[test]
fn the_agent_survives_the_loss_of_its_port_and_its_device() {
    let lab = Lab::start(Topology::small());
    let machine = lab.machine("host1");
    let agent = Agent::start(&machine);
    let mut watch = watch(agent.address);

    lab.unlink("host1");
    assert_eq!(watch.expect_event("gap")["cause"], "local_port_down");
    watch.expect_stderr("mlx5_0 port 1: the port is down");
    lab.relink("host1");
    watch.expect_event("synced");

    let device = machine.remove_device("mlx5_0");
    assert_eq!(watch.expect_event("gap")["cause"], "device_lost");
    lab.unlink("host5");
    lab.sweep();
    machine.add_device(device);
    let death = watch.expect_event("port_down");
    assert_eq!(
        (&death["guid"], &death["source"]),
        (&lab.guid_text("host5").into(), &"reconcile".into())
    );
    watch.expect_event("synced");
    assert_eq!(watch.events_named("port_down").len(), 1);
}

#[test]
fn of_two_ports_that_are_down_at_boot_the_one_that_comes_up_is_used() {
    let lab = Lab::start(Topology::small());
    let uncabled = lab.port("host2");
    lab.unlink("host2");
    lab.unlink("host1");
    lab.sweep();
    let machine = lab.machine_with([
        Device::new("mlx5_0", [uncabled]),
        Device::new("mlx5_1", [lab.port("host1")]),
    ]);
    let agent = Agent::spawn(&mut Agent::command(&machine));
    let mut watch = read(agent.address, "watch --json");
    watch.expect_stderr("mlx5_0 port 1: the port is down");
    lab.relink("host1");
    assert_eq!(watch.expect_event("synced")["device"], "mlx5_1");
}

#[test]
#[ignore = "slow: waits for heartbeats to be missed"]
fn a_hung_agent_makes_peers_unknown_and_a_quiet_fabric_does_not() {
    let lab = Lab::start(Topology::small());
    let mut agent = Agent::start(&lab.machine("host1"));
    let mut watch = watch(agent.address);
    let any_gap = watch.within(std::time::Duration::from_secs(7), |event| {
        event["event"] == "gap"
    });
    assert_eq!(any_gap, None);

    agent.process.signal(Signal::STOP);
    assert_eq!(watch.expect_event("gap")["cause"], "agent_lost");
    watch.expect_stderr("no heartbeat");
    agent.process.signal(Signal::CONT);
    watch.expect_event("synced");
    assert_eq!(watch.events_named("port_down").len(), 0);
}

#[test]
#[ignore = "slow: a fabric of 1,000 ports"]
fn a_reader_that_is_cut_off_in_a_storm_ends_with_each_event_once() {
    const PORTS: usize = 1000;
    let lab = Lab::start(Topology::behind_one_link(PORTS));
    let agent = Agent::start(&lab.machine("host1"));
    let proxy = Proxy::to(agent.address);
    let (mut cut_off, mut steady) = (watch(proxy.address), watch(agent.address));
    let await_deaths =
        |watch: &mut Process| (0..PORTS).for_each(|_| _ = watch.expect_event("port_down"));

    proxy.stay_cut(true);
    proxy.plan(&[(60_000, Fault::Cut)]);
    lab.unlink_port("near", 1);
    assert_eq!(cut_off.expect_event("gap")["cause"], "agent_lost");
    let before_the_cut = cut_off.events_named("port_down").len();
    assert!((1..PORTS).contains(&before_the_cut), "{before_the_cut}");
    await_deaths(&mut steady);

    proxy.stay_cut(false);
    cut_off.expect_event("synced");
    let deaths = |watch: &Process| -> Vec<_> {
        let deaths = watch.events_named("port_down");
        deaths
            .iter()
            .map(|death| format!("{} {} {}", death["guid"], death["source"], death["time"]))
            .collect()
    };
    assert_eq!(deaths(&cut_off), deaths(&steady));
    let guids: BTreeSet<_> = cut_off
        .events_named("port_down")
        .iter()
        .map(|death| death["guid"].to_string())
        .collect();
    assert_eq!((guids.len(), deaths(&cut_off).len()), (PORTS, PORTS));
    assert_eq!(cut_off.events_named("lost").len(), 0);
}

#[test]
#[ignore = "slow: it waits for several incidents"]
fn watch_and_a_daemon_derive_incidents_and_flaps_from_an_agents_events() {
    let lab = Lab::start(Topology::small());
    let agent = Agent::start(&lab.machine("host1"));
    let home = Home::configured("[flaps]\nthreshold = 1");
    let _daemon = home.start(&format!("--from dpu:{}", agent.address));
    let mut readers = [watch(agent.address), home.watch("")];
    let mut expect_incident = |kind: &str, state: &str| {
        for reader in &mut readers {
            let incident = reader.expect_event("incident");
            assert_eq!([&incident["kind"], &incident["state"]], [kind, state]);
        }
    };
    lab.unlink("leaf3");
    expect_incident("switch", "open");
    lab.relink("leaf3");
    expect_incident("switch", "closed");
    let uplink = lab.topology().uplinks("leaf2").next().unwrap();
    lab.unlink_port("leaf2", uplink.port);
    expect_incident("cable", "open");
    readers[1].expect_event("flapping");
}
