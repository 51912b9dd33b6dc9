//! What one Report costs the core: taking it, composing its answer, and giving its event.
//!
//! The client has synced with the simulated SA. The Reports then kill every other port in a
//! random order, revive them all, and so on: each is a change, and none finds its port in the cache.

use std::hint::black_box;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use ibwatch_lab::Notice;
use ibwatch_lab::mad::{self, attribute, method, put};
use ibwatch_sim::Fabric;
use sa_core::driver::{Pump, Sink};
use sa_core::event::Event;
use sa_core::filter::Filter;
use sa_core::id::Gid;
use sa_core::memory::{Growing, Memory, Tables};
use sa_core::port::Address;
use sa_core::time::Instant;
use sa_core::traps::Traps;
use sa_core::wire::{self, Mad, MadBuf};
use sa_core::{Client, Config};

/// With their switches and managers, these hosts make 500 and 49,151 ports.
const HOSTS: [u32; 2] = [480, 47_565];
/// Long enough that a port's next change does not look like a late retransmission.
const BETWEEN_PASSES: Duration = Duration::from_secs(10);
const TRAP_NUMBER: usize = mad::DATA + 4;
const SUBJECT_GID: usize = mad::DATA + 16;

struct Heap;

impl Memory for Heap {
    type Table<T: Copy + Default + 'static> = Growing<Vec<T>>;
}

struct Discard;

impl Sink for Discard {
    fn has_room(&self) -> bool {
        true
    }

    fn push(&mut self, _: Event) {}
}

struct Storm {
    client: Client<Heap, Heap>,
    sa: Address,
    now: Instant,
    victims: Vec<Gid>,
    next: usize,
    tid: u64,
    report: [u8; mad::SIZE],
    answer: MadBuf,
}

impl Storm {
    fn new(hosts: u32) -> Self {
        let mut config = ibwatch_sim::Config::default();
        config.hosts = hosts;
        let fabric = Fabric::new(&config).unwrap();
        let mut link = fabric.attach(fabric.local_ports()[0].guid).unwrap();
        let mut now = Instant::ZERO;
        let mut client = Client::new(Config::default(), Tables::default().extended());
        client.set_traps(now, &Traps::standard());
        client.set_filter(now, &Filter::EVERYTHING).unwrap();
        let mut pump = Pump::new();
        while !client.is_synced() {
            now = now.max(fabric.poll_at().min(pump.poll_at(&client)));
            fabric.advance(now);
            pump.run(now, &mut client, &mut link, &mut Discard).unwrap();
        }

        let mut victims: Vec<_> = client.ports().map(|(port, _)| port.gid).collect();
        // The client ignores a Report of its own port's death.
        victims.retain(|gid| *gid != client.local_port().gid);
        fastrand::Rng::with_seed(1).shuffle(&mut victims);
        let notice = Notice::about(65, 0);
        Self {
            sa: client.local_port().sa_address(None).unwrap(),
            client,
            now: now + BETWEEN_PASSES,
            victims,
            next: 0,
            tid: 0,
            report: mad::sa(method::REPORT, 0, attribute::NOTICE, &notice.0),
            answer: MadBuf::new(),
        }
    }

    fn write_next_report(&mut self) {
        if self.next == self.victims.len() {
            (self.next, self.now) = (0, self.now + BETWEEN_PASSES);
            // Traps 65 and 64 take turns.
            self.report[TRAP_NUMBER + 1] ^= 1;
        }
        put(&mut self.report, mad::TID, self.tid.to_be_bytes());
        put(&mut self.report, SUBJECT_GID, self.victims[self.next].0);
        (self.next, self.tid) = (self.next + 1, self.tid + 1);
    }

    /// Drains the client as a driver does, and checks for one answer and one event.
    fn one_report(&mut self) {
        self.write_next_report();
        let (client, now) = (&mut self.client, self.now);
        let report = black_box(&self.report);
        client.handle_datagram(now, &self.sa, report).unwrap();
        let (mut answers, mut events) = (0, 0);
        while client.poll_transmit(now, &mut self.answer).is_some() {
            black_box(&self.answer);
            answers += 1;
        }
        while let Some(event) = client.poll_event() {
            black_box(&event);
            events += 1;
        }
        assert_eq!((answers, events), (1, 1));
    }
}

/// The least that any subscriber does: it decodes a Report, and copies it as the answer.
fn decode_only(storm: &mut Storm) {
    storm.write_next_report();
    let report = black_box(&storm.report);
    let mad = Mad::parse(report).unwrap();
    let notice = wire::Notice::parse(mad.dialect, mad.data).unwrap();
    black_box((Event::from_notice(notice), *report));
}

fn report(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("report");
    let mut storm = Storm::new(HOSTS[0]);
    group.bench_function("baseline", |bencher| {
        bencher.iter(|| decode_only(&mut storm))
    });
    for hosts in HOSTS {
        let mut storm = Storm::new(hosts);
        let ports = BenchmarkId::from_parameter(storm.client.ports().count());
        group.bench_function(ports, |bencher| bencher.iter(|| storm.one_report()));
    }
    group.finish();
}

criterion_group!(benches, report);
criterion_main!(benches);
