//! The guest's Soft-RoCE device, on a dummy interface: every packet loops back.

use std::process::Command;

use ibwatch_e2e::guest::in_guest;
use ibwatch_lab::{Process, eventually, succeed};

pub(crate) const DEVICE: &str = "rxe0";
/// The interface's second address. Its first, from the MAC address, is the client's GID.
pub(crate) const SA_GID: &str = "fe80::200:0:0:2";

/// Runs `body` in the guest, with a new device that is removed afterwards.
pub(crate) fn with_device(body: impl FnOnce()) {
    struct Cleanup;
    impl Drop for Cleanup {
        fn drop(&mut self) {
            // This removes the RDMA device too. An error is ignored, so as not to hide a test's own.
            let _ = command("ip link del d0").output();
        }
    }
    in_guest(|| {
        eventually("the last test's device has gone", || {
            !run("rdma link").contains(DEVICE)
        });
        let _cleanup = Cleanup;
        run("ip link add d0 type dummy");
        run("ip link set d0 up");
        run(&format!("ip address add {SA_GID}/64 dev d0 nodad"));
        add();
        body();
    });
}

pub(crate) fn add() {
    run(&format!("rdma link add {DEVICE} type rxe netdev d0"));
}

/// Starts removing the device. The kernel finishes only when every program has closed it.
pub(crate) fn start_removal() -> Process {
    Process::spawn(&mut command(&format!("rdma link del {DEVICE}")))
}

pub(crate) fn set_carrier(on: bool) {
    run(if on {
        "ip link set d0 carrier on"
    } else {
        "ip link set d0 carrier off"
    });
}

pub(crate) fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().expect("a command has a program"));
    command.args(words);
    command
}

#[track_caller]
fn run(line: &str) -> String {
    succeed(&mut command(line))
}
