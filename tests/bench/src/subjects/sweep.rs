//! Making up for lost Reports: how long it takes, and what it costs the SA.

use std::time::{Duration, Instant};
use std::{mem, thread};

use ibwatch_e2e::{Leaves, watch};
use ibwatch_lab::{Lab, Loss, Machine, Signal, mad};

use crate::bench::{Bench, machine};
use crate::row::{Figure, Row, grouped};

/// How many ports the watcher of listed ports has, and how many such watchers a large site has.
const LISTED: usize = 8;
const WATCHERS: u64 = 2000;
/// Long enough for a watcher to learn the idle rate, or to finish the fetches for a sweep.
const SETTLING: Duration = Duration::from_secs(25);
/// More MADs than this between two polls are a table: an audit and a refresh bring fewer.
const TABLE_MADS: u64 = 12;
/// The tables of ports and cables that come within this time are one fetch.
const FETCH_TIME: Duration = Duration::from_secs(3);
const SWEEPING: Duration = Duration::from_secs(40);
const SWEEP_INTERVAL: Duration = Duration::from_secs(4);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) fn run(bench: &mut Bench) {
    let lab = bench.lab();
    let ports = grouped(lab.topology().nodes().len() as u64);
    let cables: Vec<_> = Leaves::of(&lab).one_adapter_each().take(LISTED).collect();
    let listed: Vec<_> = cables
        .iter()
        .map(|(_, cable)| lab.guid_text(&cable.peer))
        .collect();
    let machines = [machine(&lab), machine(&lab)];
    let mut watchers = [
        watch(&machines[0], ""),
        watch(&machines[1], &listed.join(" ")),
    ];
    for machine in &machines {
        machine.lose(Loss::received().method(mad::method::REPORT));
    }
    thread::sleep(SETTLING);

    // The audits and light sweeps of an idle span are subtracted from those of the next span.
    let mads = || machines.each_ref().map(|one| one.counts().exchanged());
    let (before_idle, sm_before_idle) = (mads(), sm_mads(&lab));
    let idle_fetches = fetches_during(&machines[0], SETTLING, || {});
    let (before, sm_before, pulled) = (mads(), sm_mads(&lab), Instant::now());
    lab.unlink_port(cables[0].0, cables[0].1.port);
    let delays = watchers.each_mut().map(|watch| {
        watch.expect_event("port_down");
        watch.matched_at() - pulled
    });
    thread::sleep(SETTLING.saturating_sub(pulled.elapsed()));
    let (after, sm_after) = (mads(), sm_mads(&lab));
    let extra = |idle: u64, before: u64, after: u64| (after - before).saturating_sub(before - idle);
    let [all, few] = [0, 1].map(|at| extra(before_idle[at], before[at], after[at]));
    let sweep = extra(sm_before_idle, sm_before, sm_after).saturating_sub(all + few);

    let count = |count| Figure::Count(count, "fetches");
    let measure = format!("Idle, {ports} ports: tables in {} s", SETTLING.as_secs());
    bench.report(Row::new(measure, count(idle_fetches)).at_most(count(0)));
    let measure = format!("A cable's pull to `port_down` with every Report lost, {ports} ports");
    let row = Row::new(measure, delays[0].max(delays[1]));
    bench.report(row.at_most(Duration::from_secs(15)));
    let in_mads = |count| Figure::Count(count, "MADs");
    let against_sweep = |measure: String, count| {
        Row::new(measure, in_mads(count)).against("the sweep", in_mads(sweep))
    };
    bench.report(against_sweep("The fetch for that sweep".into(), all).at_most_times(0.2));
    let measure = format!("The fetch for {} listed ports", listed.len());
    bench.report(against_sweep(measure, few).at_most_times(0.2));
    let measure = format!("That times {} direct watchers", grouped(WATCHERS));
    bench.report(against_sweep(measure, few * WATCHERS));

    let master = lab.master();
    let fetches = fetches_during(&machines[0], SWEEPING, || {
        lab.signal_sm(&master, Signal::HUP)
    });
    let seconds = SWEEPING.as_secs();
    let measure = format!("Tables in {seconds} s, while OpenSM keeps sweeping");
    bench.report(Row::new(measure, count(fetches)).at_most(count(seconds / 10)));
}

/// All that OpenSM has sent and received, the SA's share included.
fn sm_mads(lab: &Lab) -> u64 {
    lab.tool_counts(&lab.master()).exchanged()
}

/// How often the machine's watcher fetches, while `sweep` is called every [`SWEEP_INTERVAL`].
fn fetches_during(machine: &Machine, span: Duration, sweep: impl Fn()) -> u64 {
    let start = Instant::now();
    let (mut sweep_at, mut received) = (start, machine.counts().received);
    let (mut fetches, mut fetch_ends_at) = (0, start);
    while start.elapsed() < span {
        let now = Instant::now();
        if sweep_at <= now {
            sweep();
            sweep_at += SWEEP_INTERVAL;
        }
        let before = mem::replace(&mut received, machine.counts().received);
        if received - before > TABLE_MADS && fetch_ends_at <= now {
            (fetches, fetch_ends_at) = (fetches + 1, now + FETCH_TIME);
        }
        thread::sleep(POLL_INTERVAL);
    }
    fetches
}
