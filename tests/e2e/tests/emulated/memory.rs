//! The agent's memory. It is this machine's release build, since an emulator would add its own.

use ibwatch_e2e::WiredSim;
use ibwatch_e2e::dpu::{Agent, watch};
use ibwatch_sim::{Action, Config};
use sa_core::wire::NodeType;

use crate::built;

const BUDGET_KB: u64 = 8000;
/// How many pages of files are resident depends on where they are mapped, which differs in each run.
const NOISE_KB: u64 = 300;
const RING: usize = 8192;

/// Sums one figure of each mapping, in kB, except the verbs stand-in's file, which is not shipped.
fn resident(agent: &Agent, figure: &str) -> u64 {
    let maps = std::fs::read_to_string(format!("/proc/{}/smaps", agent.process.id())).unwrap();
    let (mut kibibytes, mut is_stand_in) = (0, false);
    for line in maps.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        if !words[0].ends_with(':') {
            is_stand_in = line.ends_with("libibwatch_lab_verbs.so");
        } else if words[0] == figure && !is_stand_in {
            kibibytes += words[1].parse::<u64>().unwrap();
        }
    }
    assert!(kibibytes > 0, "smaps has no {figure}");
    (kibibytes * 1024).div_ceil(1000)
}

#[test]
fn the_agent_keeps_to_its_budget_with_5000_ports() {
    let mut config = Config::default();
    config.hosts = 5000;
    let sim = WiredSim::start(&config);
    let agent = Agent::spawn(&mut sim.machine.command(built("NATIVE_AGENT"))).synced();
    let mut watch = watch(agent.address);
    let at_first = resident(&agent, "Rss:");
    let ports = sim.fabric.ports();
    let adapters = ports
        .iter()
        .filter(|port| port.name.bytes().starts_with(b"gpu") && port.node_type == NodeType::CA);
    let victims: Vec<_> = adapters
        .map(|port| port.guid)
        .skip(1)
        .take(RING / 2 + 100)
        .collect();
    for victims in victims.chunks(1100) {
        for (action, event) in [
            (Action::Kill as fn(_) -> _, "port_down"),
            (Action::Revive, "port_up"),
        ] {
            victims
                .iter()
                .for_each(|&guid| sim.fabric.apply(action(guid)).unwrap());
            victims.iter().for_each(|_| _ = watch.expect_event(event));
        }
    }

    let (full, own) = (resident(&agent, "Rss:"), resident(&agent, "Anonymous:"));
    println!(
        "ibwatch-dpu: {at_first} kB resident with {} ports (at most {BUDGET_KB}); with a full ring {full} kB, \
         of which {own} kB are not pages of files",
        ports.len(),
    );
    assert!(ports.len() >= 5000 && at_first <= BUDGET_KB + NOISE_KB && own <= BUDGET_KB);
}
