//! One UD QP on rdma-sys, with nothing between the caller and the verbs.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::mem::{self, MaybeUninit};
use std::os::fd::RawFd;
use std::{io, ptr};

use ibwatch_lab_wire::datagram::MAX_MAD;
use rdma_sys::*;

/// The bytes before the MAD in every receive.
pub const GRH: usize = 40;
/// The size of the send queue.
pub const SENDS: u32 = 64;
const PORT: u8 = 1;

fn check(result: c_int) -> io::Result<()> {
    match result {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}

fn non_null<T>(object: *mut T) -> io::Result<*mut T> {
    if object.is_null() {
        Err(io::Error::last_os_error())
    } else {
        Ok(object)
    }
}

/// A QP on port 1 of the first device, with one CQ and a buffer for each receive.
///
/// Its objects are never freed, so that the pointers here stay valid. That is what each `unsafe`
/// block below relies on.
#[derive(Debug)]
pub struct Endpoint {
    context: *mut ibv_context,
    pd: *mut ibv_pd,
    channel: *mut ibv_comp_channel,
    cq: *mut ibv_cq,
    qp: *mut ibv_qp,
    ah: *mut ibv_ah,
    buffers: *mut u8,
    buffer_size: usize,
    receives: usize,
    /// The key with which buffers are posted.
    pub lkey: u32,
}

impl Endpoint {
    /// Opens the device, and leaves the QP in the reset state.
    pub fn open(receives: usize, mad_size: usize) -> io::Result<Self> {
        // SAFETY: each object is checked before it is used, and the memory is leaked.
        unsafe {
            let first = *non_null(ibv_get_device_list(ptr::null_mut()))?;
            if first.is_null() {
                return Err(io::Error::from_raw_os_error(libc::ENODEV));
            }
            let context = non_null(ibv_open_device(first))?;
            let pd = non_null(ibv_alloc_pd(context))?;
            let channel = non_null(ibv_create_comp_channel(context))?;
            let entries = receives as c_int + SENDS as c_int;
            let cq = non_null(ibv_create_cq(context, entries, ptr::null_mut(), channel, 0))?;

            // The last buffer is for sending.
            let buffer_size = GRH + mad_size.min(MAX_MAD);
            let length = (receives + 1) * buffer_size;
            let buffers = vec![0; length].leak().as_mut_ptr();
            let access = ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0 as c_int;
            let lkey = (*non_null(ibv_reg_mr(pd, buffers.cast(), length, access))?).lkey;

            let mut init: ibv_qp_init_attr = mem::zeroed();
            (init.send_cq, init.recv_cq, init.qp_type) = (cq, cq, ibv_qp_type::IBV_QPT_UD);
            init.cap = ibv_qp_cap {
                max_send_wr: SENDS,
                max_recv_wr: receives as u32,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: 256,
            };
            let qp = non_null(ibv_create_qp(pd, &raw mut init))?;
            Ok(Self {
                context,
                pd,
                channel,
                cq,
                qp,
                ah: ptr::null_mut(),
                buffers,
                buffer_size,
                receives,
                lkey,
            })
        }
    }

    /// The QP's number.
    pub fn qpn(&self) -> u32 {
        // SAFETY: the QP is live.
        unsafe { (*self.qp).qp_num }
    }

    /// The device's folder in sysfs.
    pub fn ibdev_path(&self) -> String {
        // SAFETY: the context and its device are live, and the path ends in a NUL.
        unsafe { CStr::from_ptr((*(*self.context).device).ibdev_path.as_ptr()) }
            .to_string_lossy()
            .into()
    }

    /// The port's attributes.
    pub fn port(&self) -> io::Result<ibv_port_attr> {
        // SAFETY: the context is live, and the attributes are plain data.
        unsafe {
            let mut attr = mem::zeroed();
            check(___ibv_query_port(self.context, PORT, &raw mut attr)).map(|()| attr)
        }
    }

    /// Moves the QP to a state. The keys matter only on the way to INIT.
    pub fn move_to(&self, state: ibv_qp_state::Type, qkey: u32, pkey_index: u16) -> io::Result<()> {
        use ibv_qp_attr_mask as Mask;
        let mask = match state {
            ibv_qp_state::IBV_QPS_INIT => {
                Mask::IBV_QP_STATE | Mask::IBV_QP_PORT | Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_QKEY
            }
            ibv_qp_state::IBV_QPS_RTS => Mask::IBV_QP_STATE | Mask::IBV_QP_SQ_PSN,
            _ => Mask::IBV_QP_STATE,
        };
        // SAFETY: the QP is live, and the attributes are plain data.
        unsafe {
            let mut attr = ibv_qp_attr {
                qp_state: state,
                qkey,
                pkey_index,
                port_num: PORT,
                ..mem::zeroed()
            };
            check(ibv_modify_qp(self.qp, &raw mut attr, mask.0 as c_int))
        }
    }

    /// Addresses sends to the subnet manager, with a GRH if a GID is given.
    pub fn address_sm(&mut self, gid: Option<u128>) -> io::Result<()> {
        let port = self.port()?;
        // SAFETY: the protection domain is live, and the attributes are plain data.
        unsafe {
            let mut attr = ibv_ah_attr {
                dlid: port.sm_lid,
                sl: port.sm_sl,
                port_num: PORT,
                is_global: gid.is_some().into(),
                ..mem::zeroed()
            };
            attr.grh.dgid.raw = gid.unwrap_or(0).to_be_bytes();
            self.ah = non_null(ibv_create_ah(self.pd, &raw mut attr))?;
        }
        Ok(())
    }

    /// Posts one of the buffers, with its index as the request's ID.
    pub fn post_receive(&mut self, index: usize) -> io::Result<()> {
        let mut sge = ibv_sge {
            addr: self.buffer(index) as u64,
            length: self.buffer_size as u32,
            lkey: self.lkey,
        };
        let mut request = ibv_recv_wr {
            wr_id: index as u64,
            next: ptr::null_mut(),
            sg_list: &raw mut sge,
            num_sge: 1,
        };
        // SAFETY: the QP and the buffer are live.
        check(unsafe { ibv_post_recv(self.qp, &raw mut request, &mut ptr::null_mut()) })
    }

    /// The bytes of a completed receive, GRH first.
    pub fn received(&self, wc: &ibv_wc) -> &[u8] {
        let length = self.buffer_size.min(wc.byte_len as usize);
        // SAFETY: the buffer is live, and ours until it is posted again, which takes `&mut self`.
        unsafe { std::slice::from_raw_parts(self.buffer(wc.wr_id as usize), length) }
    }

    /// Sends a MAD to QP 1 of the [addressed](Self::address_sm) port. There is one send buffer, so
    /// a send that is not inline must complete before the next.
    pub fn send(&mut self, mad: &[u8], qkey: u32, flags: ibv_send_flags) -> io::Result<()> {
        assert!(mad.len() <= self.buffer_size && !self.ah.is_null());
        let buffer = self.buffer(self.receives);
        let mut sge = ibv_sge {
            addr: buffer as u64,
            length: mad.len() as u32,
            lkey: self.lkey,
        };
        // SAFETY: the MAD fits the buffer, the QP and address are live, and a request is plain data.
        unsafe {
            buffer.copy_from_nonoverlapping(mad.as_ptr(), mad.len());
            let mut request = ibv_send_wr {
                sg_list: &raw mut sge,
                num_sge: 1,
                opcode: ibv_wr_opcode::IBV_WR_SEND,
                send_flags: flags.0,
                ..mem::zeroed()
            };
            request.wr.ud = ud_t {
                ah: self.ah,
                remote_qpn: 1,
                remote_qkey: qkey,
            };
            check(ibv_post_send(
                self.qp,
                &raw mut request,
                &mut ptr::null_mut(),
            ))
        }
    }

    /// Takes one completion.
    pub fn poll(&self) -> Option<ibv_wc> {
        // SAFETY: the CQ is live, and a completion is plain data.
        unsafe {
            let mut wc = mem::zeroed();
            (ibv_poll_cq(self.cq, 1, &raw mut wc) == 1).then_some(wc)
        }
    }

    /// Asks for an event at the next completion.
    pub fn arm(&self) -> io::Result<()> {
        // SAFETY: the CQ is live.
        check(unsafe { ibv_req_notify_cq(self.cq, 0) })
    }

    /// Takes and acknowledges a completion event, if one comes in time; -1 waits for ever.
    pub fn completion_event(&self, timeout_ms: c_int) -> io::Result<bool> {
        let (mut cq, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is live, and the CQ that it names is ours.
        unsafe {
            if !is_readable((*self.channel).fd, timeout_ms) {
                return Ok(false);
            }
            check(ibv_get_cq_event(
                self.channel,
                &raw mut cq,
                &raw mut context,
            ))?;
            ibv_ack_cq_events(cq, 1);
        }
        Ok(true)
    }

    /// Takes and acknowledges an asynchronous event, if one is there, and returns its number.
    pub fn async_event(&self) -> io::Result<Option<u32>> {
        let mut event = MaybeUninit::<ibv_async_event>::zeroed();
        let event = event.as_mut_ptr();
        // SAFETY: the context is live. The type is read as a number, since the enum may lack it.
        unsafe {
            if !is_readable((*self.context).async_fd, 0) {
                return Ok(None);
            }
            check(ibv_get_async_event(self.context, event))?;
            ibv_ack_async_event(event);
            Ok(Some((&raw const (*event).event_type).cast::<u32>().read()))
        }
    }

    fn buffer(&self, index: usize) -> *mut u8 {
        assert!(index <= self.receives);
        self.buffers.wrapping_add(index * self.buffer_size)
    }
}

fn is_readable(fd: RawFd, timeout_ms: c_int) -> bool {
    let mut wanted = libc::pollfd {
        fd,
        events: libc::POLLIN,
        revents: 0,
    };
    // SAFETY: the call is given one live entry.
    unsafe { libc::poll(&raw mut wanted, 1, timeout_ms) > 0 }
}
