//! `ibwatch` without the daemon, the journal and NATS.

use std::process::ExitCode;

use ibwatch_lite::cli;
use ibwatch_lite::program::Program;

/// The service commands of this executable: none.
#[derive(Debug, clap::Subcommand)]
enum NoService {}

fn main() -> ExitCode {
    cli::main(Program::LITE, |command: NoService| match command {})
}
