//! The Debian packages.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::build::{Build, Profile};
use super::contents::{self, Layout, PACKAGING, Part, source};
use super::tree::{DATA, PROGRAM, Tree};
use super::{depends, package_version};
use crate::shell::output;

pub(super) struct Package {
    pub(super) name: &'static str,
    pub(super) part: Part,
}

/// Each has a control file of its name in `debian/`, to which packing adds what it finds out.
pub(super) const PACKAGES: &[Package] = &[
    Package {
        name: "ibwatch",
        part: Part::Program,
    },
    Package {
        name: "ibwatch-lite",
        part: Part::Lite,
    },
    Package {
        name: "libibwatch1",
        part: Part::Library,
    },
    Package {
        name: "libibwatch-dev",
        part: Part::Headers,
    },
    Package {
        name: "ibwatch-dpu",
        part: Part::Agent,
    },
];

impl Package {
    /// Makes the .deb in `out`, and returns its path.
    pub(super) fn pack(&self, build: &Build, time: u64, out: &Path) -> Result<PathBuf> {
        let tree = Tree::empty(build.work().join(self.name))?;
        contents::stage(self.name, &[self.part], build, Layout::Debian, &tree)?;
        let files = tree.files()?;

        tree.write("DEBIAN/control", DATA, self.control(build, &tree, &files)?)?;
        let (configuration, fixed): (Vec<_>, Vec<_>) =
            files.iter().partition(|file| file.starts_with("etc/"));
        let sums = output(Command::new("md5sum").current_dir(&tree.root).args(fixed))?;
        tree.write("DEBIAN/md5sums", DATA, sums)?;
        if !configuration.is_empty() {
            let list: String = configuration
                .iter()
                .map(|file| format!("/{file}\n"))
                .collect();
            tree.write("DEBIAN/conffiles", DATA, list)?;
        }
        self.scripts(&tree)?;

        let (name, arch) = (self.name, build.arch.debian_name());
        let archive = out.join(format!("{name}_{}_{arch}.deb", package_version()));
        // Ubuntu's default, zstd, is more than an older dpkg can read.
        let compression = match build.profile {
            Profile::Release => ["-Zxz", "-z6"],
            Profile::Dev => ["-Zgzip", "-z1"],
        };
        output(
            Command::new("dpkg-deb")
                .env("SOURCE_DATE_EPOCH", time.to_string())
                .args(compression)
                .args(["--root-owner-group", "--build"])
                .args([&tree.root, &archive]),
        )?;
        Ok(archive)
    }

    fn control(&self, build: &Build, tree: &Tree, files: &[String]) -> Result<String> {
        let (mut kib, mut libraries) = (0, BTreeSet::new());
        for path in files.iter().map(|file| tree.root.join(file)) {
            let bytes = fs::read(&path)?;
            kib += bytes.len().div_ceil(1024);
            if bytes.starts_with(b"\x7fELF") {
                let headers = output(build.binutil("objdump", &path).arg("--private-headers"))?;
                libraries.extend(depends::packages(&headers)?);
            }
        }
        let own = self
            .own_control()?
            .replace("${shlibs:Depends}", &Vec::from_iter(libraries).join(", "))
            .replace("${binary:Version}", &package_version());
        Ok(format!(
            "Package: {}\nSource: ibwatch\nVersion: {}\nArchitecture: {}\n\
             Maintainer: The ibwatch authors <ibwatch@example.invalid>\n\
             Installed-Size: {kib}\nPriority: optional\n{own}",
            self.name,
            package_version(),
            build.arch.debian_name(),
        ))
    }

    /// The summary and the description in its control file.
    pub(super) fn description(&self) -> Result<(String, String)> {
        let control = self.own_control()?;
        let (summary, text) = control
            .split_once("Description: ")
            .and_then(|(_, field)| field.split_once('\n'))
            .context("a control file must end with its description")?;
        let lines = text.lines().map(|line| match line.trim() {
            "." => "\n".into(),
            line => format!("{line}\n"),
        });
        Ok((summary.into(), lines.collect()))
    }

    fn own_control(&self) -> Result<String> {
        source(&format!("{PACKAGING}/debian/{}.control", self.name))
    }

    fn scripts(&self, tree: &Tree) -> Result<()> {
        match self.part {
            Part::Program | Part::Agent => {
                for name in ["postinst", "prerm", "postrm"] {
                    let script = source(&format!("{PACKAGING}/debian/{name}"))?;
                    let script = script.replace("@PACKAGE@", self.name);
                    let script = script.replace("@UNITS@", self.part.units());
                    tree.write(&format!("DEBIAN/{name}"), PROGRAM, script)?;
                }
            }
            Part::Library => {
                tree.write("DEBIAN/triggers", DATA, "activate-noawait ldconfig\n")?;
                let shlibs = format!("libibwatch 1 {} (>= {})\n", self.name, package_version());
                tree.write("DEBIAN/shlibs", DATA, shlibs)?;
            }
            Part::Lite | Part::Headers => {}
        }
        Ok(())
    }
}
