//! The versions of the schema, and the steps between them.

use std::time::SystemTime;

use ibwatch_client::Roster;

use super::cables::save_cables;
use super::columns::to_micros;
use super::database::Journal;
use super::notes::note;
use super::read::Page;
use super::roster::PortRows;
use super::spans::{SpanBuilder, SpanKind};
use crate::error::Result;

/// The SQL that takes the schema from each version to the next. A released step never changes, and
/// each version has a fixture in the workspace's `tests/e2e/fixtures`.
const STEPS: &[&str] = &[include_str!("v1.sql"), include_str!("v2.sql")];
pub(super) const VERSION: u32 = STEPS.len() as u32;
/// "IBWJ".
pub(super) const APPLICATION_ID: u32 = 0x4942_574a;

impl Journal {
    /// Brings the schema up to date, in one transaction.
    pub(super) fn migrate(&self) -> Result<()> {
        let from = self.version()?;
        if from == VERSION {
            return Ok(());
        }
        let failed = |error| self.failed(if from == 0 { "prepare" } else { "upgrade" }, error);
        if from == 0 {
            let set = self.db.execute_batch("PRAGMA auto_vacuum = INCREMENTAL");
            set.map_err(failed)?;
        }
        let db = self.db.unchecked_transaction().map_err(failed)?;
        for step in &STEPS[from as usize..] {
            db.execute_batch(step).map_err(failed)?;
        }
        if from == 1 {
            let roster = self.roster()?;
            self.derive_spans(&roster)?;
            save_cables(&db, &roster, PortRows::All).map_err(failed)?;
            note::CABLES.delete(&db).map_err(failed)?;
            // Either time may be from a clock that was ahead, which would make events look older.
            let now = to_micros(SystemTime::now());
            let origin = self.note(note::ALIVE)?.unwrap_or(0).min(now);
            note::CLOCK_ORIGIN.save(&db, &origin).map_err(failed)?;
        }
        let marks =
            format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION}");
        db.execute_batch(&marks).map_err(failed)?;
        db.commit().map_err(failed)
    }

    /// Whether it has the tables of this version. An older daemon may be writing it.
    pub(crate) fn is_current(&self) -> Result<bool> {
        Ok(self.value::<u32>("PRAGMA user_version", [])? >= VERSION)
    }

    fn derive_spans(&self, roster: &Roster) -> Result<()> {
        let kinds = [SpanKind::Incident, SpanKind::Gap, SpanKind::StuckCounter];
        let all = Page::between(0, u64::MAX);
        let mut builder = SpanBuilder::new(self);
        for seq in self.look_up([], &SpanBuilder::events(&kinds), all)? {
            let line = self.event(seq, all)?;
            // One unreadable event must not keep the daemon from starting.
            if let Some(event) = line.and_then(|line| self.parse(&line.json).ok()) {
                builder.add(&event)?;
            }
        }
        builder.finish(roster)
    }
}
