//! The workspace's executables and libraries, built on demand so that plain `cargo test` works.
//!
//! Each is built at most once per process, in the profile of the running test.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};

use crate::succeed;

/// The `ibwatch` executable.
pub fn ibwatch() -> PathBuf {
    executable("ibwatch", "ibwatch")
}

/// The bare echo client. It prints `subscribed`, and `report` unless it is given `--quiet`.
pub fn echo() -> PathBuf {
    executable("ibwatch-lab-echo", "echo-client")
}

/// An executable of a workspace package.
pub fn executable(package: &str, name: &str) -> PathBuf {
    // Cargo has built it already if the running test belongs to that package.
    env::var_os(format!("CARGO_BIN_EXE_{name}"))
        .map_or_else(|| build(&["--package", package]).join(name), PathBuf::from)
}

/// An example program of a workspace package.
pub fn example(package: &str, name: &str) -> PathBuf {
    build(&["--package", package, "--example", name])
        .join("examples")
        .join(name)
}

/// Runs `cargo build` with these arguments, and returns the folder of the results.
pub fn build(arguments: &[&str]) -> &'static Path {
    // `cargo xtask test` has built everything. One package alone would get other features
    // of its dependencies, and so build them all again.
    if env::var_os("IBWATCH_ALL_BUILT").is_some() {
        return profile_dir();
    }
    static SUCCEEDED: Mutex<BTreeMap<String, bool>> = Mutex::new(BTreeMap::new());
    let mut succeeded = SUCCEEDED.lock().unwrap_or_else(PoisonError::into_inner);
    let key = arguments.join(" ");
    if !succeeded.contains_key(&key) {
        succeeded.insert(key.clone(), false);
        succeed(cargo().args(arguments));
        succeeded.insert(key.clone(), true);
    }
    assert!(
        succeeded[&key],
        "`cargo build {key}` failed in an earlier test"
    );
    profile_dir()
}

/// The root of the workspace.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .expect("the lab is in tests/lab")
}

/// Cargo's target folder.
pub fn target_dir() -> &'static Path {
    profile_dir()
        .parent()
        .expect("the profile's folder is in the target folder")
}

/// One of the lab's own preloaded libraries.
pub(crate) fn preload(name: &str) -> PathBuf {
    let packages = [
        "-pibwatch-lab-verbs",
        "-pibwatch-lab-mad-layer",
        "-pibwatch-lab-ibsim-preload",
    ];
    build(&packages).join(format!("libibwatch_lab_{name}.so"))
}

fn profile_dir() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let executable = env::current_exe().expect("cannot find the running executable");
        let folder = executable
            .ancestors()
            .skip(1)
            .find(|folder| !folder.ends_with("deps") && !folder.ends_with("examples"));
        folder
            .expect("the running executable is in Cargo's target folder")
            .into()
    });
    &FOLDER
}

fn cargo() -> Command {
    let profile = profile_dir()
        .file_name()
        .expect("the profile's folder has a name");
    let mut cargo = bare_cargo();
    cargo
        .current_dir(workspace())
        .args(["build", "--quiet", "--target-dir"])
        .arg(target_dir());
    cargo.arg("--profile").arg(if profile == "debug" {
        "dev".as_ref()
    } else {
        profile
    });
    cargo
}

/// The Cargo that runs this test, with no arguments yet.
pub fn bare_cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    // These describe the running test. Build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"]
            .iter()
            .any(|prefix| text.starts_with(prefix))
        {
            cargo.env_remove(name);
        }
    }
    cargo
}
