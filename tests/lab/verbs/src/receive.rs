//! The receive queue.

use std::ffi::c_int;
use std::ptr;

use ibwatch_lab_wire::config::{Direction, Port};
use ibwatch_lab_wire::counters::Counter;
use ibwatch_lab_wire::datagram::Datagram;
use ibwatch_lab_wire::mad::put;

use crate::abi::{Handle, RecvWr, Sge, Wc, status};
use crate::device::sges;
use crate::link;
use crate::qp::{Qp, QpState};
use crate::state::{COUNTERS, Result, State, errno, invalid, log_refusal, refuse};

const OPCODE_RECEIVE: u32 = 1 << 7;
const WITH_GRH: u32 = 1;
const GRH_SIZE: usize = 40;

pub(crate) struct Receive {
    pub(crate) wr_id: u64,
    buffers: Vec<Sge>,
}

pub(crate) unsafe extern "C" fn post_recv(
    qp: Handle,
    mut next: *const RecvWr,
    bad: *mut *const RecvWr,
) -> c_int {
    // SAFETY: the caller passes a list of valid work requests, and room for a pointer to one.
    errno(|state| unsafe {
        while let Some(request) = next.as_ref() {
            state
                .post_recv(qp, request)
                .inspect_err(|_| bad.write(next))?;
            next = request.next;
        }
        Ok(())
    })
}

impl State {
    /// # Safety
    ///
    /// The request's list must be valid, and its buffers for as long as they are registered.
    unsafe fn post_recv(&mut self, handle: Handle, request: &RecvWr) -> Result<()> {
        let qp = self.qp_mut(handle)?;
        if qp.state == QpState::Reset {
            return Err(invalid("a receive was posted in state Reset"));
        }
        if qp.receives.len() == qp.cap.max_recv_wr as usize {
            return Err(refuse(libc::ENOMEM, "the receive queue is full"));
        }
        // SAFETY: the caller guarantees that the list is valid.
        let buffers = unsafe { sges(request.sg_list, request.num_sge, qp.cap.max_recv_sge) }?;
        qp.receives.push_back(Receive {
            wr_id: request.wr_id,
            buffers: buffers.to_vec(),
        });
        if qp.state == QpState::Error {
            self.fail_qp(handle);
        }
        Ok(())
    }

    /// Takes a packet from the wire. `None` means that it was dropped.
    pub(crate) fn deliver(&mut self, handle: Handle, mut datagram: Datagram) -> Option<()> {
        let qp = self
            .qps
            .get(&handle)
            .filter(|qp| qp.number == datagram.dqp)?;
        let port = self
            .port(qp.context, qp.port)
            .ok()
            .filter(|port| link::is_up(port))?;
        if matches!(qp.state, QpState::Reset | QpState::Init | QpState::Error) {
            return None;
        }
        if let Some(fault) = wrong_key(qp, port, &datagram) {
            log_refusal(format_args!("a received packet was dropped: {fault}"));
            return None;
        }
        link::add_missing_grh(port, &mut datagram);
        if self.loses(Direction::Received, &datagram.mad) {
            return None;
        }
        let Some(receive) = self.qps.get_mut(&handle)?.receives.pop_front() else {
            COUNTERS.add(Counter::Overrun);
            return None;
        };

        let qp = self.qps.get(&handle)?;
        let bytes = with_grh(&datagram);
        let status = self.scatter(qp.pd, &receive.buffers, &bytes);
        let (cq, mut completion) = (qp.recv_cq, qp.completion(receive.wr_id, status));
        if status != status::SUCCESS {
            self.complete(cq, completion);
            self.fail_qp(handle);
            return None;
        }
        completion.wc = Wc {
            opcode: OPCODE_RECEIVE,
            byte_len: bytes.len() as u32,
            src_qp: datagram.sqp,
            wc_flags: if datagram.grh.is_some() { WITH_GRH } else { 0 },
            slid: datagram.slid as u16,
            sl: datagram.sl,
            ..completion.wc
        };
        COUNTERS.add(Counter::Received);
        self.complete(cq, completion);
        Some(())
    }

    /// Copies a packet into a receive's buffers, and returns the completion's status.
    fn scatter(&self, pd: Handle, buffers: &[Sge], mut bytes: &[u8]) -> u32 {
        if !self.is_registered(pd, buffers, true) {
            return status::LOCAL_PROTECTION;
        }
        if buffers
            .iter()
            .map(|buffer| buffer.length as usize)
            .sum::<usize>()
            < bytes.len()
        {
            log_refusal(format_args!(
                "a receive is too short for {} bytes",
                bytes.len()
            ));
            return status::LOCAL_LENGTH;
        }
        for buffer in buffers {
            let (part, rest) = bytes.split_at(bytes.len().min(buffer.length as usize));
            let start = ptr::with_exposed_provenance_mut::<u8>(buffer.addr as usize);
            // SAFETY: the buffer is registered and posted, so it is the adapter's to write.
            unsafe { start.copy_from_nonoverlapping(part.as_ptr(), part.len()) };
            bytes = rest;
        }
        status::SUCCESS
    }
}

fn wrong_key(qp: &Qp, port: &Port, datagram: &Datagram) -> Option<String> {
    let ours = port
        .pkeys
        .get(usize::from(qp.pkey_index))
        .copied()
        .unwrap_or(0);
    let same_partition = (ours ^ datagram.pkey) & 0x7fff == 0;
    let either_is_full = (ours | datagram.pkey) & 0x8000 != 0;
    if !(same_partition && either_is_full) {
        Some(format!(
            "its P_Key {:#06x} does not match {ours:#06x}",
            datagram.pkey
        ))
    } else {
        (datagram.qkey != qp.qkey)
            .then(|| format!("its Q_Key {:#x} is not the QP's", datagram.qkey))
    }
}

/// The 40 bytes that begin every receive, then the MAD. Without a GRH they are junk.
fn with_grh(datagram: &Datagram) -> Vec<u8> {
    let mut header = [0xa5; GRH_SIZE];
    if let Some(grh) = datagram.grh {
        // Version 6, then the payload length, the IBA transport header, and the hop limit.
        put(&mut header, 0, [0x60, 0, 0, 0]);
        put(
            &mut header,
            4,
            (datagram.mad.len() as u16 + 24).to_be_bytes(),
        );
        put(&mut header, 6, [0x1b, 1]);
        put(&mut header, 8, grh.sgid.to_be_bytes());
        put(&mut header, 24, grh.dgid.to_be_bytes());
    }
    [&header, datagram.mad.as_slice()].concat()
}
