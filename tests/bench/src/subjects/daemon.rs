//! The daemon, with its journal on: from a Report to its clients, and a million events.

use std::thread;
use std::time::{Duration, Instant};

use ibwatch_e2e::daemon::{Connection, Home, Upstream};
use ibwatch_e2e::watch;
use ibwatch_lab::{Lab, Pace, Topology};

use crate::bench::{Bench, machine};
use crate::contender::Deaths;
use crate::measure::{interleaved, median, time_to_exit};
use crate::row::{Figure, Row};

const STORM: usize = 2500;
const CLIENTS: usize = 100;

pub(super) fn run(bench: &mut Bench) {
    let lab = Lab::start(Topology::small());
    latency(bench, &lab);
    storm(bench, &lab);
    drop(lab);
    million(bench);
}

/// When the last of the next `count` deaths arrived.
fn await_deaths(client: &mut Connection, count: usize) -> Instant {
    let deaths =
        std::iter::from_fn(|| client.text()).filter(|line| line.contains(r#""port_down""#));
    assert_eq!(deaths.take(count).count(), count, "the stream has ended");
    Instant::now()
}

fn latency(bench: &mut Bench, lab: &Lab) {
    let (home, ours, theirs) = (Home::default(), machine(lab), machine(lab));
    let daemon = home.start_on(&ours);
    let mut watch = watch(&theirs, "");
    let mut client = home.connect().live();
    let (mut to_daemon, mut to_watch) = (Deaths::new(lab, &ours), Deaths::new(lab, &theirs));

    let delivery = median((0..201).map(|_| {
        thread::scope(|scope| {
            let arrival = scope.spawn(|| await_deaths(&mut client, 1));
            let mut sent = Instant::now();
            to_daemon.report(1, Pace::OneAtATime, || sent = Instant::now());
            arrival.join().expect("the client failed") - sent
        })
    }));
    let row = Row::new(
        "Daemon: Report to a socket client, stored first, median",
        delivery,
    );
    bench.report(row.at_most(Duration::from_millis(2)));

    let answer = |deaths: &mut Deaths<'_>| {
        median(
            deaths
                .report(200, Pace::OneAtATime, || {})
                .into_iter()
                .flatten(),
        )
    };
    let mut with_client = || {
        thread::scope(|scope| {
            scope.spawn(|| await_deaths(&mut client, 200));
            answer(&mut to_daemon)
        })
    };
    let [ours, theirs] = interleaved(41, [&mut with_client, &mut || answer(&mut to_watch)]);
    let row = Row::new("Daemon: Report to ReportResp, median", ours);
    bench.report(row.against("watch", theirs).at_most_times(1.5));
    daemon.stop();
    watch.terminate();
}

fn storm(bench: &mut Bench, lab: &Lab) {
    let (home, machine) = (Home::default(), machine(lab));
    let daemon = home.start_on(&machine);
    let mut clients: Vec<_> = (0..CLIENTS).map(|_| home.connect().live()).collect();
    let mut deaths = Deaths::new(lab, &machine);
    let complete = median((0..5).map(|_| {
        thread::scope(|scope| {
            let readers = clients
                .iter_mut()
                .map(|client| scope.spawn(|| await_deaths(client, STORM)));
            let readers: Vec<_> = readers.collect();
            let mut first_sent = Instant::now();
            deaths.report(STORM, Pace::BackToBack, || first_sent = Instant::now());
            let arrivals = readers
                .into_iter()
                .map(|reader| reader.join().expect("a client failed"));
            arrivals.max().expect("there are clients") - first_sent
        })
    }));
    // Timed from the first Report, which is stricter than the target.
    let row = Row::new(
        "Daemon: a storm of 2,500 ports, whole at 100 clients",
        complete,
    );
    bench.report(row.at_most(Duration::from_secs(1)));
    daemon.stop();
}

fn million(bench: &mut Bench) {
    const PORTS: u32 = 2500;
    let home = Home::default();
    let (mut upstream, daemon) = Upstream::start(&home, PORTS);
    let mut client = home.connect().live();
    let mut bounce = |rounds| {
        for kind in ["port_down", "port_up"].repeat(rounds) {
            upstream.change(kind, 1..=PORTS);
            let events = std::iter::from_fn(|| client.text()).filter(|line| line.contains(kind));
            assert_eq!(events.take(PORTS as usize).count(), PORTS as usize);
        }
        Figure::Bytes(daemon.process.resident_bytes())
    };
    let (early, late) = (bounce(20), bounce(180));
    let row = Row::new("Daemon: memory after 1,000,000 events", late);
    bench.report(row.against("after 100,000", early).at_most_times(1.1));

    for (how, target) in [("GUID", Upstream::guid(1234)), ("name", "node1234".into())] {
        let time = median((0..11).map(|_| {
            let (time, lines) =
                time_to_exit(&mut home.command(&format!("log --state-dir state {target}")));
            assert_eq!(lines.matches("node1234").count(), 400);
            time
        }));
        let row = Row::new(
            format!("`log` of one port by {how}, among 1,000,000 events"),
            time,
        );
        bench.report(row.at_most(Duration::from_millis(100)));
    }
    daemon.stop();
}
