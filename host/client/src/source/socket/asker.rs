//! Questions to a daemon, each on a connection of its own.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use super::connection::Connection;
use super::{MAX_TARGETS, MAX_TIMEOUT, Refusal, Reply, Request};
use crate::hub::lock;
use crate::source::Answers;
use crate::source::relay::Asker;
use crate::{Error, Pkey, Reachability, Target};

/// How long after its own timeout the daemon's answer may come.
const GRACE: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct SocketAsker {
    path: PathBuf,
    /// The connections on which questions are waiting; `None` once the watcher is closed.
    open: Mutex<Option<Vec<Weak<UnixStream>>>>,
}

impl SocketAsker {
    pub(super) fn new(path: PathBuf) -> Self {
        let open = Mutex::new(Some(Vec::new()));
        Self { path, open }
    }

    fn connect(&self) -> Option<Connection> {
        let connection = Connection::open(&self.path).ok()?;
        let mut open = lock(&self.open);
        let open = open.as_mut()?;
        open.retain(|stream| stream.strong_count() > 0);
        open.push(Arc::downgrade(&connection.stream));
        Some(connection)
    }
}

impl Asker for SocketAsker {
    fn ask_ports(&self, ports: &[Target], pkey: Option<Pkey>, timeout: Duration) -> Answers {
        let start = Instant::now();
        let mut answers = Answers::new(Vec::new(), true);
        let mut connection = None;
        while answers.states.len() < ports.len()
            && lock(&self.open).is_some()
            && start.elapsed() <= timeout
        {
            let left = timeout.saturating_sub(start.elapsed()).min(MAX_TIMEOUT);
            let asked = ports[answers.states.len()..].iter().take(MAX_TARGETS);
            let count = asked.len();
            let request = Request::Reachable {
                targets: asked.map(Target::to_string).collect(),
                pkey: pkey.map(|pkey| pkey.to_string()),
                timeout_ms: Some(left.as_millis() as u64),
            };
            connection = connection.or_else(|| self.connect());
            let reply = connection
                .as_mut()
                .map(|open| open.ask(&request, left + GRACE));
            match reply {
                Some(Ok(Reply::Reachable {
                    states,
                    full_member,
                })) if states.len() == count => {
                    answers.append(Answers::new(states, full_member));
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
        answers.states.resize(ports.len(), Reachability::Unknown);
        answers
    }

    fn close(&self) {
        let open = lock(&self.open).take();
        for stream in open.iter().flatten().filter_map(Weak::upgrade) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}
