//! Registering and unregistering.

use std::ffi::{c_char, c_int, c_void};

use ibwatch_client::{Error, Gid, Interest, Registration, Target};
use ibwatch_insight::HostInterest;

use crate::arguments::{required, text};
use crate::error::{Failure, guard};
use crate::gid::ibwatch_gid;
use crate::open::{SignalsBlocked, ibwatch};

/// The listed ports going down or up. One that is already absent is reported as down.
pub const IBWATCH_LISTED_PORTS: u32 = 1;
/// Any port going down or up.
pub const IBWATCH_ALL_PORTS: u32 = 2;
/// The creation and deletion of the listed multicast groups.
pub const IBWATCH_LISTED_GROUPS: u32 = 3;
/// The creation and deletion of any multicast group.
pub const IBWATCH_ALL_GROUPS: u32 = 4;
/// Ports, groups, links and capabilities: traps 64 to 67, 128, 144 and 145.
pub const IBWATCH_EVERYTHING: u32 = 5;
/// The ports that offer SRP storage, now or later.
pub const IBWATCH_SRP_TARGETS: u32 = 6;
/// Add this with `|` to get one IBWATCH_EVENT_PORT_STATE for each port, before the changes.
pub const IBWATCH_WITH_SNAPSHOT: u32 = 0x100;

/// The most ports that a watcher's registrations can list.
pub const IBWATCH_MAX_PORTS: usize = 16384;
/// The most groups that a watcher's registrations can list.
pub const IBWATCH_MAX_GROUPS: usize = 256;
const _: () =
    assert!(IBWATCH_MAX_PORTS == Interest::MAX_PORTS && IBWATCH_MAX_GROUPS == Interest::MAX_GROUPS);

/// Asks for the events of `interest`, and returns before the SA has answered.
///
/// `gids` and `count` are the list of an IBWATCH_LISTED_ interest, and otherwise NULL and 0.
/// Every GID is checked. A list that is too long gives -E2BIG.
///
/// `context`, unless it is NULL, comes back with each event that matches. `registration`, unless
/// it is NULL, gets the number with which to unregister. Registrations that overlap share one
/// subscription, and an event that several match is given once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibwatch_register(
    watcher: *const ibwatch,
    interest: u32,
    gids: *const ibwatch_gid,
    count: usize,
    context: *mut c_void,
    registration: *mut u64,
) -> c_int {
    guard(|| {
        let list = |what, max| match count {
            0 => Ok(Vec::new()),
            _ if gids.is_null() => Err(Failure::null("gids")),
            _ if count > max => Err(Error::TooMany { what, count, max }.into()),
            _ => {
                // SAFETY: the header asks for `count` GIDs.
                let gids = unsafe { std::slice::from_raw_parts(gids, count) };
                Ok(gids.iter().copied().map(Gid::from).collect())
            }
        };
        let whole = |interest| match count {
            0 => Ok(interest),
            _ => Err(Failure::invalid(
                "a list was given with an interest that takes none",
            )),
        };
        let wanted = match interest & !IBWATCH_WITH_SNAPSHOT {
            IBWATCH_LISTED_PORTS => Interest::ports(&list("ports", IBWATCH_MAX_PORTS)?)?,
            IBWATCH_LISTED_GROUPS => Interest::groups(&list("groups", IBWATCH_MAX_GROUPS)?)?,
            IBWATCH_ALL_PORTS => whole(Interest::all_ports())?,
            IBWATCH_ALL_GROUPS => whole(Interest::all_groups())?,
            IBWATCH_EVERYTHING => whole(Interest::everything())?,
            IBWATCH_SRP_TARGETS => whole(Interest::srp_targets())?,
            _ => {
                return Err(Failure::invalid(format_args!(
                    "{interest:#x} is no interest"
                )));
            }
        };
        let snapshot = interest & IBWATCH_WITH_SNAPSHOT != 0;
        // SAFETY: the caller's pointers, passed on.
        unsafe { register(watcher, wanted, snapshot, context, registration) }
    })
}

/// Like ibwatch_register(), for the events of one trap; 0xffff stands for all generic traps.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibwatch_register_trap(
    watcher: *const ibwatch,
    trap: u16,
    context: *mut c_void,
    registration: *mut u64,
) -> c_int {
    // SAFETY: the caller's pointers, passed on.
    guard(|| unsafe { register(watcher, Interest::trap(trap), false, context, registration) })
}

/// Like ibwatch_register(), for whole hosts: IBWATCH_EVENT_HOST_DOWN, IBWATCH_EVENT_HOST_DEGRADED
/// and IBWATCH_EVENT_HOST_UP come in place of the events of their ports.
///
/// `hosts` holds names and host lists, with commas between them, as SLURM_JOB_NODELIST does:
/// "gpu[001-004],login1". A GUID, a GID or "lid:N" stands for the host of that port. NULL is
/// refused, and so is an empty list. A host that is known to be down already is reported, and
/// names that match no host give an IBWATCH_EVENT_DIAGNOSTIC.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibwatch_register_hosts(
    watcher: *const ibwatch,
    hosts: *const c_char,
    context: *mut c_void,
    registration: *mut u64,
) -> c_int {
    guard(|| {
        // SAFETY: the header asks for a watcher and a C string.
        let (open, hosts) = unsafe { (required("watcher", watcher)?, text(hosts)) };
        let hosts = Target::parse_list(&hosts.ok_or_else(|| Failure::null("hosts"))?);
        let mut hosts = HostInterest::new(&hosts.map_err(Failure::invalid)?)?;
        if !context.is_null() {
            hosts = hosts.with_context(context.expose_provenance() as u64);
        }
        // It starts a thread.
        let _blocked = SignalsBlocked::new();
        // SAFETY: the caller's pointer, passed on.
        unsafe { give_number(hosts.register(&open.watcher)?, registration) };
        Ok(0)
    })
}

/// # Safety
/// `watcher` is null or from `ibwatch_open`, and `number` is null or valid for writing.
unsafe fn register(
    watcher: *const ibwatch,
    mut interest: Interest,
    snapshot: bool,
    context: *mut c_void,
    number: *mut u64,
) -> Result<c_int, Failure> {
    // SAFETY: guaranteed by the caller.
    let watcher = &unsafe { required("watcher", watcher) }?.watcher;
    if !context.is_null() {
        interest = interest.with_context(context.expose_provenance() as u64);
    }
    let registration = match snapshot {
        true => watcher.register_with_snapshot(interest)?,
        false => watcher.register(interest)?,
    };
    // SAFETY: guaranteed by the caller.
    unsafe { give_number(registration, number) };
    Ok(0)
}

/// # Safety
/// `number` is null or valid for writing.
unsafe fn give_number(registration: Registration, number: *mut u64) {
    if !number.is_null() {
        // SAFETY: guaranteed by the caller.
        unsafe { number.write(registration.into()) };
    }
}

/// Ends a registration, and every subscription that only it needed; -ENOENT if there is none.
///
/// Events that are queued already still come, with its context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibwatch_unregister(watcher: *const ibwatch, registration: u64) -> c_int {
    guard(|| {
        // SAFETY: it is null or from `ibwatch_open`.
        let watcher = &unsafe { required("watcher", watcher) }?.watcher;
        watcher.unregister(registration.into())?;
        Ok(0)
    })
}
