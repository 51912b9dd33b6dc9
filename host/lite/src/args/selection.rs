//! The options that say which ports and which traps.

use std::collections::HashSet;
use std::path::PathBuf;

use ibwatch_client::{Target, Topic, Traps};

use super::values::topic;
use crate::failure::{Failure, Result};
use crate::files::{TargetList, read_targets};

#[derive(Debug, clap::Args)]
pub struct TargetArgs {
    /// A GUID, GID, lid:N, host name, host list or node description, or for events an MGID;
    /// several may be joined by commas
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
    /// Read targets from a file, one to a line; `-` is standard input
    #[arg(long, value_name = "FILE")]
    targets_file: Vec<PathBuf>,
}

impl TargetArgs {
    /// Every target once, in the order given.
    pub fn load(&self) -> Result<Vec<Target>> {
        let mut list = TargetList::default();
        for argument in &self.targets {
            list.add_argument(argument)?;
        }
        for path in &self.targets_file {
            read_targets(path, &mut list)?;
        }
        let mut targets = list.expand()?;
        let mut seen = HashSet::new();
        targets.retain(|target| seen.insert(target.clone()));
        Ok(targets)
    }

    /// For a question about ports: at least one target, and no group.
    pub fn load_ports(&self) -> Result<Vec<Target>> {
        let targets = self.load_any_ports()?;
        if targets.is_empty() {
            return Err(Failure::bad_input("no target was given")
                .hint("name a port by GUID, GID, lid:N or host name, or use --targets-file"));
        }
        Ok(targets)
    }

    /// Any number of targets, but no group.
    pub fn load_any_ports(&self) -> Result<Vec<Target>> {
        let targets = self.load()?;
        match targets
            .iter()
            .find(|target| matches!(target, Target::Group(_)))
        {
            Some(group) => Err(Failure::bad_input(format!(
                "bad target '{group}': it is a multicast group, not a port"
            ))),
            None => Ok(targets),
        }
    }
}

#[derive(Debug, clap::Args)]
pub struct TrapArgs {
    /// Subscribe to these traps, or `all` [default: 64,65,66,67,128,144,145]
    #[arg(long = "trap", value_name = "N[,N...]", value_delimiter = ',', value_parser = topic)]
    traps: Vec<Topic>,
    /// Subscribe to vendor notices too
    #[arg(long)]
    vendor: bool,
}

impl TrapArgs {
    /// Uses the configuration file's values for the options that were not given.
    pub fn default_to(&mut self, traps: Vec<Topic>, vendor: bool) {
        if self.traps.is_empty() {
            self.traps = traps;
        }
        self.vendor |= vendor;
    }

    pub fn load(&self) -> Result<Traps> {
        let mut topics = self.traps.clone();
        if topics.is_empty() {
            topics.extend(Traps::standard().topics());
        }
        topics.extend(self.vendor.then_some(Topic::Vendor));
        Traps::from_topics(topics).map_err(Failure::bad_input)
    }
}
