//! Installing from a Git repository, as the manual says.

use std::env;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use ibwatch_lab::{Process, artifacts};

use crate::{NATIVE, succeed, xtask};

/// Commits the working tree to a repository of its own, so that what is tested is what is here.
fn commit_working_tree(repository: &Path) {
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        git.env_clear()
            .envs(env::var_os("PATH").map(|path| ("PATH", path)))
            .env("GIT_DIR", repository)
            .args(["-c", "user.name=test", "-c", "user.email=test@localhost"]);
        succeed(git.current_dir(artifacts::workspace()).args(arguments));
    };
    git(&["init", "--bare"]);
    git(&["--work-tree=.", "add", "--all"]);
    git(&["--work-tree=.", "commit", "--allow-empty", "--message=Test"]);
}

#[test]
#[ignore = "slow: it builds the executable again"]
fn cargo_install_gives_an_executable_whose_demo_runs_anywhere() {
    let others_executable = || {
        let about = artifacts::target_dir().join("debug/ibwatch").metadata();
        about.and_then(|about| about.modified()).ok()
    };
    let before = others_executable();
    let repository = Path::new(env!("CARGO_TARGET_TMPDIR")).join("ibwatch.git");
    commit_working_tree(&repository);
    let [root, elsewhere] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    // With the flags of the packages, the dependencies are built already. Cargo moves the
    // executable out of their folder, so the packages must be finished first.
    LazyLock::force(&NATIVE);
    succeed(
        xtask(&["portable"])
            .args(["install", "--locked", "--debug", "ibwatch", "--git"])
            .arg(format!("file://{}", repository.display()))
            .arg("--root")
            .arg(root.path())
            .arg("--target-dir")
            .arg(artifacts::target_dir()),
    );
    assert_eq!(others_executable(), before);

    let mut demo = Command::new(root.path().join("bin/ibwatch"));
    demo.args(["demo", "--json"]).env_clear();
    let mut demo = Process::spawn(demo.current_dir(elsewhere.path()));
    for event in ["subscribed", "port_down", "port_up", "gap", "synced"] {
        demo.expect_event(event);
    }
    assert_eq!(demo.wait().code(), Some(0));
}
