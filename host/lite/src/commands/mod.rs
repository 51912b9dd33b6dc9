//! The commands: one file each, with its `Args` and its `run`.

mod answers;
mod asyncwatch;
mod completions;
mod decode;
mod demo;
mod doctor;
mod links;
mod manpages;
mod nodes;
mod ports;
mod reachable;
mod run;
mod status;
mod wait;
pub(crate) mod watch;

use crate::failure::{Exit, Result};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command<S: clap::Subcommand> {
    /// Subscribe, and print events until stopped (the default)
    Watch(watch::Args),
    /// Watch a short tour of a simulated fabric
    Demo(watch::Args),
    /// Say what is wrong now, in the fabric or with the targets
    Status(status::Args),
    /// List the cables with their rates and problems, or draw a map of them
    Links(links::Args),
    /// List the ports that the SA knows
    Nodes(nodes::Args),
    /// Ask the SA whether there is a path to each target
    Reachable(reachable::Args),
    /// Block until the targets are up, or down
    Wait(wait::Args),
    /// Run a command, and end it when one of its peers is dead
    Run(run::Args),
    /// List the local ports, and why each is used or skipped
    Ports(ports::Args),
    /// Check all that watching needs, and say how to fix what fails
    Doctor(doctor::Args),
    #[command(flatten)]
    Service(S),
    /// Decode MADs from hex text or a packet capture
    Decode(decode::Args),
    /// Print events with the flags and output of Solaris's ibv_asyncwatch
    Asyncwatch(asyncwatch::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Write the manual pages to a folder
    Manpages(manpages::Args),
}

impl<S: clap::Subcommand> Command<S> {
    /// `definition` gives the whole command line, for completions and manual pages.
    pub(crate) fn run(
        self,
        definition: fn() -> clap::Command,
        run_service: fn(S) -> Result<Exit>,
    ) -> Result<Exit> {
        match self {
            Self::Watch(args) => watch::run(args),
            Self::Demo(args) => demo::run(args),
            Self::Status(args) => status::run(args),
            Self::Links(args) => links::run(args),
            Self::Nodes(args) => nodes::run(args),
            Self::Reachable(args) => reachable::run(args),
            Self::Wait(args) => wait::run(args),
            Self::Run(args) => run::run(args),
            Self::Ports(args) => ports::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Service(command) => run_service(command),
            Self::Decode(args) => decode::run(args),
            Self::Asyncwatch(args) => asyncwatch::run(args),
            Self::Completions(args) => completions::run(args, definition()),
            Self::Manpages(args) => manpages::run(args, definition()),
        }
    }
}
