//! Two watchers that serve many readers through NATS.

use std::time::{Duration, Instant};

use ibwatch_e2e::nats::{Client, Daemon, Server};
use ibwatch_e2e::{reader, start_reader, watch};
use ibwatch_lab::{Lab, Machine, Notice, Pace, Process, TIMEOUT, Topology, eventually};

use crate::bench::Bench;
use crate::contender::UNKNOWN_GID;
use crate::measure::median;
use crate::row::{Figure, Row};

const STORM: usize = 1000;
const READERS: usize = 500;
const REPORTS: u128 = 201;

pub(super) fn run(bench: &mut Bench) {
    delay(bench);
    let (one, many) = (Storm::with(1), Storm::with(READERS));
    let complete = Figure::share(many.complete, READERS);
    bench.report(
        Row::new(
            "Of 500 NATS readers, those that get 1,000 deaths once each",
            complete,
        )
        .at_least(Figure::Share(1.0)),
    );
    let reports = |storm: &Storm| Figure::Count(storm.reports, "Reports");
    let row = Row::new("The SA's load for that storm", reports(&many));
    bench.report(row.against("1 reader", reports(&one)).at_most_times(1.0));
    let row = Row::new(
        "From the pulled cable to the last reader's last death",
        many.time,
    );
    bench.report(row.against("1 reader", one.time));
    bench.report(Row::new(
        "nats-server's processor time in that storm",
        many.server_time,
    ));
    bench.report(Row::new(
        "nats-server's memory after it",
        Figure::Bytes(many.server_memory),
    ));
    bench.report(Row::new(
        "A reader's memory after it",
        Figure::Bytes(many.reader_memory),
    ));
    bench.report(Row::new(
        "A death, in the stream",
        Figure::Bytes(one.death_bytes),
    ));
}

/// How much later a reader prints a death than a subscriber of its own does.
fn delay(bench: &mut Bench) {
    let (lab, server) = (Lab::start(Topology::small()), Server::start(""));
    let (near, far) = (lab.machine("host1"), lab.machine("host2"));
    let _watcher = Daemon::watching(&far, &server.url());
    let (mut direct, mut relayed) = (watch(&near, ""), reader(&server.url()));
    let time = |host, machine: &Machine, process: &mut Process, gid| {
        let start = Instant::now();
        let notice = Notice::about(65, gid);
        lab.inject(host, machine.last_qpn(), [notice], Pace::OneAtATime);
        process.expect_event("port_down");
        process.matched_at() - start
    };
    let added = (UNKNOWN_GID..UNKNOWN_GID + REPORTS).map(|gid| {
        let direct = time("host1", &near, &mut direct, gid);
        time("host2", &far, &mut relayed, gid).saturating_sub(direct)
    });
    let row = Row::new("Delay that the journal and NATS add, median", median(added));
    bench.report(row.at_most(Duration::from_millis(5)));
}

struct Storm {
    /// How many readers got every death once, and no gap.
    complete: usize,
    reports: u64,
    time: Duration,
    server_time: Duration,
    server_memory: u64,
    reader_memory: u64,
    death_bytes: u64,
}

impl Storm {
    fn with(readers: usize) -> Self {
        let (lab, server) = (
            Lab::start(Topology::behind_one_link(STORM)),
            Server::start(""),
        );
        let machines = ["host1", "host2"].map(|host| lab.machine(host));
        let _watchers = machines.each_ref().map(|machine| {
            let mut watcher = Daemon::watching(machine, &server.url());
            watcher.process.expect_stderr("is synced");
            watcher
        });
        let from = format!("{} --trap 64,65", server.url());
        let mut readers: Vec<_> = (0..readers).map(|_| start_reader(&from)).collect();
        readers
            .iter_mut()
            .for_each(|reader| _ = reader.expect_event("synced"));

        let answered = || {
            machines
                .iter()
                .map(|machine| machine.counts().answered)
                .sum::<u64>()
        };
        let (before, busy) = (answered(), server.process.cpu_time());
        let start = Instant::now();
        lab.unlink_port("near", 1);
        let mut time = Duration::ZERO;
        for reader in &mut readers {
            let mut deaths = 0;
            reader.within(TIMEOUT.saturating_sub(start.elapsed()), |event| {
                deaths += usize::from(event["event"] == "port_down");
                deaths == STORM
            });
            time = time.max(reader.matched_at().saturating_duration_since(start));
        }
        eventually("both watchers have answered", || {
            answered() - before >= 2 * STORM as u64
        });
        Self {
            reports: answered() - before,
            server_time: server.process.cpu_time() - busy,
            server_memory: server.process.resident_bytes(),
            reader_memory: readers[0].resident_bytes(),
            complete: readers.iter().filter(|reader| is_complete(reader)).count(),
            death_bytes: death_bytes(&server),
            time,
        }
    }
}

fn is_complete(reader: &Process) -> bool {
    let events = reader.events();
    let deaths = events.iter().filter(|event| event["event"] == "port_down");
    let mut guids: Vec<_> = deaths.map(|death| death["guid"].as_str()).collect();
    let received = guids.len();
    guids.sort();
    guids.dedup();
    (received, guids.len()) == (STORM, STORM) && events.iter().all(|event| event["event"] != "gap")
}

fn death_bytes(server: &Server) -> u64 {
    let stored = Client::connect(server).stored("lab");
    let events = stored
        .iter()
        .filter_map(|(_, batch)| batch["events"].as_array());
    let deaths = events
        .flatten()
        .filter(|event| event["event"] == "port_down");
    median(deaths.map(|death| death.to_string().len() as u64))
}
