//! Which PortInfoRecords are read when.

use core::time::Duration;

use crate::id::Guid;
use crate::limits::{AUDIT_INTERVAL, SWEEP_FETCH_INTERVAL};
use crate::memory::Table;
use crate::schedule::{Tick, backoff, earliest};
use crate::time::Instant;
use crate::topology::polls::{Polls, doubling};
use crate::topology::{CableSlot, Cables};

/// One switch is polled at this pace for ten seconds, so that a change is known within a second of
/// the sweep that finds it. Then the pause doubles, for another twenty.
const STEADY_PAUSE: Duration = Duration::from_millis(700);
const STEADY_POLLS: u32 = 14;
const LATE_POLLS: u32 = 4;
/// The pause after a table that did not arrive. It doubles with each further one.
const FIRST_FAILURE_PAUSE: Duration = Duration::from_millis(500);
const MAX_FAILURE_PAUSE: Duration = Duration::from_secs(300);
/// The audit shows a sweep up to this long after the trap that began it.
const TRAP_TO_AUDIT: Duration = AUDIT_INTERVAL.saturating_mul(3);
/// The full table is read this long after a sweep that a trap explains. The same sweep may have
/// found another change, whose trap was lost.
const EXPLAINED_SWEEP_PAUSE: Duration = Duration::from_secs(300);
/// The shortest time between two searches of all cables, which a storm of Reports would repeat.
const SCAN_PAUSE: Duration = Duration::from_millis(100);

/// What a table is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Read {
    All,
    /// A switch that has reported a change.
    Poll(Guid),
    /// A switch that has a port to read.
    Switch(Guid),
    /// The far end of the cable in this slot.
    Adapter(usize),
}

impl Read {
    /// The port whose LID is asked for.
    pub(super) fn port(self, cables: &Cables<impl Table<CableSlot>>) -> Option<Guid> {
        match self {
            Self::All => None,
            Self::Poll(switch) | Self::Switch(switch) => Some(switch),
            Self::Adapter(at) => cables.all().get(at).map(|slot| slot.peer),
        }
    }

    /// The slots of the cables that it concerns, as far as those are up.
    pub(super) fn slots(
        self,
        cables: &Cables<impl Table<CableSlot>>,
    ) -> impl Iterator<Item = usize> {
        let (range, switch) = match self {
            Self::All => (0..cables.all().len(), None),
            Self::Poll(switch) | Self::Switch(switch) => (0..0, Some(switch)),
            Self::Adapter(at) => (at..at + 1, None),
        };
        let of_switch = switch.into_iter().flat_map(|switch| cables.of(switch));
        let is_up = |&at: &usize| cables.all().get(at).is_some_and(|slot| slot.is_up);
        range.chain(of_switch.map(|(at, _)| at)).filter(is_up)
    }
}

/// What `synced` is waiting for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Baseline {
    #[default]
    Settled,
    /// The cables, after which the full table is asked for.
    Needed,
    /// That table, and the few ends that it has left out.
    Reading,
}

#[derive(Debug, Default)]
pub(crate) struct Schedule {
    is_wanted: bool,
    baseline: Baseline,
    /// When to read the full table, and when that was last begun.
    full_at: Option<Instant>,
    full_began_at: Instant,
    polls: Polls,
    last_trap_at: Option<Instant>,
    scan_at: Instant,
    failures: u32,
    paused_until: Instant,
}

impl Schedule {
    pub(super) fn new(is_wanted: bool) -> Self {
        let mut schedule = Self {
            is_wanted,
            ..Self::default()
        };
        schedule.refetch();
        schedule
    }

    pub(crate) fn is_wanted(&self) -> bool {
        self.is_wanted
    }

    /// Whether `synced` need not wait for rates.
    pub(crate) fn is_settled(&self) -> bool {
        self.baseline == Baseline::Settled
    }

    /// Asks for the full table, and makes `synced` wait for it.
    pub(crate) fn refetch(&mut self) {
        if self.is_wanted {
            self.baseline = Baseline::Needed;
            (self.failures, self.paused_until) = (0, Instant::ZERO);
        }
    }

    /// Lets `synced` go ahead, because the SA would not answer.
    pub(crate) fn skip_baseline(&mut self) {
        self.baseline = Baseline::Settled;
    }

    /// Takes a trap that may mean a new rate at `switch`, or at any switch.
    pub(crate) fn handle_trap(&mut self, now: Instant, switch: Option<Guid>) {
        self.explain_sweep(now);
        self.start_polling(now, switch);
    }

    pub(super) fn explain_sweep(&mut self, now: Instant) {
        self.last_trap_at = Some(now);
    }

    pub(super) fn start_polling(&mut self, now: Instant, switch: Option<Guid>) {
        if self.is_wanted {
            self.polls.start(now, switch);
        }
    }

    /// Takes a sweep that the SM's activity count has shown.
    pub(crate) fn handle_sweep(&mut self, now: Instant) {
        let is_explained = self.last_trap_at.is_some_and(|at| now - at < TRAP_TO_AUDIT);
        self.read_all_at(match is_explained {
            true => now + EXPLAINED_SWEEP_PAUSE,
            false => now.max(self.full_began_at + SWEEP_FETCH_INTERVAL),
        });
    }

    pub(super) fn read_all_at(&mut self, at: Instant) {
        self.full_at = earliest(self.full_at, Some(at));
    }

    pub(super) fn may_read(&self, tick: &mut Tick, has_cables: bool) -> bool {
        self.is_wanted
            && (has_cables || self.baseline != Baseline::Needed)
            && tick.due(self.paused_until)
    }

    pub(super) fn may_scan(&mut self, tick: &mut Tick) -> bool {
        tick.repeat(&mut self.scan_at, || SCAN_PAUSE)
    }

    pub(super) fn take_full_read(&mut self, tick: &mut Tick) -> Option<Read> {
        if self.baseline == Baseline::Needed {
            self.baseline = Baseline::Reading;
        } else if !self.full_at.is_some_and(|at| tick.due(at)) {
            return None;
        }
        (self.full_at, self.full_began_at) = (None, tick.now);
        Some(Read::All)
    }

    pub(super) fn next_poll(&mut self, tick: &mut Tick) -> Option<Read> {
        let switch = self.polls.next(tick, pace)?;
        Some(switch.map_or(Read::All, Read::Poll))
    }

    /// Takes a full table that has ended, and whose lack of many ends may not be for good.
    pub(super) fn handle_full_table(&mut self, now: Instant, lacks_many: bool, may_be_cut: bool) {
        if lacks_many && may_be_cut && self.failures == 0 {
            self.failures = 1;
            return self.read_all_at(now);
        }
        self.failures = 0;
        if lacks_many {
            self.handle_all_read();
        }
    }

    /// Notes that no more is to be waited for.
    pub(super) fn handle_all_read(&mut self) {
        if self.baseline == Baseline::Reading {
            self.baseline = Baseline::Settled;
        }
    }

    pub(super) fn handle_success(&mut self) {
        self.failures = 0;
    }

    /// Takes a table that did not arrive. `synced` does not wait for the next try.
    pub(super) fn handle_failure(&mut self, now: Instant, read: Read) {
        self.handle_all_read();
        self.paused_until = now + backoff(FIRST_FAILURE_PAUSE, self.failures, MAX_FAILURE_PAUSE);
        // One LID that the SA keeps refusing must not hold up the others.
        if read == Read::All || self.failures > 0 {
            self.read_all_at(now);
        }
        self.failures = self.failures.saturating_add(1);
    }
}

fn pace(switch: Option<Guid>, count: u32) -> Option<Duration> {
    if switch.is_none() {
        return doubling(switch, count);
    }
    let late = count.saturating_sub(STEADY_POLLS);
    (late <= LATE_POLLS).then(|| backoff(STEADY_PAUSE, late, Duration::MAX))
}
