//! Listing, opening and querying devices and their ports.

use std::ffi::c_int;
use std::os::unix::ffi::OsStrExt;
use std::{ptr, slice};

use ibwatch_lab_wire::config::{self, PortState};
use ibwatch_lab_wire::mad::put;

use crate::abi::{self, Handle, Lent, Plain};
use crate::events::Events;
use crate::state::{FOLDER, State, errno, invalid, minus_one, object, unknown, with};
use crate::{completion, receive, send};

const MAX_QP_WR: u32 = 32_768;
pub(crate) const MAX_SGE: u32 = 30;
pub(crate) const MAX_CQE: u32 = (1 << 22) - 1;

pub(crate) struct Context {
    _lent: Lent<abi::Context>,
    pub(crate) device: String,
    /// Set when the device fails or goes. From then on, objects can only be destroyed.
    pub(crate) dead: bool,
    pub(crate) events: Events<abi::AsyncEvent>,
}

fn describe(name: &str) -> abi::Device {
    let mut device = abi::Device {
        node_type: 1,
        ..Plain::zeroed()
    };
    put(&mut device.name, 0, name);
    put(&mut device.dev_name, 0, "uverbs0");
    put(
        &mut device.dev_path,
        0,
        config::uverbs_path(&FOLDER, name).as_os_str().as_bytes(),
    );
    put(
        &mut device.ibdev_path,
        0,
        config::ibdev_path(&FOLDER, name).as_os_str().as_bytes(),
    );
    device
}

impl State {
    pub(crate) fn max_qp_wr(&self) -> u32 {
        self.config.max_qp_wr.unwrap_or(MAX_QP_WR)
    }

    fn listed(&self, handle: Handle) -> Option<&config::Device> {
        let (name, _) = self
            .devices
            .iter()
            .find(|(_, device)| device.handle() == handle)?;
        self.config.device(name)
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_list(count: Option<&mut c_int>) -> Handle {
    let mut found = 0;
    let list = object(|state| {
        if let Some(errno) = state.config.list_error {
            return Err(errno);
        }
        let names = state.config.devices.iter().map(|device| &device.name);
        let handles = names.map(|name| {
            state
                .devices
                .entry(name.clone())
                .or_insert_with(|| Lent::new(describe(name)))
                .handle()
        });
        let list: Box<[Handle]> = handles.chain([0]).collect();
        found = list.len() - 1;
        Ok(Box::into_raw(list).expose_provenance())
    });
    if let Some(count) = count {
        *count = found as c_int;
    }
    list
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_free_device_list(list: *mut Handle) {
    // SAFETY: the list is the boxed slice made above, which ends with its only null.
    unsafe {
        let devices = (0..).take_while(|index| *list.add(*index) != 0).count();
        drop(Box::from_raw(ptr::slice_from_raw_parts_mut(
            list,
            devices + 1,
        )));
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_name(device: &abi::Device) -> *const u8 {
    device.name.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_guid(device: Handle) -> u64 {
    with(|state| {
        state
            .listed(device)
            .map_or(0, |device| device.guid().to_be())
    })
}

/// The kernel's index of the device, which old kernels do not give either.
#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_index(_device: Handle) -> c_int {
    -1
}

#[unsafe(no_mangle)]
extern "C" fn ibv_open_device(handle: Handle) -> Handle {
    object(|state| {
        let device = state.listed(handle).ok_or(libc::ENODEV)?;
        if let Some(errno) = device.open_error {
            return Err(errno);
        }
        let events = Events::new()?;
        let lent = Lent::new(abi::Context {
            device: handle,
            ops: abi::ContextOps {
                poll_cq: Some(completion::poll_cq),
                req_notify_cq: Some(completion::req_notify_cq),
                post_send: Some(send::post_send),
                post_recv: Some(receive::post_recv),
                ..Plain::zeroed()
            },
            cmd_fd: -1,
            async_fd: events.fd(),
            num_comp_vectors: 1,
            ..Plain::zeroed()
        });
        let handle = lent.handle();
        let context = Context {
            _lent: lent,
            device: device.name.clone(),
            dead: false,
            events,
        };
        state.contexts.insert(handle, context);
        Ok(handle)
    })
}

/// Like the kernel, this destroys whatever the program has left in the context.
#[unsafe(no_mangle)]
extern "C" fn ibv_close_device(context: Handle) -> c_int {
    minus_one(with(|state| {
        state
            .contexts
            .remove(&context)
            .ok_or_else(|| unknown("context"))?;
        state.qps.retain(|_, qp| qp.context != context);
        state.cqs.retain(|_, cq| cq.lent.get().context != context);
        state.mrs.retain(|_, mr| mr.lent.get().context != context);
        state.ahs.retain(|_, ah| ah.lent.get().context != context);
        state.pds.retain(|_, pd| pd.get().context != context);
        Ok(())
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_device(context: Handle, out: *mut abi::DeviceAttr) -> c_int {
    const PLENTY: u32 = 1 << 17;
    errno(|state| {
        let device = state.device(context)?;
        let (vendor_id, vendor_part_id) = if device.is_omni_path() {
            (0x1175, 0x24f0)
        } else {
            (0x02c9, 0x101b)
        };
        let attr = abi::DeviceAttr {
            node_guid: device.guid().to_be(),
            sys_image_guid: device.guid().to_be(),
            max_mr_size: u64::MAX,
            vendor_id,
            vendor_part_id,
            max_qp: PLENTY,
            max_qp_wr: state.max_qp_wr(),
            max_sge: MAX_SGE,
            max_cq: PLENTY,
            max_cqe: MAX_CQE,
            max_mr: PLENTY,
            max_pd: PLENTY,
            max_ah: PLENTY,
            max_pkeys: device
                .ports
                .iter()
                .map(|port| port.pkeys.len() as u16)
                .max()
                .unwrap_or(0),
            phys_port_cnt: device.ports.len() as u8,
            ..Plain::zeroed()
        };
        // SAFETY: the caller passes room for the structure.
        unsafe { out.write(attr) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_port(context: Handle, number: u8, out: *mut abi::PortAttr) -> c_int {
    const MTU_4096: u32 = 5;
    const POLLING: u8 = 2;
    const LINK_UP: u8 = 5;
    errno(|state| {
        let port = state.port(context, number)?;
        let attr = abi::PortAttr {
            state: port.visible_state() as u32,
            max_mtu: MTU_4096,
            active_mtu: MTU_4096,
            gid_tbl_len: 1,
            max_msg_sz: 1 << 30,
            pkey_tbl_len: port.pkeys.len() as u16,
            lid: port.lid.try_into().unwrap_or(0),
            sm_lid: port.sm_lid.try_into().unwrap_or(0),
            sm_sl: port.sm_sl,
            subnet_timeout: 18,
            active_width: 2,
            active_speed: 32,
            phys_state: if port.visible_state() == PortState::Down {
                POLLING
            } else {
                LINK_UP
            },
            link_layer: if port.ethernet { 2 } else { 1 },
            flags: port.grh_required.into(),
            ..Plain::zeroed()
        };
        // SAFETY: the caller passes room for the structure.
        unsafe { out.write(attr) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_gid(
    context: Handle,
    port: u8,
    index: c_int,
    out: *mut [u8; 16],
) -> c_int {
    minus_one(with(|state| {
        let gid = state.port(context, port)?.gid();
        if index != 0 {
            return Err(invalid(format_args!(
                "GID index {index} is beyond the table"
            )));
        }
        // SAFETY: the caller passes room for a GID.
        unsafe { out.write(gid.to_be_bytes()) };
        Ok(())
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_pkey(
    context: Handle,
    port: u8,
    index: c_int,
    out: *mut u16,
) -> c_int {
    minus_one(with(|state| {
        let pkey = state
            .port(context, port)?
            .pkeys
            .get(index as usize)
            .ok_or(libc::EINVAL)?;
        // SAFETY: the caller passes room for a P_Key.
        unsafe { out.write(pkey.to_be()) };
        Ok(())
    }))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_pkey_index(context: Handle, port: u8, pkey: u16) -> c_int {
    with(|state| {
        let pkeys = &state.port(context, port).ok()?.pkeys;
        pkeys.iter().position(|entry| entry.to_be() == pkey)
    })
    .map_or(-1, |index| index as c_int)
}

/// The scatter or gather list of a work request, if it has at most `max` entries.
///
/// # Safety
///
/// `list` must point to `count` entries that outlive the result.
pub(crate) unsafe fn sges<'a>(
    list: *const abi::Sge,
    count: c_int,
    max: u32,
) -> Result<&'a [abi::Sge], c_int> {
    match u32::try_from(count) {
        Ok(0) => Ok(&[]),
        // SAFETY: the caller guarantees `count` entries.
        Ok(count) if count <= max => Ok(unsafe { slice::from_raw_parts(list, count as usize) }),
        _ => Err(invalid(format_args!(
            "{count} buffers in a request to a QP made for {max}"
        ))),
    }
}
