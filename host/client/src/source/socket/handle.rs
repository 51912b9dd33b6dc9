//! The callers' side of a reader: its commands, and questions on connections of their own.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::connection::Connection;
use super::{MAX_TARGETS, MAX_TIMEOUT, Refusal, Reply, Request};
use crate::source::{Demand, Source};
use crate::{Error, Guid, Pkey, Reachability, Status, Target};

/// How long after its own timeout the daemon's answer may come.
const GRACE: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(super) enum Command {
    Demand(Arc<Demand>),
    Verdicts(Vec<Guid>, Answers),
    Stop,
}

/// What the SA said of each port, and whether it hides none from the daemon.
pub(super) type Answers = (Vec<Reachability>, bool);

/// What the callers, the reader and its lookups share.
pub(super) struct Shared {
    pub(super) path: PathBuf,
    pub(super) commands: mpsc::Sender<Command>,
    pub(super) bell: OwnedFd,
    pub(super) status: Mutex<Status>,
    /// The connections on which questions are waiting; `None` once the watcher is closed.
    pub(super) asking: Mutex<Option<Vec<Weak<UnixStream>>>>,
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    pub(super) fn send(&self, command: Command) {
        let _ = self.commands.send(command);
        self.ring();
    }

    fn ring(&self) {
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }

    fn is_open(&self) -> bool {
        lock(&self.asking).is_some()
    }

    /// Asks on a connection of its own. What the daemon does not answer in time is unknown.
    pub(super) fn reachable(
        &self,
        ports: &[Target],
        pkey: Option<Pkey>,
        timeout: Duration,
    ) -> Answers {
        let start = Instant::now();
        let (mut answers, mut sees_all) = (Vec::new(), false);
        let mut connection = None;
        while answers.len() < ports.len() && self.is_open() && start.elapsed() <= timeout {
            let left = timeout.saturating_sub(start.elapsed()).min(MAX_TIMEOUT);
            let asked = ports[answers.len()..].iter().take(MAX_TARGETS);
            let count = asked.len();
            let request = Request::Reachable {
                targets: asked.map(Target::to_string).collect(),
                pkey: pkey.map(|pkey| pkey.to_string()),
                timeout_ms: Some(left.as_millis() as u64),
            };
            connection = connection.or_else(|| self.connect());
            match (connection.as_mut()).map(|open| open.ask(&request, left + GRACE)) {
                Some(Ok(Reply::Reachable {
                    states,
                    full_member,
                })) if states.len() == count => {
                    answers.extend(states);
                    sees_all = full_member;
                    continue;
                }
                Some(Err(Error::Refused {
                    code: Refusal::Rate,
                    ..
                })) => {}
                _ => connection = None,
            }
            thread::sleep(left.min(RETRY_PAUSE));
        }
        answers.resize(ports.len(), Reachability::Unknown);
        (answers, sees_all)
    }

    fn connect(&self) -> Option<Connection> {
        let connection = Connection::open(&self.path).ok()?;
        let mut asking = lock(&self.asking);
        let asking = asking.as_mut()?;
        asking.retain(|stream| stream.strong_count() > 0);
        asking.push(Arc::downgrade(&connection.stream));
        Some(connection)
    }
}

/// The callers' end of a reader.
pub(super) struct Handle {
    pub(super) shared: Arc<Shared>,
    pub(super) thread: Mutex<Option<JoinHandle<()>>>,
}

impl Source for Handle {
    fn demand(&self, demand: Arc<Demand>) {
        self.shared.send(Command::Demand(demand));
    }

    fn reachable(
        &self,
        ports: &[Target],
        pkey: Option<Pkey>,
        timeout: Duration,
    ) -> Option<Vec<Reachability>> {
        let (answers, _) = self.shared.reachable(ports, pkey, timeout);
        self.shared.is_open().then_some(answers)
    }

    fn status(&self) -> Option<Status> {
        self.shared
            .is_open()
            .then(|| lock(&self.shared.status).clone())
    }

    fn resume(&self) {
        self.shared.ring();
    }

    fn close(&self) {
        self.shared.send(Command::Stop);
        // The lock makes a second caller wait for the end too.
        let mut thread = lock(&self.thread);
        if let Some(thread) = thread.take() {
            // A panic has been told through the feed.
            let _ = thread.join();
        }
    }
}
