//! `ibwatch mute` and `ibwatch unmute`: keep maintenance from paging and from running hooks.

use std::time::{Duration, SystemTime};

use ibwatch_client::event::Mute;
use ibwatch_client::socket::{self, MuteAction, MuteOutcome, Refusal};
use ibwatch_client::{Error, Text};
use ibwatch_lite::args::duration;
use ibwatch_lite::describe::{counted, local_time, local_zone};
use ibwatch_lite::failure::{Exit, Failure, note};
use ibwatch_lite::output::Output;

use crate::args::ChangeArgs;
use crate::error::Result;

/// How many targets a message names.
const MAX_NAMED: usize = 5;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How long the mute lasts, such as 90m, 4h or 2d
    #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
    duration: Option<Duration>,
    /// Why, for whoever lists the mutes or reads the log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    common: ChangeArgs,
}

pub(super) fn run(args: Args) -> Result<Exit> {
    let Args {
        duration,
        reason,
        common,
    } = args;
    let Some(duration) = duration else {
        if reason.is_none() && common.targets.load_any_ports()?.is_empty() {
            return list(&common);
        }
        let failure = Failure::bad_input("a mute needs --for DURATION, after which it expires");
        let hint = "write it like `ibwatch mute gpu017 --for 4h`";
        return Err(failure.hint(hint).into());
    };
    let action = MuteAction::Mute {
        targets: common.targets.load_ports()?,
        duration,
        reason,
    };
    let outcome = common.carry_out(&action)?;
    if !outcome.unmatched.is_empty() {
        let message = format!("no known port matches {}", some_of(&outcome.unmatched));
        let hint = "the mute holds all the same, in case such a port appears";
        Failure::cannot_tell(message).hint(hint).warn();
    }
    let zone = local_zone();
    common.print(&outcome.mutes, |mute| {
        let until = local_time(&zone, mute.until);
        format!("muted {} until {until}", mute.target)
    })
}

pub(super) fn unmute(args: ChangeArgs) -> Result<Exit> {
    let outcome = args.carry_out(&MuteAction::Unmute(args.targets.load_ports()?))?;
    if !outcome.unmatched.is_empty() {
        let message = format!("no mute has the target {}", some_of(&outcome.unmatched));
        Failure::cannot_tell(message).warn();
    }
    args.print(&outcome.mutes, |mute| format!("unmuted {}", mute.target))
}

fn list(args: &ChangeArgs) -> Result<Exit> {
    let mutes = args.carry_out(&MuteAction::List)?.mutes;
    if args.json {
        return args.print(&mutes, |_| String::new());
    }
    if mutes.is_empty() {
        note("nothing is muted");
        return Ok(Exit::Success);
    }
    let (zone, now) = (local_zone(), SystemTime::now());
    let row = |mute: &Mute| {
        let left = mute.until.duration_since(now).unwrap_or_default();
        let minutes = left.as_secs().div_ceil(60);
        [
            Output::cell(Some(&mute.target)),
            Output::cell(Some(local_time(&zone, mute.until))),
            Output::cell(Some(format!("{}h{:02}m", minutes / 60, minutes % 60))),
            Output::cell(mute.reason.as_ref()),
        ]
    };
    let rows: Vec<_> = mutes.iter().map(row).collect();
    let mut out = Output::new();
    out.table(["TARGET", "UNTIL", "LEFT", "REASON"], &rows)?;
    out.flush()?;
    Ok(Exit::Success)
}

impl ChangeArgs {
    fn carry_out(&self, action: &MuteAction) -> Result<MuteOutcome> {
        let outcome = self.journal()?.access(
            |dir| ibwatch_daemon::change_mutes(dir, action),
            |socket| Ok(socket::change_mutes(socket, action)?),
        );
        outcome.map_err(|error| match &error {
            crate::error::Error::Daemon(ibwatch_daemon::Error::Source(Error::Refused {
                code: Refusal::BadRequest,
                message,
            })) if message.starts_with("unknown variant") => {
                let failure = Failure::cannot_tell("the daemon is too old to have mutes");
                failure
                    .hint("restart it with this version of ibwatch")
                    .into()
            }
            _ => error,
        })
    }

    fn print(&self, mutes: &[Mute], line: impl Fn(&Mute) -> String) -> Result<Exit> {
        let mut out = Output::new();
        for mute in mutes {
            match self.json {
                true => out.json(mute)?,
                false => out.line(line(mute))?,
            }
        }
        out.flush()?;
        Ok(Exit::Success)
    }
}

fn some_of(targets: &[Text]) -> String {
    let named = targets.iter().take(MAX_NAMED).map(|it| format!("'{it}'"));
    let named = named.collect::<Vec<_>>().join(", ");
    match targets.len().saturating_sub(MAX_NAMED) {
        0 => named,
        rest => format!("{named} or {}", counted(rest as u64, "other")),
    }
}
