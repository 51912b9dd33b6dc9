//! What is kept of the error counters between rounds, and what a new reading means.

use core::time::Duration;

use crate::event::{Cable, ErrorCounter, ErrorReading};
use crate::time::Instant;
use crate::wire::performance::{Errors, Support};

/// Room for the error counters of the switch port in one [`CableSlot`](crate::memory::CableSlot).
#[derive(Clone, Copy, Debug, Default)]
pub struct CounterSlot {
    /// The last reading, and its time.
    last: Errors,
    read_at: Option<Instant>,
    /// Whether the switch's sum has changed since then.
    pub(super) is_outdated: bool,
}

/// Room for the error counters of one port in the roster: an adapter's own, or a switch's sum.
#[derive(Clone, Copy, Debug, Default)]
pub struct PortCounterSlot {
    pub(super) counters: CounterSlot,
    /// When it was last reported to have come up.
    pub(super) up_at: Instant,
    /// `None` until its ClassPortInfo has been read, which is done again after each return.
    pub(super) support: Option<Support>,
    /// Whether it left a Get unanswered in the last round.
    pub(super) is_silent: bool,
}

const _: () = assert!(size_of::<CounterSlot>() <= 64 && size_of::<PortCounterSlot>() <= 80);

impl CounterSlot {
    /// Whether the last reading was made since `up_at`, when the link last came up.
    pub(super) fn is_since(&self, up_at: Instant) -> bool {
        self.read_at.is_some_and(|at| at > up_at)
    }

    /// Has the next reading count no rise.
    pub(super) fn interrupt(&mut self) {
        self.read_at = self.read_at.map(|_| Instant::ZERO);
    }

    /// Whether every counter was zero, or has never been read.
    pub(super) fn is_zero(&self) -> bool {
        self.last.is_zero()
    }

    /// Takes a switch's sum, and says whether that shows that no port's counters have changed.
    pub(super) fn update_sum(&mut self, now: Instant, sum: Errors) -> bool {
        let is_same = self.read_at.is_some() && self.last == sum;
        (self.last, self.read_at) = (sum, Some(now));
        is_same && !sum.has_stuck()
    }

    /// Notes that the counters are as they were.
    pub(super) fn confirm(&mut self, now: Instant) {
        (self.read_at, self.is_outdated) = (Some(now), false);
    }

    /// Takes a reading, and returns its event if it is news.
    pub(super) fn update(
        &mut self,
        now: Instant,
        new: Errors,
        up_at: Instant,
        (cable, is_peer): (Cable, bool),
    ) -> Option<ErrorReading> {
        let old = self.last;
        // A link that goes down and trains again counts errors that say nothing of its cable.
        let is_continuous = self.is_since(up_at)
            && (old.link_downed, old.is_wide) == (new.link_downed, new.is_wide);
        let mut reading = ErrorReading::new(cable, is_peer);
        reading.totals = new.counts;
        let previous = self.read_at.filter(|_| is_continuous);
        reading.window = previous.map_or(Duration::ZERO, |at| now - at);
        for &counter in ErrorCounter::ALL {
            reading.stuck[counter] = new.is_stuck(counter).into();
            if is_continuous {
                reading.rise[counter] = new.counts[counter].saturating_sub(old.counts[counter]);
            }
        }
        // After a return, the port may have another cable than its last event named.
        let is_news = old.counts != new.counts || !(self.is_since(up_at) || new.counts.is_zero());
        self.last = new;
        self.confirm(now);
        is_news.then_some(reading)
    }
}
