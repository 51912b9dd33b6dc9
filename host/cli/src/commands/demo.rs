//! `ibwatch demo`: `watch` on a simulated fabric whose script ends by itself.

use super::watch;
use crate::failure::{Exit, Result};

pub(super) fn run(mut args: watch::Args) -> Result<Exit> {
    args.fabric.sim.get_or_insert_with(|| "tour".into());
    watch::run(args)
}
