//! `ibwatch forget`: retires ports from the daemon's roster and metrics.

use std::path::PathBuf;

use crate::args::StateArgs;
use crate::error::Result;
use ibwatch_lite::args::TargetArgs;
use ibwatch_lite::describe::peer;
use ibwatch_lite::failure::Exit;
use ibwatch_lite::output::Output;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    targets: TargetArgs,
    #[command(flatten)]
    state: StateArgs,
    /// Ask the daemon that listens here, and not the one of the state folder
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Print one JSON object to a line
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: Args) -> Result<Exit> {
    let targets = args.targets.load_ports()?;
    let ports = match &args.socket {
        Some(path) => ibwatch_client::socket::forget(path, &targets)?,
        None => ibwatch_daemon::forget(&args.state.dir(), &targets)?,
    };
    let mut out = Output::new();
    for port in &ports {
        match args.json {
            true => out.json(port)?,
            false => out.line(format_args!("forgot {}", peer(port)))?,
        }
    }
    out.flush()?;
    Ok(Exit::Success)
}
