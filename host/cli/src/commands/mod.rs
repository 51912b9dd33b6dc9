//! The commands: one file each, with its `Args` and its `run`.

mod asyncwatch;
mod completions;
mod daemon;
mod decode;
mod demo;
mod doctor;
mod flaps;
mod forget;
mod incidents;
mod log;
mod manpages;
mod nodes;
mod ports;
mod reachable;
mod wait;
pub(crate) mod watch;

use std::fmt::Display;

use ibwatch_client::Target;
use serde::Serialize;

use crate::failure::{Exit, Result};
use crate::output::{Output, Tone};
use crate::session::Session;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Subscribe, and print events until stopped (the default)
    Watch(watch::Args),
    /// Watch a short tour of a simulated fabric
    Demo(watch::Args),
    /// List the ports that the SA knows
    Nodes(nodes::Args),
    /// Ask the SA whether there is a path to each target
    Reachable(reachable::Args),
    /// Block until the targets are up, or down
    Wait(wait::Args),
    /// List the local ports, and why each is used or skipped
    Ports(ports::Args),
    /// Check all that watching needs, and say how to mend what fails
    Doctor(doctor::Args),
    /// Run as a service: one subscription for this host, with history, metrics and hooks
    Daemon(daemon::Args),
    /// Show what happened, from the daemon's journal
    Log(log::Args),
    /// List what failed, one line for each cause, from the daemon's journal
    Incidents(incidents::Args),
    /// Rank the cables that go down most often, from the daemon's journal
    Flaps(crate::args::ReviewArgs),
    /// Retire ports that will not come back from the daemon's roster and metrics
    Forget(forget::Args),
    /// Decode MADs from hex text or a packet capture
    Decode(decode::Args),
    /// Print events with the flags and output of Solaris's ibv_asyncwatch
    Asyncwatch(asyncwatch::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Write the manual pages to a folder
    Manpages(manpages::Args),
}

impl Command {
    pub(crate) fn run(self) -> Result<Exit> {
        match self {
            Self::Watch(args) => watch::run(args),
            Self::Demo(args) => demo::run(args),
            Self::Nodes(args) => nodes::run(args),
            Self::Reachable(args) => reachable::run(args),
            Self::Wait(args) => wait::run(args),
            Self::Ports(args) => ports::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Daemon(args) => daemon::run(args),
            Self::Log(args) => log::run(args),
            Self::Incidents(args) => incidents::run(args),
            Self::Flaps(args) => flaps::run(args),
            Self::Forget(args) => forget::run(args),
            Self::Decode(args) => decode::run(args),
            Self::Asyncwatch(args) => asyncwatch::run(args),
            Self::Completions(args) => completions::run(args),
            Self::Manpages(args) => manpages::run(args),
        }
    }
}

/// Prints the answer for each target of a question.
fn print_states<S: Copy + Display + Serialize>(
    session: &Session,
    json: bool,
    targets: &[Target],
    states: &[S],
    tone_of: fn(S) -> Tone,
) -> Result<()> {
    #[derive(Serialize)]
    struct Row<S> {
        target: String,
        state: S,
    }

    let mut out = Output::new();
    for (target, &state) in targets.iter().map(Target::to_string).zip(states) {
        if json {
            out.json_row(&Row { target, state }, session.simulated)?;
        } else {
            out.line(format_args!(
                "{target}: {}",
                out.paint(tone_of(state), state)
            ))?;
        }
    }
    out.flush()
}
