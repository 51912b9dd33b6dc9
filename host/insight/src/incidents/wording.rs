//! Builds an incident's fields and its one-line summary.

use std::collections::{BTreeMap, BTreeSet};

use ibwatch_client::event::{Cable, Incident, IncidentKind};
use ibwatch_client::{Guid, State, Text};

use super::Subject;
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
        Some(link) => format!(
            " at {} port {}",
            survey.ports[link.nodes()[0]].label(),
            link.port_numbers[0]
        ),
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

pub(super) fn closing_summary(
    subject: &Subject,
    reported: &Incident,
    successor: Option<u64>,
    survey: &Survey,
) -> Text {
    let name = match subject {
        Subject::Switch(guid) => format!("switch {}", label(*guid, survey)),
        Subject::Host(host) => format!("host {host}"),
        Subject::Cable(ends) => format!("cable {}", cable(ends, survey)),
        Subject::Rails(host) => format!("ports of host {host}"),
        Subject::Port(guid) => format!("port {}", label(*guid, survey)),
    };
    let is_up = |guid: &Guid| {
        survey
            .find(*guid)
            .is_some_and(|at| survey.ports[at].state == State::Up)
    };
    let is_back = match &reported.cable {
        Some(cable) => survey.links.iter().any(|link| {
            link.port_numbers == [cable.switch_port, cable.peer_port]
                && survey.cable(link).ends() == cable.ends()
        }),
        None => reported.guids.iter().any(is_up),
    };
    let outcome = match successor {
        Some(id) => format!("now part of incident {id}"),
        None if is_back => "up again".into(),
        None => "replaced or retired".into(),
    };
    format!("{name}: {outcome}").as_str().into()
}

/// `17 hosts lost mlx5_9 (1 of 8 rails), 0 unreachable`.
fn impact(ports: &[&Port], losses: &Losses<'_>, survey: &Survey) -> String {
    let mut parts = Vec::new();
    if !losses.is_empty() {
        let is_cut_off = |lost: &&Vec<&Port>| {
            survey
                .host_ports(lost[0])
                .all(|at| survey.ports[at].state == State::Down)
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
        .filter(|port| !port.is_switch && port.rail().is_none())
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
    let share = format!(
        "{lost} of {owned} rail{}",
        if owned == "1" { "" } else { "s" }
    );
    let devices = losses.values().flatten().map(|port| port.rail()?.device);
    match devices.collect::<Option<BTreeSet<_>>>() {
        Some(devices) if devices.len() <= 3 && devices.len().to_string() == lost => {
            format!("{} ({share})", Vec::from_iter(devices).join(", "))
        }
        _ => share,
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

fn pluralize(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
