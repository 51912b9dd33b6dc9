//! `ibwatch doctor`: watches for a moment, then says what worked and how to fix the rest.

mod checks;

use std::time::{Duration, Instant};

use ibwatch_client::{Error, Interest, Message, Role, Status};
use sa_core::port::LinkState;

use self::checks::{Check, Observations, Verdict};
use crate::args::{FabricArgs, TrapArgs};
use crate::describe::counted;
use crate::failure::{Exit, Result};
use crate::output::{Output, Tone};
use crate::session::{Plan, Session};
use crate::shutdown::{Purpose, Shutdown};

/// The count of subscriptions arrives with no event, so the status is read this often.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Print one JSON object to a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    traps: TrapArgs,
    #[command(flatten)]
    fabric: FabricArgs,
}

pub(super) fn run(args: Args) -> Result<Exit> {
    args.fabric.require_local_ports("doctor")?;
    let shutdown = Shutdown::install(Purpose::Answer)?;
    let interest = Interest::traps(args.traps.load()?);
    let checks = match Plan::new(&args.fabric)?.open(&shutdown) {
        Ok(session) => checks::of_watcher(&observe(&session, interest)?),
        Err(Error::NoUsablePort(reasons)) => checks::of_no_port(&reasons),
        Err(error) => return Err(error.into()),
    };
    let failed = checks
        .iter()
        .filter(|check| check.result == Verdict::Fail)
        .count() as u64;
    let mut out = Output::new();
    if args.json {
        checks
            .iter()
            .try_for_each(|check| out.json_row(check, args.fabric.sim.is_some()))?;
    } else {
        print(&mut out, &checks)?;
        out.line(match failed {
            0 => "No check failed.".into(),
            _ => format!("{} failed.", counted(failed, "check")),
        })?;
    }
    out.flush()?;
    Ok(if failed == 0 { Exit::Success } else { Exit::No })
}

/// Watches until every check has its data, or until the timeout.
fn observe(session: &Session, interest: Interest) -> Result<Observations> {
    let start = Instant::now();
    session.register(interest)?;
    let mut observations = Observations {
        timeout: session.timeout,
        ..Observations::default()
    };
    loop {
        observations.status = session.status()?;
        let done = is_complete(&observations.status) || start.elapsed() >= session.timeout;
        let mut timeout = if done { Duration::ZERO } else { POLL_INTERVAL };
        while let Some(message) = session.wait(Some(timeout))? {
            timeout = Duration::ZERO;
            match message {
                Message::Event(event) => observations.keep(event),
                Message::Diagnostic(diagnostic) => observations.diagnostics.push(diagnostic),
                _ => {}
            }
        }
        if done {
            return Ok(observations);
        }
    }
}

fn is_complete(status: &Status) -> bool {
    let mut active = status.ports.iter().filter(|port| {
        port.state
            .as_ref()
            .is_some_and(|state| state.link == LinkState::Active)
    });
    status.elected
        && active.all(|port| match port.role {
            Role::Watching => port.synced && port.census.is_some(),
            _ => port.manager.is_some(),
        })
}

fn print(out: &mut Output, checks: &[Check]) -> Result<()> {
    for of_one_port in checks.chunk_by(|a, b| (&a.device, a.port) == (&b.device, b.port)) {
        match (&of_one_port[0].device, of_one_port[0].port) {
            (Some(device), Some(port)) => out.line(format_args!("{device} port {port}"))?,
            (Some(device), None) => out.line(device)?,
            (None, _) => {}
        }
        for check in of_one_port {
            let (tone, word) = match check.result {
                Verdict::Ok => (Tone::Good, "ok"),
                Verdict::Warn => (Tone::Doubtful, "warn"),
                Verdict::Fail => (Tone::Bad, "FAIL"),
                Verdict::Skip => (Tone::Quiet, "skip"),
            };
            out.line(format_args!(
                "  {:4}  {:12}  {}",
                out.paint(tone, word),
                check.check,
                check.detail
            ))?;
            if let Some(remedy) = &check.remedy {
                out.line(format_args!("{:22}hint: {remedy}", ""))?;
            }
        }
    }
    Ok(())
}
