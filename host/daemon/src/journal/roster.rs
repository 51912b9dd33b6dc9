//! The roster in the journal: the tables of views and ports, and the note of incidents.

use std::collections::{BTreeMap, BTreeSet};

use ibwatch_client::{Guid, Node, Origin, Roster, State};
use rusqlite::{Connection, Row};

use super::columns::{from_micros, to_micros};
use super::database::Journal;
use super::notes::note;
use crate::error::Result;

/// Which rows to write or delete, in the table of ports or in that of switches' cables.
#[derive(Clone, Copy)]
pub(crate) enum PortRows<'a> {
    All,
    Only(&'a BTreeSet<(Origin, Guid)>),
}

impl Journal {
    /// The saved roster. Every view is dormant.
    pub(crate) fn roster(&self) -> Result<Roster> {
        let view = |row: &Row<'_>| {
            let origin = Origin {
                device: row.get_ref(0)?.as_str()?.into(),
                port: row.get(1)?,
            };
            Ok((origin, row.get::<_, Option<i64>>(2)?.map(from_micros)))
        };
        let views = self.rows("SELECT device, port, blind_since FROM views", [], view)?;
        let mut roster = Roster::for_relay();
        for (origin, gap_since) in BTreeMap::from_iter(views) {
            roster.restore_view(&origin, gap_since, self.ports_of(&origin)?);
        }
        self.restore_cables(&mut roster)?;
        self.restore_findings(&mut roster)?;
        let (last_id, open) = self.note(note::INCIDENTS)?.unwrap_or_default();
        roster.restore_incidents(open, last_id);
        Ok(roster)
    }

    /// Each port of a view, with its last state that was not unknown.
    fn ports_of(&self, origin: &Origin) -> Result<Vec<(Node, State)>> {
        let sql = "SELECT json, was_up FROM ports WHERE (device, port) = (?, ?)";
        let rows = self.rows(sql, (origin.device.as_str(), origin.port), |row| {
            let last_verdict = match row.get(1)? {
                Some(true) => State::Up,
                Some(false) => State::Down,
                None => State::Unknown,
            };
            Ok((row.get::<_, String>(0)?, last_verdict))
        })?;
        let parse = |(json, last_verdict): (String, _)| Ok((self.parse(&json)?, last_verdict));
        rows.into_iter().map(parse).collect()
    }
}

pub(super) fn save_views(db: &Connection, roster: &Roster) -> rusqlite::Result<()> {
    db.prepare_cached("DELETE FROM views")?.execute([])?;
    for (origin, view) in roster.views() {
        let blind_since = view.gap_since().map(to_micros);
        db.prepare_cached("INSERT INTO views VALUES (?, ?, ?)")?
            .execute((origin.device.as_str(), origin.port, blind_since))?;
    }
    Ok(())
}

pub(super) fn save_ports(
    db: &Connection,
    roster: &Roster,
    rows: PortRows<'_>,
) -> rusqlite::Result<()> {
    match rows {
        PortRows::All => {
            db.execute("DELETE FROM ports", [])?;
            for (origin, view) in roster.views() {
                for (guid, _) in view.states() {
                    save_port(db, roster, origin, guid)?;
                }
            }
            Ok(())
        }
        PortRows::Only(keys) => {
            for (origin, guid) in keys {
                save_port(db, roster, origin, *guid)?;
            }
            let guids = keys.iter().map(|(_, guid)| *guid);
            let removed = guids.filter(|guid| roster.best_view(*guid).is_none());
            delete_unused_aliases(db, removed.map(|guid| guid.0 as i64))
        }
    }
}

/// Writes a port's row, or deletes it if the roster has none.
fn save_port(
    db: &Connection,
    roster: &Roster,
    origin: &Origin,
    guid: Guid,
) -> rusqlite::Result<()> {
    let (device, number, key) = (origin.device.as_str(), origin.port, guid.0 as i64);
    let view = roster.view(origin);
    match view.and_then(|view| Some((view.port(guid)?, view.last_verdict(guid)))) {
        Some((node, last_verdict)) => {
            let json = serde_json::to_string(&node).expect("a row has only text for keys");
            let was_up = (last_verdict != State::Unknown).then_some(last_verdict == State::Up);
            db.prepare_cached("REPLACE INTO ports VALUES (?, ?, ?, ?, ?)")?
                .execute((device, number, key, json, was_up))?
        }
        None => db
            .prepare_cached("DELETE FROM ports WHERE (device, port, guid) = (?, ?, ?)")?
            .execute((device, number, key))?,
    };
    Ok(())
}

/// Deletes the aliases of those of `guids` that neither an event nor the roster has any more.
/// The table thus stays within the limits of retention, however many GUIDs come and go.
pub(super) fn delete_unused_aliases(
    db: &Connection,
    guids: impl IntoIterator<Item = i64>,
) -> rusqlite::Result<()> {
    let sql = "DELETE FROM aliases WHERE guid = ?1
               AND NOT EXISTS (SELECT 1 FROM subjects WHERE guid = ?1)
               AND NOT EXISTS (SELECT 1 FROM views CROSS JOIN ports USING (device, port)
                               WHERE guid = ?1)";
    for guid in guids {
        db.prepare_cached(sql)?.execute([guid])?;
    }
    Ok(())
}

pub(super) fn save_incidents(db: &Connection, roster: &Roster) -> rusqlite::Result<()> {
    let open = roster.incidents().cloned().collect();
    note::INCIDENTS.save(db, &(roster.last_incident_id(), open))
}
