//! Tracks when a cable between switches may be down, so that a port's silence proves nothing.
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
const TRAP_PAIR_WINDOW: Duration = Duration::from_secs(1);
/// A trap that has waited this long gets no round: the warning would no longer be early.
const MAX_TRAP_AGE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug)]
struct Trap {
    switch: Guid,
    at: Instant,
    /// Whether it may be the only trap of a cable between switches.
    may_be_switch_link: bool,
    awaits_round: bool,
}

#[derive(Debug, Default)]
pub(super) struct Rerouting {
    /// If more switches trap at once than this holds, rerouting is assumed.
    traps: heapless::Vec<Trap, 32>,
    /// Rerouting is assumed until this time.
    until: Instant,
}

impl Rerouting {
    /// Handles a trap 128. `switch` is `None` if we do not know the switch.
    pub(super) fn handle_trap(
        &mut self,
        now: Instant,
        switch: Option<Guid>,
        cables: &Cables<impl Table<CableSlot>>,
    ) {
        self.traps
            .retain(|trap| Some(trap.switch) != switch && now < trap.at + trap.lifetime());
        let is_harmless = switch.is_some_and(|switch| {
            let has_trapped = |guid| {
                self.traps
                    .iter()
                    .any(|trap| trap.switch == guid && now < trap.at + TRAP_PAIR_WINDOW)
            };
            let is_pair = cables
                .of(switch)
                .any(|(_, slot)| slot.leads_to_switch() && has_trapped(slot.peer));
            let trap = Trap {
                switch,
                at: now,
                may_be_switch_link: cables.is_inner(switch),
                awaits_round: true,
            };
            self.traps.push(trap).is_ok() && !is_pair
        });
        if !is_harmless {
            self.assume(now);
        }
    }

    /// Notes that a cable between switches has probably just been lost.
    pub(super) fn assume(&mut self, now: Instant) {
        self.until = now + REROUTING_TIME;
    }

    pub(super) fn handle_findings(&mut self, now: Instant, findings: &Findings) {
        if findings.route_changed {
            // The SA shows a cable's loss when the sweep finds it, which is before the rerouting.
            self.until = self.until.max(now + REROUTING_TIME / 2);
        } else if findings.end_port_changed {
            let of_switch = self
                .traps
                .iter_mut()
                .filter(|trap| Some(trap.switch) == findings.switch);
            of_switch.for_each(|trap| trap.may_be_switch_link = false);
        }
    }

    pub(super) fn is_in_progress(&self, now: Instant) -> bool {
        now < self.until
            || self
                .traps
                .iter()
                .any(|trap| trap.may_be_switch_link && now < trap.at + REROUTING_TIME)
    }

    /// Gives the switch's latest trap another round.
    pub(super) fn repeat_round(&mut self, switch: Guid) {
        let of_switch = self.traps.iter_mut().filter(|trap| trap.switch == switch);
        of_switch.for_each(|trap| trap.awaits_round = true);
    }

    /// The next switch whose trap has had no round, and that `is_ready` for one.
    pub(super) fn next_switch(
        &mut self,
        now: Instant,
        mut is_ready: impl FnMut(Guid) -> bool,
    ) -> Option<Guid> {
        let trap = self.traps.iter_mut().find(|trap| {
            trap.awaits_round && now < trap.at + MAX_TRAP_AGE && is_ready(trap.switch)
        })?;
        trap.awaits_round = false;
        Some(trap.switch)
    }
}

impl Trap {
    fn lifetime(&self) -> Duration {
        if self.may_be_switch_link {
            REROUTING_TIME
        } else {
            TRAP_PAIR_WINDOW
        }
    }
}
