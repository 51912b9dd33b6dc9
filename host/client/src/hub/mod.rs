//! Where a source's thread and the caller's threads meet.
//!
//! A local port's thread must never wait for a caller. So a source puts its updates in a channel,
//! and whoever next holds the lock on the [`Stream`] applies them: as a rule the source itself,
//! which only tries that lock, and otherwise the caller that has it.

pub(crate) mod derive;
mod lookup;
mod queue;
mod stream;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, TryLockError, Weak, mpsc};
use std::time::{Instant, SystemTime};

use rustix::event::{EventfdFlags, eventfd};

pub use self::stream::{Audience, Stream};
use crate::Watcher;
use crate::source::{Source, Update};

#[derive(Debug)]
pub(crate) struct Hub {
    locked: Mutex<Locked>,
    changed: Condvar,
    updates: mpsc::Sender<Update>,
    /// Readable while the stream is, once someone has asked for it.
    ready_fd: OwnedFd,
    /// Messages in the channel and in the queue.
    backlog: AtomicUsize,
    /// Whether the source is holding events back, and whether it has yet to be resumed.
    is_starved: AtomicBool,
    needs_resume: AtomicBool,
}

#[derive(Debug)]
struct Locked {
    stream: Stream,
    updates: mpsc::Receiver<Update>,
    /// Takes the replica's questions. `None` until the source has been made.
    source: Option<Weak<dyn Source>>,
    /// Whether `ready_fd` is readable; `None` until someone asks for it.
    is_ready: Option<bool>,
}

impl Hub {
    pub(crate) fn new() -> io::Result<(Arc<Self>, Feed)> {
        let (sender, updates) = mpsc::channel();
        let hub = Arc::new(Self {
            locked: Mutex::new(Locked {
                stream: Stream::default(),
                updates,
                source: None,
                is_ready: None,
            }),
            changed: Condvar::new(),
            updates: sender,
            ready_fd: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            backlog: AtomicUsize::new(0),
            is_starved: AtomicBool::new(false),
            needs_resume: AtomicBool::new(false),
        });
        Ok((hub.clone(), Feed { hub }))
    }

    pub(crate) fn set_source(&self, source: Weak<dyn Source>) {
        lock(&self.locked).source = Some(source);
    }

    /// Runs `action` on the stream, brought up to date.
    pub(crate) fn with<T>(self: &Arc<Self>, action: impl FnOnce(&mut Stream) -> T) -> T {
        let mut locked = lock(&self.locked);
        let (had_updates, result) = self.apply_updates(&mut locked, action);
        // A caller woken sooner would only run into the lock.
        drop(locked);
        if had_updates {
            self.changed.notify_all();
        }
        result
    }

    /// Runs `attempt` after each change, until it gives something or the time is up.
    pub(crate) fn until<T>(
        self: &Arc<Self>,
        deadline: Option<Instant>,
        mut attempt: impl FnMut(&mut Stream) -> Option<T>,
    ) -> Option<T> {
        let mut locked = lock(&self.locked);
        loop {
            let (had_updates, found) = self.apply_updates(&mut locked, &mut attempt);
            if had_updates {
                self.changed.notify_all();
            }
            if found.is_some() {
                return found;
            }
            locked = match deadline {
                None => self
                    .changed
                    .wait(locked)
                    .unwrap_or_else(PoisonError::into_inner),
                Some(deadline) => {
                    let left = deadline.checked_duration_since(Instant::now())?;
                    let woken = self.changed.wait_timeout(locked, left);
                    woken.unwrap_or_else(PoisonError::into_inner).0
                }
            };
        }
    }

    /// Whether the source is holding events back, so that the roster may be out of date.
    pub(crate) fn is_starved(&self) -> bool {
        self.is_starved.load(SeqCst)
    }

    /// Whether the source waits to hear that there is plenty of room again, and there is.
    pub(crate) fn is_resume_due(&self) -> bool {
        self.needs_resume.load(SeqCst) && self.backlog.load(SeqCst) <= Watcher::QUEUE_CAPACITY / 2
    }

    /// Like [`is_resume_due`](Self::is_resume_due). If it is, the caller must resume the source.
    pub(crate) fn take_resume(&self) -> bool {
        self.is_resume_due() && self.needs_resume.swap(false, SeqCst)
    }

    pub(crate) fn ready_fd(self: &Arc<Self>) -> BorrowedFd<'_> {
        lock(&self.locked).is_ready.get_or_insert(false);
        self.with(|_| ());
        self.ready_fd.as_fd()
    }

    /// Ends the stream, after the updates that have been sent.
    pub(crate) fn end(self: &Arc<Self>) {
        self.with(Stream::end);
        self.changed.notify_all();
    }

    /// The update is applied by whoever next takes the lock.
    pub(crate) fn send(&self, update: Update) {
        self.backlog.fetch_add(1, SeqCst);
        // The receiver is in this hub too.
        let _ = self.updates.send(update);
    }

    /// Applies the updates, runs `action`, and says whether there were any updates.
    fn apply_updates<T>(
        self: &Arc<Self>,
        locked: &mut Locked,
        action: impl FnOnce(&mut Stream) -> T,
    ) -> (bool, T) {
        let stream = &mut locked.stream;
        let (mut counted, mut taken, mut now) = (stream.queued(), 0, None);
        for update in locked.updates.try_iter() {
            stream.apply(*now.get_or_insert_with(SystemTime::now), update);
            taken += 1;
        }
        if let Some(source) = &locked.source
            && let Some(questions) = stream.poll_questions()
        {
            lookup::start(self, source.clone(), questions);
        }
        // `action` may ask whether to resume the source, so the backlog must be right already.
        let mut recount = |stream: &Stream, taken| {
            let before = std::mem::replace(&mut counted, stream.queued()) + taken;
            // The sum wraps around, and so subtracts when the queue has shrunk.
            self.backlog
                .fetch_add(stream.queued().wrapping_sub(before), SeqCst);
        };
        recount(stream, taken);
        let result = action(stream);
        recount(stream, 0);

        let is_ready = stream.is_readable() || self.is_resume_due();
        if locked.is_ready == Some(!is_ready) {
            locked.is_ready = Some(is_ready);
            // Neither fails on a counter that only ever holds 0 or 1.
            let _ = match is_ready {
                true => rustix::io::write(&self.ready_fd, &1u64.to_ne_bytes()),
                false => rustix::io::read(&self.ready_fd, &mut [0; 8]),
            };
        }
        (taken > 0, result)
    }
}

/// A caller's code only ever reads under these locks, and closing must work during a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How a source sends its updates to its watcher. Dropping it ends the stream.
#[derive(Debug)]
pub struct Feed {
    hub: Arc<Hub>,
}

impl Feed {
    /// A feed of no watcher, for a caller that runs a source and a [`Stream`] on its own thread.
    /// It has room for [`Watcher::QUEUE_CAPACITY`] updates in all.
    #[doc(hidden)]
    pub fn detached() -> io::Result<(Self, mpsc::Receiver<Update>)> {
        let (hub, feed) = Hub::new()?;
        let updates = std::mem::replace(&mut lock(&hub.locked).updates, mpsc::channel().1);
        Ok((feed, updates))
    }

    /// Whether the watcher's queue can take more. While it cannot, the source must hold events
    /// back, or drop them and say so later, and all ports count as unknown.
    pub fn has_room(&self) -> bool {
        let hub = &self.hub;
        let is_full = || hub.backlog.load(SeqCst) >= Watcher::QUEUE_CAPACITY;
        let mut is_starved = is_full();
        if is_starved {
            // A caller that emptied the queue before it could see this flag will not resume us,
            // so look again after setting it.
            hub.needs_resume.store(true, SeqCst);
            is_starved = is_full();
        }
        if hub.is_starved() != is_starved {
            hub.is_starved.store(is_starved, SeqCst);
        }
        !is_starved
    }

    /// Whether there was no room when that was last asked.
    pub(crate) fn was_full(&self) -> bool {
        self.hub.is_starved()
    }

    pub(crate) fn hub(&self) -> Arc<Hub> {
        self.hub.clone()
    }

    /// Adds an update. It never blocks, and wakes nobody before [`flush`](Self::flush).
    pub fn send(&self, update: Update) {
        self.hub.send(update);
    }

    /// Passes on what was sent, and wakes the callers that wait for it. It never blocks:
    /// `false` means that a caller holds the lock, and that it must be called again shortly.
    #[must_use]
    pub fn flush(&self) -> bool {
        let mut locked = match self.hub.locked.try_lock() {
            Ok(locked) => locked,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return false,
        };
        self.hub.apply_updates(&mut locked, |_| ());
        // A caller woken sooner would only run into the lock.
        drop(locked);
        self.hub.changed.notify_all();
        true
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.send(Update::Failed("its thread panicked".into()));
        }
        self.hub.end();
    }
}
