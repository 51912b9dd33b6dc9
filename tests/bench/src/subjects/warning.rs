//! From a cable's being pulled to `port_suspect`, against the SM's own trap 65.

use std::time::{Duration, Instant};

use ibwatch_e2e::{Leaves, watch};

use crate::bench::{Bench, machine};
use crate::measure::median;
use crate::row::{Figure, Row, grouped};

const PULLS: usize = 24;

pub(super) fn run(bench: &mut Bench) {
    let lab = bench.lab();
    let machine = machine(&lab);
    let mut watch = watch(&machine, "--probe");
    let mut pulled = Vec::new();
    let (mut suspected, mut reported) = (Vec::new(), Vec::new());

    for (leaf, cable) in Leaves::of(&lab).one_adapter_each().take(PULLS) {
        // Otherwise trap 65 would also wait for the end of the last pull's sweep.
        lab.sweep();
        let start = Instant::now();
        lab.unlink_port(leaf, cable.port);
        let first =
            watch.expect(|event| event["event"] == "port_suspect" || event["event"] == "port_down");
        if first["event"] == "port_suspect" {
            suspected.push(watch.matched_at() - start);
            pulled.push(watch.expect_event("port_down")["guid"].clone());
        } else {
            // A pull with no warning counts as the slowest.
            suspected.push(Duration::MAX);
        }
        reported.push(watch.matched_at() - start);
    }

    let suspects = watch.events_named("port_suspect");
    let wrong = suspects
        .iter()
        .filter(|suspect| !pulled.contains(&suspect["guid"]));
    let measure = format!(
        "A cable's pull to `port_suspect`, {} ports, median of {} leaves",
        grouped(lab.topology().nodes().len() as u64),
        reported.len()
    );
    let warned = Figure::share(pulled.len(), reported.len());
    bench.report(
        Row::new(measure, median(suspected))
            .against("trap 65", median(reported))
            .times_faster(10.0),
    );
    bench.report(Row::new("Those pulls that had a warning", warned));
    let suspects = |count| Figure::Count(count, "suspects");
    bench.report(
        Row::new(
            "False suspects in those pulls",
            suspects(wrong.count() as u64),
        )
        .at_most(suspects(0)),
    );
}
