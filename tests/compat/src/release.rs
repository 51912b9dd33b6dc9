//! The table of releases, and each one's sources, executables and frozen files.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use ibwatch_lab::artifacts;

use crate::build::{self, Executables};
use crate::{run, try_run};

/// Every release that today's code must work with.
pub static RELEASES: [Release; 1] = [Release::new(
    "0.1.0",
    "ae54d36560bafdac2029a02b5d0d57ecfe690e87",
    "13113faa65fb00aa4a2be68262a8a7111ef9965f24745a6482d6e4e0713dc935",
)];

/// A released commit.
#[derive(Debug)]
pub struct Release {
    /// Its version, which names its folder in `releases/`.
    pub version: &'static str,
    /// Its commit.
    pub commit: &'static str,
    /// The [`digest`] of its folder in `releases/`, as `freeze` printed it.
    pub digest: &'static str,
    source: OnceLock<PathBuf>,
    executables: OnceLock<Executables>,
}

impl Release {
    /// A row of the table.
    pub const fn new(version: &'static str, commit: &'static str, digest: &'static str) -> Self {
        Self {
            version,
            commit,
            digest,
            source: OnceLock::new(),
            executables: OnceLock::new(),
        }
    }

    /// The folder of its frozen files.
    pub fn frozen(&self) -> PathBuf {
        let releases = artifacts::workspace().join("tests/compat/releases");
        releases.join(self.version)
    }

    /// The text of a frozen file.
    pub fn read(&self, name: &str) -> String {
        let path = self.frozen().join(name);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// Its folder under `target`.
    pub fn scratch(&self) -> PathBuf {
        let folder = artifacts::target_dir().join("compat").join(self.commit);
        fs::create_dir_all(&folder).expect("cannot make a folder under `target`");
        folder
    }

    /// Its source tree. It is unpacked again by each run, so an edit to it does not last.
    pub fn source(&self) -> &Path {
        self.source.get_or_init(|| {
            let archive = self.scratch().join("source.tar");
            let mut git = Command::new("git");
            git.current_dir(artifacts::workspace());
            git.args(["archive", self.commit, "--output"]).arg(&archive);
            if let Err(error) = try_run(&mut git) {
                panic!(
                    "release {} is commit {}, which this checkout lacks; use a Git clone with \
                     its history (`git fetch --unshallow`)\n{error}",
                    self.version, self.commit
                );
            }
            let source = self.scratch().join("source");
            fs::create_dir_all(&source).expect("cannot make a folder under `target`");
            run(Command::new("tar")
                .arg("-C")
                .arg(&source)
                .arg("-xf")
                .arg(archive));
            source
        })
    }

    /// Its executables, built on first use.
    pub fn executables(&self) -> &Executables {
        self.executables.get_or_init(|| {
            run(self
                .cargo("build")
                .args(["--bin=ibwatch", "--bin=ibwatch-dpu"]));
            Executables::in_folder(&self.scratch().join("built/debug"))
        })
    }

    /// Documents its libraries as JSON, and returns the folder of the results.
    pub fn rustdoc_json(&self) -> PathBuf {
        // Set for Cargo as a whole, the variable would make it run many build scripts again.
        let line = r#"RUSTC_BOOTSTRAP=1 exec rustdoc -Zunstable-options --output-format=json "$@""#;
        run(self
            .cargo("doc")
            .args(["--no-deps", "--lib"])
            .env("RUSTDOC", self.script("rustdoc-json", line)));
        self.scratch().join("built/doc")
    }

    /// Cargo in its source tree, sharing the compiled dependencies of today's workspace.
    fn cargo(&self, subcommand: &str) -> Command {
        let mut cargo = build::cargo(self.source(), subcommand);
        cargo.arg("--locked");
        cargo.arg("--target-dir").arg(self.scratch().join("built"));
        cargo.env("CARGO_BUILD_BUILD_DIR", artifacts::target_dir());
        // Cargo would give its crates the file names of today's, whose names and relative paths
        // they share. A wrapper's path is part of those names, and so keeps the two apart.
        let wrapper = self.script("wrapper", r#"exec "$@""#);
        cargo.env("RUSTC_WORKSPACE_WRAPPER", wrapper);
        cargo.args([
            "--config=profile.dev.debug=false",
            "--config=profile.dev.incremental=false",
        ]);
        cargo
    }

    fn script(&self, name: &str, line: &str) -> PathBuf {
        let path = self.scratch().join(name);
        fs::write(&path, format!("#!/bin/sh\n{line}\n")).expect("cannot write a script");
        fs::set_permissions(&path, Permissions::from_mode(0o755)).expect("cannot set its mode");
        path
    }
}

/// The SHA-256 of the names and contents of a folder's files.
pub fn digest(folder: &Path) -> String {
    let sum = run(Command::new("sh")
        .args(["-c", "sha256sum -- * | sha256sum"])
        .env("LC_ALL", "C")
        .current_dir(folder));
    sum.split(' ').next().unwrap_or_default().into()
}
