//! The object of `ibwatch status --json`.

use std::time::{Duration, SystemTime};

use ibwatch_client::{Error, Interest, Roster, Target, Watcher};
use ibwatch_insight::{Expectations, Health, Verdict};
use pyo3::prelude::*;

use crate::error::usage;
use crate::process::interruptible;
use crate::source::{Source, duration, parse_targets};

#[pyfunction]
pub(crate) fn status(
    py: Python<'_>,
    targets: Vec<String>,
    source: &Bound<'_, PyAny>,
    seconds: f64,
) -> PyResult<String> {
    let (targets, source) = (parse_targets(&targets)?, Source::of(source)?);
    if let Some(group) = targets.iter().find(|it| matches!(it, Target::Group(_))) {
        let message = format!("{group} is a multicast group, which has no health");
        return Err(usage(message, "name hosts, ports or switches"));
    }
    interruptible(py, move || {
        report(&source.open()?, &targets, duration(seconds))
    })
}

fn report(watcher: &Watcher, targets: &[Target], timeout: Duration) -> Result<String, Error> {
    watcher.register(Interest::all_ports().with_rates())?;
    let is_synced = match watcher.wait_synced(timeout) {
        Err(Error::TimedOut(_) | Error::QueueFull) => false,
        waited => waited.map(|()| true)?,
    };
    let (roster, now) = (current_roster(watcher)?, SystemTime::now());
    let health = match watcher.source_judges_health() {
        Some(true) => Health::of(&roster, now),
        _ => Health::judge(&roster, &Expectations::default(), now),
    };
    let mut report = health.report(targets);
    // The roster may lack a whole subnet.
    if !is_synced {
        (report.state, report.synced) = (Verdict::Unknown, false);
    }
    let mut object = serde_json::to_value(report).expect("a report has only text for keys");
    if watcher.status()?.simulated {
        object["simulated"] = true.into();
    }
    Ok(object.to_string())
}

/// The roster cannot be read while messages are queued.
fn current_roster(watcher: &Watcher) -> Result<Roster, Error> {
    loop {
        match watcher.with_roster(Roster::share) {
            Some(roster) => return Ok(roster),
            None => _ = watcher.wait(Some(Duration::from_millis(1)))?,
        }
    }
}
