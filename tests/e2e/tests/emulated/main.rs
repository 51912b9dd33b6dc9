//! The Arm builds under QEMU, and the release build's memory.

mod arm_linux;
mod bare_metal;
mod memory;

use std::path::PathBuf;

/// One of the files or folders that the xtask has made.
fn built(variable: &str) -> PathBuf {
    let path = std::env::var_os(variable);
    path.unwrap_or_else(|| panic!("{variable} is not set; run `cargo xtask cross --test`"))
        .into()
}
