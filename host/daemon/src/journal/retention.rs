//! Deleting the oldest events.

use std::collections::BTreeSet;

use super::columns::{day_of, from_micros};
use super::database::Journal;
use super::notes::note;
use super::roster::delete_unused_aliases;
use super::spans;
use crate::error::Result;
use crate::settings::Retention;

/// How many events one step deletes: a few milliseconds of work.
const STEP: i64 = 1024;

impl Journal {
    /// Deletes some of what is over the limits, and returns whether there may be more.
    /// `clock` is the present by the journal's own clock.
    pub(crate) fn expire(&self, limits: Retention, clock: i64) -> Result<bool> {
        let pragma = |name: &str| self.value::<i64>(&format!("PRAGMA {name}"), []);
        let (pages, free) = (pragma("page_count")?, pragma("freelist_count")?);
        let max_pages = (limits.max_bytes / pragma("page_size")? as u64) as i64;
        let max_age = i64::try_from(limits.max_age.as_micros()).unwrap_or(i64::MAX);
        let before = match pages - free > max_pages {
            true => i64::MAX,
            false => clock.saturating_sub(max_age),
        };
        let origin = self.note(note::CLOCK_ORIGIN)?.unwrap_or(0);
        let attempt = || {
            // Events go strictly in order, so what remains has no holes.
            let mut oldest = self.db.prepare_cached(
                "SELECT seq, ifnull(stored, min(time - ?, 0)) FROM events
                 WHERE seq < (SELECT max(seq) FROM events) ORDER BY seq LIMIT ?",
            )?;
            let mut last = None;
            for row in oldest.query_map([origin, STEP], |row| <(i64, i64)>::try_from(row))? {
                match row? {
                    (seq, stored) if stored < before => last = Some(seq),
                    _ => break,
                }
            }
            if let Some(seq) = last {
                let db = self.db.unchecked_transaction()?;
                db.execute("DELETE FROM events WHERE seq <= ?", [seq])?;
                let guids: BTreeSet<i64> = db
                    .prepare_cached("DELETE FROM subjects WHERE seq <= ? RETURNING guid")?
                    .query_map([seq], |row| row.get(0))?
                    .collect::<rusqlite::Result<_>>()?;
                delete_unused_aliases(&db, guids)?;
                spans::expire(&db, seq)?;
                note::EXPIRED.save(&db, &(seq as u64))?;
                db.commit()?;
            } else if pages > max_pages && free > 0 {
                // Free pages are used again, so this matters only once the limit is lowered.
                let mut vacuum = self.db.prepare("PRAGMA incremental_vacuum(256)")?;
                let mut steps = vacuum.query([])?;
                while steps.next()?.is_some() {}
                return Ok(true);
            }
            Ok(last.is_some())
        };
        attempt().map_err(|error| self.failed("trim", error))
    }

    /// Deletes the former names that no kept event has. It scans the whole table.
    pub(crate) fn expire_aliases(&self) -> Result<()> {
        let oldest: Option<i64> = self.value("SELECT min(time) FROM events", [])?;
        let deleted = self.db.execute(
            "DELETE FROM aliases WHERE day < ? AND (guid, lid, name) NOT IN
             (SELECT guid, ifnull(json ->> 'lid', 0), ifnull(json ->> 'name', '') FROM ports)",
            [oldest.map(|micros| day_of(from_micros(micros)))],
        );
        deleted
            .map(drop)
            .map_err(|error| self.failed("trim", error))
    }
}
