//! `ibwatch reachable`: whether the SA has a path to each target.

use std::time::Instant;

use ibwatch_client::{Pkey, Reachability, Status, Target};
use sa_core::limits::REQUESTS_PER_SECOND;

use super::answers::print_states;
use crate::args::{FabricArgs, Remote, TargetArgs};
use crate::failure::{Exit, Failure, Result};
use crate::output::Tone;
use crate::program::command_line;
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

pub(super) fn run(args: Args) -> Result<Exit> {
    args.fabric.require_queries("reachable")?;
    let shutdown = Shutdown::install(Purpose::Answer)?;
    let targets = args.targets.load_ports()?;
    let session = Session::open(&args.fabric, &shutdown)?;
    let start = Instant::now();
    let answers = session.reachable_all(&targets, args.pkey, session.timeout)?;
    let timed_out = start.elapsed() >= session.timeout;

    print_states(&session, args.json, &targets, &answers, tone_of)?;

    // An unknown answer takes precedence, so that status 1 never means a port that may be alive.
    match answers
        .iter()
        .position(|&state| state == Reachability::Unknown)
    {
        Some(_) if timed_out => Err(why_late(&session, &answers)),
        Some(at) => Err(why_unknown(session.source.as_ref(), &targets[at])),
        None if answers.contains(&Reachability::Unreachable) => Ok(Exit::No),
        None => Ok(Exit::Success),
    }
}

fn tone_of(state: Reachability) -> Tone {
    match state {
        Reachability::Reachable => Tone::Good,
        Reachability::Unreachable => Tone::Bad,
        Reachability::Unknown => Tone::Doubtful,
    }
}

/// The SA is not at fault if it was answering, and the list was too long for the request budget.
fn why_late(session: &Session, answers: &[Reachability]) -> Failure {
    let is_known = |answer: &&Reachability| **answer != Reachability::Unknown;
    let (answered, millis) = (
        answers.iter().filter(is_known).count(),
        session.timeout.as_millis(),
    );
    let stalled = |status: Status| status.ports.iter().any(|port| port.stall.is_some());
    if answered == 0 || session.status().is_ok_and(stalled) {
        return session.timeout_failure();
    }
    Failure::cannot_tell(format!("only {answered} of {} targets were answered within {millis} ms", answers.len()))
        .hint(format!("the SA is asked about at most {REQUESTS_PER_SECOND} ports a second; allow longer with --timeout"))
}

fn why_unknown(source: Option<&Remote>, target: &Target) -> Failure {
    let (who, hint) = match (source, target) {
        (Some(Remote::Unix(_)), _) => (
            "the daemon cannot",
            "it knows no such name, or its own source cannot query the SA; try `nodes` or `wait`".into(),
        ),
        (Some(_), _) => (
            "the DPU agent cannot",
            "it knows no such name, has no answer from the SA, or is too old to take queries; try `nodes` or `wait`".into(),
        ),
        (None, Target::Name(name)) => {
            return Failure::cannot_tell(format!("no port is named '{name}'")).hint(format!(
                "the SA forgets the name of a port that is down, so ask by GUID; {} lists the rest",
                command_line("nodes")
            ));
        }
        (None, _) => ("the SA would not", format!("look for the cause with {}", command_line("doctor"))),
    };
    Failure::cannot_tell(format!("{who} say whether '{target}' is reachable")).hint(hint)
}
