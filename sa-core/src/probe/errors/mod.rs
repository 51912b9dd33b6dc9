//! Rounds in which the error counters at both ends of every cable are read.
//!
//! A round visits each switch and adapter. A switch is asked for the sum over its ports, and for
//! single ports only if that has changed or is stuck. Counters are never reset.

mod schedule;
mod totals;

use core::time::Duration;

use schedule::Schedule;
pub use totals::{CounterSlot, PortCounterSlot};

use super::Prober;
use super::counters::{Asker, BACKGROUND_WINDOW, Get, Reader};
use crate::event::{ErrorReading, EventKind};
use crate::id::Guid;
use crate::memory::{Table, entry};
use crate::roster::Slot;
use crate::schedule::Tick;
use crate::time::Instant;
use crate::topology::{CableSlot, Known};
use crate::wire::performance::{ALL_PORTS, Answer, Errors, Probe, Response, Support};

/// How often a Get is sent before its node is left until the next round.
const TRIES: u8 = 3;

/// The Gets that have ended since the last tick: each one's node, its answer, and the time.
#[derive(Debug, Default)]
pub(super) struct Ended(heapless::Vec<(Guid, Option<Answer>, Instant), BACKGROUND_WINDOW>);

impl Ended {
    pub(super) fn push(&mut self, now: Instant, get: &Get, response: Option<Response<'_>>) {
        let answer = response.map(|response| response.answer(get.probe));
        // Each visit has one Get open at most.
        let _has_room = self.0.push((get.node, answer, now));
    }
}

/// The reading of one switch or adapter.
#[derive(Clone, Copy, Debug)]
struct Visit {
    node: Guid,
    step: Step,
    /// The Gets in a row that it has not answered.
    failures: u8,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    /// The adapter at the far end of the cable in this slot.
    Adapter(usize),
    Sum,
    /// The switch's port in this slot.
    Port(usize),
}

#[derive(Debug)]
pub(crate) struct ErrorRounds<S, N> {
    switch_ports: S,
    nodes: N,
    /// `None` while no counters are wanted.
    schedule: Option<Schedule>,
    visits: heapless::Vec<Visit, BACKGROUND_WINDOW>,
    /// The events that the caller has yet to take. No Get is sent while there are any.
    readings: heapless::Deque<ErrorReading, BACKGROUND_WINDOW>,
    /// How many rounds have ended, and had all their events taken.
    pub(crate) completed: u64,
}

impl<S: Table<CounterSlot>, N: Table<PortCounterSlot>> ErrorRounds<S, N> {
    pub(crate) fn new(switch_ports: S, nodes: N) -> Self {
        Self {
            switch_ports,
            nodes,
            schedule: None,
            visits: heapless::Vec::new(),
            readings: heapless::Deque::new(),
            completed: 0,
        }
    }

    pub(crate) fn configure(&mut self, interval: Option<Duration>) {
        match (&mut self.schedule, interval) {
            (Some(schedule), Some(interval)) => schedule.interval = interval,
            (None, None) => {}
            _ => {
                self.switch_ports.slots_mut().fill(CounterSlot::default());
                self.nodes.slots_mut().fill(PortCounterSlot::default());
                self.visits.clear();
                self.readings.clear();
                self.schedule = interval.map(Schedule::new);
            }
        }
    }

    /// Goes on with the rounds of `other`. Each keeps its own count of them.
    pub(crate) fn take_over(&mut self, other: &mut Self) {
        core::mem::swap(self, other);
        core::mem::swap(&mut self.completed, &mut other.completed);
    }

    /// Takes an event of the roster or the topology as it is emitted.
    pub(crate) fn handle_event(
        &mut self,
        now: Instant,
        kind: &EventKind,
        known: &Known<'_, impl Table<CableSlot>, impl Table<Slot>>,
    ) {
        match *kind {
            _ if self.schedule.is_none() => {}
            EventKind::PortUp(port) => {
                if let Some(node) = self.node_mut(port.gid.guid(), known) {
                    (node.up_at, node.support, node.is_silent) = (now, None, false);
                }
            }
            EventKind::CableUp(cable) | EventKind::CableRow(cable, true) => {
                for (near, far) in [(cable.switch, cable.peer), (cable.peer, cable.switch)] {
                    let end = match known.cables.find(near, far) {
                        Some(at) => entry(&mut self.switch_ports, at),
                        None => self
                            .node_mut(near.guid, known)
                            .map(|node| &mut node.counters),
                    };
                    end.into_iter().for_each(CounterSlot::interrupt);
                }
            }
            _ => {}
        }
    }

    pub(crate) fn poll_event(&mut self) -> Option<EventKind> {
        self.readings.pop_front().map(EventKind::CableCounters)
    }

    pub(crate) fn advance(
        &mut self,
        tick: &mut Tick,
        prober: &mut Prober,
        known: &Known<'_, impl Table<CableSlot>, impl Table<Slot>>,
    ) {
        for (node, answer, at) in core::mem::take(&mut prober.ended_errors).0 {
            if let Some(index) = self.visits.iter().position(|visit| visit.node == node) {
                let visit = self.visits.swap_remove(index);
                let next = self.handle_answer(at, visit, answer, known);
                self.visits.extend(next);
            }
        }
        if !self.readings.is_empty() {
            return;
        }
        let reader = &mut prober.reader;
        for visit in core::mem::take(&mut self.visits) {
            self.ask(visit, reader, known);
        }
        while !self.visits.is_full()
            && let Some(visit) = self.next_visit(tick, known)
        {
            if let Some(step) = self.skip_missing_sum(visit.node, visit.step, known) {
                self.ask(Visit { step, ..visit }, reader, known);
            }
        }
    }

    /// The next node that the round has come to. A round ends here too, once all are done.
    fn next_visit(
        &mut self,
        tick: &mut Tick,
        known: &Known<'_, impl Table<CableSlot>, impl Table<Slot>>,
    ) -> Option<Visit> {
        let (schedule, slots) = (self.schedule.as_mut()?, known.cables.all());
        if slots.is_empty() {
            return None;
        }
        loop {
            schedule.begin_if_due(tick);
            // Each slot has two turns: for its switch, and for its far end.
            let turn = schedule.cursor?;
            let (at, is_far) = (turn / 2, turn % 2 == 1);
            let Some(slot) = slots.get(at) else {
                if !self.visits.is_empty() {
                    return None;
                }
                schedule.cursor = None;
                self.completed += 1;
                continue;
            };
            let is_first_of_switch = || {
                let first = known.cables.of(slot.switch).map(|(at, _)| at).min();
                first == Some(at)
            };
            let next = match is_far {
                false => is_first_of_switch().then_some((slot.switch, Step::Sum)),
                true => (slot.is_up && !slot.leads_to_switch())
                    .then_some((slot.peer, Step::Adapter(at))),
            };
            if next.is_some() && !schedule.has_reached(tick, at, slots.len()) {
                return None;
            }
            schedule.cursor = Some(turn + 1);
            // An adapter that has been moved has two cables for a moment.
            if let Some((node, step)) = next
                && self.visits.iter().all(|visit| visit.node != node)
            {
                return Some(Visit {
                    node,
                    step,
                    failures: 0,
                });
            }
        }
    }

    /// Sends a visit's Get unless it is open, and keeps the visit unless it is over.
    fn ask(
        &mut self,
        visit: Visit,
        reader: &mut Reader,
        known: &Known<'_, impl Table<CableSlot>, impl Table<Slot>>,
    ) {
        // The reader forgets its Gets in a gap, so it alone knows which are open.
        let is_open = reader.count(|get| get.asker == Asker::Errors && get.node == visit.node) > 0;
        if !is_open && reader.has_room(Asker::Errors) {
            let Some(get) = self.get_for(visit, known) else {
                return;
            };
            reader.ask(get);
        }
        let _has_room = self.visits.push(visit);
    }

    fn get_for(
        &mut self,
        visit: Visit,
        known: &Known<'_, impl Table<CableSlot>, impl Table<Slot>>,
    ) -> Option<Get> {
        let lid = known.roster.live_lid(visit.node)?;
        let name = known.roster.get(visit.node)?.0.name;
        // It is a part of its switch, and has no agent.
        if name.is_some_and(|name| name.is_aggregation_node()) {
            return None;
        }
        let port = match visit.step {
            Step::Adapter(at) => known.cables.all().get(at)?.peer_port,
            Step::Sum => ALL_PORTS,
            Step::Port(at) => known.cables.all().get(at)?.port,
        };
        let probe = match self.node_mut(visit.node, known)?.support {
            None => Probe::Alive,
            Some(support) if support.has_wide_errors => Probe::Extended(port),
            Some(_) => Probe::Counters(port),
        };
        Some(Get {
            asker: Asker::Errors,
            node: visit.node,
            lid,
            probe,
            tag: 0,
        })
    }

    /// Takes the end of a visit's Get. Returns the visit unless it is over.
    fn handle_answer(
        &mut self,
        now: Instant,
        visit: Visit,
        answer: Option<Answer>,
        known: &Known<'_, impl Table<CableSlot>, impl Table<Slot>>,
    ) -> Option<Visit> {
        let node = self.node_mut(visit.node, known)?;
        let Some(answer) = answer else {
            let failures = visit.failures + 1;
            node.is_silent |= failures == TRIES;
            return (!node.is_silent).then_some(Visit { failures, ..visit });
        };
        node.is_silent = false;
        let step = match (answer, visit.step, &mut node.support) {
            (Answer::Errors(sum), Step::Sum, _) => {
                let is_same = node.counters.update_sum(now, sum);
                self.handle_sum(now, visit.node, (sum, is_same), known);
                self.next_port(visit.node, 0, known)?
            }
            (Answer::Errors(errors), Step::Adapter(at) | Step::Port(at), _) => {
                self.handle_errors(now, visit, (at, errors), known);
                self.step_after(visit, known)?
            }
            (Answer::Support(said), step, support) => {
                *support = Some(said);
                step
            }
            // What it refuses is done without, until it returns.
            (Answer::Refused, step, Some(support)) if support.has_wide_errors => {
                support.has_wide_errors = false;
                step
            }
            (Answer::Refused, Step::Sum, Some(support)) => {
                support.has_sum = false;
                Step::Sum
            }
            (Answer::Refused, step, support @ None) => {
                *support = Some(Support::default());
                step
            }
            (Answer::Refused, ..) => self.step_after(visit, known)?,
        };
        Some(Visit {
            step: self.skip_missing_sum(visit.node, step, known)?,
            failures: 0,
            ..visit
        })
    }

    /// For a switch that gives no sum, every port is read instead.
    fn skip_missing_sum(
        &mut self,
        node: Guid,
        step: Step,
        known: &Known<'_, impl Table<CableSlot>, impl Table<Slot>>,
    ) -> Option<Step> {
        let support = self.node_mut(node, known)?.support;
        if !matches!(step, Step::Sum) || support.is_none_or(|support| support.has_sum) {
            return Some(step);
        }
        for (at, _) in known.cables.of(node) {
            if let Some(end) = entry(&mut self.switch_ports, at) {
                end.is_outdated = true;
            }
        }
        self.next_port(node, 0, known)
    }

    /// Marks the ports that the sum leaves in doubt.
    fn handle_sum(
        &mut self,
        now: Instant,
        switch: Guid,
        (sum, is_same): (Errors, bool),
        known: &Known<'_, impl Table<CableSlot>, impl Table<Slot>>,
    ) {
        for (at, slot) in known.cables.of(switch) {
            let up_at = self.up_at(slot, known);
            let Some(end) = entry(&mut self.switch_ports, at) else {
                continue;
            };
            if sum.is_zero() && end.is_zero() {
                let _no_news = end.update(now, sum, up_at, (slot.cable(), false));
            } else if is_same && !end.is_outdated && end.is_since(up_at) {
                end.confirm(now);
            } else {
                end.is_outdated = true;
            }
        }
    }

    fn handle_errors(
        &mut self,
        now: Instant,
        visit: Visit,
        (at, errors): (usize, Errors),
        known: &Known<'_, impl Table<CableSlot>, impl Table<Slot>>,
    ) {
        let Some(slot) = known.cables.all().get(at) else {
            return;
        };
        let (cable, up_at) = (slot.cable(), self.up_at(slot, known));
        let (end, counters) = match visit.step {
            Step::Port(_) => (slot.near(), entry(&mut self.switch_ports, at)),
            _ => {
                let node = self.node_mut(visit.node, known);
                (slot.far(), node.map(|node| &mut node.counters))
            }
        };
        // The slot may have been given to another cable meanwhile.
        let reading = counters
            .filter(|_| end.guid == visit.node)
            .and_then(|counters| counters.update(now, errors, up_at, (cable, end == cable.peer)));
        if let Some(reading) = reading {
            // No more Gets are open than the queue holds.
            let _has_room = self.readings.push_back(reading);
        }
    }

    fn step_after(
        &self,
        visit: Visit,
        known: &Known<'_, impl Table<CableSlot>, impl Table<Slot>>,
    ) -> Option<Step> {
        match visit.step {
            Step::Port(at) => self.next_port(visit.node, at + 1, known),
            _ => None,
        }
    }

    /// The switch's first port from slot `start` on that is to be read.
    fn next_port(
        &self,
        switch: Guid,
        start: usize,
        known: &Known<'_, impl Table<CableSlot>, impl Table<Slot>>,
    ) -> Option<Step> {
        let is_outdated = |at| {
            let end: Option<&CounterSlot> = self.switch_ports.slots().get(at);
            end.is_some_and(|end| end.is_outdated)
        };
        let slots = known.cables.of(switch);
        let wanted = slots.filter(|&(at, slot)| at >= start && slot.is_up && is_outdated(at));
        wanted.map(|(at, _)| at).min().map(Step::Port)
    }

    /// When a port at either end of a cable last came up.
    fn up_at(
        &self,
        slot: &CableSlot,
        known: &Known<'_, impl Table<CableSlot>, impl Table<Slot>>,
    ) -> Instant {
        let node = |guid| self.nodes.slots().get(known.roster.index_of(guid)?);
        let ends = [slot.switch, slot.peer].into_iter().filter_map(node);
        ends.map(|node| node.up_at).max().unwrap_or_default()
    }

    fn node_mut(
        &mut self,
        node: Guid,
        known: &Known<'_, impl Table<CableSlot>, impl Table<Slot>>,
    ) -> Option<&mut PortCounterSlot> {
        entry(&mut self.nodes, known.roster.index_of(node)?)
    }
}
