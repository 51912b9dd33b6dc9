//! Reading the journal. Each read is short: a long one would keep the write-ahead log growing.

use std::collections::BTreeSet;
use std::sync::Arc;

use ibwatch_client::{Gid, Guid, Lid, Peer};
use rusqlite::Row;
use serde::{Deserialize, Serialize};

use super::database::Journal;
use super::notes::note;
use crate::error::Result;

/// The most events that one read returns.
const PAGE: i64 = 1024;

/// An event, as it is stored and served.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    /// Its sequence number.
    pub seq: u64,
    /// Its JSON, without a line ending.
    pub json: Arc<str>,
}

/// A LID (0 for none) and a name that a port has had. It is unrelated to an alias GUID.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Alias {
    #[serde(with = "crate::guid_text")]
    guid: Guid,
    lid: u32,
    name: String,
}

impl Alias {
    pub(crate) fn to_peer(&self) -> Peer {
        let mut peer = Peer::new(Gid::new(Gid::DEFAULT_PREFIX, self.guid));
        peer.lid = Lid(self.lid).assigned();
        peer.name = Some(self.name.as_str().into());
        peer
    }
}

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

    /// The sequence number and the time of the first event after `seq`.
    pub(crate) fn first_after(&self, seq: u64) -> Result<Option<(u64, i64)>> {
        let sql = "SELECT seq, time FROM events WHERE seq > ? ORDER BY seq LIMIT 1";
        let read = |row: &Row<'_>| Ok((row.get::<_, i64>(0)? as u64, row.get(1)?));
        let seq = i64::try_from(seq).unwrap_or(i64::MAX);
        Ok(self.rows(sql, [seq], read)?.pop())
    }

    /// The sequence number of the first event of `page`.
    pub(crate) fn first_of(&self, page: Page) -> Result<Option<u64>> {
        let first = match self.first_after(page.after)? {
            Some((_, time)) if time < page.times.0 || page.times.1 < time => {
                let sql = "SELECT min(+seq) FROM events INDEXED BY events_by_time
                           WHERE +seq > ? AND +seq <= ? AND time BETWEEN ? AND ?";
                let first: Option<i64> = self.value(sql, page.parameters())?;
                first.map(|seq| seq as u64)
            }
            next => next.map(|(seq, _)| seq),
        };
        Ok(first.filter(|seq| *seq <= page.through))
    }

    /// The sequence numbers of `page` in order, by the index of times. `None` if there are more
    /// than `limit`.
    pub(crate) fn numbers_by_time(&self, page: Page, limit: usize) -> Result<Option<Vec<u64>>> {
        let sql = format!(
            "SELECT seq FROM events INDEXED BY events_by_time
             WHERE +seq > ? AND +seq <= ? AND time BETWEEN ? AND ? LIMIT {}",
            limit + 1
        );
        let number = |row: &Row<'_>| Ok(row.get::<_, i64>(0)? as u64);
        let mut numbers = self.rows(&sql, page.parameters(), number)?;
        numbers.sort_unstable();
        Ok((numbers.len() <= limit).then_some(numbers))
    }

    /// The sequence numbers in `page`, in order, of the events about these ports or of these kinds.
    pub(crate) fn look_up(
        &self,
        guids: impl IntoIterator<Item = Guid>,
        kinds: &[String],
        page: Page,
    ) -> Result<Vec<u64>> {
        let mut found = Vec::new();
        for guid in BTreeSet::from_iter(guids) {
            found.extend(self.about(guid, page)?);
        }
        for kind in BTreeSet::from_iter(kinds) {
            found.extend(self.of_kind(kind, page)?);
        }
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }

    /// The sequence numbers in `page` of the events of one kind.
    fn of_kind(&self, kind: &str, page: Page) -> Result<Vec<u64>> {
        let (after, through, ..) = page.parameters();
        let sql = "SELECT seq FROM events INDEXED BY events_by_kind
                   WHERE event = ? AND seq > ? AND seq <= ?";
        self.rows(sql, (kind, after, through), |row| {
            Ok(row.get::<_, i64>(0)? as u64)
        })
    }

    /// The sequence numbers in `page` of the events about one port.
    fn about(&self, guid: Guid, page: Page) -> Result<Vec<u64>> {
        let (after, through, ..) = page.parameters();
        let sql = "SELECT seq FROM subjects INDEXED BY subjects_by_guid
                   WHERE guid = ? AND seq > ? AND seq <= ?";
        let parameters = (guid.0 as i64, after, through);
        self.rows(sql, parameters, |row| Ok(row.get::<_, i64>(0)? as u64))
    }

    /// The first `limit` aliases that follow `after`, in the order of the table's key.
    pub(crate) fn aliases(&self, after: Option<&Alias>, limit: u32) -> Result<Vec<Alias>> {
        let (guid, lid, name) = after.map_or((i64::MIN, -1i64, ""), |alias| {
            (alias.guid.0 as i64, alias.lid.into(), &alias.name)
        });
        let sql = "SELECT guid, lid, name FROM aliases WHERE (guid, lid, name) > (?, ?, ?)
                   ORDER BY guid, lid, name LIMIT ?";
        self.rows(sql, (guid, lid, name, limit), |row| {
            Ok(Alias {
                guid: Guid(row.get::<_, i64>(0)? as u64),
                lid: row.get(1)?,
                name: row.get(2)?,
            })
        })
    }
}
