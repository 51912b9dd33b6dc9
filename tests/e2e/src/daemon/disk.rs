//! A limit on the size of files, which refuses writes as a full disk does and needs no privilege.

use std::process::Command;

use ibwatch_lab::artifacts;
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::Daemon;

/// A limit that leaves only the lock file writable.
pub const NO_ROOM: u64 = 64;
/// One that also leaves the start of the spill file writable, as a full disk does.
pub const FULL: u64 = 4000;

/// `ibwatch`, with writes beyond `limit` bytes of a file refused.
pub fn limited_to(limit: Option<u64>) -> Command {
    limited_in(Command::new("sh"), limit)
}

/// The same, started by `shell`: a command for `sh` with no arguments yet.
pub fn limited_in(mut shell: Command, limit: Option<u64>) -> Command {
    let limit = limit.map_or("unlimited".into(), |limit| limit.to_string());
    let script = format!(r#"trap '' XFSZ; exec prlimit --fsize={limit}: "$0" "$@""#);
    shell.args(["-c", &script]).arg(artifacts::ibwatch());
    shell
}

/// Changes the limit of a daemon that was started in one of those ways.
pub fn set_limit(daemon: &Daemon, current: Option<u64>) {
    let (pid, maximum) = (Pid::from_raw(daemon.process.id() as i32), None);
    prlimit(pid, Resource::Fsize, Rlimit { current, maximum }).expect("cannot set the limit");
}
