//! The aarch64 packages, under emulation.

use std::fs;
use std::path::Path;
use std::process::Command;

use ibwatch_lab::artifacts;

use crate::el8::Runtime;
use crate::{C_OUTPUT, C_PROGRAM, DEBS, VERSION, deb, dist, rpm, succeed, untar};

#[test]
#[ignore = "slow: it builds for aarch64"]
fn the_aarch64_packages_hold_aarch64_code_that_runs() {
    let folder = dist("aarch64");
    let [debs, tarballs] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    for package in DEBS {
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

    let rpms = rpm::unpack(&folder, "aarch64");
    let usr = rpms.path().join("usr");
    write_empty_verbs(&usr);
    Runtime::new("aarch64", &[]).check_runs(&usr);
}

/// Debian's libibverbs does not load on glibc 2.28, and a simulated fabric never calls it.
/// This one has the symbols that the programs in `usr` import, and each is a trap.
fn write_empty_verbs(usr: &Path) {
    const SCRIPT: &str = r#"
        aarch64-linux-gnu-objdump -T bin/* lib64/libibwatch.so | tr -d '()' |
            awk '/IBVERBS_/ { print $(NF-1), $NF }' | sort -u >imports
        awk '{ print "void", $2, "(void) { __builtin_trap(); }" }' imports >verbs.c
        awk '{ of[$1] = of[$1] $2 ";" } END { for (v in of) print v, "{", of[v], "};" }' imports >verbs.map
        aarch64-linux-gnu-gcc -shared -nostdlib verbs.c -o lib64/libibverbs.so.1 \
            -Wl,--version-script=verbs.map,-soname=libibverbs.so.1
    "#;
    succeed(Command::new("sh").current_dir(usr).args(["-ec", SCRIPT]));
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
