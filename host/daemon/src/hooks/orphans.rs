//! Finds the runs that a killed daemon has left behind.
//!
//! Such a run could act on a port's old state after a new run has acted on its present one. It is
//! known by the name of the file in memory that is its standard input.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use rustix::process::{Pid, Signal, getpgid, kill_process_group};

use super::state_file::stem_of;

/// The name for the input of a hook's runs. No other hook or state folder on this host has it.
pub(super) fn input_name(state_dir: &Path, hook: &str) -> io::Result<String> {
    let folder = fs::metadata(state_dir)?;
    let (device, inode, hook) = (folder.dev(), folder.ino(), stem_of(hook));
    Ok(format!("ibwatch:{device}:{inode}:{hook}"))
}

/// Kills each process group whose leader has an input of this name. Returns how many there were.
/// Only the holder of the state folder's lock may call it, and before it starts a run.
pub(super) fn kill(input_name: &str) -> usize {
    let input = format!("/memfd:{input_name} (deleted)");
    let leader = |entry: io::Result<fs::DirEntry>| {
        let entry = entry.ok()?;
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let is_run = fs::read_link(entry.path().join("fd/0")).ok()? == Path::new(&input);
        (is_run && getpgid(Some(pid)) == Ok(pid)).then_some(pid)
    };
    let leaders = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .filter_map(leader);
    leaders
        .filter(|pid| kill_process_group(*pid, Signal::KILL).is_ok())
        .count()
}
