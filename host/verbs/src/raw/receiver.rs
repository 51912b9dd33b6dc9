//! The receive side. Each buffer is in turn free, posted to the adapter, and holding an arrival.

use std::collections::VecDeque;
use std::{array, mem, ptr};

use rdma_sys as sys;
use rustix::io::Errno;
use sa_core::id::Gid;
use sa_core::port::Address;
use sa_core::wire::MadBuf;

use super::memory::Buffers;
use super::queue_pair::QueuePair;
use super::{Zeroed, check};

/// Every buffer begins with room for a global route header, whether or not one came.
pub(super) const GRH_LEN: usize = 40;
/// The offset of the sender's GID in that header.
const SOURCE_GID: usize = 8;
/// How many buffers one call posts.
const POST_BATCH: usize = 32;

/// A successful completion whose buffer has not been read yet.
#[derive(Debug)]
struct Arrival {
    slot: u32,
    len: u32,
    qpn: u32,
    lid: u16,
    sl: u8,
    has_grh: bool,
}

#[derive(Debug)]
pub(super) struct Receiver {
    buffers: Buffers,
    free: Vec<u32>,
    posted: usize,
    arrived: VecDeque<Arrival>,
    /// Set when a request fails.
    pub(super) failed: bool,
    /// Set when the adapter may have had no buffer left.
    pub(super) overrun: bool,
}

impl Receiver {
    pub(super) fn new(buffers: Buffers) -> Self {
        Self {
            free: (0..buffers.count).collect(),
            buffers,
            posted: 0,
            arrived: VecDeque::new(),
            failed: false,
            overrun: false,
        }
    }

    /// Takes back every buffer, but keeps what has already arrived.
    ///
    /// # Safety
    ///
    /// The queue pair must have been reset since the last posting.
    pub(super) unsafe fn reclaim(&mut self) {
        let mut unread = vec![false; self.buffers.count as usize];
        for arrival in &self.arrived {
            unread[arrival.slot as usize] = true;
        }
        self.free.clear();
        self.free
            .extend((0..self.buffers.count).filter(|slot| !unread[*slot as usize]));
        (self.posted, self.failed) = (0, false);
    }

    pub(super) fn has_arrivals(&self) -> bool {
        !self.arrived.is_empty()
    }

    /// Whether so many buffers are free that they should be posted now, even during a burst.
    pub(super) fn is_running_low(&self) -> bool {
        self.free.len() >= POST_BATCH.min(self.buffers.count as usize / 4).max(1)
    }

    /// Copies out the oldest arrival.
    pub(super) fn pop(&mut self, buf: &mut MadBuf) -> Option<Address> {
        let arrival = self.arrived.pop_front()?;
        self.free.push(arrival.slot);
        // SAFETY: the slot's receive has completed, and only `post` hands it over again.
        let bytes = unsafe { self.buffers.bytes(arrival.slot, arrival.len as usize) };
        let (grh, mad) = bytes.split_at(GRH_LEN);
        buf.set(mad);
        Some(Address {
            lid: arrival.lid.into(),
            qpn: arrival.qpn,
            sl: arrival.sl,
            gid: arrival
                .has_grh
                .then(|| Gid(array::from_fn(|at| grh[SOURCE_GID + at]))),
        })
    }

    /// Empties the completion queue, and counts the buffers that came back.
    pub(super) fn collect(&mut self, qp: &QueuePair) -> Result<usize, Errno> {
        let before = self.posted;
        qp.receive_queue.drain(|completion| {
            let Some(slot) = qp.slot_of(completion) else {
                return;
            };
            self.posted -= 1;
            // In a failed completion, only `wr_id` and the status are valid.
            let succeeded = completion.status == sys::ibv_wc_status::IBV_WC_SUCCESS;
            self.failed |= !succeeded;
            if succeeded && (GRH_LEN..=self.buffers.size).contains(&(completion.byte_len as usize))
            {
                self.arrived.push_back(Arrival {
                    slot,
                    len: completion.byte_len,
                    qpn: completion.src_qp,
                    lid: completion.slid,
                    sl: completion.sl,
                    has_grh: completion.wc_flags & sys::ibv_wc_flags::IBV_WC_GRH.0 != 0,
                });
            } else {
                self.free.push(slot);
            }
        })?;
        Ok(before - self.posted)
    }

    /// Posts the free buffers, then collects completions. If all the buffers that were posted
    /// before have completed, the adapter may have run out before the new ones reached it.
    pub(super) fn replenish(&mut self, qp: &QueuePair) -> Result<(), Errno> {
        let posted_before = self.posted;
        // Posting to a failed queue pair would only bring the buffers straight back.
        if !self.failed {
            self.failed = self.post(qp).is_err();
        }
        let returned = self.collect(qp)?;
        self.overrun |= returned >= posted_before && !self.failed;
        Ok(())
    }

    /// Posts every free buffer. After a failure, some stay out of use until
    /// [`reclaim`](Self::reclaim).
    pub(super) fn post(&mut self, qp: &QueuePair) -> Result<(), Errno> {
        let mut free = mem::take(&mut self.free);
        self.posted += free.len();
        let result = free
            .chunks(POST_BATCH)
            .try_for_each(|slots| self.post_chain(qp, slots));
        free.clear();
        self.free = free;
        result
    }

    fn post_chain(&self, qp: &QueuePair, slots: &[u32]) -> Result<(), Errno> {
        let mut chain: [(sys::ibv_recv_wr, sys::ibv_sge); POST_BATCH] =
            array::from_fn(|_| (Zeroed::zeroed(), Zeroed::zeroed()));
        let mut next = ptr::null_mut();
        for ((request, entry), &slot) in chain.iter_mut().zip(slots).rev() {
            *entry = self.buffers.entry(slot, self.buffers.size);
            *request = sys::ibv_recv_wr {
                wr_id: qp.work_id(slot),
                next,
                sg_list: entry,
                num_sge: 1,
            };
            next = request;
        }
        // SAFETY: the chain lives through the call. Its buffers are registered, are not read again
        // before their completion or a reset, and outlive the queue pair (see `Endpoint`).
        check(unsafe { sys::ibv_post_recv(qp.raw.as_ptr(), next, &mut ptr::null_mut()) })
    }
}
