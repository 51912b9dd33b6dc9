//! The send queue.

use std::ffi::c_int;
use std::{mem, ptr, slice};

use ibwatch_lab_wire::config::Direction;
use ibwatch_lab_wire::counters::Counter;
use ibwatch_lab_wire::datagram::{Datagram, Grh, MAX_MAD};
use ibwatch_lab_wire::mad;

use crate::abi::{AhAttr, Handle, SendWr, Sge, status};
use crate::device::sges;
use crate::link;
use crate::qp::{CONTROLLED_QKEY, QpState};
use crate::state::{
    COUNTERS, Deferred, Result, State, errno, invalid, log_refusal, refuse, unknown,
};

const OPCODE_SEND: u32 = 2;
const SIGNALLED: u32 = 1 << 1;
const INLINE: u32 = 1 << 3;

/// A work request that has been accepted.
pub(crate) struct Send {
    wr_id: u64,
    signalled: bool,
    ah: Handle,
    remote_qpn: u32,
    remote_qkey: u32,
    payload: Payload,
}

enum Payload {
    Inline(Vec<u8>),
    Registered(Vec<Sge>),
}

pub(crate) unsafe extern "C" fn post_send(
    qp: Handle,
    mut next: *const SendWr,
    bad: *mut *const SendWr,
) -> c_int {
    // SAFETY: the caller passes a list of valid work requests, and room for a pointer to one.
    errno(|state| unsafe {
        while let Some(request) = next.as_ref() {
            state
                .post_send(qp, request)
                .inspect_err(|_| bad.write(next))?;
            next = request.next;
        }
        Ok(())
    })
}

impl State {
    /// # Safety
    ///
    /// The request's list must be valid, and so must its buffers if they are inline or registered.
    unsafe fn post_send(&mut self, handle: Handle, request: &SendWr) -> Result<()> {
        let qp = self.qp(handle)?;
        if matches!(
            qp.state,
            QpState::Reset | QpState::Init | QpState::ReadyToReceive
        ) {
            return Err(invalid(format_args!(
                "a send was posted in state {:?}",
                qp.state
            )));
        }
        if request.opcode != OPCODE_SEND {
            return Err(invalid("only plain sends exist"));
        }
        if qp.send_slots_taken == qp.cap.max_send_wr {
            return Err(refuse(libc::ENOMEM, "the send queue is full"));
        }
        // SAFETY: the caller guarantees that the list is valid.
        let buffers = unsafe { sges(request.sg_list, request.num_sge, qp.cap.max_send_sge) }?;
        let length: usize = buffers.iter().map(|buffer| buffer.length as usize).sum();
        let inline = request.send_flags & INLINE != 0;
        if inline && length > qp.cap.max_inline_data as usize {
            return Err(invalid(format_args!(
                "{length} bytes are too many to send inline"
            )));
        }
        let ah = self
            .ahs
            .get(&request.ah)
            .ok_or_else(|| unknown("address handle"))?;
        if (ah.lent.get().pd, ah.attr.port_num) != (qp.pd, qp.port) {
            return Err(invalid(
                "the address handle is of another protection domain or port",
            ));
        }
        let send = Send {
            wr_id: request.wr_id,
            signalled: request.send_flags & SIGNALLED != 0,
            ah: request.ah,
            remote_qpn: request.remote_qpn,
            remote_qkey: request.remote_qkey,
            payload: if inline {
                // SAFETY: the caller guarantees that inline buffers are valid.
                Payload::Inline(unsafe { gather(buffers) })
            } else {
                Payload::Registered(buffers.to_vec())
            },
        };
        // A dead device takes requests and never completes them.
        let held = self.config.sends_held || self.device(qp.context).is_err();
        let qp = self.qp_mut(handle)?;
        qp.send_slots_taken += 1;
        if held {
            qp.held_sends.push(send);
            return Ok(());
        }
        self.execute(handle, &send)
    }

    /// Executes the sends that were held.
    pub(crate) fn release_sends(&mut self) {
        for handle in self.qps.keys().copied().collect::<Vec<_>>() {
            let sends = self.qp_mut(handle).map(|qp| mem::take(&mut qp.held_sends));
            for send in sends.unwrap_or_default() {
                // The device is dead, or the refusal has been recorded.
                let _ = self.execute(handle, &send);
            }
        }
    }

    fn execute(&mut self, handle: Handle, send: &Send) -> Result<()> {
        let qp = self.qp(handle)?;
        let to = self
            .ahs
            .get(&send.ah)
            .ok_or_else(|| unknown("address handle"))?
            .attr;
        let mad = match &send.payload {
            _ if qp.state != QpState::ReadyToSend => Err(status::FLUSHED),
            Payload::Inline(mad) => Ok(mad.clone()),
            Payload::Registered(buffers) if self.is_registered(qp.pd, buffers, false) => {
                // SAFETY: the program keeps buffers valid as long as they are registered.
                Ok(unsafe { gather(buffers) })
            }
            Payload::Registered(_) => Err(status::LOCAL_PROTECTION),
        };
        let status = match mad {
            Ok(mad) if mad.len() > MAX_MAD => {
                log_refusal(format_args!("{} bytes are more than any MAD", mad.len()));
                status::LOCAL_LENGTH
            }
            Ok(mad) => {
                self.transmit(handle, send, to, mad)?;
                status::SUCCESS
            }
            Err(status) => status,
        };
        self.complete_send(handle, send, status)
    }

    fn transmit(&mut self, handle: Handle, request: &Send, to: AhAttr, mad: Vec<u8>) -> Result<()> {
        let qp = self.qp(handle)?;
        let port = self.port(qp.context, qp.port)?;
        let Some(link) = qp
            .attachment
            .as_ref()
            .filter(|_| link::is_up(port))
            .map(|attachment| attachment.link())
        else {
            return Ok(());
        };
        let datagram = Datagram {
            slid: port.lid,
            dlid: to.dlid.into(),
            sqp: qp.number,
            dqp: request.remote_qpn,
            qkey: if request.remote_qkey & CONTROLLED_QKEY == 0 {
                request.remote_qkey
            } else {
                qp.qkey
            },
            pkey: port
                .pkeys
                .get(usize::from(qp.pkey_index))
                .copied()
                .unwrap_or(0),
            sl: to.sl,
            grh: (to.is_global != 0).then(|| Grh {
                sgid: port.gid(),
                dgid: u128::from_be_bytes(to.grh.dgid),
            }),
            mad,
        };
        if let Some(fault) = link::fault(port, &datagram) {
            log_refusal(format_args!("a sent packet was dropped: {fault}"));
        } else if !self.loses(Direction::Sent, &datagram.mad) {
            COUNTERS.add(Counter::Sent);
            if datagram.mad.get(mad::METHOD) == Some(&mad::method::REPORT_RESP) {
                COUNTERS.add(Counter::Answered);
            }
            self.deferred.push(Deferred::Send(link, datagram));
        }
        Ok(())
    }

    fn complete_send(&mut self, handle: Handle, request: &Send, status: u32) -> Result<()> {
        let qp = self.qp_mut(handle)?;
        qp.unsignalled += 1;
        let failed = status != status::SUCCESS;
        if failed && qp.state == QpState::ReadyToSend {
            qp.state = QpState::SendError;
        }
        if failed || qp.signal_all || request.signalled {
            let (cq, mut completion) = (qp.send_cq, qp.completion(request.wr_id, status));
            completion.send_slots = mem::take(&mut qp.unsignalled);
            self.complete(cq, completion);
        }
        Ok(())
    }
}

/// # Safety
///
/// The buffers must be readable.
unsafe fn gather(buffers: &[Sge]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for buffer in buffers {
        let start = ptr::with_exposed_provenance(buffer.addr as usize);
        // SAFETY: the caller guarantees that the buffer is readable.
        bytes.extend_from_slice(unsafe { slice::from_raw_parts(start, buffer.length as usize) });
    }
    bytes
}
