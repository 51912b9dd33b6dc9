//! Where infiniband-diags keeps its files.

use std::env;
use std::path::PathBuf;

/// The file at `relative` under `/etc`, or under `IBWATCH_SYSCONFDIR` where rdma-core was built with
/// another prefix. `None` if that variable is empty.
pub(super) fn system_file(relative: &str) -> Option<PathBuf> {
    let folder = env::var_os("IBWATCH_SYSCONFDIR").unwrap_or_else(|| "/etc".into());
    (!folder.is_empty()).then(|| PathBuf::from(folder).join(relative))
}
