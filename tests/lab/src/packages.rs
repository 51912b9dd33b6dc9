//! Debian packages, unpacked under `target/` and never installed.
//!
//! Installing `opensm` would start a subnet manager on every port of the machine, which on a
//! cluster node is an outage. Unpacking runs no script and starts nothing.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use rustix::fs::{FlockOperation, flock};

use crate::run::run;
use crate::{artifacts, process};

/// The files of some packages, and of the libraries that they need and the machine lacks.
#[derive(Clone, Debug)]
pub struct Unpacked {
    root: PathBuf,
}

/// Downloads and unpacks packages, unless that has been done. Any number of processes may call
/// this at once, and none needs to be root.
pub fn unpack(packages: &[&str]) -> Unpacked {
    let cache = artifacts::target_dir().join("lab/packages");
    let root = cache.join(packages.join("+"));
    if !root.exists() {
        fetch(packages, &cache, &root).unwrap_or_else(|error| {
            panic!("cannot unpack {}: {error}\nhint: the lab needs Debian or Ubuntu, and access to its package mirror", packages.join(", "))
        });
    }
    Unpacked { root }
}

impl Unpacked {
    /// The folder that corresponds to `/`.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The path of a program.
    pub fn program(&self, name: &str) -> PathBuf {
        self.find(
            ["usr/sbin", "usr/bin", "sbin", "bin"].map(|folder| self.root.join(folder)),
            name,
        )
    }

    /// The path of a library. `name` is relative to the library folder.
    pub fn library(&self, name: &str) -> PathBuf {
        self.find(self.library_dirs(), name)
    }

    /// A command that runs a program with its libraries, and dies with the thread that spawns it.
    pub fn command(&self, program: &str) -> Command {
        let mut command = process::command(self.program(program));
        command.env("LD_LIBRARY_PATH", self.library_path());
        command
    }

    fn library_path(&self) -> OsString {
        env::join_paths(self.library_dirs()).expect("the target folder's path has no colon")
    }

    fn library_dirs(&self) -> [PathBuf; 3] {
        let multiarch = format!("lib/{}-linux-gnu", env::consts::ARCH);
        [
            self.root.join("usr").join(&multiarch),
            self.root.join(multiarch),
            self.root.join("usr/lib"),
        ]
    }

    fn find(&self, folders: impl IntoIterator<Item = PathBuf>, name: &str) -> PathBuf {
        let found = folders
            .into_iter()
            .map(|folder| folder.join(name))
            .find(|path| path.exists());
        found.unwrap_or_else(|| panic!("there is no {name} under {}", self.root.display()))
    }
}

fn fetch(packages: &[&str], cache: &Path, root: &Path) -> io::Result<()> {
    fs::create_dir_all(cache)?;
    let lock = File::create(cache.join("lock"))?;
    flock(&lock, FlockOperation::LockExclusive)?;
    if root.exists() {
        return Ok(());
    }

    let work = tempfile::tempdir_in(cache)?;
    if download(packages, work.path(), None).is_err() {
        // The machine's package lists are missing or stale. Private ones need no root.
        let lists = cache.join("lists");
        fs::create_dir_all(lists.join("partial"))?;
        run(apt_get(Some(&lists)).arg("update"))?;
        download(packages, work.path(), Some(&lists))?;
    }
    let files = work.path().join("files");
    for archive in fs::read_dir(work.path())?.collect::<io::Result<Vec<_>>>()? {
        run(Command::new("dpkg-deb")
            .arg("--extract")
            .arg(archive.path())
            .arg(&files))?;
    }
    fs::rename(files, root)
}

fn download(packages: &[&str], folder: &Path, lists: Option<&Path>) -> io::Result<()> {
    let plan = run(apt_get(lists)
        .args(["install", "--simulate", "--no-install-recommends"])
        .args(packages))?;
    let missing = plan
        .lines()
        .filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
    let libraries = missing.filter(|name| name.starts_with("lib") && !packages.contains(name));
    run(apt_get(lists)
        .current_dir(folder)
        .arg("download")
        .args(packages)
        .args(libraries))
    .map(drop)
}

fn apt_get(lists: Option<&Path>) -> Command {
    let mut command = Command::new("apt-get");
    command.env("LC_ALL", "C");
    if let Some(lists) = lists {
        command.arg(format!("-oDir::State::Lists={}", lists.display()));
        command.args(["-oDir::Cache::pkgcache=", "-oDir::Cache::srcpkgcache="]);
    }
    command
}
