//! The Arm builds: making them, weighing them, and running them under emulation.

mod arm_linux;
mod budget;
mod rust;

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, bail};

pub(crate) use arm_linux::ArmLinux;

use crate::shell::{self, cargo};

const IMAGE: &[&str] = &["--package=ibwatch-dpu-bare-metal", "--features=image"];

pub(crate) fn run(arguments: &[String]) -> Result<()> {
    match arguments {
        [] => build(),
        _ => bail!("usage: cargo xtask cross [--test]"),
    }
}

fn build() -> Result<()> {
    let arm = ArmLinux::prepare()?;
    build_agents(&arm)?;
    Ok(())
}

/// Builds the agent for every target, and checks its budgets. Returns the bare-metal image.
fn build_agents(arm: &ArmLinux) -> Result<PathBuf> {
    let check = [
        "check",
        "--release",
        "-psa-core",
        "-pdpu-firmware",
        "--features=sa-core/defmt",
    ];
    shell::run(&mut rust::CORTEX_M.cargo(&check)?)?;
    shell::run(&mut image("build")?)?;
    shell::run(&mut arm.cargo(&["build", "--release", "--package=ibwatch-dpu"]))?;

    let image = target_dir()
        .join(rust::BARE_METAL.triple)
        .join("release/ibwatch-dpu-image");
    budget::check_image(&image)?;
    budget::check_agent(&ArmLinux::output("release").join("ibwatch-dpu"))?;
    Ok(image)
}

/// Runs clippy on what a build for this machine leaves out.
pub(crate) fn lint() -> Result<()> {
    shell::run(image("clippy")?.args(["--", "--deny=warnings"]))
}

fn image(subcommand: &str) -> Result<Command> {
    let mut cargo = rust::BARE_METAL.cargo(&[subcommand, "--release"])?;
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
fn shelf() -> PathBuf {
    target_dir().join("cross")
}
