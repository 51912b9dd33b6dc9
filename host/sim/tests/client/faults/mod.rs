//! The seeded fault simulation.
//!
//! A seed gives a [schedule] of disturbances. Running it leaves a [trace], of which the
//! [properties] must hold. `IBWATCH_SEEDS=17` or `IBWATCH_SEEDS=0..500` chooses other seeds.

mod lost_reports;
mod properties;
mod schedule;
mod subnets;
mod trace;

use std::ops::Range;
use std::{env, panic};

use properties::{Property, check};
use sa_core::event::{EventKind, State};
use schedule::Schedule;
use trace::Trace;

/// The seeds of a plain `cargo test`. The slow test goes on from there.
const QUICK_SEEDS: Range<u64> = 0..200;

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("IBWATCH_SEEDS") else {
        return QUICK_SEEDS;
    };
    let number =
        |text: &str| -> u64 { text.parse().expect("seeds are written SEED or FIRST..END") };
    let seeds = match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    };
    assert!(!seeds.is_empty(), "there is no seed in {text}");
    seeds
}

fn check_schedule(seed: u64, is_verbose: bool) -> Result<(), String> {
    let schedule = Schedule::new(seed);
    let trace = Trace::of(&schedule);
    if is_verbose {
        println!("{schedule}{trace}");
    }
    check(&trace).map_err(|violation| format!("{violation:?}"))
}

#[test]
fn every_schedule_keeps_every_property() {
    check_seeds(seeds(), check_schedule);
}

#[test]
fn every_schedule_on_several_subnets_converges_with_no_false_death() {
    check_seeds(seeds(), subnets::check);
}

#[test]
fn every_schedule_of_deaths_is_reported_within_15_s_though_reports_are_lost() {
    check_seeds(seeds(), lost_reports::check);
}

#[test]
#[ignore = "slow: 1,400 more schedules"]
fn so_do_the_later_schedules_of_each_kind() {
    check_seeds(QUICK_SEEDS.end..1000, check_schedule);
    check_seeds(QUICK_SEEDS.end..500, subnets::check);
    check_seeds(QUICK_SEEDS.end..500, lost_reports::check);
}

/// `run` prints what happens if its seed is the only one.
fn check_seeds(seeds: Range<u64>, run: fn(u64, bool) -> Result<(), String>) {
    let is_verbose = seeds.end - seeds.start == 1;
    let passes = |&seed: &u64| {
        let run = || run(seed, is_verbose).inspect_err(|why| println!("seed {seed}: {why}"));
        matches!(panic::catch_unwind(run), Ok(Ok(())))
    };
    let failed: Vec<_> = seeds
        .clone()
        .filter(|seed| !passes(seed))
        .take(20)
        .collect();
    assert!(
        failed.is_empty(),
        "seeds {failed:?} failed; `cargo xtask simulate SEED` shows what happened in one"
    );
    println!("schedules {seeds:?} passed");
}

/// A check that cannot fail proves nothing, so each is shown a trace that has been tampered with.
#[test]
fn each_property_fails_when_the_trace_breaks_it() {
    type Tamper = fn(&mut Trace);
    let tamperings: [(Property, Tamper); 8] = [
        (Property::NoFalseDeath, |trace| {
            for emitted in &mut trace.events {
                if let EventKind::PortRow(port, _) = emitted.event.kind {
                    emitted.event.kind = EventKind::PortDown(port);
                }
            }
        }),
        (Property::Convergence, |trace| {
            let first = trace.samples[0].truth.clone();
            trace
                .samples
                .iter_mut()
                .for_each(|sample| sample.truth = first.clone());
        }),
        (Property::PromptAfterGap, |trace| {
            let late = trace.samples.len() - 20;
            trace.samples[..late]
                .iter_mut()
                .for_each(|sample| sample.synced = false);
        }),
        (Property::Replay, |trace| {
            for emitted in &mut trace.events {
                if let EventKind::PortDown(port) = emitted.event.kind {
                    emitted.event.kind = EventKind::PortRow(port, State::Up);
                }
            }
        }),
        (Property::Budget, |trace| {
            let first = trace.requests[0][0];
            trace.requests[0].splice(..0, [first; 128]);
        }),
        (Property::NoBusyLoop, |trace| {
            (0..)
                .zip(&mut trace.samples)
                .for_each(|(nth, sample)| sample.wakeups += 100 * nth);
        }),
        (Property::CleanExit, |trace| trace.subscriptions_left += 1),
        (Property::CleanExit, |trace| trace.closed = false),
    ];
    // Some port must end up dead, for the roster to be wrong about.
    let has_death = |trace: &Trace| {
        let roster = &trace.samples.last().unwrap().roster;
        roster
            .values()
            .any(|row| row.state == State::Down && row.name.is_some())
    };
    let original = (0..)
        .map(|seed| Trace::of(&Schedule::new(seed)))
        .find(has_death)
        .unwrap();
    assert_eq!(check(&original), Ok(()));
    for (property, tamper) in tamperings {
        let mut trace = original.clone();
        tamper(&mut trace);
        assert!(property.check(&trace).is_err(), "{property:?}");
        assert!(check(&trace).is_err(), "{property:?}");
    }
}

#[test]
fn a_seed_always_gives_the_same_run() {
    let run = || Trace::of(&Schedule::new(7)).to_string();
    assert_eq!(run(), run());
}
