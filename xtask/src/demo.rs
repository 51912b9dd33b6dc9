//! From a fresh machine to `ibwatch-lite demo`. The thin executable builds much faster than `ibwatch`.

use anyhow::Result;

use crate::{setup, shell};

pub(crate) fn run(arguments: &[String]) -> Result<()> {
    setup::install(setup::BUILD)?;
    shell::run(shell::cargo(&["run", "--package", "ibwatch-lite", "--", "demo"]).args(arguments))
}
