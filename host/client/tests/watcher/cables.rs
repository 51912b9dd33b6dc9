//! The rates and error counters of cables, as a relay gets them.

use ibwatch_client::Roster;
use ibwatch_client::event::Rate;
use sa_core::event::ErrorCounter;

use super::*;

/// A roster that is kept from the events of a relay's registration.
fn relay(rig: &Rig, interest: Interest) -> Roster {
    rig.watcher.register_relay(interest).unwrap();
    let mut roster = Roster::default();
    rig.settle().iter().for_each(|event| roster.apply(event));
    roster
}

fn follow(rig: &Rig, roster: &mut Roster, is_done: impl Fn(&Roster) -> bool) {
    while !is_done(roster) {
        if let Some(event) = rig.next().into_event() {
            roster.apply(&event);
        }
    }
}

fn rates(roster: &Roster) -> Vec<Option<Rate>> {
    let rows = roster.views().flat_map(|(_, view)| view.cable_rows());
    rows.map(|(_, _, rates)| rates.active).collect()
}

in_both_dialects! {
    fn a_relay_has_every_rate_when_it_is_synced_and_follows_an_adapters_trap(dialect) {
        let rig = Rig::new(dialect);
        let mut roster = relay(&rig, Interest::traps(Default::default()).with_rates());
        assert_eq!(rates(&roster).iter().flatten().count(), 14);

        let narrow = "1xEDR".parse().unwrap();
        rig.apply(Action::SetEnabledRate(rig.port("gpu003").guid, 1, narrow));
        follow(&rig, &mut roster, |roster| rates(roster).contains(&Some(narrow)));
    }
}

#[test]
fn a_relay_has_a_rounds_counters_once_the_status_counts_it() {
    let rig = Rig::new(Dialect::InfiniBand);
    let host = rig.port("gpu003").guid;
    rig.apply(Action::SetErrors(host, 1, ErrorCounter::SymbolError, 70));
    let hourly = Interest::traps(Default::default()).with_counters(Duration::from_secs(3600));
    let mut roster = relay(&rig, hourly);
    eventually("a round has ended", || {
        rig.watcher.status().unwrap().counter_rounds() == 1
    });
    rig.settle().iter().for_each(|event| roster.apply(event));
    let readings = roster.views().flat_map(|(_, view)| view.counters());
    assert_eq!(
        Vec::from_iter(readings.map(|reading| reading.cable.peer_guid)),
        [host]
    );
}
