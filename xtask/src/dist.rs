//! The packages: .deb files, RPMs and tarballs, in `target/dist`.

mod build;
mod contents;
mod deb;
mod depends;
mod notices;
mod rpm;
mod size;
mod tree;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail};

use self::build::{Arch, Build, Profile};
use self::contents::{Layout, Part};
pub(crate) use self::size::check_lite_size;
use self::tree::Tree;
use crate::shell::{self, output};
use crate::{cross, setup};

const VERSION: &str = env!("CARGO_PKG_VERSION");

const USAGE: &str = "\
usage: cargo xtask dist [--arch x86_64|aarch64]... [--profile release|dev] [--out DIR]

  --arch     Only this architecture [default: all that this machine can build]
  --profile  `dev` makes unoptimised packages, to test the packaging [default: release]
  --out      Where the packages go [default: target/dist]";

/// Each tarball's name, and what it holds.
const TARBALLS: &[(&str, &[Part])] = &[
    ("ibwatch", &[Part::Program, Part::Library, Part::Headers]),
    ("ibwatch-lite", &[Part::Lite]),
    ("ibwatch-dpu", &[Part::Agent]),
];

#[derive(Debug, PartialEq)]
struct Options {
    arches: Vec<Arch>,
    profile: Profile,
    out: PathBuf,
}

pub(crate) fn run(arguments: &[String]) -> Result<()> {
    if arguments
        .iter()
        .any(|word| word == "--help" || word == "-h")
    {
        println!("{USAGE}");
        return Ok(());
    }
    let Options {
        arches,
        profile,
        out,
    } = parse(arguments)?;
    setup::install(&[setup::BUILD, &["rpm"]].concat())?;
    fs::create_dir_all(&out).with_context(|| format!("cannot make {}", out.display()))?;
    let time = source_time()?;
    for arch in arches {
        let build = Build::make(arch, profile)?;
        for package in deb::PACKAGES {
            println!("{}", package.pack(&build, time, &out)?.display());
            let rpm = rpm::Package::like(package);
            println!("{}", rpm.pack(&build, time, &out)?.display());
        }
        for (name, parts) in TARBALLS {
            println!("{}", tarball(name, parts, &build, time, &out)?.display());
        }
    }
    Ok(())
}

fn parse(arguments: &[String]) -> Result<Options> {
    let mut options = Options {
        arches: Vec::new(),
        profile: Profile::Release,
        out: cross::target_dir().join("dist"),
    };
    let mut words = arguments.iter().map(String::as_str);
    while let Some(word) = words.next() {
        let (flag, value) = match word.split_once('=') {
            Some((flag, value)) => (flag, value),
            None => (word, words.next().unwrap_or_default()),
        };
        match (flag, value) {
            ("--arch", "x86_64" | "amd64") => options.arches.push(Arch::X86_64),
            ("--arch", "aarch64" | "arm64") => options.arches.push(Arch::Aarch64),
            ("--profile", "release") => options.profile = Profile::Release,
            ("--profile", "dev") => options.profile = Profile::Dev,
            ("--out", folder) if !folder.is_empty() => options.out = folder.into(),
            ("--arch" | "--profile" | "--out", _) => bail!("bad {flag} `{value}`\n\n{USAGE}"),
            _ => bail!("unexpected argument `{word}`\n\n{USAGE}"),
        }
    }
    if options.arches.is_empty() {
        options
            .arches
            .extend(Arch::X86_64.is_native().then_some(Arch::X86_64));
        options.arches.push(Arch::Aarch64);
    }
    Ok(options)
}

/// dpkg and rpm both mark a pre-release with a tilde.
fn package_version() -> String {
    VERSION.replace('-', "~")
}

/// The date of every packed file, in Unix time: packing the same build twice gives the same bytes.
fn source_time() -> Result<u64> {
    let text = env::var("SOURCE_DATE_EPOCH")
        .or_else(|_| {
            let mut git = Command::new("git");
            output(
                git.current_dir(shell::root())
                    .args(["log", "-1", "--format=%ct"]),
            )
        })
        .context("outside a Git clone, set SOURCE_DATE_EPOCH to the date of the source")?;
    text.trim()
        .parse()
        .with_context(|| format!("SOURCE_DATE_EPOCH is `{text}`, not Unix time"))
}

fn tarball(name: &str, parts: &[Part], build: &Build, time: u64, out: &Path) -> Result<PathBuf> {
    let top = format!("{name}-{VERSION}-{}-linux", build.arch.name());
    let tree = Tree::empty(build.work().join(&top))?;
    contents::stage(name, parts, build, Layout::Tarball, &tree)?;
    let archive = out.join(format!("{top}.tar.gz"));
    output(
        Command::new("tar")
            .args(["--create", "--gzip", "--force-local", "--sort=name"])
            .args(["--owner=0", "--group=0", "--numeric-owner"])
            .arg(format!("--mtime=@{time}"))
            .arg("--file")
            .arg(&archive)
            .arg("--directory")
            .arg(build.work())
            .arg(top),
    )?;
    Ok(archive)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> Result<Options> {
        parse(
            &line
                .split_whitespace()
                .map(String::from)
                .collect::<Vec<_>>(),
        )
    }

    #[test]
    fn an_architecture_goes_by_either_of_its_names() {
        let options = parsed("--arch aarch64").unwrap();
        assert_eq!(options, parsed("--arch=arm64").unwrap());
        assert_eq!(options.arches, [Arch::Aarch64]);
        assert_eq!(options.profile, Profile::Release);
    }

    #[test]
    fn a_bad_argument_is_named() {
        for (line, culprit) in [
            ("--arch sparc", "`sparc`"),
            ("--out", "--out"),
            ("x", "`x`"),
        ] {
            let error = parsed(line).unwrap_err().to_string();
            assert!(error.lines().next().unwrap().contains(culprit), "{error}");
        }
    }
}
