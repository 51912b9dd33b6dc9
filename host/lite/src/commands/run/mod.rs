//! `ibwatch run`: runs a command, and ends it when one of its peers is dead.

mod guard;
mod job;
mod peers;
mod processes;
mod signals;
mod terminal;
mod watcher;

use std::ffi::OsString;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, io, process, thread};

use ibwatch_client::Target;
use nix::sys::signal::Signal;
use rustix::process::{Resource, Rlimit, setrlimit};

use self::job::{Ending, Job, Outcome};
use self::peers::Peers;
use self::signals::Signals;
use self::watcher::{Findings, PeerWatcher};
use crate::args::{FabricArgs, duration};
use crate::failure::{Exit, Failure, Result};
use crate::files::parse_targets;
use crate::session::Plan;
use crate::shutdown::Shutdown;

/// EX_TEMPFAIL of sysexits.h: trying again may work.
const PEER_DEAD: Outcome = Outcome::Exited(75);
/// As in a shell.
const CANNOT_EXECUTE: Outcome = Outcome::Exited(126);
const NOT_FOUND: Outcome = Outcome::Exited(127);
/// How long a blocked standard error may delay the exit.
const REPORT_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
#[command(after_help = "Exit status: the command's own, or 75 if a peer is dead.")]
pub(crate) struct Args {
    /// The job's hosts, such as gpu[001-004] [default: $SLURM_JOB_NODELIST]
    #[arg(long, value_name = "TARGETS")]
    peers: Vec<String>,
    /// How long some of a peer's rails may be down. With no rail left, the command ends at once
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "30s")]
    hold: Duration,
    /// The signal that ends the command, sent to its process group
    #[arg(long, value_name = "NAME", value_parser = signals::parse, default_value = "TERM")]
    signal: Signal,
    /// How long after that signal the command is killed
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "10s")]
    grace: Duration,
    /// Act as the process that kills the command and its descendants if `run` is killed
    #[arg(long, hide = true, exclusive = true)]
    guard: bool,
    #[command(flatten)]
    fabric: FabricArgs,
    /// The program and its arguments. No shell reads them
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub(super) fn run(args: Args) -> Result<Exit> {
    if args.guard {
        guard::serve();
        return Ok(Exit::Success);
    }
    let peers = Peers::new(load_peers(args.peers)?, args.hold);
    let plan = Plan::new(&args.fabric)?;
    let start_by = Instant::now() + plan.timeout;
    let cannot_begin = |error| Failure::cannot_tell(format!("cannot prepare to run: {error}"));
    let signals = Signals::catch().map_err(cannot_begin)?;
    let (shutdown, findings) = (Shutdown::default(), Arc::<Findings>::default());
    let watcher = PeerWatcher {
        fabric: args.fabric,
        peers,
        shutdown: shutdown.clone(),
        findings: Arc::clone(&findings),
        waker: signals.waker().map_err(cannot_begin)?,
    };
    thread::Builder::new()
        .spawn(|| watcher.run(plan))
        .map_err(cannot_begin)?;

    let ending = Ending {
        signal: args.signal,
        grace: args.grace,
    };
    let outcome = await_first_check(&signals, &findings, start_by).unwrap_or_else(|| {
        findings.record_start();
        match Job::start(&args.command[0], &args.command[1..], ending) {
            Ok(job) => supervise(job, &signals, &findings),
            Err(error) => report_failed_start(&args.command[0], &error),
        }
    });
    shutdown.close_for_exit();
    exit_as(outcome)
}

fn load_peers(mut peers: Vec<String>) -> Result<Vec<Target>> {
    if peers.is_empty() {
        peers.extend(
            env::var("SLURM_JOB_NODELIST")
                .ok()
                .filter(|list| !list.trim().is_empty()),
        );
    }
    let targets = parse_targets(&peers)?;
    if let Some(group) = targets.iter().find(|it| matches!(it, Target::Group(_))) {
        return Err(Failure::bad_input(format!(
            "bad peer '{group}': it is a multicast group, not a port"
        )));
    }
    if targets.is_empty() {
        return Err(
            Failure::bad_input("no peer was given, and SLURM_JOB_NODELIST is not set")
                .hint("name the job's hosts, as in --peers 'gpu[001-004]'"),
        );
    }
    Ok(targets)
}

/// Gives an outcome if the command must not start.
fn await_first_check(signals: &Signals, findings: &Findings, deadline: Instant) -> Option<Outcome> {
    loop {
        if let Some(signal) = signals.take().find(|&signal| signals::is_fatal(signal)) {
            return Some(Outcome::Signalled(signal as i32));
        }
        if let Some(verdict) = findings.verdict.get() {
            explain(verdict, "the command was not started").report();
            return Some(PEER_DEAD);
        }
        if findings.may_start() {
            return None;
        }
        if Instant::now() >= deadline {
            findings.warn_once(Failure::cannot_tell("the fabric has not been read in time"));
            return None;
        }
        signals.wait(Some(deadline));
    }
}

fn supervise(mut job: Job, signals: &Signals, findings: &Findings) -> Outcome {
    let mut reporter = None;
    let outcome = loop {
        signals.take().for_each(|signal| job.forward(signal));
        if let Some(outcome) = job.advance() {
            break outcome;
        }
        if let Some(verdict) = findings.verdict.get()
            && reporter.is_none()
            && !job.has_ended()
        {
            job.end();
            // Standard error may be blocked, which must not delay the SIGKILL.
            let message = explain(verdict, "ending the command");
            reporter = Some(thread::Builder::new().spawn(move || message.report()));
        }
        signals.wait(job.due_at());
    };
    let Some(reporter) = reporter else {
        return outcome;
    };
    let give_up_at = Instant::now() + REPORT_TIME;
    while reporter.as_ref().is_ok_and(|it| !it.is_finished()) && Instant::now() < give_up_at {
        thread::sleep(Duration::from_millis(1));
    }
    PEER_DEAD
}

fn explain(verdict: &Failure, consequence: &str) -> Failure {
    let mut failure =
        Failure::cannot_tell(format!("ibwatch run: {}; {consequence}", verdict.message));
    failure.list = verdict.list.clone();
    failure
}

fn report_failed_start(program: &OsString, error: &io::Error) -> Outcome {
    Failure::bad_input(format!("cannot run '{}': {error}", program.display())).report();
    match error.kind() {
        io::ErrorKind::NotFound => NOT_FOUND,
        _ => CANNOT_EXECUTE,
    }
}

/// Ends this process in the way that the command ended.
fn exit_as(outcome: Outcome) -> ! {
    match outcome {
        Outcome::Exited(status) => process::exit(status),
        Outcome::Signalled(signal) => {
            // Our core dump would replace the command's.
            let _ = setrlimit(
                Resource::Core,
                Rlimit {
                    current: Some(0),
                    maximum: Some(0),
                },
            );
            let _is_unknown = signal_hook::low_level::emulate_default_handler(signal);
            process::exit(128 + signal)
        }
    }
}
