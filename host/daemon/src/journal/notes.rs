//! The table of notes: named JSON documents, each of one type.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::time::SystemTime;

use rusqlite::Connection;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::columns::{from_micros, to_micros};
use super::database::Journal;
use crate::error::Result;
use crate::saved::SourceState;

/// The name of a note that holds a `T`.
pub(crate) struct Note<T>(&'static str, PhantomData<T>);

/// Every note that this version knows.
pub(crate) mod note {
    use std::collections::BTreeMap;
    use std::marker::PhantomData;

    use ibwatch_client::event::{Incident, Mute};
    use ibwatch_client::{Bookmark, Subscriber};

    use super::Note;
    use crate::saved::UpstreamPosition;

    const fn named<T>(name: &'static str) -> Note<T> {
        Note(name, PhantomData)
    }

    /// Distinguishes this journal's sequence numbers from another's.
    pub(crate) const ID: Note<String> = named("id");
    pub(crate) const SIMULATED: Note<bool> = named("simulated");
    /// The socket of the daemon that wrote last.
    pub(crate) const SOCKET: Note<String> = named("socket");
    /// When that daemon was last known to run, in microseconds.
    pub(crate) const ALIVE: Note<i64> = named("alive");
    /// The journal's own clock: for how many microseconds daemons have run on it.
    pub(crate) const CLOCK: Note<i64> = named("clock");
    /// The time, in microseconds, that stands for zero on that clock in the events of version 1.
    pub(crate) const CLOCK_ORIGIN: Note<i64> = named("clock_origin");
    pub(crate) const SUBSCRIBERS: Note<Vec<Subscriber>> = named("subscribers");
    pub(crate) const BOOKMARK: Note<Bookmark> = named("bookmark");
    pub(crate) const UPSTREAM: Note<UpstreamPosition> = named("upstream");
    /// The mutes that came from the daemon's source.
    pub(crate) const SOURCE_MUTES: Note<Vec<Mute>> = named("source_mutes");
    /// One line for each cable, in version 1.
    pub(crate) const CABLES: Note<String> = named("cables");
    /// The highest incident id, and the open incidents.
    pub(crate) const INCIDENTS: Note<(u64, Vec<Incident>)> = named("incidents");
    /// How far each consumer of the feed has read.
    pub(crate) const CURSORS: Note<BTreeMap<String, u64>> = named("cursors");
    /// The last sequence number that retention has deleted.
    pub(crate) const EXPIRED: Note<u64> = named("expired");
}

impl<T: Serialize + PartialEq> Note<T> {
    pub(super) fn save(self, db: &Connection, value: &T) -> rusqlite::Result<()> {
        let json = serde_json::to_string(value).expect("a note has only text for keys");
        let mut statement = db.prepare_cached("REPLACE INTO notes VALUES (?, ?)")?;
        statement.execute((self.0, json)).map(drop)
    }

    fn update(self, db: &Connection, old: Option<&T>, new: Option<&T>) -> rusqlite::Result<()> {
        match new {
            _ if new == old => Ok(()),
            Some(value) => self.save(db, value),
            None => self.delete(db),
        }
    }

    pub(super) fn delete(self, db: &Connection) -> rusqlite::Result<()> {
        let deleted = db.execute("DELETE FROM notes WHERE name = ?", [self.0]);
        deleted.map(drop)
    }
}

/// The small notes that a running daemon keeps up to date.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Notes {
    pub(crate) simulated: Option<bool>,
    pub(crate) socket: Option<String>,
    pub(crate) alive_at: Option<SystemTime>,
    pub(crate) clock: i64,
    pub(crate) cursors: BTreeMap<String, u64>,
    pub(crate) source: SourceState,
}

impl Notes {
    pub(super) fn save_changes(&self, db: &Connection, stored: &Self) -> rusqlite::Result<()> {
        note::SIMULATED.update(db, stored.simulated.as_ref(), self.simulated.as_ref())?;
        note::SOCKET.update(db, stored.socket.as_ref(), self.socket.as_ref())?;
        let [old, new] = [stored, self].map(|notes| notes.alive_at.map(to_micros));
        note::ALIVE.update(db, old.as_ref(), new.as_ref())?;
        note::CLOCK.update(db, Some(&stored.clock), Some(&self.clock))?;
        note::CURSORS.update(db, Some(&stored.cursors), Some(&self.cursors))?;
        let (old, new) = (&stored.source, &self.source);
        note::SUBSCRIBERS.update(db, Some(&old.subscribers), Some(&new.subscribers))?;
        note::BOOKMARK.update(db, old.bookmark.as_ref(), new.bookmark.as_ref())?;
        note::SOURCE_MUTES.update(db, Some(&old.mutes), Some(&new.mutes))?;
        note::UPSTREAM.update(db, Some(&old.upstream), Some(&new.upstream))
    }
}

impl Journal {
    pub(crate) fn note<T: DeserializeOwned>(&self, note: Note<T>) -> Result<Option<T>> {
        let json: Option<String> =
            self.value("SELECT (SELECT json FROM notes WHERE name = ?)", [note.0])?;
        json.map(|json| self.parse(&json)).transpose()
    }

    pub(crate) fn notes(&self) -> Result<Notes> {
        Ok(Notes {
            simulated: self.note(note::SIMULATED)?,
            socket: self.note(note::SOCKET)?,
            alive_at: self.note(note::ALIVE)?.map(from_micros),
            clock: self.note(note::CLOCK)?.unwrap_or(0),
            cursors: self.note(note::CURSORS)?.unwrap_or_default(),
            source: SourceState {
                subscribers: self.note(note::SUBSCRIBERS)?.unwrap_or_default(),
                bookmark: self.note(note::BOOKMARK)?,
                upstream: self.note(note::UPSTREAM)?.unwrap_or_default(),
                mutes: self.note(note::SOURCE_MUTES)?.unwrap_or_default().into(),
            },
        })
    }
}
