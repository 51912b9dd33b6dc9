use sa_core::id::{Gid, Lid};

use super::*;
use crate::Peer;
use crate::event::{GapCause, IncidentKind, PortChange};

const GAP: Kind = Kind::Gap {
    cause: GapCause::SaSilent,
};

fn apply(roster: &mut Roster, port: u8, kind: Kind) {
    let device = "mlx5_0".into();
    roster.apply(&Event::new(Origin { device, port }, kind));
}

fn row(guid: u64, name: &str, state: State) -> Kind {
    let mut peer = Peer::new(Gid::new(Gid::DEFAULT_PREFIX, Guid(guid)));
    (peer.lid, peer.name) = (Some(Lid(guid as u32)), Some(name.into()));
    Kind::PortState(Node::new(peer, state))
}

fn state(roster: &Roster, target: &str) -> State {
    roster.state(&target.parse().unwrap())
}

#[test]
fn a_host_is_down_only_when_every_rail_is_known_to_be() {
    let mut roster = Roster::default();
    apply(&mut roster, 1, row(1, "gpu1 mlx5_0", State::Down));
    apply(&mut roster, 2, row(2, "gpu1 mlx5_1", State::Up));
    assert_eq!(state(&roster, "gpu1"), State::Up);
    apply(&mut roster, 2, row(2, "gpu1 mlx5_1", State::Down));
    assert_eq!(state(&roster, "gpu1"), State::Down);
    apply(&mut roster, 2, GAP);
    assert_eq!(state(&roster, "gpu1"), State::Unknown);
    assert_eq!(state(&roster, "0x1"), State::Down);
    assert_eq!(state(&roster, "gpu2"), State::Unknown);
}

#[test]
fn a_port_that_two_watchers_see_is_listed_once_by_the_one_that_can_see() {
    let mut roster = Roster::default();
    apply(&mut roster, 1, row(1, "a", State::Up));
    apply(&mut roster, 2, row(1, "a", State::Down));
    assert!(roster.nodes().map(|node| node.state).eq([State::Up]));
    apply(&mut roster, 1, GAP);
    assert!(roster.nodes().map(|node| node.state).eq([State::Down]));
}

fn peer(guid: u64) -> Peer {
    Peer::new(Gid::new(Gid::DEFAULT_PREFIX, Guid(guid)))
}

#[test]
fn a_port_that_returns_under_ever_new_guids_cannot_grow_the_roster_past_its_cap() {
    let mut roster = Roster::default();
    apply(&mut roster, 1, row(1, "leaf", State::Up));
    for guid in 2..Roster::MAX_PORTS as u64 + 2000 {
        let change = PortChange::new(peer(guid), None);
        let cable = Cable::new((Guid(1), 7), (Guid(guid), 1));
        let incident = Incident::new(guid, IncidentKind::Ports, "".into());
        apply(&mut roster, 1, Kind::PortDown(change));
        apply(&mut roster, 1, Kind::CableDown(cable));
        apply(&mut roster, 1, Kind::Incident(incident.into()));
    }
    let (origin, view) = roster.views().next().unwrap();
    assert!((60_000..=Roster::MAX_PORTS).contains(&view.port_count()));
    assert_eq!(roster.cables_of(origin).count(), 512);
    assert_eq!(roster.incidents().count(), Roster::MAX_PORTS);
    assert_eq!(state(&roster, "0x1"), State::Up);
    let newest = Guid(Roster::MAX_PORTS as u64 + 1999);
    assert_eq!(view.state(newest), Some(State::Down));
}

#[test]
fn a_snapshot_rebuilds_the_roster_under_the_port_that_took_over() {
    let mut roster = Roster::for_relay();
    let cable = Cable::new((Guid(1), 7), (Guid(2), 1));
    let incident = Incident::new(4, IncidentKind::Ports, "a down".into());
    apply(&mut roster, 1, row(1, "leaf", State::Up));
    apply(&mut roster, 1, row(2, "a", State::Down));
    apply(&mut roster, 1, Kind::CableDown(cable.clone()));
    apply(&mut roster, 1, Kind::Incident(incident.clone().into()));
    assert_eq!(state(&roster, "a"), State::Unknown);
    apply(&mut roster, 1, Kind::synced(1, 0, Default::default()));
    let from = roster.origins().next().unwrap().clone();
    apply(&mut roster, 2, Kind::Handover { from });

    let mut copy = Roster::for_relay();
    roster.snapshot(false).for_each(|event| copy.apply(&event));
    let origins: Vec<_> = copy.origins().collect();
    assert_eq!((origins.len(), origins[0].port), (1, 2));
    assert_eq!(state(&copy, "a"), State::Down);
    assert!(copy.cables_of(origins[0]).eq([(cable, State::Down)]));
    assert!(copy.incidents().eq([&incident]));
}
