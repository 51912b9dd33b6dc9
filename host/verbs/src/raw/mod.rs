//! Safe wrappers of libibverbs: all of the crate's `unsafe`.
//!
//! Each object is an [`Owned`] pointer beside an `Arc` of whatever it was made from, in that
//! order, so that nothing is destroyed before its children.

mod completion;
mod device;
mod endpoint;
mod fork;
mod memory;
mod queue_pair;
mod receiver;
mod sender;

use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::{fmt, io, mem};

use rdma_sys as sys;
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::io::Errno;

pub(crate) use device::{Context, Device, DeviceList};
pub(crate) use endpoint::{Depths, Endpoint};

/// An object of libibverbs, and the function that destroys it.
struct Owned<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: libibverbs lets any thread use or destroy any object.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: libibverbs and its providers lock each object internally.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes what a constructor has just returned. Null means that `errno` holds the reason.
    ///
    /// # Safety
    ///
    /// `object` must be null, or have no other owner and be valid until passed to `destroy`.
    unsafe fn new(
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> Result<Self, Errno> {
        let object = NonNull::new(object).ok_or_else(last_errno)?;
        Ok(Self { object, destroy })
    }

    fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: we are the only owner, as `new` requires. It fails only on a dead device,
        // whose objects the kernel has already destroyed.
        unsafe { (self.destroy)(self.as_ptr()) };
    }
}

impl<T> fmt::Debug for Owned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.object.fmt(f)
    }
}

/// A C structure that starts out as zeros.
///
/// # Safety
///
/// It may hold only integers, raw pointers, and arrays, structures and unions of those.
unsafe trait Zeroed: Sized {
    fn zeroed() -> Self {
        // SAFETY: zero is a value of every type that the trait allows.
        unsafe { mem::zeroed() }
    }
}

macro_rules! zeroed {
    ($($name:ident),+) => {$(
        // SAFETY: rdma-sys binds every enumeration in these structures as an integer.
        unsafe impl Zeroed for sys::$name {}
    )+};
}
zeroed!(
    ibv_ah_attr,
    ibv_device_attr,
    ibv_port_attr,
    ibv_qp_attr,
    ibv_qp_init_attr
);
zeroed!(ibv_recv_wr, ibv_send_wr, ibv_sge, ibv_wc);

fn last_errno() -> Errno {
    Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)
}

/// Converts a status to a `Result`. On failure most calls return a positive errno, some return -1
/// and set `errno`, and some providers return a negative errno.
fn check(status: c_int) -> Result<(), Errno> {
    match status {
        0 => Ok(()),
        -1 => Err(last_errno()),
        -4095..4096 => Err(Errno::from_raw_os_error(status.abs())),
        _ => Err(Errno::IO),
    }
}

/// Converts the status of reading an event from a non-blocking descriptor: `Ok(false)` if there was
/// none.
fn check_event(status: c_int) -> Result<bool, Errno> {
    match check(status) {
        Ok(()) => Ok(true),
        Err(Errno::AGAIN | Errno::INTR) => Ok(false),
        Err(errno) => Err(errno),
    }
}

fn set_nonblocking(fd: BorrowedFd<'_>) -> Result<(), Errno> {
    fcntl_setfl(fd, fcntl_getfl(fd)? | OFlags::NONBLOCK)
}

/// The identity of a work request: its buffer, and how often the queue pair had been reset.
/// Some providers leave completions from before a reset in the queue.
#[derive(Clone, Copy, Debug)]
struct WorkId {
    epoch: u32,
    slot: u32,
}

impl From<WorkId> for u64 {
    fn from(id: WorkId) -> Self {
        Self::from(id.epoch) << 32 | Self::from(id.slot)
    }
}

impl From<u64> for WorkId {
    fn from(id: u64) -> Self {
        Self {
            epoch: (id >> 32) as u32,
            slot: id as u32,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_of_either_sign_is_a_failure() {
        let errno = Errno::NOMEM.raw_os_error();
        assert_eq!(check(0), Ok(()));
        assert_eq!(check(errno), Err(Errno::NOMEM));
        assert_eq!(check(-errno), Err(Errno::NOMEM));
        assert_eq!(check(c_int::MIN), Err(Errno::IO));
    }
}
