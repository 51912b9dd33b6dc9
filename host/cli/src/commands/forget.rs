//! `ibwatch forget`: retires ports from the daemon's roster and metrics.

use crate::args::ChangeArgs;
use crate::error::Result;
use ibwatch_lite::describe::peer;
use ibwatch_lite::failure::Exit;
use ibwatch_lite::output::Output;

pub(super) fn run(args: ChangeArgs) -> Result<Exit> {
    let targets = args.targets.load_ports()?;
    let ports = args.journal()?.access(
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
