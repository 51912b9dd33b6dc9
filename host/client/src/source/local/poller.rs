//! The epoll set on which the fabric thread sleeps.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};
use rustix::io::Errno;

const WAKER: u64 = u64::MAX;
const MAX_SLEEP: Duration = Duration::from_secs(60);

pub(super) struct Poller {
    epoll: OwnedFd,
    waker: Waker,
}

/// Ends the poller's sleep, from any thread.
#[derive(Clone)]
pub(super) struct Waker(Arc<OwnedFd>);

impl Waker {
    pub(super) fn wake(&self) {
        // It only fails on a counter that is full, and so readable already.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}

impl Poller {
    pub(super) fn new() -> io::Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        let wake_fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        epoll::add(&epoll, &wake_fd, EventData::new_u64(WAKER), EventFlags::IN)?;
        let waker = Waker(wake_fd.into());
        Ok(Self { epoll, waker })
    }

    pub(super) fn waker(&self) -> Waker {
        self.waker.clone()
    }

    pub(super) fn add(&self, fd: BorrowedFd<'_>, token: usize) -> io::Result<()> {
        let token = EventData::new_u64(token as u64);
        Ok(epoll::add(&self.epoll, fd, token, EventFlags::IN)?)
    }

    /// Closing is not enough: a forked child's copy would keep a dead descriptor ready for ever.
    pub(super) fn remove(&self, fd: BorrowedFd<'_>) {
        let _never_added = epoll::delete(&self.epoll, fd);
    }

    /// Sleeps for at most `timeout`, and calls `ready` with the token of each readable descriptor.
    pub(super) fn sleep(
        &self,
        timeout: Option<Duration>,
        mut ready: impl FnMut(usize),
    ) -> io::Result<()> {
        let timeout = timeout.map_or(MAX_SLEEP, |timeout| timeout.min(MAX_SLEEP));
        let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
        let mut events = [MaybeUninit::uninit(); 16];
        let events = match epoll::wait(&self.epoll, &mut events, Some(&timeout)) {
            Err(Errno::INTR) => return Ok(()),
            result => result?.0,
        };
        for event in events {
            match { event.data }.u64() {
                WAKER => _ = rustix::io::read(&self.waker.0, &mut [0; 8]),
                token => ready(token as usize),
            }
        }
        Ok(())
    }
}
