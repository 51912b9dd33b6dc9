//! The RPMs, for RHEL 8 and 9 and their rebuilds.
//!
//! rpmbuild finds the libraries that each needs, and names them by soname and symbol version.
//! So any package that provides libibverbs will do, NVIDIA's too.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::build::{Build, Profile};
use super::contents::{self, Layout, PACKAGING, Part, source};
use super::tree::{DATA, Tree};
use super::{deb, package_version};
use crate::shell::output;

const RELEASE: &str = "1";

/// What would otherwise depend on the machine that builds.
const MACROS: &[&str] = &[
    // The files are stripped and compressed already.
    "__os_install_post %{nil}",
    "_build_id_links none",
    // SHA-256, without which a host in FIPS mode refuses the package.
    "_binary_filedigest_algorithm 8",
    // The Slurm hook is optional, so its Python is only suggested.
    "__requires_exclude_from ^/usr/share/",
    "_buildhost localhost",
    "use_source_date_epoch_as_buildtime 1",
    "clamp_mtime_to_source_date_epoch 1",
];

pub(super) struct Package {
    name: &'static str,
    deb: &'static deb::Package,
}

impl Package {
    /// The RPM that has the contents and the description of `deb`.
    pub(super) fn like(deb: &'static deb::Package) -> Self {
        let name = match deb.part {
            Part::Library => "libibwatch",
            Part::Headers => "libibwatch-devel",
            Part::Program | Part::Lite | Part::Agent => deb.name,
        };
        Self { name, deb }
    }

    /// Makes the .rpm in `out`, and returns its path.
    pub(super) fn pack(&self, build: &Build, time: u64, out: &Path) -> Result<PathBuf> {
        let work = Tree::empty(build.work().join(format!("{}-rpm", self.name)))?;
        let tree = Tree::empty(work.root.join("files"))?;
        contents::stage(self.name, &[self.deb.part], build, Layout::Rpm, &tree)?;
        let spec = work.write("package.spec", DATA, self.spec(&tree)?)?;

        let arch = build.arch.name();
        let file = format!("{}-{}-{RELEASE}.{arch}.rpm", self.name, package_version());
        let payload = match build.profile {
            Profile::Release => "w6.xzdio",
            Profile::Dev => "w1.gzdio",
        };
        let macros = MACROS.iter().map(ToString::to_string).chain([
            format!("_binary_payload {payload}"),
            format!("_topdir {}", work.root.display()),
            format!("_dbpath {}", work.root.join("database").display()),
            format!("_rpmfilename {file}"),
        ]);
        output(
            Command::new("rpmbuild")
                .env("SOURCE_DATE_EPOCH", time.to_string())
                .args(macros.map(|definition| format!("--define={definition}")))
                .args(["-bb", "--noclean", &format!("--target={arch}-linux")])
                .arg("--buildroot")
                .args([&tree.root, &spec]),
        )?;
        let archive = out.join(&file);
        fs::copy(work.root.join("RPMS").join(file), &archive)
            .with_context(|| format!("cannot write {}", archive.display()))?;
        Ok(archive)
    }

    fn spec(&self, tree: &Tree) -> Result<String> {
        let fragment = |name| source(&format!("{PACKAGING}/rpm/{name}.spec"));
        let (relations, scripts) = match self.deb.part {
            Part::Program => (
                "Requires(pre): shadow-utils\nSuggests: python3\n",
                fragment("user")? + &fragment("service")?,
            ),
            // The agent runs as a dynamic user of systemd.
            Part::Agent => ("", fragment("service")?),
            Part::Library => (
                "Suggests: ibwatch\n",
                "%post -p /sbin/ldconfig\n%postun -p /sbin/ldconfig\n".into(),
            ),
            Part::Headers => (
                "Requires: libibwatch%{?_isa} = %{version}-%{release}\n",
                String::new(),
            ),
            Part::Lite => ("", String::new()),
        };
        let scripts = scripts.replace("@UNITS@", self.deb.part.units());
        let (summary, description) = self.deb.description()?;
        Ok(format!(
            "Name: {}\nVersion: {}\nRelease: {RELEASE}\nSummary: {summary}\nLicense: {}\n\
             {relations}%description\n{description}\n{scripts}%files\n{}",
            self.name,
            package_version(),
            env!("CARGO_PKG_LICENSE"),
            file_list(tree)?,
        ))
    }
}

/// The `%files` section. Of the folders, a package owns only those that are named after ibwatch.
fn file_list(tree: &Tree) -> Result<String> {
    let mut list = String::from("%defattr(-,root,root,-)\n");
    for (name, kind) in tree.entries()? {
        let mark = match name.as_str() {
            _ if kind.is_dir() && !name.contains("ibwatch") => continue,
            _ if kind.is_dir() => "%dir ",
            name if name.starts_with("etc/") => "%config(noreplace) ",
            name if name.ends_with("/copyright") => "%license ",
            _ => "",
        };
        list += &format!("{mark}\"/{name}\"\n");
    }
    Ok(list)
}
