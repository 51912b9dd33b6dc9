//! Protection domains, and the memory regions and address handles in them.

use std::ffi::c_int;

use ibwatch_lab_wire::counters::Counter;

use crate::abi::{self, Handle, Lent, Plain, Sge};
use crate::state::{COUNTERS, State, errno, invalid, log_refusal, object, refuse, unknown};

const ACCESS_LOCAL_WRITE: u32 = 1;

pub(crate) struct Mr {
    pub(crate) lent: Lent<abi::Mr>,
    writable: bool,
}

pub(crate) struct Ah {
    pub(crate) lent: Lent<abi::Ah>,
    pub(crate) attr: abi::AhAttr,
}

impl State {
    /// Whether each buffer lies in the region that its key names, in this protection domain.
    pub(crate) fn is_registered(&self, pd: Handle, buffers: &[Sge], for_writing: bool) -> bool {
        let registered = buffers.iter().all(|buffer| {
            self.mrs.values().any(|mr| {
                let region = mr.lent.get();
                let end = (buffer.addr as usize)
                    .checked_sub(region.addr)
                    .and_then(|start| start.checked_add(buffer.length as usize));
                (region.lkey, region.pd) == (buffer.lkey, pd)
                    && end.is_some_and(|end| end <= region.length)
                    && (mr.writable || !for_writing)
            })
        });
        if !registered {
            log_refusal("a buffer is not registered for this use");
        }
        registered
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_alloc_pd(context: Handle) -> Handle {
    object(|state| {
        state.device(context)?;
        let pd = Lent::new(abi::Pd { context, handle: 0 });
        let handle = pd.handle();
        state.pds.insert(handle, pd);
        Ok(handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dealloc_pd(pd: Handle) -> c_int {
    errno(|state| {
        if state.qps.values().any(|qp| qp.pd == pd)
            || state.mrs.values().any(|mr| mr.lent.get().pd == pd)
            || state.ahs.values().any(|ah| ah.lent.get().pd == pd)
        {
            return Err(refuse(libc::EBUSY, "the protection domain is still in use"));
        }
        state
            .pds
            .remove(&pd)
            .map(drop)
            .ok_or_else(|| unknown("protection domain"))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_reg_mr(pd: Handle, addr: usize, length: usize, access: u32) -> Handle {
    object(|state| {
        let context = state.context_of(pd)?;
        let locked: usize = state.mrs.values().map(|mr| mr.lent.get().length).sum();
        if state
            .config
            .memlock
            .is_some_and(|limit| locked + length > limit)
        {
            return Err(libc::ENOMEM);
        }
        state.last_lkey += 1;
        let lkey = state.last_lkey << 8;
        let lent = Lent::new(abi::Mr {
            context,
            pd,
            addr,
            length,
            lkey,
            rkey: lkey,
            ..Plain::zeroed()
        });
        let handle = lent.handle();
        state.mrs.insert(
            handle,
            Mr {
                lent,
                writable: access & ACCESS_LOCAL_WRITE != 0,
            },
        );
        Ok(handle)
    })
}

/// The header turns `ibv_reg_mr` into this when the access flags are not a constant.
#[unsafe(no_mangle)]
extern "C" fn ibv_reg_mr_iova2(
    pd: Handle,
    addr: usize,
    length: usize,
    _iova: u64,
    access: u32,
) -> Handle {
    ibv_reg_mr(pd, addr, length, access)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dereg_mr(mr: Handle) -> c_int {
    errno(|state| {
        state
            .mrs
            .remove(&mr)
            .map(drop)
            .ok_or_else(|| unknown("memory region"))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_ah(pd: Handle, attr: &abi::AhAttr) -> Handle {
    object(|state| {
        let context = state.context_of(pd)?;
        if state.port(context, attr.port_num)?.grh_required && attr.is_global == 0 {
            return Err(invalid("the port requires a GRH"));
        }
        if attr.is_global != 0 && attr.grh.sgid_index != 0 {
            return Err(invalid("the source GID index is beyond the table"));
        }
        let lent = Lent::new(abi::Ah {
            context,
            pd,
            handle: 0,
        });
        let handle = lent.handle();
        state.ahs.insert(handle, Ah { lent, attr: *attr });
        Ok(handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_ah(ah: Handle) -> c_int {
    errno(|state| {
        state
            .ahs
            .remove(&ah)
            .map(drop)
            .ok_or_else(|| unknown("address handle"))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_fork_init() -> c_int {
    errno(|state| {
        COUNTERS.add(Counter::ForkInits);
        if !(state.cqs.is_empty() && state.mrs.is_empty()) {
            return Err(invalid("ibv_fork_init comes after a queue or a region"));
        }
        state.config.fork_init_error.map_or(Ok(()), Err)
    })
}
