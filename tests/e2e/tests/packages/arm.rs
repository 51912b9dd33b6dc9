//! The aarch64 packages, under emulation.

use std::fs;
use std::path::Path;
use std::process::Command;

use ibwatch_lab::artifacts;

use crate::{C_OUTPUT, C_PROGRAM, VERSION, deb, dist, succeed, untar};

#[test]
#[ignore = "slow: it builds for aarch64"]
fn the_aarch64_packages_hold_aarch64_code_that_runs() {
    let folder = dist("aarch64");
    let [debs, tarballs] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    for package in [
        "ibwatch",
        "ibwatch-lite",
        "libibwatch1",
        "libibwatch-dev",
        "ibwatch-dpu",
    ] {
        let file = deb(&folder, package, "arm64");
        let dpkg_deb = |action| {
            let mut command = Command::new("dpkg-deb");
            command.arg(action).arg(&file);
            command
        };
        assert_eq!(succeed(dpkg_deb("--field").arg("Architecture")), "arm64\n");
        succeed(dpkg_deb("--extract").arg(debs.path()));
    }
    for name in ["ibwatch", "ibwatch-lite", "ibwatch-dpu"] {
        untar(&folder, name, "aarch64", tarballs.path());
    }
    check_runs(&debs.path().join("usr"), "lib/aarch64-linux-gnu");
    check_runs(tarballs.path(), "lib");
}

/// qemu-aarch64 and the cross linker both refuse the code of any other architecture.
fn check_runs(prefix: &Path, lib: &str) {
    let lib = prefix.join(lib);
    // Building for aarch64 has unpacked its libibverbs here.
    let verbs = artifacts::target_dir().join("cross/arm64/usr/lib/aarch64-linux-gnu");
    let run = |program: &str, arguments: &str| {
        let mut qemu = Command::new("qemu-aarch64");
        qemu.args(["-L", "/usr/aarch64-linux-gnu", "-E"])
            .arg(format!(
                "LD_LIBRARY_PATH={}:{}",
                lib.display(),
                verbs.display()
            ))
            .arg(prefix.join(program));
        succeed(qemu.args(arguments.split_whitespace()))
    };
    for program in ["bin/ibwatch", "bin/ibwatch-lite"] {
        assert!(run(program, "nodes --sim quiet --timeout 50000").contains("gpu002 mlx5_0"));
    }
    assert_eq!(
        run("bin/ibwatch-dpu", "-V"),
        format!("ibwatch-dpu {VERSION}\n")
    );

    fs::write(prefix.join("synced.c"), C_PROGRAM).unwrap();
    succeed(
        Command::new("aarch64-linux-gnu-gcc")
            .current_dir(prefix)
            .args(["synced.c", "-Iinclude", "-libwatch", "-osynced"])
            .arg(format!("-L{}", lib.display()))
            .arg(format!("-Wl,-rpath-link,{}", verbs.display())),
    );
    assert_eq!(run("synced", ""), C_OUTPUT);
}
