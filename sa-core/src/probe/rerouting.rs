//! Knows when silence means nothing, because a cable between switches may be down.
//!
//! Until the SM has rerouted, such a cable silences every port that is routed over it. Both
//! of its ends raise trap 128, but the trap of the end farther from the SM may itself be
//! routed over it. So a trap from the nearer end alone must be enough.

use core::time::Duration;

use crate::id::Guid;
use crate::memory::Table;
use crate::time::Instant;
use crate::topology::{CableSlot, Cables, Findings};

/// How long the SM is given to sweep and reroute.
const REROUTING_TIME: Duration = Duration::from_secs(10);
/// The two traps of one cable come within this long.
const PAIR_TIME: Duration = Duration::from_secs(1);
/// A trap that has waited this long for a round is no longer early.
const FRESH_TIME: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug)]
struct Trap {
    switch: Guid,
    at: Instant,
    /// Whether it may be the only trap of a cable between switches.
    is_alarming: bool,
    awaits_round: bool,
}

#[derive(Debug, Default)]
pub(super) struct Rerouting {
    /// More switches than this trapping at once are rerouting too.
    traps: heapless::Vec<Trap, 32>,
    until: Instant,
}

impl Rerouting {
    /// Takes a trap 128, from a switch that we may not know.
    pub(super) fn handle_trap(
        &mut self,
        now: Instant,
        switch: Option<Guid>,
        cables: &Cables<impl Table<CableSlot>>,
    ) {
        self.traps
            .retain(|trap| Some(trap.switch) != switch && now < trap.at + trap.lifetime());
        let explained = switch.is_some_and(|switch| {
            let has_trapped = |guid| {
                self.traps
                    .iter()
                    .any(|trap| trap.switch == guid && now < trap.at + PAIR_TIME)
            };
            let is_pair = cables
                .of(switch)
                .any(|(_, slot)| slot.leads_to_switch() && has_trapped(slot.peer));
            let trap = Trap {
                switch,
                at: now,
                is_alarming: cables.is_inner(switch),
                awaits_round: true,
            };
            self.traps.push(trap).is_ok() && !is_pair
        });
        if !explained {
            self.until = now + REROUTING_TIME;
        }
    }

    pub(super) fn handle_findings(&mut self, now: Instant, findings: &Findings) {
        if findings.route_changed {
            // The SA shows a cable's loss when the sweep finds it, which is before the rerouting.
            self.until = self.until.max(now + REROUTING_TIME / 2);
        } else if findings.end_port_changed {
            let explained = self
                .traps
                .iter_mut()
                .filter(|trap| Some(trap.switch) == findings.switch);
            explained.for_each(|trap| trap.is_alarming = false);
        }
    }

    pub(super) fn is_under_way(&self, now: Instant) -> bool {
        now < self.until
            || self
                .traps
                .iter()
                .any(|trap| trap.is_alarming && now < trap.at + REROUTING_TIME)
    }

    /// The next switch whose trap has had no round.
    pub(super) fn next_switch(&mut self, now: Instant) -> Option<Guid> {
        let trap = self
            .traps
            .iter_mut()
            .find(|trap| trap.awaits_round && now < trap.at + FRESH_TIME)?;
        trap.awaits_round = false;
        Some(trap.switch)
    }
}

impl Trap {
    fn lifetime(&self) -> Duration {
        if self.is_alarming {
            REROUTING_TIME
        } else {
            PAIR_TIME
        }
    }
}
