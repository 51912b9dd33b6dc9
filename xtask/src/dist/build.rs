//! Compiling what the packages hold, for one architecture.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail};

use crate::cross::{ArmLinux, OldGlibc};
use crate::shell;

const CRATES: &[&str] = &["ibwatch", "ibwatch-lite", "ibwatch-capi", "ibwatch-dpu"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arch {
    X86_64,
    Aarch64,
}

impl Arch {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }

    pub(super) fn debian_name(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Aarch64 => "arm64",
        }
    }

    pub(super) fn is_native(self) -> bool {
        self.name() == env::consts::ARCH
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Profile {
    Release,
    Dev,
}

/// The executables and the library, and the tools that handle them.
pub(super) struct Build {
    pub(super) arch: Arch,
    pub(super) profile: Profile,
    /// `None` for this machine's own architecture.
    cross: Option<ArmLinux>,
    folder: PathBuf,
}

impl Build {
    pub(super) fn make(arch: Arch, profile: Profile) -> Result<Self> {
        // For a release each crate is built alone, so that it is not given the features that another
        // asks of a dependency. To test the packaging, one build of all is enough, and much quicker.
        let (flag, folder, at_once) = match profile {
            Profile::Release => ("--profile=release", "release", 1),
            Profile::Dev => ("--profile=dev", "debug", CRATES.len()),
        };
        let cross = match arch {
            _ if arch.is_native() => None,
            Arch::Aarch64 => Some(ArmLinux::prepare()?),
            Arch::X86_64 => bail!("the x86_64 packages can be built only on x86_64"),
        };
        let glibc = OldGlibc::prepare(arch.name())?;
        for names in CRATES.chunks(at_once) {
            let mut arguments = vec!["build", "--locked", flag];
            arguments.extend(names.iter().flat_map(|name| ["--package", name]));
            shell::run(&mut match &cross {
                Some(arm) => arm.cargo(&arguments),
                None => glibc.cargo(&[], &arguments),
            })?;
        }
        Ok(Self {
            arch,
            profile,
            cross,
            folder: glibc.output(folder),
        })
    }

    /// Something that Cargo made.
    pub(super) fn file(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Where the packages' files are gathered.
    pub(super) fn work(&self) -> PathBuf {
        self.file("staging")
    }

    /// A command that runs one of the executables, under emulation if need be.
    pub(super) fn command(&self, name: &str) -> Command {
        match &self.cross {
            Some(arm) => arm.emulate(&self.file(name)),
            None => Command::new(self.file(name)),
        }
    }

    /// One of the binutils, set to work on a file of this architecture.
    pub(super) fn binutil(&self, name: &str, file: &Path) -> Command {
        let prefix = self.cross.as_ref().map_or("", |_| "aarch64-linux-gnu-");
        let mut command = Command::new(format!("{prefix}{name}"));
        command.env("LC_ALL", "C").arg(file);
        command
    }
}
