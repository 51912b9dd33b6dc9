//! What a long list of names costs on the largest subnet. The fabric is the executable's own
//! simulation, the cheapest there is, so that the list has the largest share of the time.

use std::time::Duration;

use ibwatch_e2e::without_rdma;

use crate::bench::Bench;
use crate::measure::{interleaved, time_to_exit};
use crate::row::Row;

const ROUNDS: usize = 7;

pub(super) fn run(bench: &mut Bench) {
    for command in ["nodes", "wait --up"] {
        let [few, many] = interleaved(
            ROUNDS,
            [&mut || answer(command, 16), &mut || answer(command, 16_000)],
        );
        let row = Row::new(format!("`{command}`, 49,151 ports: 16,000 names"), many);
        bench.report(row.against("16 names", few).at_most_times(2.0));
    }
}

fn answer(command: &str, names: usize) -> Duration {
    let line = format!("{command} gpu[001-{names}] --json --sim large --timeout 60000");
    let (time, output) = time_to_exit(&mut without_rdma(&line));
    assert_eq!(output.lines().count(), names);
    time
}
