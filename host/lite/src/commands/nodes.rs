//! `ibwatch nodes`: the ports that the SA knows.

use ibwatch_client::compact;
use ibwatch_client::{Error, Matches, Node, Target};
use ibwatch_insight::{Port, Survey};
use serde::Serialize;

use crate::args::{FabricArgs, TargetArgs};
use crate::describe::tone_of;
use crate::failure::{Exit, Failure, Result};
use crate::output::{Output, Tone};
use crate::session::Session;
use crate::shutdown::{Purpose, Shutdown};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    targets: TargetArgs,
    /// Print one JSON object to a line
    #[arg(long)]
    json: bool,
    /// Show each port's host and rail
    #[arg(long)]
    hosts: bool,
    #[command(flatten)]
    fabric: FabricArgs,
}

/// A row of `--hosts`.
#[derive(Serialize)]
struct HostRow<'a> {
    #[serde(flatten)]
    node: &'a Node,
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rail: Option<&'a str>,
    host_names: Vec<&'a str>,
    may_have_other_rails: bool,
}

impl<'a> HostRow<'a> {
    fn new(node: &'a Node, survey: &'a Survey) -> Self {
        let port = survey.port(node.peer.guid);
        let rail = port.and_then(Port::rail);
        Self {
            node,
            host: rail.map(|rail| rail.host),
            rail: rail.and_then(|rail| rail.device),
            host_names: port.map_or_else(Vec::new, |port| survey.host_names(port)),
            may_have_other_rails: port.is_some_and(|port| survey.may_have_other_rails(port)),
        }
    }

    fn cells(&self) -> [(Tone, String); 6] {
        let [lid, guid, _, _, state, name] = row(self.node);
        let [host, rail] = [self.host, self.rail].map(Output::cell);
        [lid, guid, host, rail, state, name]
    }
}

pub(super) fn run(args: Args) -> Result<Exit> {
    let shutdown = Shutdown::install(Purpose::Answer)?;
    let targets = args.targets.load_any_ports()?;
    let session = Session::open(&args.fabric, &shutdown)?;
    let (mut nodes, incomplete) = match session.nodes(session.timeout) {
        Ok(nodes) => (nodes, None),
        Err(mut error) => match &mut error {
            Error::Incomplete { nodes, .. } => (std::mem::take(nodes), Some(error)),
            _ => return Err(error.into()),
        },
    };
    let survey = args
        .hosts
        .then(|| Survey::new(nodes.iter().cloned(), [].into_iter()));
    let mut unmatched = Vec::new();
    if !targets.is_empty() {
        let matches = Matches::new(&targets, &mut nodes.into_iter());
        let is_unmatched = |target: &&Target| matches.positions(target).is_empty();
        unmatched.extend(targets.iter().filter(is_unmatched));
        nodes = matches.nodes().to_vec();
    }
    compact::sort_by_key(&mut nodes, |node| {
        (node.peer.gid.prefix(), node.peer.lid, node.peer.guid)
    });

    let mut out = Output::new();
    let simulated = session.is_simulated();
    if let Some(survey) = &survey {
        let mut rows = nodes.iter().map(|node| HostRow::new(node, survey));
        if args.json {
            rows.try_for_each(|row| out.json_row(&row, simulated))?;
        } else {
            let rows: Vec<_> = rows.map(|row| row.cells()).collect();
            out.table(["LID", "GUID", "HOST", "RAIL", "STATE", "NAME"], &rows)?;
        }
    } else if args.json {
        nodes
            .iter()
            .try_for_each(|node| out.json_row(node, simulated))?;
    } else {
        let rows: Vec<_> = nodes.iter().map(row).collect();
        out.table(["LID", "GUID", "GID", "TYPE", "STATE", "NAME"], &rows)?;
    }
    out.flush()?;
    if let Some(incomplete) = incomplete {
        return Err(incomplete.into());
    }
    for target in &unmatched {
        Failure::cannot_tell(format!("no port matches '{target}'")).warn();
    }
    Ok(if unmatched.is_empty() {
        Exit::Success
    } else {
        Exit::No
    })
}

fn row(node: &Node) -> [(Tone, String); 6] {
    [
        Output::cell(node.peer.lid),
        Output::cell(Some(node.peer.guid)),
        Output::cell(Some(node.peer.gid)),
        Output::cell(node.node_type.as_ref()),
        (tone_of(node.state), node.state.to_string()),
        Output::cell(node.peer.name.as_ref()),
    ]
}
