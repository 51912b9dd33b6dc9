//! How the threads and the signal handlers wake each other.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, Timespec, poll};
use rustix::io::Errno;

/// A descriptor that is readable from `wake` until `reset`. Nothing blocks.
pub(crate) struct Waker {
    writer: UnixStream,
    reader: UnixStream,
}

/// Runs a closure when it is dropped, as it is in a panic too.
pub(crate) struct OnDrop<F: FnMut()>(F);

impl Waker {
    pub(crate) fn new() -> io::Result<Self> {
        let (writer, reader) = UnixStream::pair()?;
        writer.set_nonblocking(true)?;
        reader.set_nonblocking(true)?;
        Ok(Self { writer, reader })
    }

    pub(crate) fn wake(&self) {
        let _already_readable_if_full = (&self.writer).write(&[0]);
    }

    pub(crate) fn wake_on_signal(&self, signal: i32) -> io::Result<()> {
        signal_hook::low_level::pipe::register(signal, self.writer.try_clone()?).map(drop)
    }

    pub(crate) fn wake_on_drop(&self) -> OnDrop<impl FnMut()> {
        OnDrop(|| self.wake())
    }

    pub(crate) fn close_on_drop(&self) -> OnDrop<impl FnMut()> {
        OnDrop(|| _ = self.writer.shutdown(Shutdown::Write))
    }

    /// Clears the waker, and returns whether it had been woken. `None` once it is closed.
    pub(crate) fn reset(&self) -> Option<bool> {
        match (&self.reader).read(&mut [0; 512]) {
            Ok(0) => None,
            result => Some(result.is_ok()),
        }
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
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
