//! Set-up, tests and checks: `cargo xtask help`.

mod bench;
mod compat;
mod cross;
mod demo;
mod dist;
mod fuzz;
mod lint;
mod python;
mod setup;
mod shell;
mod simulate;
mod soak;
mod test;

use std::env;
use std::process::ExitCode;

use anyhow::{Result, bail};

struct Task {
    name: &'static str,
    about: &'static str,
    run: fn(&[String]) -> Result<()>,
}

const TASKS: &[Task] = &[
    Task {
        name: "demo",
        about: "Install what the build needs, and tour a simulated fabric",
        run: demo::run,
    },
    Task {
        name: "test",
        about: "Install what the tests need, and run them; --all adds the slow suites",
        run: test::run,
    },
    Task {
        name: "lint",
        about: "Check formatting, clippy, the documentation and the Python",
        run: lint::run,
    },
    Task {
        name: "compat",
        about: "Check today's code against each release: all checks, or those named; or `freeze VERSION`",
        run: compat::run,
    },
    Task {
        name: "python",
        about: "Build the Python wheel, install it into an empty environment, and run pytest with ARGUMENTS",
        run: python::run,
    },
    Task {
        name: "bench",
        about: "Measure a release build against its targets; --help lists the subjects",
        run: bench::run,
    },
    Task {
        name: "simulate",
        about: "Run 100,000 seeded fault schedules, or those of SEED or FIRST..END",
        run: simulate::run,
    },
    Task {
        name: "conform",
        about: "Read 100,000 fault schedules through every relay, or those of SEED or FIRST..END",
        run: simulate::conform,
    },
    Task {
        name: "soak",
        about: "Run daemons and readers through random faults, for twenty minutes or MINUTES [SEED]",
        run: soak::run,
    },
    Task {
        name: "fuzz",
        about: "Fuzz the core and the parsers: each fuzzer or those named, for ten minutes or SECONDS",
        run: fuzz::run,
    },
    Task {
        name: "cross",
        about: "Build for Arm and bare metal, and print the sizes; --test runs the builds too",
        run: cross::run,
    },
    Task {
        name: "dist",
        about: "Build the .deb files, RPMs and tarballs; --help lists the options",
        run: dist::run,
    },
    Task {
        name: "portable",
        about: "Run `cargo build` or `cargo install` against glibc 2.28, as for the packages",
        run: cross::portable,
    },
    Task {
        name: "setup",
        about: "Install missing libraries and tools, and never a service",
        run: setup::run,
    },
];

fn usage() -> String {
    let tasks = TASKS
        .iter()
        .map(|task| format!("\n  {:10}{}", task.name, task.about));
    format!("Usage: cargo xtask TASK\n{}", tasks.collect::<String>())
}

fn dispatch(arguments: &[String]) -> Result<()> {
    let is_help = |word: &String| ["help", "--help", "-h"].contains(&word.as_str());
    let Some((name, rest)) = arguments.split_first().filter(|(name, _)| !is_help(name)) else {
        println!("{}", usage());
        return Ok(());
    };
    match TASKS.iter().find(|task| task.name == name) {
        Some(task) => (task.run)(rest),
        None => bail!("there is no task `{name}`\n\n{}", usage()),
    }
}

fn main() -> ExitCode {
    match dispatch(&env::args().skip(1).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
