//! The table of spans: incidents, gaps and stuck counters, each from its opening to its end.

use std::collections::BTreeSet;

use ibwatch_client::event::IncidentState;
use ibwatch_client::{Event, Kind, Origin, Roster};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::columns::to_micros;
use super::database::Journal;
use crate::error::Result;

/// The most spans that one read returns.
const PAGE: i64 = 1024;

/// What a span is of.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SpanKind {
    Incident,
    Gap,
    /// A switch's LinkDownedCounter is at its maximum.
    StuckCounter,
}

impl SpanKind {
    fn name(self) -> &'static str {
        match self {
            Self::Incident => "incident",
            Self::Gap => "gap",
            Self::StuckCounter => "stuck_counter",
        }
    }

    /// The kinds of event that open and close it.
    pub(crate) fn events(self) -> &'static [&'static str] {
        match self {
            Self::Incident => &["incident"],
            Self::Gap => &["gap", "synced", "handover", "retired"],
            Self::StuckCounter => &["cable_bounced"],
        }
    }
}

/// Times are microseconds since 1970.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Span {
    pub(crate) id: u64,
    pub(crate) opened_us: Option<i64>,
    pub(crate) closed_us: Option<i64>,
    /// The event that opened it; of an incident, the last one while it was open.
    pub(crate) event: Event,
}

/// Which spans to read.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct SpanFilter {
    pub(crate) kind: SpanKind,
    /// Not those that closed before this.
    pub(crate) since_us: Option<i64>,
    /// Not those that opened after this.
    pub(crate) until_us: Option<i64>,
    /// Only those with a higher id.
    #[serde(default)]
    pub(crate) after: u64,
}

/// Whether `event` can open or close a span.
pub(crate) fn affects_spans(event: &Event) -> bool {
    match event.kind {
        Kind::CableBounced {
            counter, at_least, ..
        } => counter == u8::MAX || at_least,
        Kind::Incident(_) => true,
        _ => SpanKind::Gap.events().contains(&event.kind.name()),
    }
}

/// Brings the table up to date with `event`, whose JSON is `json`.
pub(super) fn record(db: &Connection, event: &Event, json: &str) -> rusqlite::Result<()> {
    let (seq, time) = (event.seq as i64, to_micros(event.time));
    let open = |kind: SpanKind, subject: &str| {
        let sql = "INSERT INTO spans VALUES (NULL, ?1, ?2, ?3, NULL, ?4, ?5)
                   ON CONFLICT DO UPDATE SET seq = ?4, json = iif(?1 = 'incident', ?5, json)";
        db.prepare_cached(sql)?
            .execute((kind.name(), subject, time, seq, json))
    };
    let close = |kind: SpanKind, subject: &str| {
        let sql = "UPDATE spans SET closed = ?, seq = ?
                   WHERE kind = ? AND subject = ? AND closed IS NULL";
        db.prepare_cached(sql)?
            .execute((time, seq, kind.name(), subject))
    };
    match &event.kind {
        Kind::Incident(incident) => {
            let id = incident.id.to_string();
            if incident.state == IncidentState::Open {
                open(SpanKind::Incident, &id)?;
            } else if close(SpanKind::Incident, &id)? == 0 {
                db.prepare_cached("INSERT INTO spans VALUES (NULL, ?, ?, NULL, ?, ?, ?)")?
                    .execute((SpanKind::Incident.name(), id, time, seq, json))?;
            }
        }
        Kind::Gap { .. } => _ = open(SpanKind::Gap, &event.origin.to_string())?,
        Kind::Synced { .. } | Kind::Retired { .. } => {
            close(SpanKind::Gap, &event.origin.to_string())?;
        }
        Kind::Handover { from, .. } if *from != event.origin => {
            let [from, to] = [from, &event.origin].map(Origin::to_string);
            close(SpanKind::Gap, &to)?;
            let sql = "UPDATE spans SET subject = ?
                       WHERE kind = ? AND subject = ? AND closed IS NULL";
            db.prepare_cached(sql)?
                .execute((to, SpanKind::Gap.name(), from))?;
        }
        Kind::CableBounced { cable, counter, .. } if affects_spans(event) => {
            let [(a, a_port), (b, b_port)] = cable.ends();
            let ends = format!("{a} {a_port} {b} {b_port}");
            match *counter {
                u8::MAX => open(SpanKind::StuckCounter, &ends)?,
                _ => close(SpanKind::StuckCounter, &ends)?,
            };
        }
        _ => {}
    }
    Ok(())
}

/// Closes the incidents and gaps that are not open in `roster`, and whose last event is missing.
/// `end` gives the time to record, from the number of the last event that the span has.
pub(super) fn close_ended(
    db: &Connection,
    roster: &Roster,
    end: impl Fn(u64) -> Option<i64>,
) -> rusqlite::Result<()> {
    let incidents = roster.incidents().map(|open| open.id.to_string());
    close_others(db, SpanKind::Incident, &incidents.collect(), &end)?;
    let blind = roster.views().filter(|(_, it)| it.gap_since().is_some());
    let blind = blind.map(|(origin, _)| origin.to_string());
    close_others(db, SpanKind::Gap, &blind.collect(), &end)
}

fn close_others(
    db: &Connection,
    kind: SpanKind,
    open: &BTreeSet<String>,
    end: impl Fn(u64) -> Option<i64>,
) -> rusqlite::Result<()> {
    let rows: Vec<(i64, String, i64)> = db
        .prepare_cached("SELECT id, subject, seq FROM spans WHERE kind = ? AND closed IS NULL")?
        .query_map([kind.name()], |row| row.try_into())?
        .collect::<rusqlite::Result<_>>()?;
    for (id, subject, seq) in rows {
        if let Some(time) = end(seq as u64).filter(|_| !open.contains(&subject)) {
            db.prepare_cached("UPDATE spans SET closed = ? WHERE id = ?")?
                .execute((time, id))?;
        }
    }
    Ok(())
}

/// Deletes what has no event left after `seq`, except the incidents and gaps that are open.
pub(super) fn expire(db: &Connection, seq: i64) -> rusqlite::Result<()> {
    db.prepare_cached("DELETE FROM spans WHERE closed IS NOT NULL AND seq <= ?")?
        .execute([seq])?;
    db.prepare_cached("DELETE FROM spans WHERE kind = ? AND closed IS NULL AND seq <= ?")?
        .execute((SpanKind::StuckCounter.name(), seq))
        .map(drop)
}

/// Derives the spans from the events of a journal of version 1.
#[derive(Debug)]
pub(crate) struct SpanBuilder<'a> {
    journal: &'a Journal,
    /// The number and the time of each `not_stored`.
    holes: Vec<(u64, i64)>,
}

impl<'a> SpanBuilder<'a> {
    /// It fills the empty table of `journal`.
    pub(crate) fn new(journal: &'a Journal) -> Self {
        let holes = Vec::new();
        Self { journal, holes }
    }

    /// The kinds of event that it needs for spans of these kinds.
    pub(crate) fn events(kinds: &[SpanKind]) -> Vec<String> {
        let events = kinds.iter().flat_map(|kind| kind.events());
        let events = events.chain(&["not_stored"]);
        events.map(|name| name.to_string()).collect()
    }

    /// Takes the next event.
    pub(crate) fn add(&mut self, event: &Event) -> Result<()> {
        if let Kind::NotStored { .. } = event.kind {
            self.holes.push((event.seq, to_micros(event.time)));
        } else if affects_spans(event) {
            let json = serde_json::to_string(event).expect("an event has only text for keys");
            let recorded = record(&self.journal.db, event, &json);
            recorded.map_err(|error| self.journal.failed("write", error))?;
        }
        Ok(())
    }

    /// What is not open in `roster` has ended in a hole, and is closed at the end of that hole.
    pub(crate) fn finish(self, roster: &Roster) -> Result<()> {
        let end = |seq| {
            let next = self.holes.partition_point(|(hole, _)| *hole < seq);
            self.holes.get(next).map(|(_, time)| *time)
        };
        let closed = close_ended(&self.journal.db, roster, end);
        closed.map_err(|error| self.journal.failed("write", error))
    }
}

impl Journal {
    /// The first spans of `filter`, by id.
    pub(crate) fn spans(&self, filter: SpanFilter) -> Result<Vec<Span>> {
        let sql = format!(
            "SELECT id, opened, closed, json FROM spans WHERE id IN (
                 SELECT id FROM spans WHERE kind = ?1 AND closed IS NULL AND +id > ?4 UNION ALL
                 SELECT id FROM spans WHERE kind = ?1 AND closed >= ?2 AND +id > ?4
             ) AND ifnull(opened, ?3) <= ?3 ORDER BY id LIMIT {PAGE}"
        );
        let parameters = (
            filter.kind.name(),
            filter.since_us.unwrap_or(i64::MIN),
            filter.until_us.unwrap_or(i64::MAX),
            i64::try_from(filter.after).unwrap_or(i64::MAX),
        );
        let rows: Vec<(i64, _, _, String)> = self.rows(&sql, parameters, |row| row.try_into())?;
        let parse = |(id, opened_us, closed_us, json): (i64, _, _, String)| {
            Ok(Span {
                id: id as u64,
                opened_us,
                closed_us,
                event: self.parse(&json)?,
            })
        };
        rows.into_iter().map(parse).collect()
    }
}
