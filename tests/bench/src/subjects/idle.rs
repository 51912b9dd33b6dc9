//! What a watcher of the whole fabric costs while nothing happens.

use std::thread;
use std::time::{Duration, Instant};

use super::nodes::{ibnetdiscover, nodes};
use crate::bench::Bench;
use crate::contender::Contender;
use crate::row::{Figure, Row, grouped};

const MINUTE: Duration = Duration::from_secs(60);
/// Subscriptions are refreshed once a minute. This moves the first refresh into the measured one.
const WARM_UP: Duration = Duration::from_secs(6);
/// The periodic table comes at most this often, so a share of it is added to the measured minute.
const MINUTES_A_TABLE: u64 = 4;

pub(super) fn run(bench: &mut Bench) {
    let lab = bench.lab();
    let (table, discovery) = (nodes(&lab).mads, ibnetdiscover(&lab).mads);
    let contenders = [
        Contender::lite(&lab),
        Contender::srp_daemon(&lab),
        Contender::echo(&lab),
    ];
    let cpu_times = || contenders.each_ref().map(|one| one.process.cpu_time());
    let mads = || contenders[0].machine.counts().exchanged();

    thread::sleep(WARM_UP);
    let (start, cpu_before, mads_before) = (Instant::now(), cpu_times(), mads());
    thread::sleep(MINUTE);
    let (idle, cpu_after, mads_after) = (start.elapsed(), cpu_times(), mads());

    let ports = grouped(lab.topology().nodes().len() as u64);
    let row = |what: &str, [ours, srp, echo]: [Figure; 3]| {
        Row::new(format!("Idle, {ports} ports: {what}"), ours)
            .against("srp_daemon", srp)
            .against("echo client", echo)
    };
    let memory = contenders
        .each_ref()
        .map(|one| Figure::Bytes(one.process.resident_bytes()));
    bench
        .report(row("resident memory of `ibwatch-lite`", memory).at_most(Figure::Bytes(8_000_000)));
    let own = contenders
        .each_ref()
        .map(|one| Figure::Bytes(one.process.private_bytes()));
    bench.report(row("of that, not pages of files", own));
    let cpu =
        [0, 1, 2].map(|at| Figure::Share((cpu_after[at] - cpu_before[at]).div_duration_f64(idle)));
    bench.report(row("share of one core", cpu).at_most(Figure::Share(0.001)));

    let a_minute = mads_after - mads_before + table.div_ceil(MINUTES_A_TABLE);
    let [ours, theirs] = [a_minute, discovery].map(|count| Figure::Count(count, "MADs"));
    let row = Row::new(format!("Idle, {ports} ports: traffic in a minute"), ours);
    bench.report(row.against("one ibnetdiscover", theirs).at_most_times(0.02));
}
