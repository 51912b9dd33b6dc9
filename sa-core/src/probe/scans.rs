//! Reads the LinkDownedCounters of a switch that has trapped. One that has risen names the cable.
//!
//! Each loss of link raises one trap and one rise. So a trap that no rise explains comes from a link
//! that came up, or from a port whose counter is stuck or late.

use core::time::Duration;

use super::counters::{Asker, Get, Reader};
use crate::id::Guid;
use crate::memory::Table;
use crate::roster::{Roster, Slot};
use crate::schedule::Tick;
use crate::time::Instant;
use crate::topology::{CableSlot, Cables, Flags};
use crate::wire::performance::Probe;

/// How many reads of one switch are open at once, at most.
const WINDOW: usize = 32;
/// How long a switch is read alone, so that it can name a dead neighbour before the next is read.
const HEAD_START: Duration = Duration::from_millis(2);
/// How long a late counter is given to rise, before the switch is read a second time.
const SECOND_PASS_DELAY: Duration = Duration::from_millis(10);
/// A trap and a rise that are further apart than this belong to different changes. A trap that has
/// waited this long gets no scan: the warning would no longer be early.
pub(super) const SAME_CHANGE: Duration = Duration::from_millis(250);
/// How long after an unexplained trap a rise is still taken for its cause.
const LATEST_RISE: Duration = Duration::from_secs(1);
/// OpenSM drops a switch's traps after ten, each within 5 s of the last (`osm_trap_rcv.c`).
const IGNORED_AFTER: (u8, Duration) = (9, Duration::from_secs(5));
/// How long a switch that has sent so many is assumed to be ignored.
const IGNORED_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Idle,
    /// Reading only the ports that lead to a switch that has trapped too, or may be dead.
    Focused,
    FirstPass,
    /// Waiting until this time.
    Paused(Instant),
    SecondPass,
}

/// What is known of one switch's recent traps, and how far its reading has come.
#[derive(Debug)]
struct Scan {
    switch: Guid,
    stage: Stage,
    trapped_at: Option<Instant>,
    /// How many traps it has sent in a row.
    streak: u8,
    /// Whether a trap has come since the last pass began.
    is_queued: bool,
    /// The number of its traps, less that of the rises.
    unexplained: i16,
    rose_at: Instant,
    /// When a scan last ended with a trap unexplained.
    unexplained_at: Option<Instant>,
    /// Whether some of its slots are marked [`Flags::TO_SCAN`].
    has_unasked: bool,
    open: u8,
}

#[derive(Debug, Default)]
pub(super) struct Scans {
    /// Idle ones are kept for what they know. While all are busy, further traps get no scan.
    scans: heapless::Vec<Scan, 128>,
    /// The latest unexplained trap of any switch that has no entry.
    unexplained_at: Option<Instant>,
    /// The switch that is being read alone, and until when.
    leader: Option<(Guid, Instant)>,
    /// Rises that a background read found, perhaps just before their trap: slot, switch and time.
    early_rises: heapless::Vec<(u32, Guid, Instant), 64>,
}

impl Scans {
    pub(super) fn reset(&mut self) {
        self.scans.clear();
        self.early_rises.clear();
        self.leader = None;
    }

    fn get(&self, switch: Guid) -> Option<&Scan> {
        self.scans.iter().find(|scan| scan.switch == switch)
    }

    fn get_mut(&mut self, switch: Guid) -> Option<&mut Scan> {
        self.scans.iter_mut().find(|scan| scan.switch == switch)
    }

    fn get_or_insert(&mut self, switch: Guid) -> Option<&mut Scan> {
        if self.get(switch).is_none() {
            if self.scans.is_full() {
                let idle = self.scans.iter().position(|scan| !scan.is_busy())?;
                let evicted = self.scans.remove(idle);
                self.unexplained_at = self.unexplained_at.max(evicted.unexplained_at);
            }
            self.scans.push(Scan::new(switch)).ok()?;
        }
        self.get_mut(switch)
    }

    pub(super) fn handle_trap(&mut self, now: Instant, switch: Guid) {
        let Some(scan) = self.get_or_insert(switch) else {
            self.unexplained_at = Some(now);
            return;
        };
        if scan.unexplained < 0 && now - scan.rose_at > SAME_CHANGE {
            scan.unexplained = 0;
        }
        let previous = scan.trapped_at.replace(now);
        scan.streak = match previous.is_some_and(|at| now - at < IGNORED_AFTER.1) {
            true => scan.streak.saturating_add(1),
            false => 1,
        };
        (scan.unexplained, scan.is_queued) = (scan.unexplained.saturating_add(1), true);
    }

    /// Reads the port of one slot, whether or not its switch has trapped.
    pub(super) fn focus(&mut self, slot: &mut CableSlot) {
        if let Some(scan) = self.get_or_insert(slot.switch) {
            slot.flags.insert(Flags::TO_SCAN);
            scan.has_unasked = true;
            if scan.stage == Stage::Idle {
                scan.stage = Stage::Focused;
            }
        }
    }

    /// Stops reading a switch that is cut off.
    pub(super) fn cancel(&mut self, switch: Guid) {
        if let Some(scan) = self.get_mut(switch) {
            (scan.stage, scan.unexplained) = (Stage::Idle, 0);
            (scan.is_queued, scan.has_unasked) = (false, false);
        }
    }

    /// `is_named` says whether a switch may be dead, so that its neighbours are asked only about it.
    pub(super) fn advance(
        &mut self,
        tick: &mut Tick,
        reader: &mut Reader,
        cables: &mut Cables<impl Table<CableSlot>>,
        roster: &Roster<impl Table<Slot>>,
        is_named: impl Fn(Guid) -> bool,
    ) {
        // Two rounds, so that a switch which waits for a later one in the list starts in this tick.
        for _ in 0..2 {
            for at in 0..self.scans.len() {
                let (before, rest) = self.scans.split_at_mut(at);
                let Some((scan, after)) = rest.split_first_mut().filter(|it| it.0.is_busy()) else {
                    continue;
                };
                // If two neighbours have trapped, the cause is probably a cable between them.
                let is_likely = |peer| {
                    let mut others = before.iter().chain(&*after);
                    is_named(peer) || others.any(|it| it.unexplained > 0 && it.switch == peer)
                };
                scan.advance(tick, &mut self.leader, cables, is_likely);
                scan.ask(reader, cables, roster);
            }
        }
    }

    /// Ends one of a scan's reads.
    pub(super) fn handle_end(&mut self, switch: Guid) {
        if let Some(scan) = self.get_mut(switch) {
            scan.open = scan.open.saturating_sub(1);
        }
    }

    /// Ends an unanswered read, and drops the rest of its pass: each would wait as long.
    pub(super) fn handle_timeout(
        &mut self,
        switch: Guid,
        cables: &mut Cables<impl Table<CableSlot>>,
    ) {
        self.handle_end(switch);
        if let Some(scan) = self.get_mut(switch).filter(|scan| scan.has_unasked) {
            scan.has_unasked = false;
            cables.update(Some(switch), |slot| slot.flags.remove(Flags::TO_SCAN));
        }
    }

    /// Counts a rise as the cause of one of the switch's traps.
    pub(super) fn handle_rise(&mut self, now: Instant, switch: Guid) {
        if let Some(scan) = self.get_mut(switch) {
            (scan.unexplained, scan.rose_at) = (scan.unexplained.saturating_sub(1), now);
        }
    }

    /// Takes the switch's latest trap for unexplained after all.
    pub(super) fn doubt(&mut self, now: Instant, switch: Guid) {
        if let Some(scan) = self.get_mut(switch) {
            scan.unexplained_at = Some(now);
        }
    }

    /// Keeps a rise that a background read found. Without a trap it may be of any age.
    pub(super) fn keep_rise(&mut self, now: Instant, cable: usize, switch: Guid) {
        self.early_rises.retain(|rise| now - rise.2 < SAME_CHANGE);
        let _dropped_if_full = self.early_rises.push((cable as u32, switch, now));
    }

    /// The slot of a kept rise whose switch has trapped about then, or is being asked.
    pub(super) fn take_rise(&mut self, now: Instant) -> Option<usize> {
        self.early_rises.retain(|rise| now - rise.2 < SAME_CHANGE);
        let lacks_cause = |scan: &Scan| {
            scan.is_busy() || scan.unexplained_at.is_some_and(|at| now - at < LATEST_RISE)
        };
        let mut rises = self.early_rises.iter();
        let at = rises.position(|rise| self.get(rise.1).is_some_and(lacks_cause))?;
        Some(self.early_rises.swap_remove(at).0 as usize)
    }

    /// Whether the switch is being read, and has had less than `time` for that since its trap.
    pub(super) fn is_reading(&self, tick: &mut Tick, switch: Guid, time: Duration) -> bool {
        self.get(switch).is_some_and(|scan| {
            (scan.is_queued || matches!(scan.stage, Stage::Focused | Stage::FirstPass))
                && scan.trapped_at.is_some_and(|at| !tick.due(at + time))
        })
    }

    /// Whether rises explain all of the switch's latest traps.
    pub(super) fn is_explained(&self, switch: Guid) -> bool {
        self.get(switch)
            .is_some_and(|scan| scan.unexplained <= 0 && scan.trapped_at > scan.unexplained_at)
    }

    /// Whether the switch has announced the loss that was read from it at `read_at`, and would
    /// have announced the link's return.
    pub(super) fn has_announced(&self, now: Instant, switch: Guid, read_at: Instant) -> bool {
        let trapped_at = self.get(switch).and_then(|scan| scan.trapped_at);
        trapped_at.is_some_and(|at| read_at - at < SAME_CHANGE)
            && self.is_explained(switch)
            && !self.may_be_ignored(now, switch)
    }

    /// Whether the SM may be dropping the switch's traps.
    pub(super) fn may_be_ignored(&self, now: Instant, switch: Guid) -> bool {
        self.get(switch).is_some_and(|scan| {
            let is_recent = scan.trapped_at.is_some_and(|at| now - at < IGNORED_TIME);
            scan.streak >= IGNORED_AFTER.0 && is_recent
        })
    }

    /// Whether the switch has a trap that the scan under way has not explained so far.
    pub(super) fn awaits_cause(&self, switch: Guid) -> bool {
        self.get(switch).is_some_and(|scan| scan.unexplained > 0)
    }

    /// Whether one of the switch's links may have come up at `since` or later.
    pub(super) fn may_have_gained_link(&self, switch: Guid, since: Instant) -> bool {
        let own = self.get(switch).and_then(|scan| scan.unexplained_at);
        own.max(self.unexplained_at) >= Some(since)
    }
}

impl Scan {
    fn new(switch: Guid) -> Self {
        Self {
            switch,
            stage: Stage::Idle,
            trapped_at: None,
            streak: 0,
            is_queued: false,
            unexplained: 0,
            rose_at: Instant::ZERO,
            unexplained_at: None,
            has_unasked: false,
            open: 0,
        }
    }

    fn is_busy(&self) -> bool {
        self.is_queued || self.stage != Stage::Idle || self.open > 0
    }

    fn advance(
        &mut self,
        tick: &mut Tick,
        leader: &mut Option<(Guid, Instant)>,
        cables: &mut Cables<impl Table<CableSlot>>,
        is_likely: impl Fn(Guid) -> bool,
    ) {
        let (now, switch) = (tick.now, self.switch);
        let is_timely = self.trapped_at.is_some_and(|at| now - at < SAME_CHANGE);
        if !is_timely && self.is_queued {
            return self.finish(now);
        }
        // A pass is sent in full before the next begins, or its last ports might never be read.
        if self.has_unasked {
            return;
        }
        let is_likely = |slot: &CableSlot| slot.leads_to_switch() && is_likely(slot.peer);
        if self.is_queued && cables.of(switch).any(|(_, slot)| is_likely(slot)) {
            self.is_queued = false;
            let is_needed = self.unexplained > 0;
            self.start(Stage::Focused, cables, |slot| is_needed && is_likely(slot));
        }
        if !self.is_queued && (self.has_unasked || self.open > 0) {
            return;
        }
        leader.take_if(|leader| leader.0 == switch);
        let needs_cause = self.unexplained > 0 && is_timely;
        if self.is_queued || (needs_cause && self.stage == Stage::Focused) {
            if leader.is_none_or(|(_, until)| tick.due(until)) {
                (self.is_queued, *leader) = (false, Some((switch, now + HEAD_START)));
                self.start(Stage::FirstPass, cables, |_| true);
            }
            return;
        }
        if needs_cause && self.stage == Stage::FirstPass {
            self.stage = Stage::Paused(now + SECOND_PASS_DELAY);
        }
        match self.stage {
            Stage::Paused(until) if needs_cause => {
                if tick.due(until) {
                    self.start(Stage::SecondPass, cables, |_| true);
                }
            }
            _ => self.finish(now),
        }
    }

    fn start(
        &mut self,
        stage: Stage,
        cables: &mut Cables<impl Table<CableSlot>>,
        is_wanted: impl Fn(&CableSlot) -> bool,
    ) {
        self.stage = stage;
        cables.update(Some(self.switch), |slot| {
            let is_wanted = slot.is_up && is_wanted(slot);
            slot.flags.set(Flags::TO_SCAN, is_wanted);
            slot.flags.set(Flags::UNJUDGED, is_wanted);
            self.has_unasked |= is_wanted;
        });
    }

    fn finish(&mut self, now: Instant) {
        if self.unexplained > 0 {
            (self.unexplained, self.unexplained_at) = (0, Some(now));
        }
        (self.stage, self.is_queued, self.has_unasked) = (Stage::Idle, false, false);
    }

    fn ask(
        &mut self,
        reader: &mut Reader,
        cables: &mut Cables<impl Table<CableSlot>>,
        roster: &Roster<impl Table<Slot>>,
    ) {
        let window = WINDOW.min(reader.urgent_share());
        while self.has_unasked && usize::from(self.open) < window && reader.has_room(Asker::Scans) {
            let next = cables
                .of(self.switch)
                .find(|(_, slot)| slot.flags.contains(Flags::TO_SCAN))
                .map(|(at, slot)| (at, slot.port));
            let Some(((at, port), lid)) = next.zip(roster.live_lid(self.switch)) else {
                self.has_unasked = false;
                return;
            };
            cables.all_mut()[at].flags.remove(Flags::TO_SCAN);
            self.open += 1;
            reader.ask(Get {
                asker: Asker::Scans,
                node: self.switch,
                lid,
                probe: Probe::Counters(port),
                tag: at as u32,
            });
        }
    }
}

/// Makes `value` the slot's baseline. Returns whether it has risen, or `None` if that cannot be
/// told: there was no baseline, the counter is stuck at its maximum, or it has been reset.
pub(super) fn has_risen(slot: &mut CableSlot, value: u8) -> Option<bool> {
    let old = core::mem::replace(&mut slot.baseline, value);
    (old != CableSlot::NO_BASELINE && value >= old).then_some(value > old)
}
