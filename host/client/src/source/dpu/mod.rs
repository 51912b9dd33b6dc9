//! The source that reads a DPU agent's stream over TCP, and connects again when it breaks.

mod address;
mod bookmark;
mod follower;
mod ports;

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use dpu_firmware::{News, Receiver};
use sa_core::id::Pkey;

pub use address::{DpuAddress, DpuAddressError};
pub use bookmark::Bookmark;
use follower::Follower;

use crate::source::local::EventSender;
use crate::source::{Demand, Source};
use crate::{Diagnostic, DiagnosticKind, Error, Options, Reachability, Status, Target, Watcher};

/// The agent sends a heartbeat each second. After this much silence it counts as dead.
const SILENCE: Duration = Duration::from_secs(5);
const CONNECT_TIME: Duration = Duration::from_secs(3);
/// The pauses before connecting again double from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

impl Watcher {
    /// Takes events from `ibwatch-dpu`, and needs no RDMA device. Of `options`, only `names` and
    /// `bookmark` count.
    ///
    /// The first registration is given the events that the agent still holds, or only those after
    /// the bookmark, and then `synced`.
    /// Until then every port is unknown, so states are never judged by the past. A broken
    /// connection is resumed with no loss and no repeat. While the agent cannot be reached, as
    /// it need not be yet, there is a gap and a [`Diagnostic`].
    ///
    /// The agent takes no questions, so [`reachable`](Self::reachable) is always unknown.
    pub fn open_dpu(address: DpuAddress, options: Options) -> Result<Self, Error> {
        Self::with_source(|feed| {
            let reader = Reader {
                follower: Follower::new(EventSender::new(feed, options.names, false)),
                receiver: Receiver::default(),
                bookmark: options.bookmark,
                line: Line::Unwanted,
                has_audience: false,
            };
            let shared = Arc::new(Shared {
                address,
                reader: Mutex::new(Some(reader)),
                changed: Condvar::new(),
            });
            let thread = thread::Builder::new().name("ibwatch-dpu".into()).spawn({
                let shared = EndOnDrop(shared.clone());
                move || _ = shared.0.run()
            })?;
            let thread = Mutex::new(Some(thread));
            Ok(Handle { shared, thread })
        })
    }
}

struct Handle {
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

struct Shared {
    address: DpuAddress,
    /// `None` once closed.
    reader: Mutex<Option<Reader>>,
    changed: Condvar,
}

struct Reader {
    follower: Follower,
    receiver: Receiver,
    /// Where the first registration that wants events is to begin.
    bookmark: Option<Bookmark>,
    line: Line,
    /// Whether any registration has ever wanted events, as against only the roster.
    has_audience: bool,
}

enum Line {
    /// Nothing is registered yet, and the agent's past events must not be wasted.
    Unwanted,
    Down,
    Dialling,
    Up(Arc<TcpStream>),
}

/// Ends the watcher's stream if the thread panics.
struct EndOnDrop(Arc<Shared>);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.0.lock().take();
    }
}

/// In all of these, `None` means that the watcher has been closed.
impl Shared {
    fn run(&self) -> Option<()> {
        self.wait_while(Duration::MAX, |reader| {
            matches!(reader.line, Line::Unwanted)
        })?;
        let (mut pause, mut heard) = (FIRST_PAUSE, Instant::now());
        loop {
            let before = heard;
            self.with(|reader| reader.line = Line::Dialling)?;
            let error = match self.address.connect(CONNECT_TIME) {
                Ok(socket) => self.follow(socket.into(), &mut heard)?,
                Err(error) => error,
            };
            // A connection that worked until it broke gets one more try before anyone is told.
            let has_worked = heard != before;
            pause = if has_worked {
                FIRST_PAUSE
            } else {
                (2 * pause).min(LONGEST_PAUSE)
            };
            let is_trouble = match error.kind() {
                ErrorKind::Interrupted => false,
                kind => !has_worked || kind == ErrorKind::TimedOut,
            };
            self.with(|reader| {
                reader.line = Line::Down;
                if is_trouble {
                    reader.follower.lose_agent(heard, self.diagnose(&error));
                }
            })?;
            self.wait_while(pause, |_| true)?;
        }
    }

    /// Reads until something goes wrong. `heard` is when the stream last got further.
    fn follow(&self, socket: Arc<TcpStream>, heard: &mut Instant) -> Option<io::Error> {
        let request = self.with(|reader| {
            reader.line = Line::Up(socket.clone());
            reader.receiver.request()
        })?;
        let mut result = (&*socket).write_all(&request);
        let mut buffer = vec![0; 16 << 10];
        let mut deadline = Instant::now() + SILENCE;
        while result.is_ok() {
            // While the caller is behind, the agent's ring keeps its events.
            let paused = Instant::now();
            self.wait_while(Duration::MAX, |reader| !reader.follower.outlet.has_room())?;
            deadline += paused.elapsed();

            let input = read(&socket, &mut buffer, deadline);
            result = self.with(|reader| {
                if !matches!(reader.line, Line::Up(_)) {
                    return Err(ErrorKind::Interrupted.into());
                }
                let mut is_alive = false;
                let result = reader.take(input?, &mut is_alive);
                if is_alive {
                    *heard = Instant::now();
                    deadline = *heard + SILENCE;
                } else if deadline + SILENCE < Instant::now() {
                    return Err(io::Error::new(
                        ErrorKind::TimedOut,
                        "what it sends is no stream of events",
                    ));
                }
                result
            })?;
        }
        result.err()
    }

    fn diagnose(&self, error: &io::Error) -> Diagnostic {
        Diagnostic::new(
            DiagnosticKind::Agent,
            format!("cannot read the DPU agent at {}: {error}", self.address),
            "check that ibwatch-dpu runs there, and its --listen address; it is tried again each second",
        )
    }

    fn with<T>(&self, action: impl FnOnce(&mut Reader) -> T) -> Option<T> {
        let mut guard = self.lock();
        let reader = guard.as_mut()?;
        let result = action(reader);
        while !reader.follower.outlet.flush() {
            thread::sleep(Duration::from_micros(200));
        }
        Some(result)
    }

    fn wait_while(
        &self,
        timeout: Duration,
        mut holds: impl FnMut(&mut Reader) -> bool,
    ) -> Option<()> {
        let holds = |reader: &mut Option<Reader>| reader.as_mut().is_some_and(&mut holds);
        let woken = self.changed.wait_timeout_while(self.lock(), timeout, holds);
        woken
            .unwrap_or_else(PoisonError::into_inner)
            .0
            .as_ref()
            .map(drop)
    }

    fn lock(&self) -> MutexGuard<'_, Option<Reader>> {
        self.reader.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn read<'a>(
    mut socket: &TcpStream,
    buffer: &'a mut [u8],
    deadline: Instant,
) -> io::Result<&'a [u8]> {
    let left = deadline.saturating_duration_since(Instant::now());
    // If this process was stopped, what came meanwhile is waiting, and still counts.
    socket.set_read_timeout(Some(left.max(FIRST_PAUSE)))?;
    match socket.read(buffer) {
        Ok(0) => Err(io::Error::other("it closed the connection")),
        Ok(len) => Ok(&buffer[..len]),
        Err(error) if error.kind() == ErrorKind::Interrupted => Ok(&[]),
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            let message = format!("it has sent no heartbeat for {} s", SILENCE.as_secs());
            Err(io::Error::new(ErrorKind::TimedOut, message))
        }
        Err(error) => Err(error),
    }
}

impl Reader {
    /// Sets `is_alive` if there is more among the bytes than a greeting.
    fn take(&mut self, bytes: &[u8], is_alive: &mut bool) -> io::Result<()> {
        for &byte in bytes {
            let Some(news) = self.receiver.push(byte) else {
                continue;
            };
            let news = news.map_err(io::Error::other)?;
            *is_alive |= !matches!(news, News::Hello { .. });
            self.follower.outlet.bookmark = Some(Bookmark::of(&self.receiver));
            self.follower.handle(news);
        }
        Ok(())
    }

    fn demand(&mut self, demand: Arc<Demand>) {
        if !self.has_audience && !demand.traps.is_empty() {
            // The agent's past events may have gone by while only the roster was wanted.
            self.has_audience = true;
            self.receiver = self.bookmark.map(Bookmark::open).unwrap_or_default();
            self.follower.outlet.bookmark = None;
            self.follower.forget();
            self.hang_up();
        }
        if let Line::Unwanted = self.line {
            self.line = Line::Down;
        }
        self.follower.demand(demand);
    }

    fn hang_up(&mut self) {
        if let Line::Up(socket) = &self.line {
            let _already_broken = socket.shutdown(Shutdown::Both);
            self.line = Line::Down;
        }
    }
}

impl Source for Handle {
    fn demand(&self, demand: Arc<Demand>) {
        self.shared.with(|reader| reader.demand(demand));
        self.shared.changed.notify_all();
    }

    fn reachable(
        &self,
        ports: &[Target],
        _: Option<Pkey>,
        _: Duration,
    ) -> Option<Vec<Reachability>> {
        self.shared
            .with(|_| vec![Reachability::Unknown; ports.len()])
    }

    fn status(&self) -> Option<Status> {
        let address = self.shared.address.to_string();
        self.shared.with(|reader| reader.follower.status(&address))
    }

    fn resume(&self) {
        // Taking the lock keeps this from falling between the thread's check and its sleep.
        drop(self.shared.lock());
        self.shared.changed.notify_all();
    }

    fn close(&self) {
        let mut thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(mut reader) = self.shared.lock().take() else {
            return;
        };
        reader.hang_up();
        self.shared.changed.notify_all();
        // A name lookup cannot be interrupted. The thread ends by itself after it.
        if let Some(thread) = thread
            .take()
            .filter(|_| !matches!(reader.line, Line::Dialling))
        {
            let _told_through_the_feed = thread.join();
        }
    }
}
