//! Starts and ends the rounds of probes that find a port by its silence.

use core::time::Duration;

use super::losses::may_be_suspected;
use super::round::{Peer, Round, Verdict};
use super::suspects::Reason;
use super::{ProbeContext, Prober};
use crate::id::Guid;
use crate::limits::MIN_HEARTBEAT;
use crate::memory::Table;
use crate::roster::Slot;
use crate::schedule::Tick;
use crate::time::Instant;
use crate::topology::{CableSlot, Flags};

/// The longest round trip that lengthens the waits.
const MAX_ROUND_TRIP: Duration = Duration::from_millis(250);
/// How long a round trip counts in full.
const ROUND_TRIP_AGE: Duration = Duration::from_secs(5);
/// How long it takes to halve while no round measures it again.
const IDLE_HALF_LIFE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Trigger {
    Trap,
    Heartbeat,
}

/// The slowest recent answer to a probe. An average would hide one slow host among many.
#[derive(Debug, Default)]
pub(super) struct RoundTrips {
    slowest: Duration,
    changed_at: Instant,
}

impl RoundTrips {
    pub(super) fn add(&mut self, now: Instant, took: Duration) {
        self.age(now);
        if took >= self.slowest {
            (self.slowest, self.changed_at) = (took.min(MAX_ROUND_TRIP), now);
        }
    }

    fn age(&mut self, now: Instant) {
        let halvings = (now - self.changed_at).as_secs() / IDLE_HALF_LIFE.as_secs();
        if halvings > 0 {
            (self.slowest, self.changed_at) = (self.slowest / (1 << halvings.min(31)), now);
        }
    }

    /// The value for a new round. Rounds age it faster than time alone, since they measure it again.
    fn take(&mut self, now: Instant) -> Duration {
        self.age(now);
        let slowest = self.slowest;
        if now - self.changed_at >= ROUND_TRIP_AGE {
            (self.slowest, self.changed_at) = (slowest / 2, now);
        }
        slowest
    }
}

impl Prober {
    pub(super) fn advance_silence(
        &mut self,
        tick: &mut Tick,
        context: &ProbeContext<'_, impl Table<Slot>, impl Table<CableSlot>>,
    ) {
        let now = tick.now;
        self.advance_rounds(tick, context);
        // The counters come first, unless the switch is slow to give them.
        let floor = self.settings.floor_on(context.port.dialect);
        while !self.rounds.is_full()
            && let Some(switch) = self
                .rerouting
                .next_switch(now, |switch| !self.scans.is_reading(tick, switch, floor))
        {
            if !self.scans.is_explained(switch) {
                // Restart the switch's round: the failed port may have answered it before failing.
                self.rounds.retain(|round| round.switch != switch);
            }
            if self.settings.early_warning {
                self.start_round(now, switch, Trigger::Trap, context);
            }
        }
        if let Some(interval) = self.settings.heartbeat {
            self.advance_heartbeat(tick, interval.max(MIN_HEARTBEAT), context);
        }
        // Advance again, to register the deadlines of the new rounds.
        self.advance_rounds(tick, context);
        let ours = context.topology.our_switch();
        let ours = ours.and_then(|switch| Some((switch, context.roster.live_lid(switch)?)));
        self.own_link.advance(tick, ours);
    }

    fn advance_rounds(
        &mut self,
        tick: &mut Tick,
        context: &ProbeContext<'_, impl Table<Slot>, impl Table<CableSlot>>,
    ) {
        let is_rerouting = self.rerouting.is_in_progress(tick.now);
        self.rounds.retain_mut(|round| {
            let is_ours = context.topology.our_switch() == Some(round.switch);
            if (is_rerouting && !is_ours) || self.own_link.is_lossy() {
                return false;
            }
            let verdict = round.advance(tick, self.own_link.is_in_doubt());
            if round.has_lost_probes() {
                self.own_link.handle_loss(tick.now);
            }
            for (guid, switch_port) in round
                .silent()
                .filter(|_| verdict == Some(Verdict::Suspects))
            {
                if let Some(lid) = context.roster.live_lid(guid) {
                    self.suspects
                        .add(tick.now, guid, lid, switch_port, Reason::Silent);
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
            if cables.is_first_of_switch(at) {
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
        let is_running = self.rounds.iter().any(|round| round.switch == switch);
        let Some(lid) = roster.live_lid(switch).filter(|_| !is_running) else {
            return;
        };
        // Probes to the ports of our own switch cross no other switch.
        let is_ours = topology.our_switch() == Some(switch);
        let is_explained = self.scans.is_explained(switch);
        let is_wanted = |slot: &CableSlot| match trigger {
            Trigger::Heartbeat => roster.is_listed(slot.peer),
            Trigger::Trap => {
                (!is_explained || slot.flags.contains(Flags::UNJUDGED))
                    && !roster.ignores_probes(slot.peer)
                    && (!self.settings.only_listed || roster.is_listed(slot.peer))
            }
        };
        let peers = topology.cables.of(switch).filter_map(|(_, slot)| {
            let should_probe = match slot.leads_to_switch() {
                true => !is_ours,
                false => {
                    is_wanted(slot)
                        && may_be_suspected(slot.peer, port.gid.guid(), roster)
                        && !self.suspects.contains(slot.peer)
                }
            };
            let lid = roster
                .live_lid(slot.peer)
                .filter(|_| slot.is_up && should_probe)?;
            Some(Peer::new(slot.peer, lid, slot.port, slot.leads_to_switch()))
        });
        let floor = self.settings.floor_on(port.dialect);
        let wait = floor.max(self.round_trips.take(now));
        if let Some(round) = Round::new(now, (switch, lid), peers, wait) {
            let _has_room = self.rounds.push(match trigger {
                Trigger::Heartbeat => round.require_more_waves(),
                Trigger::Trap if self.settings.only_listed => round,
                Trigger::Trap => round.require_live_neighbour(),
            });
        }
    }
}
