//! The RPMs' programs on the glibc, libibverbs and Python that RHEL 8 has, as conda-forge builds them.

use std::env::consts::ARCH;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use ibwatch_lab::artifacts::target_dir;

use crate::{C_OUTPUT, C_PROGRAM, NATIVE, VERSION, assert_demo, fresh_path, rpm, scratch, succeed};

/// This machine's libibverbs and libgcc need a newer glibc.
pub(crate) static NATIVE_RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Runtime::new(ARCH, &["rdma-core=28", "libnl", "python=3.6.*=*cpython"]));

/// glibc 2.28 and libgcc, and more packages of conda-forge.
pub(crate) struct Runtime {
    arch: &'static str,
    prefix: PathBuf,
}

impl Runtime {
    /// They are unpacked once, and kept under `target/`.
    pub(crate) fn new(arch: &'static str, packages: &[&str]) -> Self {
        let platform = format!("linux-{}", arch.trim_start_matches("x86_"));
        let prefix = scratch().join(format!("el8-{arch}"));
        if !prefix.exists() {
            let partial = fresh_path(&format!("el8-{arch}-partial"));
            // `cargo xtask dist` takes the same lock, since it shares micromamba's cache.
            let locks = target_dir().join("cross");
            fs::create_dir_all(&locks).unwrap();
            succeed(
                Command::new("flock")
                    .arg(locks.join("conda.lock"))
                    .args("micromamba create -qy --no-deps --override-channels".split(' '))
                    .args(["-cconda-forge", "--platform", &platform, "--prefix"])
                    .arg(&partial)
                    .args([&format!("sysroot_{platform}=2.28"), "libgcc"])
                    .args(packages),
            );
            fs::rename(partial, &prefix).unwrap();
        }
        Self { arch, prefix }
    }

    /// The folders of glibc, and of the other libraries.
    pub(crate) fn libraries(&self) -> [PathBuf; 2] {
        let glibc = format!("{}-conda-linux-gnu/sysroot/lib64", self.arch);
        [self.prefix.join(glibc), self.prefix.join("lib")]
    }

    /// Runs every program of the RPMs that are unpacked in `usr`, and one that uses their library.
    pub(crate) fn check_runs(&self, usr: &Path) {
        let [glibc, others] = self.libraries().map(|path| path.display().to_string());
        let search = format!("{glibc}:{others}:{}/lib64", usr.display());
        let run = |program: &str, arguments: &str| {
            let mut command = Command::new("env");
            command.args((self.arch != ARCH).then(|| format!("qemu-{}", self.arch)));
            command.arg(format!("{glibc}/ld-2.28.so"));
            command.args(["--inhibit-cache", "--library-path", &search]);
            // So a missing symbol is an error even if this run would not call it.
            command.env("LD_BIND_NOW", "1").arg(usr.join(program));
            succeed(command.args(arguments.split_whitespace()))
        };
        assert_demo(&run("bin/ibwatch", "demo --json"));
        let nodes = run("bin/ibwatch-lite", "nodes --sim quiet --timeout 50000");
        assert!(nodes.contains("gpu002 mlx5_0"), "{nodes}");
        let agent = run("bin/ibwatch-dpu", "-V");
        assert_eq!(agent, format!("ibwatch-dpu {VERSION}\n"));

        // The headers are this machine's. Only the start-up files and the libraries are old.
        fs::write(usr.join("synced.c"), C_PROGRAM).unwrap();
        succeed(
            Command::new(format!("{}-linux-gnu-gcc", self.arch))
                .current_dir(usr)
                .args(["synced.c", "-Iinclude", "-Llib64", "-libwatch", "-osynced"])
                .args(["-B", "-L"].map(|flag| format!("{flag}{glibc}/../usr/lib64")))
                .arg(format!("--sysroot={glibc}/.."))
                // The linker finds this machine's libgcc. The run shows that nothing is missing.
                .args([
                    "-Wl,--allow-shlib-undefined",
                    &format!("-Wl,-rpath-link,{search}"),
                ]),
        );
        assert_eq!(run("synced", ""), C_OUTPUT);
    }
}

#[test]
#[ignore = "slow: it builds the packages"]
fn the_demo_and_every_program_run_on_glibc_2_28() {
    let root = rpm::unpack(&NATIVE, ARCH);
    NATIVE_RUNTIME.check_runs(&root.path().join("usr"));
}

#[test]
#[ignore = "slow: it builds the packages"]
fn the_slurm_hook_drains_and_resumes_on_python_3_6() {
    const NODES: &str = "NodeName=gpu1 State=IDLE\n\
        NodeName=gpu2 State=IDLE+DRAIN Reason=ibwatch: InfiniBand port down [root@today]\n";
    let root = rpm::unpack(&NATIVE, ARCH);
    let path = |name| root.path().join(name);
    // Python 3.6 reads its input as ASCII in the C locale.
    let ports = [("1", "down"), ("2", "up")].map(|(number, state)| {
        let port = serde_json::json!({
            "event": format!("port_{state}"), "guid": number, "state": state,
            "name": format!("gpu{number} é"), "host_names": [format!("gpu{number}")],
        });
        format!("{port}\n")
    });
    fs::write(path("ports"), ports.concat()).unwrap();
    fs::write(path("nodes"), NODES).unwrap();
    // A file that this process has just written may still be open in another test's child.
    let stubs = r#"echo '#!/bin/sh
        cat ports' >ibwatch
        echo '#!/bin/sh
        if [ "$1" = update ]; then echo "$@" >>updates; else cat nodes; fi' >scontrol
        chmod +x ibwatch scontrol"#;
    succeed(Command::new("sh").current_dir(&root).args(["-ec", stubs]));

    let mut hook = Command::new(NATIVE_RUNTIME.prefix.join("bin/python3.6"));
    hook.current_dir(&root).env("LC_ALL", "C");
    hook.args(["-I", "usr/share/ibwatch/slurm-hook", "--apply"]);
    hook.args(["--ibwatch=./ibwatch", "--scontrol=./scontrol"]);
    succeed(hook.stdin(File::open(path("ports")).unwrap()));
    assert_eq!(
        fs::read_to_string(path("updates")).unwrap(),
        "update NodeName=gpu1 State=DRAIN Reason=ibwatch: InfiniBand port down\n\
         update NodeName=gpu2 State=RESUME\n"
    );
}
