//! Rust's standard library for another target.
//!
//! It comes from rustup where that works. Otherwise it is compiled from source, once, into a
//! private sysroot, so that the project's own builds are plain stable Cargo either way.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use super::arm_linux::LINKER;
use super::{cargo_for, conda, toolchain_dir};
use crate::shell::{self, cargo, output};

/// Set this variable to compile from source even where rustup works.
const FROM_SOURCE: &str = "IBWATCH_STD_FROM_SOURCE";

/// A target, and how much of the standard library it needs.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub(super) triple: &'static str,
    /// The Cargo command that builds it, in the library's own workspace.
    build_command: &'static [&'static str],
    /// The extension of the files that this produces.
    extension: &'static str,
}

pub(super) const ARM_LINUX: Target = Target {
    triple: "aarch64-unknown-linux-gnu",
    build_command: &["build", "-psysroot", "--features=backtrace,panic-unwind"],
    extension: "rlib",
};

pub(super) const BARE_METAL: Target = Target {
    triple: "aarch64-unknown-none",
    build_command: &["build", "-palloc", "--features=compiler-builtins-mem"],
    extension: "rlib",
};

/// Code is only checked for this target, which needs only the library's metadata.
pub(super) const CORTEX_M: Target = Target {
    triple: "thumbv7em-none-eabihf",
    build_command: &["check", "-palloc", "--features=compiler-builtins-mem"],
    extension: "rmeta",
};

impl Target {
    /// Cargo for this target, which is installed if need be. `arguments` begins with the subcommand.
    pub(super) fn cargo(self, arguments: &[&str]) -> Result<Command> {
        Ok(cargo_for(self.triple, &self.install()?, arguments))
    }

    /// Makes sure that the target can be built for, and returns the flags that rustc then needs.
    pub(super) fn install(self) -> Result<Vec<String>> {
        let installed = rustc(&["--print=target-libdir", "--target", self.triple])?;
        let from_source = env::var_os(FROM_SOURCE).is_some();
        if !from_source && Path::new(&installed).exists() {
            return Ok(Vec::new());
        }
        let version = rustc(&["--version"])?;
        let version = version.split(' ').nth(1).context("rustc has no version")?;
        let folder = toolchain_dir().join(format!("rust-{version}"));
        let sysroot = folder.join(self.triple);
        if !sysroot.exists() {
            if !from_source && self.add_with_rustup() {
                return Ok(Vec::new());
            }
            eprintln!(
                "Building the standard library for {} from source",
                self.triple
            );
            self.build(&source(version, &folder)?, &folder, &sysroot)?;
        }
        Ok(vec![format!("--sysroot={}", sysroot.display())])
    }

    fn add_with_rustup(self) -> bool {
        let mut rustup = Command::new("rustup");
        rustup.current_dir(shell::root());
        output(rustup.args(["target", "add", self.triple])).is_ok()
    }

    fn build(self, source: &Path, folder: &Path, sysroot: &Path) -> Result<()> {
        let work = folder.join("build");
        shell::run(
            cargo(self.build_command)
                .args(["--release", "--locked", "--target", self.triple])
                .arg("--manifest-path")
                .arg(source.join("Cargo.toml"))
                .arg("--target-dir")
                .arg(&work)
                // The library is written in unstable Rust. Nothing else is built this way.
                .env("RUSTC_BOOTSTRAP", "1")
                // std is also linked as a shared library, although that goes unused.
                .env(LINKER.0, LINKER.1)
                .env("CARGO_PROFILE_RELEASE_DEBUG", "false")
                // As in Rust's own build: its dependencies are hidden, and it can take part in LTO.
                .env_remove("CARGO_ENCODED_RUSTFLAGS")
                .env(
                    "RUSTFLAGS",
                    "-Zforce-unstable-if-unmarked -Cembed-bitcode=yes -Cmetadata=sysroot",
                ),
        )?;

        let unfinished = work.join("sysroot");
        let libraries = unfinished.join("lib/rustlib").join(self.triple).join("lib");
        fs::create_dir_all(&libraries)?;
        for file in fs::read_dir(work.join(self.triple).join("release/deps"))? {
            let file = file?;
            if file.path().extension() == Some(self.extension.as_ref()) {
                fs::copy(file.path(), libraries.join(file.file_name()))?;
            }
        }
        fs::rename(unfinished, sysroot)?;
        Ok(fs::remove_dir_all(work)?)
    }
}

/// The library's source: the toolchain's own copy, or else conda-forge's of the same version.
fn source(version: &str, folder: &Path) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let own = Path::new(&rustc(&["--print=sysroot"])?).join(LIBRARY);
    let prefix = folder.join("source");
    if own.exists() {
        return Ok(own);
    }
    let need = format!(
        "`rustup target add` fails, so the standard library must be built from the rust-src of Rust {version}"
    );
    conda::unpack(&prefix, &[format!("rust-src={version}")], &need)?;
    Ok(prefix.join(LIBRARY))
}

fn rustc(arguments: &[&str]) -> Result<String> {
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
    Ok(output(rustc.current_dir(shell::root()).args(arguments))?
        .trim()
        .into())
}
