//! The options that say how a fabric's health is measured and judged.

use std::path::PathBuf;
use std::time::Duration;

use ibwatch_client::Interest;
use ibwatch_client::event::Rate;
use ibwatch_insight::Expectations;

use super::period;
use crate::failure::Result;
use crate::files::read_plan;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Health")]
pub struct HealthArgs {
    /// Read the error counters of every cable this often
    #[arg(long, value_name = "INTERVAL", value_parser = period)]
    pub counters: Option<Duration>,
    /// A sound host has this many rails, whatever similar hosts have
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(Self::MAX_RAILS)))]
    pub expect_rails: Option<u32>,
    /// A sound host's cables have this rate, such as 4xNDR
    #[arg(long, value_name = "RATE")]
    pub expect_rate: Option<Rate>,
    /// Compare the cables with this output of ibnetdiscover, from when the fabric was right
    #[arg(long, value_name = "FILE")]
    pub plan: Option<PathBuf>,
}

impl HealthArgs {
    /// The interval of `--counters` that `--probe` alone implies.
    pub const DEFAULT_COUNTERS: Duration = sa_core::limits::DEFAULT_COUNTER_INTERVAL;
    /// The most that `--expect-rails` takes.
    pub const MAX_RAILS: u32 = 255;

    /// How often the counters are to be read, if at all. `probe` is whether `--probe` was given.
    pub fn counter_interval(&self, probe: bool) -> Option<Duration> {
        self.counters.or(probe.then_some(Self::DEFAULT_COUNTERS))
    }

    /// Adds the cables' rates to `interest`, and their counters if they are to be read.
    pub fn apply(&self, interest: Interest, probe: bool) -> Interest {
        match self.counter_interval(probe) {
            Some(interval) => interest.with_rates().with_counters(interval),
            None => interest.with_rates(),
        }
    }

    /// Whether any option says what a sound fabric has.
    pub fn has_expectations(&self) -> bool {
        self.expect_rails.is_some() || self.expect_rate.is_some() || self.plan.is_some()
    }

    /// What those options say, with the plan read.
    pub fn load(&self) -> Result<Expectations> {
        let mut expectations = Expectations::default();
        let rails = self.expect_rails.map(|rails| (Vec::new(), rails));
        expectations.rails.extend(rails);
        let rate = self.expect_rate.map(|rate| (Vec::new(), rate));
        expectations.rate.extend(rate);
        expectations.plan = self.plan.as_deref().map(read_plan).transpose()?;
        Ok(expectations)
    }
}
