//! The options for probing ports directly.

use std::time::Duration;

use ibwatch_client::{Interest, Target};

use super::values::{interval, probe_floor};
use crate::failure::{Failure, Result};

#[derive(Debug, clap::Args)]
pub struct ProbeArgs {
    /// Warn early: ask a switch which cable it has lost, as soon as it reports a link change
    #[arg(long)]
    pub probe: bool,
    /// Probe the targets this often, to catch a hung adapter whose link is still up
    #[arg(long, value_name = "INTERVAL", value_parser = interval)]
    pub heartbeat: Option<Duration>,
    /// Give a port at least this long to answer each probe [default: 2ms; on Omni-Path 50ms]
    #[arg(long, value_name = "DURATION", value_parser = probe_floor)]
    pub probe_floor: Option<Duration>,
}

impl ProbeArgs {
    /// Adds the probing to an interest that has been narrowed to `targets`.
    pub fn apply(&self, mut interest: Interest, targets: &[Target]) -> Result<Interest> {
        if self.probe {
            interest = interest.with_early_warning();
        }
        if let Some(floor) = self.probe_floor {
            if !self.probe && self.heartbeat.is_none() {
                return Err(
                    Failure::bad_input("--probe-floor is set, but nothing is probed")
                        .hint("add --probe or --heartbeat"),
                );
            }
            interest = interest.with_probe_floor(floor);
        }
        let Some(interval) = self.heartbeat else {
            return Ok(interest);
        };
        if targets
            .iter()
            .all(|target| matches!(target, Target::Group(_)))
        {
            return Err(Failure::bad_input(
                "--heartbeat asks only listed ports, and none is listed",
            )
            .hint("name ports by GUID, GID, lid:N or host name, or use --targets-file"));
        }
        Ok(interest.with_heartbeat(interval))
    }
}
