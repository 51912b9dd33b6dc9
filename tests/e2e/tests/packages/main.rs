//! What is released, as its users get it.
//!
//! The packages are made with the dev profile. To test finished ones, name their folder in
//! `IBWATCH_DIST`. No test here may write the executables of `target/debug`, which others run.

mod arm;
mod crates;
mod debian;
mod el8;
mod install;
mod root;
mod rpm;
mod tarball;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use ibwatch_lab::{artifacts, succeed};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// It prints [`C_OUTPUT`] once it has watched a simulated fabric.
const C_PROGRAM: &str = include_str!("synced.c");
const C_OUTPUT: &str = "synced\n";

const DEBS: [&str; 5] = [
    "ibwatch",
    "ibwatch-lite",
    "libibwatch1",
    "libibwatch-dev",
    "ibwatch-dpu",
];

/// The folder of this machine's packages.
static NATIVE: LazyLock<PathBuf> = LazyLock::new(|| dist(env::consts::ARCH));

fn dist(arch: &str) -> PathBuf {
    if let Some(folder) = env::var_os("IBWATCH_DIST") {
        return artifacts::workspace().join(folder);
    }
    let out = fresh_path(&format!("dist-{arch}"));
    succeed(xtask(&["dist", "--profile=dev", "--arch", arch, "--out"]).arg(&out));
    out
}

fn xtask(arguments: &[&str]) -> Command {
    let mut xtask = Command::new(artifacts::executable("xtask", "xtask"));
    xtask.args(arguments);
    xtask
}

/// Checks the output of `ibwatch demo --json`.
#[track_caller]
fn assert_demo(output: &str) {
    for event in ["subscribed", "port_down", "port_up", "gap", "synced"] {
        assert!(
            output.contains(&format!(r#""event":"{event}""#)),
            "{output}"
        );
    }
}

/// A path under [`scratch`], cleared of what an earlier run left there.
fn fresh_path(name: &str) -> PathBuf {
    let path = scratch().join(name);
    if path.exists() {
        fs::remove_dir_all(&path).unwrap();
    }
    path
}

fn scratch() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR"))
}

fn deb(folder: &Path, package: &str, debian_arch: &str) -> PathBuf {
    let version = VERSION.replace('-', "~");
    folder.join(format!("{package}_{version}_{debian_arch}.deb"))
}

/// Unpacks a tarball as the manual says to.
fn untar(folder: &Path, name: &str, arch: &str, prefix: &Path) {
    let archive = folder.join(format!("{name}-{VERSION}-{arch}-linux.tar.gz"));
    let mut tar = Command::new("tar");
    tar.args(["--strip-components=1", "--no-overwrite-dir", "-C"]);
    succeed(tar.arg(prefix).arg("-xf").arg(archive));
}
