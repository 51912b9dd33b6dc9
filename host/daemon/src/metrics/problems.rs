//! The series of problems and of cables, all from one [`Health`].

use std::collections::BTreeMap;
use std::fmt::Display;

use ibwatch_client::event::{Cable, Problem, Rate};
use ibwatch_client::{Guid, State, Text};
use ibwatch_insight::{Health, Link, OpenProblem, Port, Survey, host_list};

use super::page::{Page, unix_seconds};

/// The kinds that have a count even while it is zero.
const KINDS: [&str; 9] = [
    "switch_down",
    "host_down",
    "rail_down",
    "rail_missing",
    "cable_down",
    "degraded",
    "errors",
    "flapping",
    "miscabled",
];

/// `last_known` has each port's last verdict, whatever gaps are open.
pub(super) fn render(page: &mut Page, health: &Health, last_known: &Survey, per_port: bool) {
    let (report, survey) = (health.report(&[]), health.survey());
    page.family("problems", "Problems that are not muted, by kind.");
    for kind in KINDS {
        let problems = report.problems.iter();
        let count = problems.filter(|it| it.kind.as_str() == kind).count();
        page.sample(&[("kind", &kind)], count);
    }
    page.family(
        "problem_start_time_seconds",
        "When a problem that is not muted began.",
    );
    let problems = health.open_problems();
    for open in problems.iter().filter(|it| !it.is_muted) {
        of_problem(page, survey, open, unix_seconds(open.problem.since));
    }
    page.family("problem_muted", "A problem that is muted.");
    for open in problems.iter().filter(|it| it.is_muted) {
        of_problem(page, survey, open, 1);
    }

    let (mut by_rate, mut dead_ports) = (BTreeMap::<_, u32>::new(), BTreeMap::new());
    let mut with_errors = Vec::new();
    for link in health.links(&[]) {
        if let (State::Up, Some(rate)) = (link.state, link.rates.active) {
            *by_rate.entry(rate.to_string()).or_default() += 1;
        }
        let Cable { peer_guid, .. } = link.cable;
        let is_dead = |port: &Port| port.state == State::Down && !port.is_switch;
        if last_known.port(peer_guid).is_some_and(is_dead) {
            dead_ports.insert(peer_guid, switch_end(survey, &link.cable));
        }
        with_errors.extend((!link.counters.is_empty()).then_some(link));
    }
    page.family("cables", "Cables that are up, by rate.");
    for (rate, count) in &by_rate {
        page.sample(&[("rate", rate)], count);
    }
    if per_port {
        page.family(
            "port_down_info",
            "The switch and port to which a dead port is cabled.",
        );
        for (guid, place) in &dead_ports {
            page.sample(&[("guid", guid), ("place", place)], 1);
        }
        rates(page, survey, report.problems.iter().chain(&report.muted));
        errors(page, survey, &with_errors);
    }
}

fn rates<'a>(
    page: &mut Page,
    survey: &Survey,
    problems: impl Iterator<Item = &'a Problem> + Clone,
) {
    let mut family = |name, help, read: fn(&Problem) -> Option<Rate>| {
        page.family(name, help);
        for problem in problems.clone() {
            if let (Some(cable), Some(mbps)) = (&problem.cable, read(problem).and_then(Rate::mbps))
            {
                of_cable(page, survey, cable, &[], f64::from(mbps) / 1000.0);
            }
        }
    };
    family("cable_gbps", "What a degraded cable runs at.", |it| it.rate);
    family(
        "cable_expected_gbps",
        "What a degraded cable should run at.",
        |it| it.expected_rate,
    );
}

fn errors(page: &mut Page, survey: &Survey, links: &[Link]) {
    page.family(
        "cable_errors_total",
        "An error counter at one end of a cable, unless it is zero.",
    );
    for link in links {
        for reading in &link.counters {
            for (counter, total) in reading.totals.nonzero() {
                let name = counter.name();
                let more: [(_, &dyn Display); 2] = [("end", &reading.end), ("counter", &name)];
                of_cable(page, survey, &link.cable, &more, total);
            }
        }
    }
}

fn of_problem(page: &mut Page, survey: &Survey, open: &OpenProblem<'_>, value: impl Display) {
    let (problem, kind) = (open.problem, &open.problem.kind);
    let (key, place) = match open.host {
        Some(host) => (format!("{kind}:{host}"), host.to_string()),
        None => (problem.key.to_string(), place(survey, problem)),
    };
    page.sample(&[("kind", kind), ("key", &key), ("place", &place)], value);
}

fn of_cable(
    page: &mut Page,
    survey: &Survey,
    cable: &Cable,
    more: &[(&str, &dyn Display)],
    value: impl Display,
) {
    let switch = label(survey, cable.switch_guid, &cable.switch_name);
    let peer = label(survey, cable.peer_guid, &cable.peer_name);
    let ends: [(_, &dyn Display); 6] = [
        ("switch_guid", &cable.switch_guid),
        ("switch", &switch),
        ("switch_port", &cable.switch_port),
        ("peer_guid", &cable.peer_guid),
        ("peer", &peer),
        ("peer_port", &cable.peer_port),
    ];
    page.sample(&[&ends[..], more].concat(), value);
}

/// Where a problem is. Unlike its summary, this stays the same while the problem lasts, so that an
/// alert can have it as a label. It is never empty.
fn place(survey: &Survey, problem: &Problem) -> String {
    let first = problem.guids.first().and_then(|guid| survey.port(*guid));
    match (&problem.cable, first) {
        (Some(cable), _) => {
            let peer = label(survey, cable.peer_guid, &cable.peer_name);
            let switch_end = switch_end(survey, cable);
            format!("{switch_end} to {peer} port {}", cable.peer_port)
        }
        (None, Some(port)) if port.is_switch && problem.missing.is_empty() => port.label(),
        _ if !problem.hosts.is_empty() => host_list(problem.hosts.iter().map(Text::as_str)),
        (None, Some(port)) => port.label(),
        (None, None) => problem.summary.to_string(),
    }
}

fn switch_end(survey: &Survey, cable: &Cable) -> String {
    let switch = label(survey, cable.switch_guid, &cable.switch_name);
    format!("{switch} port {}", cable.switch_port)
}

/// `name` is for a node that only the plan has.
fn label(survey: &Survey, guid: Guid, name: &Option<Text>) -> String {
    match (survey.port(guid), name) {
        (Some(port), _) => port.label(),
        (None, Some(name)) => name.to_string(),
        (None, None) => guid.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use ibwatch_client::Roster;
    use serde_json::{Value, json};

    use super::*;

    /// The series of problems, when these hosts share a missing rail and one of them is muted.
    fn series(hosts: &[&str], muted: &str) -> Vec<String> {
        let missing = hosts
            .iter()
            .flat_map(|host| [0, 1].map(|_| json!({"host": host})));
        let events = [
            json!({"event": "problem_state", "open": true, "kind": "rail_missing", "key": "k", "summary": "s",
                "since": "1970-01-01T00:00:07Z", "guids": [], "hosts": hosts, "missing": Value::from_iter(missing)}),
            json!({"event": "muted", "target": muted, "until": "2026-01-01T00:00:00Z"}),
        ];
        let mut roster = Roster::default();
        for mut event in events {
            let envelope =
                json!({"v": 1, "seq": 1, "time": "2026-01-01T00:00:00Z", "device": "d", "port": 1});
            let envelope = envelope.as_object().unwrap().clone();
            event.as_object_mut().unwrap().extend(envelope);
            roster.apply(&serde_json::from_value(event).unwrap());
        }
        let (mut page, health) = (Page::default(), Health::of(&roster, UNIX_EPOCH));
        render(&mut page, &health, health.survey(), false);
        let lines = page.text.lines();
        let lines = lines.filter_map(|line| line.strip_prefix("ibwatch_problem_"));
        lines.map(String::from).collect()
    }

    #[test]
    fn each_host_that_lacks_rails_has_one_series_whatever_the_others_do() {
        let labels =
            |host| format!(r#"{{kind="rail_missing",key="rail_missing:{host}",place="{host}"}}"#);
        let counted = |host| format!("start_time_seconds{} 7", labels(host));
        assert_eq!(
            series(&["gpu1", "gpu2", "gpu3"], "gpu2"),
            [
                counted("gpu1"),
                counted("gpu3"),
                format!("muted{} 1", labels("gpu2"))
            ]
        );
        assert_eq!(series(&["gpu3"], "gpu2"), [counted("gpu3")]);
    }
}
