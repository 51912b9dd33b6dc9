//! A crate outside the workspace, set up as `docs/library.md` says.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use ibwatch_lab::{artifacts, succeed, unpack};

/// The `nth` TOML block of the page.
fn documented_manifest(nth: usize) -> String {
    let page = fs::read_to_string(artifacts::workspace().join("docs/library.md")).unwrap();
    let block = page.split("```toml\n").nth(nth + 1).unwrap();
    block.split("```").next().unwrap().into()
}

/// Makes the crate beside a link to the workspace, and returns the command that runs it.
fn cargo_run(folder: &Path, dependencies: &str, main: &str) -> Command {
    let root = folder.join("user");
    fs::create_dir_all(root.join("src")).unwrap();
    symlink(artifacts::workspace(), folder.join("ibwatch")).unwrap();
    let package = "[package]\nname = \"user\"\nversion = \"0.0.0\"\nedition = \"2021\"\n";
    fs::write(root.join("Cargo.toml"), [package, dependencies].concat()).unwrap();
    fs::write(root.join("src/main.rs"), main).unwrap();
    // So that a new release of some other crate cannot fail this test.
    fs::copy(
        artifacts::workspace().join("Cargo.lock"),
        root.join("Cargo.lock"),
    )
    .unwrap();

    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo
        .current_dir(root)
        .args(["run", "--quiet", "--target-dir"]);
    cargo
        .arg(artifacts::target_dir().join("lab/outside"))
        .env("CARGO_PROFILE_DEV_DEBUG", "false");
    cargo
}

fn main_with(statement: &str) -> String {
    format!(
        "use ibwatch_client::*;
        fn main() {{
            {statement}
            let watcher = Watcher::open_scenario(\"quiet\", Options::default()).unwrap();
            let nodes = watcher.nodes(std::time::Duration::from_secs(60)).unwrap();
            print!(\"{{}}\", nodes[0].state);
        }}"
    )
}

#[test]
#[ignore = "slow: downloads LLVM, and builds the library again"]
fn it_builds_with_the_patch_and_libclang_16_or_later() {
    let known = succeed(Command::new("apt-cache").args(["pkgnames", "libclang1-"]));
    let versions = known
        .lines()
        .filter_map(|name| name.rsplit('-').next()?.parse().ok());
    let version = versions.fold(16, u32::max);
    let clang = unpack(&[
        &format!("libclang1-{version}"),
        &format!("libclang-common-{version}-dev"),
    ]);
    let library = clang.library(&format!("libclang-{version}.so.1"));
    let headers = format!(
        "{}/usr/lib/llvm-{version}/lib/clang/{version}/include",
        clang.root().display()
    );

    let folder = tempfile::tempdir().unwrap();
    // It links the verbs code, but opens no device.
    let main = main_with("std::hint::black_box(Watcher::open as fn(_) -> _);");
    let printed = succeed(
        cargo_run(folder.path(), &documented_manifest(0), &main)
            .env("LIBCLANG_PATH", &library)
            .env("LD_LIBRARY_PATH", library.parent().unwrap())
            .env("BINDGEN_EXTRA_CLANG_ARGS", format!("-isystem '{headers}'")),
    );
    assert_eq!(printed, "up");
}

#[test]
#[ignore = "slow: builds the library again"]
fn without_verbs_it_needs_no_patch_and_no_rdma_crate() {
    let folder = tempfile::tempdir().unwrap();
    let printed = succeed(&mut cargo_run(
        folder.path(),
        &documented_manifest(1),
        &main_with(""),
    ));
    assert_eq!(printed, "up");
    let lock = fs::read_to_string(folder.path().join("user/Cargo.lock")).unwrap();
    assert!(!lock.contains("rdma-sys"));
}
