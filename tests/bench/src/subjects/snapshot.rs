//! How the first snapshot grows with the fabric. OpenSM on ibsim cannot manage the largest
//! subnet, so the executable talks to the simulated SA, whose own work is part of the time.

use std::thread;
use std::time::Duration;

use ibwatch_e2e::{WiredSim, ibwatch};
use ibwatch_lab::{Process, eventually};
use ibwatch_sim::Config;

use crate::bench::Bench;
use crate::contender::lite_watch;
use crate::measure::{interleaved, time_to_event};
use crate::row::{Figure, Row, grouped};

const ROUNDS: usize = 7;
/// With their switches, these make a tiny subnet, a quarter of the largest, and the largest.
const HOSTS: [u32; 3] = [8, 11_886, 47_565];
/// How much more a port may cost in the largest subnet for growth to count as linear.
/// Quadratic growth would make it four times.
const ABOUT_LINEAR: f64 = 1.5;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Snapshot {
    time: Duration,
    memory: u64,
    private: u64,
    peak: u64,
    ports: u32,
}

impl Snapshot {
    fn take(sim: &WiredSim) -> Self {
        let (time, mut watch) = time_to_event(&mut ibwatch(&sim.machine, "watch --json"), "synced");
        wait_until_idle(&watch);
        let (memory, private) = (watch.resident_bytes(), watch.private_bytes());
        let peak = watch.peak_resident_bytes();
        let ports = sim.fabric.ports().len() as u32;
        assert_eq!(watch.events_named("synced")[0]["ports"], ports);
        watch.terminate();
        Self {
            time,
            memory,
            private,
            peak,
            ports,
        }
    }

    /// The time and memory of each port that this has beyond those of `base`.
    fn per_port(self, base: Self) -> [Figure; 2] {
        let ports = self.ports - base.ports;
        [
            Figure::Time(self.time.saturating_sub(base.time) / ports),
            Figure::Bytes(self.private.saturating_sub(base.private) / u64::from(ports)),
        ]
    }
}

/// A watcher judges the fabric's health after `synced`.
fn wait_until_idle(watch: &Process) {
    eventually("the watcher is idle", || {
        let before = watch.cpu_time();
        thread::sleep(Duration::from_millis(200));
        watch.cpu_time() - before < Duration::from_millis(2)
    });
}

pub(super) fn run(bench: &mut Bench) {
    let sims = HOSTS.map(|hosts| {
        let mut config = Config::default();
        config.hosts = hosts;
        WiredSim::start(&config)
    });
    let [_, _, largest] = &sims;
    let [mut tiny, mut quarter, mut full] = sims.each_ref().map(|sim| || Snapshot::take(sim));
    let [tiny, quarter, full] = interleaved(ROUNDS, [&mut tiny, &mut quarter, &mut full]);

    let [some, all] = [quarter, full].map(|one| format!("{} ports", grouped(one.ports.into())));
    bench.report(
        Row::new(format!("Start to `synced`, {all}"), full.time).against(&some, quarter.time),
    );
    let memory = Row::new(
        format!("Resident memory, {all}"),
        Figure::Bytes(full.memory),
    );
    bench.report(memory.at_most(Figure::Bytes(24_000_000)));
    let own = "Of that, not pages of files";
    bench.report(Row::new(own, Figure::Bytes(full.private)));
    let peak = "The peak, while the fabric's health is judged";
    bench.report(Row::new(peak, Figure::Bytes(full.peak)));
    let (_, lite) = time_to_event(&mut lite_watch(&largest.machine), "synced");
    wait_until_idle(&lite);
    let thin = Figure::Bytes(lite.resident_bytes());
    bench.report(Row::new(
        format!("Resident memory of `ibwatch-lite`, {all}"),
        thin,
    ));
    let costs = full.per_port(tiny).into_iter().zip(quarter.per_port(tiny));
    for (what, (large, small)) in ["time", "memory"].into_iter().zip(costs) {
        let row = Row::new(format!("Snapshot, {all}: {what} for each"), large);
        bench.report(row.against(&some, small).at_most_times(ABOUT_LINEAR));
    }
}
