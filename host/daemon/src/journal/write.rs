//! Adding to the journal. Events and the state that follows from them go in one transaction.

use std::time::SystemTime;

use ibwatch_client::{Peer, Roster};
use rusqlite::Connection;

use super::cables::save_cables;
use super::columns::{day_of, to_micros};
use super::database::Journal;
use super::entry::Entry;
use super::findings::{save_all_findings, save_finding};
use super::notes::Notes;
use super::roster::{PortRows, save_incidents, save_ports, save_views};
use super::spans;
use crate::error::Result;

/// What one transaction writes.
pub(crate) struct Commit<'a> {
    /// Events that were refused earlier, and precede `entries`.
    pub(crate) late_entries: &'a [Entry],
    pub(crate) entries: &'a [Entry],
    /// Whether events before these may be missing from the journal.
    pub(crate) follows_hole: bool,
    /// The roster after those events. The next four fields say which parts of it to write.
    pub(crate) roster: &'a Roster,
    pub(crate) ports: PortRows<'a>,
    pub(crate) views: bool,
    pub(crate) cables: Option<PortRows<'a>>,
    pub(crate) incidents: bool,
    /// Only those that differ from `stored_notes` are written.
    pub(crate) notes: &'a Notes,
    pub(crate) stored_notes: &'a Notes,
}

impl Journal {
    /// Stores all of `commit` or none of it.
    pub(crate) fn commit(&self, commit: &Commit<'_>) -> Result<()> {
        let attempt = || {
            let db = self.db.unchecked_transaction()?;
            for entry in commit.late_entries.iter().chain(commit.entries) {
                insert_event(&db, entry, commit.notes.clock)?;
                save_finding(&db, commit.roster, &entry.event.kind)?;
            }
            if commit.follows_hole {
                save_all_findings(&db, commit.roster)?;
            }
            // A full roster drops its oldest incident without an event.
            let may_have_dropped =
                commit.incidents && commit.roster.incidents().count() >= Roster::MAX_PORTS;
            if let Some(last) = commit.entries.last()
                && (commit.follows_hole || may_have_dropped)
            {
                spans::close_ended(&db, commit.roster, |_| Some(to_micros(last.event.time)))?;
            }
            if commit.views {
                save_views(&db, commit.roster)?;
            }
            save_ports(&db, commit.roster, commit.ports)?;
            if let Some(switches) = commit.cables {
                save_cables(&db, commit.roster, switches)?;
            }
            if commit.incidents {
                save_incidents(&db, commit.roster)?;
            }
            commit.notes.save_changes(&db, commit.stored_notes)?;
            db.commit()
        };
        attempt().map_err(|error| self.failed("write", error))
    }
}

fn insert_event(db: &Connection, entry: &Entry, clock: i64) -> rusqlite::Result<()> {
    let (event, seq) = (&entry.event, entry.event.seq as i64);
    let time = to_micros(event.time);
    db.prepare_cached("INSERT INTO events VALUES (?, ?, ?, ?, ?)")?
        .execute((seq, time, event.kind.name(), &entry.json, clock))?;
    spans::record(db, event, &entry.json)?;
    for guid in &entry.subjects {
        db.prepare_cached("INSERT OR IGNORE INTO subjects VALUES (?, ?)")?
            .execute((seq, guid.0 as i64))?;
    }
    match event.kind.peer() {
        Some(peer) => save_alias(db, peer, event.time),
        None => Ok(()),
    }
}

fn save_alias(db: &Connection, peer: &Peer, time: SystemTime) -> rusqlite::Result<()> {
    let lid = peer.lid.unwrap_or_default().0;
    let name = peer.name.as_deref().unwrap_or_default();
    for name in [name].into_iter().chain(peer.description.as_deref()) {
        db.prepare_cached(
            "INSERT INTO aliases VALUES (?, ?, ?, ?)
             ON CONFLICT DO UPDATE SET day = excluded.day WHERE day < excluded.day",
        )?
        .execute((peer.guid.0 as i64, lid, name, day_of(time)))?;
    }
    Ok(())
}
