//! Reading the journal. Each read is short: a long one would keep the write-ahead log growing.

use std::sync::Arc;

use ibwatch_client::{Gid, Guid, Lid, Node, Origin, Peer};
use rusqlite::{Params, Row};
use serde::de::DeserializeOwned;

use super::{Journal, from_micros, note};
use crate::error::Result;
use crate::feed::Line;
use crate::roster::{Port, View, Views};

/// The most events that one read gives.
const PAGE: i64 = 1024;

/// Which events to read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Page {
    pub(crate) after: u64,
    pub(crate) through: u64,
    /// Microseconds, both ends included.
    pub(crate) times: (i64, i64),
}

impl Page {
    pub(crate) fn between(after: u64, through: u64) -> Self {
        Self {
            after,
            through,
            times: (i64::MIN, i64::MAX),
        }
    }

    fn parameters(self) -> (i64, i64, i64, i64) {
        let signed = |seq: u64| seq.try_into().unwrap_or(i64::MAX);
        let (since, until) = self.times;
        (signed(self.after), signed(self.through), since, until)
    }
}

fn line(row: &Row<'_>) -> rusqlite::Result<Line> {
    Ok(Line {
        seq: row.get::<_, i64>(0)? as u64,
        json: row.get_ref(1)?.as_str()?.into(),
    })
}

fn origin(row: &Row<'_>) -> rusqlite::Result<Origin> {
    Ok(Origin {
        device: row.get_ref(0)?.as_str()?.into(),
        port: row.get(1)?,
    })
}

impl Journal {
    /// The highest sequence number that was ever stored.
    pub(crate) fn last_seq(&self) -> Result<u64> {
        let last: Option<i64> = self.value("SELECT max(seq) FROM events", [])?;
        Ok((last.unwrap_or(0) as u64).max(self.expired()?))
    }

    /// The highest sequence number that retention has deleted.
    pub(crate) fn expired(&self) -> Result<u64> {
        Ok(self.note(note::EXPIRED)?.unwrap_or(0))
    }

    pub(crate) fn note<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let json: Option<String> =
            self.value("SELECT (SELECT json FROM notes WHERE name = ?)", [name])?;
        json.map(|json| self.parse(&json)).transpose()
    }

    /// The saved roster, every view of it dormant.
    pub(crate) fn views(&self) -> Result<Views> {
        let view = |row: &Row<'_>| {
            let view = View {
                blind_since: row.get::<_, Option<i64>>(2)?.map(from_micros),
                dormant: true,
                ..View::default()
            };
            Ok((origin(row)?, view))
        };
        let views = self.rows("SELECT device, port, blind_since FROM views", [], view)?;
        let mut views: Views = views.into_iter().collect();
        let port = |row: &Row<'_>| Ok((origin(row)?, row.get::<_, String>(2)?, row.get(3)?));
        for (origin, json, was_up) in
            self.rows("SELECT device, port, json, was_up FROM ports", [], port)?
        {
            let node: Node = self.parse(&json)?;
            let ports = Arc::make_mut(&mut views.entry(origin).or_default().ports);
            ports.insert(node.peer.guid, Port { node, was_up });
        }
        Ok(views)
    }

    /// The first events of `page`.
    pub(crate) fn events(&self, page: Page) -> Result<Vec<Line>> {
        let sql = format!(
            "SELECT seq, json FROM events NOT INDEXED
             WHERE seq > ? AND seq <= ? AND time BETWEEN ? AND ? ORDER BY seq LIMIT {PAGE}"
        );
        self.rows(&sql, page.parameters(), line)
    }

    /// The event `seq`, if it is kept and lies within the times of `page`.
    pub(crate) fn event(&self, seq: u64, page: Page) -> Result<Option<Line>> {
        let sql = "SELECT seq, json FROM events WHERE seq = ? AND time BETWEEN ? AND ?";
        let parameters = (seq as i64, page.times.0, page.times.1);
        Ok(self.rows(sql, parameters, line)?.pop())
    }

    /// The first sequence number of an event at or after `micros`.
    pub(crate) fn first_since(&self, micros: i64) -> Result<Option<u64>> {
        let sql = "SELECT min(+seq) FROM events INDEXED BY events_by_time WHERE time >= ?";
        Ok((self.value::<Option<i64>>(sql, [micros])?).map(|seq| seq as u64))
    }

    /// The sequence numbers in `page` of the events of one kind.
    pub(crate) fn of_kind(&self, kind: &str, page: Page) -> Result<Vec<u64>> {
        let (after, through, ..) = page.parameters();
        let sql = "SELECT seq FROM events INDEXED BY events_by_kind
                   WHERE event = ? AND seq > ? AND seq <= ?";
        self.rows(sql, (kind, after, through), |row| {
            Ok(row.get::<_, i64>(0)? as u64)
        })
    }

    /// The sequence numbers in `page` of the events about one port.
    pub(crate) fn about(&self, guid: Guid, page: Page) -> Result<Vec<u64>> {
        let (after, through, ..) = page.parameters();
        let sql = "SELECT seq FROM subjects INDEXED BY subjects_by_guid
                   WHERE guid = ? AND seq > ? AND seq <= ?";
        let parameters = (guid.0 as i64, after, through);
        self.rows(sql, parameters, |row| Ok(row.get::<_, i64>(0)? as u64))
    }

    /// Each port under every LID and name that it has had.
    pub(crate) fn aliases(&self) -> Result<Vec<Peer>> {
        self.rows("SELECT guid, lid, name FROM aliases", [], |row| {
            let guid = Guid(row.get::<_, i64>(0)? as u64);
            let mut peer = Peer::new(Gid::new(Gid::DEFAULT_PREFIX, guid));
            peer.lid = Lid(row.get(1)?).assigned();
            peer.name = Some(row.get_ref(2)?.as_str()?.into());
            Ok(peer)
        })
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self, json: &str) -> Result<T> {
        serde_json::from_str(json).map_err(|error| self.damaged(error))
    }

    fn rows<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let statement = self.db.prepare_cached(sql);
        let rows = statement.and_then(|mut ready| ready.query_map(parameters, read)?.collect());
        rows.map_err(|error| self.failed("read", error))
    }
}
