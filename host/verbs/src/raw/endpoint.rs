//! A queue pair with its buffers, behind a safe interface.

use std::mem;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use rustix::io::Errno;
use sa_core::port::Address;
use sa_core::wire::MadBuf;

use super::Context;
use super::completion::{Channel, CompletionQueue};
use super::memory::{Buffers, ProtectionDomain};
use super::queue_pair::QueuePair;
use super::receiver::{GRH_LEN, Receiver};
use super::sender::Sender;
use crate::error::ErrorKind;

/// How many work requests each side of a queue pair holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Depths {
    pub(crate) receives: u32,
    pub(crate) sends: u32,
}

/// Its descriptor is readable when [`maintain`](Self::maintain) has work.
#[derive(Debug)]
pub(crate) struct Endpoint {
    // First, so that it is destroyed before the buffers and address handles that its requests use.
    qp: QueuePair,
    receiver: Receiver,
    sender: Sender,
    channel: Arc<Channel>,
    /// The P_Key index in use, or `None` in the reset state.
    pkey_index: Option<u16>,
}

fn queue_failed(_: Errno) -> ErrorKind {
    ErrorKind::CompletionQueue
}

/// For calls that lock pages. The kernel returns `EPERM` when the limit is zero.
fn locking(action: &'static str) -> impl Fn(Errno) -> ErrorKind {
    move |errno| match errno {
        Errno::NOMEM | Errno::PERM => ErrorKind::Memlock,
        _ => ErrorKind::during(action)(errno),
    }
}

impl Endpoint {
    /// Makes an endpoint that is stopped.
    pub(crate) fn new(
        context: &Arc<Context>,
        port: u8,
        depths: Depths,
        mad_len: usize,
    ) -> Result<Self, ErrorKind> {
        let domain = ProtectionDomain::new(context)
            .map_err(ErrorKind::during("allocate a protection domain"))?;
        let buffers =
            |count, size| Buffers::new(&domain, count, size).map_err(locking("register buffers"));
        let receiver = Receiver::new(buffers(depths.receives, GRH_LEN + mad_len)?);
        let sender = Sender::new(buffers(depths.sends, mad_len)?);
        let channel =
            Channel::new(context).map_err(ErrorKind::during("create a completion channel"))?;
        let queue = |entries| {
            CompletionQueue::new(&channel, entries).map_err(locking("create a completion queue"))
        };
        let qp = QueuePair::new(
            domain,
            port,
            queue(depths.sends)?,
            queue(depths.receives)?,
            depths,
        )
        .map_err(locking("create a queue pair"))?;
        qp.receive_queue.arm().map_err(queue_failed)?;
        Ok(Self {
            qp,
            receiver,
            sender,
            channel,
            pkey_index: None,
        })
    }

    pub(crate) fn qpn(&self) -> u32 {
        self.qp.number()
    }

    /// The P_Key index in use, or `None` while stopped.
    pub(crate) fn pkey_index(&self) -> Option<u16> {
        self.pkey_index
    }

    /// Starts or restarts the queue pair. It is reset first, because the P_Key index of an active
    /// queue pair cannot be changed.
    pub(crate) fn start(&mut self, pkey_index: u16) -> Result<(), ErrorKind> {
        self.stop()?;
        self.qp
            .initialize(pkey_index)
            .map_err(|errno| match errno {
                Errno::PERM => ErrorKind::NoCapNetRaw,
                _ => ErrorKind::during("initialize the queue pair")(errno),
            })?;
        self.pkey_index = Some(pkey_index);
        self.receiver
            .post(&self.qp)
            .map_err(ErrorKind::during("post receives"))?;
        self.qp
            .activate()
            .map_err(ErrorKind::during("activate the queue pair"))
    }

    /// Resets the queue pair, which keeps its number. What has arrived can still be read.
    pub(crate) fn stop(&mut self) -> Result<(), ErrorKind> {
        if self.pkey_index.is_none() {
            return Ok(());
        }
        self.receiver.collect(&self.qp).map_err(queue_failed)?;
        self.qp
            .reset()
            .map_err(ErrorKind::during("reset the queue pair"))?;
        self.pkey_index = None;
        // SAFETY: the queue pair has just been reset.
        unsafe {
            self.receiver.reclaim();
            self.sender.reclaim();
        }
        // Completions that the provider left behind would take the room of new ones.
        self.qp.receive_queue.drain(|_| {}).map_err(queue_failed)?;
        self.qp.send_queue.drain(|_| {}).map_err(queue_failed)
    }

    /// Takes a datagram on the fast path: no system call, and no work that can wait.
    pub(crate) fn receive(&mut self, buf: &mut MadBuf) -> Result<Option<Address>, ErrorKind> {
        if self.pkey_index.is_some() && self.receiver.is_running_low() {
            self.receiver.replenish(&self.qp).map_err(queue_failed)?;
        } else if !self.receiver.has_arrivals() {
            self.receiver.collect(&self.qp).map_err(queue_failed)?;
        }
        Ok(self.receiver.pop(buf))
    }

    pub(crate) fn send(&mut self, to: &Address, mad: &[u8]) -> Result<(), ErrorKind> {
        if self.pkey_index.is_none() {
            self.sender.dropped += 1;
            return Ok(());
        }
        self.sender.send(&self.qp, to, mad).map_err(queue_failed)
    }

    /// Re-arms the completion queue, posts receives and flushes sends. Unless there are then
    /// [arrivals](Self::has_arrivals), the next datagram makes the descriptor readable.
    pub(crate) fn maintain(&mut self) -> Result<(), ErrorKind> {
        // Take the event, arm, and only then poll: in any other order a completion can slip
        // in between and raise no event.
        if self
            .channel
            .drain()
            .map_err(ErrorKind::during("read completion events"))?
        {
            self.qp.receive_queue.arm().map_err(queue_failed)?;
        }
        if self.pkey_index.is_some() {
            self.receiver.replenish(&self.qp).map_err(queue_failed)?;
            self.sender.flush(&self.qp).map_err(queue_failed)?;
        }
        Ok(())
    }

    pub(crate) fn has_arrivals(&self) -> bool {
        self.receiver.has_arrivals()
    }

    /// Whether a work request has failed since the start.
    pub(crate) fn has_failed(&self) -> bool {
        self.receiver.failed || self.sender.failed
    }

    /// Whether the device reports that the queue pair can receive and send.
    pub(crate) fn is_active(&self) -> bool {
        self.qp.is_active()
    }

    /// Whether every receive has been in use since the last call.
    pub(crate) fn take_overrun(&mut self) -> bool {
        mem::take(&mut self.receiver.overrun)
    }

    /// Drops the cached address handles, which hold parts of the port's own address.
    pub(crate) fn clear_address_handles(&mut self) {
        self.sender.clear_address_handles();
    }

    pub(crate) fn dropped_sends(&self) -> u64 {
        self.sender.dropped
    }
}

impl AsFd for Endpoint {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}
