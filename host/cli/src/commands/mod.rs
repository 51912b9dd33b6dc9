//! The service commands: one file each, with its `Args` and its `run`.

mod daemon;
mod flaps;
mod forget;
mod incidents;
mod log;
mod mute;
mod slurm;

use ibwatch_lite::failure::Exit;

use crate::args::{ChangeArgs, ReviewArgs};
use crate::error::Result;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Run as a service: one subscription for this host, with history, metrics and hooks
    Daemon(Box<daemon::Args>),
    /// Show what happened, from the daemon's journal
    Log(log::Args),
    /// List what failed, one line for each cause, from the daemon's journal
    Incidents(incidents::Args),
    /// List the cables to replace, by flaps, errors and rate, from the daemon's journal
    Flaps(ReviewArgs),
    /// Retire ports that will not come back from the daemon's roster and metrics
    Forget(ChangeArgs),
    /// Keep maintenance from paging and from running hooks; with no target, list the mutes
    Mute(mute::Args),
    /// End mutes before they expire
    Unmute(ChangeArgs),
    /// Drain Slurm's nodes while they have a problem, and tell or requeue the jobs of dead ones
    Slurm(Box<slurm::Args>),
}

impl Command {
    pub(crate) fn run(self) -> Result<Exit> {
        match self {
            Self::Daemon(args) => daemon::run(*args),
            Self::Log(args) => log::run(args),
            Self::Incidents(args) => incidents::run(args),
            Self::Flaps(args) => flaps::run(args),
            Self::Forget(args) => forget::run(args),
            Self::Mute(args) => mute::run(args),
            Self::Unmute(args) => mute::unmute(args),
            Self::Slurm(args) => slurm::run(*args),
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::Subcommand;
    use ibwatch_lite::program::SERVICE_COMMANDS;

    use super::*;

    #[test]
    fn the_thin_executable_knows_the_name_of_every_service_command() {
        let definition = Command::augment_subcommands(clap::Command::new("ibwatch"));
        let names: Vec<_> = definition
            .get_subcommands()
            .map(clap::Command::get_name)
            .collect();
        assert_eq!(names, SERVICE_COMMANDS);
        definition.debug_assert();
    }
}
