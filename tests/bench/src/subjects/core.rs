//! Runs the criterion benchmark in `benches/core.rs`, and reads its medians.

use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use ibwatch_lab::{Value, artifacts};

use crate::bench::Bench;
use crate::measure::time_to_exit;
use crate::row::Row;

pub(super) fn run(bench: &mut Bench) {
    let results = tempfile::tempdir().expect("cannot make a folder for criterion");
    time_to_exit(
        Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
            .args(["bench", "--package", "ibwatch-bench", "--bench", "core"])
            .current_dir(artifacts::workspace())
            .env("CRITERION_HOME", results.path()),
    );
    let [baseline, small, large] =
        ["baseline", "500", "49151"].map(|name| median(results.path(), name));
    let row = Row::new("A Report in the core alone, 500 ports", small);
    bench.report(row.against("only decoding it", baseline).with_ratio());
    let row = Row::new("A Report in the core alone, 49,151 ports", large);
    bench.report(row.against("500 ports", small).at_most_times(2.0));
}

fn median(results: &Path, name: &str) -> Duration {
    let file = results.join(format!("report/{name}/new/estimates.json"));
    let json = fs::read(file).expect("criterion has saved its estimates");
    let estimates: Value = serde_json::from_slice(&json).expect("the estimates are JSON");
    let nanoseconds = estimates["median"]["point_estimate"].as_f64();
    Duration::from_secs_f64(nanoseconds.expect("they hold a median") / 1e9)
}
