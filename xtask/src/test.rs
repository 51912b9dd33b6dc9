//! The workspace's tests and, with `--all`, the slow suites.

use std::process::Command;
use std::time::Instant;

use anyhow::{Result, bail, ensure};

use crate::shell::{self, cargo};
use crate::{compat, cross, dist, fuzz, python, setup};

type Suite = (&'static str, fn() -> Result<()>);

/// The suites that take under ten minutes on two cores, building included.
const QUICK: &[Suite] = &[("tests", tests)];

/// What `--all` adds.
const SLOW: &[Suite] = &[
    ("slow tests", slow_tests),
    ("compatibility", compat::test),
    ("Python", python::test),
    ("fuzzers", fuzz::smoke_test),
    ("cross builds", cross::test),
    ("size of ibwatch-lite", dist::check_lite_size),
];

fn tests() -> Result<()> {
    shell::run(&mut cargo(&["build", "--workspace", "--all-targets"]))?;
    shell::run(&mut cargo_test(&[]))
}

/// Those marked `#[ignore = "slow: ..."]`.
fn slow_tests() -> Result<()> {
    shell::run(&mut cargo_test(&["--tests", "--", "--ignored"]))
}

/// `cargo test` on the workspace, whose executables must have been built.
pub(crate) fn cargo_test(arguments: &[&str]) -> Command {
    let mut command = cargo(&["test", "--workspace", "--no-fail-fast"]);
    command.args(arguments).env("IBWATCH_ALL_BUILT", "1");
    command
}

pub(crate) fn run(arguments: &[String]) -> Result<()> {
    let suites = match arguments {
        [] => QUICK.to_vec(),
        [flag] if flag == "--all" => [QUICK, SLOW].concat(),
        _ => bail!("usage: cargo xtask test [--all]"),
    };
    setup::run(&[])?;
    let mut failed = Vec::new();
    for (name, suite) in suites {
        let start = Instant::now();
        match suite() {
            Ok(()) => eprintln!("{name}: passed in {:.0?}", start.elapsed()),
            Err(error) => {
                eprintln!("{name}: {error:#}");
                failed.push(name);
            }
        }
    }
    ensure!(
        failed.is_empty(),
        "these suites failed: {}",
        failed.join(", ")
    );
    Ok(())
}
