//! Helpers that take measurements.

use std::process::Command;
use std::time::{Duration, Instant};

use ibwatch_lab::{Process, succeed};

/// The middle sample.
pub(crate) fn median<T: Ord>(samples: impl IntoIterator<Item = T>) -> T {
    let mut samples: Vec<_> = samples.into_iter().collect();
    assert!(!samples.is_empty(), "there are no samples");
    samples.sort();
    samples.swap_remove(samples.len() / 2)
}

/// Each contender's median over some rounds. They take turns, so that noise affects all alike.
pub(crate) fn interleaved<T: Ord, const N: usize>(
    rounds: usize,
    mut contenders: [&mut dyn FnMut() -> T; N],
) -> [T; N] {
    let mut samples = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (contender, samples) in contenders.iter_mut().zip(&mut samples) {
            samples.push(contender());
        }
    }
    samples.map(median)
}

/// Starts a program, and times it until it prints this event.
pub(crate) fn time_to_event(command: &mut Command, event: &str) -> (Duration, Process) {
    let start = Instant::now();
    let mut process = Process::spawn(command);
    process.expect_event(event);
    (process.matched_at() - start, process)
}

/// Runs a program to its successful end, and gives the time and the output.
pub(crate) fn time_to_exit(command: &mut Command) -> (Duration, String) {
    let start = Instant::now();
    let output = succeed(command);
    (start.elapsed(), output)
}
