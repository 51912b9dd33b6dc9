//! The structures and constants of `infiniband/verbs.h` that the stand-in touches.
//!
//! They are written out, not generated, so that the stand-in does not share a mistake with the
//! bindings that it tests, and builds for any target without a sysroot. Programs that were built
//! against the real header check them.

use std::ffi::{c_int, c_void};
use std::mem;
use std::ptr::NonNull;

use libc::{pthread_cond_t, pthread_mutex_t};

/// The address of an object that the program holds, which is also its key in the state.
pub(crate) type Handle = usize;

/// A C structure.
///
/// # Safety
///
/// All zeros must be a valid value.
pub(crate) unsafe trait Plain: Sized {
    fn zeroed() -> Self {
        // SAFETY: the implementer guarantees that zeros are valid.
        unsafe { mem::zeroed() }
    }
}

macro_rules! c_structs {
    ($($(#[$meta:meta])* struct $name:ident { $($field:ident: $type:ty,)* })*) => {$(
        $(#[$meta])*
        #[repr(C)]
        #[derive(Clone, Copy)]
        pub(crate) struct $name { $(pub(crate) $field: $type,)* }

        // SAFETY: every field is made of integers, raw pointers and optional functions.
        unsafe impl Plain for $name {}
    )*};
}

c_structs! {
    struct Device {
        ops: [usize; 2],
        node_type: c_int,
        transport_type: c_int,
        name: [u8; 64],
        dev_name: [u8; 64],
        dev_path: [u8; 256],
        ibdev_path: [u8; 256],
    }

    /// The header's inline functions call the four data-path verbs through this table.
    struct ContextOps {
        before_poll_cq: [usize; 11],
        poll_cq: Option<unsafe extern "C" fn(Handle, c_int, *mut Wc) -> c_int>,
        req_notify_cq: Option<extern "C" fn(Handle, c_int) -> c_int>,
        before_post_send: [usize; 12],
        post_send: Option<unsafe extern "C" fn(Handle, *const SendWr, *mut *const SendWr) -> c_int>,
        post_recv: Option<unsafe extern "C" fn(Handle, *const RecvWr, *mut *const RecvWr) -> c_int>,
        after_post_recv: [usize; 5],
    }

    /// A null `abi_compat` makes the inline functions use the plain entry points.
    struct Context {
        device: Handle,
        ops: ContextOps,
        cmd_fd: c_int,
        async_fd: c_int,
        num_comp_vectors: c_int,
        mutex: pthread_mutex_t,
        abi_compat: *mut c_void,
    }

    struct DeviceAttr {
        fw_ver: [u8; 64],
        node_guid: u64,
        sys_image_guid: u64,
        max_mr_size: u64,
        page_size_cap: u64,
        vendor_id: u32,
        vendor_part_id: u32,
        hw_ver: u32,
        max_qp: u32,
        max_qp_wr: u32,
        device_cap_flags: u32,
        max_sge: u32,
        max_sge_rd: u32,
        max_cq: u32,
        max_cqe: u32,
        max_mr: u32,
        max_pd: u32,
        before_max_ah: [u32; 14],
        max_ah: u32,
        before_max_pkeys: [u32; 5],
        max_pkeys: u16,
        local_ca_ack_delay: u8,
        phys_port_cnt: u8,
    }

    /// As far as the exported `ibv_query_port` fills it.
    struct PortAttr {
        state: u32,
        max_mtu: u32,
        active_mtu: u32,
        gid_tbl_len: c_int,
        port_cap_flags: u32,
        max_msg_sz: u32,
        bad_pkey_cntr: u32,
        qkey_viol_cntr: u32,
        pkey_tbl_len: u16,
        lid: u16,
        sm_lid: u16,
        lmc: u8,
        max_vl_num: u8,
        sm_sl: u8,
        subnet_timeout: u8,
        init_type_reply: u8,
        active_width: u8,
        active_speed: u8,
        phys_state: u8,
        link_layer: u8,
        flags: u8,
    }

    struct AsyncEvent {
        element: usize,
        event_type: u32,
    }

    struct Pd {
        context: Handle,
        handle: u32,
    }

    struct Mr {
        context: Handle,
        pd: Handle,
        addr: usize,
        length: usize,
        handle: u32,
        lkey: u32,
        rkey: u32,
    }

    struct CompChannel {
        context: Handle,
        fd: c_int,
        refcnt: c_int,
    }

    struct Cq {
        context: Handle,
        channel: Handle,
        cq_context: usize,
        handle: u32,
        cqe: c_int,
        mutex: pthread_mutex_t,
        cond: pthread_cond_t,
        comp_events_completed: u32,
        async_events_completed: u32,
    }

    struct Wc {
        wr_id: u64,
        status: u32,
        opcode: u32,
        vendor_err: u32,
        byte_len: u32,
        imm_data: u32,
        qp_num: u32,
        src_qp: u32,
        wc_flags: u32,
        pkey_index: u16,
        slid: u16,
        sl: u8,
        dlid_path_bits: u8,
    }

    struct Ah {
        context: Handle,
        pd: Handle,
        handle: u32,
    }

    #[repr(align(8))]
    struct GlobalRoute {
        dgid: [u8; 16],
        flow_label: u32,
        sgid_index: u8,
        hop_limit: u8,
        traffic_class: u8,
    }

    struct AhAttr {
        grh: GlobalRoute,
        dlid: u16,
        sl: u8,
        src_path_bits: u8,
        static_rate: u8,
        is_global: u8,
        port_num: u8,
    }

    struct Qp {
        context: Handle,
        qp_context: usize,
        pd: Handle,
        send_cq: Handle,
        recv_cq: Handle,
        srq: Handle,
        handle: u32,
        qp_num: u32,
        state: u32,
        qp_type: u32,
        mutex: pthread_mutex_t,
        cond: pthread_cond_t,
        events_completed: u32,
    }

    struct QpCap {
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
    }

    struct QpInitAttr {
        qp_context: usize,
        send_cq: Handle,
        recv_cq: Handle,
        srq: Handle,
        cap: QpCap,
        qp_type: u32,
        sq_sig_all: c_int,
    }

    struct QpAttr {
        qp_state: u32,
        cur_qp_state: u32,
        path_mtu: u32,
        path_mig_state: u32,
        qkey: u32,
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: u32,
        cap: QpCap,
        ah_attr: AhAttr,
        alt_ah_attr: AhAttr,
        pkey_index: u16,
        alt_pkey_index: u16,
        before_port_num: [u8; 5],
        port_num: u8,
        after_port_num: [u8; 5],
        rate_limit: u32,
    }

    struct Sge {
        addr: u64,
        length: u32,
        lkey: u32,
    }

    struct RecvWr {
        wr_id: u64,
        next: *const RecvWr,
        sg_list: *const Sge,
        num_sge: c_int,
    }

    /// As far as a datagram needs it.
    struct SendWr {
        wr_id: u64,
        next: *const SendWr,
        sg_list: *const Sge,
        num_sge: c_int,
        opcode: u32,
        send_flags: u32,
        imm_data: u32,
        ah: Handle,
        remote_qpn: u32,
        remote_qkey: u32,
    }
}

/// `ibv_wc_status`.
pub(crate) mod status {
    pub(crate) const SUCCESS: u32 = 0;
    pub(crate) const LOCAL_LENGTH: u32 = 1;
    pub(crate) const LOCAL_PROTECTION: u32 = 4;
    pub(crate) const FLUSHED: u32 = 5;
}

/// A structure that the program holds a pointer to, until this is dropped.
pub(crate) struct Lent<T>(NonNull<T>);

// SAFETY: the structures are plain data, and the stand-in reaches them only under its lock.
unsafe impl<T: Plain> Send for Lent<T> {}

impl<T: Plain + Copy> Lent<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Box::leak(Box::new(value)).into())
    }

    pub(crate) fn handle(&self) -> Handle {
        self.0.as_ptr().expose_provenance()
    }

    pub(crate) fn set(&mut self, value: T) {
        // SAFETY: the allocation is live, and the program may not read an object during a verb
        // that modifies it.
        unsafe { self.0.write(value) }
    }

    pub(crate) fn get(&self) -> T {
        // SAFETY: the allocation is live, and the program only reads it.
        unsafe { self.0.read() }
    }
}

impl<T> Drop for Lent<T> {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a `Box`, and the program has given the object up.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}
