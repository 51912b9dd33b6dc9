//! Formatting, clippy and the documentation, with warnings denied.

use anyhow::Result;

use crate::shell::{self, cargo};
use crate::{cross, fuzz, python, setup};

pub(crate) fn run(arguments: &[String]) -> Result<()> {
    shell::no_arguments(arguments)?;
    setup::install(setup::BUILD)?;
    shell::run(&mut cargo(&["fmt", "--all", "--check"]))?;
    shell::run(&mut cargo(&[
        "clippy",
        "--workspace",
        "--all-targets",
        "--",
        "--deny=warnings",
    ]))?;
    fuzz::lint()?;
    cross::lint()?;
    python::lint()?;
    shell::run(cargo(&["doc", "--workspace", "--no-deps"]).env("RUSTDOCFLAGS", "--deny=warnings"))
}
