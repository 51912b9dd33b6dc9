//! `ibwatch watch`: events as they happen.

use std::cell::LazyCell;
use std::time::Duration;

use ibwatch_client::{Error, Interest, Kind, Message, Target, Topic, Traps};

use crate::args::{FabricArgs, ProbeArgs, Remote, TargetArgs, TrapArgs, period};
use crate::describe::{local_zone, print_event};
use crate::failure::{Exit, Failure, Result};
use crate::incidents::IncidentStream;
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
    /// With --from unix:, begin with the events after this journal_seq
    #[arg(long, value_name = "SEQ")]
    after: Option<u64>,
    #[command(flatten)]
    traps: TrapArgs,
    /// Report ports that offer SRP storage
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
    if args.after.is_some() && !matches!(args.fabric.from, Some(Remote::Unix(_))) {
        return Err(
            Failure::bad_input("--after needs a daemon's journal").hint("add --from unix:PATH")
        );
    }
    let (targets, traps) = (args.targets.load()?, args.traps.load()?);
    let mut interest = Interest::traps(traps.clone()).narrow(&targets)?;
    let needs_no_trap =
        args.snapshot || args.srp || args.probing.probe || args.probing.heartbeat.is_some();
    let is_covered = |target: &&Target| match target {
        Target::Group(_) => has_any(&traps, [66, 67]),
        _ => needs_no_trap || has_any(&traps, [64, 65]),
    };
    let (covered, uncovered): (Vec<_>, Vec<_>) = targets.iter().partition(is_covered);
    if let Some(target) = uncovered.first() {
        Failure::cannot_tell(format!("none of these traps reports '{target}'"))
            .hint("ports come with traps 64 and 65, and groups with 66 and 67")
            .warn();
    }
    let unchecked = covered.into_iter().cloned().collect();
    if args.srp {
        interest = interest.with_srp_targets();
    }
    interest = args.probing.apply(interest, &targets)?;
    let mut plan = Plan::new(&args.fabric)?;
    plan.options.reconcile_every = args.reconcile;
    plan.options.after = args.after;
    let session = plan.or_daemon().open(&shutdown)?;
    let mut incidents = None;
    if interest.covers_fabric()
        && !session
            .source
            .as_ref()
            .is_some_and(Remote::reports_incidents)
    {
        (interest, incidents) = (interest.with_cables(), Some(IncidentStream::new()));
    }
    let registered = if args.snapshot {
        session.register_with_snapshot(interest)
    } else {
        session.register(interest)
    };
    if !matches!(registered, Err(Error::Closed)) {
        registered?;
        print_events(&session, incidents, unchecked, args.json)?;
    }
    Ok(Exit::Success)
}

fn print_events(
    session: &Session,
    mut incidents: Option<IncidentStream>,
    mut unchecked: Vec<Target>,
    json: bool,
) -> Result<()> {
    let mut out = Output::new();
    let zone = LazyCell::new(local_zone);
    let mut next = |out: &mut Output| match &mut incidents {
        Some(incidents) => incidents.next_message(session, out),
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
                    session.warn_of_unmatched(&mut unchecked);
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

fn has_any(traps: &Traps, numbers: [u16; 2]) -> bool {
    numbers
        .into_iter()
        .any(|number| traps.covers(Topic::Trap(number)))
}
