//! `status --local`: which ports of the fabric are this host's.

use std::fs;
use std::time::SystemTime;

use ibwatch_client::event::{Problem, ProblemKind};
use ibwatch_client::{Guid, Name, Target};
use ibwatch_insight::{Report, Verdict};
use ibwatch_verbs::{Selection, scan};
use sa_core::port::{LinkState, PortState};

use super::{Answer, Ask};
use crate::args::FabricArgs;
use crate::describe::joined;
use crate::failure::Result;
use crate::session::Session;

#[derive(Debug, Default)]
pub(super) struct ThisHost {
    name: String,
    ports: Vec<OwnPort>,
}

#[derive(Debug)]
struct OwnPort {
    /// `mlx5_0/1`.
    label: String,
    guid: Guid,
    has_link: bool,
}

impl OwnPort {
    fn new(device: &str, number: u8, state: &PortState) -> Self {
        Self {
            label: format!("{device}/{number}"),
            guid: state.gid.guid(),
            has_link: state.link != LinkState::Down,
        }
    }
}

impl ThisHost {
    /// Reading the ports takes no privilege, and works while they are down.
    pub(super) fn find(args: &FabricArgs) -> Self {
        if args.sim.is_some() {
            return Self::default();
        }
        let mut selection = Selection::default();
        selection.sa_address = args.sa_address;
        let ports = scan(&selection).unwrap_or_default().ports;
        let name = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        Self {
            name: name.trim().into(),
            ports: ports
                .iter()
                .map(|port| OwnPort::new(&port.device, port.number, &port.state))
                .collect(),
        }
    }

    /// The host that has the local ports of a simulated fabric.
    pub(super) fn simulated(session: &Session) -> Result<Self> {
        let ports = session.status()?.ports;
        let ports = ports
            .iter()
            .filter_map(|port| Some(OwnPort::new(&port.device, port.port?, port.state.as_ref()?)));
        Ok(Self {
            ports: ports.collect(),
            ..Self::default()
        })
    }

    /// Whether it has ports, and all are down. One port that is down may never have had a cable.
    pub(super) fn has_no_link(&self) -> bool {
        !self.ports.is_empty() && self.ports.iter().all(|port| !port.has_link)
    }

    /// The answer for the hosts that have our ports in the fabric, or else for our name.
    pub(super) fn answer(&self, ask: Ask<'_>) -> Result<Option<Answer>> {
        let guids = self.ports.iter().map(|port| Target::Guid(port.guid));
        let mut choices = vec![Vec::from_iter(guids)];
        for name in [&*self.name, Name::without_domain(&self.name)] {
            let choice = vec![Target::Name(name.into())];
            if !name.is_empty() && !choices.contains(&choice) {
                choices.push(choice);
            }
        }
        let mut last = Answer::default();
        for mut targets in choices.into_iter().filter(|targets| !targets.is_empty()) {
            let Some(answer) = ask(&targets)? else {
                return Ok(None);
            };
            let unmatched = &answer.report.unmatched;
            if unmatched.is_empty() {
                return Ok(Some(answer));
            }
            targets.retain(|target| !unmatched.iter().any(|it| **it == target.to_string()));
            if !targets.is_empty() {
                return ask(&targets);
            }
            last = answer;
        }
        Ok(Some(last))
    }

    /// A host knows that it has no link although it then cannot see the fabric, and before the SM does.
    pub(super) fn add_own_problem(&self, report: &mut Report) {
        let is_down = |problem: &Problem| problem.kind == ProblemKind::HostDown;
        let is_known =
            report.synced && (report.state == Verdict::Problem || !report.muted.is_empty());
        if !self.has_no_link() || is_known {
            return;
        }
        if !report.problems.iter().any(is_down) {
            let labels = joined(self.ports.iter().map(|port| &port.label), ", ");
            let mut problem = Problem::new(
                ProblemKind::HostDown,
                "host_down:local".into(),
                format!("this host has no link on {labels}").as_str().into(),
                SystemTime::now(),
            );
            problem
                .guids
                .extend(self.ports.iter().map(|port| port.guid));
            problem
                .hosts
                .extend((!self.name.is_empty()).then(|| self.name.as_str().into()));
            report.problems.insert(0, problem);
        }
        report.ports = Default::default();
        report.ports.down = self.ports.len() as u32;
        report.state = Verdict::Problem;
        report.unmatched.clear();
    }
}
