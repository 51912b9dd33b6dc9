//! Today's build of the workspace, and compiling other programs against it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use ibwatch_lab::artifacts;

use crate::{json, run};

/// The executables of one version.
#[derive(Debug)]
pub struct Executables {
    /// `ibwatch`.
    pub ibwatch: PathBuf,
    /// `ibwatch-dpu`.
    pub agent: PathBuf,
}

impl Executables {
    pub(crate) fn in_folder(folder: &Path) -> Self {
        Self {
            ibwatch: folder.join("ibwatch"),
            agent: folder.join("ibwatch-dpu"),
        }
    }
}

/// What Cargo has built of today's workspace.
#[derive(Debug)]
pub struct Build {
    /// The folder of its executables and of `libibwatch.so`.
    pub folder: PathBuf,
    /// Its executables.
    pub executables: Executables,
    /// The files of each Rust library, by its name. Some dependencies are built more than once.
    libraries: BTreeMap<String, Vec<String>>,
}

/// Today's workspace, built on first use.
pub static TODAY: LazyLock<Build> = LazyLock::new(|| {
    let mut cargo = cargo(artifacts::workspace(), "build");
    cargo.args(["--lib", "--bins", "--test=compat"]);
    cargo.arg("--target-dir").arg(artifacts::target_dir());
    let messages = run(cargo.arg("--message-format=json-render-diagnostics"));

    let mut libraries = BTreeMap::<_, Vec<_>>::new();
    for message in json::lines(&messages) {
        let files = json::items(&message["filenames"]).map(json::text);
        for file in files.filter(|file| file.ends_with(".rlib")) {
            let name = json::text(&message["target"]["name"]);
            libraries.entry(name.into()).or_default().push(file.into());
        }
    }
    let folder = artifacts::target_dir().join("debug");
    Build {
        executables: Executables::in_folder(&folder),
        folder,
        libraries,
    }
});

impl Build {
    /// `rustc` on a source file that may use any library of this build, and ignoring warnings.
    ///
    /// A Cargo package outside the workspace would get other features of the dependencies, and so
    /// spend minutes on compiling SQLite and TLS again.
    pub fn rustc(&self, source: &Path) -> Command {
        let mut rustc = Command::new("rustc");
        rustc
            .arg(source)
            .args(["--edition=2024", "--cap-lints=allow"]);
        rustc.arg(format!("-Ldependency={}/deps", self.folder.display()));
        for (name, files) in &self.libraries {
            if let [file] = &files[..] {
                rustc.arg(format!("--extern={name}={file}"));
            }
        }
        rustc
    }
}

/// Cargo in a workspace, with the dependencies' features that `cargo xtask test` gives them.
pub(crate) fn cargo(workspace: &Path, subcommand: &str) -> Command {
    let mut cargo = artifacts::bare_cargo();
    cargo.current_dir(workspace).arg(subcommand);
    // Selecting an example brings in the features of every package's dev-dependencies.
    cargo.args(["--workspace", "--example=drop_dead_peers"]);
    cargo
}
