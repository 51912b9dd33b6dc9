//! From a failure to its suspects, against the SM's own trap 65 for a host.
//!
//! Nothing is put back between the failures, which would double the number of sweeps.

use std::collections::HashSet;
use std::thread;
use std::time::{Duration, Instant};

use ibwatch_e2e::{Leaves, watch};
use ibwatch_lab::{Cable, Lab, Process, Topology, Value, eventually};

use crate::bench::{Bench, client_node, machine};
use crate::measure::median;
use crate::row::{Figure, Row, grouped};

const PULLS: usize = 20;
const DEAD_LEAVES: usize = 5;
/// With their 237 leaves and 20 spines, these make about 5,000 ports.
const MANY_HOSTS: usize = 4740;
/// OpenSM drops a switch's traps after ten, each within 5 s of the last.
const QUIET_TIME: Duration = Duration::from_secs(6);
/// A failure with no warning counts as the slowest.
const NO_WARNING: Duration = Duration::MAX;

/// Each failure, with how many times sooner than trap 65 it is to be suspected.
const FAILURES: [(&str, f64); 4] = [
    ("A host's cable", 75.0),
    ("A host's cable, just after an uplink", 50.0),
    ("An uplink", 50.0),
    ("A leaf, with its hosts", 20.0),
];
/// The target for a host's cable on a published fabric, whose sweeps are longer.
const PUBLISHED_HOST_FACTOR: f64 = 100.0;

/// The results on one fabric.
struct Outcome {
    ports: String,
    trap_65: Duration,
    /// The times of each of [`FAILURES`].
    warnings: [Vec<Duration>; 4],
    with_stuck_counters: Vec<Duration>,
    false_suspects: usize,
}

pub(super) fn run(bench: &mut Bench) {
    let usual = measure(&bench.lab(), PULLS);
    let mut targets = FAILURES;
    if bench.is_published() {
        targets[0].1 = PUBLISHED_HOST_FACTOR;
    }
    let row = |failure: &str, ports: &str, times: &[Duration]| {
        let measure = format!(
            "{failure}, to its suspects: {ports} ports, median of {}",
            times.len()
        );
        Row::new(measure, median(times.iter().copied()))
    };
    for ((failure, factor), times) in targets.iter().zip(&usual.warnings) {
        let row = row(failure, &usual.ports, times).against("trap 65", usual.trap_65);
        bench.report(row.times_faster(*factor));
    }
    let stuck = "A host's cable, with the counters stuck";
    bench.report(
        row(stuck, &usual.ports, &usual.with_stuck_counters).against("trap 65", usual.trap_65),
    );
    report_accuracy(bench, &usual);

    // Only generated fabrics can be compared by their size.
    if !bench.is_published() {
        let large = measure(&Lab::start(Topology::fat_tree(MANY_HOSTS)), 0);
        for (nth, (failure, _)) in FAILURES.iter().enumerate() {
            let smaller = median(usual.warnings[nth].iter().copied());
            let row = row(failure, &large.ports, &large.warnings[nth]);
            bench.report(
                row.against(format!("{} ports", usual.ports), smaller)
                    .at_most_times(1.5),
            );
        }
        report_accuracy(bench, &large);
    }
}

fn report_accuracy(bench: &mut Bench, outcome: &Outcome) {
    let all = outcome
        .warnings
        .iter()
        .flatten()
        .chain(&outcome.with_stuck_counters);
    let warned = all.clone().filter(|&&time| time != NO_WARNING).count();
    let share = Figure::share(warned, all.count());
    bench.report(Row::new("Those failures that had a warning", share));
    let suspects = |count| Figure::Count(count, "suspects");
    let wrong = suspects(outcome.false_suspects as u64);
    bench.report(Row::new("False suspects in those failures", wrong).at_most(suspects(0)));
}

fn measure(lab: &Lab, stuck_pulls: usize) -> Outcome {
    let leaves = spare_leaves(lab);
    assert!(
        leaves.len() >= 2 + DEAD_LEAVES,
        "the fabric has too few leaves"
    );
    let (working, doomed) = leaves.split_at(leaves.len() - DEAD_LEAVES);
    let mut hosts = in_turn(working, |leaf| hosts_of(lab, leaf));
    // Each leaf keeps an uplink, and consecutive leaves lose those to different spines.
    let mut start = 0;
    let mut uplinks = in_turn(working, |leaf| {
        let mut cables: Vec<_> = lab.topology().uplinks(leaf).collect();
        start += 1;
        let first = start % cables.len();
        cables.rotate_left(first);
        cables.pop();
        cables
    });

    let machine = machine(lab);
    let mut run = Run {
        lab,
        watch: watch(&machine, "--probe"),
        judge: Judge::default(),
    };
    lab.sweep();
    // No event shows when the counters have first been read. That takes 2 ms for each switch.
    let switches = lab.topology().nodes().iter().filter(|node| node.is_switch);
    thread::sleep(Duration::from_millis(4) * switches.count() as u32);

    let mut pull_host = |run: &mut Run<'_>, not_on: &str| {
        let (leaf, cable) = hosts
            .find(|(leaf, _)| *leaf != not_on)
            .expect("too few hosts");
        run.pull_host(leaf, cable)
    };
    let (host, reported): (_, Vec<_>) = (0..PULLS)
        .map(|_| run.until_swept(|run| pull_host(run, "")))
        .unzip();
    lab.set_counters_stuck(true);
    let with_stuck_counters = (0..stuck_pulls)
        .map(|_| run.until_swept(|run| pull_host(run, "").0))
        .collect();
    lab.set_counters_stuck(false);
    let (uplink, after_uplink) = (0..PULLS)
        .map(|_| {
            let (leaf, cable) = uplinks.next().expect("too few uplinks");
            run.until_swept(|run| (run.pull_uplink(leaf, cable), pull_host(run, leaf).0))
        })
        .unzip();
    let leaf = doomed
        .iter()
        .map(|leaf| {
            thread::sleep(QUIET_TIME);
            run.until_swept(|run| run.kill_leaf(leaf))
        })
        .collect();
    run.catch_up();

    Outcome {
        ports: grouped(lab.topology().nodes().len() as u64),
        trap_65: median(reported),
        warnings: [host, after_uplink, uplink, leaf],
        with_stuck_counters,
        false_suspects: run.judge.false_suspects,
    }
}

/// The leaves that have uplinks, and neither the SM nor the watcher.
fn spare_leaves(lab: &Lab) -> Vec<&str> {
    let ours = &lab.topology().node(client_node(lab)).cables;
    let leaves = Leaves::of(lab)
        .one_adapter_each()
        .map(|(leaf, _)| leaf)
        .collect::<Vec<_>>();
    let is_spare = |leaf: &&str| {
        ours.iter().all(|cable| cable.peer != *leaf)
            && lab.topology().uplinks(leaf).next().is_some()
            && !hosts_of(lab, leaf).is_empty()
    };
    leaves.into_iter().filter(is_spare).collect()
}

fn hosts_of<'a>(lab: &'a Lab, leaf: &str) -> Vec<&'a Cable> {
    let topology = lab.topology();
    let is_host = |cable: &&Cable| {
        let peer = topology.node(&cable.peer);
        let mut kept = topology.adapters().take(2);
        !peer.is_switch
            && !peer.description.contains("Aggregation Node")
            && kept.all(|kept| kept.name != peer.name)
    };
    topology.node(leaf).cables.iter().filter(is_host).collect()
}

/// The first cable of each leaf, then the second of each, and so on.
fn in_turn<'a>(
    leaves: &[&'a str],
    mut cables: impl FnMut(&'a str) -> Vec<&'a Cable>,
) -> std::vec::IntoIter<(&'a str, &'a Cable)> {
    let mut all = Vec::new();
    for &leaf in leaves {
        all.extend(
            cables(leaf)
                .into_iter()
                .map(|cable| (leaf, cable))
                .enumerate(),
        );
    }
    all.sort_by_key(|(nth, _)| *nth);
    Vec::from_iter(all.into_iter().map(|(_, cable)| cable)).into_iter()
}

/// A switch's GUID and a port's number, as in events.
type SwitchPort = (String, u64);

fn switch_port(event: &Value) -> Option<SwitchPort> {
    Some((
        event["switch_guid"].as_str()?.into(),
        event["switch_port"].as_u64()?,
    ))
}

/// Compares each suspect with what is dead when it is reported.
#[derive(Default)]
struct Judge {
    /// Both ends of every pulled cable between two switches.
    uplinks: HashSet<SwitchPort>,
    /// The switch's end of every other pulled cable.
    hosts: HashSet<SwitchPort>,
    /// The GUIDs of the dead leaves.
    leaves: Vec<String>,
    false_suspects: usize,
}

impl Judge {
    fn see(&mut self, event: &Value) {
        let is_in =
            |ends: &HashSet<SwitchPort>| switch_port(event).is_some_and(|end| ends.contains(&end));
        let is_right = match event["event"].as_str() {
            Some("cable_suspect") => is_in(&self.uplinks),
            Some("port_suspect") => {
                is_in(&self.hosts) || self.leaves.iter().any(|leaf| event["guid"] == *leaf)
            }
            _ => return,
        };
        self.false_suspects += usize::from(!is_right);
    }
}

struct Run<'a> {
    lab: &'a Lab,
    watch: Process,
    judge: Judge,
}

impl Run<'_> {
    /// Waits for the sweep that `fail` causes, or the next failure's trap 65 would wait for it too.
    fn until_swept<T>(&mut self, fail: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.lab.sweep_count();
        let result = fail(self);
        eventually("OpenSM has swept", || self.lab.sweep_count() > before);
        result
    }

    /// Judges the events that have arrived.
    fn catch_up(&mut self) {
        self.watch.within(Duration::ZERO, |event| {
            self.judge.see(event);
            false
        });
    }

    /// Counts a cable as dead from now on, and gives its ends.
    fn note(&mut self, switch: &str, cable: &Cable) -> [SwitchPort; 2] {
        self.catch_up();
        let ends: [SwitchPort; 2] = [(switch, cable.port), (&cable.peer, cable.peer_port)]
            .map(|(node, port)| (self.lab.guid_text(node), port.into()));
        if self.lab.topology().node(&cable.peer).is_switch {
            self.judge.uplinks.extend(ends.clone());
        } else {
            self.judge.hosts.insert(ends[0].clone());
        }
        ends
    }

    /// Reads up to the event that `is_final`, and gives the time until `count` different suspects
    /// had been reported. Fewer are no warning.
    fn warning(
        &mut self,
        start: Instant,
        count: usize,
        is_suspect: impl Fn(&Value) -> bool,
        is_final: impl Fn(&Value) -> bool,
    ) -> Duration {
        let (mut warning, mut suspected) = (NO_WARNING, HashSet::new());
        loop {
            let event = self.watch.expect(|event| {
                self.judge.see(event);
                is_suspect(event) || is_final(event)
            });
            if is_suspect(&event)
                && suspected.insert(event["guid"].to_string())
                && suspected.len() == count
            {
                warning = self.watch.matched_at() - start;
            }
            if is_final(&event) {
                return warning;
            }
        }
    }

    /// The times to `port_suspect` and to `port_down`.
    fn pull_host(&mut self, leaf: &str, cable: &Cable) -> (Duration, Duration) {
        let [near, _] = self.note(leaf, cable);
        let start = self.lab.pull(leaf, Some(cable.port));
        let warning = self.warning(
            start,
            1,
            |event| event["event"] == "port_suspect" && switch_port(event).as_ref() == Some(&near),
            |event| event["event"] == "port_down",
        );
        (warning, self.watch.matched_at() - start)
    }

    fn pull_uplink(&mut self, leaf: &str, cable: &Cable) -> Duration {
        let ends = self.note(leaf, cable);
        let start = self.lab.pull(leaf, Some(cable.port));
        let is = |name: &str, event: &Value| {
            event["event"] == name && switch_port(event).is_some_and(|end| ends.contains(&end))
        };
        self.warning(
            start,
            1,
            |event| is("cable_suspect", event),
            |event| is("cable_suspect", event) || is("cable_down", event),
        )
    }

    fn kill_leaf(&mut self, leaf: &str) -> Duration {
        let lab = self.lab;
        for cable in &lab.topology().node(leaf).cables {
            self.note(leaf, cable);
        }
        let guid = lab.guid_text(leaf);
        self.judge.leaves.push(guid.clone());
        let hosts: Vec<SwitchPort> = hosts_of(lab, leaf)
            .iter()
            .map(|cable| (guid.clone(), u64::from(cable.port)))
            .collect();
        let start = lab.pull(leaf, None);
        self.warning(
            start,
            1 + hosts.len(),
            |event| {
                let is_host = switch_port(event).is_some_and(|end| hosts.contains(&end));
                event["event"] == "port_suspect" && (event["guid"] == guid || is_host)
            },
            |event| event["event"] == "port_down" && event["guid"] == guid,
        )
    }
}
