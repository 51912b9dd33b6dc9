//! The seeded fault simulation, at a length that `cargo test` cannot afford.

use anyhow::{Result, bail};

use crate::shell::{self, cargo};

pub(crate) fn run(arguments: &[String]) -> Result<()> {
    let seeds = match arguments {
        [] => "0..100000",
        [seeds] => seeds,
        _ => bail!("usage: cargo xtask simulate [SEED | FIRST..END]"),
    };
    let mut test = cargo(&[
        "test",
        "--profile=checked",
        "--package=ibwatch-sim",
        "--test=client",
    ]);
    test.args(["--", "--nocapture", "every_schedule"]);
    shell::run(test.env("IBWATCH_SEEDS", seeds))
}
