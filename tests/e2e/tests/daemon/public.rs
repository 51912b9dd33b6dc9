//! A socket that every user may read, as another user finds it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use ibwatch_e2e::as_root;
use ibwatch_e2e::daemon::Home;
use ibwatch_lab::{Process, artifacts, eventually};

/// `ibwatch` on the home's socket, as a user who is in no group.
fn as_nobody(home: &Home, arguments: &str) -> Command {
    let mut command = as_root("setpriv");
    command.args(["--reuid=65534", "--regid=65534", "--clear-groups"]);
    command.args(["--pdeathsig=KILL", "./ibwatch"]);
    command.args(arguments.split(' ')).arg("--from=unix:socket");
    command.current_dir(home.path(""));
    command
}

#[test]
#[ignore = "slow: needs root, to act as another user"]
fn another_user_may_read_and_may_neither_change_anything_nor_take_every_connection() {
    let home = Home::configured("[socket]\nmax_clients = 4");
    // That user may be unable to reach the build's folder.
    fs::copy(artifacts::ibwatch(), home.path("ibwatch")).unwrap();
    fs::set_permissions(home.path(""), Permissions::from_mode(0o755)).unwrap();
    let run = |arguments, status| Process::run(&mut as_nobody(&home, arguments), status);
    let private = home.start("--sim quiet");
    assert!(run("nodes", 3).stderr().contains("ermission denied"));
    private.stop();

    let daemon = home.start("--sim quiet --socket-public");
    let wait_until_idle = || {
        eventually("no client is left", || {
            daemon.metric("clients") == Some(0.0)
        })
    };
    for command in [
        "nodes",
        "status",
        "reachable gpu001 --timeout 60000",
        "mute",
    ] {
        run(command, 0);
        wait_until_idle();
    }
    for command in ["mute gpu001 --for 1h", "unmute gpu001", "forget gpu001"] {
        assert!(run(command, 3).stderr().contains("only root"), "{command}");
        wait_until_idle();
    }

    let _watchers = [(); 2].map(|()| {
        let mut watch = Process::spawn(&mut as_nobody(&home, "watch --json"));
        watch.expect_event("synced");
        watch
    });
    assert!(run("mute", 3).stderr().contains("kept for others"));
    home.run("mute gpu001 --for 1h --from unix:socket", 0);
    daemon.stop();
}
