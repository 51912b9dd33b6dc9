//! `ibwatch links`: one row for each cable, or a map of the switches' ports.

mod map;
mod rows;
mod switches;

use ibwatch_insight::Link;

use crate::args::TargetArgs;
use crate::describe::counted;
use crate::failure::{Exit, Failure, Result, note};
use crate::health::{Counters, Reading, ReadingArgs};
use crate::output::Output;
use crate::program::command_line;
use crate::shutdown::{Purpose, Shutdown};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    targets: TargetArgs,
    /// Only the cables that have a problem
    #[arg(long)]
    problems: bool,
    /// Draw a line for each switch, with a character for each port
    #[arg(long, conflicts_with = "json")]
    map: bool,
    /// Print one JSON object to a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: ReadingArgs,
}

pub(super) fn run(args: Args) -> Result<Exit> {
    let shutdown = Shutdown::install(Purpose::Answer)?;
    let targets = args.targets.load_any_ports()?;
    let (expectations, plan) = (args.reading.health.load()?, args.reading.plan()?);
    let mut reading = Reading::start(
        &args.reading,
        plan,
        expectations,
        Counters::Totals,
        &shutdown,
    )?;
    let blind = reading.finish()?;
    let health = reading.watch.health();
    let is_shown = |link: &Link| !args.problems || !link.problems.is_empty();
    let mut links = health.links(&targets).filter(is_shown);

    let mut out = Output::new();
    if args.json {
        let simulated = reading.watch.session().is_simulated();
        links.try_for_each(|link| out.json_row(&rows::Row::new(&link), simulated))?;
    } else if args.map {
        map::print(&mut out, &health, &mut links)?;
    } else {
        rows::print_table(&mut out, &health, &mut links)?;
    }
    out.flush()?;

    if let Some(blind) = blind {
        return Err(blind);
    }
    if let Some(partial) = reading.partial_view() {
        partial.warn();
    }
    if let count @ 1.. = health.problems_without_links(&targets) {
        note(format!(
            "no row for {} whose missing cables are not known; see {}, or give --plan",
            counted(count as u32, "problem"),
            command_line("status")
        ));
    }
    let unmatched = match &targets[..] {
        [] => Vec::new(),
        targets => health.report(targets).unmatched,
    };
    for target in &unmatched {
        Failure::cannot_tell(format!("no port matches '{target}'")).warn();
    }
    Ok(match unmatched.is_empty() {
        true => Exit::Success,
        false => Exit::No,
    })
}
