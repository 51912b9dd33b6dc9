//! Remembers recent Reports, to recognise retransmissions.

use core::time::Duration;

use crate::limits::MAX_RECENT_REPORTS;
use crate::memory::{Table, bucket};
use crate::time::Instant;
use crate::wire::Notice;

/// How long a Report is remembered. Managers stop retransmitting within a second. It must not be
/// much longer, because a restarted OpenSM uses the same TIDs again (`osm_inform.c`).
const RETENTION: Duration = Duration::from_secs(5);

/// Room to remember one Report.
#[derive(Clone, Copy, Debug, Default)]
pub struct Seen {
    fingerprint: u64,
    expires: Instant,
    /// The number of the previous Report in this one's bucket.
    previous: u32,
    /// The number of the latest Report in the bucket that has this entry's index.
    latest: u32,
}

impl Seen {
    /// An unused entry, for arrays in static memory.
    pub const EMPTY: Self = Self {
        fingerprint: 0,
        expires: Instant::ZERO,
        previous: 0,
        latest: 0,
    };
}

/// The latest Reports: a ring in which each is also chained, newest first, to the others
/// of its hash bucket. When it is full the oldest is overwritten. Nothing is ever
/// unlinked, since a Report's number tells whether it is still there.
#[derive(Debug)]
pub(crate) struct RecentReports<T> {
    table: T,
    /// The number of the latest Report. They count from 1.
    newest: u32,
    /// Reports up to this number are forgotten.
    forgotten: u32,
    /// No Report that is remembered has a higher TID.
    highest_tid: u64,
}

impl<T: Table<Seen>> RecentReports<T> {
    pub(crate) fn new(table: T) -> Self {
        Self {
            table,
            newest: 0,
            forgotten: 0,
            highest_tid: 0,
        }
    }

    /// Allocates the table in advance, so that the first Report is not delayed by that.
    pub(crate) fn prepare(&mut self) {
        if self.newest == 0 {
            self.table.grow(MAX_RECENT_REPORTS);
        }
    }

    pub(crate) fn forget_all(&mut self) {
        (self.forgotten, self.highest_tid) = (self.newest, 0);
    }

    /// Remembers a Report, and says whether it is a retransmission.
    pub(crate) fn is_repeat(&mut self, now: Instant, tid: u64, notice: &Notice) -> bool {
        self.prepare();
        let entries = self.table.slots_mut();
        let Some(len) = u32::try_from(entries.len()).ok().filter(|&len| len > 0) else {
            return false;
        };
        if self.newest == u32::MAX {
            entries.fill(Seen::EMPTY);
            (self.newest, self.forgotten) = (0, 0);
        }

        let fingerprint = fingerprint(tid, notice);
        let bucket = bucket(fingerprint, entries.len());
        let last_dropped = self.forgotten.max(self.newest.saturating_sub(len));
        // Managers count their TIDs up, so a new Report seldom needs the search.
        let may_be_known = tid <= self.highest_tid;
        self.highest_tid = self.highest_tid.max(tid);
        let mut number = entries[bucket].latest;
        while may_be_known && number > last_dropped && number <= self.newest {
            let seen = &entries[(number % len) as usize];
            if seen.fingerprint == fingerprint && now < seen.expires {
                return true;
            }
            // The minimum only matters in a table that was lent with old contents.
            number = seen.previous.min(number - 1);
        }

        self.newest += 1;
        let previous = core::mem::replace(&mut entries[bucket].latest, self.newest);
        let seen = &mut entries[(self.newest % len) as usize];
        *seen = Seen {
            fingerprint,
            expires: now + RETENTION,
            previous,
            latest: seen.latest,
        };
        false
    }
}

/// Hashes the contents too, so that a new notice under a reused TID is not taken for a duplicate.
fn fingerprint(tid: u64, notice: &Notice) -> u64 {
    let words = notice
        .padded()
        .as_chunks()
        .0
        .iter()
        .map(|&word| u64::from_ne_bytes(word));
    core::iter::once(tid)
        .chain(words)
        .fold(0, |hash: u64, word| {
            (hash ^ word)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .rotate_left(29)
        })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Dialect;

    fn notice(byte: u8) -> Notice {
        Notice::parse(Dialect::InfiniBand, &[byte; 80]).unwrap()
    }

    #[test]
    fn a_full_table_forgets_the_oldest_first() {
        let mut table = [Seen::EMPTY; 100];
        let mut recent = RecentReports::new(&mut table[..]);
        let mut is_repeat = |tid| recent.is_repeat(Instant::ZERO, tid, &notice(0));
        assert!((0..250).all(|tid| !is_repeat(tid)));
        assert!((150..250).all(&mut is_repeat));
        assert!(!is_repeat(149));
    }

    #[test]
    fn a_tid_is_new_again_with_other_contents_after_a_while_or_from_a_new_sm() {
        let mut table = [Seen::EMPTY; 8];
        let mut recent = RecentReports::new(&mut table[..]);
        let later = Instant::ZERO + RETENTION;
        assert!(!recent.is_repeat(Instant::ZERO, 7, &notice(0)));
        assert!(!recent.is_repeat(Instant::ZERO, 7, &notice(1)));
        assert!(!recent.is_repeat(later, 7, &notice(0)));
        assert!(recent.is_repeat(later, 7, &notice(0)));
        recent.forget_all();
        assert!(!recent.is_repeat(later, 7, &notice(0)));
    }

    #[test]
    fn report_numbers_wrap_around() {
        let mut table = [Seen::EMPTY; 8];
        let mut recent = RecentReports {
            table: &mut table[..],
            newest: u32::MAX - 2,
            forgotten: 0,
            highest_tid: 0,
        };
        for tid in 0..6 {
            assert!(!recent.is_repeat(Instant::ZERO, tid, &notice(0)));
        }
        assert!(recent.is_repeat(Instant::ZERO, 5, &notice(0)));
    }
}
