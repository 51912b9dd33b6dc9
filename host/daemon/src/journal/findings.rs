//! The table of open problems and mutes.

use ibwatch_client::{Kind, Roster};
use rusqlite::Connection;

use super::database::Journal;
use crate::error::Result;

impl Journal {
    pub(super) fn restore_findings(&self, roster: &mut Roster) -> Result<()> {
        if self.is_current()? {
            let rows = self.rows("SELECT json FROM findings", [], |row| row.get(0))?;
            let findings = rows.iter().map(|json: &String| self.parse(json));
            roster.restore_findings(findings.collect::<Result<Vec<_>>>()?);
        }
        Ok(())
    }
}

pub(super) fn save_all_findings(db: &Connection, roster: &Roster) -> rusqlite::Result<()> {
    db.execute("DELETE FROM findings", [])?;
    let mut findings = roster.findings();
    findings.try_for_each(|kind| save_finding(db, roster, &kind))
}

/// Writes what `roster` has of the problem or mute that `kind` is about, if it is about one.
pub(super) fn save_finding(db: &Connection, roster: &Roster, kind: &Kind) -> rusqlite::Result<()> {
    let (event, key, current) = match kind {
        Kind::ProblemState { problem, .. } => {
            let open = roster.problem(&problem.key).cloned();
            let row = open.map(|open| Kind::problem_state(open, true));
            ("problem_state", &problem.key, row)
        }
        Kind::Muted(mute) | Kind::Unmuted(mute) => {
            let row = roster.mute(&mute.target).cloned().map(Kind::Muted);
            ("muted", &mute.target, row)
        }
        _ => return Ok(()),
    };
    match current {
        Some(row) => {
            let json = serde_json::to_string(&row).expect("a row has only text for keys");
            db.prepare_cached("REPLACE INTO findings VALUES (?, ?, ?)")?
                .execute((event, key.as_str(), json))?
        }
        None => db
            .prepare_cached("DELETE FROM findings WHERE (event, key) = (?, ?)")?
            .execute((event, key.as_str()))?,
    };
    Ok(())
}
