//! How the threads and the signal handlers wake each other.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, Timespec, poll};
use rustix::io::Errno;

/// A descriptor that is readable from when it is rung until it is answered. Nothing blocks.
pub(crate) struct Bell {
    rope: UnixStream,
    ear: UnixStream,
}

/// Runs a closure when it is dropped, as it is in a panic too.
pub(crate) struct OnDrop<F: FnMut()>(F);

impl Bell {
    pub(crate) fn new() -> io::Result<Self> {
        let (rope, ear) = UnixStream::pair()?;
        rope.set_nonblocking(true)?;
        ear.set_nonblocking(true)?;
        Ok(Self { rope, ear })
    }

    pub(crate) fn ring(&self) {
        let _rings_already_if_full = (&self.rope).write(&[0]);
    }

    pub(crate) fn ring_on(&self, signal: i32) -> io::Result<()> {
        signal_hook::low_level::pipe::register(signal, self.rope.try_clone()?).map(drop)
    }

    pub(crate) fn ring_on_drop(&self) -> OnDrop<impl FnMut()> {
        OnDrop(|| self.ring())
    }

    pub(crate) fn close_on_drop(&self) -> OnDrop<impl FnMut()> {
        OnDrop(|| _ = self.rope.shutdown(Shutdown::Write))
    }

    /// Silences the bell, and says whether it had been rung. `None` once it is closed.
    pub(crate) fn answer(&self) -> Option<bool> {
        match (&self.ear).read(&mut [0; 512]) {
            Ok(0) => None,
            result => Some(result.is_ok()),
        }
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ear.as_fd()
    }
}

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Sleeps until a descriptor is ready, a signal comes, or the time is up.
pub(crate) fn sleep(descriptors: &mut [PollFd<'_>], timeout: Duration) -> io::Result<()> {
    match poll(descriptors, Timespec::try_from(timeout).ok().as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
