//! `ibwatch daemon` as operators and programs use it.

mod boot;
mod caps;
mod chained;
mod configuration;
mod convergence;
mod fallback;
mod history;
mod hooks;
mod hung;
mod incidents;
mod journal;
mod journal_commands;
mod journal_faults;
mod metrics;
mod migration;
mod mutes;
mod opensm;
mod public;
mod service;
mod socket;
mod status;
mod verdicts;

use ibwatch_e2e::column;
use ibwatch_lab::Value;

/// A hook that appends its input to `fired`, and a line to `runs`. More keys may follow.
const RECORDER: &str = r#"
[[hook]]
name = "recorder"
command = ["sh", "-c", "cat >> fired; echo >> runs"]
"#;

fn seq(line: &Value) -> u64 {
    line["seq"].as_u64().expect("an event has a number")
}

/// The events that the recorder has been given.
fn fired(home: &ibwatch_e2e::daemon::Home) -> Vec<Value> {
    home.read("fired")
        .lines()
        .filter_map(|line| line.parse().ok())
        .collect()
}
