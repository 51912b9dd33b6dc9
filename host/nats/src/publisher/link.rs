//! The publisher's connection. Each call returns when the server has answered.

use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{Config, LastRawMessageErrorKind, Stream};
use ibwatch_client::Origin;
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::DaemonSnapshot;
use crate::connection::{Connection, Executor};
use crate::message::{Batch, Part, Pulse, runs};
use crate::{Access, Error, Subnet};

/// The limits of a stream that we create. One that exists is left as its operator wants it.
const MAX_AGE: Duration = Duration::from_secs(24 * 3600);
const MAX_BYTES: i64 = 256 << 20;
/// A server queues a message whole for each reader, so ours stay well below its limit.
const USUAL_SIZE: usize = 128 << 10;
/// Room for the headers, and the fields around a list.
const ENVELOPE: usize = 2048;

pub(super) struct Link {
    connection: Connection,
    stream: Stream,
    watcher: String,
    events: String,
    state: String,
    /// Last, since dropping it ends the connection's tasks, and what they had yet to send.
    executor: Executor,
}

impl Link {
    /// Connects, and creates the subnet's stream unless it exists.
    pub(super) fn open(access: &Access, subnet: &Subnet, watcher: &str) -> Result<Self, Error> {
        let executor = Executor::new()?;
        let connection = executor.block_on(Connection::open(access))?;
        let config = Config {
            name: subnet.stream(),
            subjects: vec![subnet.everything()],
            max_age: MAX_AGE,
            max_bytes: MAX_BYTES,
            ..Config::default()
        };
        let stream = executor.block_on(connection.run(async {
            let stream = connection.jetstream.get_or_create_stream(config).await;
            stream.map_err(Error::jetstream("create the subnet's stream"))
        }))?;
        Ok(Self {
            connection,
            stream,
            watcher: watcher.into(),
            events: subnet.events(watcher),
            state: subnet.state(watcher),
            executor,
        })
    }

    /// The `seq` of our last batch in the stream.
    pub(super) fn last_seq(&self) -> Result<Option<u64>, Error> {
        self.run(async {
            match (self.stream.get_last_raw_message_by_subject(&self.events)).await {
                Ok(last) => {
                    let batch = serde_json::from_slice::<Batch<IgnoredAny>>(&last.payload);
                    Ok(batch.ok().map(|batch| batch.seq))
                }
                Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
                Err(error) => Err(Error::jetstream("find our last message")(error)),
            }
        })
    }

    /// Whether the message at this place has neither expired nor been purged.
    pub(super) fn still_has(&self, place: u64) -> Result<bool, Error> {
        self.run(async {
            let info = self.stream.get_info().await;
            let state = info.map_err(Error::jetstream("describe the stream"))?.state;
            Ok((state.first_sequence..=state.last_sequence).contains(&place))
        })
    }

    /// Sends the events that follow `position`, and moves that on as they are stored.
    pub(super) fn send_events(
        &self,
        position: &mut u64,
        events: &[(u64, Arc<str>)],
    ) -> Result<(), Error> {
        for run in runs(events, self.room().min(USUAL_SIZE), |(_, json)| json.len()) {
            // One event that can never be sent must not hold up the rest. No port's is that large.
            let fitting = run.iter().filter(|(_, json)| json.len() <= self.room());
            let events = fitting.filter_map(|(_, json)| serde_json::from_str(json).ok());
            let batch = Batch::<&RawValue> {
                after: *position,
                seq: run.last().map_or(*position, |(seq, _)| *seq),
                events: events.collect(),
                pulse: None,
            };
            // A batch that timed out on the last connection may yet have been stored.
            let id = format!("{}:{}", self.watcher, batch.after);
            self.send(&self.events, Some(id), &batch)?;
            *position = batch.seq;
        }
        Ok(())
    }

    pub(super) fn send_pulse(&self, seq: u64, pulse: Pulse) -> Result<(), Error> {
        let batch = Batch::<()> {
            after: seq,
            seq,
            events: Vec::new(),
            pulse: Some(pulse),
        };
        self.send(&self.events, None, &batch).map(drop)
    }

    /// Sends a state in as many parts as it takes, and gives the place of the first.
    pub(super) fn send_state(
        &self,
        snapshot: &DaemonSnapshot,
        origin: &Origin,
    ) -> Result<u64, Error> {
        let (roster, room) = (&snapshot.roster, self.room().min(USUAL_SIZE));
        let parts = Part::divide(snapshot.seq, roster, origin, snapshot.has_incidents, room);
        let places = parts.iter().map(|part| self.send(&self.state, None, part));
        Ok(places.collect::<Result<Vec<_>, _>>()?[0])
    }

    /// The most bytes that a message's list may take.
    fn room(&self) -> usize {
        self.connection
            .client
            .max_payload()
            .saturating_sub(ENVELOPE)
    }

    /// Stores a message, and gives its place in the stream.
    fn send(&self, subject: &str, id: Option<String>, body: &impl Serialize) -> Result<u64, Error> {
        const DOING: &str = "store a message";
        let payload = serde_json::to_vec(body).map_err(Error::system)?;
        let mut message = PublishMessage::build().payload(payload.into());
        if let Some(id) = id {
            message = message.message_id(id);
        }
        self.run(async {
            let sent = self
                .connection
                .jetstream
                .send_publish(subject.to_owned(), message);
            let stored = sent.await.map_err(Error::jetstream(DOING))?.await;
            match stored.map_err(Error::jetstream(DOING))? {
                // The stored duplicate may end at another event. The next connection reads where.
                ack if ack.duplicate => Err(Error::jetstream(DOING)("it has it already")),
                ack => Ok(ack.sequence),
            }
        })
    }

    fn run<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        self.executor.block_on(self.connection.run(work))
    }
}
