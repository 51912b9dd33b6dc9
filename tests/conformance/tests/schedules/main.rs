//! Conformance: every path to a reader gives the verdicts of the fabric.
//!
//! A seed gives a [schedule] of faults, both of the fabric and of the relays. [Running](run) it
//! drives the product's [programs], joined as the [layout] shows, on a virtual clock with no
//! threads or I/O. That leaves a [trace], of which the [properties] must hold.
//!
//! `IBWATCH_SEEDS=17` or `IBWATCH_SEEDS=0..500` chooses other seeds.

mod layout;
mod programs;
mod properties;
mod run;
mod schedule;
mod tampering;
mod trace;

use std::ops::Range;
use std::{env, panic};

use layout::Path;
use properties::Violation;
use schedule::Schedule;

/// The seeds of a plain `cargo test`. The slow test has the rest of the first 1,000.
const QUICK_SEEDS: Range<u64> = 0..100;

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("IBWATCH_SEEDS") else {
        return QUICK_SEEDS;
    };
    let number = |text: &str| text.parse().expect("seeds are written SEED or FIRST..END");
    let seeds = match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    };
    assert!(!seeds.is_empty(), "there is no seed in {text}");
    seeds
}

/// Prints each violation, and with `show` the trace of the first one's path.
fn passes(seed: u64, show: bool) -> bool {
    let trace = run::run(&Schedule::new(seed));
    let violations: Vec<_> = properties::violations(&trace).collect();
    if let Some(first) = violations.first().filter(|_| show) {
        println!("{}", trace.show(first.path));
    }
    for Violation {
        path,
        property,
        message,
    } in &violations
    {
        println!("seed {seed}, {path:?} path, {property:?}: {message}");
    }
    violations.is_empty()
}

#[test]
fn every_schedule_keeps_every_property_on_every_path() {
    check(seeds());
}

#[test]
fn so_do_the_later_schedules_that_have_found_a_fault() {
    for seed in [
        112, 1647, 3864, 3890, 4397, 5069, 5265, 5417, 5439, 5675, 5931, 6662,
    ] {
        check(seed..seed + 1);
    }
}

#[test]
#[ignore = "slow: two minutes in a debug build"]
fn so_do_the_rest_of_the_first_thousand() {
    check(QUICK_SEEDS.end..1000);
}

fn check(seeds: Range<u64>) {
    let mut failed = Vec::new();
    for seed in seeds.clone() {
        let is_first = failed.is_empty();
        if !panic::catch_unwind(|| passes(seed, is_first)).unwrap_or(false) {
            failed.push(seed);
        }
        if failed.len() == 20 {
            break;
        }
    }
    assert!(
        failed.is_empty(),
        "seeds {failed:?} failed; `cargo xtask conform SEED` shows what happened in one"
    );
    println!("schedules {seeds:?} passed");
}

#[test]
fn a_seed_always_gives_the_same_run() {
    let run = || {
        let trace = run::run(&Schedule::new(7));
        Path::ALL.map(|path| trace.show(path).to_string())
    };
    assert_eq!(run(), run());
}
