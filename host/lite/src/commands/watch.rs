//! `ibwatch watch`: events as they happen.

use std::cell::LazyCell;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use ibwatch_client::{Error, Interest, Kind, Message, Target, Topic, Traps};
use ibwatch_insight::Expectations;

use crate::args::{
    FabricArgs, HealthArgs, KindArgs, ProbeArgs, Remote, TargetArgs, TrapArgs, period,
};
use crate::describe::{EventLine, local_zone, print_event};
use crate::failure::{Exit, Failure, Result};
use crate::fold::Fold;
use crate::health::EventStream;
use crate::output::Output;
use crate::session::{Plan, Session};
use crate::shutdown::{Purpose, Shutdown};

/// The events that need the rates of the cables.
const FINDINGS: [&str; 2] = ["cable_degraded", "cable_restored"];
/// The trap of a port that has changed its rate without losing its link.
const RATE_CHANGED: Topic = Topic::Trap(144);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    targets: TargetArgs,
    /// Print one JSON object to a line
    #[arg(long)]
    pub(super) json: bool,
    /// On a terminal, show every event in full, as a pipe gets them, and fold no burst
    #[arg(long, short)]
    verbose: bool,
    #[command(flatten)]
    kinds: KindArgs,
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
    health: HealthArgs,
    #[command(flatten)]
    pub(super) fabric: FabricArgs,
}

pub(super) fn run(args: Args) -> Result<Exit> {
    print_until_closed(&args).map(|_| Exit::Success)
}

pub(super) fn print_until_closed(args: &Args) -> Result<Session> {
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
    let expectations = args.health.load()?;
    let mut plan = Plan::new(&args.fabric)?;
    plan.options.reconcile_every = args.reconcile;
    plan.options.after = args.after;
    let session = plan.or_daemon().open(&shutdown)?;
    let is_for_person = !args.json && !args.verbose && io::stdout().is_terminal();
    let has_incidents = interest.covers_fabric() && args.kinds.kinds.is_empty();
    let fold = is_for_person.then(|| Fold::new(has_incidents));
    let (interest, stream) = add_judgement(args, &session, interest, &targets, expectations)?;
    let registered = if args.snapshot {
        session.register_with_snapshot(interest)
    } else {
        session.register(interest)
    };
    if !matches!(registered, Err(Error::Closed)) {
        registered?;
        print_events(&session, stream, fold, unchecked, args)?;
    }
    Ok(session)
}

/// What to register, and the stream to read, which judges the fabric unless the source does.
fn add_judgement(
    args: &Args,
    session: &Session,
    shown: Interest,
    targets: &[Target],
    expectations: Expectations,
) -> Result<(Interest, EventStream)> {
    let has_options = args.health.counters.is_some() || args.health.has_expectations();
    if has_options && session.source_judges() {
        return Err(Failure::bad_input(
            "the events of a daemon follow from its own counters, expectations and plan",
        )
        .hint("give --counters, --expect-* and --plan to the daemon that watches the fabric"));
    }
    let names_finding = FINDINGS.iter().any(|kind| args.kinds.lists(kind));
    // A watch of a few GUIDs must not make the SA send its tables unless it is asked to.
    let reads_tables = targets.is_empty()
        || args.probing.probe
        || targets
            .iter()
            .any(|it| matches!(it, Target::Name(_) | Target::Lid(_)));
    // Nor must it subscribe to more than `--trap` lists.
    let follows_rates = shown.has_link_traps() && args.traps.load()?.covers(RATE_CHANGED);
    let wants_rates = has_options || names_finding || reads_tables && follows_rates;
    if session.source_judges() || !(wants_rates || shown.covers_fabric()) {
        return Ok((shown.clone(), EventStream::new(shown, None)));
    }
    if !wants_rates {
        let stream = EventStream::new(shown.clone(), Some(expectations));
        return Ok((shown.with_cables(), stream));
    }
    // With targets, `--probe` asks only those.
    let reads_counters = args.probing.probe && targets.is_empty();
    let interest = args
        .health
        .apply(shown.clone(), reads_counters)
        .with_readings();
    let shown = match shown.has_link_traps() {
        true => shown,
        false => interest.clone(),
    };
    Ok((interest, EventStream::new(shown, Some(expectations))))
}

fn print_events(
    session: &Session,
    mut stream: EventStream,
    mut fold: Option<Fold>,
    mut unchecked: Vec<Target>,
    args: &Args,
) -> Result<()> {
    let mut out = Output::new();
    let zone = LazyCell::new(local_zone);
    let print = |out: &mut Output, lines: Vec<EventLine>| {
        lines.iter().try_for_each(|line| line.print(out, &zone))
    };
    loop {
        let due_at = fold.as_ref().and_then(Fold::due_at);
        let next = match (&mut fold, due_at) {
            (Some(fold), Some(due_at)) => {
                out.flush()?;
                let left = due_at.saturating_duration_since(Instant::now());
                let next = stream.wait(session, Some(left));
                if !matches!(next, Ok(Some(_))) {
                    print(&mut out, fold.finish())?;
                    out.flush()?;
                }
                match next {
                    Ok(None) | Err(Error::Closed) => continue,
                    next => next?,
                }
            }
            _ => stream.next_message(session, &mut out)?,
        };
        let Some(message) = next else { return Ok(()) };
        match message {
            Message::Event(event) => {
                if args.kinds.leaves_out(&event) {
                    KindArgs::note_left_out(&mut out, &zone, &event)?;
                } else if args.json {
                    out.json(&event)?;
                } else if let Some(fold) = &mut fold {
                    print(&mut out, fold.push(Instant::now(), &event))?;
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
}

fn has_any(traps: &Traps, numbers: [u16; 2]) -> bool {
    numbers
        .into_iter()
        .any(|number| traps.covers(Topic::Trap(number)))
}
