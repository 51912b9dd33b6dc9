//! What must hold of every run, however it was disturbed.

use std::collections::BTreeMap;
use std::time::Duration;

use sa_core::event::{Event, EventKind, State};
use sa_core::id::Guid;

use super::trace::{Row, Sample, Trace, Truth};

/// How long a client may take beyond `reconcile_every`, and in all after a gap.
pub(super) const GRACE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Property {
    /// No `PortDown` for a port that never went down; once all is quiet, none for one that is up.
    NoFalseDeath,
    /// The roster equals the fabric, in its GIDs and aliases too, from
    /// `reconcile_every` plus [`GRACE`] after all is quiet.
    Convergence,
    /// A gap is over within [`GRACE`]. If no fault came after it, the roster is right by then.
    PromptAfterGap,
    /// Replaying the events gives the roster.
    Replay,
    /// No more than 128 requests at once, and 400 a second.
    Budget,
    /// A client with nothing to do sleeps.
    NoBusyLoop,
    /// Leaving takes two seconds at most, and leaves no subscription.
    CleanExit,
}

pub(super) fn check(trace: &Trace) -> Result<(), (Property, String)> {
    use Property::*;
    let all = [
        NoFalseDeath,
        Convergence,
        PromptAfterGap,
        Replay,
        Budget,
        NoBusyLoop,
        CleanExit,
    ];
    all.into_iter()
        .try_for_each(|property| property.check(trace).map_err(|why| (property, why)))
}

impl Property {
    pub(super) fn check(self, trace: &Trace) -> Result<(), String> {
        match self {
            Self::NoFalseDeath => no_false_death(trace),
            Self::Convergence => right_from(trace, trace.quiet + trace.reconcile_every + GRACE),
            Self::PromptAfterGap => prompt_after_gap(trace),
            Self::Replay => replay(trace),
            Self::Budget => trace.requests.iter().try_for_each(|times| budget(times)),
            Self::NoBusyLoop => no_busy_loop(trace),
            Self::CleanExit => match (trace.closed, trace.subscriptions_left) {
                (true, 0) => Ok(()),
                (closed, left) => Err(format!("closed: {closed}, with {left} subscriptions left")),
            },
        }
    }
}

/// What an event says of a port.
pub(super) fn row(event: &Event) -> Option<(Guid, Row)> {
    match &event.kind {
        EventKind::PortUp(port) => Some(Row::of(port, State::Up)),
        EventKind::PortDown(port) => Some(Row::of(port, State::Down)),
        EventKind::PortUnknown(port, _) => Some(Row::of(port, State::Unknown)),
        EventKind::PortRow(port, state) => Some(Row::of(port, *state)),
        _ => None,
    }
}

fn no_false_death(trace: &Trace) -> Result<(), String> {
    let truth = &trace.samples.last().unwrap().truth;
    for emitted in &trace.events {
        if let Some((
            guid,
            Row {
                state: State::Down, ..
            },
        )) = row(&emitted.event)
        {
            let is_change = matches!(emitted.event.kind, EventKind::PortDown(_));
            let is_up = emitted.at > trace.quiet && matches!(truth.get(&guid), Some(Truth::Up(_)));
            if !emitted.had_died || (is_change && is_up) {
                return Err(format!("{guid} was called dead at {:?}", emitted.at));
            }
        }
    }
    Ok(())
}

fn samples_from(trace: &Trace, from: Duration) -> impl Iterator<Item = &Sample> {
    trace.samples.iter().filter(move |sample| sample.at >= from)
}

fn right_from(trace: &Trace, from: Duration) -> Result<(), String> {
    assert!(
        samples_from(trace, from).next().is_some(),
        "the run ended too soon"
    );
    samples_from(trace, from).try_for_each(is_right)
}

fn is_right(
    Sample {
        at,
        synced,
        roster,
        truth,
        prefix,
        ..
    }: &Sample,
) -> Result<(), String> {
    if !synced {
        return Err(format!("not synced at {at:?}"));
    }
    for guid in truth.keys().chain(roster.keys()) {
        let (truth, row) = (truth.get(guid), roster.get(guid));
        let agrees = match (truth, row) {
            (Some(Truth::Up(details)), Some(row)) => {
                row.state == State::Up
                    && row.is_alias == details.is_none()
                    && details.is_none_or(|details| row.lid.zip(row.name) == Some(details))
            }
            (Some(Truth::Down), Some(row)) => row.state == State::Down,
            (Some(Truth::Unseen), Some(row)) => row.state != State::Up,
            (Some(Truth::Down | Truth::Unseen), None) => true,
            (Some(Truth::Up(_)), None) | (None, _) => false,
        };
        if !agrees || row.is_some_and(|row| row.prefix != *prefix) {
            return Err(format!(
                "at {at:?} {guid} is {truth:?}, but the roster has {row:?}"
            ));
        }
    }
    Ok(())
}

fn prompt_after_gap(trace: &Trace) -> Result<(), String> {
    let gaps = trace
        .events
        .iter()
        .filter(|emitted| matches!(emitted.event.kind, EventKind::Gap(_)));
    let since_last_step = trace.healed - super::schedule::MAX_FLIGHT;
    match gaps
        .map(|emitted| emitted.at)
        .find(|&at| at >= since_last_step)
    {
        Some(gap) => right_from(trace, gap.max(trace.quiet) + GRACE),
        None => match samples_from(trace, trace.quiet + GRACE).find(|sample| !sample.synced) {
            Some(sample) => Err(format!("not synced at {:?}", sample.at)),
            None => Ok(()),
        },
    }
}

/// A new port's arrival is held back for up to a second, to learn its name. So it is a
/// difference that lasts through three samples that counts, and any at all at the end.
fn replay(trace: &Trace) -> Result<(), String> {
    let (mut copy, mut replayed) = (BTreeMap::new(), 0);
    let mut differing = BTreeMap::<Guid, u32>::new();
    for (nth, sample) in (1..).zip(&trace.samples) {
        copy.extend(
            trace.events[replayed..sample.events]
                .iter()
                .filter_map(|emitted| row(&emitted.event)),
        );
        replayed = sample.events;
        let comparable = sample.synced && !sample.reader_is_blocked;
        let guids = copy.keys().chain(sample.roster.keys());
        let differ = guids.filter(|guid| comparable && copy.get(guid) != sample.roster.get(guid));
        differing = differ
            .map(|guid| (*guid, differing.get(guid).unwrap_or(&0) + 1))
            .collect();

        let limit = if nth == trace.samples.len() { 1 } else { 3 };
        if let Some((guid, _)) = differing.iter().find(|(_, samples)| **samples >= limit) {
            let (at, events, roster) = (sample.at, copy.get(guid), sample.roster.get(guid));
            return Err(format!(
                "at {at:?} events give {guid} {events:?}, the roster {roster:?}"
            ));
        }
    }
    Ok(())
}

fn budget(requests: &[Duration]) -> Result<(), String> {
    // In microseconds' worth: a request costs 2,500, and the bucket holds 128 of them.
    let (mut debt, mut last) = (0, Duration::ZERO);
    for &at in requests {
        debt = u128::saturating_sub(debt, (at - last).as_micros()) + 2500;
        last = at;
        if debt > 128 * 2500 {
            return Err(format!("too many requests by {at:?}"));
        }
    }
    Ok(())
}

/// Each of two clients reads its port once a second, and now and then has a timer.
fn no_busy_loop(trace: &Trace) -> Result<(), String> {
    let idle: Vec<_> = samples_from(trace, trace.quiet + GRACE).collect();
    let wakeups = idle[idle.len() - 1].wakeups - idle[0].wakeups;
    match wakeups <= 5 * idle.len() as u64 {
        true => Ok(()),
        false => Err(format!("{wakeups} wakeups in {} idle seconds", idle.len())),
    }
}
