//! From a fresh machine to `ibwatch demo`.

use anyhow::Result;

use crate::{setup, shell};

pub(crate) fn run(arguments: &[String]) -> Result<()> {
    setup::install(setup::BUILD)?;
    shell::run(shell::cargo(&["run", "--package", "ibwatch", "--", "demo"]).args(arguments))
}
