//! The receive side. A buffer goes round: spent, posted, arrived, spent.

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
/// Where the sender's GID stands in that header.
const SOURCE_GID: usize = 8;
/// How many buffers one call posts.
const CHAIN: usize = 32;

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
    spent: Vec<u32>,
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
            spent: (0..buffers.count).collect(),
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
        self.spent.clear();
        self.spent
            .extend((0..self.buffers.count).filter(|slot| !unread[*slot as usize]));
        (self.posted, self.failed) = (0, false);
    }

    pub(super) fn has_arrivals(&self) -> bool {
        !self.arrived.is_empty()
    }

    /// Whether so many buffers are spent that posting them should not wait for a pause.
    pub(super) fn is_running_low(&self) -> bool {
        self.spent.len() >= CHAIN.min(self.buffers.count as usize / 4).max(1)
    }

    /// Copies out the oldest arrival.
    pub(super) fn pop(&mut self, buf: &mut MadBuf) -> Option<Address> {
        let arrival = self.arrived.pop_front()?;
        self.spent.push(arrival.slot);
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
            // Of a failed completion, only the identity and the status mean anything.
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
                self.spent.push(slot);
            }
        })?;
        Ok(before - self.posted)
    }

    /// Posts the spent buffers, then collects. If all the older ones come back, the adapter may
    /// have run out before the new ones reached it.
    pub(super) fn replenish(&mut self, qp: &QueuePair) -> Result<(), Errno> {
        let older = self.posted;
        // Posting to a failed queue pair would only bring the buffers straight back.
        if !self.failed {
            self.failed = self.post(qp).is_err();
        }
        let returned = self.collect(qp)?;
        self.overrun |= returned >= older && !self.failed;
        Ok(())
    }

    /// Hands every spent buffer to the adapter. After a failure, some stay out of use until
    /// [`reclaim`](Self::reclaim).
    pub(super) fn post(&mut self, qp: &QueuePair) -> Result<(), Errno> {
        let mut spent = mem::take(&mut self.spent);
        self.posted += spent.len();
        let result = spent
            .chunks(CHAIN)
            .try_for_each(|slots| self.post_chain(qp, slots));
        spent.clear();
        self.spent = spent;
        result
    }

    fn post_chain(&self, qp: &QueuePair, slots: &[u32]) -> Result<(), Errno> {
        let mut links: [(sys::ibv_recv_wr, sys::ibv_sge); CHAIN] =
            array::from_fn(|_| (Zeroed::zeroed(), Zeroed::zeroed()));
        let mut next = ptr::null_mut();
        for ((request, entry), &slot) in links.iter_mut().zip(slots).rev() {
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
