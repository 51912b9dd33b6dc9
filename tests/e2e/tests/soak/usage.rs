//! The memory and the descriptors of the programs that run from the start to the end.

use std::collections::BTreeMap;
use std::fs;

use ibwatch_lab::{Notice, Pace};

use crate::fabric::WATCHERS;
use crate::site::Site;

/// More events than the daemon keeps in memory.
const WARM_UP_EVENTS: u128 = 18_000;
/// Room for what the allocator keeps, and for the caches in a run too short to have filled them.
const MORE_KIB: u64 = 3 << 9;
/// Room for a connection that is being replaced, and a hook's pipes.
const MORE_DESCRIPTORS: u64 = 8;

/// Fills the daemon's recent events and the journal's page cache, which would otherwise grow for
/// an hour before they reach their caps.
pub(crate) fn fill_caches(site: &mut Site) {
    let qpn = site.lab.machine(WATCHERS[1]).last_qpn();
    for first in (0..WARM_UP_EVENTS).step_by(500) {
        let groups = (first..first + 500).map(|group| Notice::about(66, 0xff12 << 112 | group));
        site.lab.inject(WATCHERS[1], qpn, groups, Pace::BackToBack);
        for _ in 0..500 {
            site.watchers[1].client.expect_event("group_created");
        }
    }
}

/// A sample for each step, by program: its private memory in KiB, and its open descriptors.
#[derive(Default)]
pub(crate) struct Usage(BTreeMap<&'static str, [Vec<u64>; 2]>);

impl Usage {
    pub(crate) fn sample(&mut self, site: &Site) {
        for (name, process) in [
            ("the daemon", &site.watchers[1].daemon.process),
            ("the NATS reader", &site.reader),
            ("the socket's client", &site.watchers[0].client),
        ] {
            let [memory, descriptors] = self.0.entry(name).or_default();
            memory.push(process.private_bytes() >> 10);
            let open = fs::read_dir(format!("/proc/{}/fd", process.id())).expect("it is running");
            descriptors.push(open.count() as u64);
        }
    }

    /// Compares the last quarter of the run with the second. The first is for warming up.
    pub(crate) fn assert_flat(&self) {
        for (name, samples) in &self.0 {
            let [memory, descriptors] = samples.each_ref().map(|samples| medians(samples));
            println!("{name}, by quarter: {memory:?} KiB, {descriptors:?} descriptors");
            assert!(memory[3] <= memory[1] + MORE_KIB, "{name} grows");
            assert!(
                descriptors[3] <= descriptors[1] + MORE_DESCRIPTORS,
                "{name} leaks"
            );
        }
    }
}

/// The median of each quarter.
fn medians(samples: &[u64]) -> [u64; 4] {
    [0, 1, 2, 3].map(|quarter| {
        let (first, end) = (
            quarter * samples.len() / 4,
            (quarter + 1) * samples.len() / 4,
        );
        let mut samples = samples[first..end.max(first + 1)].to_vec();
        samples.sort_unstable();
        samples[samples.len() / 2]
    })
}
