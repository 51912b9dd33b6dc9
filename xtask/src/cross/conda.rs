//! Unpacking packages of conda-forge, with micromamba.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::toolchain_dir;
use crate::shell::{self, output};

/// Unpacks `packages`, without their dependencies, unless `prefix` exists.
///
/// `need` is the error's first part if micromamba is missing: what the packages are for.
pub(super) fn unpack(prefix: &Path, packages: &[String], need: &str) -> Result<()> {
    if prefix.exists() {
        return Ok(());
    }
    ensure!(
        output(Command::new("micromamba").arg("--version")).is_ok(),
        "{need}, and micromamba, which would fetch it from conda-forge, is not on PATH\n\
         hint: install micromamba, and run this again"
    );
    let partial = prefix.with_file_name(format!("partial-{}", std::process::id()));
    fs::create_dir_all(prefix.with_file_name(""))?;
    // Builds for two architectures may run at once, and they share micromamba's cache.
    shell::run(
        Command::new("flock")
            .arg(toolchain_dir().join("conda.lock"))
            .args(["micromamba", "create", "--yes", "--quiet", "--no-deps"])
            .args(["--override-channels", "--channel=conda-forge", "--prefix"])
            .arg(&partial)
            .args(packages),
    )?;
    Ok(fs::rename(partial, prefix)?)
}
