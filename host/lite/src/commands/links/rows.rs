//! The cables as JSON rows, and as a table.

use ibwatch_client::State;
use ibwatch_client::event::{Cable, CableEnd, ErrorCounts, ProblemKind, Rate};
use ibwatch_insight::{Health, Link};
use serde::Serialize;
use serde_json::{Map, Number, Value};

use super::switches::{Switches, label};
use crate::describe::{error_counts, joined, tone_of};
use crate::failure::Result;
use crate::output::{Output, Tone};

#[derive(Serialize)]
pub(super) struct Row<'a> {
    #[serde(flatten)]
    cable: &'a Cable,
    state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    width: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    speed: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gbps: Option<Number>,
    problems: &'a [ProblemKind],
    /// The totals that are not zero, by the end that counted them.
    #[serde(skip_serializing_if = "Map::is_empty")]
    counters: Map<String, Value>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    stuck_counters: Map<String, Value>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    muted: bool,
}

impl<'a> Row<'a> {
    pub(super) fn new(link: &'a Link) -> Self {
        let rate = link.rates.active;
        let (mut counters, mut stuck_counters) = (Map::new(), Map::new());
        for reading in &link.counters {
            add_counts(&mut counters, &reading.end, &reading.totals);
            add_counts(&mut stuck_counters, &reading.end, &reading.stuck);
        }
        Self {
            cable: &link.cable,
            state: link.state,
            width: rate.map(|rate| rate.width.to_string()),
            speed: rate.map(|rate| rate.speed.name()),
            gbps: rate.and_then(gbps),
            problems: &link.problems,
            counters,
            stuck_counters,
            muted: link.is_muted,
        }
    }
}

fn add_counts(ends: &mut Map<String, Value>, end: &CableEnd, counts: &ErrorCounts) {
    let mut named = Map::new();
    for (counter, count) in counts.nonzero() {
        named.insert(counter.name().into(), count.into());
    }
    if !named.is_empty() {
        ends.insert(end.to_string(), named.into());
    }
}

/// A whole number, except at SDR with an odd width.
fn gbps(rate: Rate) -> Option<Number> {
    match rate.mbps()? {
        mbps if mbps % 1000 == 0 => Some((mbps / 1000).into()),
        mbps => Number::from_f64(f64::from(mbps) / 1000.0),
    }
}

const HEADING: [&str; 9] = [
    "SWITCH", "PORT", "PEER", "PORT", "STATE", "RATE", "GBPS", "PROBLEMS", "ERRORS",
];

pub(super) fn print_table(
    out: &mut Output,
    health: &Health,
    links: &mut dyn Iterator<Item = Link>,
) -> Result<()> {
    let switches = Switches::of(health);
    let name = |guid, name: Option<&str>| match switches.rank(guid) {
        Some(rank) => switches.labels[rank].clone(),
        None => label(health.survey(), guid, name),
    };
    let mut by_switch = vec![Vec::new(); switches.labels.len() + 1];
    for link in links {
        let (cable, rate) = (&link.cable, link.rates.active);
        let row = [
            Output::cell(Some(name(cable.switch_guid, None))),
            Output::cell(Some(cable.switch_port)),
            Output::cell(Some(name(cable.peer_guid, cable.peer_name.as_deref()))),
            Output::cell(Some(cable.peer_port)),
            (tone_of(link.state), link.state.to_string()),
            Output::cell(rate),
            Output::cell(rate.and_then(gbps)),
            problems(&link),
            Output::cell(errors(&link)),
        ];
        let rank = switches.rank(cable.switch_guid);
        by_switch[rank.unwrap_or(switches.labels.len())].push(row);
    }
    out.table(HEADING, &Vec::from_iter(by_switch.into_iter().flatten()))
}

fn problems(link: &Link) -> (Tone, String) {
    let kinds = joined(&link.problems, ",");
    match link.is_muted {
        _ if kinds.is_empty() => Output::cell(None::<String>),
        true => (Tone::Quiet, kinds + " (muted)"),
        false => (Tone::Bad, kinds),
    }
}

/// `switch: SymbolErrorCounter=500; peer: PortRcvErrors=2`.
fn errors(link: &Link) -> Option<String> {
    let mut ends = Vec::new();
    for end in [CableEnd::Switch, CableEnd::Peer] {
        for reading in link.counters.iter().filter(|reading| reading.end == end) {
            let stuck = if reading.stuck.is_zero() {
                ""
            } else {
                " (stuck at its maximum)"
            };
            ends.push(format!(
                "{end}: {}{stuck}",
                error_counts(&reading.totals, "=")
            ));
        }
    }
    (!ends.is_empty()).then(|| ends.join("; "))
}
