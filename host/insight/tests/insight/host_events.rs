//! Registrations of hosts, on a simulated fabric in real time. The unit tests have the timing.

use std::cell::Cell;
use std::time::{Duration, Instant};

use ibwatch_client::sim::{Action, Config, Fabric};
use ibwatch_client::{
    DiagnosticKind, Error, Event, Guid, Interest, Kind, Message, Options, Target, Watcher,
};
use ibwatch_insight::HostInterest;

const TIMEOUT: Duration = Duration::from_secs(120);

struct Rig {
    fabric: Fabric,
    watcher: Watcher,
    /// When the last change began.
    changed_at: Cell<Instant>,
}

impl Rig {
    fn new(rails: u32) -> Self {
        let mut config = Config::default();
        config.rails = rails;
        let fabric = Fabric::new(&config).unwrap();
        let watcher = Watcher::open_simulated(&fabric, Options::default()).unwrap();
        let changed_at = Cell::new(Instant::now());
        Self {
            fabric,
            watcher,
            changed_at,
        }
    }

    fn watching(rails: u32, list: &str) -> Self {
        let rig = Self::new(rails);
        hosts(list).register(&rig.watcher).unwrap();
        rig.watcher.wait_synced(TIMEOUT).unwrap();
        rig
    }

    fn guid(&self, name: &str) -> Guid {
        self.fabric.port_named(name).unwrap().guid
    }

    /// Acts on every port whose name begins with `start`.
    fn apply(&self, action: fn(Guid) -> Action, start: &str) {
        self.changed_at.set(Instant::now());
        for port in self.fabric.ports() {
            if port.name.bytes().starts_with(start.as_bytes()) {
                self.fabric.apply(action(port.guid)).unwrap();
            }
        }
    }

    fn next_message(&self) -> Message {
        self.watcher.wait(Some(TIMEOUT)).unwrap().expect("no event")
    }

    /// The next event of this kind. No host's event may come before it.
    fn expect(&self, kind: &str) -> Event {
        loop {
            match self.next_message().into_event() {
                Some(event) if event.kind.name() == kind => return event,
                // An overloaded machine can spread one sweep over more than a second.
                Some(event) if event.kind.name() == "host_degraded" => {
                    assert!(
                        kind != "synced" && self.changed_at.get().elapsed().as_secs() >= 1,
                        "{event:?}"
                    );
                }
                Some(event) => assert!(event.kind.host().is_none(), "{event:?}"),
                None => {}
            }
        }
    }

    /// The name of the next event's host, and how many of its rails are up and down.
    fn expect_host(&self, kind: &str) -> String {
        let event = self.expect(kind);
        let host = event.kind.host().unwrap();
        format!("{} {}/{}", host.host, host.up, host.down)
    }
}

fn hosts(list: &str) -> HostInterest {
    HostInterest::new(&Target::parse_list(list).unwrap()).unwrap()
}

#[test]
fn eight_rails_that_die_and_return_together_give_one_event_each_time() {
    let rig = Rig::watching(8, "GPU[002-004]");
    rig.apply(Action::Kill, "gpu005");
    rig.apply(Action::Kill, "gpu003");
    let event = rig.expect("host_down");
    let host = event.kind.host().unwrap();
    assert_eq!((&*host.host, host.rails, host.down), ("GPU003", 8, 8));
    assert!(host.guids.contains(&rig.guid("gpu003 mlx5_7")) && host.guids.len() == 8);
    assert!(event.simulated && host.summary.contains("gpu003"));

    rig.apply(Action::Revive, "gpu003");
    assert_eq!(rig.expect_host("host_up"), "GPU003 8/0");
}

#[test]
fn a_guid_stands_for_its_whole_host_which_is_reported_once() {
    let rig = Rig::new(3);
    let [first, second] = ["gpu002 mlx5_0", "gpu002 mlx5_1"].map(|name| rig.guid(name));
    let interest = hosts(&format!("{first},{second}")).with_context(7);
    interest.register(&rig.watcher).unwrap();
    rig.watcher.wait_synced(TIMEOUT).unwrap();

    rig.apply(Action::Kill, "gpu002 mlx5_2");
    assert_eq!(rig.expect("host_degraded").contexts, [7]);
    rig.apply(Action::Kill, "gpu002");
    assert_eq!(rig.expect_host("host_down"), "gpu002 0/3");
    rig.apply(Action::Revive, "gpu002");
    assert_eq!(rig.expect_host("host_up"), "gpu002 3/0");
}

#[test]
fn a_death_during_a_gap_is_reported_only_after_it_and_the_gap_is_no_death() {
    let rig = Rig::watching(2, "gpu[001-003]");
    let own = rig.guid("gpu001 mlx5_0");
    rig.fabric.apply(Action::Unplug(own, 1)).unwrap();
    rig.expect("gap");
    rig.apply(Action::Kill, "gpu002");
    rig.fabric.apply(Action::Plug(own, 1)).unwrap();
    rig.expect("synced");
    assert_eq!(rig.expect_host("host_down"), "gpu002 0/2");
}

#[test]
fn a_host_that_is_dead_already_is_reported_until_it_is_unregistered() {
    let rig = Rig::watching(1, "gpu002");
    rig.apply(Action::Kill, "gpu002");
    rig.expect("host_down");

    let all = HostInterest::all().with_context(1);
    let all = all.register(&rig.watcher).unwrap();
    assert_eq!(rig.expect("host_down").contexts, [1]);
    rig.apply(Action::Kill, "gpu007");
    assert_eq!(rig.expect_host("host_down"), "gpu007 0/1");

    rig.watcher.unregister(all).unwrap();
    rig.apply(Action::Kill, "gpu008");
    rig.apply(Action::Revive, "gpu002");
    assert!(rig.expect("host_up").contexts.is_empty());
}

#[test]
fn a_host_is_not_down_while_a_port_that_may_be_its_own_is_up() {
    let rig = Rig::new(2);
    let other = rig.guid("gpu003 mlx5_1");
    let name = ibwatch_client::sa_core::id::Description::new(b"gpu003-b");
    rig.fabric.apply(Action::Rename(other, name)).unwrap();
    hosts("gpu003").register(&rig.watcher).unwrap();
    let is_renamed = |node: &ibwatch_client::Node| node.peer.name.as_deref() == Some("gpu003-b");
    while !rig.watcher.nodes(TIMEOUT).unwrap().iter().any(is_renamed) {
        std::thread::sleep(Duration::from_millis(10));
    }

    rig.apply(Action::Kill, "gpu003 mlx5_0");
    assert_eq!(rig.expect_host("host_degraded"), "gpu003 0/1");
    rig.fabric.apply(Action::Kill(other)).unwrap();
    assert_eq!(rig.expect_host("host_down"), "gpu003 0/1");
}

#[test]
fn names_that_match_no_host_give_one_warning_and_port_events_do_not_come() {
    let rig = Rig::watching(1, "gpu002,typo[1-9]");
    rig.apply(Action::Kill, "gpu002");
    let (mut warnings, mut is_down) = (Vec::new(), false);
    while !is_down || warnings.is_empty() {
        match rig.next_message() {
            Message::Event(event) => {
                assert!(!matches!(event.kind, Kind::PortDown(_)));
                is_down |= event.kind.name() == "host_down";
            }
            Message::Diagnostic(it) => warnings.push((it.kind, it.message)),
            _ => {}
        }
    }
    let message = "no host is known as typo1, typo2, typo3 or 6 more";
    assert_eq!(warnings, [(DiagnosticKind::Unmatched, message.into())]);
}

#[test]
fn a_bad_list_and_a_closed_watcher_are_refused() {
    assert!(matches!(HostInterest::new(&[]), Err(Error::EmptyList)));
    let rig = Rig::watching(1, "gpu002");
    let group = hosts("ff12::1").register(&rig.watcher);
    assert!(matches!(group, Err(Error::BadGid { .. })));
    rig.watcher.register(Interest::all_ports()).unwrap();
    rig.watcher.close();
    let closed = hosts("gpu002").register(&rig.watcher);
    assert!(matches!(closed, Err(Error::Closed)));
}
