//! Reads a subnet's stream over one connection.

use std::cell::RefCell;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, push};
use async_nats::jetstream::stream::Stream;
use futures_util::{StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::connection::{Connection, REQUEST_TIMEOUT};
use crate::error::escaped;
use crate::follow::{Loader, Selector, TIMEOUT, WatcherState};
use crate::message::Batch;
use crate::subject::watcher_in;
use crate::{Access, Error, Subnet};

const READ: &str = "deliver the subnet's messages";
/// How long the server keeps a consumer that nobody listens to.
const ABANDONED_AFTER: Duration = Duration::from_secs(10);

/// What outlives a connection, and is shared between the session and its transport.
pub(super) struct Shared {
    pub(super) selector: Selector,
    /// Once found, it stays ours when others appear.
    pub(super) subnet: Option<Subnet>,
    bookmark: Option<Bookmark>,
    /// The time for which we have listened. It counts ticks, and none while a state is loading, so
    /// that a reader that was suspended or slow does not conclude that the watchers are dead.
    pub(super) now: Duration,
    pub(super) is_loading: bool,
    pub(super) has_progress: bool,
    pub(super) malformed: u64,
    /// The last malformed message, unless it has been warned of.
    pub(super) last_malformed: Option<String>,
}

impl Shared {
    pub(super) fn new(selector: Selector, subnet: Option<Subnet>) -> Self {
        Self {
            selector,
            subnet,
            bookmark: None,
            now: Duration::ZERO,
            is_loading: false,
            has_progress: false,
            malformed: 0,
            last_malformed: None,
        }
    }

    pub(super) fn has_output(&self) -> bool {
        self.has_progress || !self.selector.updates.is_empty()
    }
}

/// How far we have read.
#[derive(Clone, Copy)]
struct Bookmark {
    /// When the stream was made. One that is made anew counts from 1 again.
    stream: SystemTime,
    place: u64,
}

struct Session<'a> {
    shared: &'a RefCell<Shared>,
    connection: &'a Connection,
    subnet: &'a Subnet,
    stream: Stream,
}

/// Connects, and reads until something goes wrong.
pub(super) async fn read(shared: Rc<RefCell<Shared>>, access: Access) -> Error {
    let attempt = async {
        let connection = &Connection::open(&access).await?;
        let read = async {
            let wanted = shared.borrow().subnet.clone();
            let subnet = &find_subnet(connection, wanted.as_ref()).await?;
            shared.borrow_mut().subnet = Some(subnet.clone());
            let stream = connection.jetstream.get_stream(subnet.stream()).await;
            let session = Session {
                stream: stream.map_err(Error::jetstream("describe the stream"))?,
                shared: &shared,
                connection,
                subnet,
            };
            session.read().await
        };
        connection.run(read).await
    };
    let Err(error) = attempt.await;
    error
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
    async fn read(&self) -> Result<Infallible, Error> {
        let info = self.stream.cached_info();
        let (stream, newest) = (info.created.into(), info.state.last_sequence);
        let place = match self.shared.borrow().bookmark {
            // A new reader loads a state in place of the past events.
            None => newest,
            Some(old) if old.stream == stream => old.place.min(newest),
            Some(_) => 0,
        };
        self.shared.borrow_mut().bookmark = Some(Bookmark { stream, place });
        let mut messages = self.consume(self.subnet.events("*"), place + 1).await?;
        self.select(Selector::handle_connected);
        loop {
            let (place, message) = messages.next().await?;
            self.shared.borrow_mut().bookmark = Some(Bookmark { stream, place });
            let Some((name, batch)) = self.parse::<Batch>(&message) else {
                continue;
            };
            let (seq, is_live) = (batch.seq, place > newest);
            let state_at =
                self.select(|selector, now| selector.handle_batch(now, name, batch, is_live));
            if let Some(state_at) = state_at {
                self.shared.borrow_mut().is_loading = true;
                let state = self.load(name, state_at, place, seq).await?;
                self.shared.borrow_mut().is_loading = false;
                self.select(|selector, now| selector.handle_state(now, name, state));
            }
            // The transport passes the updates on, and stops here while the caller is behind.
            if !self.shared.borrow().selector.updates.is_empty() {
                tokio::task::yield_now().await;
            }
        }
    }

    fn select<T>(&self, handle: impl FnOnce(&mut Selector, Duration) -> T) -> T {
        let shared = &mut *self.shared.borrow_mut();
        shared.has_progress = true;
        handle(&mut shared.selector, shared.now)
    }

    /// A watcher's state as of `seq`, from its messages at the places `first` to `last`.
    async fn load(
        &self,
        name: &str,
        first: u64,
        last: u64,
        seq: u64,
    ) -> Result<Option<WatcherState>, Error> {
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
            (None, _) => "no watcher has such a name".to_owned(),
            (_, Err(error)) => error.to_string(),
        };
        // A parser's error can quote the whole message.
        let last = format!("the last on {:.200}: {cause:.200}", &*message.subject);
        let shared = &mut *self.shared.borrow_mut();
        shared.last_malformed = Some(escaped(last).to_string());
        shared.malformed += 1;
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
