//! An unreliable-datagram queue pair and its states.

use std::ffi::c_int;
use std::sync::Arc;

use rdma_sys::{self as sys, ibv_qp_attr_mask as Mask, ibv_qp_state as state};
use rustix::io::Errno;
use sa_core::wire::QKEY;

use super::completion::CompletionQueue;
use super::memory::ProtectionDomain;
use super::{Depths, Owned, WorkId, Zeroed, check};

#[derive(Debug)]
pub(super) struct QueuePair {
    pub(super) raw: Owned<sys::ibv_qp>,
    pub(super) send_queue: Arc<CompletionQueue>,
    pub(super) receive_queue: Arc<CompletionQueue>,
    pub(super) domain: Arc<ProtectionDomain>,
    pub(super) port: u8,
    epoch: u32,
}

impl QueuePair {
    pub(super) fn new(
        domain: Arc<ProtectionDomain>,
        port: u8,
        send_queue: Arc<CompletionQueue>,
        receive_queue: Arc<CompletionQueue>,
        depths: Depths,
    ) -> Result<Self, Errno> {
        let mut attr = sys::ibv_qp_init_attr {
            send_cq: send_queue.raw.as_ptr(),
            recv_cq: receive_queue.raw.as_ptr(),
            cap: sys::ibv_qp_cap {
                max_send_wr: depths.sends,
                max_recv_wr: depths.receives,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: 0,
            },
            qp_type: sys::ibv_qp_type::IBV_QPT_UD,
            sq_sig_all: 1,
            ..Zeroed::zeroed()
        };
        // SAFETY: the domain and both queues are kept, and dropped after the queue pair.
        let raw = unsafe {
            Owned::new(
                sys::ibv_create_qp(domain.raw.as_ptr(), &mut attr),
                sys::ibv_destroy_qp,
            )
        }?;
        Ok(Self {
            raw,
            send_queue,
            receive_queue,
            domain,
            port,
            epoch: 0,
        })
    }

    pub(super) fn number(&self) -> u32 {
        // SAFETY: the queue pair is alive, and its number never changes.
        unsafe { (*self.raw.as_ptr()).qp_num }
    }

    pub(super) fn work_id(&self, slot: u32) -> u64 {
        WorkId {
            epoch: self.epoch,
            slot,
        }
        .into()
    }

    /// The slot that a completion releases. `None` if a reset has already released it.
    pub(super) fn slot_of(&self, completion: &sys::ibv_wc) -> Option<u32> {
        let id = WorkId::from(completion.wr_id);
        (id.epoch == self.epoch).then_some(id.slot)
    }

    /// Discards every work request. On success the adapter owns no buffer.
    pub(super) fn reset(&mut self) -> Result<(), Errno> {
        self.modify(state::IBV_QPS_RESET, Zeroed::zeroed(), Mask(0))?;
        self.epoch = self.epoch.wrapping_add(1);
        Ok(())
    }

    /// Leaves the reset state. Receives can be posted from here on.
    pub(super) fn initialize(&self, pkey_index: u16) -> Result<(), Errno> {
        let attr = sys::ibv_qp_attr {
            pkey_index,
            port_num: self.port,
            qkey: QKEY,
            ..Zeroed::zeroed()
        };
        let mask = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_QKEY;
        self.modify(state::IBV_QPS_INIT, attr, mask)
    }

    /// Lets an initialized queue pair receive and send.
    pub(super) fn activate(&self) -> Result<(), Errno> {
        self.modify(state::IBV_QPS_RTR, Zeroed::zeroed(), Mask(0))?;
        self.modify(state::IBV_QPS_RTS, Zeroed::zeroed(), Mask::IBV_QP_SQ_PSN)
    }

    /// Whether the device reports that the queue pair can still receive and send.
    pub(super) fn is_active(&self) -> bool {
        let (mut attr, mut initial) = (sys::ibv_qp_attr::zeroed(), Zeroed::zeroed());
        let wanted = Mask::IBV_QP_STATE.0 as c_int;
        // SAFETY: the queue pair is alive, and both structures are those that the call fills.
        let status =
            unsafe { sys::ibv_query_qp(self.raw.as_ptr(), &mut attr, wanted, &mut initial) };
        status == 0 && attr.qp_state == state::IBV_QPS_RTS
    }

    fn modify(
        &self,
        next: state::Type,
        mut attr: sys::ibv_qp_attr,
        mask: Mask,
    ) -> Result<(), Errno> {
        attr.qp_state = next;
        let mask = (mask | Mask::IBV_QP_STATE).0 as c_int;
        // SAFETY: the queue pair is alive, and `attr` holds no pointer.
        check(unsafe { sys::ibv_modify_qp(self.raw.as_ptr(), &mut attr, mask) })
    }
}
