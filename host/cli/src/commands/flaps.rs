//! `ibwatch flaps`: the cables that go down most often, from the daemon's journal.

use ibwatch_client::event::Cable;
use ibwatch_client::{Guid, Text};
use ibwatch_insight::{Doubt, Flap};
use ibwatch_lite::describe::joined;
use ibwatch_lite::failure::Exit;
use ibwatch_lite::output::Output;
use serde::Serialize;

use crate::args::ReviewArgs;
use crate::error::Result;
use crate::review::{Review, stamp};

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    cable: &'a Cable,
    count: u32,
    at_least: bool,
    doubts: Vec<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last: Option<String>,
}

pub(super) fn run(args: ReviewArgs) -> Result<Exit> {
    let review = Review::open(&args)?;
    let flaps = review.history.flaps(&review.query)?;
    let mut out = Output::new();
    if args.json {
        for flap in &flaps {
            let row = Row {
                cable: &flap.cable,
                count: flap.count,
                at_least: !flap.doubts.is_empty(),
                doubts: flap.doubts.iter().map(|doubt| doubt.as_str()).collect(),
                last: flap.last.map(stamp),
            };
            out.json_row(&row, review.simulated)?;
        }
    } else {
        let row = |Flap {
                       cable,
                       count,
                       doubts,
                       last,
                   }: &Flap| {
            let bound = if doubts.is_empty() { "" } else { ">=" };
            [
                Some(format!("{bound}{count}")),
                Some(end(
                    &cable.switch_name,
                    cable.switch_guid,
                    cable.switch_port,
                )),
                Some(end(&cable.peer_name, cable.peer_guid, cable.peer_port)),
                last.map(|time| review.local(time)),
                (!doubts.is_empty()).then(|| joined(doubts.iter().map(explain), ", ")),
            ]
            .map(Output::cell)
        };
        let rows: Vec<_> = flaps.iter().map(row).collect();
        out.table(
            ["FLAPS", "SWITCH", "PEER", "LAST", "A LOWER BOUND BECAUSE"],
            &rows,
        )?;
    }
    out.flush()?;
    Ok(Exit::Success)
}

fn end(name: &Option<Text>, guid: Guid, port: u8) -> String {
    match name {
        Some(name) => format!("\"{name}\" {guid} port {port}"),
        None => format!("{guid} port {port}"),
    }
}

fn explain(doubt: &Doubt) -> &'static str {
    match doubt {
        Doubt::CounterStuck => "the counter is stuck at 255",
        Doubt::CounterReset => "the counter was reset",
        Doubt::Gap => "the watch had a gap",
    }
}
