use std::collections::HashSet;
use std::sync::mpsc;
use std::time::Duration;

use ibwatch_sim::{Action, BareSa, Config, Error, Fabric, Scenario};
use sa_core::id::{Guid, Lid};
use sa_core::port::Address;
use sa_core::time::Instant;
use sa_core::wire::{Attribute, Dialect, Header, MadBuf, Method, Status};

use crate::{DIALECTS, RawClient, header};

#[test]
fn every_scenario_parses_builds_and_runs_in_both_dialects() {
    for (scenario, dialect) in Scenario::ALL.iter().flat_map(|s| DIALECTS.map(|d| (s, d))) {
        assert_eq!(scenario.name().to_uppercase().parse(), Ok(*scenario));
        let fabric = scenario.build(dialect, 1);
        let origin = Instant::from_micros(777_000_000);
        fabric.advance(origin);
        assert!(fabric.poll_at() > origin && !fabric.has_ended());
        fabric.advance(origin + Duration::from_secs(17));
        assert_eq!(fabric.has_ended(), *scenario == Scenario::TOUR);
    }
}

#[test]
fn an_unknown_scenario_lists_the_known_ones() {
    let message = "tuor\x1b".parse::<Scenario>().unwrap_err().to_string();
    assert!(
        message.starts_with(r"there is no scenario `tuor\x1b`"),
        "{message}"
    );
    assert_eq!(message.lines().count(), 1 + Scenario::ALL.len());
}

#[test]
fn the_large_scenario_fills_the_lid_space_and_one_more_host_is_refused() {
    let large: Scenario = "large".parse().unwrap();
    let ports = large.build(Dialect::InfiniBand, 0).ports();
    let guids: HashSet<_> = ports.iter().map(|port| port.guid).collect();
    assert_eq!(
        (guids.len(), ports.last().unwrap().lid),
        (49_151, Lid(0xbfff))
    );
    let mut config = Config::default();
    config.hosts = 47_566;
    assert!(matches!(Fabric::new(&config), Err(Error::Config(_))));
}

#[test]
fn a_dead_leaf_cuts_off_its_hosts_but_one_dead_spine_cuts_off_nothing() {
    let mut raw = RawClient::configured(Dialect::InfiniBand, |config| config.hosts = 40);
    for (switch, down) in [("spine01", 1), ("leaf02", 1 + 1 + 8)] {
        raw.apply(Action::Kill(raw.port(switch).guid));
        raw.wait(1000);
        assert_eq!(
            raw.fabric.ports().iter().filter(|port| !port.up).count(),
            down
        );
    }
}

#[test]
fn an_action_wakes_the_driver_unless_it_names_what_does_not_exist() {
    let raw = RawClient::new(Dialect::InfiniBand);
    let (wake, woken) = mpsc::channel();
    raw.fabric.set_waker(move || wake.send(()).unwrap());
    let (nobody, host) = (Guid(7), raw.port("gpu002").guid);
    assert_eq!(
        raw.fabric.apply(Action::Kill(nobody)),
        Err(Error::UnknownPort(nobody))
    );
    assert_eq!(
        raw.fabric.apply(Action::Unplug(host, 0)),
        Err(Error::UnknownCable(host, 0))
    );
    assert_eq!(woken.try_iter().count(), 0);
    raw.apply(Action::Kill(host));
    assert_eq!(woken.try_iter().count(), 1);
}

#[test]
fn a_bare_sa_answers_each_sender_at_its_own_address() {
    let mut raw = RawClient::new(Dialect::InfiniBand);
    let mut sa = BareSa::new(&raw.fabric, raw.port("gpu001").guid).unwrap();
    let mut mad = MadBuf::new();
    let senders = [17, 18].map(|qpn| Address {
        lid: Lid(0),
        qpn,
        sl: 0,
        gid: "fe80::2".parse().ok(),
    });
    for from in senders {
        let get = Header::new(
            Dialect::InfiniBand,
            Method::GET,
            Attribute::CLASS_PORT_INFO,
            from.qpn.into(),
        );
        mad.compose(&get, &[]);
        sa.handle_datagram(from, &mad).unwrap();
    }
    raw.wait(1);
    for to in senders {
        assert_eq!(sa.poll_transmit(&mut mad), Some(to));
        assert_eq!(
            (header(&mad).status(), header(&mad).tid.get()),
            (Status::OK, to.qpn.into())
        );
    }
    assert_eq!(sa.poll_transmit(&mut mad), None);
}
