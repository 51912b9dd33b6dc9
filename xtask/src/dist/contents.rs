//! What the packages hold, and where.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::build::{Build, Profile};
use super::tree::{DATA, PROGRAM, Tree};
use super::{VERSION, depends, notices, size};
use crate::shell::{self, output};

pub(super) const PACKAGING: &str = "host/cli/packaging";
const SONAME: &str = "libibwatch.so.1";

/// Files of [`PACKAGING`] that go to `share/ibwatch`, for the operator to put to use.
const EXTRAS: &[(&str, u32)] = &[
    ("ibwatch.toml", DATA),
    ("alerts.yml", DATA),
    ("inhibit.yml", DATA),
    ("slurm-hook", PROGRAM),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    /// `ibwatch` and its service.
    Program,
    /// `ibwatch-lite`.
    Lite,
    /// What a C program needs to run.
    Library,
    /// What a C program needs to build.
    Headers,
    /// `ibwatch-dpu` and its service.
    Agent,
}

impl Part {
    /// Its systemd units, for the packages' scripts.
    pub(super) fn units(self) -> &'static str {
        match self {
            Self::Program => "ibwatch-slurm.service ibwatch.service",
            Self::Agent => "ibwatch-dpu.service",
            Self::Lite | Self::Library | Self::Headers => "",
        }
    }

    /// The crate whose code it holds.
    fn source_crate(self) -> Option<&'static str> {
        match self {
            Self::Program => Some("ibwatch"),
            Self::Lite => Some("ibwatch-lite"),
            Self::Library => Some("ibwatch-capi"),
            Self::Headers => None,
            Self::Agent => Some("ibwatch-dpu"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Layout {
    /// The tree stands for `/`.
    Debian,
    /// Likewise, with the folders of RHEL.
    Rpm,
    /// The tree stands for `/usr/local`, or any other prefix.
    Tarball,
}

/// Gathers the files of the package called `name`.
pub(super) fn stage(
    name: &str,
    parts: &[Part],
    build: &Build,
    layout: Layout,
    tree: &Tree,
) -> Result<()> {
    let (prefix, lib) = match layout {
        Layout::Debian => (
            tree.root.join("usr"),
            format!("lib/{}-linux-gnu", build.arch.name()),
        ),
        Layout::Rpm => (tree.root.join("usr"), "lib64".into()),
        Layout::Tarball => (tree.root.clone(), "lib".into()),
    };
    let stage = Stage {
        build,
        layout,
        tree,
        prefix: Tree { root: prefix },
        lib,
    };
    for part in parts {
        match part {
            Part::Program => stage.program(),
            Part::Lite => stage.lite(),
            Part::Library => stage.library(),
            Part::Headers => stage.headers(),
            Part::Agent => stage.agent(),
        }?;
    }
    let crates: Vec<_> = parts
        .iter()
        .filter_map(|part| part.source_crate())
        .collect();
    let copyright = notices::copyright(&crates, build.arch)?;
    stage
        .prefix
        .write(&format!("share/doc/{name}/copyright"), DATA, copyright)?;
    Ok(())
}

/// Reads a text file of the repository.
pub(super) fn source(name: &str) -> Result<String> {
    fs::read_to_string(shell::root().join(name)).with_context(|| format!("cannot read {name}"))
}

struct Stage<'a> {
    build: &'a Build,
    layout: Layout,
    tree: &'a Tree,
    prefix: Tree,
    /// The folder of libraries, under the prefix.
    lib: String,
}

impl Stage<'_> {
    fn program(&self) -> Result<()> {
        self.binary("bin/ibwatch", PROGRAM, "ibwatch")?;
        self.unit(PACKAGING, "ibwatch.service")?;
        self.unit(PACKAGING, "ibwatch-slurm.service")?;
        let user = format!("{PACKAGING}/ibwatch.sysusers");
        self.copy("lib/sysusers.d/ibwatch.conf", DATA, &user)?;
        for &(name, mode) in EXTRAS {
            let from = format!("{PACKAGING}/{name}");
            self.copy(&format!("share/ibwatch/{name}"), mode, &from)?;
        }
        self.configuration("ibwatch/ibwatch.toml", &format!("{PACKAGING}/ibwatch.toml"))?;
        self.completions("ibwatch")?;
        self.manuals("ibwatch")?;
        let docs = Tree {
            root: shell::root().join("docs"),
        };
        for page in docs.files()? {
            let name = format!("share/doc/ibwatch/{page}");
            self.prefix.copy(&name, DATA, &docs.root.join(page))?;
        }
        Ok(())
    }

    fn lite(&self) -> Result<()> {
        self.binary("bin/ibwatch-lite", PROGRAM, "ibwatch-lite")?;
        if self.build.profile == Profile::Release {
            size::check(&self.prefix.root.join("bin/ibwatch-lite"))?;
        }
        self.completions("ibwatch-lite")?;
        self.manuals("ibwatch-lite")
    }

    fn completions(&self, program: &str) -> Result<()> {
        let for_zsh = match self.layout {
            Layout::Debian => "vendor-completions",
            Layout::Rpm | Layout::Tarball => "site-functions",
        };
        for (shell, name) in [
            (
                "bash",
                format!("share/bash-completion/completions/{program}"),
            ),
            (
                "fish",
                format!("share/fish/vendor_completions.d/{program}.fish"),
            ),
            ("zsh", format!("share/zsh/{for_zsh}/_{program}")),
        ] {
            let script = output(self.build.command(program).args(["completions", shell]))?;
            self.prefix.write(&name, DATA, script)?;
        }
        Ok(())
    }

    fn manuals(&self, program: &str) -> Result<()> {
        let pages = Tree::empty(self.build.work().join("pages"))?;
        output(self.build.command(program).arg("manpages").arg(&pages.root))?;
        for page in pages.files()? {
            self.manual(&page, &fs::read_to_string(pages.root.join(&page))?)?;
        }
        Ok(())
    }

    fn library(&self) -> Result<()> {
        let file = format!("{SONAME}.{VERSION}");
        // rpmbuild looks for provided and needed libraries only in executable files.
        let mode = if self.layout == Layout::Rpm {
            PROGRAM
        } else {
            DATA
        };
        self.binary(&format!("{}/{file}", self.lib), mode, "libibwatch.so")?;
        self.prefix.link(&format!("{}/{SONAME}", self.lib), &file)
    }

    fn headers(&self) -> Result<()> {
        let lib = &self.lib;
        self.copy("include/ibwatch.h", DATA, "host/capi/include/ibwatch.h")?;
        self.prefix.link(&format!("{lib}/libibwatch.so"), SONAME)?;
        let prefix = match self.layout {
            Layout::Debian | Layout::Rpm => "/usr",
            Layout::Tarball => "${pcfiledir}/../..",
        };
        let description = source("host/capi/ibwatch.pc.in")?
            .replace("@PREFIX@", prefix)
            .replace("@LIBDIR@", &format!("${{prefix}}/{lib}"))
            .replace("@VERSION@", VERSION);
        self.prefix
            .write(&format!("{lib}/pkgconfig/ibwatch.pc"), DATA, description)?;
        Ok(())
    }

    fn agent(&self) -> Result<()> {
        self.binary("bin/ibwatch-dpu", PROGRAM, "ibwatch-dpu")?;
        self.unit("dpu-firmware/linux", "ibwatch-dpu.service")?;
        self.configuration(
            "default/ibwatch-dpu",
            "dpu-firmware/linux/ibwatch-dpu.default",
        )?;
        let help = output(self.build.command("ibwatch-dpu").arg("--help"))?;
        self.manual("ibwatch-dpu.1", &agent_page(&help))
    }

    fn copy(&self, name: &str, mode: u32, from: &str) -> Result<()> {
        self.prefix
            .copy(name, mode, &shell::root().join(from))
            .map(drop)
    }

    fn binary(&self, name: &str, mode: u32, built: &str) -> Result<()> {
        let path = self.prefix.copy(name, mode, &self.build.file(built))?;
        output(self.build.binutil("strip", &path).arg("--strip-unneeded"))?;
        let headers = output(
            self.build
                .binutil("objdump", &path)
                .arg("--private-headers"),
        )?;
        depends::check_glibc(&headers).with_context(|| format!("{built} cannot be shipped"))
    }

    fn unit(&self, folder: &str, name: &str) -> Result<()> {
        let mut unit = source(&format!("{folder}/{name}"))?;
        ensure!(
            unit.contains("\nExecStart=/usr/bin/"),
            "{name} must start a program in /usr/bin"
        );
        if self.layout == Layout::Tarball {
            unit = unit.replace("=/usr/bin/ibwatch", "=/usr/local/bin/ibwatch");
        }
        self.prefix
            .write(&format!("lib/systemd/system/{name}"), DATA, unit)
            .map(drop)
    }

    /// A file under `/etc`. Tarballs have none, since unpacking would overwrite the operator's.
    fn configuration(&self, name: &str, from: &str) -> Result<()> {
        if self.layout != Layout::Tarball {
            self.tree
                .write(&format!("etc/{name}"), DATA, source(from)?)?;
        }
        Ok(())
    }

    fn manual(&self, name: &str, page: &str) -> Result<()> {
        let path = self
            .prefix
            .write(&format!("share/man/man1/{name}"), DATA, page)?;
        output(Command::new("gzip").args(["-9", "--no-name"]).arg(path)).map(drop)
    }
}

/// The agent has no room for clap, so its page is its help text.
fn agent_page(help: &str) -> String {
    let escaped = help
        .replace('\\', r"\e")
        .replace('-', r"\-")
        .replace('`', r"\(ga");
    let lines: String = escaped.lines().map(|line| format!("\\&{line}\n")).collect();
    format!(
        ".TH ibwatch-dpu 1 \"\" \"ibwatch {VERSION}\" \"User Commands\"\n\
         .SH NAME\nibwatch\\-dpu \\- keep an InfiniBand fabric's events on a DPU\n\
         .SH DESCRIPTION\n.nf\n{lines}.fi\n\
         .SH SEE ALSO\n.BR ibwatch (1)\n"
    )
}
