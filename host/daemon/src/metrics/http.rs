//! Just enough HTTP for a scrape: one GET to a connection.

use std::fmt;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};

use super::listener::listen;
use super::series::render;
use crate::error::{Error, Result};
use crate::logger::Logger;
use crate::settings::Metrics;
use crate::shared::Shared;

const MAX_CONNECTIONS: usize = 16;
const MAX_REQUEST_BYTES: usize = 8192;
/// For reading a request, and again for writing its answer, so that a slow peer cannot hold a connection for ever.
const DEADLINE: Duration = Duration::from_secs(10);

/// The listening socket. It displays as its address.
#[derive(Debug)]
pub(crate) struct Endpoint {
    listener: TcpListener,
    address: SocketAddr,
    per_port: bool,
}

impl Endpoint {
    pub(crate) fn bind(settings: Metrics, logger: &Logger) -> Result<Option<Self>> {
        let bind = |address| {
            let listener = listen(address, logger)?;
            listener.set_nonblocking(true)?;
            io::Result::Ok(Self {
                address: listener.local_addr()?,
                per_port: settings.per_port,
                listener,
            })
        };
        let explained =
            |address| bind(address).map_err(Error::trying(format!("listen on {address}")));
        settings.listen.map(explained).transpose()
    }

    /// Answers scrapes until the daemon stops.
    pub(crate) fn serve(self, shared: &Arc<Shared>) {
        let mut exchanges: Vec<(Arc<TcpStream>, JoinHandle<()>)> = Vec::new();
        loop {
            let mut sources = [
                PollFd::new(&shared.stopped, PollFlags::IN),
                PollFd::new(&self.listener, PollFlags::IN),
            ];
            let _interrupted = poll(&mut sources, None);
            if !sources[0].revents().is_empty() {
                break;
            }
            let stream = match self.listener.accept() {
                Ok((stream, _)) => Arc::new(stream),
                Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                Err(_) => {
                    thread::sleep(Duration::from_millis(100));
                    continue;
                }
            };
            exchanges.retain(|(_, thread)| !thread.is_finished());
            if exchanges.len() == MAX_CONNECTIONS {
                // Close the oldest, so that idle connections cannot shut Prometheus out.
                hang_up(&exchanges.remove(0).0);
            }
            let (theirs, shared, per_port) = (stream.clone(), shared.clone(), self.per_port);
            let started = thread::Builder::new().name("scrape".into()).spawn(move || {
                let _gone = answer(&theirs, || render(&shared, per_port));
                hang_up(&theirs);
            });
            exchanges.extend(started.ok().map(|thread| (stream, thread)));
        }
        exchanges.iter().for_each(|(stream, _)| hang_up(stream));
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

fn hang_up(stream: &TcpStream) {
    let _ = stream.shutdown(std::net::Shutdown::Both);
}

fn answer(mut stream: &TcpStream, render: impl FnOnce() -> String) -> io::Result<()> {
    let left = |start: Instant| {
        DEADLINE
            .checked_sub(start.elapsed())
            .ok_or(ErrorKind::TimedOut)
    };
    let start = Instant::now();
    let (mut head, mut len) = ([0; MAX_REQUEST_BYTES], 0);
    let is_complete = |head: &[u8]| {
        head.windows(3)
            .any(|end| end == b"\n\r\n" || end[1..] == *b"\n\n")
    };
    while len < head.len() && !is_complete(&head[..len]) {
        stream.set_read_timeout(Some(left(start)?))?;
        match stream.read(&mut head[len..])? {
            0 => return Ok(()),
            more => len += more,
        }
    }
    let text = String::from_utf8_lossy(&head[..len]);
    let mut words = text.split([' ', '?']);
    let method = words.next();
    let (status, body) = match (method, words.next()) {
        _ if !is_complete(&head[..len]) => ("431 Request Header Fields Too Large", String::new()),
        (Some("GET" | "HEAD"), Some("/metrics")) => ("200 OK", render()),
        (Some("GET" | "HEAD"), _) => ("404 Not Found", "ibwatch serves /metrics\n".into()),
        _ => ("405 Method Not Allowed", String::new()),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n{}",
        body.len(),
        if method == Some("HEAD") { "" } else { &body },
    );
    let (start, mut rest) = (Instant::now(), response.as_bytes());
    while !rest.is_empty() {
        stream.set_write_timeout(Some(left(start)?))?;
        rest = &rest[stream.write(rest)?..];
    }
    Ok(())
}
