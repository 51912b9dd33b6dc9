//! Queue pairs and their states.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::mem;

use ibwatch_lab_wire::counters::Counter;

use crate::abi::{self, Handle, Lent, Plain, Wc, status};
use crate::completion::Completion;
use crate::device::MAX_SGE;
use crate::events;
use crate::link::Attachment;
use crate::receive::Receive;
use crate::send::Send;
use crate::state::{COUNTERS, Result, State, errno, invalid, object, refuse, unknown};

const TYPE_UD: u32 = 4;
const MAX_INLINE: u32 = 512;

/// A Q_Key with this bit needs a privilege. In a send it means "the QP's own".
pub(crate) const CONTROLLED_QKEY: u32 = 1 << 31;

/// `ibv_qp_attr_mask`.
mod mask {
    pub(super) const STATE: u32 = 1;
    pub(super) const CUR_STATE: u32 = 1 << 1;
    pub(super) const PKEY_INDEX: u32 = 1 << 4;
    pub(super) const PORT: u32 = 1 << 5;
    pub(super) const QKEY: u32 = 1 << 6;
    pub(super) const SQ_PSN: u32 = 1 << 16;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum QpState {
    Reset = 0,
    Init = 1,
    ReadyToReceive = 2,
    ReadyToSend = 3,
    /// A send has failed; receiving goes on.
    SendError = 5,
    Error = 6,
}

impl QpState {
    fn from_abi(number: u32) -> Result<Self> {
        [
            Self::Reset,
            Self::Init,
            Self::ReadyToReceive,
            Self::ReadyToSend,
            Self::Error,
        ]
        .into_iter()
        .find(|state| *state as u32 == number)
        .ok_or_else(|| invalid(format_args!("a QP cannot be moved to state {number}")))
    }

    /// The attributes that a transition requires and those that it also allows, as in Linux.
    fn attributes_to(self, next: Self) -> Option<(u32, u32)> {
        use mask::{CUR_STATE, PKEY_INDEX, PORT, QKEY, SQ_PSN};
        Some(match (self, next) {
            (Self::Reset, Self::Init) => (PKEY_INDEX | PORT | QKEY, 0),
            (Self::Init, Self::Init) => (0, PKEY_INDEX | PORT | QKEY),
            (Self::Init, Self::ReadyToReceive) => (0, PKEY_INDEX | QKEY),
            (Self::ReadyToReceive, Self::ReadyToSend) => (SQ_PSN, CUR_STATE | QKEY),
            (Self::ReadyToSend | Self::SendError, Self::ReadyToSend) => (0, CUR_STATE | QKEY),
            (Self::Reset, Self::Error) => return None,
            (_, Self::Reset | Self::Error) => (0, 0),
            _ => return None,
        })
    }
}

pub(crate) struct Qp {
    lent: Lent<abi::Qp>,
    pub(crate) context: Handle,
    pub(crate) pd: Handle,
    pub(crate) send_cq: Handle,
    pub(crate) recv_cq: Handle,
    pub(crate) number: u32,
    pub(crate) cap: abi::QpCap,
    pub(crate) signal_all: bool,
    pub(crate) state: QpState,
    pub(crate) port: u8,
    pub(crate) pkey_index: u16,
    pub(crate) qkey: u32,
    pub(crate) attachment: Option<Attachment>,
    pub(crate) receives: VecDeque<Receive>,
    pub(crate) held_sends: Vec<Send>,
    pub(crate) send_slots_taken: u32,
    /// Sends since the last one that made a completion.
    pub(crate) unsignalled: u32,
    pub(crate) unacknowledged: u32,
}

impl Qp {
    /// A completion with only the fields that are valid even in a failure.
    pub(crate) fn completion(&self, wr_id: u64, status: u32) -> Completion {
        let wc = Wc {
            wr_id,
            status,
            qp_num: self.number,
            ..Plain::zeroed()
        };
        Completion {
            wc,
            qp: self.lent.handle(),
            send_slots: 0,
        }
    }
}

impl State {
    pub(crate) fn qp(&self, qp: Handle) -> Result<&Qp> {
        self.qps.get(&qp).ok_or_else(|| unknown("QP"))
    }

    pub(crate) fn qp_mut(&mut self, qp: Handle) -> Result<&mut Qp> {
        self.qps.get_mut(&qp).ok_or_else(|| unknown("QP"))
    }

    /// Moves a QP to the error state, which flushes its receives.
    pub(crate) fn fail_qp(&mut self, handle: Handle) {
        let Some(qp) = self.qps.get_mut(&handle) else {
            return;
        };
        qp.state = QpState::Error;
        let cq = qp.recv_cq;
        let receives = mem::take(&mut qp.receives);
        let flushed: Vec<_> = receives
            .iter()
            .map(|receive| qp.completion(receive.wr_id, status::FLUSHED))
            .collect();
        for completion in flushed {
            self.complete(cq, completion);
        }
    }

    /// Drops a QP's work requests and unpolled completions and raises no event.
    fn purge(&mut self, handle: Handle) -> Result<()> {
        let qp = self.qp_mut(handle)?;
        qp.receives.clear();
        qp.held_sends.clear();
        (qp.send_slots_taken, qp.unsignalled) = (0, 0);
        for cq in self.cqs.values_mut() {
            cq.completions.retain(|completion| completion.qp != handle);
        }
        Ok(())
    }

    fn modify(&mut self, handle: Handle, attr: &abi::QpAttr, given: u32) -> Result<()> {
        let qp = self.qp(handle)?;
        self.device(qp.context)?;
        let has = |attribute| given & attribute != 0;
        let next = if has(mask::STATE) {
            QpState::from_abi(attr.qp_state)?
        } else {
            qp.state
        };
        let fits = |(required, optional): (u32, u32)| given & !(optional | mask::STATE) == required;
        if !qp.state.attributes_to(next).is_some_and(fits) {
            return Err(invalid(format_args!(
                "a QP cannot go from {:?} to {next:?} with attributes {given:#x}",
                qp.state
            )));
        }
        let qkey = if has(mask::QKEY) { attr.qkey } else { qp.qkey };
        if has(mask::QKEY) && qkey & CONTROLLED_QKEY != 0 && self.config.unprivileged {
            return Err(libc::EPERM);
        }
        let number = if has(mask::PORT) {
            attr.port_num
        } else {
            qp.port
        };
        let pkey_index = if has(mask::PKEY_INDEX) {
            attr.pkey_index
        } else {
            qp.pkey_index
        };
        if has(mask::PORT | mask::PKEY_INDEX) {
            let port = self.port(qp.context, number)?;
            if usize::from(pkey_index) >= port.pkeys.len() {
                return Err(invalid(format_args!(
                    "P_Key index {pkey_index} is beyond the table"
                )));
            }
            if number != qp.port {
                let (wire, qp) = (port.wire.clone(), self.qp_mut(handle)?);
                qp.attachment = None;
                qp.attachment = Attachment::new(&wire, handle, qp.number).map_err(|error| {
                    refuse(libc::EIO, format_args!("cannot reach the wire: {error}"))
                })?;
            }
        }

        let qp = self.qp_mut(handle)?;
        (qp.state, qp.port, qp.pkey_index, qp.qkey) = (next, number, pkey_index, qkey);
        qp.lent.set(abi::Qp {
            state: next as u32,
            ..qp.lent.get()
        });
        match next {
            QpState::Reset => self.purge(handle)?,
            QpState::Error => self.fail_qp(handle),
            _ => {}
        }
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_qp(pd: Handle, init: &mut abi::QpInitAttr) -> Handle {
    object(|state| {
        let context = state.context_of(pd)?;
        let abi::QpInitAttr {
            qp_context,
            send_cq,
            recv_cq,
            qp_type,
            cap,
            ..
        } = *init;
        if qp_type != TYPE_UD || init.srq != 0 {
            return Err(refuse(
                libc::EOPNOTSUPP,
                "only UD QPs with their own receive queue exist",
            ));
        }
        if !state.cqs.contains_key(&send_cq) || !state.cqs.contains_key(&recv_cq) {
            return Err(unknown("CQ"));
        }
        if cap.max_send_wr.max(cap.max_recv_wr) > state.max_qp_wr()
            || cap.max_send_sge.max(cap.max_recv_sge) > MAX_SGE
        {
            return Err(invalid("the QP is larger than the device allows"));
        }
        let max_inline = if state.device(context)?.is_omni_path() {
            0
        } else {
            MAX_INLINE
        };
        init.cap.max_inline_data = cap.max_inline_data.min(max_inline);

        let number = state.config.first_qpn + COUNTERS.add(Counter::Qps) as u32;
        let lent = Lent::new(abi::Qp {
            context,
            qp_context,
            pd,
            send_cq,
            recv_cq,
            qp_num: number,
            qp_type,
            ..Plain::zeroed()
        });
        let handle = lent.handle();
        let qp = Qp {
            lent,
            context,
            pd,
            send_cq,
            recv_cq,
            number,
            cap: init.cap,
            signal_all: init.sq_sig_all != 0,
            state: QpState::Reset,
            port: 0,
            pkey_index: 0,
            qkey: 0,
            attachment: None,
            receives: VecDeque::new(),
            held_sends: Vec::new(),
            send_slots_taken: 0,
            unsignalled: 0,
            unacknowledged: 0,
        };
        state.qps.insert(handle, qp);
        Ok(handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_modify_qp(qp: Handle, attr: &abi::QpAttr, given: u32) -> c_int {
    errno(|state| state.modify(qp, attr, given))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_qp(
    qp: Handle,
    attr: *mut abi::QpAttr,
    _wanted: u32,
    init: *mut abi::QpInitAttr,
) -> c_int {
    errno(|state| {
        let qp = state.qp(qp)?;
        state.device(qp.context)?;
        let current = abi::QpAttr {
            qp_state: qp.state as u32,
            cur_qp_state: qp.state as u32,
            qkey: qp.qkey,
            cap: qp.cap,
            pkey_index: qp.pkey_index,
            port_num: qp.port,
            ..Plain::zeroed()
        };
        let initial = abi::QpInitAttr {
            qp_context: qp.lent.get().qp_context,
            send_cq: qp.send_cq,
            recv_cq: qp.recv_cq,
            srq: 0,
            cap: qp.cap,
            qp_type: TYPE_UD,
            sq_sig_all: qp.signal_all.into(),
        };
        // SAFETY: the caller passes room for both structures.
        unsafe {
            attr.write(current);
            init.write(initial);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_qp(handle: Handle) -> c_int {
    events::await_acknowledgements(|state| Some(state.qps.get(&handle)?.unacknowledged));
    errno(|state| {
        state.purge(handle)?;
        state.forget_events(state.qp(handle)?.context, handle);
        state.qps.remove(&handle);
        Ok(())
    })
}
