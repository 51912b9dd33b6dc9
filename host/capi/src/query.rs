//! Queries about one port.

use std::ffi::c_int;

use ibwatch_client::{Error, Gid, Pkey, Reachability, State, Target};

use crate::arguments::{output, required, timeout};
use crate::error::{Failure, guard};
use crate::gid::ibwatch_gid;
use crate::open::ibwatch;

/// The state is not known. Never treat this as a death.
pub const IBWATCH_STATE_UNKNOWN: u32 = 0;
/// The subnet manager reached the port in its last sweep.
pub const IBWATCH_STATE_UP: u32 = 1;
/// The subnet manager did not reach the port in its last sweep.
pub const IBWATCH_STATE_DOWN: u32 = 2;

/// The SA did not answer in time. Never treat this as a death.
pub const IBWATCH_PATH_UNKNOWN: u32 = 0;
/// The SA has a path to the port.
pub const IBWATCH_PATH_REACHABLE: u32 = 1;
/// The SA has answered that it has none.
pub const IBWATCH_PATH_UNREACHABLE: u32 = 2;

pub(crate) fn state_number(state: State) -> u32 {
    match state {
        State::Up => IBWATCH_STATE_UP,
        State::Down => IBWATCH_STATE_DOWN,
        State::Unknown => IBWATCH_STATE_UNKNOWN,
    }
}

fn port(gid: &ibwatch_gid) -> Result<Target, Error> {
    let gid = Gid::from(*gid);
    gid.check_port()
        .map_err(|cause| Error::BadGid { gid, cause })?;
    Ok(Target::Gid(gid))
}

/// Waits until the registrations made so far are in force, and every state agrees with the SA.
/// It takes no event. On -ETIMEDOUT, ibwatch_error() says what it was waiting for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibwatch_wait_synced(watcher: *const ibwatch, timeout_ms: c_int) -> c_int {
    guard(|| {
        // SAFETY: it is null or from `ibwatch_open`.
        let watcher = &unsafe { required("watcher", watcher) }?.watcher;
        watcher.wait_synced(timeout(timeout_ms))?;
        Ok(0)
    })
}

/// Sets `*state` to the IBWATCH_STATE_ of a port, from the roster, with no query. A port is
/// unknown if no registration covers it, during a gap, and while the queue of events is full.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibwatch_state(
    watcher: *const ibwatch,
    gid: *const ibwatch_gid,
    state: *mut u32,
) -> c_int {
    guard(|| {
        // SAFETY: the header asks for room for a number, a watcher and a GID.
        let (state, open, gid) = unsafe {
            let state = output("state", state)?.write(IBWATCH_STATE_UNKNOWN);
            (state, required("watcher", watcher)?, required("gid", gid)?)
        };
        *state = state_number(open.watcher.state(&port(gid)?));
        Ok(0)
    })
}

/// Asks the SA for a path to a port, and sets `*path` to an IBWATCH_PATH_ value. It needs no
/// registration. `pkey` names a partition, or is 0 for any. No answer in time is not an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibwatch_reachable(
    watcher: *const ibwatch,
    gid: *const ibwatch_gid,
    pkey: u16,
    timeout_ms: c_int,
    path: *mut u32,
) -> c_int {
    guard(|| {
        // SAFETY: the header asks for room for a number, a watcher and a GID.
        let (path, open, gid) = unsafe {
            let path = output("path", path)?.write(IBWATCH_PATH_UNKNOWN);
            (path, required("watcher", watcher)?, required("gid", gid)?)
        };
        let pkey = match pkey {
            0 => None,
            0x8000 => return Err(Failure::invalid("0x8000 is the P_Key of no partition")),
            pkey => Some(Pkey(pkey)),
        };
        *path = match open
            .watcher
            .reachable(&port(gid)?, pkey, timeout(timeout_ms))?
        {
            Reachability::Reachable => IBWATCH_PATH_REACHABLE,
            Reachability::Unreachable => IBWATCH_PATH_UNREACHABLE,
            Reachability::Unknown => IBWATCH_PATH_UNKNOWN,
        };
        Ok(0)
    })
}
