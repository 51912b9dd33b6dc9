//! Protection domains, and the buffers and address handles in them.

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::{ptr, slice};

use rdma_sys as sys;
use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use sa_core::port::Address;

use super::{Context, Owned, Zeroed};

#[derive(Debug)]
pub(super) struct ProtectionDomain {
    pub(super) raw: Owned<sys::ibv_pd>,
    _context: Arc<Context>,
}

impl ProtectionDomain {
    pub(super) fn new(context: &Arc<Context>) -> Result<Arc<Self>, Errno> {
        // SAFETY: the context is open, and stays so while we hold it.
        let raw = unsafe { Owned::new(sys::ibv_alloc_pd(context.as_ptr()), sys::ibv_dealloc_pd) }?;
        Ok(Arc::new(Self {
            raw,
            _context: context.clone(),
        }))
    }
}

/// Whole pages, of whatever size, that are shared with nothing else in the process.
#[derive(Debug)]
struct Pages {
    start: *mut c_void,
    len: usize,
}

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Pages {}

impl Pages {
    fn new(len: usize) -> Result<Self, Errno> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs no memory.
        let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), len, access, MapFlags::PRIVATE) }?;
        let pages = Self { start, len };
        // Before Linux 5.12, a write after a fork would move us off the pages that the adapter uses.
        // SAFETY: the range is our own mapping, and a child cannot use its parent's queue pair.
        unsafe { mm::madvise(start, len, Advice::LinuxDontFork) }?;
        Ok(pages)
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is the whole of our own mapping, and nothing borrows from it any more.
        let _ = unsafe { mm::munmap(self.start, self.len) };
    }
}

/// Buffers of equal size in one registered region. The adapter owns a slot from when it is posted
/// until its completion or the queue pair's reset.
#[derive(Debug)]
pub(super) struct Buffers {
    _region: Owned<sys::ibv_mr>,
    pages: Pages,
    _domain: Arc<ProtectionDomain>,
    lkey: u32,
    pub(super) count: u32,
    pub(super) size: usize,
}

impl Buffers {
    pub(super) fn new(
        domain: &Arc<ProtectionDomain>,
        count: u32,
        size: usize,
    ) -> Result<Self, Errno> {
        let pages = Pages::new(count as usize * size)?;
        let access = sys::ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0 as c_int;
        // SAFETY: the domain and the pages are kept, and dropped after the region.
        let region = unsafe {
            let region = sys::ibv_reg_mr(domain.raw.as_ptr(), pages.start, pages.len, access);
            Owned::new(region, sys::ibv_dereg_mr)
        }?;
        // SAFETY: the region has just been made.
        let lkey = unsafe { (*region.as_ptr()).lkey };
        Ok(Self {
            _region: region,
            pages,
            _domain: domain.clone(),
            lkey,
            count,
            size,
        })
    }

    fn start(&self, slot: u32, len: usize) -> *mut u8 {
        assert!(
            slot < self.count && len <= self.size,
            "a buffer lies outside its region"
        );
        self.pages
            .start
            .cast::<u8>()
            .wrapping_add(slot as usize * self.size)
    }

    /// Describes the first `len` bytes of a slot to the adapter.
    pub(super) fn entry(&self, slot: u32, len: usize) -> sys::ibv_sge {
        sys::ibv_sge {
            addr: self.start(slot, len).expose_provenance() as u64,
            length: len as u32,
            lkey: self.lkey,
        }
    }

    /// The first `len` bytes of a slot.
    ///
    /// # Safety
    ///
    /// The adapter must not own the slot while the result is in use.
    pub(super) unsafe fn bytes(&mut self, slot: u32, len: usize) -> &mut [u8] {
        // SAFETY: `start` checks the bounds, the kernel has zeroed the pages, `&mut self` excludes
        // other borrowers, and the caller excludes the adapter.
        unsafe { slice::from_raw_parts_mut(self.start(slot, len), len) }
    }
}

/// The address handle of one destination.
#[derive(Debug)]
pub(super) struct AddressHandle {
    pub(super) raw: Owned<sys::ibv_ah>,
    _domain: Arc<ProtectionDomain>,
}

impl AddressHandle {
    pub(super) fn new(
        domain: &Arc<ProtectionDomain>,
        port: u8,
        to: &Address,
    ) -> Result<Self, Errno> {
        let mut attr = sys::ibv_ah_attr {
            // The rest of an extended LID travels in the GID.
            dlid: to.lid.0 as u16,
            sl: to.sl,
            port_num: port,
            ..Zeroed::zeroed()
        };
        if let Some(gid) = to.gid {
            attr.is_global = 1;
            attr.grh.dgid.raw = gid.0;
            attr.grh.hop_limit = 1;
        }
        // SAFETY: the domain is kept, and dropped after the handle.
        let raw = unsafe {
            Owned::new(
                sys::ibv_create_ah(domain.raw.as_ptr(), &mut attr),
                sys::ibv_destroy_ah,
            )
        }?;
        Ok(Self {
            raw,
            _domain: domain.clone(),
        })
    }
}
