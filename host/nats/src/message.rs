//! The messages, which are a released format: fields may be added, and readers ignore new ones.

use std::time::Duration;

use ibwatch_client::event::{Cable, CableCounters, Incident, Mute, Problem, Rates};
use ibwatch_client::{Event, Kind, Node, Origin, Reachability, Roster, State, Text};
use serde::{Deserialize, Serialize};

/// The least time between two pulses of one watcher, and the usual one.
pub const PULSE_EVERY: Duration = Duration::from_secs(1);
/// A server queues a message whole for each reader, so ours stay well below its limit.
pub(crate) const USUAL_SIZE: usize = 128 << 10;

/// A message on `events`: a stretch of one watcher's journal, which may be empty.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch<E = Event> {
    /// The `seq` of the batch before. If it is not, events are missing.
    pub after: u64,
    /// Where the journal stands after this batch.
    pub seq: u64,
    /// The events in between.
    pub events: Vec<E>,
    /// Those of them that are rows of health, which readers of release 0.1.0 would show as events.
    #[serde(default = "Vec::new", skip_serializing_if = "Vec::is_empty")]
    pub rows: Vec<E>,
    /// Present about once a second.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pulse: Option<Pulse>,
}

impl Batch {
    /// Moves the rows among the events, in the order of the journal.
    pub(crate) fn merge_rows(&mut self) {
        if !self.rows.is_empty() {
            self.events.append(&mut self.rows);
            self.events.sort_by_key(|event| event.seq);
        }
    }
}

/// Says that a watcher is alive, and has published all that it knew a moment ago.
///
/// It writes each one only after the server has stored the one before. That orders the watchers'
/// knowledge by the stream alone, with no clock.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pulse {
    /// Whether its roster agrees with the SA.
    pub synced: bool,
    /// The place in the stream of its newest state, if it has one that readers may use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state_at: Option<u64>,
    /// Whether the SA shows it every port. Only readers of release 0.1.0 use it.
    #[serde(default)]
    pub full_member: bool,
    /// Whether it answers questions.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub answers: bool,
    /// Whether it judges the fabric's health, and publishes every problem.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub health: bool,
    /// Whether the fabric is simulated.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub simulated: bool,
    /// Why it is not synced, for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trouble: Option<Text>,
    /// Its parts that are stuck, although its events are current.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stuck: Vec<Text>,
}

/// A message on `state`: some rows of a roster, as they stood at `seq`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    /// The last event that the state takes in.
    pub seq: u64,
    /// From 1 to `parts`.
    pub part: usize,
    /// How many messages the state has.
    pub parts: usize,
    /// The port that the watcher watches from.
    #[serde(flatten)]
    pub origin: Origin,
    /// Whether its roster agreed with the SA.
    pub synced: bool,
    /// Whether that SA withholds its tables.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restricted: bool,
    /// Whether the state lists the open incidents. Those of release 0.1.0 do not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub full: bool,
    /// The watcher's last `subscribed`, unless a gap has opened since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subscribed: Option<Event>,
    /// Some of its ports.
    pub ports: Vec<Node>,
    /// Some of its cables.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cables: Vec<CableRow>,
    /// Some of its open incidents.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub incidents: Vec<Incident>,
    /// Some of its last readings of error counters.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub counters: Vec<CableCounters>,
    /// Some of its open problems.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Problem>,
    /// Some of its mutes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mutes: Vec<Mute>,
}

/// A cable in a [`Part`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CableRow {
    #[serde(flatten)]
    cable: Cable,
    state: State,
    #[serde(flatten)]
    rates: Rates,
}

impl Part {
    /// Divides the view of `origin` into parts whose lists take at most `room` bytes each.
    /// An incident that is larger is left out, and a problem has its lists cut short.
    pub fn divide(
        seq: u64,
        roster: &Roster,
        origin: &Origin,
        full: bool,
        room: usize,
    ) -> Vec<Self> {
        let view = roster.view(origin).cloned().unwrap_or_default();
        let empty = Self {
            seq,
            part: 1,
            parts: 1,
            origin: origin.clone(),
            synced: view.is_synced(),
            restricted: view.is_restricted(),
            full,
            subscribed: view.subscribed().cloned(),
            ports: Vec::new(),
            cables: Vec::new(),
            incidents: Vec::new(),
            counters: Vec::new(),
            problems: Vec::new(),
            mutes: Vec::new(),
        };
        let mut parts = Vec::new();
        let cables = view.cable_rows();
        let cables = cables.map(|(cable, state, rates)| CableRow {
            cable,
            state,
            rates,
        });
        let incidents = roster.incidents().filter(|incident| size(incident) <= room);
        let problems = roster.problems().map(|problem| cut_to_fit(problem, room));
        parts.extend(empty.filled(view.ports(), room, |part| &mut part.ports));
        parts.extend(empty.filled(cables, room, |part| &mut part.cables));
        parts.extend(empty.filled(view.counters().cloned(), room, |part| &mut part.counters));
        parts.extend(empty.filled(incidents.cloned(), room, |part| &mut part.incidents));
        parts.extend(empty.filled(problems, room, |part| &mut part.problems));
        parts.extend(empty.filled(roster.mutes().cloned(), room, |part| &mut part.mutes));
        parts.resize(parts.len().max(1), empty);
        let count = parts.len();
        for (number, part) in (1..).zip(&mut parts) {
            (part.part, part.parts) = (number, count);
        }
        parts
    }

    /// Copies of this part, with `items` divided among their `list`.
    fn filled<T: Clone + Serialize>(
        &self,
        items: impl Iterator<Item = T>,
        room: usize,
        list: fn(&mut Self) -> &mut Vec<T>,
    ) -> Vec<Self> {
        let items: Vec<_> = items.collect();
        let fill = |run: &[T]| {
            let mut part = self.clone();
            list(&mut part).extend_from_slice(run);
            part
        };
        runs(&items, room, size).into_iter().map(fill).collect()
    }

    /// The events that put what it says into a roster.
    pub(crate) fn into_events(self) -> impl Iterator<Item = Event> {
        let ports = self.ports.into_iter().map(Kind::PortState);
        let cables = self.cables.into_iter();
        let cables = cables.map(|row| Kind::cable_row(row.cable, row.state, row.rates));
        let counters = self.counters.into_iter().map(Box::new);
        let problems = self.problems.into_iter();
        let problems = problems.map(|problem| Kind::problem_state(problem, true));
        let findings = self.mutes.into_iter().map(Kind::Muted).chain(problems);
        let incidents = self.incidents.into_iter().map(Box::new).map(Kind::Incident);
        let synced = self.synced.then(|| Kind::synced_state(self.restricted));
        let subscribed = self.subscribed.map(|event| event.kind);
        let kinds = subscribed.into_iter().chain(ports).chain(cables);
        let kinds = kinds.chain(counters.map(Kind::CableCounters));
        let kinds = kinds.chain(incidents).chain(findings).chain(synced);
        kinds.map(move |kind| Event::new(self.origin.clone(), kind))
    }
}

fn size(item: &impl Serialize) -> usize {
    serde_json::to_vec(item).map_or(0, |json| json.len())
}

/// `problem`, with as much of its lists as fits in `room`. Without it a fabric would seem sound.
pub(crate) fn cut_to_fit(problem: &Problem, room: usize) -> Problem {
    let mut problem = problem.clone();
    let longest = |it: &Problem| it.guids.len().max(it.hosts.len()).max(it.missing.len());
    while size(&problem) > room && longest(&problem) > 1 {
        problem.missing.truncate(problem.missing.len().div_ceil(2));
        problem.guids.truncate(problem.guids.len().div_ceil(2));
        problem.hosts.truncate(problem.hosts.len().div_ceil(2));
    }
    problem
}

/// A reader's request: has the SA a path from the watcher to each of these ports?
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Question {
    pub(crate) guids: Vec<String>,
}

impl Question {
    /// The most GUIDs in one question.
    pub(crate) const MAX_GUIDS: usize = 64;
}

/// The reply to a [`Question`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub(crate) states: Vec<Reachability>,
    /// Whether the SA hides no port from the watcher, so that unreachable means down.
    pub(crate) full_member: bool,
}

/// Divides items into runs whose JSON takes at most `room` bytes. A larger item is alone in its run.
pub(crate) fn runs<T>(mut items: &[T], room: usize, size: impl Fn(&T) -> usize) -> Vec<&[T]> {
    let mut runs = Vec::new();
    while !items.is_empty() {
        let mut used = 0;
        let fits = |item: &&T| {
            used += size(item) + ",".len();
            used <= room
        };
        let (run, rest) = items.split_at(items.iter().take_while(fits).count().max(1));
        runs.push(run);
        items = rest;
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_keep_every_item_in_order_and_within_the_room() {
        let sizes = [4, 4, 4, 20, 1, 7, 9];
        let expected: [&[usize]; 5] = [&[4, 4], &[4], &[20], &[1, 7], &[9]];
        assert_eq!(runs(&sizes, 10, |size| *size), expected);
    }

    #[test]
    fn the_messages_of_the_manual_are_read_and_written_back_the_same() {
        let manual = include_str!("../../../docs/cluster.md");
        let examples = |start| manual.lines().filter(move |line| line.starts_with(start));
        let batches = examples(r#"{"after""#).map(|line| {
            let batch: Batch = serde_json::from_str(line).unwrap();
            assert_eq!(serde_json::to_string(&batch).unwrap(), line);
        });
        let parts = examples(r#"{"seq""#).map(|line| {
            let part: Part = serde_json::from_str(line).unwrap();
            assert_eq!(serde_json::to_string(&part).unwrap(), line);
        });
        assert_eq!((batches.count(), parts.count()), (2, 1));
    }

    #[test]
    fn fields_of_a_newer_version_are_ignored() {
        let json = r#"{"after":1,"seq":1,"events":[],"new":[1],"pulse":{"synced":true,"new":{}}}"#;
        let batch: Batch = serde_json::from_str(json).unwrap();
        assert!(batch.pulse.unwrap().synced);
    }
}
