//! Reports what is wrong in an InfiniBand or Omni-Path fabric, and at once when a port dies.
//!
//! The fabric commands are those of `ibwatch-lite`. This package adds the daemon, the commands
//! that read its journal, and NATS.

mod args;
mod commands;
mod config;
mod error;
mod journal;
#[cfg_attr(not(feature = "nats"), path = "no_nats.rs")]
mod nats;
mod report;
mod review;
mod time;

use std::process::ExitCode;

use ibwatch_lite::cli;
use ibwatch_lite::program::Program;

const IBWATCH: Program = Program {
    name: "ibwatch",
    nats: Some(nats::opener),
    report: Some(report::create),
};

fn main() -> ExitCode {
    cli::main(IBWATCH, |command: commands::Command| Ok(command.run()?))
}
