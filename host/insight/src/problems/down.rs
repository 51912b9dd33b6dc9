//! What is down: the incidents' causes, as problems.

use ibwatch_client::Text;
use ibwatch_client::event::{
    Incident, IncidentKind, IncidentSubject as Subject, Problem, ProblemKind,
};

use super::{Rules, cable_key};
use crate::host_list;
use crate::incidents::Failures;

/// How many switch ports a summary lists one by one.
const MAX_PLACES: usize = 3;

const KINDS: [(ProblemKind, IncidentKind); 4] = [
    (ProblemKind::SwitchDown, IncidentKind::Switch),
    (ProblemKind::HostDown, IncidentKind::Host),
    (ProblemKind::RailDown, IncidentKind::Ports),
    (ProblemKind::CableDown, IncidentKind::Cable),
];

/// Whether a problem is that something which has been seen is down.
pub(crate) fn is_failure(problem: &Problem) -> bool {
    incident_kind(problem).is_some()
}

fn incident_kind(problem: &Problem) -> Option<IncidentKind> {
    let (_, kind) = KINDS.into_iter().find(|(kind, _)| *kind == problem.kind)?;
    problem.basis.is_none().then_some(kind)
}

fn as_incident(problem: &Problem) -> Option<Incident> {
    let mut incident = Incident::new(0, incident_kind(problem)?, problem.summary.clone());
    (incident.guids, incident.hosts) = (problem.guids.clone(), problem.hosts.clone());
    incident.cable = problem.cable.clone();
    Some(incident)
}

fn key(incident: &Incident) -> Option<Text> {
    let key = match incident.subject()? {
        Subject::Switch(guid) => format!("switch_down:{guid}"),
        Subject::Host(host) => format!("host_down:{host}"),
        Subject::Rails(host) => format!("rail_down:{host}"),
        Subject::Port(guid) => format!("port_down:{guid}"),
        Subject::Cable(ends) => return Some(cable_key(&ProblemKind::CableDown, &ends)),
    };
    Some(key.as_str().into())
}

impl Rules<'_> {
    /// One problem for each cause of what is down, with all of its ports. A recorded problem or an
    /// open incident stays as it was while its ports are unknown.
    pub(crate) fn failures(&self, open: &[&Incident]) -> Vec<(Problem, Vec<usize>)> {
        let recorded = self.recorded.iter().filter(|problem| is_failure(problem));
        let recorded: Vec<_> = recorded.copied().collect();
        let mut earlier: Vec<_> = recorded.iter().filter_map(|it| as_incident(it)).collect();
        // An older source reports incidents, and no problems.
        if recorded.is_empty() {
            earlier.extend(open.iter().copied().cloned());
        }
        let failures = Failures::find(self.survey, open, &earlier);
        let mut problems = Vec::new();
        for (incident, ports) in failures.found {
            let problem = self.failure(incident, &ports);
            problems.extend(problem.map(|problem| (problem, ports)));
        }
        for at in failures.undecided {
            let ports = earlier[at].guids.iter();
            let ports: Vec<_> = ports.filter_map(|it| self.survey.find(*it)).collect();
            let problem = recorded.get(at).copied().cloned();
            let problem = problem.or_else(|| self.failure(earlier[at].clone(), &ports));
            problems.extend(problem.map(|problem| (problem, ports)));
        }
        problems
    }

    fn failure(&self, incident: Incident, ports: &[usize]) -> Option<Problem> {
        let (kind, _) = KINDS.into_iter().find(|(_, it)| *it == incident.kind)?;
        let is_of_host = matches!(kind, ProblemKind::HostDown | ProblemKind::RailDown);
        let survey = self.survey;
        let links = ports.iter().filter(|_| is_of_host);
        let links = links.filter_map(|&at| survey.link_of(&survey.ports[at]));
        let links: Vec<_> = links.filter(|link| !survey.is_internal(link)).collect();

        let mut summary = incident.summary.to_string();
        // The incident of a single rail names its switch port already.
        if !links.is_empty() && (kind == ProblemKind::HostDown || ports.len() > 1) {
            let places = links.iter().map(|link| {
                let switch = survey.ports[link.nodes()[0]].label();
                (switch, link.port_numbers[0])
            });
            summary = format!("{summary} at {}", list_places(&Vec::from_iter(places)));
        }
        let mut problem = self.problem(kind, key(&incident)?, &summary);
        problem.cable = match (&links[..], ports) {
            ([link], [_]) => Some(survey.cable(link)),
            _ => incident.cable,
        };
        (problem.guids, problem.hosts) = (incident.guids, incident.hosts);
        Some(problem)
    }
}

/// `leaf[0-7] port 3`, or `leaf0 port 3, leaf1 port 9, leaf2 port 1 and 5 more`.
pub(super) fn list_places(places: &[(String, u8)]) -> String {
    if let [(_, port), rest @ ..] = places
        && rest.len() >= MAX_PLACES
        && rest.iter().all(|(_, other)| other == port)
        && let switches = host_list(places.iter().map(|(switch, _)| switch))
        && !switches.contains([',', ' '])
    {
        return format!("{switches} port {port}");
    }
    let listed = places.iter().take(MAX_PLACES);
    let listed: Vec<_> = listed
        .map(|(at, port)| format!("{at} port {port}"))
        .collect();
    match places.len() - listed.len() {
        0 => listed.join(", "),
        more => format!("{} and {more} more", listed.join(", ")),
    }
}
