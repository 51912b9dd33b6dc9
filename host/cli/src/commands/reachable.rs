//! `ibwatch reachable`: whether the SA has a path to each target.

use std::time::Instant;

use ibwatch_client::{Pkey, Reachability, Target};
use serde::Serialize;

use crate::args::{FabricArgs, TargetArgs};
use crate::failure::{Exit, Failure, Result};
use crate::output::{Output, Tone};
use crate::session::Session;
use crate::shutdown::{Purpose, Shutdown};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    targets: TargetArgs,
    /// Ask for a path within this partition
    #[arg(long, value_name = "P")]
    pkey: Option<Pkey>,
    /// Print one JSON object to a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    fabric: FabricArgs,
}

#[derive(Serialize)]
struct Row {
    target: String,
    state: Reachability,
}

pub(super) fn run(args: Args) -> Result<Exit> {
    let shutdown = Shutdown::install(Purpose::Answer)?;
    let targets = args.targets.load_ports()?;
    let session = Session::open(&args.fabric, &shutdown)?;
    let start = Instant::now();
    let answers = session.reachable_all(&targets, args.pkey, session.timeout)?;
    let timed_out = start.elapsed() >= session.timeout;

    let mut out = Output::new();
    for (target, &state) in targets.iter().zip(&answers) {
        if args.json {
            out.json_row(
                &Row {
                    target: target.to_string(),
                    state,
                },
                session.simulated,
            )?;
        } else {
            let tone = match state {
                Reachability::Reachable => Tone::Good,
                Reachability::Unreachable => Tone::Bad,
                Reachability::Unknown => Tone::Doubtful,
            };
            out.line(format_args!("{target}: {}", out.paint(tone, state)))?;
        }
    }
    out.flush()?;

    // Doubt outranks a no, so that status 1 never stands for a port that may be alive.
    match answers
        .iter()
        .position(|&state| state == Reachability::Unknown)
    {
        Some(at) => Err(if timed_out {
            session.silence()
        } else {
            why_unknown(&targets[at])
        }),
        None if answers.contains(&Reachability::Unreachable) => Ok(Exit::No),
        None => Ok(Exit::Success),
    }
}

fn why_unknown(target: &Target) -> Failure {
    match target {
        Target::Name(name) => Failure::cannot_tell(format!("no port is named '{name}'"))
            .hint("the SA forgets the name of a port that is down, so ask by GUID; `ibwatch nodes` lists the rest"),
        _ => Failure::cannot_tell(format!("the SA would not say whether '{target}' is reachable"))
            .hint("look for the cause with `ibwatch doctor`"),
    }
}
