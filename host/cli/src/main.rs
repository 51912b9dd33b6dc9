//! Tells you at once when a port of an InfiniBand or Omni-Path fabric dies or returns.

mod args;
mod capture;
mod causes;
mod commands;
mod describe;
mod failure;
mod files;
mod output;
mod review;
mod session;
mod shutdown;

use std::process::ExitCode;

fn main() -> ExitCode {
    let outcome = args::parse().and_then(commands::Command::run);
    outcome.unwrap_or_else(|failure| failure.report()).into()
}
