//! The Arm builds: building them, checking their sizes, and running them under emulation.

mod arm_linux;
mod budget;
mod conda;
pub(crate) mod glibc;
mod rust;

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, bail};

pub(crate) use arm_linux::ArmLinux;
pub(crate) use glibc::OldGlibc;

use crate::setup;
use crate::shell::{self, cargo};

const IMAGE: &[&str] = &["--package=ibwatch-dpu-bare-metal", "--features=image"];
const EMULATED: &[&str] = &[
    "--package=ibwatch-e2e",
    "--features=emulated",
    "--test=emulated",
];

pub(crate) fn run(arguments: &[String]) -> Result<()> {
    match arguments {
        [] => build(),
        [flag] if flag == "--test" => test(),
        _ => bail!("usage: cargo xtask cross [--test]"),
    }
}

/// Runs a Cargo command for this machine, with the glibc and the flags of the packages.
pub(crate) fn portable(arguments: &[String]) -> Result<()> {
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    if arguments.first().is_none_or(|word| word.starts_with('-')) {
        bail!("usage: cargo xtask portable build|install [CARGO'S OPTIONS]");
    }
    setup::install(setup::BUILD)?;
    shell::run(&mut OldGlibc::native()?.cargo(&[], &arguments))
}

fn build() -> Result<()> {
    let arm = ArmLinux::prepare()?;
    build_agents(&arm)?;
    shell::run(&mut arm.cargo(&["build", "--release", "--package=ibwatch"]))?;
    let size = budget::stripped_size(&ArmLinux::output("release").join("ibwatch"))?;
    println!("ibwatch for aarch64: {} kB stripped", size.div_ceil(1000));
    shell::run(emulated_tests()?.arg("memory::"))
}

/// Checks the budgets, and runs every build under emulation.
pub(crate) fn test() -> Result<()> {
    let arm = ArmLinux::prepare()?;
    let image = build_agents(&arm)?;
    // Optimising these would take minutes, and they have no budget.
    shell::run(&mut arm.cargo(&["build", "-pibwatch", "-pibwatch-lab-verbs"]))?;
    shell::run(&mut arm.cargo(&["test", "--package=sa-core", "--tests"]))?;
    let (debug, release) = (ArmLinux::output("debug"), ArmLinux::output("release"));
    shell::run(
        emulated_tests()?
            .env("BARE_METAL_IMAGE", image)
            .env("ARM_AGENT", release.join("ibwatch-dpu"))
            .env("ARM_IBWATCH", debug.join("ibwatch"))
            .env("ARM_STAND_IN", debug.join("libibwatch_lab_verbs.so"))
            .env("ARM_LIBRARIES", arm.libraries())
            .env("ARM_C_LIBRARY", arm_linux::C_LIBRARY),
    )
}

/// Builds the agent for this machine, where its memory is measured, and returns the tests' command.
fn emulated_tests() -> Result<Command> {
    shell::run(&mut cargo(&["build", "--release", "--package=ibwatch-dpu"]))?;
    let mut tests = cargo(&["test"]);
    tests.args(EMULATED).args(["--", "--nocapture"]);
    tests.env("NATIVE_AGENT", target_dir().join("release/ibwatch-dpu"));
    Ok(tests)
}

/// Builds the agent for every target, and checks its budgets. Returns the bare-metal image.
fn build_agents(arm: &ArmLinux) -> Result<PathBuf> {
    let check = [
        "check",
        "--profile=firmware",
        "-psa-core",
        "-pdpu-firmware",
        "--features=sa-core/defmt",
    ];
    shell::run(&mut rust::CORTEX_M.cargo(&check)?)?;
    shell::run(&mut image("build")?)?;
    shell::run(&mut arm.cargo(&["build", "--release", "--package=ibwatch-dpu"]))?;

    let image = target_dir()
        .join(rust::BARE_METAL.triple)
        .join("firmware/ibwatch-dpu-image");
    budget::check_image(&image)?;
    budget::check_agent(&ArmLinux::output("release").join("ibwatch-dpu"))?;
    Ok(image)
}

/// Runs clippy on what a build for this machine leaves out.
pub(crate) fn lint() -> Result<()> {
    shell::run(image("clippy")?.args(["--", "--deny=warnings"]))?;
    shell::run(
        cargo(&["clippy"])
            .args(EMULATED)
            .args(["--", "--deny=warnings"]),
    )
}

fn image(subcommand: &str) -> Result<Command> {
    let mut cargo = rust::BARE_METAL.cargo(&[subcommand, "--profile=firmware"])?;
    // defmt leaves out every message below this level at compile time.
    cargo.args(IMAGE).env("DEFMT_LOG", "info");
    Ok(cargo)
}

/// Cargo for another target. `arguments` begins with the subcommand.
fn cargo_for(target: &str, rust_flags: &[String], arguments: &[&str]) -> Command {
    let (subcommand, rest) = arguments.split_at(1);
    let mut cargo = cargo(subcommand);
    cargo.args(["--target", target]).args(rest);
    // With `--target` these reach neither build scripts nor macros.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", rust_flags.join("\x1f"));
    cargo.env("CARGO_ENCODED_RUSTDOCFLAGS", rust_flags.join("\x1f"));
    cargo
}

/// Cargo's target folder.
pub(crate) fn target_dir() -> PathBuf {
    shell::root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Where toolchains and sysroots are kept.
fn toolchain_dir() -> PathBuf {
    target_dir().join("cross")
}
