//! The thread that reads a relay, and connects again when the connection ends.

use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use sa_core::id::Pkey;
use sa_core::limits::AUDIT_INTERVAL;

use super::{Asker, LinkError, Outage, Profile, Transport};
use crate::event::Cable;
use crate::hub::{Hub, lock};
use crate::source::{Answers, Demand, Feed, Source, Update, oneshot};
use crate::{Diagnostic, Error, LocalPort, Options, Reachability, Role, Status, Target, Watcher};

const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Opens a watcher on a relay. `transport` is called on the watcher's own thread.
pub fn open<T: Transport>(
    profile: &'static Profile,
    options: &Options,
    asker: Arc<dyn Asker>,
    transport: impl FnOnce() -> T + Send + 'static,
) -> Result<Watcher, Error> {
    Watcher::with_source(|feed| {
        feed.send(options.begin(Some(profile)));
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        let shared = Arc::new(Shared {
            wake_fd: eventfd(0, flags).map_err(std::io::Error::from)?,
            status: Mutex::default(),
            is_connecting: AtomicBool::new(false),
            has_questions: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
        });
        let (demands, inbox) = mpsc::channel();
        let (started, has_started) = oneshot::channel::<()>();
        let hub = feed.hub();
        let thread = thread::Builder::new().name("ibwatch-relay".into()).spawn({
            let shared = shared.clone();
            move || {
                let mut reader = Reader::new(profile, transport(), shared, inbox, feed);
                reader.publish();
                drop(started);
                reader.run();
            }
        })?;
        // The first status must be the transport's.
        has_started.recv();
        Ok(Handle {
            shared,
            demands,
            hub,
            asker,
            thread: Mutex::new(Some(thread)),
        })
    })
}

/// Waits for at most `timeout` until `input` or `wake` is readable. Says whether `input` is.
pub fn wait_readable(input: impl AsFd, wake: BorrowedFd<'_>, timeout: Duration) -> bool {
    let mut fds = [
        PollFd::new(&input, PollFlags::IN),
        PollFd::new(&wake, PollFlags::IN),
    ];
    let timeout = Timespec::try_from(timeout).ok();
    poll(&mut fds, timeout.as_ref()).is_ok() && !fds[0].revents().is_empty()
}

struct Shared {
    wake_fd: OwnedFd,
    /// The transport's part.
    status: Mutex<Status>,
    is_connecting: AtomicBool,
    has_questions: AtomicBool,
    is_closed: AtomicBool,
}

impl Shared {
    fn wake(&self) {
        // It only fails on a counter that is full, and so readable already.
        let _ = rustix::io::write(&self.wake_fd, &1u64.to_ne_bytes());
    }
}

struct Reader<T> {
    profile: &'static Profile,
    transport: T,
    shared: Arc<Shared>,
    inbox: mpsc::Receiver<Arc<Demand>>,
    updates: Vec<Update>,
    link: Link,
    pause: Duration,
    /// When the stream last got further.
    last_seen: Instant,
    /// Why the relay cannot be reached, while that holds.
    trouble: Option<Diagnostic>,
    tick_at: Instant,
    poll_at: Instant,
    /// Last, so that the stream ends only when the connection is closed.
    feed: Feed,
}

enum Link {
    Down {
        retry_at: Instant,
    },
    Up {
        /// Since when it has had the chance to send something.
        idle_since: Instant,
        has_worked: bool,
    },
}

impl<T: Transport> Reader<T> {
    fn new(
        profile: &'static Profile,
        transport: T,
        shared: Arc<Shared>,
        inbox: mpsc::Receiver<Arc<Demand>>,
        feed: Feed,
    ) -> Self {
        let now = Instant::now();
        Self {
            profile,
            transport,
            shared,
            inbox,
            updates: Vec::new(),
            link: Link::Down { retry_at: now },
            pause: profile.first_pause,
            last_seen: now,
            trouble: None,
            tick_at: now,
            poll_at: now + AUDIT_INTERVAL,
            feed,
        }
    }

    fn run(&mut self) {
        loop {
            let _ = rustix::io::read(&self.shared.wake_fd, &mut [0; 8]);
            if self.shared.is_closed.load(SeqCst) {
                return;
            }
            match self.step() {
                Ok(()) => {}
                Err(LinkError::Restart) => self.disconnect(None, false),
                Err(LinkError::Broken(cause)) => self.disconnect(Some(cause), false),
                Err(LinkError::Fatal(reason)) => return self.feed.send(Update::Failed(reason)),
            }
            self.publish();
        }
    }

    fn step(&mut self) -> Result<(), LinkError> {
        if let Ok(demand) = self.inbox.try_recv() {
            let outcome = self.transport.set_demand(&demand, &mut self.updates);
            self.updates.push(Update::Applied(demand));
            return outcome;
        }
        if self.shared.has_questions.swap(false, SeqCst) {
            self.transport.expect_questions();
        }
        // While the caller is behind, the events wait in the relay.
        if !self.transport.is_needed() || !self.feed.has_room() {
            self.sleep(Duration::MAX);
            if let Link::Up { idle_since, .. } = &mut self.link {
                *idle_since = Instant::now();
            }
            return Ok(());
        }
        let now = Instant::now();
        let mut due = self.run_timers(now);
        if !self.updates.is_empty() {
            due = now;
        }
        match self.link {
            Link::Down { retry_at } if now < retry_at => self.sleep(due.min(retry_at) - now),
            Link::Down { .. } => self.connect()?,
            Link::Up { idle_since, .. } => {
                let silent_at = self.profile.max_silence.map(|limit| idle_since + limit);
                let timeout = silent_at.map_or(due, |at| at.min(due)) - now;
                // If this process was stopped, what came meanwhile is waiting, and still counts.
                if !self.receive(timeout)? && silent_at.is_some_and(|at| at <= now) {
                    self.disconnect(Some(self.transport.silence()), true);
                }
            }
        }
        Ok(())
    }

    /// Returns when the next timer is due.
    fn run_timers(&mut self, now: Instant) -> Instant {
        if self.poll_at <= now {
            self.poll_at = now + AUDIT_INTERVAL;
            self.updates.push(Update::Poll);
        }
        let Some(interval) = self.profile.tick else {
            return self.poll_at;
        };
        if self.tick_at <= now {
            self.tick_at = now + interval;
            self.transport.tick(&mut self.updates);
        }
        self.poll_at.min(self.tick_at)
    }

    fn connect(&mut self) -> Result<(), LinkError> {
        self.shared.is_connecting.store(true, SeqCst);
        // `close` may have missed the flag, and be waiting for this thread.
        let outcome = match self.shared.is_closed.load(SeqCst) {
            true => Err(LinkError::Restart),
            false => self.transport.connect(),
        };
        self.shared.is_connecting.store(false, SeqCst);
        outcome?;
        self.link = Link::Up {
            idle_since: Instant::now(),
            has_worked: false,
        };
        Ok(())
    }

    fn receive(&mut self, timeout: Duration) -> Result<bool, LinkError> {
        let wake = self.shared.wake_fd.as_fd();
        let outcome = self.transport.receive(wake, timeout, &mut self.updates);
        // The events before a damaged frame count too.
        let is_event = |update: &Update| matches!(update, Update::Event(_));
        let has_events = outcome.is_err() && self.updates.iter().any(is_event);
        if has_events || matches!(outcome, Ok(true)) {
            (self.last_seen, self.pause) = (Instant::now(), self.profile.first_pause);
            self.trouble = None;
            self.link = Link::Up {
                idle_since: self.last_seen,
                has_worked: true,
            };
        }
        outcome
    }

    /// A connection that worked until it broke gets one more try before anyone is warned.
    fn disconnect(&mut self, cause: Option<Diagnostic>, is_silent: bool) {
        let has_worked = matches!(self.link, Link::Up { has_worked, .. } if has_worked);
        let is_restart = cause.is_none();
        let outage = cause
            .filter(|_| is_silent || !has_worked)
            .map(|cause| Outage {
                cause,
                silent_for: self.last_seen.elapsed(),
            });
        if let Some(Outage { cause, .. }) = &outage
            && self.trouble.replace(cause.clone()).as_ref() != Some(cause)
        {
            self.updates.push(Update::Diagnostic(cause.clone()));
        }
        match is_restart {
            true => self.transport.restart(),
            false => self
                .transport
                .disconnect(outage.as_ref(), &mut self.updates),
        }
        // At random, so that a restarted relay is not met by every reader at once.
        let percent = 50 + RandomState::new().hash_one(()) % 51;
        let pause = match is_restart {
            true => Duration::ZERO,
            false => self.pause * percent as u32 / 100,
        };
        self.pause = LONGEST_PAUSE.min(2 * self.pause);
        self.link = Link::Down {
            retry_at: Instant::now() + pause,
        };
    }

    fn sleep(&self, timeout: Duration) {
        let wake = self.shared.wake_fd.as_fd();
        wait_readable(wake, wake, timeout);
    }

    fn publish(&mut self) {
        let mut status = self.transport.status();
        if let Some(port) = status.ports.first_mut() {
            port.stall = self.trouble.clone().or(port.stall.take());
        }
        *lock(&self.shared.status) = status;
        self.transport.status_published();
        if !self.updates.is_empty() {
            for update in self.updates.drain(..) {
                self.feed.send(update);
            }
            // No SA is waiting for this thread, so it can wait for the lock.
            self.feed.hub().with(|_| ());
        }
    }
}

/// The callers' end of a reader.
struct Handle {
    shared: Arc<Shared>,
    demands: mpsc::Sender<Arc<Demand>>,
    hub: Arc<Hub>,
    asker: Arc<dyn Asker>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Handle {
    fn if_open<T>(&self, result: T) -> Option<T> {
        let is_open = self.hub.with(|stream| stream.check_open().is_ok());
        (is_open && !self.shared.is_closed.load(SeqCst)).then_some(result)
    }
}

impl Source for Handle {
    fn demand(&self, demand: Arc<Demand>) {
        // If the thread has ended, so has the feed, which the caller will notice.
        let _ = self.demands.send(demand);
        self.shared.wake();
    }

    fn reachable(
        &self,
        ports: &[Target],
        pkey: Option<Pkey>,
        timeout: Duration,
    ) -> Option<Vec<Reachability>> {
        Some(self.ask(ports, pkey, timeout)?.states)
    }

    fn ask(&self, ports: &[Target], pkey: Option<Pkey>, timeout: Duration) -> Option<Answers> {
        if !self.shared.has_questions.swap(true, SeqCst) {
            self.shared.wake();
        }
        self.if_open(self.asker.ask_ports(ports, pkey, timeout))
    }

    fn ask_cables(&self, cables: &[Cable], timeout: Duration) -> Option<Answers> {
        self.if_open(self.asker.ask_cables(cables, timeout))
    }

    /// The relay's watching ports, as the reader knows them.
    fn status(&self) -> Option<Status> {
        let mut status = lock(&self.shared.status).clone();
        let stall = status.ports.first().and_then(|port| port.stall.clone());
        let ports: Vec<_> = self.hub.with(|stream| {
            let views = stream.roster().active_views();
            let ports = views.map(|(origin, view)| LocalPort {
                subscribed: view.is_synced() || view.subscribed().is_some(),
                synced: view.is_synced(),
                stall: stall.clone().filter(|_| !view.is_synced()),
                ..LocalPort::new(origin.device.clone(), Some(origin.port), Role::Watching)
            });
            ports.collect()
        });
        if !ports.is_empty() {
            status.subscribed = ports.iter().all(|port| port.subscribed);
            status.synced = ports.iter().all(|port| port.synced);
            status.ports = ports;
        }
        self.if_open(status)
    }

    fn resume(&self) {
        self.shared.wake();
    }

    fn close(&self) {
        self.shared.is_closed.store(true, SeqCst);
        self.shared.wake();
        self.asker.close();
        // The lock makes a second caller wait for the end too.
        let mut thread = lock(&self.thread);
        // A name lookup cannot be interrupted. The thread ends by itself after it.
        let is_connecting = self.shared.is_connecting.load(SeqCst);
        if let Some(thread) = thread.take().filter(|_| !is_connecting) {
            // A panic has been reported through the feed.
            let _ = thread.join();
        }
        self.hub.end();
    }
}
