//! Listing every port: `ibwatch nodes` asks the SA, and ibnetdiscover walks the fabric.

use std::time::{Duration, Instant};

use ibwatch_e2e::ibwatch;
use ibwatch_lab::Lab;

use crate::bench::{Bench, client_node, machine};
use crate::measure::{interleaved, time_to_exit};
use crate::row::{Figure, Row, grouped};

const ROUNDS: usize = 7;

/// What one listing takes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cost {
    pub(super) time: Duration,
    /// Sent and received.
    pub(super) mads: u64,
}

impl Cost {
    /// Runs `ibwatch` with these arguments, and gives its output too.
    pub(super) fn of_ibwatch(lab: &Lab, arguments: &str) -> (Self, String) {
        let machine = machine(lab);
        let (time, output) = time_to_exit(ibwatch(&machine, arguments).env("IBWATCH_SOCKET", ""));
        let mads = machine.counts().exchanged();
        (Self { time, mads }, output)
    }

    /// Runs one of Debian's tools.
    pub(super) fn of_tool(lab: &Lab, tool: &str) -> Self {
        let before = lab.tool_counts(client_node(lab)).exchanged();
        let (mut command, start) = (lab.tool(client_node(lab), tool), Instant::now());
        let (output, time) = (command.output().expect("cannot run it"), start.elapsed());
        let has_found_errors = tool == "ibqueryerrors" && output.status.code() == Some(1);
        assert!(output.status.success() || has_found_errors, "{output:?}");
        let mads = lab.tool_counts(client_node(lab)).exchanged() - before;
        Self { time, mads }
    }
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
    let (cost, table) = Cost::of_ibwatch(lab, "nodes");
    assert!(table.lines().count() > lab.topology().nodes().len());
    cost
}

pub(super) fn ibnetdiscover(lab: &Lab) -> Cost {
    Cost::of_tool(lab, "ibnetdiscover")
}
