//! The benchmarks, which are the package in `tests/bench`.

use std::env;

use anyhow::Result;

use crate::{setup, shell};

pub(crate) fn run(arguments: &[String]) -> Result<()> {
    setup::install(setup::BUILD)?;
    let mut cargo = shell::cargo(&["run", "--release", "--package", "ibwatch-bench", "--"]);
    // A path among the arguments starts from where the user is.
    let here = env::current_dir()?;
    if here.starts_with(shell::root()) {
        cargo.current_dir(here);
    }
    shell::run(cargo.args(arguments))
}
