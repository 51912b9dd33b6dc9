//! Folds a burst of events into a few lines, for a person at a terminal. No clock and no I/O.
//!
//! The first change of each kind is shown at once. The others are counted, and the count goes on
//! the line of the incident that they belong to, or on a line of its own.

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ibwatch_client::event::{Incident, IncidentKind};
use ibwatch_client::{Event, Guid, Kind, Text};
use ibwatch_insight::{Rail, host_list};

use crate::describe::{EventLine, Naming, counted, joined};
use crate::output::Tone;

/// A burst is over after this long without an event. Its incidents come after 1 s.
const QUIET_TIME: Duration = Duration::from_millis(1400);
/// A fabric that is never quiet gets a summary this often.
const MAX_BURST: Duration = Duration::from_secs(12);
/// The incidents of one evaluation arrive within this time of each other.
const INCIDENT_SPREAD: Duration = Duration::from_millis(50);
/// How many events of one kind a burst shows, if no incident will describe them.
const MAX_SHOWN: u32 = 5;
/// The most lines of incidents at one time, and the most folded events of one kind that are kept.
const MAX_INCIDENT_LINES: usize = 10;
const MAX_KEPT: usize = 10_000;

/// A node's GUID, with the number of one of its ports or with 0 for all of them.
type End = (Guid, u8);

#[derive(Debug)]
pub(crate) struct Fold {
    has_incidents: bool,
    /// The times of the burst's first and last events.
    burst: Option<(Instant, Instant)>,
    tallies: Vec<Tally>,
    /// The incidents that wait for others like them, and when the last one came.
    incidents: Vec<IncidentLine>,
    incidents_at: Option<Instant>,
    /// What those incidents are about, each with its index in `incidents`.
    incident_by_end: HashMap<End, usize>,
}

/// The events of one kind in a burst.
#[derive(Debug)]
struct Tally {
    shown: u32,
    folded: u32,
    /// The last event that was folded, or else the first of all.
    line: EventLine,
    /// The first of the folded events.
    kept: Vec<Folded>,
}

#[derive(Debug)]
struct Folded {
    line: EventLine,
    /// Its cable's ends, or its port twice.
    ends: Option<[End; 2]>,
    host: Option<Text>,
}

impl Folded {
    fn new(kind: &Kind, line: EventLine) -> Self {
        let (ends, name) = match (kind.peer(), kind.cable()) {
            (Some(peer), _) => (Some([(peer.guid, 0); 2]), peer.name.as_deref()),
            (_, Some(cable)) => (Some(cable.ends()), cable.peer_name.as_deref()),
            _ => (None, None),
        };
        let host = name.and_then(Rail::of).map(|rail| rail.host.into());
        Self { line, ends, host }
    }
}

/// Incidents whose summaries differ only in the host.
#[derive(Debug)]
struct IncidentLine {
    first: EventLine,
    /// The state, and the summary before and after the host's name.
    pattern: Option<[String; 3]>,
    hosts: Vec<Text>,
    /// How many folded events belong to them.
    events: u32,
}

impl Fold {
    /// `has_incidents` is whether the stream has `incident` events, which describe a burst.
    pub(crate) fn new(has_incidents: bool) -> Self {
        Self {
            has_incidents,
            burst: None,
            tallies: Vec::new(),
            incidents: Vec::new(),
            incidents_at: None,
            incident_by_end: HashMap::new(),
        }
    }

    /// Takes an event, and gives the lines to print now.
    pub(crate) fn push(&mut self, now: Instant, event: &Event) -> Vec<EventLine> {
        let mut lines = self.take_due(now);
        let line = EventLine::new(event, Naming::Brief);
        if let Kind::Incident(incident) = &event.kind {
            self.hold_incident(incident, line, event.muted);
            self.incidents_at = Some(now);
            return lines;
        }
        if self.incidents_at.is_some() {
            lines.extend(self.finish());
        }
        let Some(mut max_shown) = self.max_shown(&event.kind) else {
            lines.push(line);
            return lines;
        };
        self.burst.get_or_insert((now, now)).1 = now;
        // One early warning is enough, whether of a port or of a cable.
        let has_warned = |it: &Tally| it.shown > 0 && is_warning(&it.line.name);
        if self.has_incidents && is_warning(&line.name) && self.tallies.iter().any(has_warned) {
            max_shown = 0;
        }
        let at = self.tallies.iter().position(|it| it.line.name == line.name);
        let at = at.unwrap_or_else(|| {
            self.tallies.push(Tally {
                shown: 0,
                folded: 0,
                line: line.clone(),
                kept: Vec::new(),
            });
            self.tallies.len() - 1
        });
        let tally = &mut self.tallies[at];
        if tally.shown < max_shown {
            tally.shown += 1;
            lines.push(line);
            return lines;
        }
        if tally.kept.len() < MAX_KEPT {
            tally.kept.push(Folded::new(&event.kind, line.clone()));
        }
        (tally.line, tally.folded) = (line, tally.folded + 1);
        lines
    }

    /// When [`take_due`](Self::take_due) next has lines.
    pub(crate) fn due_at(&self) -> Option<Instant> {
        let burst_end =
            |(first, last): (Instant, Instant)| (last + QUIET_TIME).min(first + MAX_BURST);
        let incidents = self.incidents_at.map(|at| at + INCIDENT_SPREAD);
        incidents.or(self.burst.map(burst_end))
    }

    /// The lines of a burst that is over.
    pub(crate) fn take_due(&mut self, now: Instant) -> Vec<EventLine> {
        match self.due_at().is_some_and(|due| due <= now) {
            true => self.finish(),
            false => Vec::new(),
        }
    }

    /// Ends the burst, and gives the lines for all that is held.
    pub(crate) fn finish(&mut self) -> Vec<EventLine> {
        (self.burst, self.incidents_at) = (None, None);
        let mut tallies = std::mem::take(&mut self.tallies);
        for tally in &mut tallies {
            self.move_to_incidents(tally);
        }
        tallies.retain(|tally| tally.folded > 0);
        self.incident_by_end.clear();
        let mut incidents = self.incident_lines();
        let mut lines = match tallies.iter().map(|tally| tally.folded).sum::<u32>() {
            0..=1 => tallies.into_iter().map(|tally| tally.line).collect(),
            _ => vec![summary(&tallies)],
        };
        lines.append(&mut incidents);
        lines
    }

    /// Takes the events that belong to a held incident out of `tally`, and counts them there.
    fn move_to_incidents(&mut self, tally: &mut Tally) {
        let Some(last) = self
            .incidents
            .last_mut()
            .filter(|_| is_described(&tally.line.name))
        else {
            return;
        };
        // It names no port, and the change that it announces has events of its own.
        if tally.line.name == "link_changed" {
            last.events += std::mem::take(&mut tally.folded);
            return;
        }
        tally.kept.retain(|event| {
            let ends = event.ends.iter().flatten();
            let mut ends = ends.flat_map(|&end| [end, (end.0, 0)]);
            let Some(&at) = ends.find_map(|end| self.incident_by_end.get(&end)) else {
                return true;
            };
            self.incidents[at].events += 1;
            tally.folded -= 1;
            false
        });
        if let Some(event) = tally.kept.last() {
            tally.line = event.line.clone();
        }
    }

    /// `None` for a kind that is never folded.
    fn max_shown(&self, kind: &Kind) -> Option<u32> {
        Some(match kind {
            Kind::Gap { .. } | Kind::Synced { .. } | Kind::Lost { .. } | Kind::PortState(_) => {
                return None;
            }
            Kind::SrpTarget { .. } | Kind::SubscriptionRefused { .. } => return None,
            _ if !self.has_incidents || !is_described(kind.name()) => MAX_SHOWN,
            Kind::PortDown(_)
            | Kind::PortUp(_)
            | Kind::PortSuspect(_)
            | Kind::CableSuspect { .. } => 1,
            _ => 0,
        })
    }

    fn hold_incident(&mut self, incident: &Incident, line: EventLine, is_muted: bool) {
        let host = match (&incident.kind, &incident.hosts[..]) {
            (IncidentKind::Host | IncidentKind::Ports, [host]) => Some(host),
            _ => None,
        };
        let parts = host.and_then(|host| incident.summary.split_once(&format!("host {host}")));
        let muted = if is_muted { " (muted)" } else { "" };
        let pattern = parts.map(|(before, after)| {
            [
                incident.state.to_string(),
                before.into(),
                format!("{after}{muted}"),
            ]
        });
        let like = (0..self.incidents.len())
            .rev()
            .take(MAX_INCIDENT_LINES)
            .find(|&at| pattern.is_some() && self.incidents[at].pattern == pattern);
        let at = like.unwrap_or(self.incidents.len());
        // A cable's incident lists its two switches, whose other cables are no part of it.
        let ends = match &incident.cable {
            Some(cable) => cable.ends().to_vec(),
            None => incident.guids.iter().map(|&guid| (guid, 0)).collect(),
        };
        for end in ends {
            self.incident_by_end.insert(end, at);
        }
        match self.incidents.get_mut(at) {
            Some(like) => like.hosts.extend(host.cloned()),
            None => self.incidents.push(IncidentLine {
                first: line,
                pattern,
                hosts: host.into_iter().cloned().collect(),
                events: 0,
            }),
        }
    }

    fn incident_lines(&mut self) -> Vec<EventLine> {
        let mut held = std::mem::take(&mut self.incidents);
        let more = (held.len() > MAX_INCIDENT_LINES).then(|| {
            let rest = held.split_off(MAX_INCIDENT_LINES - 1);
            let count: usize = rest.iter().map(|it| it.hosts.len().max(1)).sum();
            let hosts: Vec<_> = rest.iter().flat_map(|it| it.hosts.clone()).collect();
            let mut line = rest[0].first.clone();
            line.facts = format!("{count} more{}; --verbose shows all", of_hosts(&hosts));
            with_events(line, rest.iter().map(|it| it.events).sum())
        });
        let line = |IncidentLine {
                        mut first,
                        pattern,
                        hosts,
                        events,
                    }| {
            if let (Some([state, before, after]), 2..) = (pattern, Vec::len(&hosts)) {
                first.facts = format!(
                    "{} {state}: {before}hosts {}{after}",
                    hosts.len(),
                    host_list(&hosts)
                );
            }
            with_events(first, events)
        };
        held.into_iter().map(line).chain(more).collect()
    }
}

fn with_events(mut line: EventLine, count: u32) -> EventLine {
    if count > 0 {
        line.facts += &format!(" (+{})", counted(count, "event"));
    }
    line
}

fn is_warning(kind: &str) -> bool {
    matches!(kind, "port_suspect" | "cable_suspect")
}

/// Whether the events of this kind mostly follow from a port's change, or come with a gap.
fn is_secondary(kind: &str) -> bool {
    matches!(
        kind,
        "cable_down"
            | "cable_up"
            | "cable_bounced"
            | "link_changed"
            | "capabilities_changed"
            | "group_created"
            | "group_deleted"
            | "local_port"
    )
}

/// Whether an incident can account for the events of this kind.
fn is_described(kind: &str) -> bool {
    matches!(kind, "port_down" | "port_up") || is_warning(kind) || is_secondary(kind)
}

/// `35 port_down (gpu[002-036]), 40 other events; --verbose shows all`.
fn summary(tallies: &[Tally]) -> EventLine {
    let is_minor = |it: &Tally| is_secondary(&it.line.name) || is_warning(&it.line.name);
    let is_named = |it: &&Tally| !is_minor(it) || tallies.iter().all(is_minor);
    let named = tallies.iter().filter(is_named);
    let mut parts: Vec<_> = named
        .map(|it| {
            let hosts = Vec::from_iter(it.kept.iter().filter_map(|event| event.host.clone()));
            format!("{} {}{}", it.folded, it.line.name, of_hosts(&hosts))
        })
        .collect();
    let others: u32 = tallies
        .iter()
        .filter(|it| !is_named(it))
        .map(|it| it.folded)
        .sum();
    parts.extend((others > 0).then(|| counted(others, "other event")));

    let newest = tallies
        .iter()
        .map(|it| &it.line)
        .max_by_key(|line| line.time);
    let mut line = newest.expect("a summary is of some events").clone();
    let is_bad = tallies.iter().any(|tally| tally.line.tone == Tone::Bad);
    line.tone = if is_bad { Tone::Bad } else { Tone::Plain };
    line.name = "also".into();
    line.facts = format!("{}; --verbose shows all", joined(parts, ", "));
    line
}

fn of_hosts(hosts: &[Text]) -> String {
    match hosts {
        [] => String::new(),
        _ => format!(" ({})", host_list(hosts)),
    }
}
