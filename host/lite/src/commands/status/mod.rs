//! `ibwatch status`: what is wrong now.

mod local;
mod text;

use std::path::Path;
use std::time::Duration;

use ibwatch_client::{Target, socket};
use ibwatch_insight::{Health, Report, Verdict};

use self::local::ThisHost;
use crate::args::TargetArgs;
use crate::failure::{Exit, Failure, Result, note};
use crate::health::{Counters, Reading, ReadingArgs};
use crate::output::Output;
use crate::program::command_line;
use crate::shutdown::{Purpose, Shutdown};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    targets: TargetArgs,
    /// Only this host, found by its own ports or else by its name
    #[arg(long, conflicts_with_all = ["targets", "targets_file"])]
    local: bool,
    /// Print one line of at most 80 characters, for a prolog or a health check
    #[arg(long, conflicts_with = "json")]
    brief: bool,
    /// Give each host that is down a line of its own
    #[arg(short, long)]
    verbose: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: ReadingArgs,
}

/// A report, and what its reader must know about its source.
#[derive(Debug, Default)]
struct Answer {
    report: Report,
    /// Why the fabric, or a part of it, cannot be seen.
    blind: Option<Failure>,
    simulated: bool,
    /// Whether the source has watched the problems begin.
    has_history: bool,
}

/// Gives the answer for some targets; `None` if this source cannot be asked in this way.
type Ask<'a> = &'a dyn Fn(&[Target]) -> Result<Option<Answer>>;

/// What the command is about.
enum Subject {
    Targets(Vec<Target>),
    Local(ThisHost),
}

impl Subject {
    fn answer(&self, ask: Ask<'_>) -> Result<Option<Answer>> {
        match self {
            Self::Targets(targets) => ask(targets),
            Self::Local(host) => host.answer(ask),
        }
    }
}

pub(super) fn run(args: Args) -> Result<Exit> {
    let shutdown = Shutdown::install(Purpose::Answer)?;
    let mut out = Output::new();
    let answer = match find_answer(&args, &shutdown) {
        Ok(answer) => answer,
        Err(bad_input) => {
            if args.brief {
                out.line(text::one_line("unknown", &bad_input.message, ""))?;
                out.flush()?;
            }
            return Err(bad_input);
        }
    };
    if args.json {
        out.json_row(&answer.report, answer.simulated)?;
    } else if args.brief {
        out.line(text::brief(&answer))?;
    } else {
        text::print(&mut out, &answer, args.verbose)?;
    }
    out.flush()?;
    Ok(explain(&answer))
}

/// Prints a report as the command does.
pub(super) fn print_report(out: &mut Output, report: Report) -> Result<()> {
    let answer = Answer {
        report,
        ..Answer::default()
    };
    text::print(out, &answer, false)
}

/// Only bad input is an error. A source that cannot be reached gives an answer too.
fn find_answer(args: &Args, shutdown: &Shutdown) -> Result<Answer> {
    let mut subject = match args.local {
        true => Subject::Local(ThisHost::find(&args.reading.fabric)),
        false => Subject::Targets(args.targets.load_any_ports()?),
    };
    let mut answer = match ask_source(&args.reading, &mut subject, shutdown) {
        Ok(answer) => answer,
        Err(failure) if failure.exit == Exit::BadInput => return Err(failure),
        Err(failure) => Answer {
            blind: Some(failure),
            ..Answer::default()
        },
    };
    if let Subject::Local(host) = &subject {
        host.add_own_problem(&mut answer.report);
    }
    Ok(answer)
}

fn ask_source(args: &ReadingArgs, subject: &mut Subject, shutdown: &Shutdown) -> Result<Answer> {
    let expectations = args.health.load()?;
    let mut plan = args.plan()?;
    // An adapter that has vanished from this machine is not among the ports that it can list.
    let whole_hosts = matches!(subject, Subject::Local(_));
    if let Some(path) = plan.first_socket().filter(|_| args.accepts_verdict()) {
        match subject.answer(&|targets| ask_daemon(&path, targets, whole_hosts, plan.timeout)) {
            Ok(Some(answer)) => {
                if answer.simulated {
                    note("this fabric is simulated");
                }
                return Ok(answer);
            }
            Ok(None) => {}
            Err(no_daemon) if args.fabric.from.is_none() => {
                no_daemon.warn();
                plan = plan.without_daemon();
            }
            Err(no_daemon) => return Err(no_daemon),
        }
    }

    let mut reading = Reading::start(args, plan, expectations, Counters::Rises, shutdown)?;
    let session = reading.watch.session();
    if let Subject::Local(host) = subject
        && session.source.is_none()
    {
        if session.simulated {
            *host = ThisHost::simulated(session)?;
        }
        if host.has_no_link() {
            return Ok(Answer {
                blind: Some(Failure::cannot_tell("no port of this host has a link")),
                simulated: session.simulated,
                ..Answer::default()
            });
        }
    }
    let mut blind = reading.finish()?;
    if matches!(subject, Subject::Targets(targets) if targets.is_empty()) {
        blind = blind.or_else(|| reading.partial_view());
    }
    let health = reading.watch.health();
    let answer =
        subject.answer(&|targets| Ok(Some(judged(&reading, &health, targets, whole_hosts))))?;
    let mut answer = answer.unwrap_or_default();
    if blind.is_some() && answer.report.state == Verdict::Healthy {
        answer.report.state = Verdict::Unknown;
    }
    Ok(Answer { blind, ..answer })
}

fn judged(reading: &Reading<'_>, health: &Health, targets: &[Target], whole_hosts: bool) -> Answer {
    let session = reading.watch.session();
    let mut report = match whole_hosts {
        true => health.report_of_hosts(targets),
        false => health.report(targets),
    };
    if !reading.watch.is_synced() {
        (report.state, report.synced) = (Verdict::Unknown, false);
    }
    Answer {
        report,
        blind: None,
        simulated: session.is_simulated(),
        has_history: session.source_judges_health() == Some(true),
    }
}

fn ask_daemon(
    path: &Path,
    targets: &[Target],
    whole_hosts: bool,
    timeout: Duration,
) -> Result<Option<Answer>> {
    let Some(answer) = socket::status::<Report>(path, targets, whole_hosts, timeout)? else {
        return Ok(None);
    };
    let report = answer.report;
    let blind = match answer.trouble {
        Some(trouble) if !report.synced => {
            Some(Failure::cannot_tell(trouble.message).hint(trouble.remedy))
        }
        _ if !report.synced => Some(
            Failure::cannot_tell("the daemon is not synced with the SA")
                .hint("`ibwatch log --event gap` shows since when, and why"),
        ),
        _ if report.restricted => Some(
            Failure::cannot_tell("the SA withholds its tables from the daemon")
                .hint("give the daemon the SA key, with smkey_file"),
        ),
        _ => None,
    };
    Ok(Some(Answer {
        report,
        blind,
        simulated: answer.simulated,
        has_history: true,
    }))
}

/// Says on standard error what limits the answer, and gives the exit status.
fn explain(Answer { report, blind, .. }: &Answer) -> Exit {
    if report.synced {
        for target in &report.unmatched {
            Failure::cannot_tell(format!("no port matches '{target}'"))
                .hint(format!(
                    "the SA forgets the name of a port that is down; {} lists what there is",
                    command_line("nodes")
                ))
                .warn();
        }
    }
    match (report.state, blind) {
        (Verdict::Unknown, Some(blind)) => return blind.report(),
        (_, Some(blind)) => blind.warn(),
        _ => {}
    }
    match report.state {
        Verdict::Healthy => Exit::Success,
        Verdict::Problem if report.unmatched.is_empty() || !report.synced => Exit::No,
        _ => Exit::CannotTell,
    }
}
