//! `ibwatch demo`: `watch` on a simulated fabric whose script ends by itself.

use super::watch;
use crate::failure::{Exit, Failure, Result};
use crate::program::command_line;

pub(super) fn run(mut args: watch::Args) -> Result<Exit> {
    if args.fabric.from.is_some() {
        return Err(
            Failure::bad_input("the demo is simulated, and takes no --from")
                .hint(format!("use {}", command_line("watch"))),
        );
    }
    args.fabric.sim.get_or_insert_with(|| "tour".into());
    args.probing.probe = true;
    watch::run(args)
}
