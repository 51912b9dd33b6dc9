//! Deaths whose Reports are lost: all of them, some, or those that take a broken route.
//!
//! Each death must be reported within [`GRACE`] of the sweep that found it, and no live port may
//! be called down. Outside a gap, no two tables are fetched within 10 s.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use ibwatch_sim::{ActCount, Action, Fabric, Faults};
use sa_core::event::State;
use sa_core::filter::Filter;
use sa_core::id::Guid;
use sa_core::limits::SWEEP_FETCH_INTERVAL;
use sa_core::time::Instant;
use sa_core::wire::{Attribute, Method};

use super::properties::{GRACE, row};
use super::schedule::{fabric_config, fabric_faults};
use crate::rig::{Rig, seconds};

/// None of these cuts the watcher off from the SM.
const VICTIMS: [&str; 6] = ["gpu002", "gpu003", "gpu004", "gpu005", "leaf02", "spine01"];

pub(super) fn check(seed: u64, is_verbose: bool) -> Result<(), String> {
    check_with(ActCount::SmPackets, seed, is_verbose)
}

#[test]
fn the_property_fails_under_a_manager_whose_count_shows_no_sweep() {
    let failure = (0..20).find_map(|seed| check_with(ActCount::Constant, seed, false).err());
    assert!(failure.unwrap().contains("is still Some(Up)"));
}

fn check_with(act_count: ActCount, seed: u64, is_verbose: bool) -> Result<(), String> {
    let mut rng = Rng::with_seed(seed);
    let mut config = fabric_config(&mut rng, seed);
    config.act_count = act_count;
    let rig = Rig::on(Fabric::new(&config).unwrap());
    let victims = VICTIMS.map(|name| rig.guid(name));
    let mut watched: Vec<_> = rig.fabric.ports().iter().map(|port| port.guid).collect();
    let is_listed = rng.bool();
    let mut rig = if is_listed {
        watched.retain(|_| rng.bool());
        rig.listing(&watched, &[])
    } else {
        rig.watching(&Filter::EVERYTHING)
    };

    // The watcher must have seen the SM at rest.
    rig.wait(15.0);
    if rng.bool() {
        suffer_other_faults(&mut rig, rng.fork());
    }
    rig.tap.sent.clear();
    rig.take();

    let mut faults = Faults::default();
    faults.report_loss = rng.choice([0.0, 0.5, 1.0, 1.0]).unwrap();
    faults.rerouting = Duration::from_millis(rng.u64(..3000));
    rig.apply(Action::SetFaults(faults));
    if is_verbose {
        println!("{config:?}\n{faults:?}\nlisted: {is_listed}");
    }

    let (mut deaths, gaps) = (Deaths::new(&rig, watched), rig.client.stats().gaps);
    for _ in 0..rng.u32(1..=6) {
        let longest = rng.choice([50, 5_000, 25_000]).unwrap();
        deaths.follow(&mut rig, Duration::from_millis(rng.u64(..longest)))?;
        let victim = rng.choice(victims).unwrap();
        let action = match rig.fabric.port(victim).unwrap().up {
            true => Action::Kill(victim),
            false => Action::Revive(victim),
        };
        if is_verbose {
            println!("{:?} do {action:?}", rig.now);
        }
        rig.apply(action);
    }
    // A periodic sweep may be the first to find the last death.
    deaths.follow(&mut rig, config.sweep_interval + GRACE + seconds(1.0))?;

    let tables = rig.tap.requests(Method::GET_TABLE, Attribute::NODE_RECORD);
    let mut fetches: Vec<_> = tables
        .iter()
        .map(|sent| (sent.header.tid, sent.at))
        .collect();
    fetches.dedup_by_key(|(tid, _)| *tid);
    let too_soon = fetches
        .windows(2)
        .find(|pair| pair[1].1 - pair[0].1 < SWEEP_FETCH_INTERVAL);
    match too_soon {
        Some(pair) if rig.client.stats().gaps == gaps => Err(format!("two fetches: {pair:?}")),
        _ => Ok(()),
    }
}

/// What the watcher learns of the SM's count during other faults must not outlast them.
fn suffer_other_faults(rig: &mut Rig, rng: Rng) {
    let mut ports = rig.fabric.ports();
    ports.retain(|port| !port.name.bytes().starts_with(b"gpu001"));
    let start = rig.now;
    for (at, action) in fabric_faults(rng, ports) {
        rig.run_until(start + at, |_| {});
        rig.apply(action);
    }
    rig.wait(100.0);
}

/// Compares the watcher's events with the SM's view.
struct Deaths {
    /// Each watched port's state, as last reported.
    reported: BTreeMap<Guid, Option<State>>,
    /// When a sweep found each port gone that is still gone.
    found_at: BTreeMap<Guid, Instant>,
}

impl Deaths {
    fn new(rig: &Rig, watched: Vec<Guid>) -> Self {
        let with_state = |guid| (guid, rig.state(guid));
        Self {
            reported: watched.into_iter().map(with_state).collect(),
            found_at: BTreeMap::new(),
        }
    }

    fn follow(&mut self, rig: &mut Rig, time: Duration) -> Result<(), String> {
        let mut failure = None;
        rig.run_until(rig.now + time, |rig| {
            failure = failure.take().or(self.compare(rig).err());
        });
        failure.map_or(Ok(()), Err)
    }

    fn compare(&mut self, rig: &mut Rig) -> Result<(), String> {
        let (now, events) = (rig.now, rig.take());
        let rows = events.iter().filter_map(row);
        self.reported
            .extend(rows.map(|(guid, row)| (guid, Some(row.state))));
        for (&guid, &state) in &self.reported {
            let (port, is_down) = (rig.fabric.port(guid).unwrap(), state == Some(State::Down));
            if is_down && port.deaths == 0 {
                return Err(format!("{guid} was called dead at {now:?}"));
            }
            if port.up {
                self.found_at.remove(&guid);
            } else if now - *self.found_at.entry(guid).or_insert(now) > GRACE && !is_down {
                return Err(format!("{guid} is still {state:?} at {now:?}"));
            }
        }
        Ok(())
    }
}
