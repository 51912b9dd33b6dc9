//! The publisher's connection. Each call returns when the server has answered.

use std::time::{Duration, Instant};

use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{Config, LastRawMessageErrorKind, Stream};

use super::uplink::{Subject, Uplink};
use crate::connection::{Connection, Executor};
use crate::{Access, Error, Subnet};

/// The limits of a stream that we create. One that exists is left as its operator wants it.
const MAX_AGE: Duration = Duration::from_secs(24 * 3600);
const MAX_BYTES: i64 = 256 << 20;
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

    fn run<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        self.executor.block_on(self.connection.run(work))
    }
}

impl Uplink for Link {
    type Error = Error;

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn watcher(&self) -> &str {
        &self.watcher
    }

    fn last_batch(&self) -> Result<Option<Vec<u8>>, Error> {
        self.run(async {
            match (self.stream.get_last_raw_message_by_subject(&self.events)).await {
                Ok(last) => Ok(Some(last.payload.into())),
                Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
                Err(error) => Err(Error::jetstream("find our last message")(error)),
            }
        })
    }

    fn still_has(&self, place: u64) -> Result<bool, Error> {
        self.run(async {
            let info = self.stream.get_info().await;
            let state = info.map_err(Error::jetstream("describe the stream"))?.state;
            Ok((state.first_sequence..=state.last_sequence).contains(&place))
        })
    }

    fn room(&self) -> usize {
        self.connection
            .client
            .max_payload()
            .saturating_sub(ENVELOPE)
    }

    fn store(&self, subject: Subject, id: Option<String>, payload: Vec<u8>) -> Result<u64, Error> {
        const DOING: &str = "store a message";
        let subject = match subject {
            Subject::Events => &self.events,
            Subject::State => &self.state,
        };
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
}
