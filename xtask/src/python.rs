//! Python's virtual environments, the tests of the wheel, and the checks of all Python.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::setup;
use crate::shell::{self, cargo};

const RUFF: &str = "ruff==0.17.8";
const MYPY: &str = "mypy==2.5.0";
const MATURIN: &str = "maturin==1.17.0";
const PYTEST: &str = "pytest==9.2.0";

/// The package is a workspace of its own, because only it needs Python.
const MANIFEST: &str = "--manifest-path=host/python/Cargo.toml";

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
    shell::at_root(bin.join(name))
}

/// Ruff finds every `.py` and `.pyi` file that Git does not ignore.
pub(crate) fn lint() -> Result<()> {
    let bin = environment("lint", &[RUFF, MYPY])?;
    shell::run(program(&bin, "ruff").arg("check"))?;
    shell::run(program(&bin, "ruff").args(["format", "--check"]))?;
    shell::run(
        program(&bin, "mypy")
            .args(["--config-file=host/python/pyproject.toml"])
            .args(["--cache-dir=target/python/mypy-cache"])
            .args(["host/python/python", "host/python/examples"]),
    )?;
    shell::run(&mut cargo(&["fmt", MANIFEST, "--check"]))?;
    let clippy = ["clippy", MANIFEST, "--target-dir=target"];
    shell::run(cargo(&clippy).args(["--", "--deny=warnings"]))
}

/// `cargo xtask python`. The arguments are for pytest.
pub(crate) fn run(arguments: &[String]) -> Result<()> {
    setup::install(setup::BUILD)?;

    shell::run(&mut cargo(&["build", "--workspace", "--bin=ibwatch"]))?;
    test_wheel(arguments)
}

/// The workspace's executables must have been built.
pub(crate) fn test() -> Result<()> {
    test_wheel(&[])
}

fn test_wheel(arguments: &[String]) -> Result<()> {
    let wheel = build_wheel()?;
    let bin = empty_environment("test")?;
    // With no index, this fails if the wheel needs anything else.
    shell::run(pip_install(&bin).arg("--no-index").arg(wheel))?;
    shell::run(pip_install(&bin).arg(PYTEST))?;
    shell::run(
        program(&bin, "pytest")
            .arg("host/python/tests")
            .args(arguments)
            .env("IBWATCH_BUILT", shell::root().join("target/debug")),
    )
}

/// In the dev profile, and in the workspace's target folder, which has much of it built already.
fn build_wheel() -> Result<PathBuf> {
    let (bin, wheels) = (environment("build", &[MATURIN])?, folder("wheels"));
    let _may_be_absent = fs::remove_dir_all(&wheels);
    shell::run(
        program(&bin, "maturin")
            .args(["build", MANIFEST, "--profile=dev", "--target-dir=target"])
            .arg("--out")
            .arg(&wheels),
    )?;
    let built = fs::read_dir(&wheels)?.collect::<Result<Vec<_>, _>>()?;
    ensure!(built.len() == 1, "maturin built {} wheels", built.len());
    Ok(built[0].path())
}
