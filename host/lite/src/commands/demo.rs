//! `ibwatch demo`: `watch` on a simulated fabric whose script ends by itself, and then `status`.

use std::io::{self, IsTerminal};
use std::time::SystemTime;

use ibwatch_insight::{Expectations, Health};

use super::{status, watch};
use crate::failure::{Exit, Failure, Result};
use crate::output::{Output, Tone};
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
    let roster = watch::print_until_closed(&args)?.last_roster();
    if !args.json {
        let mut out = Output::new();
        if !io::stdout().is_terminal() {
            // As on every line of events, which may be read far from the opening note.
            out.prefix = "(simulated) ";
        }
        out.line(out.paint(Tone::Quiet, "$ ibwatch status"))?;
        let health = Health::judge(&roster, &Expectations::default(), SystemTime::now());
        status::print_report(&mut out, health.report(&[]))?;
        out.flush()?;
    }
    Ok(Exit::Success)
}
