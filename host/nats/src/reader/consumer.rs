//! One JetStream consumer, which the server deletes soon after it is dropped.

use std::time::{Duration, SystemTime};

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, push};
use async_nats::jetstream::stream::{ConsumerErrorKind, Info};
use async_nats::jetstream::{self, ErrorCode};
use async_nats::{Message, StatusCode, Subscriber};
use futures_util::StreamExt;
use tokio::time::timeout;

use crate::Error;
use crate::attempts::first_success;
use crate::connection::{Connection, REQUEST_TIMEOUT};

pub(super) const READ: &str = "deliver the subnet's messages";
/// How long the server keeps a consumer that nobody listens to. It is this short because readers
/// may not delete consumers: they could then delete each other's.
const ABANDONED_AFTER: Duration = Duration::from_millis(200);
/// By when a dropped consumer no longer counts towards the stream's limit.
pub(super) const DELETED_AFTER: Duration = Duration::from_millis(300);
/// Flow control needs heartbeats, which repeat a request of its that was lost.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// NATS puts a consumer on any server of the stream, even on one that has been dead for minutes,
/// and then gives no answer.
const ATTEMPTS_IF_REPLICATED: usize = 6;

/// A message of the stream.
pub(super) struct Delivery {
    /// Its stream sequence number.
    pub(super) place: u64,
    /// When it was stored, which is the same on every replica.
    pub(super) time: SystemTime,
    pub(super) message: Message,
}

pub(super) struct Consumer<'a> {
    connection: &'a Connection,
    inbox: Subscriber,
    first: u64,
    count: u64,
}

impl<'a> Consumer<'a> {
    /// For the messages on `subjects`, from the place `first` on.
    pub(super) async fn create(
        connection: &'a Connection,
        stream: &Info,
        subjects: &str,
        first: u64,
    ) -> Result<Self, Error> {
        let count = match stream.config.num_replicas {
            ..=1 => 1,
            _ => ATTEMPTS_IF_REPLICATED,
        };
        let name = &stream.config.name;
        let attempts = (0..count).map(|_| Self::create_once(connection, name, subjects, first));
        let created = timeout(REQUEST_TIMEOUT, first_success(attempts)).await;
        created.map_err(|_| Error::jetstream(READ)("timed out"))?
    }

    async fn create_once(
        connection: &'a Connection,
        stream: &str,
        subjects: &str,
        first: u64,
    ) -> Result<Self, Error> {
        // Subscribe first, or the server could find the consumer abandoned.
        let deliver_subject = connection.client.new_inbox();
        let inbox = connection.client.subscribe(deliver_subject.clone()).await;
        let inbox = inbox.map_err(Error::jetstream(READ))?;
        let config = push::Config {
            deliver_subject,
            deliver_policy: DeliverPolicy::ByStartSequence {
                start_sequence: first,
            },
            filter_subject: subjects.into(),
            ack_policy: AckPolicy::None,
            flow_control: true,
            idle_heartbeat: HEARTBEAT,
            inactive_threshold: ABANDONED_AFTER,
            memory_storage: true,
            num_replicas: 1,
            ..push::Config::default()
        };
        let created = connection
            .jetstream
            .create_consumer_on_stream(config, stream);
        created.await.map_err(|error| match error.kind() {
            ConsumerErrorKind::JetStream(cause)
                if cause.error_code() == ErrorCode::MAXIMUM_CONSUMERS_LIMIT =>
            {
                Error::TooManyConsumers(stream.into())
            }
            _ => Error::jetstream(READ)(error),
        })?;
        Ok(Self {
            connection,
            inbox,
            first,
            count: 0,
        })
    }

    /// The next message. It fails rather than skip one.
    pub(super) async fn next(&mut self) -> Result<Delivery, Error> {
        loop {
            let ended = || Error::jetstream(READ)("the subscription has ended");
            let message = self.inbox.next().await.ok_or_else(ended)?;
            if let Some(status) = message.status {
                self.handle_status(status, message).await?;
                continue;
            }
            let context = self.connection.jetstream.clone();
            let stored = jetstream::Message { message, context };
            let info = stored.info().map_err(Error::jetstream(READ))?;
            self.count += 1;
            if info.consumer_sequence != self.count {
                return Err(Error::jetstream(READ)("one was dropped on the way"));
            }
            // A replica that is behind starts at its own end, and so before `first`.
            if info.stream_sequence >= self.first {
                return Ok(Delivery {
                    place: info.stream_sequence,
                    time: info.published.into(),
                    message: stored.message,
                });
            }
        }
    }

    /// Answers flow control. Any status other than that or a heartbeat ends the consumer.
    async fn handle_status(&self, status: StatusCode, message: Message) -> Result<(), Error> {
        if status != StatusCode::IDLE_HEARTBEAT {
            let description = message.description.unwrap_or_default();
            return Err(Error::jetstream(READ)(format!("{status} {description}")));
        }
        let headers = message.headers.unwrap_or_default();
        let repeated = headers.get("Nats-Consumer-Stalled");
        if let Some(subject) = message.reply.or(repeated.map(|one| one.as_str().into())) {
            let sent = self.connection.client.publish(subject, "".into()).await;
            sent.map_err(Error::jetstream(READ))?;
        }
        Ok(())
    }
}
