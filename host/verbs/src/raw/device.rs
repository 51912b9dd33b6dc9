//! The device list, open devices and their asynchronous events.

use std::ffi::{OsString, c_char, c_int};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::ptr::NonNull;
use std::slice;

use rdma_sys as sys;
use rustix::io::Errno;
use sa_core::id::{Gid, Pkey};

use super::{Owned, Zeroed, check, check_event, fork, last_errno, set_nonblocking};
use crate::async_events::{AsyncEvent, Element, number};

/// A snapshot of the RDMA devices, from `ibv_get_device_list`.
pub(crate) struct DeviceList {
    list: NonNull<*mut sys::ibv_device>,
    len: usize,
}

impl DeviceList {
    pub(crate) fn new() -> Result<Self, Errno> {
        let mut len = 0;
        // SAFETY: it only writes the count.
        let list =
            NonNull::new(unsafe { sys::ibv_get_device_list(&mut len) }).ok_or_else(last_errno)?;
        Ok(Self {
            list,
            len: len.try_into().unwrap_or(0),
        })
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Device<'_>> {
        // SAFETY: the list holds `len` pointers until it is freed.
        let devices = unsafe { slice::from_raw_parts(self.list.as_ptr(), self.len) };
        devices.iter().map(Device)
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        // SAFETY: no `Device` outlives the list, and an open context keeps its own reference.
        unsafe { sys::ibv_free_device_list(self.list.as_ptr()) }
    }
}

/// An entry of a [`DeviceList`].
#[derive(Clone, Copy)]
pub(crate) struct Device<'list>(&'list *mut sys::ibv_device);

impl Device<'_> {
    fn fields(&self) -> &sys::ibv_device {
        // SAFETY: the list keeps the device alive, and its public fields never change.
        unsafe { &**self.0 }
    }

    pub(crate) fn name(self) -> String {
        text(&self.fields().name).to_string_lossy().into_owned()
    }

    pub(crate) fn open(self) -> Result<Context, Errno> {
        fork::protect_queues();
        // SAFETY: the list keeps the device alive, and the new context is ours alone.
        let raw = unsafe { Owned::new(sys::ibv_open_device(*self.0), sys::ibv_close_device) }?;
        let uverbs = PathBuf::from(text(&self.fields().dev_path));
        let context = Context {
            raw,
            sysfs: text(&self.fields().ibdev_path).into(),
            uverbs: uverbs.exists().then_some(uverbs),
        };
        set_nonblocking(context.as_fd())?;
        Ok(context)
    }
}

fn text(field: &[c_char]) -> OsString {
    let bytes = field.iter().map(|c| c.to_ne_bytes()[0]);
    OsString::from_vec(bytes.take_while(|byte| *byte != 0).collect())
}

/// An open device. Its descriptor is readable when there is an asynchronous event.
#[derive(Debug)]
pub(crate) struct Context {
    raw: Owned<sys::ibv_context>,
    /// The device's folder in sysfs.
    pub(crate) sysfs: PathBuf,
    /// The folder of its character device, if this process can see that.
    uverbs: Option<PathBuf>,
}

impl Context {
    pub(super) fn as_ptr(&self) -> *mut sys::ibv_context {
        self.raw.as_ptr()
    }

    /// Whether the kernel has begun to remove the device. Some drivers raise no event, go on
    /// answering queries, and wait until every context is closed.
    pub(crate) fn is_being_removed(&self) -> bool {
        let is_gone = |path: &PathBuf| matches!(path.try_exists(), Ok(false));
        self.uverbs.as_ref().is_some_and(is_gone)
    }

    pub(crate) fn query_device(&self) -> Result<sys::ibv_device_attr, Errno> {
        let mut attr = sys::ibv_device_attr::zeroed();
        // SAFETY: the context is open, and `attr` is the structure that the call fills.
        check(unsafe { sys::ibv_query_device(self.as_ptr(), &mut attr) })?;
        Ok(attr)
    }

    pub(crate) fn query_port(&self, port: u8) -> Result<sys::ibv_port_attr, Errno> {
        let mut attr = sys::ibv_port_attr::zeroed();
        // SAFETY: the context is open. The exported function fills a prefix of `attr` that
        // reaches to `flags`. (rdma-sys's inline wrapper misjudges extended contexts.)
        check(unsafe { sys::ibv_query_port(self.as_ptr(), port, (&raw mut attr).cast()) })?;
        Ok(attr)
    }

    /// Entry 0 of the port's GID table.
    pub(crate) fn query_gid(&self, port: u8) -> Result<Gid, Errno> {
        let mut gid = sys::ibv_gid { raw: [0; 16] };
        // SAFETY: the context is open, and `gid` is the union that the call fills.
        check(unsafe { sys::ibv_query_gid(self.as_ptr(), port, 0, &mut gid) })?;
        // SAFETY: any 16 bytes are valid as either member.
        Ok(Gid(unsafe { gid.raw }))
    }

    pub(crate) fn query_pkey(&self, port: u8, index: u16) -> Result<Pkey, Errno> {
        let mut pkey = 0;
        // SAFETY: the context is open, and the call writes one big-endian key.
        check(unsafe { sys::ibv_query_pkey(self.as_ptr(), port, index.into(), &mut pkey) })?;
        Ok(Pkey(u16::from_be(pkey)))
    }

    /// Takes and acknowledges the next asynchronous event, if there is one.
    pub(crate) fn next_event(&self) -> Result<Option<AsyncEvent>, Errno> {
        // rdma-sys binds the event's type as a Rust enum, which a newer library's numbers would
        // make invalid. So the structure never becomes a value: its fields are read in place.
        let mut storage = MaybeUninit::<sys::ibv_async_event>::zeroed();
        let event = storage.as_mut_ptr();
        // SAFETY: the context is open, and `event` has room for the structure.
        if !check_event(unsafe { sys::ibv_get_async_event(self.as_ptr(), event) })? {
            return Ok(None);
        }
        // SAFETY: the call has filled the structure, whose type is a C `int`. The type says which
        // member of the union is set, and a QP or CQ cannot be destroyed before the
        // acknowledgement, which comes last.
        unsafe {
            let number = (&raw const (*event).event_type).cast::<u32>().read();
            let element = &raw const (*event).element;
            let element = match number {
                number::CQ_ERR => Element::Cq {
                    entries: (*(*element).cq).cqe.unsigned_abs(),
                },
                _ if number::OF_QP.contains(&number) => Element::Qp {
                    qpn: (*(*element).qp).qp_num,
                },
                _ if number::OF_PORT.contains(&number) => port_element((*element).port_num),
                _ => Element::Other,
            };
            sys::ibv_ack_async_event(event);
            Ok(Some(AsyncEvent { number, element }))
        }
    }
}

fn port_element(number: c_int) -> Element {
    number.try_into().map_or(Element::Other, Element::Port)
}

impl AsFd for Context {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor stays open, and the field unchanged, until the context is closed.
        unsafe { BorrowedFd::borrow_raw((*self.as_ptr()).async_fd) }
    }
}
