//! The real NATS publisher and the reader's real choice of watcher, around a stand-in server.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use ibwatch_client::plumbing::Profile;
use ibwatch_client::source::{Answers, Demand, Update};
use ibwatch_client::{Diagnostic, Guid, Options};
use ibwatch_nats::plumbing::{
    Batch, Loader, PROFILE, PULSE_EVERY, Publisher, Selector, Subject, Uplink,
};
use ibwatch_nats::{DaemonSnapshot, Journal, Step};

use super::daemon::Daemon;
use super::watcher::Source;
use super::wire::{Closed, RETRY_PAUSE, WireState};
use super::{Shared, instant};
use crate::layout::Process;

/// One JetStream stream. Places count from 1.
#[derive(Default)]
pub(super) struct NatsServer {
    messages: Vec<Message>,
    /// The messages up to this place have been deleted.
    purged: usize,
    /// Changes when the stream is made anew.
    stream: u32,
    /// Changes at each exit, which ends the connections.
    epoch: u32,
    is_stopped: bool,
}

struct Message {
    watcher: String,
    subject: Subject,
    payload: Vec<u8>,
}

impl NatsServer {
    pub(super) fn start(&mut self) {
        self.is_stopped = false;
    }

    pub(super) fn stop(&mut self, loses_stream: bool) {
        (self.is_stopped, self.epoch) = (true, self.epoch + 1);
        if loses_stream {
            (self.messages, self.purged, self.stream) = (Vec::new(), 0, self.stream + 1);
        }
    }

    pub(super) fn purge(&mut self) {
        self.purged = self.messages.len();
    }

    /// The messages after a place, each with its own.
    fn after(&self, place: usize) -> impl DoubleEndedIterator<Item = (usize, &Message)> {
        let places = place.max(self.purged) + 1..self.messages.len() + 1;
        places.map(|place| (place, &self.messages[place - 1]))
    }

    /// Fails unless a connection that was made in `epoch`, or else a new one, works.
    fn check(&self, epoch: Option<u32>) -> Result<u32, Closed> {
        let works = !self.is_stopped && epoch.is_none_or(|epoch| epoch == self.epoch);
        works.then_some(self.epoch).ok_or(Closed)
    }
}

/// A daemon's publishing thread.
pub(super) struct Publishing {
    pub(super) process: Process,
    publisher: Publisher<DaemonJournal>,
    link: ServerLink,
    /// That of the server, while it is connected.
    epoch: Option<u32>,
    retry_at: Duration,
    pulse_at: Duration,
}

impl Publishing {
    pub(super) fn new(
        process: Process,
        daemon: Shared<Daemon>,
        server: Shared<NatsServer>,
        wire: WireState,
        answers_questions: bool,
    ) -> Self {
        let id = daemon.borrow().journal.id.clone();
        let link = ServerLink {
            watcher: id.clone(),
            server,
            wire,
            now: Cell::default(),
        };
        let journal = DaemonJournal { id, daemon };
        let (name, head) = (journal.id.clone(), journal.head());
        Self {
            process,
            publisher: Publisher::new(name, journal, head, Arc::new(answers_questions.into())),
            link,
            epoch: None,
            retry_at: Duration::ZERO,
            pulse_at: Duration::ZERO,
        }
    }

    pub(super) fn poll_at(&self, now: Duration) -> Duration {
        let due = self.retry_at.max(self.pulse_at);
        Some(due).filter(|due| *due > now).unwrap_or(Duration::MAX)
    }

    pub(super) fn run(&mut self, now: Duration) {
        if self.retry_at <= now && self.publish(now).is_err() {
            (self.epoch, self.retry_at, self.pulse_at) = (None, now + RETRY_PAUSE, now);
        }
    }

    fn publish(&mut self, now: Duration) -> Result<(), Closed> {
        let link = &self.link;
        link.now.set(now);
        link.wire.check()?;
        let epoch = link.server.borrow().check(self.epoch)?;
        if link.wire.is_stalled() {
            return Ok(());
        }
        if self.epoch.replace(epoch).is_none() {
            self.publisher.resume(link)?;
        }
        if self.pulse_at <= now {
            self.publisher.pulse(link)?;
            self.pulse_at = now + PULSE_EVERY;
        }
        while self.publisher.is_behind() {
            self.publisher.forward(link, u64::MAX, Duration::ZERO)?;
        }
        link.wire.drained();
        Ok(())
    }
}

struct DaemonJournal {
    id: String,
    daemon: Shared<Daemon>,
}

impl Journal for DaemonJournal {
    fn id(&self) -> &str {
        &self.id
    }

    fn head(&self) -> u64 {
        self.daemon.borrow().journal.head()
    }

    fn read(&mut self, after: u64, through: u64, _: Duration) -> Step {
        let journal = &self.daemon.borrow().journal;
        let lines = journal.after(after).iter();
        let lines: Vec<_> = lines
            .take_while(|(seq, _)| *seq <= through)
            .cloned()
            .collect();
        match lines {
            _ if after < journal.expired => Step::Missed(journal.expired),
            _ if lines.is_empty() => Step::Idle,
            lines => Step::Events(lines),
        }
    }

    fn snapshot(&self) -> Option<DaemonSnapshot> {
        let mut snapshot = DaemonSnapshot::default();
        (snapshot.seq, snapshot.roster) =
            (self.head(), self.daemon.borrow().sequencer.roster().share());
        (
            snapshot.has_incidents,
            snapshot.full_member,
            snapshot.simulated,
        ) = (true, true, true);
        Some(snapshot)
    }

    fn rest(&self, _: Duration) -> bool {
        true
    }

    fn report(&self, _: Result<&str, &Diagnostic>) {}
}

struct ServerLink {
    watcher: String,
    server: Shared<NatsServer>,
    wire: WireState,
    now: Cell<Duration>,
}

impl Uplink for ServerLink {
    type Error = Closed;

    fn now(&self) -> Instant {
        instant(self.now.get())
    }

    /// So small that a state has several parts.
    fn room(&self) -> usize {
        1024
    }

    fn last_batch(&self) -> Result<Option<Vec<u8>>, Closed> {
        let server = self.server.borrow();
        let mut messages = server.after(0).map(|(_, message)| message);
        let last =
            messages.rfind(|one| one.watcher == self.watcher && one.subject == Subject::Events);
        Ok(last.map(|message| message.payload.clone()))
    }

    fn still_has(&self, place: u64) -> Result<bool, Closed> {
        let server = self.server.borrow();
        Ok((server.purged + 1..=server.messages.len()).contains(&(place as usize)))
    }

    fn store(&self, subject: Subject, payload: Vec<u8>) -> Result<u64, Closed> {
        self.wire.carry()?;
        let messages = &mut self.server.borrow_mut().messages;
        messages.push(Message {
            watcher: self.watcher.clone(),
            subject,
            payload,
        });
        Ok(messages.len() as u64)
    }
}

pub(super) struct NatsClient {
    server: Shared<NatsServer>,
    daemons: Vec<Shared<Daemon>>,
    wire: WireState,
    selector: Selector,
    /// The stream, and the last place that has been read in it.
    bookmark: Option<(u32, usize)>,
    /// The server's epoch, and its newest place when we connected.
    connection: Option<(u32, usize)>,
    opened: Duration,
    retry_at: Duration,
    tick_at: Duration,
}

impl NatsClient {
    pub(super) fn new(
        server: Shared<NatsServer>,
        daemons: Vec<Shared<Daemon>>,
        wire: WireState,
        now: Duration,
    ) -> Self {
        Self {
            server,
            daemons,
            wire,
            selector: Selector::new(&Options::default()),
            bookmark: None,
            connection: None,
            opened: now,
            retry_at: now,
            tick_at: now,
        }
    }

    /// `uptime` counts from the reader's start.
    fn read(&mut self, uptime: Duration, server: &NatsServer) -> Result<(), Closed> {
        self.wire.check()?;
        let epoch = server.check(self.connection.map(|(epoch, _)| epoch))?;
        if self.wire.is_stalled() {
            return Ok(());
        }
        let place = match self.bookmark {
            None => server.messages.len(),
            Some((stream, place)) if stream == server.stream => place,
            Some(_) => 0,
        };
        let is_new_stream = self
            .bookmark
            .is_some_and(|(stream, _)| stream != server.stream);
        if is_new_stream || place < server.purged {
            self.selector.handle_expired(uptime);
        }
        let place = place.max(server.purged);
        self.bookmark = Some((server.stream, place));
        let (_, newest) = *self.connection.get_or_insert_with(|| {
            self.selector.handle_connected(uptime);
            (epoch, server.messages.len())
        });
        for (place, message) in server.after(place) {
            self.wire.carry()?;
            self.bookmark = Some((server.stream, place));
            if message.subject == Subject::Events {
                let batch: Batch = serde_json::from_slice(&message.payload).unwrap();
                let (name, seq) = (&message.watcher, batch.seq);
                if let Some(first) = self
                    .selector
                    .handle_batch(uptime, name, batch, place > newest)
                {
                    let state = self.load(server, name, first as usize..place)?.finish(seq);
                    self.selector.handle_state(uptime, name, state);
                }
            }
        }
        self.wire.drained();
        Ok(())
    }

    fn load(
        &self,
        server: &NatsServer,
        name: &str,
        places: std::ops::Range<usize>,
    ) -> Result<Loader, Closed> {
        let mut loader = Loader::default();
        let messages = server.after(places.start - 1);
        for (_, message) in messages.take_while(|(place, _)| *place < places.end) {
            if message.watcher == name {
                self.wire.carry()?;
                let payload = &message.payload;
                match message.subject {
                    Subject::State => loader.take_part(serde_json::from_slice(payload).unwrap()),
                    Subject::Events => loader.take_batch(&serde_json::from_slice(payload).unwrap()),
                }
            }
        }
        Ok(loader)
    }
}

impl Source for NatsClient {
    fn profile(&self) -> Option<&'static Profile> {
        Some(&PROFILE)
    }

    fn set_demand(&mut self, now: Duration, demand: Arc<Demand>, out: &mut Vec<Update>) {
        self.selector.start(now - self.opened);
        out.push(Update::Applied(demand));
    }

    fn run(&mut self, now: Duration, out: &mut Vec<Update>) {
        let (uptime, server) = (now - self.opened, self.server.clone());
        if self.retry_at <= now && self.read(uptime, &server.borrow()).is_err() {
            self.selector.handle_disconnected();
            (self.connection, self.retry_at) = (None, now + RETRY_PAUSE);
        }
        if self.tick_at <= now {
            self.tick_at = now + PROFILE.tick.unwrap();
            self.selector.handle_tick(uptime);
        }
        out.append(&mut self.selector.updates);
    }

    fn poll_at(&self, _: Duration) -> Duration {
        self.tick_at
    }

    fn ask_ports(&mut self, now: Duration, ports: &[Guid], reply: Sender<Answers>) {
        let followed = self.selector.followed().filter(|(_, pulse)| pulse.answers);
        let is_followed = |daemon: &&Shared<Daemon>| {
            followed.is_some_and(|(name, _)| daemon.borrow().journal.id == name)
        };
        if let Some(daemon) = self.daemons.iter().find(is_followed)
            && !self.server.borrow().is_stopped
        {
            daemon.borrow_mut().ask(now, ports, reply);
        }
    }
}
