//! `ibwatch incidents`: what failed, one line for each cause, from the daemon's journal.

use std::time::SystemTime;

use ibwatch_client::event::{Incident, IncidentState};
use ibwatch_daemon::Episode;
use ibwatch_lite::failure::{Exit, Failure};
use ibwatch_lite::output::{Output, Tone};
use serde::Serialize;

use crate::args::ReviewArgs;
use crate::error::Result;
use crate::review::{Review, stamp};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    review: ReviewArgs,
    /// Only those that are still open; exit 3 if the daemon is blind now
    #[arg(long)]
    open: bool,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    incident: &'a Incident,
    #[serde(skip_serializing_if = "Option::is_none")]
    opened: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    closed: Option<String>,
}

pub(super) fn run(args: Args) -> Result<Exit> {
    let review = Review::open(&args.review)?;
    let episodes = match args.open {
        true => review.history.open_incidents(&review.query)?,
        false => review.history.incidents(&review.query)?,
    };
    let mut out = Output::new();
    if args.review.json {
        for Episode {
            incident,
            opened,
            closed,
        } in &episodes
        {
            let row = Row {
                incident,
                opened: opened.map(stamp),
                closed: closed.map(stamp),
            };
            out.json_row(&row, review.simulated)?;
        }
    } else {
        let local = |time: Option<SystemTime>| Output::cell(time.map(|time| review.local(time)));
        let row = |episode: &Episode| {
            let tone = match episode.incident.state {
                IncidentState::Open => Tone::Bad,
                _ => Tone::Good,
            };
            [
                Output::cell(Some(episode.incident.id)),
                (tone, episode.incident.state.to_string()),
                local(episode.opened),
                local(episode.closed),
                Output::cell(Some(&episode.incident.summary)),
            ]
        };
        let rows: Vec<_> = episodes.iter().map(row).collect();
        out.table(["ID", "STATE", "OPENED", "CLOSED", "SUMMARY"], &rows)?;
    }
    out.flush()?;
    if args.open
        && let Some(cause) = review.blindness()?
    {
        let failure = Failure::cannot_tell(format!("the daemon is blind now: {cause}"));
        let hint = "the list is the last that was known; `ibwatch status` says more";
        return Err(failure.hint(hint).into());
    }
    Ok(Exit::Success)
}
