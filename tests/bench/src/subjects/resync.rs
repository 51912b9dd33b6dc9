//! From OpenSM's return to `synced`. Our port sees no event, so ibwatch must notice by itself.

use std::thread;
use std::time::{Duration, Instant};

use crate::bench::Bench;
use crate::contender::Contender;
use crate::row::{Row, grouped};

/// For how many seconds OpenSM stays dead. The longest lets the backoff reach its limit.
const OUTAGES: [u64; 4] = [0, 0, 5, 30];

pub(super) fn run(bench: &mut Bench) {
    let lab = bench.lab();
    let mut watch = Contender::ibwatch(&lab).process;
    let times = OUTAGES.map(|seconds| {
        lab.kill_sm();
        thread::sleep(Duration::from_secs(seconds));
        lab.start_sm();
        let back = Instant::now();
        watch.expect_event("gap");
        watch.expect_event("synced");
        watch.matched_at().saturating_duration_since(back)
    });
    let measure = format!(
        "OpenSM's return to `synced`, {} ports, worst of {}",
        grouped(lab.topology().nodes().len() as u64),
        times.len()
    );
    let worst = times.into_iter().max().expect("there were outages");
    bench.report(Row::new(measure, worst).at_most(Duration::from_secs(10)));
}
