//! Adding to the journal. Events and the roster that follows from them go in one transaction.

use std::collections::BTreeMap;
use std::time::SystemTime;

use ibwatch_client::{Event, Guid, Origin, Peer};
use rusqlite::{Connection, params};
use serde_json::Value;

use super::{Journal, day_of, subject_of, to_micros};
use crate::error::Result;
use crate::roster::Roster;

/// Notes to be saved, by name.
pub(crate) type Notes = BTreeMap<&'static str, Value>;

/// An event on its way into the journal.
#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) event: Event,
    pub(crate) json: String,
    subjects: Vec<Guid>,
}

impl Entry {
    pub(crate) fn new(event: Event, roster: &Roster) -> Self {
        Self {
            json: serde_json::to_string(&event).expect("an event has only text for keys"),
            subjects: subjects(&event, roster),
            event,
        }
    }
}

/// The ports that `event` is about. Going by the names of its fields serves future kinds too.
fn subjects(event: &Event, roster: &Roster) -> Vec<Guid> {
    if let Some(peer) = event.kind.peer().filter(|_| event.extra.is_empty()) {
        return vec![peer.guid];
    }
    let fields = serde_json::to_value(event).unwrap_or_default();
    let many = fields["guids"].as_array().into_iter().flatten();
    let texts = many.chain([
        &fields["guid"],
        &fields["switch_guid"],
        &fields["peer_guid"],
    ]);
    let mut guids: Vec<Guid> = texts
        .filter_map(|text| text.as_str()?.parse().ok())
        .collect();
    guids.extend(event.kind.mgid().map(subject_of));
    if guids.is_empty() {
        let lids = ["lid", "lid1", "lid2"].into_iter();
        let lids = lids.filter_map(|name| u32::try_from(fields[name].as_u64()?).ok());
        let ports = lids.filter_map(|lid| roster.at_lid(&event.origin, ibwatch_client::Lid(lid)));
        guids.extend(ports.map(|port| port.node.peer.guid));
    }
    guids
}

impl Journal {
    /// Stores all of this or none of it. What is stored is no longer marked as unsaved.
    pub(crate) fn commit(
        &self,
        entries: &[Entry],
        roster: &mut Roster,
        notes: &mut Notes,
    ) -> Result<()> {
        let attempt = || {
            let db = self.db.unchecked_transaction()?;
            (entries.iter()).try_for_each(|entry| insert_event(&db, entry))?;
            for (origin, guid) in &roster.unsaved_ports {
                save_port(&db, roster, origin, *guid)?;
            }
            if roster.unsaved_views {
                save_views(&db, roster)?;
            }
            (notes.iter()).try_for_each(|(name, value)| save_note(&db, name, value))?;
            db.commit()
        };
        attempt().map_err(|error| self.failed("write", error))?;
        roster.unsaved_ports.clear();
        roster.unsaved_views = false;
        notes.clear();
        Ok(())
    }
}

fn insert_event(db: &Connection, entry: &Entry) -> rusqlite::Result<()> {
    let (event, seq) = (&entry.event, entry.event.seq as i64);
    db.prepare_cached("INSERT INTO events VALUES (?, ?, ?, ?)")?
        .execute((seq, to_micros(event.time), event.kind.name(), &entry.json))?;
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

fn save_port(
    db: &Connection,
    roster: &Roster,
    origin: &Origin,
    guid: Guid,
) -> rusqlite::Result<()> {
    let (device, number, key) = (origin.device.as_str(), origin.port, guid.0 as i64);
    match roster.port(origin, guid) {
        Some(port) => {
            let json = serde_json::to_string(&port.node).expect("a row has only text for keys");
            db.prepare_cached("REPLACE INTO ports VALUES (?, ?, ?, ?, ?)")?
                .execute(params![device, number, key, json, port.was_up])?
        }
        None => db
            .prepare_cached("DELETE FROM ports WHERE (device, port, guid) = (?, ?, ?)")?
            .execute((device, number, key))?,
    };
    Ok(())
}

fn save_views(db: &Connection, roster: &Roster) -> rusqlite::Result<()> {
    db.prepare_cached("DELETE FROM views")?.execute([])?;
    for (origin, view) in &roster.views {
        let blind_since = view.blind_since.map(to_micros);
        db.prepare_cached("INSERT INTO views VALUES (?, ?, ?)")?
            .execute((origin.device.as_str(), origin.port, blind_since))?;
    }
    Ok(())
}

pub(super) fn save_note(db: &Connection, name: &str, value: &Value) -> rusqlite::Result<()> {
    db.prepare_cached("REPLACE INTO notes VALUES (?, ?)")?
        .execute((name, value.to_string()))?;
    Ok(())
}
