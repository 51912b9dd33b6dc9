//! The options of `ibwatch slurm`.

use std::time::Duration;

use ibwatch_lite::args::{FabricArgs, HealthArgs, duration, period};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Drain, resume and requeue for real. Without it, only say what would be done
    #[arg(long)]
    pub(super) apply: bool,
    /// Which problems drain a node
    #[arg(long, value_enum, default_value_t = Rails::Any)]
    pub(super) rails: Rails,
    /// How long a problem must last [default: 30s, but 0 for a node with no rail left]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub(super) hold: Option<Duration>,
    /// Compare Slurm with the fabric this often, besides after each change
    #[arg(long, value_name = "DURATION", value_parser = period, default_value = "1m")]
    pub(super) every: Duration,
    /// What to do with the jobs of a node that has no rail left [default: nothing]
    #[arg(long, value_enum, value_name = "ACTION")]
    pub(super) jobs: Option<JobAction>,
    /// Drain nothing while more nodes than this have a problem; 0 is no limit
    #[arg(long, value_name = "NODES|PERCENT%", value_parser = Breaker::parse, default_value = "30%")]
    pub(super) breaker: Breaker,
    /// Kill an scontrol or squeue that takes longer than this, and try again
    #[arg(long, value_name = "DURATION", value_parser = period, default_value = "30s")]
    pub(super) slurm_timeout: Duration,
    #[command(flatten)]
    pub(super) health: HealthArgs,
    #[command(flatten)]
    pub(super) fabric: FabricArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Rails {
    /// A problem of any rail: down, missing, degraded, flapping, miscabled or with errors
    Any,
    /// Only the loss of all rails
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum JobAction {
    /// Write the cause to their standard error and their AdminComment
    Tell,
    /// Tell them, and requeue those that allow it
    Requeue,
}

/// The most nodes that may have a problem while any is drained.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Breaker {
    Nodes(usize),
    Percent(usize),
}

impl Breaker {
    /// A share of a small cluster counts as this many nodes, or else as half of it.
    const SMALLEST_SHARE: usize = 4;

    fn parse(text: &str) -> Result<Self, &'static str> {
        let parsed = match text.strip_suffix('%') {
            Some(share) => share
                .parse()
                .ok()
                .filter(|it| *it <= 100)
                .map(Self::Percent),
            None => text.parse().ok().map(Self::Nodes),
        };
        parsed.ok_or("write a number of nodes, or a share of up to 100%")
    }

    /// The limit for a cluster of this many nodes.
    pub(super) fn limit(self, nodes: usize) -> usize {
        match self {
            Self::Nodes(0) | Self::Percent(0) => usize::MAX,
            Self::Nodes(limit) => limit,
            Self::Percent(share) => {
                (nodes * share / 100).max((nodes / 2).clamp(1, Self::SMALLEST_SHARE))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_breaker_is_a_number_or_a_share_with_a_floor() {
        let limits = |text| [1, 4, 8, 36, 1000].map(|it| Breaker::parse(text).unwrap().limit(it));
        assert_eq!(limits("30%"), [1, 2, 4, 10, 300]);
        assert_eq!(limits("100%"), [1, 4, 8, 36, 1000]);
        assert_eq!(limits("2"), [2; 5]);
        assert_eq!(limits("0"), [usize::MAX; 5]);
        for text in ["", "%", "-1", "101%", "2.5", "many"] {
            assert!(Breaker::parse(text).is_err(), "{text}");
        }
    }
}
