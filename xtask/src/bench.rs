//! The benchmarks, which are the package in `tests/bench`.

use std::env;

use anyhow::Result;

use crate::{setup, shell};

pub(crate) fn run(arguments: &[String]) -> Result<()> {
    setup::install(setup::BUILD)?;
    let mut cargo = shell::cargo(&["run", "--release", "--package", "ibwatch-bench", "--"]);
    // Relative paths in the arguments are relative to the user's directory.
    let here = env::current_dir()?;
    if here.starts_with(shell::root()) {
        cargo.current_dir(here);
    }
    shell::run(cargo.args(arguments))
}
