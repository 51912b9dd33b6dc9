//! Completion queues and their channels.

use std::collections::VecDeque;
use std::ffi::c_int;

use ibwatch_lab_wire::config::event;

use crate::abi::{self, Handle, Lent, Plain, Wc, status};
use crate::device::MAX_CQE;
use crate::events::{self, Events};
use crate::state::{State, errno, invalid, log_refusal, minus_one, object, refuse, unknown, with};

pub(crate) struct Channel {
    _lent: Lent<abi::CompChannel>,
    /// The CQs that have fired.
    events: Events<Handle>,
}

pub(crate) struct Completion {
    pub(crate) wc: Wc,
    pub(crate) qp: Handle,
    /// The slots of the send queue that polling this frees: its own, and those of the unsignalled
    /// sends before it.
    pub(crate) send_slots: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Armed {
    No,
    /// Managers never solicit an event, so only a failure fires the CQ.
    Solicited,
    Always,
}

pub(crate) struct Cq {
    pub(crate) lent: Lent<abi::Cq>,
    pub(crate) completions: VecDeque<Completion>,
    pub(crate) unacknowledged: u32,
    armed: Armed,
    overrun: bool,
}

impl State {
    pub(crate) fn complete(&mut self, handle: Handle, completion: Completion) {
        let Some(cq) = self.cqs.get_mut(&handle).filter(|cq| !cq.overrun) else {
            return;
        };
        let abi::Cq {
            context,
            channel,
            cqe,
            ..
        } = cq.lent.get();
        if cq.completions.len() == cqe as usize {
            log_refusal(format_args!(
                "a completion queue of {cqe} entries overflowed"
            ));
            cq.overrun = true;
            return self.raise(context, event::CQ_ERR, handle);
        }
        let failed = completion.wc.status != status::SUCCESS;
        cq.completions.push_back(completion);
        if cq.armed == Armed::Always || (cq.armed == Armed::Solicited && failed) {
            cq.armed = Armed::No;
            if let Some(channel) = self.channels.get_mut(&channel) {
                self.deferred.push(channel.events.push(handle));
            }
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_comp_channel(context: Handle) -> Handle {
    object(|state| {
        state.device(context)?;
        let events = Events::new()?;
        let lent = Lent::new(abi::CompChannel {
            context,
            fd: events.fd(),
            refcnt: 0,
        });
        let handle = lent.handle();
        state.channels.insert(
            handle,
            Channel {
                _lent: lent,
                events,
            },
        );
        Ok(handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_comp_channel(channel: Handle) -> c_int {
    errno(|state| {
        if state
            .cqs
            .values()
            .any(|cq| cq.lent.get().channel == channel)
        {
            return Err(refuse(libc::EBUSY, "the completion channel still has a CQ"));
        }
        state
            .channels
            .remove(&channel)
            .map(drop)
            .ok_or_else(|| unknown("completion channel"))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_cq(
    context: Handle,
    cqe: c_int,
    cq_context: usize,
    channel: Handle,
    vector: c_int,
) -> Handle {
    object(|state| {
        state.device(context)?;
        if !(1..=MAX_CQE as c_int).contains(&cqe) || vector != 0 {
            return Err(invalid(format_args!(
                "a CQ of {cqe} entries on vector {vector}"
            )));
        }
        let lent = Lent::new(abi::Cq {
            context,
            channel,
            cq_context,
            cqe,
            ..Plain::zeroed()
        });
        let handle = lent.handle();
        let cq = Cq {
            lent,
            completions: VecDeque::new(),
            unacknowledged: 0,
            armed: Armed::No,
            overrun: false,
        };
        state.cqs.insert(handle, cq);
        Ok(handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_cq(handle: Handle) -> c_int {
    events::await_acknowledgements(|state| Some(state.cqs.get(&handle)?.unacknowledged));
    errno(|state| {
        if state
            .qps
            .values()
            .any(|qp| qp.send_cq == handle || qp.recv_cq == handle)
        {
            return Err(refuse(libc::EBUSY, "the CQ still has a QP"));
        }
        let cq = state
            .cqs
            .remove(&handle)
            .ok_or_else(|| unknown("CQ"))?
            .lent
            .get();
        state.forget_events(cq.context, handle);
        if let Some(channel) = state.channels.get_mut(&cq.channel) {
            channel.events.queue.retain(|fired| *fired != handle);
        }
        Ok(())
    })
}

/// Arms the CQ for the next completion. Those that are already there do not fire it.
pub(crate) extern "C" fn req_notify_cq(cq: Handle, solicited_only: c_int) -> c_int {
    errno(|state| {
        let cq = state.cqs.get_mut(&cq).ok_or_else(|| unknown("CQ"))?;
        cq.armed = if solicited_only == 0 || cq.armed == Armed::Always {
            Armed::Always
        } else {
            Armed::Solicited
        };
        Ok(())
    })
}

pub(crate) unsafe extern "C" fn poll_cq(cq: Handle, room: c_int, out: *mut Wc) -> c_int {
    with(|state| {
        let Some(cq) = state.cqs.get_mut(&cq) else {
            return -unknown("CQ");
        };
        let count = cq.completions.len().min(room.max(0) as usize);
        for (index, completion) in cq.completions.drain(..count).enumerate() {
            if let Some(qp) = state.qps.get_mut(&completion.qp) {
                qp.send_slots_taken -= completion.send_slots;
            }
            // SAFETY: the caller passes room for `room` completions.
            unsafe { out.add(index).write(completion.wc) };
        }
        count as c_int
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_get_cq_event(
    channel: Handle,
    cq: *mut Handle,
    cq_context: *mut usize,
) -> c_int {
    let event = events::next(
        |state| {
            Ok(state
                .channels
                .get(&channel)
                .ok_or_else(|| unknown("completion channel"))?
                .events
                .event_fd
                .clone())
        },
        |state| {
            let fired = state
                .channels
                .get_mut(&channel)
                .ok_or(libc::EIO)?
                .events
                .queue
                .pop_front();
            Ok(fired
                .and_then(|handle| state.cqs.get_mut(&handle))
                .map(|cq| {
                    cq.unacknowledged += 1;
                    (cq.lent.handle(), cq.lent.get().cq_context)
                }))
        },
    );
    // SAFETY: the caller passes room for both pointers.
    minus_one(event.map(|(handle, context)| unsafe {
        cq.write(handle);
        cq_context.write(context);
    }))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_ack_cq_events(cq: Handle, events: u32) {
    with(|state| {
        let count = &mut state
            .cqs
            .get_mut(&cq)
            .expect("the CQ exists")
            .unacknowledged;
        *count = count
            .checked_sub(events)
            .expect("more events were acknowledged than taken");
    });
}
