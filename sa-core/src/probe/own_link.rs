//! Tests whether our own link loses packets, since any port would then seem silent.
//!
//! Probes to our own switch cross only our own cable. A test follows each sign of loss.

use core::time::Duration;

use crate::id::{Guid, Lid};
use crate::schedule::Tick;
use crate::time::Instant;

/// How many probes a test sends, one each [`SPACING`], so that they never queue in the switch.
const PROBES: usize = 32;
const SPACING: Duration = Duration::from_millis(1);
/// How long the last answers are waited for.
const TIMEOUT: Duration = Duration::from_millis(250);
/// This many lost probes fail a test.
const MAX_LOST: u32 = 3;
/// The shortest time between two tests.
const PAUSE: Duration = Duration::from_secs(2);
/// How many tests in a row a lossy link must pass with no loss at all.
const PASSES: u8 = 2;

#[derive(Debug)]
struct Test {
    switch: (Guid, Lid),
    /// The stamp of each probe that has been sent.
    sent: heapless::Vec<Instant, PROBES>,
    /// One bit for each of those.
    answered: u32,
    /// When the next probe is due, or after the last, when the test ends.
    next_at: Instant,
    needs_probe: bool,
}

#[derive(Debug, Default)]
pub(super) struct OwnLink {
    test: Option<Test>,
    is_test_wanted: bool,
    next_test_at: Instant,
    /// Not zero while the link counts as lossy.
    passes_needed: u8,
}

impl OwnLink {
    pub(super) fn is_lossy(&self) -> bool {
        self.passes_needed > 0
    }

    /// Whether a test is wanted or under way.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.is_test_wanted || self.test.is_some()
    }

    /// Drops the test under way. The verdict stays, since a lossy link causes gaps too.
    pub(super) fn reset(&mut self) {
        (self.test, self.is_test_wanted) = (None, false);
    }

    /// Notes that a probe has been lost somewhere.
    pub(super) fn handle_loss(&mut self, now: Instant) {
        self.is_test_wanted |= self.test.is_none() && now >= self.next_test_at;
    }

    /// `switch` is our own, if it is known.
    pub(super) fn advance(&mut self, tick: &mut Tick, switch: Option<(Guid, Lid)>) {
        if let Some(test) = &self.test
            && test.sent.is_full()
            && (test.answered == u32::MAX || tick.due(test.next_at))
        {
            // Only a probe that was overtaken counts as lost: a busy switch delays all the last ones.
            // But a test is passed only if every probe is answered.
            let lost = test.answered.count_zeros() - test.answered.leading_zeros();
            match lost {
                0 if test.answered == u32::MAX => {
                    self.passes_needed = self.passes_needed.saturating_sub(1)
                }
                _ if lost >= MAX_LOST || self.is_lossy() => self.passes_needed = PASSES,
                _ => {}
            }
            (self.test, self.next_test_at) = (None, tick.now + PAUSE);
        }
        let is_wanted = core::mem::take(&mut self.is_test_wanted) || self.is_lossy();
        if is_wanted && self.test.is_none() && tick.due(self.next_test_at) {
            self.test = switch.map(|switch| Test {
                switch,
                sent: heapless::Vec::new(),
                answered: 0,
                next_at: tick.now,
                needs_probe: false,
            });
        }
        if let Some(test) = self.test.as_mut().filter(|test| !test.sent.is_full()) {
            test.needs_probe = tick.due(test.next_at);
        }
    }

    pub(super) fn is_sending(&self) -> bool {
        self.test.as_ref().is_some_and(|test| test.needs_probe)
    }

    /// The switch to probe under `stamp`, if a probe is due.
    pub(super) fn next_target(&mut self, stamp: Instant) -> Option<(Guid, Lid)> {
        let test = self.test.as_mut().filter(|test| test.needs_probe)?;
        test.needs_probe = false;
        test.sent.push(stamp).ok()?;
        test.next_at = stamp
            + if test.sent.is_full() {
                TIMEOUT
            } else {
                SPACING
            };
        Some(test.switch)
    }

    pub(super) fn handle_answer(&mut self, stamp: Instant) {
        if let Some(test) = &mut self.test
            && let Some(nth) = test.sent.iter().position(|&sent| sent == stamp)
        {
            test.answered |= 1 << nth;
        }
    }
}
