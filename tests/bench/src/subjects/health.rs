//! `links`, `status` and the rounds of counters, against iblinkinfo and ibqueryerrors.

use std::time::{Duration, Instant};

use ibwatch_e2e::daemon::{Daemon, Home};
use ibwatch_e2e::{Leaves, ibwatch, watch};
use ibwatch_lab::Lab;

use super::nodes::Cost;
use crate::bench::{Bench, machine};
use crate::measure::{interleaved, median, time_to_exit};
use crate::row::{Figure, Row, grouped};

const ROUNDS: usize = 7;
const NARROWINGS: usize = 9;

pub(super) fn run(bench: &mut Bench) {
    let lab = bench.lab();
    let ports = format!("{} ports", grouped(lab.topology().nodes().len() as u64));
    direct(bench, &lab, &ports);
    through_daemon(bench, &lab, &ports);
    narrowing(bench, &lab, &ports);
    drop(lab);
    largest_subnet(bench);
}

fn mads(count: u64) -> Figure {
    Figure::Count(count, "MADs")
}

fn direct(bench: &mut Bench, lab: &Lab, ports: &str) {
    let mut links = || Cost::of_ibwatch(lab, "links").0;
    let [ours, theirs] = interleaved(
        ROUNDS,
        [&mut links, &mut || Cost::of_tool(lab, "iblinkinfo")],
    );
    let row = Row::new(format!("`links`, {ports}: time"), ours.time);
    bench.report(row.against("iblinkinfo", theirs.time).times_faster(3.0));
    let row = Row::new(format!("`links`, {ports}: traffic"), mads(ours.mads));
    bench.report(
        row.against("iblinkinfo", mads(theirs.mads))
            .at_most_times(0.25),
    );

    let round = perfmgt_mads(lab, "links --counters 1h");
    let theirs = Cost::of_tool(lab, "ibqueryerrors").mads;
    let row = Row::new(format!("One round of all counters, {ports}"), mads(round));
    bench.report(
        row.against("ibqueryerrors", mads(theirs))
            .at_most_times(1.0),
    );
    let unasked = perfmgt_mads(lab, "links") + perfmgt_mads(lab, "status");
    let row = Row::new(
        "PerfMgt traffic of `links` and `status` without `--counters`",
        mads(unasked),
    );
    bench.report(row.at_most(mads(0)));
}

/// What a command exchanges besides the SA's MADs, which are all that `decode` shows.
fn perfmgt_mads(lab: &Lab, arguments: &str) -> u64 {
    let home = Home::default();
    let capture = home.path("capture");
    let (cost, _) = Cost::of_ibwatch(lab, &format!("{arguments} --pcap {}", capture.display()));
    cost.mads
        - home
            .run("decode --json capture", 0)
            .stdout()
            .lines()
            .count() as u64
}

fn through_daemon(bench: &mut Bench, lab: &Lab, ports: &str) {
    let home = Home::default();
    // Under ibsim, a tool can crash if it shares its node with a daemon that reads counters.
    let third = lab
        .topology()
        .adapters()
        .nth(2)
        .expect("the fabric needs three adapters");
    let command = home.daemon(ibwatch(&lab.machine(&third.name), ""), "--counters 1h");
    let _daemon = Daemon::synced(command);
    let mut tools = || {
        ["iblinkinfo", "ibqueryerrors"]
            .map(|it| Cost::of_tool(lab, it).time)
            .iter()
            .sum()
    };
    let [ours, theirs] = interleaved(ROUNDS, [&mut || status(&home), &mut tools]);
    let row = Row::new(format!("`status` through the daemon, {ports}"), ours);
    bench.report(
        row.against("iblinkinfo and ibqueryerrors", theirs)
            .times_faster(50.0),
    );
}

fn status(home: &Home) -> Duration {
    let (time, text) = time_to_exit(&mut home.command("status --from unix:socket -t 60000"));
    assert!(text.contains("healthy"), "{text}");
    time
}

fn narrowing(bench: &mut Bench, lab: &Lab, ports: &str) {
    let mut watch = watch(&machine(lab), "");
    let mut times = Vec::new();
    let leaves = Leaves::of(lab);
    let uplinks = (1..leaves.count()).filter_map(|nth| leaves.uplinks(nth).next());
    for (leaf, cable) in uplinks.take(NARROWINGS) {
        let start = Instant::now();
        // This returns once the SM has swept.
        lab.set_width(leaf, cable.port, 1);
        watch.expect_event("cable_degraded");
        times.push(watch.matched_at() - start);
    }
    let measure = format!(
        "A cable narrows, to `cable_degraded`, the sweep included: {ports}, worst of {}",
        times.len()
    );
    let row = Row::new(measure, times.into_iter().max().unwrap_or_default());
    bench.report(row.at_most(Duration::from_secs(1)));
}

/// OpenSM on ibsim cannot manage the largest subnet, so this daemon watches the simulator.
fn largest_subnet(bench: &mut Bench) {
    let home = Home::default();
    let _daemon = home.start("--sim large");
    let first = status(&home);
    let later = median((0..ROUNDS).map(|_| status(&home)));
    let row = Row::new("`status` through the daemon, 49,151 ports", later);
    bench.report(
        row.against("the first time", first)
            .at_most(Duration::from_millis(200)),
    );
}
