//! Early warning: probes ports directly, instead of waiting for the SM's sweep.
//!
//! Trap 128 comes within milliseconds of a link's change, but names only the switch (OpenSM
//! forwards it at once: `osm_trap_rcv.c`). We probe that switch's end ports, and suspect those that
//! stay silent while their neighbours answer.

mod bounces;
mod counters;
mod errors;
mod rerouting;
mod round;
mod suspects;

use core::time::Duration;

use bounces::Bounces;
use counters::{Asker, Get, Reader};
pub(crate) use errors::ErrorRounds;
pub use errors::{CounterSlot, PortCounterSlot};
use rerouting::Rerouting;
use round::{Peer, Round, Verdict};
use suspects::Suspects;

use crate::id::{Guid, Lid};
use crate::limits::{MIN_HEARTBEAT, PROBE_BURST, PROBE_FLOOR, PROBES_PER_SECOND};
use crate::memory::Table;
use crate::outbox::Outbox;
use crate::port::{Address, PortState};
use crate::roster::{Roster, Slot};
use crate::schedule::Tick;
use crate::time::Instant;
use crate::topology::{CableSlot, Findings, Topology};
use crate::transaction::Budget;
use crate::wire::performance::{Probe, Response};
use crate::wire::{Dialect, MadBuf};

/// When to probe ports directly. The default is never.
///
/// It needs [`Interest::TOPOLOGY`](crate::filter::Interest::TOPOLOGY). Nothing is sent during a
/// gap, or from a limited member of the default partition, which most ports would not answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Probing {
    /// Probe a switch's end ports when it reports a change, and read its counters.
    pub early_warning: bool,
    /// Probe the listed ports this often, but no more often than [`MIN_HEARTBEAT`].
    pub heartbeat: Option<Duration>,
    /// Probe only the end ports that are listed.
    pub only_listed: bool,
    /// The shortest time that a port is given to answer each of three probes. It is never less than
    /// [`PROBE_FLOOR`].
    pub floor: Duration,
    /// Read the error counters at both ends of every cable this often, but no more often than
    /// [`MIN_COUNTER_INTERVAL`](crate::limits::MIN_COUNTER_INTERVAL). Not on Omni-Path.
    pub counters: Option<Duration>,
}

impl Default for Probing {
    fn default() -> Self {
        Self {
            early_warning: false,
            heartbeat: None,
            only_listed: false,
            floor: PROBE_FLOOR,
            counters: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Trigger {
    Trap,
    Heartbeat,
}

#[derive(Debug)]
pub(crate) struct Prober {
    settings: Probing,
    /// While it is full, further switches wait.
    rounds: heapless::Vec<Round, 8>,
    rerouting: Rerouting,
    suspects: Suspects,
    reader: Reader,
    bounces: Bounces,
    ended_errors: errors::Ended,
    heartbeat_at: Instant,
    /// The index of the next cable for the heartbeat in progress.
    heartbeat_cursor: Option<usize>,
    budget: Budget,
    /// The upper half of all our TIDs.
    tid_high: u32,
    /// The lower half of the last TID that was sent.
    tid_low: u32,
    pub(crate) sent: u64,
}

/// The parts of the client that the prober reads and updates.
#[derive(Debug)]
pub(crate) struct ProbeContext<'a, P, C> {
    pub(crate) port: &'a PortState,
    pub(crate) roster: &'a mut Roster<P>,
    pub(crate) topology: &'a mut Topology<C>,
    pub(crate) outbox: &'a mut Outbox,
}

impl Prober {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            settings: Probing::default(),
            rounds: heapless::Vec::new(),
            rerouting: Rerouting::default(),
            suspects: Suspects::default(),
            reader: Reader::new(),
            bounces: Bounces::default(),
            ended_errors: errors::Ended::default(),
            heartbeat_at: Instant::ZERO,
            heartbeat_cursor: None,
            budget: Budget::new(PROBE_BURST, PROBES_PER_SECOND),
            tid_high: seed as u32,
            tid_low: 0,
            sent: 0,
        }
    }

    pub(crate) fn is_on(&self) -> bool {
        self.settings.early_warning
            || self.settings.heartbeat.is_some()
            || self.settings.counters.is_some()
    }

    pub(crate) fn configure(
        &mut self,
        settings: Probing,
        context: ProbeContext<'_, impl Table<Slot>, impl Table<CableSlot>>,
    ) {
        let is_enabling = settings.early_warning && !self.settings.early_warning;
        self.settings = settings;
        if !self.is_on() {
            self.reset(context.roster, context.outbox);
        } else if is_enabling {
            self.bounces.request(None, &mut context.topology.cables);
        }
    }

    /// Stops probing, and clears every suspect.
    pub(crate) fn reset(&mut self, roster: &Roster<impl Table<Slot>>, outbox: &mut Outbox) {
        self.rounds.clear();
        self.suspects.clear_all(roster, outbox);
        self.reader.reset();
        self.ended_errors = errors::Ended::default();
        (self.bounces, self.heartbeat_cursor) = (Bounces::default(), None);
    }

    pub(crate) fn handle_trap(
        &mut self,
        now: Instant,
        switch: Option<Guid>,
        topology: &Topology<impl Table<CableSlot>>,
    ) {
        if self.is_on() {
            self.rerouting.handle_trap(now, switch, &topology.cables);
        }
    }

    pub(crate) fn handle_findings(
        &mut self,
        now: Instant,
        findings: &Findings,
        topology: &mut Topology<impl Table<CableSlot>>,
    ) {
        self.rerouting.handle_findings(now, findings);
        if self.settings.early_warning {
            self.bounces.request(findings.switch, &mut topology.cables);
        }
    }

    pub(crate) fn handle_death(&mut self, guid: Guid) {
        self.suspects.confirm(guid);
    }

    pub(crate) fn advance(
        &mut self,
        tick: &mut Tick,
        mut context: ProbeContext<'_, impl Table<Slot>, impl Table<CableSlot>>,
    ) {
        let now = tick.now;
        self.reader.fit_to(context.port.receives);
        while let Some(get) = self.reader.take_overdue(tick) {
            self.handle_reading(now, get, None, &mut context);
        }
        self.advance_rounds(tick, &mut context);
        while !self.rounds.is_full()
            && let Some(switch) = self.rerouting.next_switch(now)
        {
            if self.settings.early_warning {
                // Restart the switch's round: the failed port may have answered it before failing.
                self.rounds.retain(|round| round.switch != switch);
                self.start_round(now, switch, Trigger::Trap, &context);
            }
        }
        if let Some(interval) = self.settings.heartbeat {
            self.advance_heartbeat(tick, interval.max(MIN_HEARTBEAT), &context);
        }
        // Advance again, to register the deadlines of the new rounds.
        self.advance_rounds(tick, &mut context);
        self.suspects.advance(tick, context.roster, context.outbox);
        // Omni-Path's counters have another layout, and only a management node may read them.
        if context.port.dialect == Dialect::InfiniBand {
            self.bounces.advance(
                &mut self.reader,
                &mut context.topology.cables,
                context.roster,
            );
        }
    }

    fn advance_rounds(
        &mut self,
        tick: &mut Tick,
        context: &mut ProbeContext<'_, impl Table<Slot>, impl Table<CableSlot>>,
    ) {
        let is_rerouting = self.rerouting.is_in_progress(tick.now);
        self.rounds.retain_mut(|round| {
            if is_rerouting && context.topology.our_switch() != Some(round.switch) {
                return false;
            }
            let verdict = round.advance(tick);
            for (guid, switch_port) in round
                .silent()
                .filter(|_| verdict == Some(Verdict::Suspects))
            {
                if let Some(((port, _), lid)) =
                    context.roster.get(guid).zip(context.roster.live_lid(guid))
                {
                    self.suspects
                        .add(tick.now, port, lid, switch_port, context.outbox);
                }
            }
            verdict.is_none()
        });
    }

    fn advance_heartbeat(
        &mut self,
        tick: &mut Tick,
        interval: Duration,
        context: &ProbeContext<'_, impl Table<Slot>, impl Table<CableSlot>>,
    ) {
        if tick.repeat(&mut self.heartbeat_at, || interval) {
            self.heartbeat_cursor.get_or_insert(0);
        }
        let cables = &context.topology.cables;
        while let Some(at) = self.heartbeat_cursor.filter(|_| !self.rounds.is_full()) {
            let Some(switch) = cables.all().get(at).map(|slot| slot.switch) else {
                self.heartbeat_cursor = None;
                return;
            };
            self.heartbeat_cursor = Some(at + 1);
            let is_first_cable_of_switch = cables
                .of(switch)
                .next()
                .is_some_and(|(first, _)| first == at);
            if is_first_cable_of_switch && self.rounds.iter().all(|round| round.switch != switch) {
                self.start_round(tick.now, switch, Trigger::Heartbeat, context);
            }
        }
    }

    fn start_round(
        &mut self,
        now: Instant,
        switch: Guid,
        trigger: Trigger,
        context: &ProbeContext<'_, impl Table<Slot>, impl Table<CableSlot>>,
    ) {
        let ProbeContext {
            port,
            roster,
            topology,
            ..
        } = context;
        let Some(lid) = roster.live_lid(switch) else {
            return;
        };
        // Probes to the ports of our own switch cross no other switch.
        let is_ours = topology.our_switch() == Some(switch);
        let is_wanted = |guid: Guid| match trigger {
            Trigger::Heartbeat => roster.is_listed(guid),
            Trigger::Trap => {
                !roster.ignores_probes(guid)
                    && (!self.settings.only_listed || roster.is_listed(guid))
            }
        };
        let is_aggregation_node = |guid| {
            let name = roster.get(guid).and_then(|(port, _)| port.name);
            name.is_some_and(|name| name.is_aggregation_node())
        };
        let peers = topology.cables.of(switch).filter_map(|(_, slot)| {
            let should_probe = match slot.leads_to_switch() {
                true => !is_ours,
                false => {
                    slot.peer != port.gid.guid()
                        && is_wanted(slot.peer)
                        && !is_aggregation_node(slot.peer)
                        && !self.suspects.contains(slot.peer)
                }
            };
            let lid = roster
                .live_lid(slot.peer)
                .filter(|_| slot.is_up && should_probe)?;
            Some(Peer::new(slot.peer, lid, slot.port, slot.leads_to_switch()))
        });
        if let Some(round) = Round::new(
            now,
            (switch, lid),
            peers,
            self.settings.floor.max(PROBE_FLOOR),
        ) {
            let probes_all = trigger == Trigger::Trap && !self.settings.only_listed;
            let _has_room = self.rounds.push(if probes_all {
                round.require_live_neighbour()
            } else {
                round
            });
        }
    }

    /// When [`transmit`](Self::transmit) will next have something.
    pub(crate) fn transmit_at(&self) -> Option<Instant> {
        let is_sending = self.rounds.iter().any(Round::is_sending) || self.suspects.is_sending();
        let at = match is_sending {
            true => Instant::ZERO,
            false => self.reader.transmit_at()?,
        };
        Some(at.max(self.budget.ready_at()))
    }

    pub(crate) fn transmit(
        &mut self,
        now: Instant,
        port: &PortState,
        buf: &mut MadBuf,
    ) -> Option<Address> {
        self.transmit_at()
            .filter(|&at| at <= now && self.budget.spend(now))?;
        self.tid_low = self.tid_low.wrapping_add(1);
        let tid = u64::from(self.tid_high) << 32 | u64::from(self.tid_low);
        let alive = match self.rounds.iter_mut().find(|round| round.is_sending()) {
            _ if self.reader.is_urgent() => None,
            Some(round) => Some(round.next_target(now, tid)),
            None => self.suspects.next_target(),
        };
        let ((guid, lid), probe) = match alive {
            Some(to) => (to, Probe::Alive),
            None => {
                let get = self.reader.transmit(now, tid)?;
                ((get.node, get.lid), get.probe)
            }
        };
        self.sent += 1;
        probe.encode(port.dialect, tid, buf);
        Some(port.peer_address(guid, lid))
    }

    /// Handles a port's response. Returns whether its TID is one of ours.
    pub(crate) fn handle_answer(
        &mut self,
        now: Instant,
        from: &Address,
        response: Response<'_>,
        mut context: ProbeContext<'_, impl Table<Slot>, impl Table<CableSlot>>,
    ) -> bool {
        if response.tid >> 32 != self.tid_high.into() {
            return false;
        }
        // A completion holds only 16 bits of the sender's LID.
        let is_from = |lid: Lid| lid.0 as u16 == from.lid.0 as u16;
        self.rounds
            .iter_mut()
            .for_each(|round| round.handle_answer(now, response.tid, is_from));
        self.suspects.handle_answer(is_from);
        if let Some(get) = self.reader.take_answered(response.tid) {
            self.handle_reading(now, get, Some(response), &mut context);
        }
        true
    }

    /// Gives the end of a Get to its asker. `answer` is `None` after a timeout.
    fn handle_reading(
        &mut self,
        now: Instant,
        get: Get,
        answer: Option<Response<'_>>,
        context: &mut ProbeContext<'_, impl Table<Slot>, impl Table<CableSlot>>,
    ) {
        let cables = &mut context.topology.cables;
        match get.asker {
            Asker::Bounces => {
                let value = answer.and_then(|answer| answer.link_downed());
                if let Some((cable, value)) = get.cable(cables).zip(value) {
                    bounces::count(cable, value, cables, context.outbox);
                }
            }
            Asker::Scans => {}
            Asker::Errors => self.ended_errors.push(now, &get, answer),
        }
    }
}
