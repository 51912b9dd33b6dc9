use std::vec::Vec;

use super::Change::{Follow, Leave, TakeOver, Watch};
use super::*;
use crate::id::Pkey;
use crate::port::{LinkState, Partitions};

/// A port as a test describes it.
#[derive(Clone, Copy)]
enum Is {
    Down,
    /// Up, at this SM LID, with an SA that has not answered.
    Unanswered(u32),
    /// A full member under the SM with this GUID.
    Full(u64),
    Limited(u64),
}
use Is::{Down, Full, Limited, Unanswered};

#[derive(Default)]
struct Host {
    now: Instant,
    seats: Vec<Seat>,
    policy: Policy,
}

impl Host {
    fn sees(&mut self, ports: &[Is]) -> Vec<Change> {
        self.seats.resize(ports.len(), Seat::default());
        for (seat, is) in self.seats.iter_mut().zip(ports) {
            let (link, sm_lid, pkey, manager) = match *is {
                Down => (LinkState::Down, 0, 0, None),
                Unanswered(sm_lid) => (LinkState::Active, sm_lid, 0xffff, None),
                Full(sm) => (LinkState::Active, 1, 0xffff, Some(Guid(sm))),
                Limited(sm) => (LinkState::Active, 1, 0x7fff, Some(Guid(sm))),
            };
            let port = PortState {
                link,
                sm_lid: Lid(sm_lid),
                partitions: Partitions::from_table([Pkey(pkey)]),
                ..PortState::default()
            };
            seat.observe(self.now, &port, None, manager);
        }
        self.after(Duration::ZERO)
    }

    fn after(&mut self, span: Duration) -> Vec<Change> {
        self.now = self.now + span;
        let mut changes = Vec::new();
        while let Some(change) = next_change(self.now, &self.seats, self.policy) {
            change.apply(&mut self.seats);
            changes.push(change);
            assert!(changes.len() < 32, "the election never ends: {changes:?}");
        }
        changes
    }

    fn with(ports: &[Is]) -> Self {
        let mut host = Self::default();
        host.sees(ports);
        host
    }
}

fn follow(port: usize, watcher: usize) -> Change {
    Follow { port, watcher }
}

fn take_over(port: usize, from: usize) -> Change {
    TakeOver { port, from }
}

#[test]
fn a_lone_port_watches_without_waiting_for_the_sa() {
    assert_eq!(Host::default().sees(&[Down, Unanswered(1)]), [Watch(1)]);
}

#[test]
fn each_subnet_gets_one_watcher_and_a_full_member_is_preferred() {
    let mut host = Host::default();
    assert_eq!(host.sees(&[Limited(7), Unanswered(1), Full(8)]), []);
    assert_eq!(
        host.sees(&[Limited(7), Full(7), Full(8)]),
        [Watch(1), follow(0, 1), Watch(2)]
    );
}

#[test]
fn all_ports_overrides_the_election() {
    let mut host = Host {
        policy: Policy::AllPorts,
        ..Host::default()
    };
    assert_eq!(host.sees(&[Full(7), Down, Full(7)]), [Watch(0), Watch(2)]);
}

#[test]
fn under_a_silent_sa_only_ports_that_must_be_apart_both_watch() {
    let mut host = Host::with(&[Unanswered(1), Unanswered(1), Unanswered(2)]);
    assert_eq!(host.after(SM_DISCOVERY_TIME), [Watch(0), Watch(2)]);
    assert_eq!(host.after(CUT_OFF_TIME), []);
}

#[test]
fn a_standby_takes_over_and_the_old_watcher_does_not_take_back() {
    let mut host = Host::with(&[Full(7), Limited(7), Full(7)]);
    assert_eq!(
        host.sees(&[Down, Limited(7), Full(7)]),
        [take_over(2, 0), Leave(0)]
    );
    assert_eq!(host.seats[1].role(), Role::Standby(2));
    assert_eq!(host.sees(&[Full(7), Limited(7), Full(7)]), [follow(0, 2)]);
}

#[test]
fn a_full_member_that_comes_up_replaces_a_limited_one() {
    let mut host = Host::with(&[Limited(7), Down]);
    assert_eq!(
        host.sees(&[Limited(7), Full(7)]),
        [follow(1, 0), take_over(1, 0)]
    );
}

#[test]
fn a_failover_that_ports_notice_at_different_times_changes_nothing() {
    let mut host = Host::with(&[Full(7), Full(7)]);
    assert_eq!(host.after(CUT_OFF_TIME), []);
    assert_eq!(host.sees(&[Full(8), Full(7)]), []);
    assert_eq!(host.after(Duration::from_secs(35)), []);
    assert_eq!(host.sees(&[Full(8), Full(8)]), []);
}

#[test]
fn a_subnet_that_splits_gets_two_watchers_until_it_is_joined() {
    let mut host = Host::with(&[Full(7), Full(7)]);
    host.sees(&[Full(7), Full(8)]);
    assert_eq!(host.after(MAX_DISAGREEMENT), [Leave(1), Watch(1)]);
    assert_eq!(host.sees(&[Full(7), Full(7)]), [follow(1, 0)]);
}

#[test]
fn a_port_recabled_to_another_fabric_never_inherits_the_roster() {
    let mut host = Host::with(&[Full(7), Full(7)]);
    assert_eq!(host.sees(&[Down, Down]), [Leave(1)]);
    assert_eq!(host.sees(&[Down, Unanswered(1)]), []);
    assert_eq!(host.sees(&[Down, Full(8)]), [Watch(1)]);
}

#[test]
fn a_watcher_that_is_cut_off_from_the_sa_is_replaced() {
    let mut host = Host::with(&[Full(7), Full(7)]);
    assert_eq!(host.sees(&[Unanswered(1), Full(7)]), []);
    assert_eq!(host.after(CUT_OFF_TIME), [take_over(1, 0)]);
}

#[test]
fn after_any_two_steps_the_election_ends_with_one_watcher_for_each_sm() {
    const ALL: [Is; 5] = [Down, Unanswered(1), Full(7), Limited(7), Full(8)];
    let hosts = || (0..125).map(|n| [ALL[n % 5], ALL[n / 5 % 5], ALL[n / 25]]);
    for (first, second) in hosts().flat_map(|a| hosts().map(move |b| (a, b))) {
        let mut host = Host::with(&first);
        host.sees(&second);
        host.after(MAX_DISAGREEMENT);
        for seat in host.seats.iter().filter(|seat| seat.manager.is_some()) {
            let watchers = host
                .seats
                .iter()
                .filter(|other| other.role == Role::Watching && other.manager == seat.manager);
            assert_eq!(watchers.count(), 1, "{:#?}", host.seats);
        }
    }
}
