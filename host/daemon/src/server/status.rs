//! The answer to `status`.

use std::io;
use std::time::SystemTime;

use ibwatch_client::event::GapCause;
use ibwatch_client::socket::{Reply, Trouble};
use ibwatch_client::{Event, Kind, Target};
use ibwatch_insight::{Health, Report};
use serde_json::{Map, Value};

use super::output::{Output, hung};
use super::stream::{fresh_snapshot, trouble};
use crate::shared::Shared;

/// A reply ends once its problems have this many bytes.
const MAX_BYTES: usize = 1 << 20;

pub(super) fn answer(
    out: &mut Output,
    shared: &Shared,
    targets: &[Target],
    whole_hosts: bool,
) -> io::Result<()> {
    let report_of = |health: &Health| match whole_hosts {
        true => health.report_of_hosts(targets),
        false => health.report(targets),
    };
    let (report, trouble) = match fresh_snapshot(&shared.published) {
        Some(snapshot) => {
            let health = shared.health.of(&snapshot);
            (report_of(&health), trouble(&snapshot))
        }
        None => {
            let trouble = Trouble {
                message: format!("the daemon is stuck: {}", hung().1),
                remedy: "look at its log and at its disks".into(),
            };
            (report_of(&stale_health(shared)), Some(trouble))
        }
    };
    replies(report, trouble)?
        .iter()
        .try_for_each(|reply| out.send(reply))
}

/// What a hung daemon can say, which is what a reader that has lost it would.
fn stale_health(shared: &Shared) -> Health {
    let mut roster = shared.published.get().roster;
    for origin in roster.origins().cloned().collect::<Vec<_>>() {
        roster.apply(&Event::new(origin, Kind::gap(GapCause::DaemonLost)));
    }
    Health::of(&roster, SystemTime::now())
}

/// The last reply has the report. Any before it have only the beginning of its lists.
fn replies(mut report: Report, trouble: Option<Trouble>) -> serde_json::Result<Vec<Reply>> {
    let lists = [
        ("problems", std::mem::take(&mut report.problems)),
        ("muted", std::mem::take(&mut report.muted)),
    ];
    let (mut replies, mut part, mut bytes) = (Vec::new(), Map::new(), 0);
    for (name, problems) in lists {
        for problem in problems {
            if bytes >= MAX_BYTES {
                replies.push(Reply::Status {
                    report: std::mem::take(&mut part).into(),
                    trouble: None,
                    more: true,
                });
                bytes = 0;
            }
            bytes += serde_json::to_vec(&problem)?.len();
            if let Value::Array(list) = part.entry(name).or_insert(Value::Array(Vec::new())) {
                list.push(serde_json::to_value(problem)?);
            }
        }
    }
    let mut report = serde_json::to_value(report)?;
    for (name, list) in part {
        report[name] = list;
    }
    replies.push(Reply::Status {
        report,
        trouble,
        more: false,
    });
    Ok(replies)
}
