//! `ibwatch doctor`: watches for a moment, then says what worked and how to fix the rest.

mod check;
mod fabric;
mod local;
mod observe;
mod probes;
mod sa;

use std::path::{Path, PathBuf};

use ibwatch_client::{Error, Interest};

use self::observe::Observer;
use crate::args::{FabricArgs, TrapArgs};
use crate::failure::{Exit, Failure, Result};
use crate::output::Output;
use crate::program::{Evidence, Program, ReportWriter, needs_ibwatch};
use crate::session::{DEFAULT_TIMEOUT, Plan};
use crate::shutdown::{Purpose, Shutdown};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Print one JSON object to a line
    #[arg(long)]
    json: bool,
    /// Write the findings, versions and a capture to a tar archive, with names and GUIDs but no key
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    traps: TrapArgs,
    #[command(flatten)]
    fabric: FabricArgs,
}

pub(super) fn run(args: Args) -> Result<Exit> {
    args.fabric.require_local_ports("doctor")?;
    let shutdown = Shutdown::install(Purpose::Answer)?;
    let interest = Interest::traps(args.traps.load()?);
    let report = args.report.as_deref().map(create_report).transpose()?;
    refuse_shared_file(&args)?;
    let mut plan = Plan::new(&args.fabric)?;
    if args.fabric.timeout.is_none() {
        // The timeout in ibdiag.conf is for one datagram, and finding a cause takes longer.
        plan.timeout = plan.timeout.max(DEFAULT_TIMEOUT);
    }
    let (checks, packets) = match Observer::open(plan, &shutdown, report.is_some()) {
        Ok(mut observer) => (
            local::of_watcher(&observer.observe(interest)?),
            observer.finish(),
        ),
        Err(Error::NoUsablePort(reasons)) => (local::of_no_port(&reasons), Vec::new()),
        Err(error) => return Err(error.into()),
    };

    let simulated = args.fabric.sim.is_some();
    // The report is written even if nobody reads the output, and the other way round.
    let written = report.map(|write| {
        write(Evidence {
            findings: check::text(&checks, None),
            devices: check::devices(&checks),
            packets,
            simulated,
        })
    });
    let mut out = Output::new();
    if args.json {
        checks
            .iter()
            .try_for_each(|check| out.json_row(check, simulated))?;
    } else {
        out.line(check::text(&checks, Some(&out)))?;
    }
    out.flush()?;
    written.transpose()?;
    Ok(match check::count_failed(&checks) {
        0 => Exit::Success,
        _ => Exit::No,
    })
}

fn create_report(path: &Path) -> Result<ReportWriter> {
    match Program::running().report {
        Some(create) => create(path),
        None => Err(needs_ibwatch("--report", "doctor --report FILE")),
    }
}

/// Refuses a report, which exists by now, that would overwrite the capture or the key.
fn refuse_shared_file(args: &Args) -> Result<()> {
    let real = |path: &Option<PathBuf>| path.as_ref()?.canonicalize().ok();
    let report = real(&args.report);
    for (option, path) in [
        ("--pcap", &args.fabric.pcap),
        ("--smkey-file", &args.fabric.smkey_file),
    ] {
        if report.is_some() && report == real(path) {
            return Err(Failure::bad_input(format!(
                "--report and {option} name the same file"
            )));
        }
    }
    Ok(())
}
