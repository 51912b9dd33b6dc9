//! `libibwatch`, installed by its script and found by pkg-config.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use ibwatch_lab::{Machine, artifacts, succeed};

static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libibwatch");
    succeed(
        Command::new(source("host/capi/install.sh"))
            .arg(&prefix)
            .env("BUILT", artifacts::build(&["--package", "ibwatch-capi"]))
            .env_remove("DESTDIR")
            .env_remove("LIBDIR"),
    );
    prefix
});

const STRICT: [&str; 4] = ["-Wall", "-Wextra", "-Werror", "-pedantic"];

fn source(path: &str) -> PathBuf {
    artifacts::workspace().join(path)
}

fn pkg_config(options: &[&str]) -> Vec<String> {
    let flags = succeed(
        Command::new("pkg-config")
            .args(options)
            .arg("ibwatch")
            .env("PKG_CONFIG_PATH", PREFIX.join("lib/pkgconfig")),
    );
    flags.split_whitespace().map(String::from).collect()
}

fn compile(file: &str, name: &str, flags: Vec<String>) -> PathBuf {
    let program = PREFIX.join(name);
    succeed(
        Command::new("cc")
            .args(STRICT)
            .args(["-std=c99", "-g", "-pthread"])
            .arg(source(file))
            .args(flags)
            .arg("-o")
            .arg(&program),
    );
    program
}

/// Builds a program against the shared library.
pub(crate) fn program(file: &str, name: &str) -> PathBuf {
    let mut flags = pkg_config(&["--cflags", "--libs"]);
    // An RPATH, unlike a RUNPATH, comes before the LD_LIBRARY_PATH that Cargo sets.
    flags.push(format!(
        "-Wl,--disable-new-dtags,-rpath,{}/lib",
        PREFIX.display()
    ));
    compile(file, name, flags)
}

static TESTS: LazyLock<PathBuf> = LazyLock::new(|| program("tests/e2e/tests/library/api.c", "api"));

fn under_valgrind(fabric: &str) {
    let report = succeed(
        Command::new("valgrind")
            .args([
                "--quiet",
                "--error-exitcode=1",
                "--leak-check=full",
                "--fair-sched=yes",
            ])
            // Rust's standard library keeps an inner pointer to the main thread's handle.
            .args([
                "--errors-for-leak-kinds=definite,indirect",
                "--show-leak-kinds=definite,indirect",
            ])
            .arg(&*TESTS)
            .arg(fabric),
    );
    assert!(report.ends_with("all passed\n"), "{report}");
}

#[test]
#[ignore = "slow: it runs valgrind"]
fn the_c_tests_pass_under_valgrind_on_infiniband() {
    under_valgrind("ib");
}

#[test]
#[ignore = "slow: it runs valgrind"]
fn the_c_tests_pass_under_valgrind_on_omni_path() {
    under_valgrind("opa");
}

#[test]
fn the_static_library_links_with_the_flags_of_pkg_config() {
    let flags = pkg_config(&["--cflags", "--libs", "--static"]).into_iter();
    let flags = flags.map(|flag| flag.replace("-libwatch", "-l:libibwatch.a"));
    let program = compile(
        "tests/e2e/tests/library/api.c",
        "api-static",
        flags.collect(),
    );
    assert!(!succeed(Command::new("readelf").arg("-d").arg(&program)).contains("libibwatch.so"));
    assert!(succeed(Command::new(program).arg("ib")).ends_with("all passed\n"));
}

#[test]
fn programs_depend_on_the_versioned_soname() {
    let needs = succeed(Command::new("readelf").arg("-d").arg(&*TESTS));
    assert!(needs.contains("[libibwatch.so.1]"), "{needs}");
    assert_eq!(pkg_config(&["--modversion"]), [env!("CARGO_PKG_VERSION")]);
}

#[test]
fn the_library_exports_nothing_but_its_own_functions() {
    let symbols = succeed(
        Command::new("nm")
            .args(["--dynamic", "--defined-only", "--format=just-symbols"])
            .arg(PREFIX.join("lib/libibwatch.so")),
    );
    assert!(symbols.lines().any(|symbol| symbol == "ibwatch_open"));
    let foreign: Vec<_> = symbols
        .lines()
        .filter(|symbol| !symbol.starts_with("ibwatch_"))
        .collect();
    assert_eq!(foreign, [""; 0]);
}

#[test]
fn a_host_without_a_device_gets_the_cause_and_the_remedy() {
    let example = program("host/capi/examples/drop_dead_peers.c", "no-device");
    let output = Machine::new([])
        .command(example)
        .arg("fe80::1")
        .output()
        .unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(
        message.contains("no RDMA device") && message.contains("ibv_devices"),
        "{message}"
    );
}
