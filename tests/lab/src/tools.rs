//! Debian's InfiniBand programs, attached to the simulator and to nothing else.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs, io};

use ibwatch_lab_wire::config::{FOLDER_VARIABLE, SYSFS};
use ibwatch_lab_wire::counters::FILE_VARIABLE;

use crate::{Counts, Device, Lab, Machine, Process, Unpacked, artifacts, succeed, unpack};

/// The name of umad2sim's only device.
const DEVICE: &str = "ibsim0";

pub(crate) fn debian() -> &'static Unpacked {
    static PACKAGES: LazyLock<Unpacked> = LazyLock::new(|| {
        unpack(&[
            "opensm",
            "ibsim-utils",
            "libumad2sim0",
            "srptools",
            "infiniband-diags",
        ])
    });
    &PACKAGES
}

/// A value for `LD_PRELOAD`. It cannot quote a space, so it names links in a folder that has none.
pub(crate) fn preloads(folder: &Path, libraries: &[PathBuf]) -> OsString {
    let links = libraries.iter().map(|library| {
        let link = folder.join(library.file_name().expect("a library has a name"));
        match symlink(library, &link) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                panic!("cannot link {}: {error}", link.display())
            }
            _ => link,
        }
    });
    env::join_paths(links).expect("the lab's folder has no colon")
}

/// The loader only warns of a preload that fails, and the program would then reach this machine's
/// real ports. So first list what it would load, which does not run the program.
fn assert_preloaded(program: &str, preloads: &OsStr) {
    let mut trace = debian().command(program);
    trace
        .env("LD_PRELOAD", preloads)
        .env("LD_TRACE_LOADED_OBJECTS", "1");
    let loaded = succeed(&mut trace);
    let is_preloaded = env::split_paths(preloads)
        .all(|library| loaded.contains(&format!("{} (0x", library.display())));
    assert!(
        is_preloaded && !loaded.contains("not found"),
        "not starting {program} without the simulator:\n{loaded}"
    );
}

impl Lab {
    /// A command for a tool on libibumad, such as `ibnetdiscover` or `saquery`, run at a node.
    ///
    /// Such a tool gets no Report, and only the first 200 bytes of a table.
    pub fn tool(&self, node: &str, program: &str) -> Command {
        self.umad_command(node, program, None)
    }

    /// The MADs that [tools](Self::tool), or OpenSM, have exchanged at a node.
    pub fn tool_counts(&self, node: &str) -> Counts {
        Counts::read(&self.node_folder(node).join("counters"))
    }

    /// Starts srp_daemon at a node, and returns it with the machine that it runs on. It makes two
    /// subscriptions, a second apart.
    pub fn srp_daemon(&self, node: &str) -> (Process, Machine) {
        let machine = self.machine_with([Device::new(DEVICE, [self.port(node)])]);
        let mut command = self.umad_command(node, "srp_daemon", Some(artifacts::preload("verbs")));
        command
            .args(["-R", "3600", "-i", DEVICE, "-p", "1", "-f", "/dev/null"])
            .current_dir(machine.folder());
        command
            .env(FOLDER_VARIABLE, machine.folder())
            .env("SYSFS_PATH", machine.folder().join(SYSFS));
        (Process::spawn(&mut command), machine)
    }

    /// Where the programs at a node work and keep their files.
    pub(crate) fn node_folder(&self, node: &str) -> PathBuf {
        let folder = self.folder().join("nodes").join(self.name(node));
        fs::create_dir_all(&folder).expect("cannot make a node's folder");
        folder
    }

    fn umad_command(&self, node: &str, program: &str, extra: Option<PathBuf>) -> Command {
        let mut libraries = vec![
            artifacts::preload("mad_layer"),
            debian().library("umad2sim/libumad2sim.so"),
        ];
        libraries.extend(extra);
        let preloads = preloads(self.folder(), &libraries);

        assert_preloaded(program, &preloads);

        self.simulator().reap().expect("ibsim does not answer");
        let folder = self.node_folder(node);
        let mut command = debian().command(program);
        command
            .current_dir(&folder)
            .env("LD_PRELOAD", preloads)
            .env("IBSIM_SOCKNAME", &self.simulator().socket)
            .env("SIM_HOST", self.name(node))
            .env(FILE_VARIABLE, folder.join("counters"))
            // This one would send umad2sim to a simulator on another machine.
            .env_remove("IBSIM_SERVER_NAME")
            .env_remove("SIM_SET_ISSM");
        command
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "not starting opensm without the simulator")]
    fn a_preload_that_does_not_take_hold_is_refused() {
        let folder = crate::scratch_folder();
        let damaged = folder.path().join("libumad2sim.so");
        fs::write(&damaged, "not a library").unwrap();
        assert_preloaded("opensm", damaged.as_os_str());
    }
}
