//! `ibwatch watch`: events as they happen.

use std::cell::LazyCell;
use std::time::Duration;

use ibwatch_client::{Error, Interest, Kind, Message, State, Target};

use crate::args::{FabricArgs, ProbeArgs, TargetArgs, TrapArgs, period};
use crate::causes::Causes;
use crate::describe::{local_zone, print_event};
use crate::failure::{Exit, Failure, Result};
use crate::output::Output;
use crate::session::{Plan, Session};
use crate::shutdown::{Purpose, Shutdown};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    targets: TargetArgs,
    /// Print one JSON object to a line
    #[arg(long)]
    json: bool,
    /// Begin with the state of each known port
    #[arg(long)]
    snapshot: bool,
    /// With --from, begin with the events after this journal_seq
    #[arg(long, value_name = "SEQ", requires = "from")]
    after: Option<u64>,
    #[command(flatten)]
    traps: TrapArgs,
    /// Tell of ports that offer SRP storage
    #[arg(long)]
    srp: bool,
    #[command(flatten)]
    pub(super) probing: ProbeArgs,
    /// Compare the roster with the SA this often [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = period)]
    reconcile: Option<Duration>,
    #[command(flatten)]
    pub(super) fabric: FabricArgs,
}

pub(super) fn run(args: Args) -> Result<Exit> {
    let shutdown = Shutdown::install(Purpose::Stream)?;
    let targets = args.targets.load()?;
    let mut interest = Interest::traps(args.traps.load()?).narrow(&targets)?;
    if args.srp {
        interest = interest.with_srp_targets();
    }
    interest = args.probing.apply(interest, &targets)?;
    // A daemon tells its own incidents, and an agent tells no cables.
    let mut causes = None;
    if interest.covers_fabric() && args.fabric.from.is_none() {
        (interest, causes) = (interest.with_cables(), Some(Causes::new()));
    }
    let mut plan = Plan::new(&args.fabric)?;
    plan.options.reconcile_every = args.reconcile;
    plan.options.after = args.after;
    let session = plan.open(&shutdown)?;
    let registered = if args.snapshot {
        session.register_with_snapshot(interest)
    } else {
        session.register(interest)
    };
    if !matches!(registered, Err(Error::Closed)) {
        registered?;
        print_events(&session, causes, targets, args.json)?;
    }
    Ok(Exit::Success)
}

fn print_events(
    session: &Session,
    mut causes: Option<Causes>,
    mut unchecked: Vec<Target>,
    json: bool,
) -> Result<()> {
    let mut out = Output::new();
    let zone = LazyCell::new(local_zone);
    let mut next = |out: &mut Output| match &mut causes {
        Some(causes) => causes.next_message(session, out),
        None => session.next_message(out),
    };
    while let Some(message) = next(&mut out)? {
        match message {
            Message::Event(event) => {
                if json {
                    out.json(&event)?;
                } else {
                    print_event(&mut out, &zone, &event)?;
                }
                if matches!(event.kind, Kind::Synced { .. }) && !unchecked.is_empty() {
                    out.flush()?;
                    warn_of_unmatched(session, &mut unchecked);
                }
            }
            Message::Diagnostic(diagnostic) => {
                out.flush()?;
                Failure::from(&diagnostic).warn();
            }
            _ => {}
        }
    }
    Ok(())
}

/// A mistyped name would otherwise look like a host that never fails.
fn warn_of_unmatched(session: &Session, unchecked: &mut Vec<Target>) {
    if !session.status().is_ok_and(|status| status.synced) {
        return;
    }
    for target in unchecked.drain(..) {
        if matches!(target, Target::Name(_) | Target::Lid(_))
            && session.state(&target) == State::Unknown
        {
            Failure::cannot_tell(format!("no port matches '{target}' at present"))
                .hint("it is watched for in case it comes up; `ibwatch nodes` lists what there is")
                .warn();
        }
    }
}
