//! Checks that programs written against each release still work.

use std::env;
use std::process::Command;

use anyhow::Result;

use crate::setup;
use crate::shell::{self, cargo};

pub(crate) fn run(arguments: &[String]) -> Result<()> {
    setup::install(&[setup::BUILD, setup::TEST].concat())?;
    match arguments {
        [command, version] if command == "freeze" => freeze(version),
        filters => check(filters),
    }
}

/// Runs every check.
pub(crate) fn test() -> Result<()> {
    run(&[])
}

/// Builds what the lab needs. Selecting the examples keeps the features of `cargo xtask test`.
fn build() -> Result<()> {
    shell::run(&mut cargo(&[
        "build",
        "--workspace",
        "--lib",
        "--bins",
        "--examples",
    ]))
}

fn check(filters: &[String]) -> Result<()> {
    build()?;
    let mut test = cargo(&["test", "--workspace", "--test=compat", "--"]);
    shell::run(test.args(filters).env("IBWATCH_ALL_BUILT", "1"))
}

fn freeze(version: &str) -> Result<()> {
    build()?;
    let program = env::current_exe()?.with_file_name("freeze");
    shell::run(
        Command::new(program)
            .arg(version)
            .env("IBWATCH_ALL_BUILT", "1"),
    )
}
