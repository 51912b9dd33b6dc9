//! The size limit of the thin executable.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::cross::OldGlibc;
use crate::shell;

/// For `ibwatch-lite`, built for release and stripped.
const MAX_BYTES: u64 = 3_850_000;

/// Builds `ibwatch-lite` for this machine as it is shipped, and checks its size.
pub(crate) fn check_lite_size() -> Result<()> {
    let glibc = OldGlibc::native()?;
    shell::run(&mut glibc.cargo(
        &[],
        &["build", "--locked", "--release", "--package=ibwatch-lite"],
    ))?;
    let built = glibc.output("release").join("ibwatch-lite");
    let stripped = built.with_extension("stripped");
    shell::run(
        Command::new("strip")
            .args(["--strip-unneeded", "-o"])
            .args([&stripped, &built]),
    )?;
    check(&stripped)
}

pub(super) fn check(stripped: &Path) -> Result<()> {
    let bytes = fs::metadata(stripped)?.len();
    ensure!(
        bytes <= MAX_BYTES,
        "ibwatch-lite has {bytes} bytes when stripped, and the limit is {MAX_BYTES}"
    );
    eprintln!("ibwatch-lite: {bytes} of {MAX_BYTES} bytes");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_byte_over_the_limit_is_refused() {
        let path = std::env::temp_dir().join(format!("xtask-size-{}", std::process::id()));
        let file = fs::File::create(&path).unwrap();
        let passes = [MAX_BYTES, MAX_BYTES + 1].map(|bytes| {
            file.set_len(bytes).unwrap();
            check(&path).is_ok()
        });
        fs::remove_file(path).unwrap();
        assert_eq!(passes, [true, false]);
    }
}
