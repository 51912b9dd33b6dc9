//! `ibwatch flaps`: the cables to replace, from the daemon's journal.

use ibwatch_client::event::{Cable, Rate};
use ibwatch_client::{Guid, Text};
use ibwatch_daemon::CableRecord;
use ibwatch_insight::{Doubt, Flap};
use ibwatch_lite::describe::{error_counts, joined};
use ibwatch_lite::failure::Exit;
use ibwatch_lite::output::{Output, Tone};
use serde::Serialize;
use serde_json::{Map, Value};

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
    errors: Map<String, Value>,
    #[serde(flatten)]
    rates: Map<String, Value>,
}

impl<'a> Row<'a> {
    fn new(record: &'a CableRecord) -> Self {
        let flap = &record.flap;
        let errors = record.errors.nonzero();
        let mut rates = Map::new();
        for (prefix, rate) in [("", record.rate), ("expected_", record.expected_rate)] {
            if let Some(Rate { width, speed }) = rate {
                rates.insert(format!("{prefix}width"), width.to_string().into());
                rates.insert(format!("{prefix}speed"), speed.name().into());
            }
        }
        Self {
            cable: &flap.cable,
            count: flap.count,
            at_least: !flap.doubts.is_empty(),
            doubts: flap.doubts.iter().map(|doubt| doubt.as_str()).collect(),
            last: flap.last.map(stamp),
            errors: errors
                .map(|(counter, count)| (counter.name().into(), count.into()))
                .collect(),
            rates,
        }
    }
}

const HEADING: [&str; 7] = [
    "FLAPS",
    "SWITCH",
    "PEER",
    "LAST",
    "RATE",
    "ERRORS",
    "A LOWER BOUND BECAUSE",
];

pub(super) fn run(args: ReviewArgs) -> Result<Exit> {
    let review = Review::open(&args)?;
    let records = review.history.cable_records(&review.query)?;
    let mut out = Output::new();
    if args.json {
        for record in &records {
            out.json_row(&Row::new(record), review.simulated)?;
        }
    } else {
        let rows: Vec<_> = records.iter().map(|it| cells(it, &review)).collect();
        out.table(HEADING, &rows)?;
    }
    out.flush()?;
    Ok(Exit::Success)
}

fn cells(record: &CableRecord, review: &Review) -> [(Tone, String); 7] {
    let Flap {
        cable,
        count,
        doubts,
        last,
    } = &record.flap;
    let bound = if doubts.is_empty() { "" } else { ">=" };
    let rate = record.rate.map(|rate| match record.expected_rate {
        Some(expected) => format!("{rate}, not {expected}"),
        None => rate.to_string(),
    });
    [
        Some(format!("{bound}{count}")),
        Some(end(
            &cable.switch_name,
            cable.switch_guid,
            cable.switch_port,
        )),
        Some(end(&cable.peer_name, cable.peer_guid, cable.peer_port)),
        last.map(|time| review.local(time)),
        rate,
        (!record.errors.is_zero()).then(|| error_counts(&record.errors, " +")),
        (!doubts.is_empty()).then(|| joined(doubts.iter().map(explain), ", ")),
    ]
    .map(Output::cell)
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
