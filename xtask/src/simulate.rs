//! The seeded fault schedules, at a length that `cargo test` cannot afford.

use anyhow::{Result, bail};

use crate::shell::{self, cargo};

/// The core's schedules.
pub(crate) fn run(arguments: &[String]) -> Result<()> {
    run_schedules("simulate", "ibwatch-sim", "client", arguments)
}

/// The schedules that are read directly and through every relay.
pub(crate) fn conform(arguments: &[String]) -> Result<()> {
    run_schedules("conform", "ibwatch-conformance", "schedules", arguments)
}

fn run_schedules(task: &str, package: &str, target: &str, arguments: &[String]) -> Result<()> {
    let seeds = match arguments {
        [] => "0..100000",
        [seeds] => seeds,
        _ => bail!("usage: cargo xtask {task} [SEED | FIRST..END]"),
    };
    let mut test = cargo(&["test", "--profile=checked"]);
    test.args(["--package", package, "--test", target]);
    test.args(["--", "--nocapture", "every_schedule"]);
    shell::run(test.env("IBWATCH_SEEDS", seeds))
}
