//! Builds an incident's fields and its one-line summary.

use std::collections::{BTreeMap, BTreeSet};

use ibwatch_client::compact::CollectTree;
use ibwatch_client::event::{Cable, Incident, IncidentKind};
use ibwatch_client::{Guid, State, Text};

use super::{OpenIncident, Subject};
use crate::{Port, Survey};

/// The ports that each host has lost.
type Losses<'a> = BTreeMap<&'a str, Vec<&'a Port>>;

pub(super) fn new_incident(
    id: u64,
    subject: &Subject,
    members: &[usize],
    survey: &Survey,
) -> Incident {
    let ports: Vec<_> = members.iter().map(|&at| &survey.ports[at]).collect();
    let mut losses = Losses::new();
    for port in &ports {
        if let Some(rail) = port.rail() {
            losses.entry(rail.host).or_default().push(port);
        }
    }
    let first = ports[0];
    let place = match survey.link_of(first).filter(|_| ports.len() == 1) {
        Some(link) => format!(" at {}", survey.place(link, 0)),
        None => String::new(),
    };
    let (kind, summary) = match subject {
        Subject::Switch(_) => (
            IncidentKind::Switch,
            format!(
                "switch {} down: {}",
                first.label(),
                impact(&ports, &losses, survey)
            ),
        ),
        Subject::Host(host) => {
            let rails = survey.host_ports(first).len();
            (
                IncidentKind::Host,
                format!(
                    "host {host} down: {rails} of {}",
                    pluralize(rails, "rail", "rails")
                ),
            )
        }
        Subject::Cable(ends) => (
            IncidentKind::Cable,
            format!("cable down: {}", cable(ends, survey)),
        ),
        Subject::Rails(host) => (
            IncidentKind::Ports,
            format!("host {host} lost {}{place}", rails(&losses, survey)),
        ),
        Subject::Port(_) if first.is_aggregation_node => (
            IncidentKind::Ports,
            match survey.switch_of(first) {
                Some((switch, _)) => format!("switch {} lost its aggregation node", switch.label()),
                None => format!("aggregation node {} down", first.guid),
            },
        ),
        Subject::Port(_) => (
            IncidentKind::Ports,
            format!("port down: {}{place}", first.label()),
        ),
    };
    let mut incident = Incident::new(id, kind, summary.as_str().into());
    incident.guids = ports
        .iter()
        .map(|port| port.guid)
        .take(Incident::MAX_LISTED)
        .collect();
    incident.hosts = losses
        .keys()
        .map(|&host| host.into())
        .take(Incident::MAX_LISTED)
        .collect();
    incident.truncated = ports.len() > Incident::MAX_LISTED;
    if let Subject::Cable([switch, peer]) = *subject {
        let mut cable = Cable::new(switch, peer);
        (cable.switch_name, cable.peer_name) = (first.name.clone(), ports[1].name.clone());
        incident.cable = Some(cable);
    }
    incident
}

/// `successor` is the cause that has taken over, with its incident's id unless that is deferred.
pub(super) fn closing_summary(
    subject: &Subject,
    open: &OpenIncident,
    successor: Option<(&Subject, Option<u64>)>,
    survey: &Survey,
) -> Text {
    let name = match subject {
        Subject::Switch(guid) => format!("switch {}", label(*guid, survey)),
        Subject::Host(host) => format!("host {host}"),
        Subject::Cable(ends) => format!("cable {}", cable(ends, survey)),
        Subject::Rails(host) => format!("ports of host {host}"),
        Subject::Port(guid) => format!("port {}", label(*guid, survey)),
    };
    let is_up = |port: &Port| port.state == State::Up;
    let mut ports = open.ports(survey).map(|at| &survey.ports[at]);
    let is_back = match subject {
        Subject::Cable(ends) => survey.link_between(ends).is_some(),
        Subject::Switch(guid) => survey.port(*guid).is_some_and(is_up),
        _ => ports.clone().any(is_up),
    };
    let outcome = match (subject, successor) {
        (Subject::Host(_), Some((Subject::Rails(_), _))) => {
            let port = ports.find(|port| port.rail().is_some());
            let rails: Vec<_> = port
                .into_iter()
                .flat_map(|it| survey.host_ports(it))
                .collect();
            let down = rails
                .iter()
                .filter(|&&at| !is_up(&survey.ports[at]))
                .count();
            format!(
                "{down} of {} still down",
                pluralize(rails.len(), "rail", "rails")
            )
        }
        (_, Some((_, Some(id)))) => format!("now part of incident {id}"),
        (_, Some((_, None))) => "still down, for another cause".into(),
        _ if is_back => "up again".into(),
        _ => "replaced or retired".into(),
    };
    format!("{name}: {outcome}").as_str().into()
}

/// `17 hosts lost mlx5_9 (1 of 8 rails), 0 unreachable`.
fn impact(ports: &[&Port], losses: &Losses<'_>, survey: &Survey) -> String {
    let mut parts = Vec::new();
    if !losses.is_empty() {
        let is_cut_off = |lost: &&Vec<&Port>| {
            let mut host = survey.host_ports(lost[0]);
            host.all(|at| survey.ports[at].state == State::Down)
                && !survey.may_have_other_rails(lost[0])
        };
        parts.push(format!(
            "{} lost {}",
            pluralize(losses.len(), "host", "hosts"),
            rails(losses, survey)
        ));
        parts.push(format!(
            "{} unreachable",
            losses.values().filter(is_cut_off).count()
        ));
    }
    let nameless = ports
        .iter()
        .filter(|port| !port.is_switch && !port.is_aggregation_node && port.rail().is_none())
        .count();
    if nameless > 0 {
        parts.push(format!(
            "{} of no known host down",
            pluralize(nameless, "port", "ports")
        ));
    }
    let behind = ports.iter().filter(|port| port.is_switch).count() - 1;
    if behind > 0 {
        parts.push(format!(
            "{} cut off",
            pluralize(behind, "switch", "switches")
        ));
    }
    match parts.is_empty() {
        true => "no host lost a port".into(),
        false => parts.join(", "),
    }
}

/// `mlx5_9 (1 of 8 rails)`, or `1-2 of 8 rails` if they have not all lost the same few.
fn rails(losses: &Losses<'_>, survey: &Survey) -> String {
    let lost = span(losses.values().map(Vec::len));
    let owned = span(losses.values().map(|lost| survey.host_ports(lost[0]).len()));
    let may_be_more = losses.values().any(|it| survey.may_have_other_rails(it[0]));
    let share = format!(
        "{lost} of {}{owned} rail{}",
        if may_be_more { "at least " } else { "" },
        if owned == "1" { "" } else { "s" }
    );
    let devices = losses.values().flatten().map(|port| port.rail()?.device);
    let Some(devices) = devices.collect::<Option<Vec<_>>>() else {
        return share;
    };
    let devices: BTreeSet<_> = devices.into_iter().collect_tree();
    match devices.len() <= 3 && devices.len().to_string() == lost {
        true => format!("{} ({share})", Vec::from_iter(devices).join(", ")),
        false => share,
    }
}

fn span(counts: impl Iterator<Item = usize>) -> String {
    match counts.fold((usize::MAX, 0), |(low, high), n| (low.min(n), high.max(n))) {
        (low, high) if low == high => low.to_string(),
        (low, high) => format!("{low}-{high}"),
    }
}

fn cable(ends: &[(Guid, u8); 2], survey: &Survey) -> String {
    let ends = ends.map(|(guid, port)| format!("{} port {port}", label(guid, survey)));
    ends.join(" to ")
}

fn label(guid: Guid, survey: &Survey) -> String {
    survey
        .find(guid)
        .map_or_else(|| guid.to_string(), |at| survey.ports[at].label())
}

pub(crate) fn pluralize(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
