//! The share of a burst that is answered, and printed. No Report is sent twice.

use std::collections::HashSet;
use std::thread;
use std::time::Duration;

use ibwatch_lab::{Lab, Options, Pace, Process, Topology, eventually};

use crate::bench::Bench;
use crate::contender::Contender;
use crate::row::{Figure, Row, grouped};

const INJECTED: usize = 25_000;
const PER_SECOND: u32 = 20_000;
/// A burst counts as over when nothing has come for this long.
const QUIET_PERIOD: Duration = Duration::from_secs(3);

pub(super) fn run(bench: &mut Bench) {
    for size in [1000, 2500] {
        real(bench, size);
    }
    injected(bench);
}

/// OpenSM's own burst of trap 64, when the one cable to `size` ports is put back.
/// srp_daemon does not subscribe to deaths.
fn real(bench: &mut Bench, size: usize) {
    let options = Options {
        retransmit_reports: false,
        ..Options::default()
    };
    let lab = Lab::start_with(Topology::behind_one_link(size), options);

    let mut ours = Contender::ibwatch(&lab);
    let answered = answers_to_a_return(&lab, &ours);
    let printed = printed(&mut ours.process, "port_up", size);
    ours.process.terminate();
    let theirs = answers_to_a_return(&lab, &Contender::srp_daemon(&lab));

    let name = format!("OpenSM's burst of {}", grouped(size as u64));
    report(bench, &name, size, [answered, printed, theirs]);
}

fn answers_to_a_return(lab: &Lab, contender: &Contender<'_>) -> usize {
    lab.unlink_port("near", 1);
    lab.sweep();
    let before = settled_answers(contender);
    let sweeps = || lab.sm_log("host0").matches("SUBNET UP").count();
    let swept = sweeps();
    lab.relink_port("near", 1);
    eventually("OpenSM has found the ports", || sweeps() > swept);
    (settled_answers(contender) - before) as usize
}

fn settled_answers(contender: &Contender<'_>) -> u64 {
    loop {
        let before = contender.machine.counts().answered;
        thread::sleep(QUIET_PERIOD);
        if contender.machine.counts().answered == before {
            return before;
        }
    }
}

fn injected(bench: &mut Bench) {
    let lab = bench.lab();
    let answered = |contender: &mut Contender<'_>| {
        let times = contender.report_deaths(INJECTED, Pace::PerSecond(PER_SECOND));
        times.iter().flatten().count()
    };
    let mut ours = Contender::ibwatch(&lab);
    let counts = [
        answered(&mut ours),
        printed(&mut ours.process, "port_down", INJECTED),
        answered(&mut Contender::srp_daemon(&lab)),
    ];
    let name = format!(
        "{} injected at {} a second",
        grouped(INJECTED as u64),
        grouped(PER_SECOND.into())
    );
    report(bench, &name, INJECTED, counts);
}

/// For how many different ports this event is printed, up to `most`.
fn printed(watch: &mut Process, name: &str, most: usize) -> usize {
    let events = std::iter::from_fn(|| watch.within(QUIET_PERIOD, |event| event["event"] == name));
    let ports: HashSet<_> = events
        .take(most)
        .map(|event| event["guid"].to_string())
        .collect();
    ports.len()
}

fn report(bench: &mut Bench, burst: &str, size: usize, counts: [usize; 3]) {
    let [answered, printed, theirs] = counts.map(|count| Figure::share(count, size));
    let all = Figure::Share(1.0);
    let row = Row::new(format!("{burst}: answered"), answered);
    bench.report(row.against("srp_daemon", theirs).at_least(all));
    bench.report(Row::new(format!("{burst}: printed"), printed).at_least(all));
}
