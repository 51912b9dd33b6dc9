//! The checks of a subnet's cables, names and answers to probes. They only warn, since ports are
//! watched without any of these.

use std::fmt::Write;

use ibwatch_client::{Name, Node, NodeType, Origin, Roster, State};

use super::check::Checks;
use super::probes::Probed;
use crate::describe::counted;

/// How many ports a finding names.
const MAX_EXAMPLES: usize = 3;

/// What one local port has learned of its subnet.
pub(super) struct Survey {
    pub(super) origin: Origin,
    /// The live ports, by GUID.
    pub(super) ports: Vec<SurveyedPort>,
    pub(super) probed: Vec<Probed>,
}

pub(super) struct SurveyedPort {
    pub(super) node: Node,
    pub(super) has_cable: bool,
}

impl Survey {
    pub(super) fn new(origin: Origin, roster: &Roster) -> Self {
        let mut ports = Vec::new();
        for node in roster.nodes_of(&origin) {
            if node.state == State::Up {
                let has_cable = false;
                ports.push(SurveyedPort { node, has_cable });
            }
        }
        for (cable, state) in roster.cables_of(&origin) {
            for (guid, _) in cable.ends() {
                if let Ok(at) = ports.binary_search_by_key(&guid, |port| port.node.peer.guid) {
                    ports[at].has_cable |= state == State::Up;
                }
            }
        }
        Self {
            origin,
            ports,
            probed: Vec::new(),
        }
    }
}

impl SurveyedPort {
    pub(super) fn is_switch(&self) -> bool {
        self.node.node_type == Some(NodeType::Switch)
    }

    /// Whether it is a host's port, and not a router or the aggregation node in a switch.
    pub(super) fn is_adapter(&self) -> bool {
        let mut names = self.node.peer.names();
        self.node.node_type == Some(NodeType::Ca)
            && !names.any(|name| Name::parse(name) == Name::AggregationNode)
    }

    fn has_host(&self) -> bool {
        let name = self.node.peer.name.as_deref();
        matches!(name.map(Name::parse), Some(Name::Host { .. }))
    }
}

/// The ports that have some fault: their number, and the first few.
#[derive(Default)]
struct Faulty {
    count: usize,
    examples: String,
}

impl Faulty {
    fn add(&mut self, port: &SurveyedPort) {
        self.count += 1;
        if self.count > MAX_EXAMPLES {
            return;
        }
        self.examples += if self.count == 1 { "" } else { ", " };
        if let Some(name) = &port.node.peer.name {
            _ = write!(self.examples, "\"{name}\" ");
        }
        _ = write!(self.examples, "guid {}", port.node.peer.guid);
    }

    /// `no cable for 2 of 9 live ports: "a" guid 0x1, "b" guid 0x2`
    fn describe(&self, fault: &str, all: &str) -> String {
        let more = if self.count > MAX_EXAMPLES {
            ", ..."
        } else {
            ""
        };
        format!("{fault} {} of {all}: {}{more}", self.count, self.examples)
    }
}

pub(super) fn check(checks: &mut Checks, survey: &Survey) {
    cables(checks, &survey.ports);
    names(checks, &survey.ports);
    answers(checks, survey, false);
    answers(checks, survey, true);
}

fn cables(checks: &mut Checks, ports: &[SurveyedPort]) {
    if ports.is_empty() {
        return;
    }
    if !ports.iter().any(SurveyedPort::is_switch) {
        return checks.skip("cables", "the subnet has no switch");
    }
    let mut hidden = Faulty::default();
    for port in ports.iter().filter(|port| !port.has_cable) {
        hidden.add(port);
    }
    let all = counted(ports.len() as u64, "live port");
    if hidden.count == 0 {
        checks.ok("cables", &format!("each of {all} has a visible cable"));
    } else if hidden.count == ports.len() {
        checks.warn(
            "cables",
            "the table of cables did not arrive, or is empty",
            "there are no cable events or early warnings without it; try `saquery LR`, or allow \
             longer with --timeout",
        );
    } else {
        checks.warn(
            "cables",
            &hidden.describe("no cable is visible for", &all),
            "the SA hides the cable of a port that is a full member of no partition. Its death is \
             still reported, but with no cable_down and no early warning",
        );
    }
}

fn names(checks: &mut Checks, ports: &[SurveyedPort]) {
    let (mut adapters, mut hostless) = (0_u64, Faulty::default());
    for port in ports.iter().filter(|port| port.is_adapter()) {
        adapters += 1;
        if !port.has_host() {
            hostless.add(port);
        }
    }
    let all = counted(adapters, "adapter port");
    if hostless.count > 0 {
        checks.warn(
            "names",
            &hostless.describe("no host is named by", &all),
            "these are watched by GUID, but belong to no host in targets or incidents. Run \
             rdma-ndd on their hosts, or use --node-name-map or --name-pattern",
        );
    } else if adapters > 0 {
        checks.ok("names", &format!("each of {all} names its host"));
    }
}

/// Whether the probed switches, or else the probed adapters, have answered.
fn answers(checks: &mut Checks, survey: &Survey, of_switches: bool) {
    let (mut silent, mut micros) = (Faulty::default(), Vec::new());
    for probed in &survey.probed {
        let port = &survey.ports[probed.index];
        if port.is_switch() != of_switches {
            continue;
        }
        match probed.round_trip {
            Some(time) => {
                let time = time.as_micros() as u64;
                micros.insert(micros.partition_point(|&other| other < time), time);
            }
            None => silent.add(port),
        }
    }
    let asked = format!("{} asked", silent.count + micros.len());
    let mut detail = match silent.count {
        0 => format!("{} of {asked} answered a Get", micros.len()),
        _ => silent.describe("no answer to a Get from", &asked),
    };
    if let Some(longest) = micros.last() {
        let median = micros[micros.len() / 2];
        _ = write!(
            detail,
            "; round trips: median {median} us, longest {longest} us"
        );
    }
    let check = if of_switches { "switches" } else { "adapters" };
    if silent.count > 0 {
        checks.warn(
            check,
            &detail,
            "only --probe and --heartbeat need these answers. A performance management key or a \
             hung device can withhold them; try `perfquery` on such a port",
        );
    } else if !micros.is_empty() {
        checks.ok(check, &detail);
    }
}
