//! Changing a simulated fabric, for a program's own tests.

use std::ffi::c_int;

use ibwatch_client::Gid;
use ibwatch_client::sim::Action;

use crate::arguments::required;
use crate::error::{Failure, guard};
use crate::gid::ibwatch_gid;
use crate::open::ibwatch;

/// Powers off the node that has the port `gid`.
pub const IBWATCH_SIM_KILL: u32 = 1;
/// Powers it on again.
pub const IBWATCH_SIM_REVIVE: u32 = 2;
/// Creates the multicast group `gid`.
pub const IBWATCH_SIM_CREATE_GROUP: u32 = 3;
/// Deletes it.
pub const IBWATCH_SIM_DELETE_GROUP: u32 = 4;
/// Stops the subnet manager, which opens a gap. `gid` is not used.
pub const IBWATCH_SIM_STOP_SM: u32 = 5;
/// Restarts it. `gid` is not used.
pub const IBWATCH_SIM_START_SM: u32 = 6;

/// Does an IBWATCH_SIM_ action to the simulated fabric that the watcher was opened on.
/// On a real fabric it gives -ENOTSUP.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibwatch_simulate(
    watcher: *const ibwatch,
    action: u32,
    gid: *const ibwatch_gid,
) -> c_int {
    guard(|| {
        // SAFETY: it is null or from `ibwatch_open`.
        let Some(fabric) = &unsafe { required("watcher", watcher) }?.simulated else {
            return Err(Failure::new(
                libc::ENOTSUP,
                "the fabric is not a simulated one",
            ));
        };
        // SAFETY: it is null or a GID.
        let gid = || unsafe { required("gid", gid) }.map(|gid| Gid::from(*gid));
        let action = match action {
            IBWATCH_SIM_KILL => Action::Kill(gid()?.guid()),
            IBWATCH_SIM_REVIVE => Action::Revive(gid()?.guid()),
            IBWATCH_SIM_CREATE_GROUP => Action::CreateGroup(gid()?),
            IBWATCH_SIM_DELETE_GROUP => Action::DeleteGroup(gid()?),
            IBWATCH_SIM_STOP_SM => Action::StopSm,
            IBWATCH_SIM_START_SM => Action::StartSm,
            _ => {
                return Err(Failure::invalid(format_args!(
                    "{action} is no IBWATCH_SIM_ action"
                )));
            }
        };
        fabric.apply(action).map_err(Failure::invalid)?;
        Ok(0)
    })
}
