//! One reader's socket.

use std::convert::Infallible;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use dpu_firmware::{Session, frame};
use rustix::event::{PollFd, PollFlags};
use rustix::net::sockopt;

use crate::JOURNAL;

/// How long a connection may take to send its request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How long sent data may stay unacknowledged, as when the host has hung. A reader that is
/// dropped loses nothing: the ring keeps its events.
const SEND_TIMEOUT_MILLIS: u32 = 30_000;
/// How much a reader may send without a question in it: room for the longest request.
const MAX_INPUT: usize = 2 * frame::MAX_BODY;
/// How much a reader is sent in one turn, which bounds its buffer.
const BATCH: usize = 8 << 10;
/// The socket's send buffer. The kernel doubles this.
const SEND_BUFFER: usize = 64 << 10;

/// One connection. The server closes it on any error.
pub(crate) struct Connection {
    socket: TcpStream,
    opened: Instant,
    /// The bytes received since the last question.
    received: usize,
    session: Session,
    batch: Batch,
    is_behind: bool,
}

/// Frames that the socket has yet to take.
struct Batch(Vec<u8>);

impl Connection {
    pub(crate) fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        socket.set_nodelay(true)?;
        sockopt::set_socket_send_buffer_size(&socket, SEND_BUFFER)?;
        sockopt::set_tcp_user_timeout(&socket, SEND_TIMEOUT_MILLIS)?;
        Ok(Self {
            socket,
            opened: Instant::now(),
            received: 0,
            session: Session::default(),
            batch: Batch(Vec::new()),
            is_behind: false,
        })
    }

    pub(crate) fn socket(&self) -> &TcpStream {
        &self.socket
    }

    pub(crate) fn has_request(&self) -> bool {
        self.session.has_begun()
    }

    pub(crate) fn poll_fd(&self) -> PollFd<'_> {
        let mut flags = PollFlags::IN;
        flags.set(PollFlags::OUT, self.is_behind);
        PollFd::new(&self.socket, flags)
    }

    pub(crate) fn read(&mut self) -> io::Result<()> {
        if !self.has_request() && self.opened.elapsed() > REQUEST_TIMEOUT {
            return Err(ErrorKind::TimedOut.into());
        }
        let mut input = [0; MAX_INPUT];
        let Some(len) = unless_blocked(self.socket.read(&mut input))? else {
            return Ok(());
        };
        let questions = self.session.questions_received();
        self.session
            .handle_input(&input[..len])
            .map_err(io::Error::other)?;
        self.received += len;
        if self.session.questions_received() > questions {
            self.received = 0;
        }
        if len == 0 || self.received > MAX_INPUT {
            return Err(ErrorKind::ConnectionAborted.into());
        }
        Ok(())
    }

    pub(crate) fn write(&mut self) -> io::Result<()> {
        let Ok(has_everything) = self.session.transmit(&JOURNAL, &mut self.batch);
        let Batch(bytes) = &mut self.batch;
        if !bytes.is_empty() {
            let written = unless_blocked(self.socket.write(bytes))?;
            bytes.drain(..written.unwrap_or(0));
        }
        self.is_behind = !has_everything || !bytes.is_empty();
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.session.cancel_questions(&JOURNAL);
    }
}

fn unless_blocked(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}

impl embedded_io::ErrorType for Batch {
    type Error = Infallible;
}

impl embedded_io::WriteReady for Batch {
    fn write_ready(&mut self) -> Result<bool, Infallible> {
        Ok(self.0.len() < BATCH)
    }
}

impl embedded_io::Write for Batch {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        self.0.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}
