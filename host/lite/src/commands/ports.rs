//! `ibwatch ports`: the local ports, and why each is used or skipped.

use ibwatch_client::{Diagnostic, DiagnosticKind, Dialect, Error, LocalPort, Role};
use sa_core::port::{LinkState, PortState};
use serde::Serialize;

use crate::args::FabricArgs;
use crate::describe::joined;
use crate::failure::{Exit, Failure, Result};
use crate::output::{Output, Tone};
use crate::session::Plan;
use crate::shutdown::{Purpose, Shutdown};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Print one JSON object to a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    fabric: FabricArgs,
}

#[derive(Serialize)]
struct Row {
    device: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    port: Option<u8>,
    role: &'static str,
    reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<String>,
    #[serde(flatten)]
    link: Option<Link>,
}

#[derive(Serialize)]
struct Link {
    fabric: &'static str,
    state: &'static str,
    gid: String,
    guid: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    lid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sm_lid: Option<u32>,
    partitions: Vec<Partition>,
}

#[derive(Serialize)]
struct Partition {
    pkey: String,
    index: u16,
    membership: &'static str,
}

pub(super) fn run(args: Args) -> Result<Exit> {
    args.fabric.require_local_ports("ports")?;
    let shutdown = Shutdown::install(Purpose::Answer)?;
    let (ports, outcome) = match Plan::new(&args.fabric)?.open(&shutdown) {
        Ok(session) => (
            session.settled_status(session.timeout)?.ports,
            Ok(Exit::Success),
        ),
        Err(Error::NoUsablePort(reasons)) => {
            let ports = reasons.iter().filter_map(skipped).collect();
            (ports, Err(Failure::from(Error::NoUsablePort(reasons))))
        }
        Err(error) => return Err(error.into()),
    };
    let mut out = Output::new();
    for port in &ports {
        let (tone, row) = row(port);
        if args.json {
            out.json_row(&row, args.fabric.sim.is_some())?;
        } else {
            print(&mut out, tone, &row)?;
        }
    }
    out.flush()?;
    outcome
}

fn skipped(reason: &Diagnostic) -> Option<LocalPort> {
    let device = reason
        .device
        .clone()
        .filter(|_| reason.kind != DiagnosticKind::NoDevice)?;
    Some(LocalPort::new(
        device,
        reason.port,
        Role::Skipped(reason.clone()),
    ))
}

fn row(port: &LocalPort) -> (Tone, Row) {
    let is_down = port
        .state
        .as_ref()
        .is_none_or(|state| state.link != LinkState::Active);
    let (tone, role, reason, diagnostic) = match &port.role {
        Role::Watching if port.stall.is_none() => {
            (Tone::Good, "used", "chosen to watch its subnet", None)
        }
        Role::Watching => (Tone::Doubtful, "used", "", port.stall.as_ref()),
        Role::Standby => (
            Tone::Plain,
            "standby",
            "another port watches the same subnet",
            port.stall.as_ref(),
        ),
        Role::Skipped(reason) => (Tone::Quiet, "skipped", "", Some(reason)),
        _ if is_down => (
            Tone::Doubtful,
            "waiting",
            "the port is not active",
            port.stall.as_ref(),
        ),
        _ => (
            Tone::Doubtful,
            "waiting",
            "its SA has not answered yet",
            port.stall.as_ref(),
        ),
    };
    let row = Row {
        device: port.device.to_string(),
        port: port.port,
        role,
        reason: diagnostic.map_or(reason.into(), |diagnostic| diagnostic.message.clone()),
        remedy: diagnostic.map(|diagnostic| diagnostic.remedy.clone()),
        link: port.state.as_ref().map(link),
    };
    (tone, row)
}

fn link(state: &PortState) -> Link {
    let partitions = state
        .partitions
        .as_slice()
        .iter()
        .map(|partition| Partition {
            pkey: partition.pkey.to_string(),
            index: partition.index,
            membership: if partition.pkey.is_full() {
                "full"
            } else {
                "limited"
            },
        });
    Link {
        fabric: match state.dialect {
            Dialect::InfiniBand => "ib",
            Dialect::OmniPath => "opa",
        },
        state: match state.link {
            LinkState::Down => "down",
            LinkState::Initializing => "initializing",
            LinkState::Active => "active",
        },
        gid: state.gid.to_string(),
        guid: state.gid.guid().to_string(),
        lid: state.lid.assigned().map(|lid| lid.0),
        sm_lid: state.sm_lid.assigned().map(|lid| lid.0),
        partitions: partitions.collect(),
    }
}

fn print(out: &mut Output, tone: Tone, row: &Row) -> Result<()> {
    let port = row
        .port
        .map(|port| format!(" port {port}"))
        .unwrap_or_default();
    out.line(format_args!(
        "{}{port}: {} ({})",
        row.device,
        out.paint(tone, row.role),
        row.reason
    ))?;
    let mut details = Vec::new();
    if let Some(link) = &row.link {
        let partitions = link
            .partitions
            .iter()
            .map(|p| format!("{} ({}, index {})", p.pkey, p.membership, p.index));
        details.extend([
            ("link", format!("{} ({})", link.state, link.fabric)),
            ("guid", link.guid.clone()),
            ("gid", link.gid.clone()),
            ("lid", joined(link.lid, "")),
            ("sm lid", joined(link.sm_lid, "")),
            ("partitions", joined(partitions, ", ")),
        ]);
    }
    details.push(("hint", joined(&row.remedy, "")));
    details.retain(|(_, value)| !value.is_empty());
    details
        .iter()
        .try_for_each(|(label, value)| out.line(format_args!("    {label:11} {value}")))
}
