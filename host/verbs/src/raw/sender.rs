//! The send side. Each send has a buffer of its own, and keeps its address handle alive.

use std::collections::VecDeque;
use std::ptr;
use std::sync::Arc;

use rdma_sys as sys;
use rustix::io::Errno;
use sa_core::port::Address;
use sa_core::wire::QKEY;

use super::memory::{AddressHandle, Buffers};
use super::queue_pair::QueuePair;
use super::{Zeroed, check};

/// How many address handles are cached. Nearly everything goes to one SA.
const MAX_ADDRESS_HANDLES: usize = 8;
/// How many datagrams may wait for a buffer: the answers to two full receive queues.
const MAX_BACKLOG: usize = 8192;

#[derive(Debug)]
pub(super) struct Sender {
    buffers: Buffers,
    free: Vec<u32>,
    /// By slot: the address handle of the send that the adapter has yet to complete.
    in_flight: Vec<Option<Arc<AddressHandle>>>,
    address_handles: VecDeque<(Address, Arc<AddressHandle>)>,
    backlog: VecDeque<(Address, Box<[u8]>)>,
    /// Set when a request fails.
    pub(super) failed: bool,
    /// How many datagrams never reached the adapter.
    pub(super) dropped: u64,
}

impl Sender {
    pub(super) fn new(buffers: Buffers) -> Self {
        Self {
            free: (0..buffers.count).collect(),
            in_flight: vec![None; buffers.count as usize],
            buffers,
            address_handles: VecDeque::new(),
            backlog: VecDeque::new(),
            failed: false,
            dropped: 0,
        }
    }

    /// Takes back every buffer, and drops what waited for one.
    ///
    /// # Safety
    ///
    /// The queue pair must have been reset since the last posting.
    pub(super) unsafe fn reclaim(&mut self) {
        self.in_flight.fill(None);
        self.free = (0..self.buffers.count).collect();
        self.dropped += self.backlog.drain(..).len() as u64;
        self.failed = false;
    }

    pub(super) fn clear_address_handles(&mut self) {
        self.address_handles.clear();
    }

    pub(super) fn send(&mut self, qp: &QueuePair, to: &Address, mad: &[u8]) -> Result<(), Errno> {
        if self.free.is_empty() {
            self.collect(qp)?;
        }
        if mad.len() > self.buffers.size || self.backlog.len() == MAX_BACKLOG {
            self.dropped += 1;
        } else if let Some(slot) = self.free.pop() {
            self.post(qp, slot, to, mad);
        } else {
            self.backlog.push_back((*to, mad.into()));
            self.flush(qp)?;
        }
        Ok(())
    }

    /// Collects completions. The send queue is armed only while datagrams wait for a buffer:
    /// otherwise a send's completion is not worth a wake-up.
    pub(super) fn flush(&mut self, qp: &QueuePair) -> Result<(), Errno> {
        if !self.backlog.is_empty() {
            qp.send_queue.arm()?;
        }
        self.collect(qp)
    }

    /// Frees the buffers of completed sends, and uses them for the backlog.
    fn collect(&mut self, qp: &QueuePair) -> Result<(), Errno> {
        if self.free.len() == self.in_flight.len() {
            return Ok(());
        }
        qp.send_queue.drain(|completion| {
            if let Some(slot) = qp.slot_of(completion) {
                self.failed |= completion.status != sys::ibv_wc_status::IBV_WC_SUCCESS;
                self.in_flight[slot as usize] = None;
                self.free.push(slot);
            }
        })?;
        while let Some(&slot) = self.free.last()
            && let Some((to, mad)) = self.backlog.pop_front()
        {
            self.free.pop();
            self.post(qp, slot, &to, &mad);
        }
        Ok(())
    }

    /// Sends from a slot that was taken off the free list, or else puts it back.
    fn post(&mut self, qp: &QueuePair, slot: u32, to: &Address, mad: &[u8]) {
        // An address handle cannot be created while the port has no address. That is not a failure
        // of the queue pair.
        let Ok(handle) = self.address_handle(qp, to) else {
            return self.drop_send(slot);
        };
        // SAFETY: the slot was free, so the adapter does not own it.
        unsafe { self.buffers.bytes(slot, mad.len()) }.copy_from_slice(mad);
        let mut entry = self.buffers.entry(slot, mad.len());
        let ud = sys::ud_t {
            ah: handle.raw.as_ptr(),
            remote_qpn: to.qpn,
            remote_qkey: QKEY,
        };
        let mut request = sys::ibv_send_wr {
            wr_id: qp.work_id(slot),
            sg_list: &mut entry,
            num_sge: 1,
            opcode: sys::ibv_wr_opcode::IBV_WR_SEND,
            send_flags: sys::ibv_send_flags::IBV_SEND_SIGNALED.0,
            ..Zeroed::zeroed()
        };
        request.wr.ud = ud;
        // SAFETY: the request lives through the call. Its buffer and handle are left alone until its
        // completion or a reset, and outlive the queue pair (see `Endpoint`).
        let status =
            unsafe { sys::ibv_post_send(qp.raw.as_ptr(), &mut request, &mut ptr::null_mut()) };
        // A provider may fail after it has queued the request, so only a reset frees the slot.
        self.in_flight[slot as usize] = Some(handle);
        if check(status).is_err() {
            self.failed = true;
            self.dropped += 1;
        }
    }

    fn drop_send(&mut self, slot: u32) {
        self.free.push(slot);
        self.dropped += 1;
    }

    fn address_handle(
        &mut self,
        qp: &QueuePair,
        to: &Address,
    ) -> Result<Arc<AddressHandle>, Errno> {
        if let Some((_, handle)) = self.address_handles.iter().find(|(known, _)| known == to) {
            return Ok(handle.clone());
        }
        let handle = Arc::new(AddressHandle::new(&qp.domain, qp.port, to)?);
        self.address_handles.truncate(MAX_ADDRESS_HANDLES - 1);
        self.address_handles.push_front((*to, handle.clone()));
        Ok(handle)
    }
}
