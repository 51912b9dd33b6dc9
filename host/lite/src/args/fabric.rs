//! The options of every command that talks to a fabric.

use std::path::PathBuf;

use ibwatch_client::{Dialect, NamePattern, SaAddress, SmKey};

use super::nats::NatsArgs;
use super::remote::Remote;
use super::values::{KeyParser, sa_address};
use crate::failure::{Failure, Result};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Fabric")]
pub struct FabricArgs {
    /// Use only this local device
    #[arg(short = 'C', long = "ca", alias = "Ca", value_name = "NAME")]
    pub device: Option<String>,
    /// Use only this local port
    #[arg(short = 'P', long, alias = "Port", value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    pub port: Option<u8>,
    /// Use every local port, not one for each subnet
    #[arg(long)]
    pub all_ports: bool,
    /// How long a one-shot command waits for the SA [default: 5000]
    #[arg(short, long, value_name = "MS", value_parser = clap::value_parser!(u32).range(1..))]
    pub timeout: Option<u32>,
    /// The kind of fabric, if it cannot be detected from the device
    #[arg(long, value_name = "KIND", ignore_case = true)]
    pub fabric: Option<FabricKind>,
    /// The SA's address, if the port has none. With a GID, Ethernet ports are used too
    #[arg(long, value_name = "GID|lid:N", value_parser = sa_address)]
    pub sa_address: Option<SaAddress>,
    /// The SA key, for traps 256-259 and NVIDIA's trust model. Other users can see it; prefer --smkey-file
    #[arg(long, value_name = "KEY", value_parser = KeyParser, allow_negative_numbers = true)]
    pub smkey: Option<SmKey>,
    /// Read the SA key from a file
    #[arg(long, value_name = "FILE", conflicts_with = "smkey")]
    pub smkey_file: Option<PathBuf>,
    /// Name nodes by this file of `GUID "name"` lines, not by /etc/rdma/ib-node-name-map
    #[arg(long, value_name = "FILE")]
    pub node_name_map: Option<PathBuf>,
    /// Find hosts in adapters' names with this regular expression, by its groups `host` and `rail`
    #[arg(long, value_name = "REGEX")]
    pub name_pattern: Option<NamePattern>,
    /// Take defaults from this file, not /etc/infiniband-diags/ibdiag.conf
    #[arg(long, value_name = "FILE")]
    pub ibdiag_conf: Option<PathBuf>,
    /// Record every MAD for Wireshark, with keys zeroed
    #[arg(long, value_name = "FILE")]
    pub pcap: Option<PathBuf>,
    /// Use a simulated fabric, such as `tour` or `quiet`; an unknown name lists them all
    #[arg(long, value_name = "SCENARIO")]
    pub sim: Option<String>,
    /// Take events from elsewhere, with no RDMA device: unix:PATH, dpu:HOST:PORT or nats://HOST:PORT
    #[arg(long, value_name = "SOURCE", conflicts_with_all = LOCAL_ONLY)]
    pub from: Option<Remote>,
    #[command(flatten)]
    pub nats: NatsArgs,
}

/// The options that mean something only on this host's own ports.
const LOCAL_ONLY: [&str; 9] = [
    "device",
    "port",
    "all_ports",
    "fabric",
    "sa_address",
    "smkey",
    "smkey_file",
    "pcap",
    "sim",
];

impl FabricArgs {
    /// Refuses any other source for `command`, which is about this host's own ports.
    pub fn require_local_ports(&self, command: &str) -> Result<()> {
        match self.from {
            None => Ok(()),
            Some(_) => Err(Failure::bad_input(format!(
                "`{command}` cannot work with --from: it looks at this host's own ports"
            ))
            .hint("use `watch`, `nodes` or `wait` with it, or run this where the adapter is")),
        }
    }

    /// Refuses a source that cannot serve `command`, which queries the SA.
    pub fn require_queries(&self, command: &str) -> Result<()> {
        if self.from.as_ref().is_none_or(Remote::takes_questions) {
            return Ok(());
        }
        Err(Failure::bad_input(format!(
            "`{command}` cannot work with this --from source, which only carries events"
        ))
        .hint("use `watch`, `nodes` or `wait` with it, or run this where the adapter is"))
    }
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum FabricKind {
    Ib,
    Opa,
}

impl From<FabricKind> for Dialect {
    fn from(kind: FabricKind) -> Self {
        match kind {
            FabricKind::Ib => Self::InfiniBand,
            FabricKind::Opa => Self::OmniPath,
        }
    }
}
