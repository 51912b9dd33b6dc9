//! Reads a subnet's stream, over one connection after another.

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, push};
use async_nats::jetstream::stream::Stream;
use futures_util::{StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use super::Reader;
use crate::connection::{Connection, REQUEST_TIMEOUT, pause};
use crate::follow::{Follower, Loader, Mirror, TIMEOUT};
use crate::message::Batch;
use crate::subject::watcher_in;
use crate::{Access, Error, Subnet};

const READ: &str = "deliver the subnet's messages";
/// How long the server keeps a consumer that nobody listens to.
const ABANDONED_AFTER: Duration = Duration::from_secs(10);
const ROOM_POLL: Duration = Duration::from_millis(20);

/// How far we have read.
#[derive(Clone, Copy)]
struct Bookmark {
    /// When the stream was made. One that is made anew counts from 1 again.
    stream: SystemTime,
    place: u64,
}

struct Session<'a> {
    reader: &'a RefCell<Reader>,
    connection: &'a Connection,
    subnet: &'a Subnet,
    stream: Stream,
}

pub(super) async fn read_for_ever(
    reader: &RefCell<Reader>,
    access: &Access,
    mut subnet: Option<Subnet>,
) {
    let mut bookmark = None;
    loop {
        let attempt = async {
            let connection = &Connection::open(access).await?;
            let read = async {
                let found = find_subnet(connection, subnet.as_ref()).await?;
                // Once found, it stays ours when others appear.
                let subnet = subnet.insert(found);
                let stream = connection.jetstream.get_stream(subnet.stream()).await;
                let session = Session {
                    stream: stream.map_err(Error::jetstream("describe the stream"))?,
                    reader,
                    connection,
                    subnet,
                };
                session.read(&mut bookmark).await
            };
            connection.run(read).await
        };
        let Err(error) = attempt.await;
        reader.borrow_mut().is_busy = false;
        reader.borrow_mut().fail(error);
        sleep(pause()).await;
    }
}

async fn find_subnet(connection: &Connection, wanted: Option<&Subnet>) -> Result<Subnet, Error> {
    let names = connection.jetstream.stream_names().try_collect::<Vec<_>>();
    let names = names.await.map_err(Error::jetstream("list its streams"))?;
    let subnets = names.iter().filter_map(|name| Subnet::of_stream(name));
    let mut known: Vec<_> = subnets.collect();
    known.sort();
    match (wanted, &known[..]) {
        (Some(wanted), _) if known.contains(wanted) => Ok(wanted.clone()),
        (None, [only]) => Ok(only.clone()),
        (None, [_, _, ..]) => Err(Error::SeveralSubnets(known)),
        _ => Err(Error::NoSubnet {
            wanted: wanted.cloned(),
            known,
        }),
    }
}

impl Session<'_> {
    async fn read(&self, bookmark: &mut Option<Bookmark>) -> Result<Infallible, Error> {
        let info = self.stream.cached_info();
        let (stream, newest) = (info.created.into(), info.state.last_sequence);
        let place = match *bookmark {
            // A state will stand for the past.
            None => newest,
            Some(old) if old.stream == stream => old.place.min(newest),
            Some(_) => 0,
        };
        let bookmark = bookmark.insert(Bookmark { stream, place });
        let mut messages = self.consume(self.subnet.events("*"), place + 1).await?;
        self.reader.borrow_mut().step(Follower::handle_connected);
        loop {
            let (place, message) = messages.next().await?;
            self.wait_for_room().await;
            bookmark.place = place;
            let Some((name, batch)) = self.parse::<Batch>(&message) else {
                continue;
            };
            let seq = batch.seq;
            let state_at = (self.reader.borrow_mut())
                .step(|follower, now| follower.handle_batch(now, name, batch, place > newest));
            if let Some(state_at) = state_at {
                self.reader.borrow_mut().is_busy = true;
                let mirror = self.load(name, state_at, place, seq).await?;
                let mut reader = self.reader.borrow_mut();
                reader.is_busy = false;
                reader.step(|follower, now| follower.handle_state(now, name, mirror));
            }
        }
    }

    /// While the caller is behind, the messages wait in the stream.
    async fn wait_for_room(&self) {
        while !self.reader.borrow().feed.has_room() {
            self.reader.borrow_mut().is_busy = true;
            sleep(ROOM_POLL).await;
        }
        self.reader.borrow_mut().is_busy = false;
    }

    /// A watcher's state as of `seq`, from its messages at the places `first` to `last`.
    async fn load(
        &self,
        name: &str,
        first: u64,
        last: u64,
        seq: u64,
    ) -> Result<Option<Mirror>, Error> {
        let mut messages = (self.consume(self.subnet.all_of(name), first.clamp(1, last))).await?;
        let (state, events) = (self.subnet.state(name), self.subnet.events(name));
        let mut loader = Loader::default();
        while let Ok(next) = timeout(REQUEST_TIMEOUT, messages.next()).await {
            let (place, message) = next?;
            if place >= last {
                break;
            } else if *message.subject == *state {
                let part = self.parse(&message);
                part.into_iter()
                    .for_each(|(_, part)| loader.take_part(part));
            } else if *message.subject == *events
                // One that is malformed was counted when it came, if we were there.
                && let Ok(batch) = serde_json::from_slice(&message.payload)
            {
                loader.take_batch(&batch);
            }
        }
        Ok(loader.finish(seq))
    }

    /// The watcher that a message is from, and its body. Without those it is counted as malformed.
    fn parse<'m, T: DeserializeOwned>(
        &self,
        message: &'m async_nats::Message,
    ) -> Option<(&'m str, T)> {
        let cause = match (
            watcher_in(&message.subject),
            serde_json::from_slice(&message.payload),
        ) {
            (Some(name), Ok(body)) => return Some((name, body)),
            (None, _) => "no watcher has such a name".into(),
            (_, Err(error)) => error.to_string(),
        };
        self.reader.borrow_mut().skip(&message.subject, cause);
        None
    }

    /// The messages on some subjects, from a place on. The server keeps nothing of it on disk.
    async fn consume(
        &self,
        filter_subject: String,
        start_sequence: u64,
    ) -> Result<Messages, Error> {
        let config = push::Config {
            deliver_subject: self.connection.client.new_inbox(),
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence },
            filter_subject,
            ack_policy: AckPolicy::None,
            flow_control: true,
            idle_heartbeat: TIMEOUT,
            inactive_threshold: ABANDONED_AFTER,
            memory_storage: true,
            num_replicas: 1,
            ..push::Config::default()
        };
        let consumer = self.stream.create_consumer(config).await;
        let messages = consumer.map_err(Error::jetstream(READ))?.messages().await;
        Ok(Messages {
            inner: messages.map_err(Error::jetstream(READ))?,
            count: 0,
        })
    }
}

struct Messages {
    inner: push::Messages,
    count: u64,
}

impl Messages {
    /// The next message and its place in the stream. It fails rather than skip one.
    async fn next(&mut self) -> Result<(u64, async_nats::Message), Error> {
        let next = self.inner.next().await;
        let next = next.ok_or_else(|| Error::jetstream(READ)("the subscription has ended"))?;
        let next = next.map_err(Error::jetstream(READ))?;
        let info = next.info().map_err(Error::jetstream(READ))?;
        self.count += 1;
        if info.consumer_sequence != self.count {
            return Err(Error::jetstream(READ)("one was dropped on the way"));
        }
        Ok((info.stream_sequence, next.message))
    }
}
