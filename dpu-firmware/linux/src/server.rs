//! The thread that serves the readers. It never blocks on any one of them.

use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use dpu_firmware::Session;
use rustix::event::{PollFd, PollFlags};

use crate::JOURNAL;
use crate::connection::Connection;
use crate::log::Log;
use crate::waker::{self, Waker};

/// The most readers that are served at once.
const MAX_READERS: usize = 16;
/// The most connections that have not sent a request. A new one evicts the oldest.
const MAX_PENDING: usize = 16;
/// The wait after a failed accept, and the shortest time between two warnings.
const PAUSE: Duration = Duration::from_secs(1);

/// The fabric's thread wakes this one at least once a second, unless a call into the driver hangs.
const HANG_TIMEOUT: Duration = Duration::from_secs(4);

/// Serves until `journal_changed` is closed, and then sends what the sockets will still take.
pub(crate) fn serve(
    listener: &TcpListener,
    journal_changed: &Waker,
    questions: &Waker,
    log: &Log,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let mut server = Server {
        readers: Vec::new(),
        pending: Vec::new(),
        accept_at: Instant::now(),
        warn_at: Instant::now(),
        log,
    };
    let mut woken_at = Instant::now();
    loop {
        let is_woken = journal_changed.reset();
        if is_woken == Some(true) {
            woken_at = Instant::now();
        }
        server.accept(listener);
        server.admit();
        if woken_at.elapsed() > HANG_TIMEOUT {
            // The journal is going stale, and readers must not take it for current.
            server.readers.clear();
        }
        server
            .readers
            .retain_mut(|reader| reader.read().and_then(|()| reader.write()).is_ok());
        if JOURNAL.has_new_questions() {
            questions.wake();
        }
        if is_woken.is_none() {
            return Ok(());
        }
        server.sleep(listener, journal_changed)?;
    }
}

struct Server<'a> {
    readers: Vec<Connection>,
    /// Connections without a request, oldest first. They do not count as readers.
    pending: Vec<Connection>,
    accept_at: Instant,
    warn_at: Instant,
    log: &'a Log,
}

impl Server<'_> {
    /// One at a time, so that a flood of connections does not starve the readers.
    fn accept(&mut self, listener: &TcpListener) {
        match listener.accept() {
            Ok((socket, _)) => self.add(socket),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => {
                // Out of descriptors, the listener stays readable and would spin this thread.
                self.accept_at = Instant::now() + PAUSE;
                self.warn(format!("warning: cannot accept a reader: {error}"));
            }
        }
    }

    fn add(&mut self, socket: TcpStream) {
        if self.pending.len() == MAX_PENDING {
            self.pending.remove(0);
        }
        self.pending.extend(Connection::new(socket).ok());
    }

    /// Promotes the connections that have sent a request to readers.
    fn admit(&mut self) {
        self.pending
            .retain_mut(|connection| connection.read().is_ok());
        while let Some(at) = self.pending.iter().position(Connection::has_request) {
            let connection = self.pending.remove(at);
            // First drop the readers that have just disconnected.
            self.readers.retain_mut(|reader| reader.read().is_ok());
            if self.readers.len() < MAX_READERS {
                self.readers.push(connection);
            } else {
                let _closed_anyway = connection.socket().write(&Session::refusal());
                self.warn(format!(
                    "warning: turning a reader away: there are {MAX_READERS} already"
                ));
            }
        }
    }

    fn warn(&mut self, line: String) {
        if self.warn_at <= Instant::now() {
            self.warn_at = Instant::now() + PAUSE;
            self.log.write(line);
        }
    }

    fn sleep(&self, listener: &TcpListener, journal_changed: &Waker) -> io::Result<()> {
        let connections = self.readers.iter().chain(&self.pending);
        let mut descriptors: Vec<_> = connections.map(Connection::poll_fd).collect();
        descriptors.push(PollFd::new(journal_changed, PollFlags::IN));
        if self.accept_at <= Instant::now() {
            descriptors.push(PollFd::new(listener, PollFlags::IN));
        }
        waker::sleep(&mut descriptors, PAUSE)
    }
}
