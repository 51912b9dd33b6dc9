//! A client's end of the socket, in lines.

use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::net::{self, AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use serde::Serialize;

use super::{Reply, Request, SILENCE, VERSION};
use crate::Error;

/// Far longer than an event that lists every port of a subnet.
const MAX_LINE: usize = 16 << 20;
const CHUNK: usize = 32 << 10;

pub(super) struct Connection {
    pub(super) stream: Arc<UnixStream>,
    path: PathBuf,
    received: Vec<u8>,
    /// Where the next line starts in `received`.
    start: usize,
}

impl Connection {
    /// Connects, without waiting for the daemon.
    pub(super) fn open(path: &Path) -> Result<Self, Error> {
        let connect = || {
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
            net::connect(&socket, &SocketAddrUnix::new(path)?)?;
            let stream = UnixStream::from(socket);
            stream.set_nonblocking(false)?;
            stream.set_write_timeout(Some(SILENCE))?;
            Ok(stream)
        };
        let path = path.to_owned();
        match connect() {
            Ok(stream) => Ok(Self {
                stream: Arc::new(stream),
                path,
                received: Vec::new(),
                start: 0,
            }),
            Err(cause) => Err(Error::NoDaemon { path, cause }),
        }
    }

    /// A failure is left for the next read to find, after any refusal that explains it.
    pub(super) fn send(&self, request: &Request) {
        #[derive(Serialize)]
        struct Versioned<'a> {
            v: u32,
            #[serde(flatten)]
            request: &'a Request,
        }
        let mut line = serde_json::to_vec(&Versioned {
            v: VERSION,
            request,
        })
        .expect("a request has only text for keys");
        line.push(b'\n');
        let mut rest = &line[..];
        while !rest.is_empty() {
            // A C program may not have SIGPIPE ignored.
            match net::send(&self.stream, rest, SendFlags::NOSIGNAL) {
                Ok(sent) => rest = &rest[sent..],
                Err(rustix::io::Errno::INTR) => {}
                Err(_) => return,
            }
        }
    }

    /// The next line of those that have been received.
    pub(super) fn line(&mut self) -> Option<&[u8]> {
        let rest = &self.received[self.start..];
        let len = rest.iter().position(|&byte| byte == b'\n')?;
        self.start += len + 1;
        Some(&rest[..len])
    }

    /// Reads once.
    pub(super) fn receive(&mut self) -> Result<(), Error> {
        self.received.drain(..std::mem::take(&mut self.start));
        let len = self.received.len();
        if len > MAX_LINE {
            return Err(self.garbled());
        }
        self.received.resize(len + CHUNK, 0);
        let read = (&*self.stream).read(&mut self.received[len..]);
        self.received.truncate(len + read.as_ref().unwrap_or(&0));
        match read {
            Ok(0) => Err(self.failed(io::Error::other("it has closed the connection"))),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                Err(Self::silence(self.path.clone()))
            }
            Err(error) if error.kind() != ErrorKind::Interrupted => Err(self.failed(error)),
            _ => Ok(()),
        }
    }

    /// Waits for the next reply. A refusal is an error.
    pub(super) fn reply(&mut self, timeout: Duration) -> Result<Reply, Error> {
        (self.stream.set_read_timeout(Some(timeout))).map_err(|error| self.failed(error))?;
        loop {
            match self.line().map(serde_json::from_slice) {
                None => self.receive()?,
                Some(Ok(Reply::Other)) => {}
                Some(Ok(reply)) => return accepted(reply),
                Some(Err(_)) => return Err(self.garbled()),
            }
        }
    }

    /// Sends a request, and waits for its answer.
    pub(super) fn ask(&mut self, request: &Request, timeout: Duration) -> Result<Reply, Error> {
        self.send(request);
        match self.reply(timeout)? {
            Reply::Hello { .. } => self.reply(timeout),
            answer => Ok(answer),
        }
    }

    pub(super) fn garbled(&self) -> Error {
        self.failed(io::Error::other(
            "what listens there does not speak its protocol",
        ))
    }

    pub(super) fn silence(path: PathBuf) -> Error {
        let cause = io::Error::new(ErrorKind::TimedOut, "it does not answer");
        Error::NoDaemon { path, cause }
    }

    fn failed(&self, cause: io::Error) -> Error {
        let path = self.path.clone();
        Error::NoDaemon { path, cause }
    }
}

/// A child of `fork` has a copy of the descriptor, which would keep our place at the daemon.
impl Drop for Connection {
    fn drop(&mut self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

/// Turns a refusal into an error.
pub(super) fn accepted(reply: Reply) -> Result<Reply, Error> {
    match reply {
        Reply::Error { code, message } => Err(Error::Refused {
            code,
            message: message.as_str().into(),
        }),
        reply => Ok(reply),
    }
}
