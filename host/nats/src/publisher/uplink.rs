//! What a publisher needs of the stream, and how it encodes its messages. No I/O.

use std::sync::Arc;
use std::time::Instant;

use ibwatch_client::{Event, Kind, Origin};
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::DaemonSnapshot;
use crate::message::{Batch, Part, Pulse, USUAL_SIZE, cut_to_fit, runs};

/// One of a watcher's subjects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// That of each [`Batch`].
    Events,
    /// That of each [`Part`].
    State,
}

/// One watcher's connection to its subnet's stream. Each call returns when the server has answered.
pub trait Uplink {
    /// Why the connection has failed.
    type Error;

    /// The present time.
    fn now(&self) -> Instant;

    /// The most bytes that a message's list may take.
    fn room(&self) -> usize;

    /// The watcher's last message on [`Subject::Events`].
    fn last_batch(&self) -> Result<Option<Vec<u8>>, Self::Error>;

    /// Whether the message at this place has neither expired nor been purged.
    fn still_has(&self, place: u64) -> Result<bool, Self::Error>;

    /// Stores a message, and gives its place in the stream. A batch is refused unless it follows
    /// the last that this connection has found or stored.
    fn store(&self, subject: Subject, payload: Vec<u8>) -> Result<u64, Self::Error>;

    /// The `seq` of the watcher's last batch in the stream.
    fn last_seq(&self) -> Result<Option<u64>, Self::Error> {
        let parse = |json: Vec<u8>| serde_json::from_slice::<Batch<IgnoredAny>>(&json).ok();
        Ok(self.last_batch()?.and_then(parse).map(|batch| batch.seq))
    }

    /// Sends the events that follow `position`, and moves that on as they are stored.
    fn send_events(
        &self,
        position: &mut u64,
        events: &[(u64, Arc<str>)],
    ) -> Result<(), Self::Error> {
        // One event that can never be sent must not hold up the rest. No port's is that large.
        let fit = |(seq, json): &(u64, Arc<str>)| match json.len() <= self.room() {
            true => (*seq, json.clone()),
            false => (*seq, shorten(json, self.room()).unwrap_or_default()),
        };
        let events: Vec<_> = events.iter().map(fit).collect();
        for run in runs(&events, self.room().min(USUAL_SIZE), |(_, json)| json.len()) {
            let all = run
                .iter()
                .filter_map(|(_, json)| serde_json::from_str::<&RawValue>(json).ok());
            let (rows, events) = all.partition(|json| Kind::is_health_row(json.get()));
            let batch = Batch {
                after: *position,
                seq: run.last().map_or(*position, |(seq, _)| *seq),
                events,
                rows,
                pulse: None,
            };
            self.store(Subject::Events, encode(&batch))?;
            *position = batch.seq;
        }
        Ok(())
    }

    /// Sends a pulse as of the event `seq`.
    fn send_pulse(&self, seq: u64, pulse: Pulse) -> Result<(), Self::Error> {
        let batch = Batch::<()> {
            after: seq,
            seq,
            events: Vec::new(),
            rows: Vec::new(),
            pulse: Some(pulse),
        };
        self.store(Subject::Events, encode(&batch)).map(drop)
    }

    /// Sends a state in as many parts as it takes, and gives the place of the first.
    fn send_state(&self, snapshot: &DaemonSnapshot, origin: &Origin) -> Result<u64, Self::Error> {
        let (roster, room) = (&snapshot.roster, self.room().min(USUAL_SIZE));
        let parts = Part::divide(snapshot.seq, roster, origin, snapshot.has_incidents, room);
        let places = parts
            .iter()
            .map(|part| self.store(Subject::State, encode(part)));
        Ok(places.collect::<Result<Vec<_>, _>>()?[0])
    }
}

/// The JSON of a problem's row within `room` bytes; `None` for any other event.
fn shorten(json: &str, room: usize) -> Option<Arc<str>> {
    let mut event: Event = serde_json::from_str(json).ok()?;
    let Kind::ProblemState { problem, .. } = &mut event.kind else {
        return None;
    };
    // The other half is for the rest of the event.
    **problem = cut_to_fit(problem, room / 2);
    let json = serde_json::to_string(&event).ok()?;
    (json.len() <= room).then(|| json.into())
}

fn encode(message: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(message).expect("a message has no map with keys other than strings")
}
