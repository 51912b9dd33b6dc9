//! From the start of the process to the confirmation of its last subscription.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use ibwatch_e2e::ibwatch;
use ibwatch_lab::{Lab, TIMEOUT, artifacts};

use crate::bench::{Bench, client_node, machine};
use crate::measure::{interleaved, median, time_to_event};
use crate::row::Row;

const ROUNDS: usize = 5;
/// A start of milliseconds is noisy, and cheap to repeat.
const STARTS_A_ROUND: usize = 9;
const MEASURE: &str = "Start to the last subscription confirmed";

pub(super) fn run(bench: &mut Bench) {
    let lab = bench.lab();
    let machine = machine(&lab);
    let [ours, echo, srp] = interleaved(
        ROUNDS,
        [
            &mut || until_subscribed(|| ibwatch(&machine, "watch --json")),
            &mut || until_subscribed(|| machine.command(artifacts::echo())),
            &mut || srp_daemon(&lab),
        ],
    );
    let row = || Row::new(MEASURE, ours);
    bench.report(row().against("srp_daemon", srp).times_faster(50.0));
    bench.report(row().against("echo client", echo).at_most_times(2.0));
}

fn until_subscribed(command: impl Fn() -> Command) -> Duration {
    median((0..STARTS_A_ROUND).map(|_| {
        let (time, mut process) = time_to_event(&mut command(), "subscribed");
        assert!(process.terminate().success());
        time
    }))
}

/// It prints nothing, so this polls its queue pair's counter for the second answer. The interval is
/// the measurement's resolution.
fn srp_daemon(lab: &Lab) -> Duration {
    let (mut daemon, machine) = lab.srp_daemon(client_node(lab));
    let start = Instant::now();
    while machine.counts().received < 2 {
        assert!(start.elapsed() < TIMEOUT, "srp_daemon did not subscribe");
        thread::sleep(Duration::from_millis(1));
    }
    let time = start.elapsed();
    daemon.terminate();
    time
}
