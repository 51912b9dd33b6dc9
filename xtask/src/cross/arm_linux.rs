//! Building for aarch64 Linux, against the Arm builds of rdma-core and of the old glibc.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::{OldGlibc, rust, toolchain_dir};
use crate::{setup, shell};

const TOOLS: &[&str] = &[
    "gcc-aarch64-linux-gnu",
    "libc6-dev-arm64-cross",
    "qemu-user",
];

const LIBRARIES: &[&str] = &[
    "ibverbs-providers",
    "libibumad-dev",
    "libibumad3",
    "libibverbs-dev",
    "libibverbs1",
    "libnl-3-200",
    "libnl-3-dev",
    "libnl-route-3-200",
    "libnl-route-3-dev",
    "librdmacm-dev",
    "librdmacm1",
];

/// The variable that gives Cargo the cross compiler as its linker, and its value.
pub(super) const LINKER: (&str, &str) = (
    "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER",
    "aarch64-linux-gnu-gcc",
);

/// Where Debian's cross compiler keeps the C library.
pub(super) const C_LIBRARY: &str = "/usr/aarch64-linux-gnu";

/// What is needed to build for aarch64 Linux, and to run the results under emulation.
pub(crate) struct ArmLinux {
    /// The folder that serves as `/` of an Arm machine with rdma-core.
    root: PathBuf,
    glibc: OldGlibc,
    rust_flags: Vec<String>,
}

impl ArmLinux {
    /// Rust's name of the target.
    pub(crate) const TARGET: &str = rust::ARM_LINUX.triple;

    /// Installs or unpacks whatever is missing.
    pub(crate) fn prepare() -> Result<Self> {
        setup::install(&[setup::BUILD, TOOLS].concat())?;
        let root = toolchain_dir().join("arm64");
        if !root.exists() {
            unpack_libraries(&root)?;
        }
        let rust_flags = rust::ARM_LINUX.install()?;
        Ok(Self {
            root,
            glibc: OldGlibc::prepare("aarch64")?,
            rust_flags,
        })
    }

    /// Cargo with `--target` and its environment set. `arguments` begins with the subcommand.
    /// `run` and `test` use qemu-aarch64.
    pub(crate) fn cargo(&self, arguments: &[&str]) -> Command {
        let libraries = self.libraries();
        let path = libraries.display();
        let mut flags = self.rust_flags.clone();
        // The linker must also find what libibverbs itself needs.
        flags.extend([
            format!("-L{path}"),
            format!("-Clink-arg=-Wl,-rpath-link,{path}"),
        ]);
        let mut cargo = self.glibc.cargo(&flags, arguments);
        cargo
            .env(LINKER.0, LINKER.1)
            .env(
                "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER",
                "qemu-aarch64",
            )
            .env("QEMU_LD_PREFIX", C_LIBRARY)
            .env("QEMU_SET_ENV", format!("LD_LIBRARY_PATH={path}"))
            .env(
                "PKG_CONFIG_SYSROOT_DIR_aarch64_unknown_linux_gnu",
                &self.root,
            )
            .env(
                "PKG_CONFIG_LIBDIR_aarch64_unknown_linux_gnu",
                libraries.join("pkgconfig"),
            );
        cargo
    }

    /// A command that runs an Arm executable under qemu-aarch64.
    pub(crate) fn emulate(&self, executable: &Path) -> Command {
        let mut qemu = Command::new("qemu-aarch64");
        qemu.args(["-L", C_LIBRARY, "-E"])
            .arg(format!("LD_LIBRARY_PATH={}", self.libraries().display()))
            .arg(executable);
        qemu
    }

    /// The folder of the Arm libibverbs and the other rdma-core libraries.
    pub(crate) fn libraries(&self) -> PathBuf {
        self.root.join("usr/lib/aarch64-linux-gnu")
    }

    /// Where the builds of a profile go: `release` or `debug`.
    pub(crate) fn output(profile: &str) -> PathBuf {
        super::target_dir().join(Self::TARGET).join(profile)
    }
}

/// Uses a private apt state, so the machine's architectures and packages stay as they are.
fn unpack_libraries(root: &Path) -> Result<()> {
    let work = root.with_extension("partial");
    if work.exists() {
        fs::remove_dir_all(&work)?;
    }
    let (archives, files) = (work.join("archives"), work.join("files"));
    fs::create_dir_all(work.join("lists/partial"))?;
    fs::create_dir_all(&archives)?;
    fs::write(work.join("status"), "")?;

    let mut settings = String::from(
        "APT::Architecture arm64;\n#clear APT::Architectures;\nAPT::Architectures { arm64; };\n",
    );
    let place = work.display();
    settings += &format!(
        "Dir::State \"{place}\";\nDir::State::status \"{place}/status\";\nDir::Cache \"{place}\";\n"
    );
    if let Some(sources) = ubuntu_ports(&fs::read_to_string("/etc/os-release")?) {
        fs::write(work.join("sources.list"), sources)?;
        settings += &format!(
            "Dir::Etc::SourceList \"{place}/sources.list\";\nDir::Etc::SourceParts \"-\";\n"
        );
    }
    fs::write(work.join("apt.conf"), settings)?;
    let apt_get = || {
        let mut apt_get = Command::new("apt-get");
        apt_get
            .current_dir(&archives)
            .args(["-qq", "--config-file=../apt.conf"]);
        apt_get
    };
    shell::run(apt_get().arg("update"))?;
    shell::run(apt_get().arg("download").args(LIBRARIES))?;

    for archive in fs::read_dir(&archives)? {
        shell::output(
            Command::new("dpkg-deb")
                .arg("--extract")
                .arg(archive?.path())
                .arg(&files),
        )?;
    }
    // Some releases still put libnl in /lib.
    for library in fs::read_dir(files.join("lib/aarch64-linux-gnu"))
        .into_iter()
        .flatten()
    {
        let library = library?;
        let merged = files
            .join("usr/lib/aarch64-linux-gnu")
            .join(library.file_name());
        fs::rename(library.path(), merged)?;
    }
    fs::rename(files, root)?;
    Ok(fs::remove_dir_all(work)?)
}

/// Ubuntu keeps its Arm packages apart from those that an x86 machine's sources name.
fn ubuntu_ports(os_release: &str) -> Option<String> {
    let release = os_release
        .lines()
        .find_map(|line| line.strip_prefix("UBUNTU_CODENAME="))?;
    Some(format!(
        "deb http://ports.ubuntu.com/ubuntu-ports {release} main\n"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ubuntu_needs_other_sources() {
        assert_eq!(ubuntu_ports("ID=debian\nVERSION_CODENAME=bookworm\n"), None);
        let sources = ubuntu_ports("ID=ubuntu\nUBUNTU_CODENAME=noble\n").unwrap();
        assert!(sources.ends_with("ubuntu-ports noble main\n"));
    }
}
