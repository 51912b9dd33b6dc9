//! The publisher's connection. Each call returns when the server has answered.

use std::cell::Cell;
use std::fmt::Display;
use std::time::Instant;

use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{LastRawMessageErrorKind, Stream};
use ibwatch_client::Diagnostic;

use super::stream;
use super::uplink::{Subject, Uplink};
use crate::connection::{Connection, Executor};
use crate::{Access, Error, Subnet};

/// Room for the headers, and the fields around a list.
const ENVELOPE: usize = 2048;

pub(super) struct Link {
    connection: Connection,
    stream: Stream,
    events: String,
    state: String,
    /// The place of our last batch, or 0.
    last_place: Cell<u64>,
    /// Last, since dropping it ends the connection's tasks, and what they had yet to send.
    executor: Executor,
}

impl Link {
    /// Connects, and creates the subnet's stream unless it exists.
    pub(super) fn open(access: &Access, subnet: &Subnet, watcher: &str) -> Result<Self, Error> {
        let executor = Executor::new()?;
        let connection = executor.block_on(Connection::open(access))?;
        let stream =
            executor.block_on(connection.run(stream::get_or_create(&connection, subnet)))?;
        Ok(Self {
            connection,
            stream,
            events: subnet.events(watcher),
            state: subnet.state(watcher),
            last_place: Cell::new(0),
            executor,
        })
    }

    /// What an operator should change in the stream, given the number of servers.
    pub(super) fn warnings(&self, servers: usize) -> Vec<Diagnostic> {
        let has_default_limit = self.connection.client.is_server_compatible(2, 15, 0);
        stream::warnings(
            &self.stream.cached_info().config,
            servers,
            has_default_limit,
        )
    }

    fn request<T>(
        &self,
        doing: &'static str,
        answer: impl Future<Output = Result<T, impl Display>>,
    ) -> Result<T, Error> {
        let answer = self.connection.request(doing, answer);
        self.executor.block_on(self.connection.run(answer))
    }
}

impl Uplink for Link {
    type Error = Error;

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn last_batch(&self) -> Result<Option<Vec<u8>>, Error> {
        let last = self.request("find our last message", async {
            match self
                .stream
                .get_last_raw_message_by_subject(&self.events)
                .await
            {
                Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
                outcome => outcome.map(Some),
            }
        })?;
        self.last_place
            .set(last.as_ref().map_or(0, |last| last.sequence));
        Ok(last.map(|last| last.payload.into()))
    }

    fn still_has(&self, place: u64) -> Result<bool, Error> {
        let state = self
            .request("describe the stream", self.stream.get_info())?
            .state;
        Ok((state.first_sequence..=state.last_sequence).contains(&place))
    }

    fn room(&self) -> usize {
        self.connection
            .client
            .max_payload()
            .saturating_sub(ENVELOPE)
    }

    fn store(&self, subject: Subject, payload: Vec<u8>) -> Result<u64, Error> {
        let message = PublishMessage::build().payload(payload.into());
        let (name, message) = match subject {
            Subject::State => (&self.state, message),
            // A server that was hung may yet pass on a batch that we gave up on long ago.
            Subject::Events => (
                &self.events,
                message.expected_last_subject_sequence(self.last_place.get()),
            ),
        };
        let stored = self.request("store a message", async {
            let sent = self
                .connection
                .jetstream
                .send_publish(name.clone(), message);
            sent.await?.await
        })?;
        if subject == Subject::Events {
            self.last_place.set(stored.sequence);
        }
        Ok(stored.sequence)
    }
}
