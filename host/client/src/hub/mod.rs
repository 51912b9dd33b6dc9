//! Where a source's thread and the caller's threads meet.
//!
//! A source never waits for a caller. It puts its updates in a channel, and whoever next holds
//! the lock on the [`Stream`] takes them in: as a rule the source itself, which only ever tries
//! that lock, and otherwise the caller that has it.

mod queue;
mod stream;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, TryLockError, mpsc};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};

pub(crate) use stream::{Audience, Stream};

use crate::Watcher;
use crate::source::Update;

#[derive(Debug)]
pub(crate) struct Hub {
    locked: Mutex<Locked>,
    changed: Condvar,
    /// Readable while the stream is, once someone has asked for it.
    bell: OwnedFd,
    /// Messages in the channel and in the queue. These two only steer; the lock orders the data.
    backlog: AtomicUsize,
    /// Whether the source is holding events back.
    starved: AtomicBool,
}

#[derive(Debug)]
struct Locked {
    stream: Stream,
    updates: mpsc::Receiver<Update>,
    /// Whether the bell is readable; `None` until someone asks for it.
    ringing: Option<bool>,
}

impl Hub {
    pub(crate) fn new() -> io::Result<(Arc<Self>, Feed)> {
        let (sender, updates) = mpsc::channel();
        let hub = Arc::new(Self {
            locked: Mutex::new(Locked {
                stream: Stream::default(),
                updates,
                ringing: None,
            }),
            changed: Condvar::new(),
            bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            backlog: AtomicUsize::new(0),
            starved: AtomicBool::new(false),
        });
        let feed = Feed {
            hub: hub.clone(),
            updates: sender,
        };
        Ok((hub, feed))
    }

    /// Runs `action` on the stream, brought up to date.
    pub(crate) fn with<T>(&self, action: impl FnOnce(&mut Stream) -> T) -> T {
        self.visit(&mut self.lock(), action)
    }

    /// Runs `attempt` after each change, until it gives something or the time is up.
    pub(crate) fn until<T>(
        &self,
        timeout: Option<Duration>,
        mut attempt: impl FnMut(&mut Stream) -> Option<T>,
    ) -> Option<T> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let mut locked = self.lock();
        loop {
            if let Some(found) = self.visit(&mut locked, &mut attempt) {
                return Some(found);
            }
            locked = match deadline {
                None => (self.changed.wait(locked)).unwrap_or_else(PoisonError::into_inner),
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
        self.starved.load(Relaxed)
    }

    /// Whether the source is holding events back for which there is now plenty of room.
    pub(crate) fn should_resume(&self) -> bool {
        self.is_starved() && self.backlog.load(Relaxed) <= Watcher::QUEUE_CAPACITY / 2
    }

    pub(crate) fn bell(&self) -> BorrowedFd<'_> {
        let mut locked = self.lock();
        locked.ringing.get_or_insert(false);
        self.visit(&mut locked, |_| ());
        self.bell.as_fd()
    }

    /// A caller's code only ever reads under the lock, and closing must work during a panic.
    fn lock(&self) -> MutexGuard<'_, Locked> {
        self.locked.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn visit<T>(&self, locked: &mut Locked, action: impl FnOnce(&mut Stream) -> T) -> T {
        let (news, result) = self.take_in(locked, action);
        if news {
            self.changed.notify_all();
        }
        result
    }

    /// Takes in the updates, runs `action`, and says whether there were any updates.
    fn take_in<T>(&self, locked: &mut Locked, action: impl FnOnce(&mut Stream) -> T) -> (bool, T) {
        let stream = &mut locked.stream;
        let queued = stream.queued();
        let updates = locked.updates.try_iter();
        let taken = updates.map(|update| stream.apply(update)).count();
        let result = action(stream);
        // The sum wraps around, and so subtracts when the queue has grown by less than was taken.
        let growth = stream.queued().wrapping_sub(queued + taken);
        self.backlog.fetch_add(growth, Relaxed);

        let readable = stream.is_readable();
        if locked.ringing == Some(!readable) {
            locked.ringing = Some(readable);
            // Neither fails on a counter that only ever holds 0 or 1.
            let _ = match readable {
                true => rustix::io::write(&self.bell, &1u64.to_ne_bytes()),
                false => rustix::io::read(&self.bell, &mut [0; 8]),
            };
        }
        (taken > 0, result)
    }
}

/// A source's way to its watcher. Dropping it ends the stream.
#[derive(Debug)]
pub struct Feed {
    hub: Arc<Hub>,
    updates: mpsc::Sender<Update>,
}

impl Feed {
    /// Whether the watcher's queue can take more. While it cannot, the source must hold events
    /// back, or drop them and say so later, and all ports count as unknown.
    pub fn has_room(&self) -> bool {
        let room = self.hub.backlog.load(Relaxed) < Watcher::QUEUE_CAPACITY;
        self.hub.starved.store(!room, Relaxed);
        room
    }

    /// Whether there was no room when that was last asked.
    pub(crate) fn was_full(&self) -> bool {
        self.hub.is_starved()
    }

    /// Adds an update. It never blocks, and wakes nobody before [`flush`](Self::flush).
    pub fn send(&self, update: Update) {
        self.hub.backlog.fetch_add(1, Relaxed);
        // The receiver is in the hub, which this feed keeps alive.
        let _ = self.updates.send(update);
    }

    /// Passes on what was sent, and wakes the callers that wait for it. It never blocks:
    /// `false` means that a caller was in the way, and that it must be called again shortly.
    #[must_use]
    pub fn flush(&self) -> bool {
        let mut locked = match self.hub.locked.try_lock() {
            Ok(locked) => locked,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return false,
        };
        self.hub.take_in(&mut locked, |_| ());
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
        self.hub.with(Stream::end);
        self.hub.changed.notify_all();
    }
}
