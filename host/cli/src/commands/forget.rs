//! `ibwatch forget`: retires ports from the daemon's roster and metrics.

use crate::error::Result;
use crate::journal::ChangeArgs;
use ibwatch_lite::args::TargetArgs;
use ibwatch_lite::describe::peer;
use ibwatch_lite::failure::Exit;
use ibwatch_lite::output::Output;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    targets: TargetArgs,
    #[command(flatten)]
    daemon: ChangeArgs,
    /// Print one JSON object to a line
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: Args) -> Result<Exit> {
    let targets = args.targets.load_ports()?;
    let ports = args.daemon.load()?.access(
        |dir| ibwatch_daemon::forget(dir, &targets),
        |socket| Ok(ibwatch_client::socket::forget(socket, &targets)?),
    )?;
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
