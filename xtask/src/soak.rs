//! The soak run, at a length that `cargo test` cannot afford.

use std::hash::{BuildHasher, RandomState};

use anyhow::{Context, Result, bail};

use crate::shell::{self, cargo};
use crate::{setup, test};

const USAGE: &str = "usage: cargo xtask soak [MINUTES [SEED]], with 1 to 65535 minutes";

pub(crate) fn run(arguments: &[String]) -> Result<()> {
    let random = (RandomState::new().hash_one(()) % 1_000_000).to_string();
    let (minutes, seed) = match arguments {
        [] => ("20", &random),
        [minutes] => (minutes.as_str(), &random),
        [minutes, seed] => (minutes.as_str(), seed),
        _ => bail!(USAGE),
    };
    minutes.parse::<std::num::NonZeroU16>().context(USAGE)?;
    seed.parse::<u64>().context(USAGE)?;
    setup::run(&[])?;
    shell::run(&mut cargo(&["build", "--workspace", "--bins", "--lib"]))?;
    let mut soak = test::cargo_test(&["--test", "soak", "--", "--ignored", "--nocapture"]);
    soak.envs([("IBWATCH_SOAK_MINUTES", minutes), ("IBWATCH_SEED", seed)]);
    shell::run(&mut soak)
        .with_context(|| format!("to repeat it: cargo xtask soak {minutes} {seed}"))
}
