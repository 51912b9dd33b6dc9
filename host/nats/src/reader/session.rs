//! Reads a subnet's stream over one connection.

use std::cell::RefCell;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use async_nats::jetstream::stream::Info;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::consumer::{Consumer, DELETED_AFTER, Delivery, READ};
use super::stream::{self, Bookmark};
use crate::connection::Connection;
use crate::error::escaped;
use crate::follow::{Loader, Selector, TIMEOUT, WatcherState};
use crate::message::Batch;
use crate::subject::watcher_in;
use crate::{Access, Error, Subnet};

/// After this long without a message a pulse is overdue, and NATS is asked how the stream is.
const QUIET_AFTER: Duration = Duration::from_millis(1500);
/// How often it is asked again: at first, and once the watchers have timed out.
const CHECK_EVERY: Duration = Duration::from_secs(1);
const LATER_CHECK_EVERY: Duration = Duration::from_secs(5);
/// How long a message that the stream has may then take to arrive.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(1);
/// The same from a single server, which cannot have lost our consumer to a failover. It is probably
/// overloaded, and readers that all connected again would make that worse.
const SINGLE_SERVER_DELIVERY_TIMEOUT: Duration = Duration::from_secs(10);

/// What outlives a connection, and is shared between the session and its transport.
pub(super) struct Shared {
    pub(super) selector: Selector,
    /// Once found, it stays ours when others appear.
    pub(super) subnet: Option<Subnet>,
    bookmark: Option<Bookmark>,
    /// Whether the stream has several replicas, once that is known.
    is_replicated: Option<bool>,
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
            is_replicated: None,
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

    /// Tells the selector how the stream's servers are.
    fn take_description(&mut self, info: &Info) {
        let is_replicated = *self.is_replicated.insert(info.config.num_replicas > 1);
        self.selector.set_can_fail_over(is_replicated);
        // A watcher has two subjects.
        let watchers = info.state.subjects_count.div_ceil(2);
        self.selector.set_watchers_in_stream(watchers);
        self.selector.set_nats_in_doubt(!stream::can_store(info));
    }
}

struct Session<'a> {
    shared: &'a RefCell<Shared>,
    connection: &'a Connection,
    subnet: Subnet,
    /// The stream as it was when we connected.
    stream: Info,
    /// The consumer of all watchers' batches. A second one exists only while a state is loading.
    live: Option<Consumer<'a>>,
    /// When the server will have deleted the consumers that we have dropped.
    deleted_at: Instant,
}

/// Connects, and reads until something goes wrong.
pub(super) async fn read(shared: Rc<RefCell<Shared>>, access: Access) -> Error {
    let connection = match Connection::open(&access).await {
        Ok(connection) => connection,
        Err(error) => {
            shared.borrow_mut().selector.set_can_fail_over(false);
            return error;
        }
    };
    let read = async {
        let wanted = {
            let shared = &mut *shared.borrow_mut();
            let may_be_replicated = shared.is_replicated.unwrap_or(connection.is_clustered);
            shared.selector.set_can_fail_over(may_be_replicated);
            shared.subnet.clone()
        };
        let (subnet, stream) = stream::find(&connection, wanted.as_ref()).await?;
        shared.borrow_mut().subnet = Some(subnet.clone());
        let session = Session {
            shared: &shared,
            connection: &connection,
            subnet,
            stream,
            live: None,
            deleted_at: Instant::now(),
        };
        session.read().await
    };
    let Err(error) = connection.run(read).await;
    error
}

impl<'a> Session<'a> {
    async fn read(mut self) -> Result<Infallible, Error> {
        let mut bookmark = self.resume()?;
        self.live = Some(
            self.consume(&self.subnet.events("*"), bookmark.place + 1)
                .await?,
        );
        self.select(Selector::handle_connected);
        loop {
            let Delivery {
                place,
                time,
                message,
            } = self.next(bookmark.place).await?;
            // What lies in between is a state, unless it has expired.
            if place > bookmark.place + 1 {
                let info = stream::describe(self.connection, &self.subnet).await?;
                if info.state.first_sequence > bookmark.place + 1 {
                    self.select(Selector::handle_expired);
                }
            }
            (bookmark.place, bookmark.time) = (place, time);
            self.shared.borrow_mut().bookmark = Some(bookmark);
            let Some((name, batch)) = self.parse::<Batch>(&message) else {
                continue;
            };
            let (seq, is_live) = (batch.seq, place > self.stream.state.last_sequence);
            let state_at =
                self.select(|selector, now| selector.handle_batch(now, name, batch, is_live));
            if let Some(state_at) = state_at {
                self.shared.borrow_mut().is_loading = true;
                let state = self.load(name, state_at, place, seq).await?;
                self.deleted_at = Instant::now() + DELETED_AFTER;
                self.shared.borrow_mut().is_loading = false;
                self.select(|selector, now| selector.handle_state(now, name, state));
            }
            // The transport passes the updates on, and stops here while the caller is behind.
            if !self.shared.borrow().selector.updates.is_empty() {
                tokio::task::yield_now().await;
            }
        }
    }

    /// Where to go on from.
    fn resume(&self) -> Result<Bookmark, Error> {
        let shared = &mut *self.shared.borrow_mut();
        shared.take_description(&self.stream);
        // A new reader loads a state in place of the past events.
        let end = Bookmark::at_end(&self.stream);
        let mut bookmark = shared.bookmark.map_or(end, |old| old.resumed(&self.stream));
        if bookmark.place > end.place {
            // A former leader can still answer. Otherwise the server has lost its last messages.
            if shared.selector.awaits_failover(shared.now) {
                return Err(Error::jetstream(READ)("the server is behind"));
            }
            bookmark = end;
        }
        if shared
            .bookmark
            .is_some_and(|old| bookmark.place < old.place)
        {
            shared.selector.handle_expired(shared.now);
        }
        Ok(*shared.bookmark.insert(bookmark))
    }

    /// The first batch after the place `last`.
    async fn next(&mut self, last: u64) -> Result<Delivery, Error> {
        let mut live = match self.live.take() {
            Some(live) => live,
            None => self.consume(&self.subnet.events("*"), last + 1).await?,
        };
        let next = tokio::select! {
            biased;
            next = live.next() => next,
            Err(error) = self.check_silence(last) => Err(error),
        };
        self.live = Some(live);
        next
    }

    /// While nothing comes, finds out whether that is the fault of the watchers or of NATS.
    async fn check_silence(&self, last: u64) -> Result<Infallible, Error> {
        // What was stored before we connected may end with a state, which is not delivered.
        let (last, start) = (last.max(self.stream.state.last_sequence), Instant::now());
        sleep(QUIET_AFTER).await;
        self.shared.borrow_mut().selector.set_nats_in_doubt(true);
        loop {
            let info = stream::describe(self.connection, &self.subnet).await?;
            let is_same_stream = info.created == self.stream.created;
            if info.state.last_sequence > last || !is_same_stream {
                sleep(match is_same_stream && !self.connection.is_clustered {
                    true => SINGLE_SERVER_DELIVERY_TIMEOUT,
                    false => DELIVERY_TIMEOUT,
                })
                .await;
                return Err(Error::jetstream(READ)("our consumer has stopped"));
            }
            self.shared.borrow_mut().take_description(&info);
            let is_early = start.elapsed() < TIMEOUT || !stream::can_store(&info);
            sleep(if is_early {
                CHECK_EVERY
            } else {
                LATER_CHECK_EVERY
            })
            .await;
        }
    }

    fn select<T>(&self, handle: impl FnOnce(&mut Selector, Duration) -> T) -> T {
        let shared = &mut *self.shared.borrow_mut();
        shared.has_progress = true;
        handle(&mut shared.selector, shared.now)
    }

    /// A watcher's state as of `seq`, from its messages at the places `first` to `last`.
    async fn load(
        &mut self,
        name: &str,
        first: u64,
        last: u64,
        seq: u64,
    ) -> Result<Option<WatcherState>, Error> {
        let (subjects, first) = (self.subnet.all_of(name), first.clamp(1, last));
        let mut consumer = match self.consume(&subjects, first).await {
            // Readers that each kept one and waited for a second would wait for ever.
            Err(Error::TooManyConsumers(_)) => {
                (self.live, self.deleted_at) = (None, Instant::now() + DELETED_AFTER);
                self.consume(&subjects, first).await?
            }
            outcome => outcome?,
        };
        let (state, events) = (self.subnet.state(name), self.subnet.events(name));
        let mut loader = Loader::default();
        loop {
            let next = timeout(self.connection.timeout(), consumer.next()).await;
            let Delivery { place, message, .. } =
                next.map_err(|_| Error::jetstream("deliver a watcher's state")("timed out"))??;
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

    /// Creates a consumer, once those that we have dropped no longer count.
    async fn consume(&self, subjects: &str, first: u64) -> Result<Consumer<'a>, Error> {
        sleep_until(self.deleted_at).await;
        Consumer::create(self.connection, &self.stream, subjects, first).await
    }
}
