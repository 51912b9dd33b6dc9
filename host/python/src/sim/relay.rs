//! Watches a simulated fabric for any number of readers, as a daemon would.
//!
//! Only one watcher can drive a fabric's clock. And a reader that opens later must learn of the
//! ports that are dead already, which the SA has forgotten.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use ibwatch_client::event::GapCause;
use ibwatch_client::plumbing::{SOCKET, Snapshot};
use ibwatch_client::sim::Fabric;
use ibwatch_client::source::{Demand, Feed, Source, Update};
use ibwatch_client::{
    Error, Interest, Message, Options, Pkey, Reachability, Roster, Status, Target, Watcher,
};

/// Far longer than the largest fabric takes to be read.
const START_TIMEOUT: Duration = Duration::from_secs(300);

pub(crate) struct Relay {
    watcher: Watcher,
    /// `None` once the watcher has closed.
    shared: Mutex<Option<Shared>>,
}

struct Shared {
    roster: Roster,
    readers: Vec<Reader>,
}

struct Reader {
    id: u64,
    feed: Feed,
    /// Whether it has had a snapshot, and every event since.
    is_current: bool,
}

impl Relay {
    /// Returns once the fabric has been read.
    pub(super) fn start(fabric: &Fabric) -> Result<Arc<Self>, Error> {
        let watcher = Watcher::open_simulated(fabric, Options::default())?;
        watcher.register_relay(Interest::everything().with_rates())?;
        let mut roster = Roster::for_relay();
        while roster.origins().next().is_none() || roster.has_gap() {
            let message = watcher.wait(Some(START_TIMEOUT))?;
            if let Message::Event(event) = message.ok_or(Error::TimedOut(None))? {
                roster.apply(&event);
            }
        }
        let readers = Vec::new();
        let shared = Mutex::new(Some(Shared { roster, readers }));
        let relay = Arc::new(Self { watcher, shared });
        let (thread, pumped) = (thread::Builder::new(), relay.clone());
        thread
            .name("ibwatch-sim".into())
            .spawn(move || pumped.pump())?;
        Ok(relay)
    }

    pub(crate) fn open(self: &Arc<Self>) -> Result<Watcher, Error> {
        static NEXT: AtomicU64 = AtomicU64::new(0);

        Watcher::with_source(|feed| {
            let (id, is_current) = (NEXT.fetch_add(1, Relaxed), false);
            feed.send(Options::default().begin(Some(&SOCKET)));
            let mut shared = self.shared();
            let readers = &mut shared.as_mut().ok_or(Error::Closed)?.readers;
            readers.push(Reader {
                id,
                feed,
                is_current,
            });
            let relay = self.clone();
            Ok(Attachment { relay, id })
        })
    }

    /// Ends the readers' streams too.
    pub(super) fn close(&self) {
        *self.shared() = None;
        self.watcher.close();
    }

    fn pump(&self) {
        while let Ok(Some(message)) = self.watcher.wait(None) {
            if let (Message::Event(event), Some(shared)) = (message, &mut *self.shared()) {
                shared.roster.apply(&event);
                for reader in shared.readers.iter_mut().filter(|it| it.is_current) {
                    reader.is_current = reader.feed.has_room();
                    reader.send(match reader.is_current {
                        true => Update::Event(event.clone()),
                        false => Update::LinkLost {
                            cause: GapCause::Overflow,
                            silent_for: Duration::ZERO,
                        },
                    });
                }
            }
        }
        *self.shared() = None;
    }

    fn shared(&self) -> MutexGuard<'_, Option<Shared>> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Reader {
    fn send(&self, update: Update) {
        self.feed.send(update);
        while !self.feed.flush() {
            thread::yield_now();
        }
    }
}

/// One reader's source.
struct Attachment {
    relay: Arc<Relay>,
    id: u64,
}

impl Attachment {
    /// Sends `update`, and then a snapshot if the reader needs one.
    fn catch_up(&self, update: Option<Update>) {
        let Some(Shared { roster, readers }) = &mut *self.relay.shared() else {
            return;
        };
        let Some(reader) = readers.iter_mut().find(|reader| reader.id == self.id) else {
            return;
        };
        if let Some(update) = update {
            reader.send(update);
        }
        if !reader.is_current && reader.feed.has_room() {
            let mut snapshot = Snapshot::new(roster.share());
            (snapshot.keeps_cables, snapshot.envelope.simulated) = (true, true);
            reader.send(Update::Snapshot(snapshot.into()));
            reader.is_current = true;
        }
    }
}

impl Source for Attachment {
    fn demand(&self, demand: Arc<Demand>) {
        self.catch_up(Some(Update::Applied(demand)));
    }

    fn reachable(
        &self,
        ports: &[Target],
        pkey: Option<Pkey>,
        timeout: Duration,
    ) -> Option<Vec<Reachability>> {
        self.relay.watcher.reachable_all(ports, pkey, timeout).ok()
    }

    fn status(&self) -> Option<Status> {
        self.relay.watcher.status().ok()
    }

    fn resume(&self) {
        self.catch_up(None);
    }

    fn close(&self) {
        if let Some(shared) = &mut *self.relay.shared() {
            shared.readers.retain(|reader| reader.id != self.id);
        }
    }
}
