//! Python's virtual environments, and the checks of all Python in the repository.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::setup;
use crate::shell;

const RUFF: &str = "ruff==0.17.8";
const MYPY: &str = "mypy==2.5.0";

/// The `bin` folder of the virtual environment `target/python/NAME`, which has these pinned
/// requirements. It is made again if they have changed, or if it no longer works.
pub(crate) fn environment(name: &str, requirements: &[&str]) -> Result<PathBuf> {
    let bin = folder(name).join("bin");
    // The programs in it hold its own path, so a copy of it is stale too.
    let wanted = format!("{}\n{}\n", bin.display(), requirements.join("\n"));
    let record = bin.with_file_name("installed.txt");
    let is_current = fs::read_to_string(&record).is_ok_and(|text| text == wanted);
    if !is_current || !bin.join("python").exists() {
        empty_environment(name)?;
        shell::run(pip_install(&bin).args(requirements))?;
        fs::write(&record, wanted).with_context(|| format!("cannot write {}", record.display()))?;
    }
    Ok(bin)
}

/// Like [`environment`], for one that is made afresh and has only pip.
fn empty_environment(name: &str) -> Result<PathBuf> {
    // Debian's python3 lacks this module.
    if shell::output(Command::new("python3").args(["-c", "import ensurepip"])).is_err() {
        setup::install(&["python3", "python3-venv"])?;
    }
    let mut venv = Command::new("python3");
    shell::run(venv.args(["-m", "venv", "--clear"]).arg(folder(name)))?;
    Ok(folder(name).join("bin"))
}

fn folder(name: &str) -> PathBuf {
    shell::root().join("target/python").join(name)
}

fn pip_install(bin: &Path) -> Command {
    let mut pip = program(bin, "python");
    pip.args(["-m", "pip", "install", "--quiet"])
        .arg("--disable-pip-version-check");
    pip
}

/// A program of an environment, at the root of the workspace.
fn program(bin: &Path, name: &str) -> Command {
    let mut command = Command::new(bin.join(name));
    command.current_dir(shell::root());
    command
}

/// Ruff finds every `.py` and `.pyi` file that Git does not ignore.
pub(crate) fn lint() -> Result<()> {
    let bin = environment("lint", &[RUFF, MYPY])?;
    shell::run(program(&bin, "ruff").arg("check"))?;
    shell::run(program(&bin, "ruff").args(["format", "--check"]))
}
