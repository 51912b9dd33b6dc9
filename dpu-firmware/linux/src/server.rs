//! The thread that serves the readers. It never blocks on any one of them.

use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use dpu_firmware::Session;
use rustix::event::{PollFd, PollFlags};

use crate::JOURNAL;
use crate::bell::{self, Bell};
use crate::connection::Connection;
use crate::log::Log;

/// The most readers that are served at once.
const MAX_READERS: usize = 16;
/// The most connections that have yet to ask. A new one pushes the oldest out.
const MAX_SILENT: usize = 16;
/// Also the shortest time between two lines of the log about connections.
const PAUSE: Duration = Duration::from_secs(1);

/// The fabric's thread rings at least once a second, unless a call into the driver hangs.
const HUNG: Duration = Duration::from_secs(4);

/// Serves until `news` is closed, and then sends what the sockets will still take.
pub(crate) fn serve(
    listener: &TcpListener,
    news: &Bell,
    questions: &Bell,
    log: &Log,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let mut server = Server {
        readers: Vec::new(),
        silent: Vec::new(),
        accept_at: Instant::now(),
        complain_at: Instant::now(),
        log,
    };
    let mut rung_at = Instant::now();
    loop {
        let answer = news.answer();
        if answer == Some(true) {
            rung_at = Instant::now();
        }
        server.accept(listener);
        server.admit();
        if rung_at.elapsed() > HUNG {
            // The journal is going stale, and must not be passed off as current.
            server.readers.clear();
        }
        server
            .readers
            .retain_mut(|reader| reader.read().and_then(|()| reader.write()).is_ok());
        if JOURNAL.has_new_questions() {
            questions.ring();
        }
        if answer.is_none() {
            return Ok(());
        }
        server.sleep(listener, news)?;
    }
}

struct Server<'a> {
    readers: Vec<Connection>,
    /// Oldest first. They hold no reader's place, so they cannot keep one out.
    silent: Vec<Connection>,
    accept_at: Instant,
    complain_at: Instant,
    log: &'a Log,
}

impl Server<'_> {
    /// One at a time, so that a flood of connections leaves the readers their turns.
    fn accept(&mut self, listener: &TcpListener) {
        match listener.accept() {
            Ok((socket, _)) => self.add(socket),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => {
                // Out of descriptors, the listener stays readable and would spin this thread.
                self.accept_at = Instant::now() + PAUSE;
                self.complain(format!("warning: cannot accept a reader: {error}"));
            }
        }
    }

    fn add(&mut self, socket: TcpStream) {
        if self.silent.len() == MAX_SILENT {
            self.silent.remove(0);
        }
        self.silent.extend(Connection::new(socket).ok());
    }

    /// Makes readers of the connections that have asked.
    fn admit(&mut self) {
        self.silent
            .retain_mut(|connection| connection.read().is_ok());
        while let Some(at) = self.silent.iter().position(Connection::has_asked) {
            let connection = self.silent.remove(at);
            // A reader that has just hung up leaves a place.
            self.readers.retain_mut(|reader| reader.read().is_ok());
            if self.readers.len() < MAX_READERS {
                self.readers.push(connection);
            } else {
                let _closed_anyway = connection.socket().write(&Session::refusal());
                self.complain(format!(
                    "warning: turning a reader away: there are {MAX_READERS} already"
                ));
            }
        }
    }

    fn complain(&mut self, line: String) {
        if self.complain_at <= Instant::now() {
            self.complain_at = Instant::now() + PAUSE;
            self.log.say(line);
        }
    }

    fn sleep(&self, listener: &TcpListener, news: &Bell) -> io::Result<()> {
        let connections = self.readers.iter().chain(&self.silent);
        let mut descriptors: Vec<_> = connections.map(Connection::poll_fd).collect();
        descriptors.push(PollFd::new(news, PollFlags::IN));
        if self.accept_at <= Instant::now() {
            descriptors.push(PollFd::new(listener, PollFlags::IN));
        }
        bell::sleep(&mut descriptors, PAUSE)
    }
}
