//! From a Report's sending to the arrival of its ReportResp, with one in flight.

use ibwatch_lab::Pace;

use crate::bench::Bench;
use crate::contender::Contender;
use crate::measure::{interleaved, median};
use crate::row::Row;

const ROUNDS: usize = 41;
const REPORTS_A_ROUND: usize = 200;

pub(super) fn run(bench: &mut Bench) {
    let lab = bench.lab();
    let [mut ours, mut echo, mut srp] = [
        Contender::ibwatch(&lab),
        Contender::echo(&lab),
        Contender::srp_daemon(&lab),
    ]
    .map(|mut contender| {
        move || {
            let times = contender.report_deaths(REPORTS_A_ROUND, Pace::OneAtATime);
            median(times.into_iter().flatten())
        }
    });
    let [ours, echo, srp] = interleaved(ROUNDS, [&mut ours, &mut echo, &mut srp]);
    let row = Row::new("Report to ReportResp, median", ours).against("srp_daemon", srp);
    bench.report(row.against("echo client", echo).at_most_times(1.15));
}
