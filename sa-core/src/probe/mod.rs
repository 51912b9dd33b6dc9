//! Early warning: probes ports directly, instead of waiting for the SM's sweep.
//!
//! Trap 128 comes within milliseconds of a link's change, but names only the switch (OpenSM
//! forwards it at once: `osm_trap_rcv.c`). There are two ways to find the cable, and the first to
//! be sure wins: a rise in one of the switch's counters (`scans`, `losses`, `cutoff`), or a port
//! that stays silent while its neighbours answer (`silence`, `round`).

mod bounces;
mod cable_suspects;
mod counters;
mod cutoff;
mod errors;
mod losses;
mod own_link;
mod rerouting;
mod round;
mod scans;
mod silence;
mod suspects;

use core::time::Duration;

use bounces::Bounces;
use cable_suspects::CableSuspects;
use counters::{Asker, Get, Reader};
use cutoff::Cutoffs;
pub(crate) use errors::ErrorRounds;
pub use errors::{CounterSlot, PortCounterSlot};
use own_link::OwnLink;
use rerouting::Rerouting;
use round::Round;
use scans::{SAME_CHANGE, Scans};
use silence::RoundTrips;
use suspects::Suspects;

use crate::event::{Cable, End, Event};
use crate::id::{Guid, Lid};
use crate::limits::{
    MAX_PROBE_FLOOR, OMNI_PATH_PROBE_FLOOR, PROBE_BURST, PROBE_FLOOR, PROBES_PER_SECOND,
};
use crate::memory::Table;
use crate::outbox::Outbox;
use crate::port::{Address, PortState};
use crate::roster::{Roster, Slot};
use crate::schedule::Tick;
use crate::time::Instant;
use crate::topology::{CableSlot, Findings, Flags, Topology};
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
    /// Read a switch's counters when it reports a change, and probe its end ports if need be.
    pub early_warning: bool,
    /// Probe the listed ports this often, but no more often than
    /// [`MIN_HEARTBEAT`](crate::limits::MIN_HEARTBEAT).
    pub heartbeat: Option<Duration>,
    /// Probe and suspect only the end ports that are listed.
    pub only_listed: bool,
    /// The shortest time that a port is given to answer each of three probes, on InfiniBand. It is
    /// kept from [`PROBE_FLOOR`] to [`MAX_PROBE_FLOOR`]. Slow answers lengthen the waits.
    pub floor: Duration,
    /// The same on Omni-Path.
    pub omni_path_floor: Duration,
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
            omni_path_floor: OMNI_PATH_PROBE_FLOOR,
            counters: None,
        }
    }
}

impl Probing {
    fn floor_on(&self, dialect: Dialect) -> Duration {
        let floor = match dialect {
            Dialect::InfiniBand => self.floor,
            Dialect::OmniPath => self.omni_path_floor,
        };
        floor.clamp(PROBE_FLOOR, MAX_PROBE_FLOOR)
    }

    /// Sets the floor for every kind of fabric.
    pub fn set_floor(&mut self, floor: Duration) {
        (self.floor, self.omni_path_floor) = (floor, floor);
    }
}

#[derive(Debug)]
pub(crate) struct Prober {
    settings: Probing,
    /// While it is full, further switches wait.
    rounds: heapless::Vec<Round, 8>,
    rerouting: Rerouting,
    round_trips: RoundTrips,
    own_link: OwnLink,
    scans: Scans,
    cutoffs: Cutoffs,
    suspects: Suspects,
    cable_suspects: CableSuspects,
    reader: Reader,
    bounces: Bounces,
    ended_errors: errors::Ended,
    heartbeat_at: Instant,
    /// The index of the next cable for the heartbeat in progress.
    heartbeat_cursor: Option<usize>,
    budget: Budget,
    /// The upper half of all our TIDs.
    tid_high: u32,
    /// When the last probe was sent, raised as far as needed to make it unique. Its lower half is
    /// that of the TID, so each answer gives its round trip and its place in the order of probes.
    stamp: Instant,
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
            round_trips: RoundTrips::default(),
            own_link: OwnLink::default(),
            scans: Scans::default(),
            cutoffs: Cutoffs::default(),
            suspects: Suspects::default(),
            cable_suspects: CableSuspects::default(),
            reader: Reader::new(),
            bounces: Bounces::default(),
            ended_errors: errors::Ended::default(),
            heartbeat_at: Instant::ZERO,
            heartbeat_cursor: None,
            budget: Budget::new(PROBE_BURST, PROBES_PER_SECOND),
            tid_high: seed as u32,
            stamp: Instant::ZERO,
            sent: 0,
        }
    }

    pub(crate) fn is_on(&self) -> bool {
        self.settings.early_warning
            || self.settings.heartbeat.is_some()
            || self.settings.counters.is_some()
    }

    /// Whether our own link loses so many packets that no port is suspected for its silence.
    pub(crate) fn is_link_lossy(&self) -> bool {
        self.own_link.is_lossy()
    }

    pub(crate) fn configure(&mut self, settings: Probing) {
        if settings.early_warning && !self.settings.early_warning {
            self.bounces = Bounces::default();
        }
        self.settings = settings;
        if !self.is_on() {
            self.reset();
            self.own_link = OwnLink::default();
        }
    }

    /// Stops probing, and clears every suspect.
    pub(crate) fn reset(&mut self) {
        self.rounds.clear();
        self.own_link.reset();
        self.scans.reset();
        self.cutoffs.reset();
        self.suspects.clear_all();
        self.cable_suspects.clear_all();
        self.reader.reset();
        self.ended_errors = errors::Ended::default();
        (self.bounces, self.heartbeat_cursor) = (Bounces::default(), None);
    }

    /// Takes the suspects of `other` along with its roster, to report that they are cleared.
    pub(crate) fn inherit(&mut self, other: &mut Self) {
        core::mem::swap(&mut self.suspects, &mut other.suspects);
        core::mem::swap(&mut self.cable_suspects, &mut other.cable_suspects);
    }

    pub(crate) fn handle_trap(
        &mut self,
        now: Instant,
        switch: Option<Guid>,
        dialect: Dialect,
        topology: &Topology<impl Table<CableSlot>>,
    ) {
        if self.is_on() {
            self.rerouting.handle_trap(now, switch, &topology.cables);
        }
        if let Some(switch) = switch
            && self.settings.early_warning
            && dialect == Dialect::InfiniBand
        {
            self.scans.handle_trap(now, switch);
        }
    }

    pub(crate) fn handle_findings(
        &mut self,
        now: Instant,
        findings: &Findings,
        topology: &mut Topology<impl Table<CableSlot>>,
    ) {
        self.rerouting.handle_findings(now, findings);
        let cables = &mut topology.cables;
        let is_listed = |end: End| {
            let is_listed = |slot: &CableSlot| {
                slot.port == end.port && slot.is_up && !slot.flags.contains(Flags::MISSING)
            };
            findings.switch.is_none_or(|switch| switch == end.guid)
                && cables.of(end.guid).any(|(_, slot)| is_listed(slot))
        };
        self.cable_suspects.handle_table(now, is_listed);
        self.suspects.handle_table(now, is_listed);
        if self.settings.early_warning {
            self.bounces.request(findings.switch, cables);
        }
    }

    pub(crate) fn handle_death(
        &mut self,
        guid: Guid,
        topology: &mut Topology<impl Table<CableSlot>>,
    ) {
        self.suspects.confirm(guid);
        // If it is a switch, what it counts until it returns would look new.
        let cables = &mut topology.cables;
        cables.update(Some(guid), |slot| slot.baseline = CableSlot::NO_BASELINE);
    }

    pub(crate) fn handle_cable_down(&mut self, cable: Cable) {
        self.cable_suspects.confirm(cable);
    }

    /// The next suspect that is cleared. These come before all other events, and so before a gap.
    pub(crate) fn poll_cleared(&mut self, roster: &Roster<impl Table<Slot>>) -> Option<Event> {
        let port = self.suspects.poll_cleared(roster);
        port.or_else(|| self.cable_suspects.poll_cleared())
    }

    /// The next new suspect. These come after the states of ports and cables have been reported.
    pub(crate) fn poll_suspect(&mut self, roster: &Roster<impl Table<Slot>>) -> Option<Event> {
        let cable = self.cable_suspects.poll_new();
        cable.or_else(|| self.suspects.poll_new(roster))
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
        if self.settings.early_warning {
            self.bounces.start(&mut context.topology.cables);
        }
        self.advance_scans(tick, &mut context);
        self.advance_silence(tick, &context);
        self.suspects.advance(tick, context.roster);
        self.cable_suspects.advance(tick, &mut self.reader);
        // Omni-Path's counters have another layout, and only a management node may read them.
        if context.port.dialect == Dialect::InfiniBand {
            self.bounces.advance(
                &mut self.reader,
                &mut context.topology.cables,
                context.roster,
            );
        }
    }

    /// When [`transmit`](Self::transmit) will next have something.
    pub(crate) fn transmit_at(&self) -> Option<Instant> {
        let is_sending = self.rounds.iter().any(Round::is_sending)
            || self.own_link.is_sending()
            || self.suspects.is_sending();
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
        self.stamp = now.max(self.stamp + Duration::from_micros(1));
        let stamp = self.stamp;
        let tid = u64::from(self.tid_high) << 32 | u64::from(stamp.as_micros() as u32);
        let alive = match self.rounds.iter_mut().find(|round| round.is_sending()) {
            _ if self.reader.is_urgent() => None,
            Some(round) => Some(round.next_target(stamp)),
            None => self
                .own_link
                .next_target(stamp)
                .or_else(|| self.suspects.next_target(stamp)),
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
        let last = self.stamp.as_micros();
        let age = (last as u32).wrapping_sub(response.tid as u32);
        let stamp = Instant::from_micros(last.saturating_sub(age.into()));
        for round in &mut self.rounds {
            round.handle_answer(now, stamp, is_from);
        }
        self.own_link.handle_answer(stamp);
        if let Some((switch, read_at)) = self.suspects.handle_answer(stamp, is_from)
            && now - read_at < SAME_CHANGE
        {
            // The rise may have been old, and the trap that of a port whose counter is stuck.
            self.scans.doubt(now, switch);
            self.rerouting.repeat_round(switch);
        }
        if let Some(get) = self.reader.take_answered(response.tid) {
            self.handle_reading(now, get, Some(response), &mut context);
        } else if response.is_for(Probe::Alive) {
            self.round_trips.add(now, now - stamp);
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
        let link_downed = answer.and_then(|answer| answer.link_downed());
        if answer.is_none() && matches!(get.asker, Asker::Scans | Asker::Bounces) {
            self.own_link.handle_loss(now);
        }
        match get.asker {
            Asker::Scans if answer.is_none() => self.scans.handle_timeout(get.node, cables),
            Asker::Scans => self.handle_scanned(now, &get, link_downed, context),
            Asker::Cutoffs if answer.is_some() => self.cutoffs.handle_answer(get.node),
            Asker::Cutoffs => {}
            Asker::Suspects => {
                let packets = answer.and_then(|answer| answer.received_packets());
                if let Some((port, packets)) = get.probe.port().zip(packets) {
                    let guid = get.node;
                    self.cable_suspects
                        .handle_packets(End { guid, port }, packets);
                }
            }
            Asker::Bounces => {
                if let Some(value) = link_downed
                    && let Some(risen) =
                        self.bounces
                            .handle_value(&get, value, cables, context.outbox)
                {
                    self.scans.keep_rise(now, risen, get.node);
                }
            }
            Asker::Errors => self.ended_errors.push(now, &get, answer),
        }
    }
}
