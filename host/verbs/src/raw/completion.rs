//! Completion queues, and the channel through which they wake the caller.

use std::ffi::c_int;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::{array, ptr};

use rdma_sys as sys;
use rustix::io::Errno;

use super::{Context, Owned, Zeroed, check, check_event, set_nonblocking};

#[derive(Debug)]
pub(super) struct Channel {
    raw: Owned<sys::ibv_comp_channel>,
    context: Arc<Context>,
}

impl Channel {
    pub(super) fn new(context: &Arc<Context>) -> Result<Arc<Self>, Errno> {
        // SAFETY: the context is open, and stays so while we hold it.
        let raw = unsafe {
            Owned::new(
                sys::ibv_create_comp_channel(context.as_ptr()),
                sys::ibv_destroy_comp_channel,
            )
        }?;
        let channel = Self {
            raw,
            context: context.clone(),
        };
        set_nonblocking(channel.as_fd())?;
        Ok(Arc::new(channel))
    }

    /// Takes and acknowledges every waiting event, and returns whether there was any.
    pub(super) fn drain(&self) -> Result<bool, Errno> {
        let (mut queue, mut user_data) = (ptr::null_mut(), ptr::null_mut());
        let mut any = false;
        // SAFETY: the channel is alive, and the call writes two pointers.
        while check_event(unsafe {
            sys::ibv_get_cq_event(self.raw.as_ptr(), &mut queue, &mut user_data)
        })? {
            // SAFETY: a queue cannot be destroyed while one of its events is unacknowledged.
            unsafe { sys::ibv_ack_cq_events(queue, 1) };
            any = true;
        }
        Ok(any)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor stays open, and the field unchanged, as long as the channel.
        unsafe { BorrowedFd::borrow_raw((*self.raw.as_ptr()).fd) }
    }
}

#[derive(Debug)]
pub(super) struct CompletionQueue {
    pub(super) raw: Owned<sys::ibv_cq>,
    _channel: Arc<Channel>,
}

impl CompletionQueue {
    pub(super) fn new(channel: &Arc<Channel>, entries: u32) -> Result<Arc<Self>, Errno> {
        let entries = c_int::try_from(entries).map_err(|_| Errno::INVAL)?;
        let context = channel.context.as_ptr();
        // SAFETY: the channel, which keeps the context, is kept and dropped after the queue.
        let raw = unsafe {
            let queue =
                sys::ibv_create_cq(context, entries, ptr::null_mut(), channel.raw.as_ptr(), 0);
            Owned::new(queue, sys::ibv_destroy_cq)
        }?;
        Ok(Arc::new(Self {
            raw,
            _channel: channel.clone(),
        }))
    }

    /// Asks for one event on the channel at the next completion. Earlier ones raise none, so
    /// [`drain`](Self::drain) must follow.
    pub(super) fn arm(&self) -> Result<(), Errno> {
        // SAFETY: the queue is alive.
        check(unsafe { sys::ibv_req_notify_cq(self.raw.as_ptr(), 0) })
    }

    /// Takes every completion, in order.
    pub(super) fn drain(&self, mut take: impl FnMut(&sys::ibv_wc)) -> Result<(), Errno> {
        const BATCH: usize = 16;
        let mut batch: [sys::ibv_wc; BATCH] = array::from_fn(|_| Zeroed::zeroed());
        loop {
            // SAFETY: the queue is alive, and `batch` has room for as many as we ask for.
            let count =
                unsafe { sys::ibv_poll_cq(self.raw.as_ptr(), BATCH as c_int, batch.as_mut_ptr()) };
            let count = usize::try_from(count).map_err(|_| Errno::IO)?;
            batch.iter().take(count).for_each(&mut take);
            if count < BATCH {
                return Ok(());
            }
        }
    }
}
