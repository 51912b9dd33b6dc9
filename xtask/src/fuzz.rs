//! Coverage-guided fuzzing of sa-core and of the input parsers, with libFuzzer on stable Rust.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::setup;
use crate::shell::{self, cargo};

/// The fuzzers are a workspace of their own, because only they link libFuzzer.
const MANIFEST: &str = "--manifest-path=sa-core/fuzz/Cargo.toml";
const TARGET_DIR: &str = "target/fuzz";

/// Each fuzzer, and the longest input worth giving it.
const CORE: &[(&str, u32)] = &[
    ("wire", 2100),
    ("rmpp", 512),
    ("client", 512),
    ("frames", 1200),
];

/// Those of the program `input`, in `tests/fuzz`.
const INPUT: &[(&str, u32)] = &[
    ("host-list", 600),
    ("targets", 600),
    ("name-map", 600),
    ("plan", 800),
    ("ibdiag", 200),
    ("times", 80),
    ("requests", 600),
];

/// The instrumentation that libFuzzer needs. The core has no `unsafe`, so it needs no sanitizer.
const RUSTFLAGS: &str = "--cfg fuzzing -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";

pub(crate) fn run(arguments: &[String]) -> Result<()> {
    let all = [CORE, INPUT].concat();
    let (mut chosen, mut seconds) = (Vec::new(), 600);
    for argument in arguments {
        match (
            all.iter().find(|(name, _)| name == argument),
            argument.parse(),
        ) {
            (Some(fuzzer), _) => chosen.push(*fuzzer),
            (None, Ok(number @ 1..)) => seconds = number,
            (None, _) => bail!(
                "`{argument}` is neither a fuzzer nor a number of seconds\n\
                 usage: cargo xtask fuzz [{}]... [SECONDS]",
                Vec::from_iter(all.iter().map(|(name, _)| *name)).join("|")
            ),
        }
    }
    fuzz(if chosen.is_empty() { &all } else { &chosen }, seconds)
}

/// Enough to show that every fuzzer builds and runs, and to catch a shallow bug.
pub(crate) fn smoke_test() -> Result<()> {
    fuzz(CORE, 15)?;
    fuzz(INPUT, 2)
}

pub(crate) fn lint() -> Result<()> {
    shell::run(&mut cargo(&[
        "fmt",
        MANIFEST,
        "-p=sa-core-fuzz",
        "-p=ibwatch-fuzz",
        "--check",
    ]))?;
    shell::run(in_workspace("clippy").args(["--no-default-features", "--", "--deny=warnings"]))
}

fn in_workspace(verb: &str) -> Command {
    cargo(&[verb, MANIFEST, "--workspace", "--target-dir", TARGET_DIR])
}

fn fuzz(fuzzers: &[(&str, u32)], seconds: u32) -> Result<()> {
    setup::install(&["g++"])?;
    // Naming the target keeps the instrumentation out of build scripts.
    let host = shell::output(Command::new("rustc").args(["--print", "host-tuple"]))?;
    let mut build = in_workspace("build");
    shell::run(
        build
            .args(["--release", "--target", host.trim()])
            .env("RUSTFLAGS", RUSTFLAGS),
    )?;

    let work = shell::root().join(TARGET_DIR);
    let programs = work.join(host.trim()).join("release");
    for &(name, max_len) in fuzzers {
        let is_input = INPUT.contains(&(name, max_len));
        let program = programs.join(if is_input { "input" } else { name });
        run_one(&program, &work, name, max_len, seconds)?;
    }
    Ok(())
}

fn run_one(program: &Path, work: &Path, name: &str, max_len: u32, seconds: u32) -> Result<()> {
    let (corpus, findings) = (work.join("corpus").join(name), work.join("findings"));
    for folder in [&corpus, &findings] {
        fs::create_dir_all(folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
    }
    let mut fuzzer = Command::new(program);
    fuzzer
        .args([
            "-verbosity=0",
            "-print_funcs=0",
            "-print_final_stats=1",
            "-timeout=60",
        ])
        .arg(format!("-max_total_time={seconds}"))
        .arg(format!("-max_len={max_len}"))
        .arg(format!("-artifact_prefix={}/{name}-", findings.display()))
        .arg(&corpus)
        .env("FUZZER", name)
        .env("FUZZ_CORPUS", &corpus);
    if matches!(name, "name-map" | "ibdiag") {
        // These parsers warn of most inputs. libFuzzer keeps its own copy of standard error.
        fuzzer.arg("-close_fd_mask=2");
    }
    eprintln!("Fuzzing {name} for {seconds} s");
    let output = fuzzer
        .output()
        .with_context(|| format!("cannot run {}", program.display()))?;
    let log = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{log}\nthe {name} fuzzer found a fault; the input is in {}, and `FUZZER={name} {} FILE` repeats it",
        findings.display(),
        program.display()
    );
    // The rest of a clean run's log is a long dictionary that is of no use here.
    log.lines()
        .filter_map(|line| line.strip_prefix("stat::"))
        .for_each(|stat| eprintln!("  {stat}"));
    Ok(())
}
