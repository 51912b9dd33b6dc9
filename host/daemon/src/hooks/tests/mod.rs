//! Hooks converge: seeded schedules of faults over the journal, the feed and a hook's dispatcher.
//!
//! The journal and the state file are real. The source and the hook's program are stand-ins, and
//! the hook's clock is virtual. `IBWATCH_SEEDS=10000` runs more schedules.

mod schedule;
mod world;

use schedule::{Tampering, run};

fn seeds() -> std::ops::Range<u64> {
    let count = std::env::var("IBWATCH_SEEDS").ok();
    0..count.map_or(100, |count| count.parse().expect("a number of seeds"))
}

#[test]
fn the_last_event_that_a_hook_has_got_about_a_port_is_its_settled_state() {
    for seed in seeds() {
        if let Err(violation) = run(seed, None) {
            panic!("seed {seed}: {violation}");
        }
    }
}

#[test]
fn the_property_fails_without_the_state_file_and_without_retries() {
    for tampering in [Tampering::DeleteStateFile, Tampering::NoRetries] {
        let mut violations = (0..1000).filter_map(|seed| run(seed, Some(tampering)).err());
        let is_found = violations.any(|violation| violation.starts_with("not converged"));
        assert!(is_found, "{tampering:?}");
    }
}
