//! Waiting, polling, falling behind and closing.

use std::thread;

use ibwatch_client::Error;
use ibwatch_client::event::GapCause;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::*;

fn is_readable(watcher: &Watcher, timeout: Duration) -> bool {
    let timeout = Timespec::try_from(timeout).unwrap();
    poll(&mut [PollFd::new(watcher, PollFlags::IN)], Some(&timeout)).unwrap() == 1
}

/// Creates `count` groups, never more at once than the receive queue holds.
fn flood(rig: &Rig, count: usize) {
    let acknowledged = || rig.fabric.counters().reports_acknowledged as usize;
    let before = acknowledged();
    for n in 0..count {
        eventually("the receive queue has room", || {
            n <= acknowledged() - before + 200
        });
        rig.apply(Action::CreateGroup(mgid(n as u64)));
    }
    eventually("all are acknowledged", || acknowledged() - before >= count);
}

/// Omni-Path's manager paces its Reports, so these would take minutes there.
#[test]
fn a_reader_that_keeps_up_gets_every_report_of_a_storm_longer_than_the_queue() {
    let count = Watcher::QUEUE_CAPACITY + 1000;
    let rig = Rig::new(Dialect::InfiniBand).watching(Interest::all_groups());
    thread::scope(|scope| {
        scope.spawn(|| flood(&rig, count));
        for _ in 0..count {
            assert_eq!(names(&rig.until("group_created")), ["group_created"]);
        }
    });
}

#[test]
fn a_reader_that_falls_behind_gets_lost_and_still_learns_of_a_death() {
    let count = Watcher::QUEUE_CAPACITY + 1000;
    let rig = Rig::new(Dialect::InfiniBand).watching(Interest::all_groups());
    let rig = rig.watching(Interest::all_ports());
    flood(&rig, count);
    let victim = rig.kill("gpu003");
    assert_eq!(rig.state("gpu003"), State::Unknown, "it must not seem up");
    assert!(matches!(
        rig.watcher.nodes(Duration::ZERO),
        Err(Error::QueueFull)
    ));

    let events = rig.until("lost");
    let Kind::Lost { count: lost, .. } = events.last().unwrap().kind else {
        unreachable!()
    };
    let reported = names(&events)
        .iter()
        .filter(|name| **name == "group_created")
        .count();
    assert_eq!(reported + lost as usize, count);
    let events = rig.until("synced");
    assert!(matches!(
        events[0].kind,
        Kind::Gap {
            cause: GapCause::Overflow,
            ..
        }
    ));
    assert_eq!(deaths(&events), [victim.guid]);
    assert_eq!(rig.state("gpu003"), State::Down);
}

in_both_dialects! {
    fn the_descriptor_is_readable_exactly_while_wait_would_return(dialect) {
        let rig = Rig::new(dialect).watching(Interest::all_ports());
        assert!(!is_readable(&rig.watcher, Duration::ZERO));
        assert_eq!(rig.watcher.wait(Some(Duration::from_millis(20))).unwrap(), None);
        rig.kill("gpu003");
        assert!(is_readable(&rig.watcher, TIMEOUT));
        assert!(rig.watcher.wait(Some(Duration::ZERO)).unwrap().is_some());
        assert!(!is_readable(&rig.watcher, Duration::ZERO));
        rig.watcher.close();
        assert!(is_readable(&rig.watcher, Duration::ZERO));
    }

    fn closing_from_another_thread_unsubscribes_and_ends_every_wait(dialect) {
        let rig = Rig::new(dialect).watching(Interest::all_ports());
        thread::scope(|scope| {
            let waiters = [None, Some(Duration::MAX)].map(|timeout| {
                let watcher = &rig.watcher;
                scope.spawn(move || watcher.wait(timeout))
            });
            rig.watcher.close();
            assert_eq!(rig.subscribed(), [0; 0]);
            for waiter in waiters {
                assert!(matches!(waiter.join().unwrap(), Err(Error::Closed)));
            }
        });
        assert!(matches!(rig.watcher.register(Interest::all_ports()), Err(Error::Closed)));
        assert!(matches!(rig.watcher.status(), Err(Error::Closed)));
        assert_eq!(rig.state("gpu003"), State::Unknown);
    }

    fn closing_ends_although_the_sa_is_silent(dialect) {
        let rig = Rig::new(dialect).watching(Interest::all_ports());
        rig.apply(Action::PauseSm);
        let peer = Target::Guid(rig.port("gpu002").guid);
        thread::scope(|scope| {
            let asker = scope.spawn(|| rig.watcher.reachable(&peer, None, Duration::MAX));
            rig.watcher.close();
            assert!(matches!(asker.join().unwrap(), Err(Error::Closed)));
        });
    }

    fn a_caller_that_panics_leaves_no_subscription(dialect) {
        let rig = Rig::new(dialect).watching(Interest::everything());
        let fabric = rig.fabric.clone();
        assert_eq!(fabric.subscriptions().len(), 7);
        let caller = thread::spawn(move || {
            let _rig = rig;
            std::panic::resume_unwind(Box::new("the caller's own bug"));
        });
        assert!(caller.join().is_err());
        assert_eq!(fabric.subscriptions(), []);
    }
}
