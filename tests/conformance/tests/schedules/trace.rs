//! The record of a run: what the fabric did, what each source emitted, and what each reader got.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use ibwatch_client::{Event, Kind, Roster, State};
use sa_core::id::Guid;

use crate::layout::{Path, Process};
use crate::schedule::Schedule;

#[derive(Clone, Debug)]
pub(crate) struct Trace {
    pub schedule: Schedule,
    /// When the SM's view of each GUID changed. All begin up, so the first change is a death.
    pub changes: BTreeMap<Guid, Vec<Duration>>,
    /// Each run of a process that talks to the SA, oldest first.
    pub sources: Vec<SourceRun>,
    pub readers: Vec<Reading>,
    /// The mutes and problems that each daemon has now.
    pub findings: BTreeMap<Process, Vec<Kind>>,
}

#[derive(Clone, Debug)]
pub(crate) struct SourceRun {
    pub process: Process,
    /// Whether it was given the roster of the run before.
    pub remembers: bool,
    /// Before any relay or replica has seen them.
    pub events: Vec<(Duration, Event)>,
}

#[derive(Clone, Debug)]
pub(crate) struct Reading {
    pub path: Path,
    pub attached: Duration,
    pub events: Vec<(Duration, Event)>,
    /// When the roster first had each port, and first had it as down.
    pub first_known: BTreeMap<Guid, Duration>,
    pub first_down: BTreeMap<Guid, Duration>,
    /// As it is now.
    pub roster: Roster,
}

impl Trace {
    pub(crate) fn new(schedule: Schedule) -> Self {
        Self {
            schedule,
            changes: BTreeMap::new(),
            sources: Vec::new(),
            readers: Vec::new(),
            findings: BTreeMap::new(),
        }
    }

    pub(crate) fn record_state(&mut self, now: Duration, guid: Guid, is_up: bool) {
        let changes = self.changes.entry(guid).or_default();
        if is_up != changes.len().is_multiple_of(2) {
            changes.push(now);
        }
    }

    /// When `guid` took on `state`, each time.
    pub(crate) fn times(&self, guid: Guid, state: State) -> Vec<Duration> {
        let changes = self.changes.get(&guid).into_iter().flatten();
        let changes = changes.skip(usize::from(state == State::Up));
        changes.step_by(2).copied().collect()
    }

    /// The state of `guid` now.
    pub(crate) fn state(&self, guid: Guid) -> State {
        [State::Up, State::Down][self.changes[&guid].len() % 2]
    }

    pub(crate) fn runs(&self, process: Process) -> impl DoubleEndedIterator<Item = &SourceRun> {
        self.sources
            .iter()
            .filter(move |run| run.process == process)
    }

    /// Whether every view that the sources of `path` now have in sync has had such an event, in
    /// this run or in one whose roster it was given.
    pub(crate) fn sources_have_seen(&self, path: Path, is_it: impl Fn(&Event) -> bool) -> bool {
        path.sources().iter().all(|&source| {
            let (mut has_seen, mut synced) = (BTreeSet::new(), BTreeSet::new());
            for run in self.runs(source) {
                has_seen.retain(|_| run.remembers);
                synced.clear();
                for (_, event) in &run.events {
                    let origin = &event.origin;
                    match &event.kind {
                        Kind::Synced { .. } => _ = synced.insert(origin),
                        Kind::Gap { .. } => _ = synced.remove(origin),
                        Kind::Handover { from, .. } => {
                            synced.remove(from);
                            has_seen.remove(origin);
                            has_seen.extend(has_seen.contains(from).then_some(origin));
                            has_seen.remove(from);
                        }
                        Kind::Retired { .. } => {
                            _ = (synced.remove(origin), has_seen.remove(origin))
                        }
                        _ => has_seen.extend(is_it(event).then_some(origin)),
                    }
                }
            }
            synced.is_subset(&has_seen)
        })
    }

    pub(crate) fn start_source(&mut self, process: Process, remembers: bool) {
        self.sources.push(SourceRun {
            process,
            remembers,
            events: Vec::new(),
        });
    }

    pub(crate) fn record_emitted(&mut self, now: Duration, process: Process, events: Vec<Event>) {
        for event in events {
            let run = self.sources.iter_mut().rfind(|run| run.process == process);
            run.unwrap().events.push((now, event));
        }
    }

    pub(crate) fn attach(&mut self, now: Duration, path: Path) {
        self.readers.push(Reading {
            path,
            attached: now,
            events: Vec::new(),
            first_known: BTreeMap::new(),
            first_down: BTreeMap::new(),
            roster: Roster::default(),
        });
    }

    pub(crate) fn record_read(
        &mut self,
        now: Duration,
        path: Path,
        events: Vec<Event>,
        roster: Roster,
    ) {
        let reading = self.readers.iter_mut().find(|reading| reading.path == path);
        let reading = reading.unwrap();
        let events = events.into_iter().map(|event| (now, event));
        reading.events.extend(events);
        for &guid in self.changes.keys() {
            if let Some((_, view)) = roster.best_view(guid) {
                reading.first_known.entry(guid).or_insert(now);
                if view.state(guid).map(|state| view.current(state)) == Some(State::Down) {
                    reading.first_down.entry(guid).or_insert(now);
                }
            }
        }
        reading.roster = roster;
    }

    /// The steps, the fabric's changes, and the events of `path` and its sources, by time.
    pub(crate) fn show(&self, path: Path) -> impl fmt::Display {
        let mut lines = Vec::new();
        for (at, step) in &self.schedule.steps {
            lines.push((*at, "step".into(), self.with_names(format!("{step:?}"))));
        }
        for (&guid, changes) in &self.changes {
            for (at, state) in changes.iter().zip(["down", "up"].iter().cycle()) {
                let change = format!("{} is {state}", self.schedule.name(guid));
                lines.push((*at, "fabric".into(), change));
            }
        }
        let sources = path.sources().iter().flat_map(|&source| self.runs(source));
        let sources = sources.map(|run| (format!("{:?}", run.process), &run.events));
        let readers = self.readers.iter().filter(|reading| reading.path == path);
        let readers = readers.map(|reading| ("READER".to_owned(), &reading.events));
        for (who, events) in sources.chain(readers) {
            for (at, event) in events {
                lines.extend(self.describe(event).map(|what| (*at, who.clone(), what)));
            }
        }
        lines.sort_by_key(|(at, ..)| *at);
        let lines = lines.iter();
        let lines =
            lines.map(|(at, who, what)| format!("\n{:10.6} {who:8} {what}", at.as_secs_f64()));
        format!("{}{}", self.schedule, lines.collect::<String>())
    }

    /// `None` for the rows of live ports, and of live cables without a rate, and for events that no property reads.
    fn describe(&self, event: &Event) -> Option<String> {
        let name = |guid| self.schedule.name(guid);
        let detail = match &event.kind {
            Kind::PortUp(change) | Kind::PortDown(change) => {
                format!("{} ({})", name(change.peer.guid), change.source)
            }
            Kind::PortState(node) if node.state != State::Up => {
                format!("{} {}", name(node.peer.guid), node.state)
            }
            Kind::PortUnknown { peer, .. } | Kind::PortForgotten(peer) => name(peer.guid),
            Kind::CableState { cable, state, .. } if *state != State::Up => {
                format!("{} {state}", self.cable_name(cable.ends()))
            }
            Kind::CableState { cable, rates, .. } => {
                format!("{} {}", self.cable_name(cable.ends()), rates.active?)
            }
            Kind::Muted(mute) | Kind::Unmuted(mute) => mute.target.to_string(),
            Kind::CableUp(cable) | Kind::CableDown(cable) => self.cable_name(cable.ends()),
            Kind::Incident(incident) => {
                format!("{} {}: {}", incident.id, incident.state, incident.summary)
            }
            Kind::Gap { cause, .. } => cause.to_string(),
            Kind::Synced { .. } | Kind::Lost { .. } | Kind::Retired { .. } => String::new(),
            Kind::Handover { from, .. } => format!("from {}", from.device),
            _ => return None,
        };
        let (device, kind) = (&event.origin.device, event.kind.name());
        Some(format!("{device} {kind} {detail}"))
    }

    pub(crate) fn cable_name(&self, ends: [(Guid, u8); 2]) -> String {
        let ends = ends.map(|(guid, port)| format!("{}/{port}", self.schedule.name(guid)));
        ends.join(" - ")
    }

    fn with_names(&self, text: String) -> String {
        self.changes.keys().fold(text, |text, &guid| {
            text.replace(&format!("{guid:?}"), &self.schedule.name(guid))
        })
    }
}

/// The port and its new state, if `event` is a `port_up` or a `port_down`.
pub(crate) fn change(event: &Event) -> Option<(Guid, State)> {
    match &event.kind {
        Kind::PortUp(change) => Some((change.peer.guid, State::Up)),
        Kind::PortDown(change) => Some((change.peer.guid, State::Down)),
        _ => None,
    }
}

/// The port and state that `event` states, as a change or as a row.
pub(crate) fn verdict(event: &Event) -> Option<(Guid, State)> {
    match &event.kind {
        Kind::PortState(node) => Some((node.peer.guid, node.state)),
        Kind::PortUnknown { peer, .. } | Kind::PortForgotten(peer) => {
            Some((peer.guid, State::Unknown))
        }
        _ => change(event),
    }
}
