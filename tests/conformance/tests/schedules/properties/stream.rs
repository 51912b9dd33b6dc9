//! The properties of a reader's events as they arrive.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use ibwatch_client::{Event, Kind, Origin, State};
use sa_core::id::Guid;

use super::view_of;
use crate::layout::{Path, Process};
use crate::schedule::Scope;
use crate::trace::{Reading, Trace, change, verdict};

pub(super) fn no_false_death(trace: &Trace, reading: &Reading) -> Result<(), String> {
    let in_events = reading.events.iter().filter_map(|(at, event)| {
        let (guid, state) = verdict(event)?;
        (state == State::Down).then_some((guid, *at))
    });
    let in_roster = reading.first_down.iter().map(|(guid, at)| (*guid, *at));
    for (guid, at) in in_events.chain(in_roster) {
        let deaths = trace.times(guid, State::Down);
        if deaths.first().is_none_or(|&death| death > at) {
            let name = trace.schedule.name(guid);
            return Err(format!(
                "{name} was called down at {at:?}, but never had been"
            ));
        }
    }
    Ok(())
}

pub(super) fn no_old_death(trace: &Trace, reading: &Reading) -> Result<(), String> {
    let mut counts = BTreeMap::<_, (usize, SystemTime)>::new();
    for (at, event) in &reading.events {
        let Some((guid, State::Down)) = change(event) else {
            continue;
        };
        let view = view_of(trace, reading.path, &event.origin);
        let (count, previous) = counts.entry((view, guid)).or_insert((0, event.time));
        // ALLOWED: a Report is never dropped, even if it comes after its death has been given.
        if std::mem::replace(previous, event.time) < event.time && is_report(trace, reading, event)
        {
            continue;
        }
        *count += 1;
        let allowed = new_deaths(trace, reading, view, guid, *at);
        if *count > allowed {
            let (name, origin) = (trace.schedule.name(guid), &event.origin);
            let changes = trace.changes[&guid].iter().filter(|time| *time <= at);
            let state = ["up", "down"][changes.count() % 2];
            return Err(format!(
                "port_down number {count} of {name} came from {origin} at {at:?}, \
                 but only {allowed} can be news; the port is {state}"
            ));
        }
    }
    Ok(())
}

/// Whether `event` is a Report, just as a source of the path emitted it.
fn is_report(trace: &Trace, reading: &Reading, event: &Event) -> bool {
    let sources = reading.path.sources().iter();
    let mut emitted = sources
        .flat_map(|&source| trace.runs(source))
        .flat_map(|run| &run.events);
    let is_it = |original: &Event| (original.time, change(original)) == (event.time, change(event));
    event.kind.trap().is_some() && emitted.any(|(_, original)| is_it(original))
}

/// How many times one view of a reader may have called `guid` down by the time `now`.
///
/// That is once for each death, except those that the path had passed on before the reader
/// attached. A reader that lists the port is also given the death that it finds at its start.
/// ALLOWED: a late Report can make a source emit one death twice, and a relay may pass on both.
fn new_deaths(
    trace: &Trace,
    reading: &Reading,
    view: Option<&Origin>,
    guid: Guid,
    now: Duration,
) -> usize {
    let deaths = trace.times(guid, State::Down);
    let deaths_by = |time| deaths.partition_point(|&death| death <= time);
    let start = match reading.path {
        // ALLOWED: an agent keeps events for a host that is away, so a new reader gets its ring.
        Path::Dpu => Duration::ZERO,
        path => trace.schedule.drained_before(path, reading.attached),
    };
    // For each view of each source: the deaths that it had emitted by `start`, and its last verdict.
    let mut passed_on = BTreeMap::<(Process, _), (usize, Option<State>)>::new();
    let mut repeats = 0;
    let sources = reading.path.sources();
    for run in sources.iter().flat_map(|&source| trace.runs(source)) {
        let mut emitted = BTreeSet::new();
        for (at, event) in run.events.iter().take_while(|(at, _)| *at <= now) {
            let source_view = view_of(trace, Path::Direct, &event.origin);
            if view.is_some() && source_view != view {
                continue;
            }
            let (count, last) = passed_on.entry((run.process, source_view)).or_default();
            let Some((_, state)) = change(event).filter(|(of, _)| *of == guid) else {
                continue;
            };
            let is_repeat = state == State::Down && !emitted.insert((source_view, deaths_by(*at)));
            if *at >= start {
                repeats += usize::from(is_repeat);
            } else if *last.insert(state) == State::Down {
                *count = deaths_by(*at);
            }
        }
    }
    let old = passed_on
        .values()
        .map(|(count, _)| *count)
        .min()
        .unwrap_or(0);
    let is_listed = matches!(trace.schedule.scope, Scope::Guids(_) | Scope::Host(_));
    let starts_down = |&(count, last): &(usize, _)| count == old && last == Some(State::Down);
    let at_start = is_listed && passed_on.values().any(starts_down);
    deaths_by(now) - old + repeats + usize::from(at_start)
}

pub(super) fn no_silent_loss(trace: &Trace, reading: &Reading) -> Result<(), String> {
    let states: &[_] = match trace.schedule.scope {
        Scope::DeathsOnly => &[State::Down],
        _ => &[State::Down, State::Up],
    };
    for guid in trace.schedule.wanted() {
        for &state in states {
            every_change_arrives(trace, reading, guid, state)?;
        }
    }
    Ok(())
}

fn every_change_arrives(
    trace: &Trace,
    reading: &Reading,
    guid: Guid,
    state: State,
) -> Result<(), String> {
    let is_it = |event: &Event| change(event) == Some((guid, state));
    let mut arrivals = reading.events.iter().filter(|(_, event)| is_it(event));
    let times = trace.times(guid, state);
    for (nth, &happened) in times.iter().enumerate() {
        let period = happened..times.get(nth + 1).copied().unwrap_or(Duration::MAX);
        let first_emitted = |&source| {
            let mut events = trace.runs(source).flat_map(|run| &run.events);
            events.find(|(at, event)| period.contains(at) && is_it(event))
        };
        // ALLOWED: a Report can be lost on its way to a source, and NATS may follow either watcher.
        let emitted: Option<Vec<_>> = reading.path.sources().iter().map(first_emitted).collect();
        let Some(emitted) = emitted else {
            continue;
        };
        let first = emitted.iter().map(|(at, _)| *at).min().unwrap();
        let last = emitted.iter().map(|(at, _)| *at).max().unwrap();
        let due = trace.schedule.delivered_by(reading.path, last);
        let is_excused = |(_, event): &&(_, Event)| {
            let view = view_of(trace, reading.path, &event.origin);
            was_warned(trace, reading, view, first..=due)
        };
        if !emitted.iter().any(is_excused)
            && arrivals
                .find(|(at, _)| *at >= happened)
                .is_none_or(|(at, _)| *at > due)
        {
            let name = trace.schedule.name(guid);
            return Err(format!(
                "{name} went {state} and was emitted at {last:?}, \
                 but by {due:?} the reader had neither that nor a gap nor lost"
            ));
        }
    }
    Ok(())
}

/// Whether the reader knew, at some time in `period`, that events of `view` might be missing.
fn was_warned(
    trace: &Trace,
    reading: &Reading,
    view: Option<&Origin>,
    period: RangeInclusive<Duration>,
) -> bool {
    let mut in_gap = true;
    for (at, event) in reading
        .events
        .iter()
        .take_while(|(at, _)| at <= period.end())
    {
        let is_of_view = view_of(trace, reading.path, &event.origin) == view;
        match event.kind {
            Kind::Lost { .. } if period.contains(at) => return true,
            Kind::Gap { .. } if is_of_view => in_gap = true,
            Kind::Synced { .. } if is_of_view && at < period.start() => in_gap = false,
            _ => {}
        }
    }
    in_gap
}
