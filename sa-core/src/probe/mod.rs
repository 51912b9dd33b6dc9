//! Early warning: asks ports directly, instead of waiting for the SM's sweep.
//!
//! Trap 128 comes within milliseconds of a link's change, but names only the switch. We ask
//! that switch's end ports, and suspect those that stay silent while their neighbours answer.

mod counters;
mod rerouting;
mod round;
mod suspects;

use core::time::Duration;

use counters::Counters;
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

/// When to ask ports directly. The default is never.
///
/// It needs [`Interest::TOPOLOGY`](crate::filter::Interest::TOPOLOGY). Nothing is asked during a
/// gap, or from a limited member of the default partition, which most ports would not answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Probing {
    /// Ask a switch's end ports when it reports a change, and read its counters.
    pub early_warning: bool,
    /// Ask the listed ports this often, but no more often than [`MIN_HEARTBEAT`].
    pub heartbeat: Option<Duration>,
    /// Leave alone the end ports that are not listed.
    pub only_listed: bool,
    /// The least that a port is given to answer each of three questions. It is never
    /// less than [`PROBE_FLOOR`].
    pub floor: Duration,
}

impl Default for Probing {
    fn default() -> Self {
        Self {
            early_warning: false,
            heartbeat: None,
            only_listed: false,
            floor: PROBE_FLOOR,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reason {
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
    counters: Counters,
    heartbeat_at: Instant,
    /// How far through the cables the heartbeat under way has got.
    heartbeat_cursor: Option<usize>,
    budget: Budget,
    /// The upper half of our TIDs, and the last lower half.
    tid: (u32, u32),
    pub(crate) sent: u64,
}

/// What the prober works on.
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
            counters: Counters::default(),
            heartbeat_at: Instant::ZERO,
            heartbeat_cursor: None,
            budget: Budget::new(PROBE_BURST, PROBES_PER_SECOND),
            tid: (seed as u32, 0),
            sent: 0,
        }
    }

    pub(crate) fn is_on(&self) -> bool {
        self.settings.early_warning || self.settings.heartbeat.is_some()
    }

    pub(crate) fn configure(
        &mut self,
        settings: Probing,
        context: ProbeContext<'_, impl Table<Slot>, impl Table<CableSlot>>,
    ) {
        let begins = settings.early_warning && !self.settings.early_warning;
        self.settings = settings;
        if !self.is_on() {
            self.reset(context.roster, context.outbox);
        } else if begins {
            self.counters.request(None, &mut context.topology.cables);
        }
    }

    /// Stops asking, and clears every suspect.
    pub(crate) fn reset(&mut self, roster: &Roster<impl Table<Slot>>, outbox: &mut Outbox) {
        self.rounds.clear();
        self.suspects.clear_all(roster, outbox);
        (self.counters, self.heartbeat_cursor) = (Counters::default(), None);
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
            self.counters.request(findings.switch, &mut topology.cables);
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
        self.advance_rounds(tick, &mut context);
        while !self.rounds.is_full()
            && let Some(switch) = self.rerouting.next_switch(now)
        {
            if self.settings.early_warning {
                // A round that began before this change may have heard from its victim.
                self.rounds.retain(|round| round.switch != switch);
                self.begin_round(now, switch, Reason::Trap, &context);
            }
        }
        if let Some(interval) = self.settings.heartbeat {
            self.advance_heartbeat(tick, interval.max(MIN_HEARTBEAT), &context);
        }
        // Once more, for the deadlines of the new ones.
        self.advance_rounds(tick, &mut context);
        self.suspects.advance(tick, context.roster, context.outbox);
        // Omni-Path's counters are of another form, which needs a management node's rights.
        if context.port.dialect == Dialect::InfiniBand {
            self.counters
                .advance(tick, &mut context.topology.cables, context.roster);
        }
    }

    fn advance_rounds(
        &mut self,
        tick: &mut Tick,
        context: &mut ProbeContext<'_, impl Table<Slot>, impl Table<CableSlot>>,
    ) {
        let is_rerouting = self.rerouting.is_under_way(tick.now);
        self.rounds.retain_mut(|round| {
            if is_rerouting && context.topology.our_switch() != Some(round.switch) {
                return false;
            }
            let verdict = round.advance(tick);
            for (guid, socket) in round
                .silent()
                .filter(|_| verdict == Some(Verdict::Suspects))
            {
                if let Some(((port, _), lid)) =
                    context.roster.get(guid).zip(context.roster.live_lid(guid))
                {
                    self.suspects
                        .add(tick.now, port, lid, socket, context.outbox);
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
            let speaks_for_switch = cables
                .of(switch)
                .next()
                .is_some_and(|(first, _)| first == at);
            if speaks_for_switch && self.rounds.iter().all(|round| round.switch != switch) {
                self.begin_round(tick.now, switch, Reason::Heartbeat, context);
            }
        }
    }

    fn begin_round(
        &mut self,
        now: Instant,
        switch: Guid,
        reason: Reason,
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
        // What goes to the ports of our own switch crosses no other.
        let is_ours = topology.our_switch() == Some(switch);
        let is_wanted = |guid: Guid| match reason {
            Reason::Heartbeat => roster.is_listed(guid),
            Reason::Trap => {
                !roster.is_mute(guid) && (!self.settings.only_listed || roster.is_listed(guid))
            }
        };
        let peers = topology.cables.of(switch).filter_map(|(_, slot)| {
            let is_asked = match slot.leads_to_switch() {
                true => !is_ours,
                false => {
                    slot.peer != port.gid.guid()
                        && is_wanted(slot.peer)
                        && !self.suspects.contains(slot.peer)
                }
            };
            let lid = roster
                .live_lid(slot.peer)
                .filter(|_| slot.is_up && is_asked)?;
            Some(Peer::new(slot.peer, lid, slot.port, slot.leads_to_switch()))
        });
        if let Some(round) = Round::new(
            now,
            (switch, lid),
            peers,
            self.settings.floor.max(PROBE_FLOOR),
        ) {
            let asks_all = reason == Reason::Trap && !self.settings.only_listed;
            let _has_room = self.rounds.push(if asks_all {
                round.among_neighbours()
            } else {
                round
            });
        }
    }

    /// When [`transmit`](Self::transmit) will next have something.
    pub(crate) fn transmit_at(&self) -> Option<Instant> {
        let is_sending = self.rounds.iter().any(Round::is_sending)
            || self.suspects.is_sending()
            || self.counters.is_sending();
        is_sending.then(|| self.budget.ready_at())
    }

    pub(crate) fn transmit(
        &mut self,
        now: Instant,
        port: &PortState,
        buf: &mut MadBuf,
    ) -> Option<Address> {
        self.transmit_at().filter(|_| self.budget.spend(now))?;
        self.tid.1 = self.tid.1.wrapping_add(1);
        let tid = u64::from(self.tid.0) << 32 | u64::from(self.tid.1);
        let alive = match self.rounds.iter_mut().find(|round| round.is_sending()) {
            Some(round) => Some(round.next_to_ask(now, tid)),
            None => self.suspects.next_to_ask(),
        };
        let ((guid, lid), question) = match alive {
            Some(to) => (to, Probe::Alive),
            None => self
                .counters
                .next_to_ask(tid)
                .map(|(to, socket)| (to, Probe::Counters(socket)))?,
        };
        self.sent += 1;
        question.encode(port.dialect, tid, buf);
        Some(port.peer_address(guid, lid))
    }

    /// Takes a port's answer. Says whether it was to a question of ours.
    pub(crate) fn handle_answer(
        &mut self,
        now: Instant,
        from: &Address,
        answer: Response,
        context: ProbeContext<'_, impl Table<Slot>, impl Table<CableSlot>>,
    ) -> bool {
        if answer.tid >> 32 != self.tid.0.into() {
            return false;
        }
        // A completion holds only 16 bits of the sender's LID.
        let is_from = |lid: Lid| lid.0 as u16 == from.lid.0 as u16;
        self.rounds
            .iter_mut()
            .for_each(|round| round.handle_answer(now, answer.tid, is_from));
        self.suspects.handle_answer(is_from);
        self.counters.handle_answer(
            answer.tid,
            answer.link_downed,
            &mut context.topology.cables,
            context.outbox,
        );
        true
    }
}
