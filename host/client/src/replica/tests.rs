//! A reader of a scripted relay.

mod health;

use std::time::{Duration, SystemTime};

use sa_core::id::{Gid, Guid, Lid};

use crate::event::{Cable, GapCause, Incident, IncidentKind, IncidentState, PortChange};
use crate::plumbing::{Audience, Questions, Replies, SOCKET, Snapshot, Stream};
use crate::source::{Answers, Update};
use crate::{Event, Interest, Kind, Node, Options, Origin, Peer, Reachability, Roster, State};

use Reachability::{Reachable, Unreachable};
use State::{Down, Up};

/// Four ports that are up, and that tests do not touch.
const REST: [(u64, State); 4] = [(11, Up), (12, Up), (13, Up), (14, Up)];

struct Reader {
    stream: Stream,
    /// What a program keeps that applies every event.
    copy: Roster,
}

fn origin(port: u8) -> Origin {
    let device = "mlx5_0".into();
    Origin { device, port }
}

fn peer(guid: u64) -> Peer {
    let mut peer = Peer::new(Gid::new(Gid::DEFAULT_PREFIX, Guid(guid)));
    peer.name = Some(format!("gpu{guid} mlx5_0").as_str().into());
    peer.lid = Some(Lid(guid as u32));
    peer
}

fn synced() -> Kind {
    Kind::synced(0, 0, Duration::ZERO)
}

fn rows(port: u8, ports: &[(u64, State)]) -> Vec<Event> {
    let row = |&(guid, state): &(u64, State)| Kind::PortState(Node::new(peer(guid), state));
    let rows = ports.iter().map(row);
    rows.map(|kind| Event::new(origin(port), kind)).collect()
}

/// A view with these ports and [`REST`], which ends with `last`.
fn view(port: u8, ports: &[(u64, State)], last: Kind) -> Vec<Event> {
    let last = Event::new(origin(port), last);
    [rows(port, ports), rows(port, &REST), vec![last]].concat()
}

fn cable() -> Cable {
    Cable::new((Guid(11), 1), (Guid(12), 1))
}

fn incident(id: u64, guid: u64) -> Event {
    let mut incident = Incident::new(id, IncidentKind::Host, "down".into());
    incident.guids.push(Guid(guid));
    incident.hosts.push(format!("gpu{guid}").as_str().into());
    Event::new(origin(1), Kind::Incident(incident.into()))
}

impl Reader {
    fn new(interest: Interest) -> Self {
        Self::with(&Options::default(), interest, Audience::Changes)
    }

    fn with(options: &Options, interest: Interest, audience: Audience) -> Self {
        let mut reader = Self {
            stream: Stream::default(),
            copy: Roster::for_relay(),
        };
        let (_, demand) = reader.stream.register(interest, audience).unwrap();
        reader.apply(options.begin(Some(&SOCKET)));
        reader.apply(Update::Applied(demand));
        reader
    }

    fn listing(targets: &str) -> Self {
        let targets: Vec<_> = targets.split(' ').map(|t| t.parse().unwrap()).collect();
        Self::new(Interest::targets(&targets).unwrap())
    }

    /// A reader of everything that is synced on these ports.
    fn synced(ports: &[(u64, State)]) -> Self {
        let mut reader = Self::new(Interest::everything());
        assert_eq!(reader.snapshot(&view(1, ports, synced())), "synced");
        reader
    }

    /// Returns the events that it gives, in brief.
    fn apply(&mut self, update: Update) -> String {
        self.stream.apply(SystemTime::UNIX_EPOCH, update);
        let messages = std::iter::from_fn(|| self.stream.poll_message());
        let events = messages.filter_map(|message| message.unwrap().into_event());
        let brief = |event: Event| {
            self.copy.apply(&event);
            match (&event.kind, event.kind.peer()) {
                (Kind::Incident(incident), _) => format!("{} #{}", incident.state, incident.id),
                (Kind::PortUnknown { peer, cause }, _) => format!("{cause} {}", peer.guid.0),
                (kind, Some(peer)) => format!("{} {}", kind.name(), peer.guid.0),
                (kind, None) => kind.name().into(),
            }
        };
        events.map(brief).collect::<Vec<_>>().join(", ")
    }

    fn event(&mut self, port: u8, kind: Kind) -> String {
        self.apply(Update::Event(Event::new(origin(port), kind)))
    }

    fn snapshot(&mut self, events: &[Event]) -> String {
        let mut snapshot = Snapshot::new(Roster::for_relay());
        events.iter().for_each(|event| snapshot.roster.apply(event));
        (snapshot.has_incidents, snapshot.is_other_journal) = (true, true);
        self.apply(Update::Snapshot(snapshot.into()))
    }

    fn lose_link(&mut self) -> String {
        let (cause, silent_for) = (GapCause::DaemonLost, Duration::ZERO);
        self.apply(Update::LinkLost { cause, silent_for })
    }

    fn questions(&mut self) -> Questions {
        self.stream.poll_questions().expect("nothing is asked")
    }

    /// Answers the one open question, whether it is about a port or a cable.
    fn answer(&mut self, answer: Reachability, sees_everything: bool) -> String {
        let Questions { id, ports, cables } = self.questions();
        assert_eq!(ports.len() + cables.len(), 1);
        let answers = Answers::new(vec![answer], sees_everything);
        self.apply(Update::Replies(Replies::new(id, answers.clone(), answers)))
    }

    fn state(&self, target: &str) -> State {
        self.stream.state(&target.parse().unwrap())
    }
}

#[test]
fn the_old_rows_of_a_view_in_a_gap_give_no_change() {
    let gap = || Kind::gap(GapCause::LocalPortDown);
    let views = [view(1, &[(1, Down)], gap()), view(2, &[(1, Up)], synced())].concat();
    let mut reader = Reader::new(Interest::everything());
    assert_eq!(reader.snapshot(&views), "gap, synced");
    assert_eq!(reader.state("gpu1"), Up);

    let mut reader = Reader::synced(&[(1, Up), (2, Up)]);
    reader.lose_link();
    assert_eq!(
        reader.snapshot(&view(1, &[(1, Down), (2, Down)], gap())),
        ""
    );
    assert_eq!(
        reader.event(1, Kind::PortUp(PortChange::new(peer(1), None))),
        ""
    );
    assert_eq!(reader.event(1, synced()), "port_down 2, synced");
}

#[test]
fn a_report_is_passed_on_even_if_it_repeats_the_known_state() {
    let mut reader = Reader::synced(&[(1, Up)]);
    let death = |trap| Kind::PortDown(PortChange::new(peer(1), trap));
    assert_eq!(reader.event(1, death(Some(65))), "port_down 1");
    assert_eq!(reader.event(1, death(Some(65))), "port_down 1");
    assert_eq!(reader.event(1, death(None)), "");
}

#[test]
fn a_port_that_the_source_lacks_is_down_only_on_the_word_of_the_sa() {
    for (answer, sees_everything, events, state) in [
        (Reachable, true, "synced", Up),
        (Unreachable, true, "port_down 1, synced", Down),
        (Unreachable, false, "partition 1, synced", State::Unknown),
        (
            Reachability::Unknown,
            true,
            "unconfirmed 1, synced",
            State::Unknown,
        ),
    ] {
        let mut reader = Reader::synced(&[(1, Up), (2, Down)]);
        assert_eq!(reader.lose_link(), "gap");
        assert_eq!(reader.snapshot(&view(1, &[], synced())), "");
        assert_eq!(reader.answer(answer, sees_everything), events);
        assert_eq!([reader.state("0x1"), reader.state("0x2")], [state, Down]);
    }
}

#[test]
fn an_answer_is_void_after_a_gap_or_once_the_source_has_named_the_port() {
    let arrival = Kind::PortUp(PortChange::new(peer(1), Some(64)));
    for (interruption, events) in [(Kind::gap(GapCause::SaSilent), ""), (arrival, "synced")] {
        let mut reader = Reader::synced(&[(1, Up)]);
        reader.lose_link();
        reader.snapshot(&view(1, &[], synced()));
        let id = reader.questions().id;
        reader.event(1, interruption);
        let denial = Replies::new(
            id,
            Answers::new(vec![Unreachable], true),
            Answers::default(),
        );
        assert_eq!(reader.apply(Update::Replies(denial)), events);
    }
}

#[test]
fn a_listed_alias_is_polled_for_as_long_as_it_is_listed() {
    let mut reader = Reader::listing("0x9");
    assert_eq!(reader.snapshot(&view(1, &[], synced())), "");
    assert_eq!(reader.answer(Reachable, true), "synced");
    for (answer, events) in [
        (Unreachable, "port_down 9"),
        (Unreachable, ""),
        (Reachable, "port_up 9"),
    ] {
        reader.apply(Update::Poll);
        assert_eq!(reader.answer(answer, true), events);
    }
}

#[test]
fn a_dead_port_is_reported_once_however_it_is_listed() {
    for targets in ["0x1", "gpu1", "lid:1", "0x1 gpu1"] {
        let mut reader = Reader::listing(targets);
        let views = [1, 2].map(|port| view(port, &[(1, Down), (2, Down)], synced()));
        assert_eq!(
            reader.snapshot(&views.concat()),
            "port_down 1, synced, synced"
        );
    }
}

#[test]
fn synced_counts_only_the_wanted_ports_and_the_others_are_unknown() {
    let mut reader = Reader::listing("0x1");
    reader.snapshot(&view(1, &[(1, Up), (2, Down)], synced()));
    let (_, view) = reader.copy.views().next().unwrap();
    let crate::SyncState::Synced(event) = view.sync_state() else {
        panic!("{view:?}");
    };
    assert!(matches!(event.kind, Kind::Synced { ports: 1, .. }));
    assert_eq!(
        ["0x1", "0x2", "gpu11"].map(|target| reader.state(target)),
        [Up, State::Unknown, State::Unknown]
    );
}

#[test]
fn another_port_on_the_same_subnet_continues_the_view() {
    let mut reader = Reader::synced(&[(1, Up)]);
    assert_eq!(
        reader.snapshot(&view(2, &[(1, Down), (2, Up)], synced())),
        "port_down 1, port_up 2"
    );
    assert!(reader.stream.roster().origins().eq([&origin(2)]));
}

#[test]
fn the_ports_of_a_subnet_that_the_source_has_left_are_unknown_and_never_asked_for() {
    for (port, events) in [(1, "unconfirmed 11, synced"), (2, "synced")] {
        let mut reader = Reader::listing("0xb");
        reader.snapshot(&view(1, &[], synced()));
        reader.lose_link();
        let mut other = rows(port, &[(21, Up), (22, Up), (12, Up)]);
        other.push(Event::new(origin(port), synced()));
        assert_eq!(reader.snapshot(&other), events);
        reader.apply(Update::Poll);
        assert_eq!(reader.stream.poll_questions(), None);
        assert_eq!(reader.state("0xb"), State::Unknown);
    }
}

#[test]
fn a_cable_that_changed_or_vanished_in_a_gap_is_reported() {
    let with = |cable: Cable, state| {
        let row = Event::new(origin(1), Kind::cable_state(cable, state));
        [vec![row], view(1, &[], synced())].concat()
    };
    let mut reader = Reader::new(Interest::everything());
    assert_eq!(reader.snapshot(&with(cable(), Down)), "synced");
    assert_eq!(reader.snapshot(&with(cable(), Up)), "cable_up");
    let other = Cable::new((Guid(13), 1), (Guid(14), 1));
    assert_eq!(reader.snapshot(&with(other, Up)), "cable_up");
    assert_eq!(reader.answer(Unreachable, true), "cable_down");
}

#[test]
fn an_incident_keeps_its_id_across_watchers_and_closes_when_its_host_is_back() {
    let mut reader = Reader::synced(&[(1, Down), (2, Up)]);
    assert_eq!(reader.apply(Update::Event(incident(1, 1))), "open #1");
    let same = [
        view(2, &[(1, Down), (2, Up)], synced()),
        vec![incident(7, 1)],
    ];
    assert_eq!(reader.snapshot(&same.concat()), "");
    let later = [
        view(3, &[(1, Up), (2, Down)], synced()),
        vec![incident(1, 2)],
    ];
    assert_eq!(
        reader.snapshot(&later.concat()),
        "port_up 1, port_down 2, open #2, closed #1"
    );

    let mut closed = incident(1, 2);
    if let Kind::Incident(incident) = &mut closed.kind {
        incident.state = IncidentState::Closed;
    }
    assert_eq!(reader.apply(Update::Event(closed)), "closed #2");
}

#[test]
fn a_closed_incident_is_not_opened_again_by_a_daemon_that_lost_its_end() {
    let mut reader = Reader::new(Interest::everything());
    // The journal stays the same, and so do the ids.
    let connect = |reader: &mut Reader, open: &[Event]| {
        let mut snapshot = Snapshot::new(Roster::for_relay());
        let events = [&view(1, &[(1, Up)], synced()), open].concat();
        events.iter().for_each(|event| snapshot.roster.apply(event));
        snapshot.has_incidents = true;
        reader.apply(Update::Snapshot(snapshot.into()))
    };
    assert_eq!(connect(&mut reader, &[]), "synced");
    assert_eq!(reader.apply(Update::Event(incident(1, 1))), "open #1");
    let mut closed = incident(1, 1);
    if let Kind::Incident(incident) = &mut closed.kind {
        incident.state = IncidentState::Closed;
    }
    assert_eq!(reader.apply(Update::Event(closed)), "closed #1");
    reader.lose_link();
    assert_eq!(connect(&mut reader, &[incident(1, 1)]), "synced");
}

#[test]
fn an_incident_stays_open_under_a_watcher_that_never_knew_its_host() {
    let mut reader = Reader::synced(&[(1, Down)]);
    reader.apply(Update::Event(incident(1, 1)));
    assert_eq!(reader.snapshot(&view(2, &[], synced())), "");
    (0..10).for_each(|_| assert_eq!(reader.apply(Update::Poll), ""));
    reader.event(2, Kind::PortUp(PortChange::new(peer(1), Some(64))));
    assert_eq!(reader.apply(Update::Poll), "closed #1");
}

#[test]
fn a_saved_roster_is_the_baseline_under_any_origin() {
    let mut options = Options::default();
    let saved = [&[(1, Down), (2, Up)], &REST[..]].concat();
    let saved = saved
        .iter()
        .map(|&(guid, state)| Node::new(peer(guid), state));
    options.remembered.insert(origin(9), saved.collect());
    let mut reader = Reader::with(&options, Interest::everything(), Audience::Relay);
    assert_eq!(
        reader.snapshot(&view(1, &[(1, Up)], synced())),
        "handover, port_up 1, port_state 1"
    );
    assert_eq!(
        reader.answer(Unreachable, true),
        "port_down 2, port_state 2, synced"
    );
}

#[test]
fn a_listed_port_that_appears_on_another_subnet_is_left_to_that_view() {
    let mut reader = Reader::listing("0x9");
    let other = [rows(2, &[(21, Up)]), vec![Event::new(origin(2), synced())]];
    reader.snapshot(&[view(1, &[], synced()), other.concat()].concat());
    assert_eq!(reader.answer(Reachable, true), "synced, synced");
    let death = Kind::PortDown(PortChange::new(peer(9), Some(65)));
    assert_eq!(reader.event(2, death), "port_down 9");
    assert_eq!(reader.state("0x9"), Down);
    reader.apply(Update::Poll);
    assert_eq!(reader.stream.poll_questions(), None);
}

#[test]
fn a_port_that_is_listed_again_is_asked_for_again() {
    let mut reader = Reader::listing("0xb");
    reader.snapshot(&view(1, &[], synced()));
    for (answer, events) in [(Reachable, "synced"), (Unreachable, "port_down 9, synced")] {
        let alias = Interest::ports(&[peer(9).gid]).unwrap();
        let (id, demand) = reader.stream.register(alias, Audience::Changes).unwrap();
        assert_eq!(reader.apply(Update::Applied(demand)), "");
        assert_eq!(reader.state("0x9"), State::Unknown);
        assert_eq!(reader.answer(answer, true), events);
        let demand = reader.stream.unregister(id).unwrap();
        reader.apply(Update::Applied(demand));
    }
}

#[test]
fn a_cable_of_a_source_whose_state_has_none_can_fail_again() {
    let mut reader = Reader::synced(&[]);
    assert_eq!(reader.event(1, Kind::CableDown(cable())), "cable_down");
    reader.lose_link();
    reader.snapshot(&view(1, &[], synced()));
    assert_eq!(reader.event(1, Kind::CableDown(cable())), "cable_down");
}

#[test]
fn views_that_the_source_has_forgotten_or_retired_hold_up_no_registration() {
    let mut reader = Reader::new(Interest::everything());
    reader.snapshot(&[1, 2].map(|port| view(port, &[], synced())).concat());
    reader.event(7, Kind::PortForgotten(peer(1)));
    reader.event(3, Kind::Handover { from: origin(2) });
    reader.event(3, Kind::retired());
    let (_, demand) = reader
        .stream
        .register(Interest::all_ports(), Audience::Changes)
        .unwrap();
    reader.apply(Update::Applied(demand));
    assert!(reader.stream.is_synced(reader.stream.demanded()));
}

#[test]
fn a_denial_is_no_death_of_a_port_that_the_source_had_left_on_another_subnet() {
    let mut reader = Reader::synced(&[(1, State::Unknown)]);
    reader.lose_link();
    reader.snapshot(&view(1, &[], synced()));
    assert_eq!(reader.answer(Unreachable, true), "synced");
    assert_eq!(reader.state("0x1"), State::Unknown);

    // This watcher has left REST for another subnet, and its successor has stayed.
    let left = REST.map(|(guid, _)| (guid, State::Unknown));
    let moved = [
        rows(1, &left),
        rows(1, &[(21, Up)]),
        vec![Event::new(origin(1), synced())],
    ];
    let mut reader = Reader::new(Interest::everything());
    reader.snapshot(&moved.concat());
    reader.snapshot(&view(2, &[], synced()));
    assert_eq!(reader.stream.poll_questions(), None);
    assert_eq!(reader.state("0x15"), State::Unknown);
}

#[test]
fn a_port_that_had_no_answer_at_first_is_down_on_a_later_denial() {
    let mut reader = Reader::synced(&[(1, Up)]);
    reader.snapshot(&view(1, &[], synced()));
    assert_eq!(reader.answer(Reachability::Unknown, true), "unconfirmed 1");
    reader.apply(Update::Poll);
    assert_eq!(reader.answer(Unreachable, true), "port_down 1");
}

#[test]
fn forgetting_a_dead_host_closes_its_relayed_incident() {
    let mut reader = Reader::synced(&[(1, Down), (2, Down)]);
    reader.apply(Update::Event(incident(1, 1)));
    reader.apply(Update::Event(incident(2, 2)));
    assert_eq!(reader.apply(Update::Forgotten(vec![peer(1)])), "closed #1");
}

#[test]
fn a_listed_alias_is_asked_for_although_one_view_stays_in_its_gap() {
    let mut reader = Reader::listing("0x9");
    let blind = view(1, &[], Kind::gap(GapCause::LocalPortDown));
    assert_eq!(
        reader.snapshot(&[blind, view(2, &[], synced())].concat()),
        "gap"
    );
    assert_eq!(reader.answer(Reachable, true), "synced");
    assert_eq!(reader.state("0x9"), Up);
}

#[test]
fn a_death_without_a_name_reaches_a_reader_that_lists_the_host() {
    let mut reader = Reader::listing("gpu1");
    reader.snapshot(&view(1, &[(1, Up)], synced()));
    let death = PortChange::new(Peer::new(peer(1).gid), Some(65));
    assert_eq!(reader.event(1, Kind::PortDown(death)), "port_down 1");
}
