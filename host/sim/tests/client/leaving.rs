//! Leaving no subscription behind, or knowing that some are left.

use ibwatch_sim::Action;
use sa_core::filter::Filter;
use sa_core::traps::Traps;
use sa_core::wire::Dialect;

use crate::rig::{Rig, in_both, seconds};
use crate::subscribing::starting;

/// Shuts the client down, and returns how many subscriptions are left. It must know of any.
fn leave(rig: &mut Rig) -> usize {
    rig.call(|client, now| client.shut_down(now));
    rig.wait(2.0);
    assert!(rig.client.is_closed());
    let left = rig.held().len();
    assert!(left == 0 || rig.client.holds_subscriptions());
    left
}

#[test]
fn leaving_cancels_exactly_our_own_subscriptions() {
    in_both(|dialect| {
        let mut rig = starting(dialect).watching(&Filter::EVERYTHING).settled();
        rig.call(|client, now| client.shut_down(now));
        rig.wait(0.01);
        assert!(rig.client.is_closed() && !rig.client.holds_subscriptions());
        let neighbour = rig.watchers[1].client.local_port().qpn;
        let left: Vec<_> = rig
            .fabric
            .subscriptions()
            .iter()
            .map(|held| held.qpn)
            .collect();
        assert_eq!(left, [neighbour; 7]);
        assert_eq!(rig.fabric.counters().unsubscribes, 7);
    });
}

#[test]
fn leaving_cancels_a_set_whose_answer_never_came() {
    in_both(|dialect| {
        let mut rig = starting(dialect);
        rig.tap.lose_received(|_| true);
        rig.wait(0.1);
        assert_eq!(rig.held().len(), 7);
        rig.tap.lose_nothing();
        rig.call(|client, now| client.shut_down(now));
        rig.wait(2.0);
        assert!(rig.client.is_closed());
        assert_eq!(rig.held(), []);
    });
}

#[test]
fn a_set_in_flight_that_is_overtaken_by_its_unsubscribe_is_cancelled_again() {
    in_both(|dialect| {
        let ways: [fn(&mut Rig); 3] = [
            |rig| rig.call(|client, now| client.shut_down(now)),
            |rig| rig.call(|client, now| client.stand_by(now)),
            |rig| rig.call(|client, now| client.set_traps(now, &Traps::default())),
        ];
        for leave in ways {
            let mut rig = starting(dialect);
            rig.set_faults(|faults| faults.delay = seconds(0.3));
            rig.wait(0.01);
            rig.set_faults(|_| {});
            leave(&mut rig);
            rig.wait(0.35);
            assert_eq!(rig.held().len(), 7, "the Sets came second");
            rig.wait(1.65);
            assert_eq!(rig.held(), []);
        }
    });
}

#[test]
fn leaving_survives_lost_datagrams_and_gives_a_silent_sa_two_seconds() {
    in_both(|dialect| {
        for (deaf_for, left) in [(0.5, 0), (2.0, 7)] {
            let mut rig = Rig::synced(dialect);
            rig.tap.lose_sent(|_| true);
            rig.call(|client, now| client.shut_down(now));
            rig.wait(deaf_for);
            rig.tap.lose_nothing();
            rig.wait(2.0 - deaf_for);
            assert!(rig.client.is_closed());
            assert_eq!(
                (rig.held().len(), rig.client.holds_subscriptions()),
                (left, left > 0)
            );
        }
    });
}

#[test]
fn a_refused_cancellation_is_checked_against_our_records_and_repeated() {
    for (chance, left) in [(0.3, 0), (1.0, 7)] {
        let mut rig = Rig::synced(Dialect::InfiniBand);
        rig.set_faults(|faults| faults.mistakes_sender = chance);
        assert_eq!(leave(&mut rig), left);
        assert_eq!(rig.client.holds_subscriptions(), left > 0);
        assert!(rig.fabric.counters().unsubscribes > 7);
    }
}

#[test]
fn both_copies_of_a_doubled_subscription_are_cancelled() {
    let mut rig = Rig::synced(Dialect::InfiniBand);
    rig.set_faults(|faults| faults.mistakes_sender = 1.0);
    rig.apply(Action::QpError(rig.guid("gpu001")));
    rig.wait(10.0);
    rig.set_faults(|_| {});
    assert_eq!(rig.held().len(), 14);
    assert_eq!(leave(&mut rig), 0);
}

#[test]
fn a_refusal_because_the_sa_holds_nothing_is_no_cause_for_a_warning() {
    in_both(|dialect| {
        let mut rig = Rig::synced(dialect);
        rig.apply(Action::ForgetSubscriptions);
        rig.call(|client, now| client.shut_down(now));
        rig.wait(0.01);
        assert!(rig.client.is_closed() && !rig.client.holds_subscriptions());
    });
}

#[test]
fn leaving_at_any_moment_after_our_link_has_returned_leaves_nothing() {
    for millis in (0..400).step_by(5) {
        let mut rig = Rig::synced(Dialect::InfiniBand);
        let ours = rig.guid("gpu001");
        rig.apply(Action::Unplug(ours, 1));
        rig.wait(5.0);
        rig.apply(Action::Plug(ours, 1));
        // No event says that a link has come up, so it may take a reading to show that.
        let state = sa_core::driver::Link::port_state(&mut rig.tap).unwrap();
        rig.call(|client, now| client.handle_port_state(now, &state));
        rig.wait(f64::from(millis) / 1000.0);
        assert_eq!(leave(&mut rig), 0, "after {millis} ms");
    }
}

#[test]
fn leaving_while_our_link_is_down_knows_what_it_leaves() {
    let mut rig = Rig::synced(Dialect::InfiniBand);
    rig.apply(Action::Unplug(rig.guid("gpu001"), 1));
    rig.wait(5.0);
    assert_eq!(leave(&mut rig), 7);
}
