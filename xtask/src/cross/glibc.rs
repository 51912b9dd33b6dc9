//! Building against the oldest glibc that is supported, whichever this machine has.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, bail};

use super::{cargo_for, conda, toolchain_dir};

/// That of RHEL 8.
pub(crate) const VERSION: &str = "2.28";
const KERNEL_HEADERS: &str = "4.18";

/// The headers and libraries of glibc [`VERSION`], for one architecture.
pub(crate) struct OldGlibc {
    arch: &'static str,
    sysroot: PathBuf,
}

impl OldGlibc {
    /// Unpacks it if it is missing. `arch` is `x86_64` or `aarch64`.
    pub(crate) fn prepare(arch: &'static str) -> Result<Self> {
        let platform = match arch {
            "x86_64" => "linux-64",
            "aarch64" => "linux-aarch64",
            _ => bail!("only x86_64 and aarch64 are supported, not {arch}"),
        };
        let prefix = toolchain_dir().join(format!("glibc-{VERSION}-{arch}"));
        let packages = [
            format!("sysroot_{platform}={VERSION}"),
            format!("kernel-headers_{platform}={KERNEL_HEADERS}"),
        ];
        let need = format!("this build links with glibc {VERSION}, so that it runs on RHEL 8");
        conda::unpack(&prefix, &packages, &need)?;
        let sysroot = prefix.join(format!("{arch}-conda-linux-gnu/sysroot"));
        Ok(Self { arch, sysroot })
    }

    /// That of this machine's architecture.
    pub(crate) fn native() -> Result<Self> {
        Self::prepare(env::consts::ARCH)
    }

    /// Cargo with `--target` and its environment set. `arguments` begins with the subcommand.
    pub(crate) fn cargo(&self, rust_flags: &[String], arguments: &[&str]) -> Command {
        let sysroot = self.sysroot.display();
        // Despite --sysroot, Debian's gcc looks in its own folders first unless it is given others.
        let mut flags = vec![
            format!("-Lnative={sysroot}/usr/lib64"),
            format!("-Clink-arg=-B{sysroot}/usr/lib64"),
            format!("-Clink-arg=--sysroot={sysroot}"),
            // The libibverbs and libgcc that we link with need a newer glibc. They are not shipped.
            "-Clink-arg=-Wl,--allow-shlib-undefined".into(),
            // The tables for unwinding get smaller, and so do most references to the stack.
            "-Cforce-frame-pointers=yes".into(),
        ];
        flags.extend_from_slice(rust_flags);
        let mut cargo = cargo_for(&self.target(), &flags, arguments);
        cargo
            .env("CC_SHELL_ESCAPED_FLAGS", "1")
            .env(
                format!("CFLAGS_{}_unknown_linux_gnu", self.arch),
                format!("'--sysroot={sysroot}' -isystem '{sysroot}/usr/include'"),
            )
            // Unoptimised builds of this kind are only stripped and run.
            .env("CARGO_PROFILE_DEV_DEBUG", "false")
            .env("CARGO_PROFILE_DEV_INCREMENTAL", "false");
        cargo
    }

    /// Where the builds of a profile go: `release` or `debug`.
    ///
    /// It is never the folder of a plain `cargo build`, whose executables running tests use.
    pub(crate) fn output(&self, profile: &str) -> PathBuf {
        super::target_dir().join(self.target()).join(profile)
    }

    fn target(&self) -> String {
        format!("{}-unknown-linux-gnu", self.arch)
    }
}
