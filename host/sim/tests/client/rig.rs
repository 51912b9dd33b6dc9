//! Drives clients as a real driver would: only when they have input, or asked to be woken.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use ibwatch_sim::{Action, Config, Fabric, Faults, Scenario, Settings};
use sa_core::driver::{Pump, Sink};
use sa_core::event::{Event, EventKind, Port, Stall, State};
use sa_core::filter::{Filter, Interest};
use sa_core::id::{Gid, Guid, Pkey};
use sa_core::memory::{Memory, Table, Tables};
use sa_core::time::Instant;
use sa_core::traps::{Topic, Traps};
use sa_core::wire::Dialect;
use sa_core::{Client, Destination, Reachability};

use crate::tap::Tap;

/// Runs a test once in each dialect.
pub(crate) fn in_both(test: impl Fn(Dialect)) {
    for dialect in [Dialect::InfiniBand, Dialect::OmniPath] {
        println!("on {dialect:?}");
        test(dialect);
    }
}

pub(crate) fn seconds(count: f64) -> Duration {
    Duration::from_secs_f64(count)
}

pub(crate) fn traps(numbers: &[u16]) -> Traps {
    Traps::from_topics(numbers.iter().copied().map(Topic::Trap)).unwrap()
}

pub(crate) const NOTHING: [&str; 0] = [];
/// The events of a gap in which nothing changed.
pub(crate) const CONTINUITY: [&str; 3] = ["gap", "subscribed", "synced"];

/// Tables that grow, up to a limit.
pub(crate) struct Heap;

impl Memory for Heap {
    type Table<T: Copy + Default + 'static> = Limited<T>;
}

pub(crate) struct Limited<T>(Vec<T>, usize);

impl<T> Limited<T> {
    pub(crate) fn to(limit: usize) -> Self {
        Self(Vec::new(), limit)
    }
}

impl<T> Default for Limited<T> {
    fn default() -> Self {
        Self::to(usize::MAX)
    }
}

impl<T: Copy + Default> Table<T> for Limited<T> {
    fn slots(&self) -> &[T] {
        &self.0
    }

    fn slots_mut(&mut self) -> &mut [T] {
        &mut self.0
    }

    fn grow(&mut self, len: usize) {
        self.0.resize(len.clamp(self.0.len(), self.1), T::default());
    }
}

/// The application's end of the event queue.
#[derive(Default)]
pub(crate) struct Reader {
    pub events: Vec<Event>,
    pub is_blocked: bool,
}

impl Sink for Reader {
    fn has_room(&self) -> bool {
        !self.is_blocked
    }

    fn push(&mut self, event: Event) {
        self.events.push(event);
    }
}

/// One client on one queue pair.
pub(crate) struct Watcher {
    pub client: Client<Heap, Heap>,
    pub tap: Tap,
    pub reader: Reader,
    /// How often a timer, and not input, has woken it.
    pub wakeups: u64,
    pump: Pump,
}

impl Watcher {
    pub(crate) fn run(&mut self, now: Instant) {
        self.tap.now = now;
        let Self {
            client,
            tap,
            reader,
            pump,
            ..
        } = self;
        pump.run(now, client, tap, reader).unwrap();
    }

    pub(crate) fn take(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.reader.events)
    }

    /// The events since the last call that concern ports, groups and continuity, in words.
    /// A change that was found by asking, and not reported, is marked so.
    pub(crate) fn summary(&mut self) -> Vec<String> {
        self.take().iter().filter_map(summarise).collect()
    }

    pub(crate) fn state(&self, guid: Guid) -> Option<State> {
        self.client.port(guid).map(|(_, state)| state)
    }
}

pub(crate) fn summarise(event: &Event) -> Option<String> {
    let how = if event.notice.is_some() {
        ""
    } else {
        " (asked)"
    };
    let host = |port: &Port| match port.name {
        Some(name) => name.to_string().split(' ').next().unwrap().to_owned(),
        None => port.gid.guid().to_string(),
    };
    Some(match &event.kind {
        EventKind::PortUp(port) => format!("up {}{how}", host(port)),
        EventKind::PortDown(port) => format!("down {}{how}", host(port)),
        EventKind::PortUnknown(port, cause) => format!("unknown {} ({cause:?})", host(port)),
        EventKind::GroupCreated(mgid) => format!("created {mgid}{how}"),
        EventKind::GroupDeleted(mgid) => format!("deleted {mgid}{how}"),
        EventKind::SrpTarget { port, pkeys } => format!("target {} {pkeys:?}", host(port)),
        EventKind::SubscriptionRefused { topic, .. } => format!("refused {topic}"),
        EventKind::Subscribed { .. } => "subscribed".into(),
        EventKind::Gap(_) => "gap".into(),
        EventKind::Synced { .. } => "synced".into(),
        EventKind::Lost { count } => format!("lost {count}"),
        _ => return None,
    })
}

/// A fabric and its watchers. It dereferences to the first of them.
pub(crate) struct Rig {
    pub fabric: Fabric,
    pub now: Instant,
    pub watchers: Vec<Watcher>,
}

impl Rig {
    /// A small fabric whose first local port watches everything, and has emitted `synced`.
    pub(crate) fn synced(dialect: Dialect) -> Self {
        Self::new(dialect, |_| {})
            .watching(&Filter::EVERYTHING)
            .settled()
    }

    pub(crate) fn new(dialect: Dialect, change: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::default();
        config.dialect = dialect;
        change(&mut config);
        Self::on(Fabric::new(&config).unwrap())
    }

    pub(crate) fn scenario(dialect: Dialect, name: &str) -> Self {
        Self::on(name.parse::<Scenario>().unwrap().build(dialect, 0))
    }

    pub(crate) fn on(fabric: Fabric) -> Self {
        let now = Instant::from_micros(1_000_000_000);
        fabric.advance(now);
        Self {
            fabric,
            now,
            watchers: Vec::new(),
        }
    }

    /// Adds a client, with the standard traps, on the first local port. It has yet to run.
    pub(crate) fn watching(mut self, filter: &Filter<'_>) -> Self {
        self.add(0, sa_core::Config::default(), Tables::default(), filter);
        self
    }

    pub(crate) fn listing(self, ports: &[Guid], groups: &[Gid]) -> Self {
        self.watching(&Filter::new(Interest::empty(), ports, groups))
    }

    /// Adds a client whose tables of rates and counters grow without limit.
    pub(crate) fn add(
        &mut self,
        local_port: usize,
        config: sa_core::Config,
        tables: Tables<Heap>,
        filter: &Filter<'_>,
    ) {
        self.add_extended(local_port, config, tables.extended(), filter);
    }

    pub(crate) fn add_extended(
        &mut self,
        local_port: usize,
        mut config: sa_core::Config,
        tables: Tables<Heap, Heap>,
        filter: &Filter<'_>,
    ) {
        config.seed += self.watchers.len() as u64;
        let mut client = Client::new(config, tables);
        client.set_traps(self.now, &Traps::standard());
        client.set_filter(self.now, filter).unwrap();
        let link = self
            .fabric
            .attach(self.fabric.local_ports()[local_port].guid);
        self.watchers.push(Watcher {
            client,
            tap: Tap::new(link.unwrap()),
            reader: Reader::default(),
            wakeups: 0,
            pump: Pump::new(),
        });
    }

    /// Runs past the start, and forgets what was emitted and sent.
    pub(crate) fn settled(mut self) -> Self {
        self.wait(10.0);
        assert!(self.client.is_synced(), "{:?}", self.take());
        for watcher in &mut self.watchers {
            watcher.take();
            watcher.tap.sent.clear();
        }
        self
    }

    pub(crate) fn wait(&mut self, count: f64) {
        self.run_until(self.now + seconds(count), |_| {});
    }

    /// Jumps from deadline to deadline, calling `observe` after each.
    pub(crate) fn run_until(&mut self, end: Instant, mut observe: impl FnMut(&mut Self)) {
        // The test may have called a client, or made room for events.
        self.watchers
            .iter_mut()
            .for_each(|watcher| watcher.run(self.now));
        let mut spins = 0;
        loop {
            observe(self);
            let deadlines = self
                .watchers
                .iter_mut()
                .map(|watcher| match watcher.tap.has_input() {
                    true => Instant::ZERO,
                    false => watcher.pump.poll_at(&watcher.client),
                });
            let next = deadlines.fold(self.fabric.poll_at(), Instant::min);
            spins = if next <= self.now { spins + 1 } else { 0 };
            assert!(spins < 1000, "a busy loop at {:?}", self.now);
            self.now = next.clamp(self.now, end);
            self.fabric.advance(self.now);
            if next > end {
                return;
            }
            for watcher in &mut self.watchers {
                if watcher.tap.has_input() {
                    watcher.run(self.now);
                } else if watcher.pump.poll_at(&watcher.client) <= self.now {
                    watcher.wakeups += 1;
                    watcher.run(self.now);
                }
            }
        }
    }

    /// Runs for `count` seconds, and summarises every event that has not been taken.
    pub(crate) fn after(&mut self, count: f64) -> Vec<String> {
        self.wait(count);
        self.summary()
    }

    /// Calls the first client with the time.
    pub(crate) fn call<T>(
        &mut self,
        call: impl FnOnce(&mut Client<Heap, Heap>, Instant) -> T,
    ) -> T {
        call(&mut self.watchers[0].client, self.now)
    }

    pub(crate) fn reachable(&mut self, to: Destination, pkey: Option<u16>) -> Reachability {
        let ticket =
            self.call(|client, now| client.ask_path(now, to, pkey.map(Pkey), seconds(2.0)));
        self.wait(2.0);
        let (answered, answer) = self.client.poll_answer().expect("an answer in time");
        assert_eq!(Ok(answered), ticket);
        answer
    }

    pub(crate) fn guid(&self, name: &str) -> Guid {
        self.fabric.port_named(name).unwrap().guid
    }

    pub(crate) fn apply(&self, action: Action) {
        self.fabric.apply(action).unwrap();
    }

    pub(crate) fn kill(&self, name: &str) {
        self.apply(Action::Kill(self.guid(name)));
    }

    pub(crate) fn revive(&self, name: &str) {
        self.apply(Action::Revive(self.guid(name)));
    }

    pub(crate) fn set_partitions(&self, name: &str, table: &[u16]) {
        let table = table.iter().copied().map(Pkey).collect();
        self.apply(Action::SetPartitions(self.guid(name), table));
    }

    /// Replaces the faults.
    pub(crate) fn set_faults(&self, choose: impl FnOnce(&mut Faults)) {
        let mut faults = Faults::default();
        choose(&mut faults);
        self.apply(Action::SetFaults(faults));
    }

    /// Replaces the managers' settings.
    pub(crate) fn configure(&self, choose: impl FnOnce(&mut Settings)) {
        let mut settings = Settings::default();
        choose(&mut settings);
        self.apply(Action::Configure(settings));
    }

    /// The stalls among the events that have not been taken.
    pub(crate) fn stalls(&mut self) -> Vec<Stall> {
        let stall = |event: Event| match event.kind {
            EventKind::Stalled(stall) => Some(stall),
            _ => None,
        };
        self.take().into_iter().filter_map(stall).collect()
    }

    /// The topics that the master SM holds, for anyone.
    pub(crate) fn held(&self) -> Vec<Topic> {
        self.fabric
            .subscriptions()
            .iter()
            .map(|held| held.topic)
            .collect()
    }
}

impl Deref for Rig {
    type Target = Watcher;

    fn deref(&self) -> &Watcher {
        &self.watchers[0]
    }
}

impl DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut Watcher {
        &mut self.watchers[0]
    }
}
