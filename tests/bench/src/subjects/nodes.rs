//! Listing every port: `ibwatch nodes` asks the SA, and ibnetdiscover walks the fabric.

use std::time::Duration;

use ibwatch_e2e::ibwatch;
use ibwatch_lab::Lab;

use crate::bench::{Bench, client_node, machine};
use crate::measure::{interleaved, time_to_exit};
use crate::row::{Figure, Row, grouped};

const ROUNDS: usize = 7;

/// What one listing takes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cost {
    time: Duration,
    /// Sent and received.
    pub(super) mads: u64,
}

pub(super) fn run(bench: &mut Bench) {
    let lab = bench.lab();
    let [ours, theirs] = interleaved(ROUNDS, [&mut || nodes(&lab), &mut || ibnetdiscover(&lab)]);
    let ports = grouped(lab.topology().nodes().len() as u64);
    let row = Row::new(format!("`nodes`, {ports} ports: time"), ours.time);
    bench.report(row.against("ibnetdiscover", theirs.time).times_faster(2.0));
    let [ours, theirs] = [ours, theirs].map(|cost| Figure::Count(cost.mads, "MADs"));
    let row = Row::new(format!("`nodes`, {ports} ports: traffic"), ours);
    bench.report(row.against("ibnetdiscover", theirs).at_most_times(0.1));
}

pub(super) fn nodes(lab: &Lab) -> Cost {
    let machine = machine(lab);
    let (time, table) = time_to_exit(&mut ibwatch(&machine, "nodes"));
    assert!(table.lines().count() > lab.topology().nodes().len());
    let mads = machine.counts().exchanged();
    Cost { time, mads }
}

pub(super) fn ibnetdiscover(lab: &Lab) -> Cost {
    let before = lab.tool_counts(client_node(lab)).exchanged();
    let (time, _) = time_to_exit(&mut lab.tool(client_node(lab), "ibnetdiscover"));
    let mads = lab.tool_counts(client_node(lab)).exchanged() - before;
    Cost { time, mads }
}
