//! rdma-sys as published does not build with libclang 16 or later; this workspace must.

use std::env;
use std::process::Command;

use ibwatch_lab::{artifacts, unpack};

const FIRST_AFFECTED: u32 = 16;

/// The newest libclang that apt knows of, or else the first that matters.
fn version() -> u32 {
    let search = Command::new("apt-cache")
        .args(["search", "--names-only", "^libclang1-[0-9]+$"])
        .output()
        .unwrap();
    let packages = String::from_utf8(search.stdout).unwrap();
    let versions = packages.lines().filter_map(|line| {
        line.strip_prefix("libclang1-")?
            .split(' ')
            .next()?
            .parse()
            .ok()
    });
    versions.fold(FIRST_AFFECTED, u32::max)
}

#[test]
#[ignore = "slow: downloads LLVM and builds the bindings again"]
fn the_verbs_crate_builds_with_a_new_libclang() {
    let version = version();
    let clang = unpack(&[
        &format!("libclang1-{version}"),
        &format!("libclang-common-{version}-dev"),
    ]);
    let library = clang.library(&format!("libclang-{version}.so.1"));
    let headers = clang.root().join(format!(
        "usr/lib/llvm-{version}/lib/clang/{version}/include"
    ));

    let status = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
        .args([
            "check",
            "--quiet",
            "--package",
            "ibwatch-verbs",
            "--target-dir",
        ])
        .arg(artifacts::target_dir().join(format!("lab/libclang-{version}")))
        .current_dir(artifacts::workspace())
        .env("LD_LIBRARY_PATH", library.parent().unwrap())
        .env("LIBCLANG_PATH", &library)
        .env(
            "BINDGEN_EXTRA_CLANG_ARGS",
            format!("-isystem '{}'", headers.display()),
        )
        .status()
        .unwrap();
    assert!(
        status.success(),
        "ibwatch-verbs does not build with {}",
        library.display()
    );
}
