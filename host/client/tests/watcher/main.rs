//! The watcher on the simulated fabric. Every test runs in both dialects.

use std::time::{Duration, Instant};

use ibwatch_client::sim::{Action, Config, Fabric, PortView};
use ibwatch_client::{
    Diagnostic, Dialect, Event, Gid, Guid, Interest, Kind, Message, Options, State, Target, Watcher,
};

/// Makes two tests of each function that takes a dialect.
macro_rules! in_both_dialects {
    ($(fn $name:ident($dialect:ident) $body:block)+) => {$(
        mod $name {
            use super::*;

            fn test($dialect: ibwatch_client::Dialect) $body

            #[test]
            fn infiniband() {
                test(ibwatch_client::Dialect::InfiniBand);
            }

            #[test]
            fn omni_path() {
                test(ibwatch_client::Dialect::OmniPath);
            }
        }
    )+};
}

mod cables;
mod ports;
mod queries;
mod reading;
mod registrations;

/// Only a failing test spends this.
const TIMEOUT: Duration = Duration::from_secs(60);

struct Rig {
    fabric: Fabric,
    watcher: Watcher,
}

fn fabric(dialect: Dialect, shape: impl FnOnce(&mut Config)) -> Fabric {
    let mut config = Config::default();
    config.dialect = dialect;
    shape(&mut config);
    Fabric::new(&config).unwrap()
}

impl Rig {
    fn new(dialect: Dialect) -> Self {
        Self::on(fabric(dialect, |_| {}), |_| {})
    }

    fn on(fabric: Fabric, choose: impl FnOnce(&mut Options)) -> Self {
        let mut options = Options::default();
        choose(&mut options);
        let watcher = Watcher::open_simulated(&fabric, options).unwrap();
        Self { fabric, watcher }
    }

    /// Registers, and skips the events of start-up.
    fn watching(self, interest: Interest) -> Self {
        self.watcher.register(interest).unwrap();
        self.settle();
        self
    }

    /// Waits until the registrations are in force, and takes what is queued.
    fn settle(&self) -> Vec<Event> {
        self.watcher.wait_synced(TIMEOUT).unwrap();
        let queued = std::iter::from_fn(|| self.watcher.wait(Some(Duration::ZERO)).unwrap());
        queued.filter_map(Message::into_event).collect()
    }

    fn port(&self, name: &str) -> PortView {
        self.fabric.port_named(name).unwrap()
    }

    fn apply(&self, action: Action) {
        self.fabric.apply(action).unwrap();
    }

    /// Kills a port, and waits until the SM knows.
    fn kill(&self, name: &str) -> PortView {
        let port = self.port(name);
        self.apply(Action::Kill(port.guid));
        eventually("the SM has swept", || !self.port(name).up);
        port
    }

    fn next(&self) -> Message {
        let message = self.watcher.wait(Some(TIMEOUT)).unwrap();
        message.expect("no message came")
    }

    /// The events up to and including the next one with this name.
    fn until(&self, name: &str) -> Vec<Event> {
        let mut events = Vec::new();
        while events
            .last()
            .is_none_or(|last: &Event| last.kind.name() != name)
        {
            events.extend(self.next().into_event());
        }
        events
    }

    fn expect(&self, name: &str) -> Event {
        self.until(name).pop().unwrap()
    }

    fn diagnostic(&self) -> Diagnostic {
        loop {
            if let Message::Diagnostic(diagnostic) = self.next() {
                return diagnostic;
            }
        }
    }

    fn state(&self, target: &str) -> State {
        self.watcher.state(&target.parse().unwrap())
    }

    /// The traps that the SA holds subscriptions to, one entry for each, in rising order.
    fn subscribed(&self) -> Vec<u16> {
        let subscriptions = self.fabric.subscriptions();
        let mut traps: Vec<_> = subscriptions.iter().map(|one| one.topic.number()).collect();
        traps.sort_unstable();
        traps
    }
}

fn names(events: &[Event]) -> Vec<&str> {
    events.iter().map(|event| event.kind.name()).collect()
}

/// The ports that `events` call dead.
fn deaths(events: &[Event]) -> Vec<Guid> {
    let deaths = events
        .iter()
        .filter(|event| matches!(event.kind, Kind::PortDown(_)));
    deaths
        .map(|event| event.kind.peer().unwrap().guid)
        .collect()
}

fn mgid(n: u64) -> Gid {
    Gid::new(0xff12_5a5a_ffff << 16, Guid(n))
}

fn target(text: &str) -> Target {
    text.parse().unwrap()
}

#[track_caller]
fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
