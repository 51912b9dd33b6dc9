//! When to ask again about switches whose records may be changing.
//!
//! The SA's records are stale until the SM's sweep ends, and no trap says when that is. So after a
//! switch reports a change, it is asked about several times.

use core::time::Duration;

use crate::id::Guid;
use crate::schedule::{Tick, backoff};
use crate::time::Instant;

/// The delay before the first poll. It doubles each time, so seven polls span half a minute.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const POLL_COUNT: u32 = 7;

/// The pause that follows this many polls of one switch, or of all. `None` ends them.
pub(super) type Pace = fn(switch: Option<Guid>, count: u32) -> Option<Duration>;

/// A [`Pace`] that doubles each pause.
pub(super) fn doubling(_switch: Option<Guid>, count: u32) -> Option<Duration> {
    (count < POLL_COUNT).then(|| backoff(FIRST_PAUSE, count, Duration::MAX))
}

/// A switch whose cables may be changing; or, for `None`, all of them.
#[derive(Clone, Copy, Debug)]
struct SwitchPoll {
    switch: Option<Guid>,
    count: u32,
    next_at: Instant,
}

/// When more switches need polling than this holds, the full table is cheaper.
#[derive(Debug, Default)]
pub(super) struct Polls(heapless::Vec<SwitchPoll, 32>);

impl Polls {
    /// Begins to poll `switch`, or all switches, afresh.
    pub(super) fn start(&mut self, now: Instant, switch: Option<Guid>) {
        let fresh = SwitchPoll {
            switch,
            count: 0,
            next_at: now + FIRST_PAUSE,
        };
        // A poll of all switches is costly, so it replaces that of one only before its backoff.
        let covers = |known: &&mut SwitchPoll| {
            known.switch == switch || (known.switch.is_none() && known.count == 0)
        };
        if let Some(known) = self.0.iter_mut().find(covers) {
            (known.count, known.next_at) = (0, known.next_at.min(fresh.next_at));
        } else if self.0.push(fresh).is_err() {
            self.0 = [SwitchPoll {
                switch: None,
                ..fresh
            }]
            .into();
        }
    }

    pub(super) fn stop(&mut self, switch: Option<Guid>) {
        self.0.retain(|known| known.switch != switch);
    }

    /// Polls all switches only twice more, from `at`.
    pub(super) fn postpone_all(&mut self, at: Instant) {
        self.stop(None);
        let _dropped_if_full = self.0.push(SwitchPoll {
            switch: None,
            count: POLL_COUNT - 2,
            next_at: at,
        });
    }

    /// The poll that is due, if one is.
    pub(super) fn next(&mut self, tick: &mut Tick, pace: Pace) -> Option<Option<Guid>> {
        let at = self.0.iter().position(|known| tick.due(known.next_at))?;
        let mut known = self.0.remove(at);
        known.count += 1;
        if let Some(pause) = pace(known.switch, known.count) {
            known.next_at = tick.now + pause;
            // At the back, so that each gets its turn.
            let _has_room = self.0.push(known);
        }
        Some(known.switch)
    }
}
